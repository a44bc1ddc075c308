//! The end of the log: the records that are not committed yet, and who waits for them.
//!
//! ```text
//!   committed         written           tip
//!  ─────┼────────────────┼───────────────┼──▶   under SYNC_FLUSH, committed is synced;
//!       │ being synced   │ being written │      under ASYNC_FLUSH it is written
//! ```
//!
//! One write and one sync are under way at a time, and each takes everything that waited for it.
//! That is all there is to group commit: the slower the disk, the larger the groups.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::{Draft, Record, Tip};
use tokio::time::Instant;

use super::{Effect, Now, Reservation, Ticket};
use crate::{Config, Flush};

#[derive(Debug)]
pub(super) struct Journal {
    flush: Flush,
    flush_interval: Duration,
    pub timeout: Duration,
    /// The epoch that new records get.
    pub epoch: Epoch,
    tip: Tip,
    /// Where this epoch begins. Records from before it are committed only together with its first.
    epoch_start: Option<Sequence>,
    pending: VecDeque<Pending>,
    written: Sequence,
    synced: Sequence,
    writing: Writing,
    syncing: bool,
    next_sync_at: Instant,
}

#[derive(Debug, PartialEq)]
enum Writing {
    Idle,
    Busy,
    /// The disk is full. The next tick tries again.
    Paused,
}

#[derive(Debug)]
pub(super) struct Pending {
    pub record: Arc<Record>,
    /// Who waits for it, and until when.
    pub waiter: Option<(Ticket, Instant)>,
    _reservation: Reservation,
}

impl Journal {
    /// Continues a log that is synced up to its end, and committed up to `committed`.
    pub fn new(config: &Config, committed: Tip, undecided: VecDeque<Record>, now: Instant) -> Self {
        let tip = undecided.back().map_or(committed, Record::tip);
        let pending = undecided.into_iter().map(|record| Pending {
            record: Arc::new(record),
            waiter: None,
            _reservation: None,
        });
        Self {
            flush: config.flush,
            flush_interval: config.flush_interval,
            timeout: config.flush_timeout,
            epoch: tip.epoch,
            tip,
            epoch_start: None,
            pending: pending.collect(),
            written: tip.next,
            synced: tip.next,
            writing: Writing::Idle,
            syncing: false,
            next_sync_at: now,
        }
    }

    /// The sequence number of the next record.
    pub fn end(&self) -> Sequence {
        self.tip.next
    }

    /// The next record will be the first of `epoch`.
    pub fn begin_epoch(&mut self, epoch: Epoch) {
        (self.epoch, self.epoch_start) = (epoch, Some(self.tip.next));
    }

    /// Whether this broker has begun an epoch since it started.
    pub fn leads(&self) -> bool {
        self.epoch_start.is_some()
    }

    /// Gives `draft` its place in the log, and returns its size.
    pub fn append(
        &mut self,
        now: Now,
        draft: Draft,
        waiter: Option<Ticket>,
        reservation: Reservation,
    ) -> usize {
        assert!(self.leads(), "only a master appends");
        let commit_mark =
            self.pending.front().map_or(self.tip.next, |oldest| oldest.record.sequence());
        let record = Record::new(
            self.tip,
            Draft { epoch: self.epoch, commit_mark, time: now.wall, ..draft },
        );
        self.tip = record.tip();
        let (size, waiter) =
            (record.size(), waiter.map(|ticket| (ticket, now.instant + self.timeout)));
        self.pending.push_back(Pending {
            record: Arc::new(record),
            waiter,
            _reservation: reservation,
        });
        size
    }

    /// Starts the write and the sync that are due.
    pub fn start_io(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        if self.writing == Writing::Idle && self.written < self.tip.next {
            self.writing = Writing::Busy;
            effects.push(Effect::Write(self.unwritten().cloned().collect()));
        }
        if !self.syncing
            && self.synced < self.written
            && (self.flush == Flush::Sync || now >= self.next_sync_at)
        {
            (self.syncing, self.next_sync_at) = (true, now + self.flush_interval);
            effects.push(Effect::Sync);
        }
    }

    pub fn on_written(&mut self, end: Sequence) {
        (self.writing, self.written) = (Writing::Idle, end);
    }

    pub fn on_write_refused(&mut self) {
        self.writing = Writing::Paused;
    }

    pub fn on_synced(&mut self, end: Sequence) {
        (self.syncing, self.synced) = (false, end);
    }

    /// Takes the oldest record if it is committed.
    pub fn pop_committed(&mut self) -> Option<Pending> {
        // A sync may cover a write whose end has not been reported yet.
        let safe =
            if self.flush == Flush::Sync { self.synced.min(self.written) } else { self.written };
        let committed = safe > self.epoch_start? && self.pending.front()?.record.tip().next <= safe;
        committed.then(|| self.pending.pop_front()).flatten()
    }

    /// Returns the waiters whose time is up, each with its record and whether that is written.
    pub fn tick(&mut self, now: Instant) -> Vec<(Ticket, Arc<Record>, bool)> {
        if self.writing == Writing::Paused {
            self.writing = Writing::Idle;
        }
        let mut overdue = Vec::new();
        for Pending { record, waiter, .. } in &mut self.pending {
            match waiter.take_if(|(_, deadline)| *deadline <= now) {
                Some((ticket, _)) => {
                    overdue.push((ticket, record.clone(), record.sequence() < self.written))
                }
                None if waiter.is_some() => break,
                None => {}
            }
        }
        overdue
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.unwritten().map(|record| record.size() as u64).sum()
    }

    fn unwritten(&self) -> impl Iterator<Item = &Arc<Record>> {
        let first =
            self.pending.partition_point(|pending| pending.record.sequence() < self.written);
        self.pending.range(first..).map(|pending| &pending.record)
    }
}
