//! `apogee forward`.

use std::fmt;
use std::time::Duration;

use apogeemq_client::{
    Admin, CommitError, Compression, Consumer, ConsumerBuilder, Delivery, Error, Message, Session,
    Sharing,
};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::arguments::Global;
use crate::consume::flags::Origin;
use crate::consume::idle::Idle;
use crate::failure::{Failure, MissingSets, stop_on_signal};
use crate::filter::FilterFlags;
use crate::output::{Progress, counted};
use crate::send::Codec;
use crate::values;

/// Enough for the next transaction to have arrived by the time that one is committed.
const PREFETCH: u64 = 4096;
/// What one transaction takes at most, unless its first message is larger.
const TRANSACTION_MESSAGES: u64 = 1024;
const TRANSACTION_BYTES: usize = 256 << 10;
const REJOIN_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee forward orders archive --group archiver
  apogee forward orders refunds --group refunds --tag refunded --idle 2s")]
pub struct Forward {
    /// The topic to consume
    #[arg(value_parser = values::topic)]
    source: String,
    /// The topic to send to. It needs queues on each broker set of the source
    #[arg(value_parser = values::topic)]
    target: String,
    /// The consumer group. Its members share the messages, and it remembers what they forwarded
    #[arg(short, long, value_parser = values::group)]
    group: String,
    /// Where the group starts if it is new to the source
    #[arg(long, value_enum, ignore_case = true, default_value_t = Origin::First)]
    from: Origin,
    #[command(flatten)]
    filter: FilterFlags,
    /// Leave order keys out, which may lead to other broker sets in the target
    #[arg(long)]
    drop_order_keys: bool,
    /// Compress each body
    #[arg(long, value_enum, ignore_case = true, value_name = "CODEC")]
    compress: Option<Codec>,
    /// End after N messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// End when no message has come for this long and none is waiting
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    idle: Option<Duration>,
}

/// Messages, by how their transactions ended.
#[derive(Default, Serialize)]
struct Tally {
    forwarded: u64,
    /// Those of the forwarded ones that did not get `SEND_OK`.
    shortfall: u64,
    unknown: u64,
    undecodable: u64,
    /// Counted each time that they went back to the group.
    not_committed: u64,
    /// What the group has of the source at the end, if that is known.
    dead_letters: Option<u64>,
}

/// Why a relay has finished with its consumer.
enum Turn {
    Last,
    /// A commit has failed for a reason that may pass.
    Interrupted,
}

struct Relay<'a> {
    flags: &'a Forward,
    session: Session,
    /// Dropping one of these before the consumer is closed would count as a failed attempt.
    parts: Vec<std::iter::Peekable<std::vec::IntoIter<Delivery>>>,
    taken: Vec<Delivery>,
    tally: Tally,
    progress: Progress,
}

impl Forward {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        if self.source == self.target {
            return Err(Failure::usage("forwarding a topic to itself would never end"));
        }
        let (client, filter) = (global.connect().await?, self.filter.filter());
        let consumer = client.consumer(&self.group).topic(&self.source);
        let consumer = consumer.tags(filter.tags).selector(filter.selector);
        let consumer =
            consumer.max_in_flight(self.count.unwrap_or(PREFETCH).clamp(1, PREFETCH) as u32);
        let builder = consumer.start(self.from.into());
        let stop = stop_on_signal()?;
        let Some(consumer) = stop.run_until_cancelled(builder.clone().subscribe()).await else {
            return Ok(());
        };
        let mut consumer = consumer?;
        if consumer.sharing() == Sharing::Broadcasting {
            _ = consumer.close().await;
            let fault =
                format!("the group {} broadcasts, so each run would copy everything", self.group);
            return Err(Failure::new(fault).hint("name a group that does not"));
        }
        let compression = self.compress.map_or(Compression::None, Into::into);
        let mut relay = Relay {
            flags: &self,
            session: client.session().compression(compression).keep_leases(true),
            parts: Vec::new(),
            taken: Vec::new(),
            tally: Tally::default(),
            progress: Progress::start("Forwarding", self.count),
        };
        let outcome = loop {
            let idle = Idle {
                admin: client.admin(),
                group: Some(self.group.clone()),
                topics: vec![self.source.clone()],
                member: consumer.member().into(),
                sharing: consumer.sharing(),
                span: self.idle,
                timeout: global.timeout,
            };
            let turn = relay.run(&mut consumer, &idle, &stop).await;
            // This gives back what it holds with no attempt counted. It has no acks to confirm.
            _ = consumer.close().await;
            (relay.parts, relay.taken) = (Vec::new(), Vec::new());
            let Ok(Turn::Interrupted) = turn else { break turn.map(drop) };
            consumer = match stop.run_until_cancelled(relay.rejoin(&builder)).await {
                Some(Ok(consumer)) => consumer,
                Some(Err(error)) => break Err(error.into()),
                None => break Ok(()),
            };
        };
        let Relay { mut tally, progress, .. } = relay;
        drop(progress);
        let dead_letters = match outcome {
            Ok(()) => self.dead_letters(&client.admin()).await,
            Err(failure) => Err(failure),
        };
        tally.dead_letters = dead_letters.as_ref().ok().copied();
        global.print(&tally)?;
        dead_letters.and_then(|_| tally.check(&self.group))
    }

    /// Only the brokers know of those that time-outs, expiry and other members have made.
    async fn dead_letters(&self, admin: &Admin) -> Result<u64, Failure> {
        const DOUBT: &str = "cannot tell whether messages became dead letters";
        let lag = admin.lag(Some(&self.group), Some(&self.source)).await;
        let lag = lag.map_err(|error| Failure::from(error).context(DOUBT))?;
        MissingSets::new(&lag.unreachable).check(DOUBT)?;
        Ok(lag.subscriptions.iter().map(|subscription| subscription.dead).sum())
    }
}

impl Relay<'_> {
    async fn run(
        &mut self,
        consumer: &mut Consumer,
        idle: &Idle,
        stop: &CancellationToken,
    ) -> Result<Turn, Failure> {
        while let Some(more) = stop.run_until_cancelled(self.receive(consumer, idle)).await
            && more?
        {
            if !self.forward().await? {
                return Ok(Turn::Interrupted);
            }
        }
        Ok(Turn::Last)
    }

    async fn rejoin(&self, builder: &ConsumerBuilder) -> Result<Consumer, Error> {
        loop {
            tokio::time::sleep(REJOIN_PAUSE).await;
            match builder.clone().subscribe().await {
                Err(error) if error.is_transient() => {
                    self.progress.note(format_args!("warning: {error}"));
                }
                result => return result,
            }
        }
    }

    /// Waits for a batch, and returns `false` if it is time to end instead.
    async fn receive(&mut self, consumer: &mut Consumer, idle: &Idle) -> Result<bool, Failure> {
        let left = self.flags.count.unwrap_or(u64::MAX) - self.tally.forwarded;
        if left == 0 {
            return Ok(false);
        }
        let next = tokio::select! {
            biased;
            next = consumer.next_batch(left.min(TRANSACTION_MESSAGES) as usize, Duration::ZERO) => next,
            drained = idle.until_drained() => return drained.map(|()| false),
        };
        match next {
            Ok(None) => return Ok(false),
            Ok(Some(batch)) => {
                let parts = Session::split(batch).into_iter();
                self.parts = parts.map(|part| part.into_iter().peekable()).collect();
            }
            Err(Error::Undecodable(message)) => {
                self.tally.undecodable += 1;
                self.progress.note(format_args!("warning: {message}"));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// Returns `false` as soon as a commit fails for a reason that may pass.
    async fn forward(&mut self) -> Result<bool, Failure> {
        while let Some(part) = self.parts.last_mut() {
            let mut bytes = 0;
            let mut fits = |next: &Delivery| {
                let is_first = bytes == 0;
                bytes += size_of(next);
                is_first || bytes <= TRANSACTION_BYTES
            };
            self.taken.extend(std::iter::from_fn(|| part.next_if(&mut fits)));
            if self.taken.is_empty() {
                self.parts.pop();
            } else if !self.commit_taken().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn commit_taken(&mut self) -> Result<bool, Failure> {
        let messages = self.taken.len() as u64;
        for delivery in &self.taken {
            let sent = self.session.send(&self.flags.target, self.flags.copy(delivery)).await;
            sent.map_err(|error| self.flags.refusal(error))?;
        }
        self.taken.reverse();
        while let Some(delivery) = self.taken.pop() {
            self.session.ack(delivery).map_err(|error| self.flags.refusal(error))?;
        }
        let Err(error) = self.session.commit().await else {
            self.tally.forwarded += messages;
            self.progress.set(self.tally.forwarded);
            return Ok(true);
        };
        match error {
            CommitError::Shortfall { .. } => {
                self.tally.forwarded += messages;
                self.tally.shortfall += messages;
            }
            CommitError::Unknown { .. } => self.tally.unknown += messages,
            CommitError::NotCommitted { .. } => self.tally.not_committed += messages,
        }
        if !error.is_transient() {
            return Err(error.into());
        }
        self.progress.note(format_args!("warning: {}: {error}", counted(messages, "message")));
        Ok(matches!(error, CommitError::Shortfall { .. }))
    }
}

impl Forward {
    fn copy(&self, delivery: &Delivery) -> Message {
        let copy = delivery.to_message();
        if self.drop_order_keys { copy.without_order_key() } else { copy }
    }

    fn refusal(&self, error: Error) -> Failure {
        let Error::InvalidArgument(_) = error else { return error.into() };
        Failure::new(error).hint(format!(
            "give {} the same queues on the same sets as {}; with --drop-order-keys, any queues on \
             each of those sets will do",
            self.target, self.source
        ))
    }
}

/// No less than its copy takes up in a frame.
fn size_of(delivery: &Delivery) -> usize {
    let texts = delivery.tag().into_iter().chain(delivery.order_key()).chain(delivery.keys());
    let texts = texts.chain(delivery.properties().flat_map(|(name, value)| [name, value]));
    160 + delivery.body().len() + texts.map(|text| 11 + text.len()).sum::<usize>()
}

impl Tally {
    fn check(&self, group: &str) -> Result<(), Failure> {
        if let Some(dead @ 1..) = self.dead_letters {
            let fault = format!("the group has {}, not forwarded", counted(dead, "dead letter"));
            return Err(Failure::new(fault).hint(format!(
                "`apogee dlq list {group}` shows why; after `apogee dlq replay {group}`, running it \
                 again forwards them"
            )));
        }
        match self.shortfall + self.unknown + self.undecodable {
            0 => Ok(()),
            _ => Err(Failure::new("not every message got SEND_OK, for the reasons above")
                .hint("running it again forwards what is left, and nothing twice")),
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Forwarded {}", counted(self.forwarded, "message"))?;
        match self.unknown {
            0 => Ok(()),
            unknown => write!(f, ", and perhaps {unknown} more"),
        }
    }
}
