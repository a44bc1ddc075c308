//! Keeping many lines in flight, and getting through them when the cluster does not answer.
//!
//! During an outage each windowful of lines would wait out the time-out, and a large file would take
//! hours to fail. So once a send has timed out, only one line at a time is sent, as a probe. Lines
//! that come while it is unanswered are reported as not stored, and its success ends the outage.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use apogeemq_client::{Error, Message, PendingSend, Producer, Receipt, SendError};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::lines::Line;
use super::results::{Outcome, Results, too_long};
use crate::failure::Failure;
use crate::in_order::InOrder;

/// Half the SDK's window, so that it is here that a line waits, with earlier results still flowing.
pub const WINDOW_LINES: usize = 16_384;
pub const WINDOW_BYTES: usize = 8 << 20;
/// How long lines wait behind a new probe. A cluster that is back answers well within this.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

type SendResult = Result<Receipt, SendError>;

pub struct Pipeline<'a> {
    /// An error if no nameserver could be reached, which fails every line.
    producer: Result<Producer, Error>,
    results: &'a mut Results,
    unreported: InOrder<Stretch, Answer>,
    unreported_bytes: usize,
    /// Why the last send got no answer, until one does.
    outage: Option<Error>,
    /// Cancelled once the latest probe has its result.
    probe: Option<CancellationToken>,
}

/// One line that was sent, or consecutive lines that were not.
struct Stretch {
    lines: u64,
    bytes: usize,
    /// Whether the lines were passed over in an outage, so that the next may join them.
    is_skipped: bool,
}

enum Answer {
    Sent(PendingSend),
    Probe(JoinHandle<SendResult>),
    NotSent(String),
}

enum Answered {
    Sent(SendResult),
    NotSent(String),
}

impl Future for Answer {
    type Output = Answered;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answered> {
        match self.get_mut() {
            Self::Sent(send) => send.poll_unpin(cx).map(Answered::Sent),
            Self::Probe(task) => {
                task.poll_unpin(cx).map(|sent| Answered::Sent(sent.expect("a send does not panic")))
            }
            Self::NotSent(reason) => Poll::Ready(Answered::NotSent(std::mem::take(reason))),
        }
    }
}

impl<'a> Pipeline<'a> {
    pub fn new(producer: Result<Producer, Error>, results: &'a mut Results) -> Self {
        let outage = producer.as_ref().err().cloned();
        outage.iter().for_each(|error| results.advise(error));
        let unreported = InOrder::new();
        Self { producer, results, unreported, unreported_bytes: 0, outage, probe: None }
    }

    /// Sends the lines of `input` until it ends or `stop`, and returns once each has its result.
    pub async fn run(
        mut self,
        mut input: mpsc::Receiver<Vec<Line>>,
        stop: &CancellationToken,
        message: impl Fn(Bytes) -> Message,
    ) -> Result<(), Failure> {
        loop {
            self.report_finished()?;
            self.results.flush()?;
            tokio::select! {
                lines = stop.run_until_cancelled(input.recv()) => {
                    let Some(Some(lines)) = lines else { break };
                    for line in lines {
                        self.take(line, &message).await?;
                    }
                }
                oldest = self.unreported.next() => self.report(oldest)?,
            }
        }
        while !self.unreported.is_empty() {
            self.report_oldest().await?;
        }
        self.results.flush()
    }

    async fn take(
        &mut self,
        line: Line,
        message: impl Fn(Bytes) -> Message,
    ) -> Result<(), Failure> {
        self.report_finished()?;
        while self.outage.is_none()
            && (self.unreported.len() >= WINDOW_LINES || self.unreported_bytes >= WINDOW_BYTES)
        {
            self.report_oldest().await?;
        }
        let stretch = Stretch { lines: 1, bytes: line.len(), is_skipped: false };
        self.unreported_bytes += stretch.bytes;
        let is_probing = self.probe.as_ref().is_some_and(|probe| !probe.is_cancelled());
        match (line, &self.producer, &self.outage) {
            (Line::Body(body), Ok(producer), None) => {
                self.unreported.push(stretch, Answer::Sent(producer.enqueue(message(body)).await));
            }
            (Line::Body(body), Ok(producer), Some(_)) if !is_probing => {
                let (producer, message) = (producer.clone(), message(body));
                self.send_probe(stretch, producer, message).await;
            }
            (Line::Body(_), Err(cause), _) | (Line::Body(_), _, Some(cause)) => {
                match self.unreported.newest_label().filter(|newest| newest.is_skipped) {
                    Some(skipped) => {
                        skipped.lines += 1;
                        skipped.bytes += stretch.bytes;
                    }
                    None => {
                        let reason = Answer::NotSent(format!("not sent: {cause}"));
                        self.unreported.push(Stretch { is_skipped: true, ..stretch }, reason);
                    }
                }
            }
            (Line::TooLong { bytes, limit }, ..) => {
                self.unreported.push(stretch, Answer::NotSent(too_long(bytes, limit)));
            }
        }
        Ok(())
    }

    /// Sends from a task of its own, because even enqueueing may wait out the time-out now.
    async fn send_probe(&mut self, stretch: Stretch, producer: Producer, message: Message) {
        let ended = CancellationToken::new();
        let running = ended.clone().drop_guard();
        let task = tokio::spawn(async move {
            let _running = running;
            producer.send(message).await
        });
        self.unreported.push(stretch, Answer::Probe(task));
        _ = timeout(PROBE_PATIENCE, self.probe.insert(ended).cancelled()).await;
    }

    fn report_finished(&mut self) -> Result<(), Failure> {
        while let Some(oldest) = self.unreported.try_next() {
            self.report(oldest)?;
        }
        Ok(())
    }

    async fn report_oldest(&mut self) -> Result<(), Failure> {
        let oldest = match self.unreported.try_next() {
            Some(oldest) => oldest,
            None => {
                self.results.flush()?;
                self.unreported.next().await
            }
        };
        self.report(oldest)
    }

    fn report(&mut self, (stretch, answer): (Stretch, Answered)) -> Result<(), Failure> {
        self.unreported_bytes -= stretch.bytes;
        let outcome = match answer {
            Answered::NotSent(reason) => Outcome::not_sent(reason),
            Answered::Sent(result) => {
                match result.as_ref().err().and_then(SendError::cause) {
                    None => self.outage = None,
                    Some(cause) => {
                        self.results.advise(cause);
                        if matches!(cause, Error::Timeout { .. } | Error::CannotConnect { .. }) {
                            self.outage = Some(cause.clone());
                        }
                    }
                }
                Outcome::of(&result)
            }
        };
        self.results.add(outcome, stretch.lines, stretch.bytes)
    }
}
