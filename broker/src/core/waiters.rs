//! Who waits for a record to be safe, and what each is told.
//!
//! | It waits for | when | and is told, if that takes too long |
//! |---|---|---|
//! | its write | a send with no persistent message | that the outcome is unknown |
//! | the master's own disk | a send under ASYNC_MASTER | FLUSH_DISK_TIMEOUT |
//! | the commit | a send under SYNC_MASTER, or a mandatory one | FLUSH_DISK_TIMEOUT or FLUSH_SLAVE_TIMEOUT, whichever is missing |
//! | the commit | anything else | that the outcome is unknown |

use std::collections::VecDeque;
use std::time::Duration;

use apogeemq_protocol::Sequence;
use apogeemq_store::Record;
use tokio::time::Instant;

use super::journal::Journal;
use super::outbox::Outbox;
use super::{Cause, Outcome, Refused, Status, Ticket};
use crate::Config;
use crate::state::{Receipt, State};

#[derive(Debug)]
pub(super) struct Waiters {
    flush_timeout: Duration,
    replication_timeout: Duration,
    /// Each is in the order of its records.
    for_write: VecDeque<Waiter>,
    for_disk: VecDeque<Waiter>,
    for_commit: VecDeque<Waiter>,
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub ticket: Ticket,
    pub since: Instant,
    /// Of its record.
    pub sequence: Sequence,
    pub promise: Promise,
}

/// What a waiter is told once its record is safe.
#[derive(Debug)]
pub(super) enum Promise {
    Send(Receipt),
    /// With the messages that no group takes, once that is known.
    Mandatory(Receipt, Option<Vec<u32>>),
    Other(Outcome),
}

impl Waiter {
    fn outcome(&mut self, status: Status) -> Outcome {
        let (Receipt { offsets, epoch, sequence, .. }, unrouted) =
            match std::mem::replace(&mut self.promise, Promise::Other(Outcome::Done)) {
                Promise::Send(receipt) => (receipt, None),
                Promise::Mandatory(receipt, unrouted) => (receipt, unrouted),
                Promise::Other(outcome) => return outcome,
            };
        Outcome::Stored { status, offsets, epoch, sequence, unrouted }
    }
}

impl Waiters {
    pub fn new(config: &Config) -> Self {
        let (for_write, for_disk, for_commit) = Default::default();
        Self {
            flush_timeout: config.flush_timeout,
            replication_timeout: config.replication_timeout,
            for_write,
            for_disk,
            for_commit,
        }
    }

    pub fn add(&mut self, waiter: Waiter, until_committed: bool) {
        join(if until_committed { &mut self.for_commit } else { &mut self.for_disk }, waiter);
    }

    pub fn add_until_written(&mut self, waiter: Waiter) {
        join(&mut self.for_write, waiter);
    }

    /// Tells the mandatory sends of a record where its messages have just gone.
    pub fn on_applied(&mut self, state: &State, record: &Record) {
        let first = self.for_commit.partition_point(|waiter| waiter.sequence < record.sequence());
        let waiters = self.for_commit.range_mut(first..);
        for waiter in waiters.take_while(|waiter| waiter.sequence == record.sequence()) {
            if let Promise::Mandatory(_, unrouted) = &mut waiter.promise {
                *unrouted =
                    Some(state.unrouted(record.runs().map(|(run, at, _)| (at.queue.topic, run))));
            }
        }
    }

    /// Answers those whose records are safe. A committed send gets `committed_status`.
    pub fn answer(&mut self, journal: &Journal, committed_status: Status, outbox: &mut Outbox) {
        let lines = [
            (&mut self.for_write, journal.written(), Status::Ok),
            (&mut self.for_disk, journal.durable(), Status::Ok),
            (&mut self.for_commit, journal.committed(), committed_status),
        ];
        for (line, safe, status) in lines {
            for mut waiter in line.drain(..line.partition_point(|waiter| waiter.sequence < safe)) {
                outbox.answer(waiter.ticket, Ok(waiter.outcome(status)));
            }
        }
    }

    pub fn time_out(&mut self, now: Instant, journal: &Journal, outbox: &mut Outbox) {
        for line in [&mut self.for_write, &mut self.for_disk, &mut self.for_commit] {
            line.retain_mut(|waiter| {
                let (limit, status, what) = if waiter.sequence < journal.durable() {
                    (
                        self.replication_timeout,
                        Status::FlushSlaveTimeout,
                        "a slave has not confirmed",
                    )
                } else {
                    (
                        self.flush_timeout,
                        Status::FlushDiskTimeout,
                        "the broker's disk has not finished",
                    )
                };
                if now < waiter.since + limit {
                    return true;
                }
                let is_in_log = !matches!(waiter.promise, Promise::Other(_))
                    && waiter.sequence < journal.written();
                let unknown =
                    || Cause::OutcomeUnknown.because(format_args!("{what} within {limit:?}"));
                outbox.answer(
                    waiter.ticket,
                    is_in_log.then(|| waiter.outcome(status)).ok_or_else(unknown),
                );
                false
            });
        }
    }

    /// Gives each that much longer.
    pub fn postpone(&mut self, by: Duration) {
        let lines = [&mut self.for_write, &mut self.for_disk, &mut self.for_commit];
        lines.into_iter().flatten().for_each(|waiter| waiter.since += by);
    }

    pub fn dismiss(&mut self, refused: &Refused, outbox: &mut Outbox) {
        let lines = [&mut self.for_write, &mut self.for_disk, &mut self.for_commit];
        for waiter in lines.into_iter().flat_map(|line| line.drain(..)) {
            outbox.answer(waiter.ticket, Err(refused.clone()));
        }
    }
}

/// Only a repeated send belongs anywhere but at the end.
fn join(line: &mut VecDeque<Waiter>, waiter: Waiter) {
    line.insert(line.partition_point(|earlier| earlier.sequence <= waiter.sequence), waiter);
}
