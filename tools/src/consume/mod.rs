//! `apogee consume`.

pub mod flags;
pub mod idle;

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_client::{Confirmation, Consumer, Delivery, Error, Event, Events};
use futures_util::FutureExt;
use tokio::task::{spawn_blocking, unconstrained};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::flags::Ack;
pub use self::flags::Consume;
use self::idle::Idle;
use crate::arguments::Global;
use crate::failure::{Failure, stop_on_signal};
use crate::in_order::InOrder;
use crate::message::Shown;
use crate::output::{
    Escaped, Format, Progress, counted, note, push_json_line, unless_closed, write_stdout,
};

/// What one write takes at most, give or take a message.
const WRITE_MESSAGES: u64 = 1024;
const WRITE_BYTES: usize = 256 << 10;
/// How long a write that is under way may hold up a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);

impl Consume {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        self.check()?;
        let client = global.connect().await?;
        let consumer = self.consumer(&client);
        let (stop, events) = (stop_on_signal()?, client.events());
        let Some(consumer) = stop.run_until_cancelled(consumer.subscribe()).await else {
            return Ok(());
        };
        let consumer = consumer?;
        match (&self.group, consumer.topics()) {
            // A script waits for this before it sends.
            (None, topics) => note(format_args!("Listening to {}", topics.join(", "))),
            (Some(group), topics) if topics.is_empty() => note(format_args!(
                "The group {group} has no topic yet; `apogee group bind` gives it one."
            )),
            _ => {}
        }
        let idle = Arc::new(Idle {
            admin: client.admin(),
            group: self.group.clone(),
            topics: self.topics.clone(),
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
            if self.flags.ack == Ack::Auto {
                // Going on without it would let a crash repeat more than one message.
                let confirmed = stop.run_until_cancelled(self.until_confirmed()).await;
                confirmed.transpose().map_err(unconfirmed)?;
            }
        }
        Ok(())
    }

    async fn until_confirmed(&mut self) -> Result<(), Error> {
        while !self.acks.is_empty() {
            self.acks.next().await.1?;
        }
        Ok(())
    }

    /// What has arrived, or `None` once the topic has been idle for long enough.
    async fn wait_for_batch(&mut self) -> Result<Option<Vec<Delivery>>, Failure> {
        let most = if self.flags.ack == Ack::Auto { 1 } else { WRITE_MESSAGES };
        let most = self.flags.remaining(self.written).min(most) as usize;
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
    match event {
        Event::Expired { broker, messages, .. } => {
            let (lost, set) = (counted(messages, "message"), broker.escape_debug());
            progress.note(format_args!(
                "Warning: retention removed {lost} on {set} before the group had acked them."
            ));
        }
        Event::Interrupted { topic, broker, .. } => {
            let (topic, set) = (topic.escape_debug(), broker.escape_debug());
            progress.note(format_args!(
                "Warning: messages of {topic} may have been missed while {set} was out of reach."
            ));
        }
        Event::TopicGone { topic, cause, .. } => {
            let (topic, cause) = (topic.escape_debug(), Escaped(cause.as_bytes()));
            progress.note(format_args!("Warning: going on without {topic}: {cause}"));
        }
        _ => {}
    }
}

fn unconfirmed(error: Error) -> Failure {
    Failure::from(error).context("some printed messages may be delivered again")
}
