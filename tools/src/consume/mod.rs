//! `apogee consume`.

mod idle;

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_client::{Confirmation, Consumer, Delivery, Error, Event, Events, Order, Start};
use futures_util::FutureExt;
use tokio::task::{spawn_blocking, unconstrained};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::idle::Idle;
use crate::arguments::Global;
use crate::failure::{Failure, stop_on_signal};
use crate::filter::FilterFlags;
use crate::in_order::InOrder;
use crate::message::Shown;
use crate::output::{
    Escaped, Format, Progress, counted, push_json_line, unless_closed, write_stdout,
};
use crate::values;

/// Enough to keep a fast reader busy, and few enough for a slow one to finish within their leases.
const PREFETCH: u64 = 4096;
/// What one write takes at most, give or take a message.
const WRITE_MESSAGES: u64 = 1024;
const WRITE_BYTES: usize = 256 << 10;
/// How long a write that is under way may hold up a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee consume orders --group billing
  apogee consume orders --group export --idle 2s > orders.txt
  apogee consume orders --group refunds --tag refunded
  apogee consume orders --group ledger --order key
  apogee consume prices --group caches --broadcast --member cache-1
  apogee consume orders --group debug --from last --count 10 --json")]
pub struct Consume {
    /// The topic to read
    #[arg(value_parser = values::topic)]
    topic: String,
    /// The consumer group. Its members share the messages, and it remembers what they acked
    #[arg(short, long, value_parser = values::group)]
    group: String,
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
    /// This member's name, under which a broadcasting group remembers where it is
    #[arg(long, value_name = "NAME", value_parser = member)]
    member: Option<String>,
    /// End after N messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// End when no message has come for this long and none is waiting
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    idle: Option<Duration>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Origin {
    First,
    Last,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Ordering {
    Queue,
    Key,
}

fn member(name: &str) -> Result<String, &'static str> {
    let is_allowed = (1..=255).contains(&name.len());
    is_allowed.then(|| name.into()).ok_or("it must have from 1 to 255 bytes")
}

impl Consume {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let client = global.connect().await?;
        let (consumer, filter) =
            (client.consumer(&self.group).topic(&self.topic), self.filter.filter());
        let consumer = if self.any_filter {
            consumer.any_filter()
        } else {
            consumer.tags(filter.tags).selector(filter.selector)
        };
        let consumer = consumer.max_in_flight(self.remaining(0).clamp(1, PREFETCH) as u32).start(
            match self.from {
                Origin::First => Start::First,
                Origin::Last => Start::Last,
            },
        );
        let consumer = match self.order {
            None => consumer,
            Some(Ordering::Queue) => consumer.ordered(Order::Queue),
            Some(Ordering::Key) => consumer.ordered(Order::Key),
        };
        let consumer = if self.broadcast { consumer.broadcast() } else { consumer };
        let consumer = self.member.iter().fold(consumer, |consumer, name| consumer.member(name));
        let (stop, events) = (stop_on_signal()?, client.events());
        let Some(consumer) = stop.run_until_cancelled(consumer.subscribe()).await else {
            return Ok(());
        };
        let consumer = consumer?;
        let idle = Arc::new(Idle {
            admin: client.admin(),
            group: self.group.clone(),
            topic: self.topic.clone(),
            member: consumer.member().into(),
            sharing: consumer.sharing(),
            span: self.idle,
            timeout: global.timeout,
        });
        let is_watched = io::stdout().is_terminal();
        let mut session = Session {
            consumer,
            events,
            idle,
            stop,
            format: global.format(),
            is_watched,
            progress: match is_watched {
                true => Progress::hidden(),
                false => Progress::start("Consuming", self.count),
            },
            unwritten: VecDeque::new(),
            written: 0,
            acks: InOrder::new(),
            had_trouble: false,
            flags: self,
        };
        let outcome = session.print_messages().await;
        outcome.and(session.close().await)
    }

    fn remaining(&self, written: u64) -> u64 {
        self.count.map_or(u64::MAX, |count| count - written)
    }
}

struct Session {
    flags: Consume,
    consumer: Consumer,
    events: Events,
    idle: Arc<Idle>,
    stop: CancellationToken,
    format: Format,
    /// Whether stdout is a terminal.
    is_watched: bool,
    progress: Progress,
    /// Dropping one of these before the consumer is closed would count as a failed attempt.
    unwritten: VecDeque<Delivery>,
    written: u64,
    acks: InOrder<(), Confirmation>,
    /// Whether something went wrong without ending the run.
    had_trouble: bool,
}

impl Session {
    async fn print_messages(&mut self) -> Result<(), Failure> {
        let stop = self.stop.clone();
        while self.flags.remaining(self.written) > 0 && !stop.is_cancelled() {
            if self.unwritten.is_empty() {
                let Some(batch) = stop.run_until_cancelled(self.wait_for_batch()).await else {
                    break;
                };
                let Some(batch) = batch? else { break };
                self.unwritten = batch.into();
            }
            let (text, messages) = self.render();
            let write = spawn_blocking(move || write_stdout(&text));
            tokio::select! {
                written = write => match written.expect("writing does not panic") {
                    Ok(()) => self.ack_written(messages),
                    Err(error) => return unless_closed(error),
                },
                () = stop.cancelled().then(|()| sleep(STOP_GRACE)) => break,
            }
        }
        Ok(())
    }

    /// What has arrived, or `None` once the topic has been idle for long enough.
    async fn wait_for_batch(&mut self) -> Result<Option<Vec<Delivery>>, Failure> {
        let most = self.flags.remaining(self.written).min(WRITE_MESSAGES) as usize;
        let idle = self.idle.clone();
        let mut drained = std::pin::pin!(idle.until_drained());
        loop {
            tokio::select! {
                biased;
                Some(event) = self.events.next() => warn_of_loss(event, &self.progress),
                next = self.consumer.next_batch(most, Duration::ZERO) => match next {
                    Ok(batch) => return Ok(batch),
                    Err(error) => self.tolerate(error)?,
                },
                outcome = &mut drained => return outcome.map(|()| None),
            }
        }
    }

    /// The text of the next write, and how many messages that is.
    fn render(&self) -> (Vec<u8>, usize) {
        let (mut text, mut messages) = (Vec::new(), 0);
        while let Some(delivery) = self.unwritten.get(messages).filter(|_| text.len() < WRITE_BYTES)
        {
            match self.format {
                Format::Json => push_json_line(&mut text, &Shown(delivery)),
                Format::People if self.is_watched => {
                    writeln!(text, "{}", Escaped(delivery.body()))
                        .expect("a Vec takes every write");
                }
                Format::People => {
                    text.extend_from_slice(delivery.body());
                    text.push(b'\n');
                }
            }
            messages += 1;
        }
        (text, messages)
    }

    fn ack_written(&mut self, messages: usize) {
        self.written += messages as u64;
        self.progress.set(self.written);
        self.unwritten.drain(..messages).for_each(|delivery| self.acks.push((), delivery.ack()));
        while let Some(((), confirmed)) = self.acks.try_next() {
            if let Err(error) = confirmed {
                self.note_trouble(|| unconfirmed(error));
            }
        }
    }

    /// Lets the run go on past a message that cannot be read, which the group retries.
    fn tolerate(&mut self, error: Error) -> Result<(), Failure> {
        let Error::Undecodable(message) = error else { return Err(error.into()) };
        self.note_trouble(|| Failure::new(message));
        Ok(())
    }

    fn note_trouble(&mut self, failure: impl FnOnce() -> Failure) {
        if !std::mem::replace(&mut self.had_trouble, true) {
            self.progress.note(failure());
        }
    }

    async fn close(mut self) -> Result<(), Failure> {
        let mut confirmed = self.consumer.close().await;
        while let Some(event) = unconstrained(self.events.next()).now_or_never().flatten() {
            warn_of_loss(event, &self.progress);
        }
        while confirmed.is_ok() && !self.acks.is_empty() {
            confirmed = self.acks.next().await.1;
        }
        if self.had_trouble {
            return Err(Failure::new("some messages were left unacked, for the reason above"));
        }
        confirmed.map_err(unconfirmed)
    }
}

fn warn_of_loss(event: Event, progress: &Progress) {
    if let Event::Expired { broker, messages, .. } = event {
        let (lost, set) = (counted(messages, "message"), broker.escape_debug());
        progress.note(format_args!(
            "Warning: retention removed {lost} on {set} before the group had acked them."
        ));
    }
}

fn unconfirmed(error: Error) -> Failure {
    Failure::from(error).context("some printed messages may be delivered again")
}
