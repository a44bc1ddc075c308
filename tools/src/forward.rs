//! `apogee forward`.

use std::fmt;
use std::time::Duration;

use apogeemq_client::{
    CommitError, Compression, Consumer, Delivery, Error, Message, Session, Start,
};
use serde::Serialize;

use crate::arguments::Global;
use crate::consume::flags::Origin;
use crate::consume::idle::Idle;
use crate::failure::{Failure, stop_on_signal};
use crate::filter::FilterFlags;
use crate::output::{Progress, counted};
use crate::send::Codec;
use crate::values;

/// Enough for the next transaction to have arrived by the time that one is committed.
const PREFETCH: u64 = 4096;
/// What one transaction takes at most, unless its first message is larger.
const TRANSACTION_MESSAGES: u64 = 1024;
const TRANSACTION_BYTES: usize = 256 << 10;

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
        let consumer = consumer.start(match self.from {
            Origin::First => Start::First,
            Origin::Last => Start::Last,
        });
        let stop = stop_on_signal()?;
        let Some(consumer) = stop.run_until_cancelled(consumer.subscribe()).await else {
            return Ok(());
        };
        let mut consumer = consumer?;
        let idle = Idle {
            admin: client.admin(),
            group: Some(self.group.clone()),
            topics: vec![self.source.clone()],
            member: consumer.member().into(),
            sharing: consumer.sharing(),
            span: self.idle,
            timeout: global.timeout,
        };
        let mut relay = Relay {
            flags: &self,
            session: client
                .session()
                .compression(self.compress.map_or(Compression::None, Into::into)),
            parts: Vec::new(),
            taken: Vec::new(),
            tally: Tally::default(),
            progress: Progress::start("Forwarding", self.count),
        };
        let outcome = async {
            while let Some(more) =
                stop.run_until_cancelled(relay.receive(&mut consumer, &idle)).await
                && more?
            {
                relay.forward().await?;
            }
            Ok::<_, Failure>(())
        };
        let outcome = outcome.await;
        // It has no acks to confirm, and what it holds goes back with its connection anyway.
        _ = consumer.close().await;
        let Relay { tally, progress, .. } = relay;
        drop(progress);
        global.print(&tally)?;
        outcome.and_then(|()| tally.check())
    }
}

impl Relay<'_> {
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

    async fn forward(&mut self) -> Result<(), Failure> {
        while let Some(part) = self.parts.last_mut() {
            let mut bytes = 0;
            let mut fits = |next: &Delivery| {
                let is_first = bytes == 0;
                bytes += size_of(next);
                is_first || bytes <= TRANSACTION_BYTES
            };
            self.taken.extend(std::iter::from_fn(|| part.next_if(&mut fits)));
            match self.taken.is_empty() {
                true => drop(self.parts.pop()),
                false => self.commit_taken().await?,
            }
        }
        Ok(())
    }

    async fn commit_taken(&mut self) -> Result<(), Failure> {
        let messages = self.taken.len() as u64;
        // The sends come first, so that a refusal is held against as few messages as possible.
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
            return Ok(());
        };
        match error {
            CommitError::Shortfall { .. } => {
                self.tally.forwarded += messages;
                self.tally.shortfall += messages;
            }
            CommitError::Unknown { .. } => self.tally.unknown += messages,
            CommitError::NotCommitted { .. } => {}
        }
        if !error.is_transient() {
            return Err(error.into());
        }
        self.progress.note(format_args!("warning: {}: {error}", counted(messages, "message")));
        Ok(())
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
    fn check(&self) -> Result<(), Failure> {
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
