//! `apogee consume`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use apogeemq_client::{Admin, Confirmation, Consumer, Delivery, Error, Start};
use futures_util::FutureExt;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::arguments::Global;
use crate::failure::{Failure, MissingSets, stop_on_signal};
use crate::filter::FilterFlags;
use crate::in_order::InOrder;
use crate::message::Shown;
use crate::output::{
    Escaped, Format, Progress, counted, note, push_json_line, unless_closed, write_stdout,
};
use crate::values;

/// Enough to keep a fast reader busy, and few enough for a slow one to finish within their leases.
const PREFETCH: u64 = 4096;
/// What one write takes at most, give or take a message.
const WRITE_MESSAGES: usize = 1024;
const WRITE_BYTES: usize = 256 << 10;
/// How long a write that is under way may hold up a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// How soon to ask again when the brokers hold messages that have not arrived.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a leased message may be on its way here. After that, another member must have it.
const LONGEST_TRANSIT: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee consume orders --group billing
  apogee consume orders --group export --idle 2s > orders.txt
  apogee consume orders --group refunds --tag refunded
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
        let stop = stop_on_signal()?;
        let Some(consumer) = stop.run_until_cancelled(consumer.subscribe()).await else {
            return Ok(());
        };
        let is_watched = io::stdout().is_terminal();
        let mut session = Session {
            consumer: consumer?,
            admin: client.admin(),
            stop,
            timeout: global.timeout,
            format: global.format(),
            is_watched,
            progress: match is_watched {
                true => Progress::hidden(),
                false => Progress::start("Consuming", self.count),
            },
            unwritten: Vec::new(),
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
    admin: Admin,
    stop: CancellationToken,
    timeout: Duration,
    format: Format,
    /// Whether stdout is a terminal.
    is_watched: bool,
    progress: Progress,
    /// Dropping one of these before the consumer is closed would count as a failed attempt.
    unwritten: Vec<Delivery>,
    written: u64,
    acks: InOrder<(), Confirmation>,
    /// Whether something went wrong without ending the run.
    had_trouble: bool,
}

impl Session {
    async fn print_messages(&mut self) -> Result<(), Failure> {
        let stop = self.stop.clone();
        while self.flags.remaining(self.written) > 0 {
            let Some(first) = stop.run_until_cancelled(self.wait_for_delivery()).await else {
                break;
            };
            let Some(first) = first? else { break };
            let (text, failure) = self.gather(first);
            let write = spawn_blocking(move || write_stdout(&text));
            tokio::select! {
                written = write => match written.expect("writing does not panic") {
                    Ok(()) => self.ack_written(),
                    Err(error) => return unless_closed(error),
                },
                () = stop.cancelled().then(|()| sleep(STOP_GRACE)) => break,
            }
            failure.map_or(Ok(()), |error| self.tolerate(error))?;
        }
        Ok(())
    }

    /// The next delivery, or `None` once the topic has been idle for long enough.
    async fn wait_for_delivery(&mut self) -> Result<Option<Delivery>, Failure> {
        let Consume { group, topic, idle, .. } = &self.flags;
        let drained =
            until_drained(self.admin.clone(), group.clone(), topic.clone(), *idle, self.timeout);
        let mut drained = std::pin::pin!(drained);
        loop {
            tokio::select! {
                biased;
                next = self.consumer.try_next() => match next {
                    Ok(delivery) => return Ok(delivery),
                    Err(error) => self.tolerate(error)?,
                },
                outcome = &mut drained => return outcome.map(|()| None),
            }
        }
    }

    /// Renders `first` and what has arrived behind it, up to any error in the stream.
    fn gather(&mut self, first: Delivery) -> (Vec<u8>, Option<Error>) {
        let most = self.flags.remaining(self.written).min(WRITE_MESSAGES as u64) as usize;
        let (mut text, mut delivery) = (Vec::new(), first);
        loop {
            match self.format {
                Format::Json => push_json_line(&mut text, &Shown(&delivery)),
                Format::People if self.is_watched => {
                    writeln!(text, "{}", Escaped(delivery.body()))
                        .expect("a Vec takes every write");
                }
                Format::People => {
                    text.extend_from_slice(delivery.body());
                    text.push(b'\n');
                }
            }
            self.unwritten.push(delivery);
            if self.unwritten.len() == most || text.len() >= WRITE_BYTES {
                return (text, None);
            }
            match tokio::task::unconstrained(self.consumer.next()).now_or_never().flatten() {
                Some(Ok(next)) => delivery = next,
                end => return (text, end.and_then(Result::err)),
            }
        }
    }

    fn ack_written(&mut self) {
        self.written += self.unwritten.len() as u64;
        self.progress.set(self.written);
        self.unwritten.drain(..).for_each(|delivery| self.acks.push((), delivery.ack()));
        while let Some(((), confirmed)) = self.acks.try_next() {
            if let Err(error) = confirmed {
                self.note_trouble(|| unconfirmed(error));
            }
        }
    }

    /// Lets the run go on past a message that cannot be read, which stays unacked.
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
        while confirmed.is_ok() && !self.acks.is_empty() {
            confirmed = self.acks.next().await.1;
        }
        if self.had_trouble {
            return Err(Failure::new("some messages were left unacked, for the reason above"));
        }
        confirmed.map_err(unconfirmed)
    }
}

fn unconfirmed(error: Error) -> Failure {
    Failure::from(error).context("some printed messages may be delivered again")
}

/// Waits out `idle`, and then until the brokers confirm that the silence means an empty topic.
async fn until_drained(
    admin: Admin,
    group: String,
    topic: String,
    idle: Option<Duration>,
    timeout: Duration,
) -> Result<(), Failure> {
    const DOUBT: &str = "cannot tell whether messages are left";
    let Some(idle) = idle else { return std::future::pending().await };
    let (mut silent_since, mut waited_before) = (Instant::now(), 0);
    sleep(idle).await;
    loop {
        let lag = admin.lag(Some(&group), Some(&topic)).await;
        let lag = lag.map_err(|error| Failure::from(error).context(DOUBT))?;
        MissingSets::new(&lag.unreachable).check(DOUBT)?;
        let waiting: u64 = lag.queues.iter().map(|queue| queue.waiting).sum();
        let is_any_leased = lag.queues.iter().any(|queue| queue.in_flight > 0);
        if waiting == 0 && (!is_any_leased || silent_since.elapsed() > LONGEST_TRANSIT) {
            if lag.queues.iter().all(|queue| queue.end == 0) {
                note(format_args!(
                    "The topic {topic} has never had a message; `apogee topic list` shows the others."
                ));
            }
            return Ok(());
        }
        if waiting < std::mem::replace(&mut waited_before, waiting) {
            // A filter is working through messages that it rejects, or another member is taking them.
            silent_since = Instant::now();
        }
        if waiting > 0 && silent_since.elapsed() > idle + timeout {
            let left = counted(waiting, "message");
            return Err(Failure::new(format!("nothing is being delivered, with {left} waiting")));
        }
        sleep(RECHECK_INTERVAL).await;
    }
}
