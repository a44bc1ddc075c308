//! The flags of `apogee consume`, and the consumer that they describe.

use std::time::Duration;

use apogeemq_client::{Client, ConsumerBuilder, Filter, Order, Start};
use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;

use crate::bindings::BindingFlags;
use crate::failure::Failure;
use crate::filter::FilterFlags;
use crate::values;

/// Enough to keep a fast reader busy, and few enough for a slow one to finish within their leases.
const PREFETCH: u32 = 4096;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee consume orders --group billing
  apogee consume orders --group export --idle 2s > orders.txt
  apogee consume orders --group refunds --tag refunded
  apogee consume orders --group ledger --order key
  apogee consume prices --group caches --broadcast --member cache-1
  apogee consume --group billing --prefetch 1 --ack auto
  apogee consume logs --temporary --pattern '*.error'
  apogee consume orders --group debug --from last --count 10 --json")]
pub struct Consume {
    /// The topics to read. Without any, whichever the group subscribes or is bound to
    #[arg(value_name = "TOPIC", value_parser = values::topic)]
    pub(super) topics: Vec<String>,
    /// The consumer group. Its members share the messages, and it remembers what they acked
    #[arg(short, long, value_parser = values::group, required_unless_present = "temporary")]
    pub(super) group: Option<String>,
    /// Have no group: get only what is sent while this runs, and leave nothing behind
    #[arg(long, requires = "topics")]
    #[arg(conflicts_with_all = ["group", "from", "any_filter", "order", "broadcast", "exclusive", "member"])]
    temporary: bool,
    #[command(flatten)]
    bindings: BindingFlags,
    /// Where the group starts if it is new to the topic
    #[arg(long, value_enum, ignore_case = true, default_value_t = Origin::First)]
    from: Origin,
    #[command(flatten)]
    filter: FilterFlags,
    /// Accept whatever filter the group has
    #[arg(long, conflicts_with_all = ["tag", "selector"])]
    any_filter: bool,
    /// Keep the order of each queue or order key. Without it, the group's order is adopted
    #[arg(long, value_enum, ignore_case = true)]
    order: Option<Ordering>,
    /// Give every member of the group every message
    #[arg(long)]
    broadcast: bool,
    /// Give every message to the member that has been connected longest, while the others stand by
    #[arg(long, conflicts_with = "broadcast")]
    exclusive: bool,
    /// This member's name, under which a broadcasting group remembers where it is
    #[arg(long, value_name = "NAME", value_parser = member)]
    member: Option<String>,
    /// How many unacked messages it may hold of each topic from each broker set
    #[arg(long, value_name = "N", default_value_t = PREFETCH)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CREDIT_MESSAGES)))]
    prefetch: u32,
    /// Whether to wait for each printed message's ack
    #[arg(long, value_enum, ignore_case = true, default_value_t = Ack::Lazy)]
    pub(super) ack: Ack,
    /// End after N messages
    #[arg(long, value_name = "N")]
    pub(super) count: Option<u64>,
    /// End when no message has come for this long and none is waiting
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub(super) idle: Option<Duration>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Origin {
    First,
    Last,
}

impl From<Origin> for Start {
    fn from(origin: Origin) -> Self {
        match origin {
            Origin::First => Self::First,
            Origin::Last => Self::Last,
        }
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Ordering {
    Queue,
    Key,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Ack {
    /// Ack in batches and go on; a crash may repeat many messages
    Lazy,
    /// Print a message only once the last ack is confirmed; a crash repeats one at most
    Auto,
}

fn member(name: &str) -> Result<String, &'static str> {
    let is_allowed = (1..=255).contains(&name.len());
    is_allowed.then(|| name.into()).ok_or("it must have from 1 to 255 bytes")
}

impl Consume {
    /// Refuses what the parser cannot.
    pub(super) fn check(&self) -> Result<(), Failure> {
        if !self.temporary && !self.bindings.bindings().is_empty() {
            return Err(Failure::usage(
                "--direct, --pattern, --fanout and --header need --temporary",
            )
            .hint("`apogee group bind` binds a group"));
        }
        if self.topics.is_empty() && self.filter.filter() != Filter::default() {
            return Err(Failure::usage("--tag and --selector need a TOPIC")
                .hint("without one, the group's own filters apply"));
        }
        Ok(())
    }

    pub(super) fn consumer(&self, client: &Client) -> ConsumerBuilder {
        let consumer = match &self.group {
            None => client.temporary_consumer(),
            Some(group) => client.consumer(group).start(self.from.into()),
        };
        let (bindings, filter) = (self.bindings.bindings(), self.filter.filter());
        let consumer = self.topics.iter().fold(consumer, |consumer, topic| {
            bindings.iter().cloned().fold(consumer.topic(topic), ConsumerBuilder::bind)
        });
        let consumer = if self.any_filter {
            consumer.any_filter()
        } else {
            consumer.tags(filter.tags).selector(filter.selector)
        };
        let consumer =
            consumer.max_in_flight(self.remaining(0).clamp(1, self.prefetch.into()) as u32);
        let consumer = match self.order {
            None => consumer,
            Some(Ordering::Queue) => consumer.ordered(Order::Queue),
            Some(Ordering::Key) => consumer.ordered(Order::Key),
        };
        let consumer = if self.broadcast { consumer.broadcast() } else { consumer };
        let consumer = if self.exclusive { consumer.exclusive() } else { consumer };
        self.member.iter().fold(consumer, |consumer, name| consumer.member(name))
    }

    pub(super) fn remaining(&self, written: u64) -> u64 {
        self.count.map_or(u64::MAX, |count| count - written)
    }
}
