//! The end of the log: the records that are not known to be committed.
//!
//! ```text
//!   committed           synced           written           tip
//!  ─────┼─────────────────┼────────────────┼───────────────┼──▶
//!       │ being replicated│ being synced   │ being written │
//! ```
//!
//! One write and one sync are under way at a time, and each takes everything that waited for it.
//! That is all there is to group commit: the slower the disk, the larger the groups. Under
//! ASYNC_FLUSH the commit point does not wait for the sync.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::{Draft, Record, Tip};
use tokio::time::Instant;

use super::{Effect, Reservation};
use crate::{Config, Flush};

/// This much does not wait for the flush interval. A larger sync is a burst of work that delays sends.
const EARLY_SYNC_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Journal {
    /// The set's mode, once that is known.
    pub flush: Flush,
    flush_interval: Duration,
    committed: Tip,
    /// Each with the memory that it holds back from senders.
    pending: VecDeque<(Arc<Record>, Reservation)>,
    pending_bytes: usize,
    written: Sequence,
    synced: Sequence,
    /// Since when a write or a cut has been under way, or has been failing on a full disk.
    writing: Option<Instant>,
    /// The last write found the disk full. The next tick tries again.
    write_refused: bool,
    syncing: Option<Instant>,
    next_sync_at: Instant,
    /// What has come since the last sync began.
    fresh_bytes: usize,
    cutting: Cutting,
}

#[derive(Debug, PartialEq)]
enum Cutting {
    No,
    /// Once the disk is idle.
    Wanted(Sequence),
    UnderWay,
}

impl Journal {
    /// Continues a log that is synced up to its end, and committed up to `committed`.
    pub fn new(config: &Config, committed: Tip, undecided: VecDeque<Record>, now: Instant) -> Self {
        let end = undecided.back().map_or(committed, Record::tip).next;
        Self {
            flush: config.flush.unwrap_or_default(),
            flush_interval: config.flush_interval,
            committed,
            pending_bytes: undecided.iter().map(Record::size).sum(),
            pending: undecided.into_iter().map(|record| (Arc::new(record), None)).collect(),
            written: end,
            synced: end,
            writing: None,
            write_refused: false,
            syncing: None,
            next_sync_at: now,
            fresh_bytes: 0,
            cutting: Cutting::No,
        }
    }

    pub fn tip(&self) -> Tip {
        self.pending.back().map_or(self.committed, |(record, _)| record.tip())
    }

    /// The sequence number of the next record.
    pub fn end(&self) -> Sequence {
        self.tip().next
    }

    pub fn committed(&self) -> Sequence {
        self.committed.next
    }

    pub fn written(&self) -> Sequence {
        self.written
    }

    pub fn synced(&self) -> Sequence {
        // A sync may cover a write whose end has not been reported yet.
        self.synced.min(self.written)
    }

    /// How far this replica holds the log as safely as the flush mode asks.
    pub fn durable(&self) -> Sequence {
        if self.flush == Flush::Sync { self.synced() } else { self.written }
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.pending_from(self.written).map(|record| record.size() as u64).sum()
    }

    /// The records in memory from `sequence` on.
    pub fn pending_from(&self, sequence: Sequence) -> impl Iterator<Item = &Arc<Record>> {
        let first = self.pending.partition_point(|(record, _)| record.sequence() < sequence);
        self.pending.range(first..).map(|(record, _)| record)
    }

    /// Where the epochs begin that begin after the commit point.
    pub fn pending_epochs(&self) -> impl Iterator<Item = (Epoch, Sequence)> {
        let mut latest = self.committed.epoch;
        let records = self.pending.iter().map(|(record, _)| (record.epoch(), record.sequence()));
        records.filter(move |&(epoch, _)| std::mem::replace(&mut latest, epoch) < epoch)
    }

    /// How long the slowest thing that the disk is doing has taken so far.
    pub fn stalled_for(&self, now: Instant) -> Duration {
        self.writing
            .into_iter()
            .chain(self.syncing)
            .min()
            .map_or(Duration::ZERO, |since| now - since)
    }

    /// Gives a master's `draft` its place in the log.
    pub fn append(&mut self, draft: Draft, reservation: Reservation) -> Arc<Record> {
        let record =
            Arc::new(Record::new(self.tip(), Draft { commit_mark: self.committed(), ..draft }));
        self.push(record.clone(), reservation);
        record
    }

    /// Takes a record from another replica, if it continues the log.
    #[must_use]
    pub fn accept(&mut self, record: Arc<Record>) -> bool {
        let fits = self.cutting == Cutting::No && record.follows(self.tip());
        fits.then(|| self.push(record, None)).is_some()
    }

    /// Arranges to drop the records from `end` on, unless that is not where a pending one begins.
    #[must_use]
    pub fn cut(&mut self, end: Sequence) -> bool {
        let possible = self.cutting == Cutting::No
            && self.pending_from(end).next().is_some_and(|first| first.sequence() == end);
        possible.then(|| self.cutting = Cutting::Wanted(end)).is_some()
    }

    pub fn is_cutting(&self) -> bool {
        self.cutting != Cutting::No
    }

    /// Has the next sync start as soon as there is something for it to do.
    pub fn hurry_sync(&mut self, now: Instant) {
        self.next_sync_at = now;
    }

    /// Starts the write, the sync or the cut that is due.
    pub fn start_io(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        match self.cutting {
            Cutting::Wanted(end)
                if (self.writing.is_none() || self.write_refused) && self.syncing.is_none() =>
            {
                self.pending.retain(|(record, _)| record.sequence() < end);
                self.pending_bytes = self.pending.iter().map(|(record, _)| record.size()).sum();
                (self.cutting, self.writing, self.write_refused) =
                    (Cutting::UnderWay, Some(now), false);
                return effects.push(Effect::Cut(end));
            }
            Cutting::Wanted(_) | Cutting::UnderWay => return,
            Cutting::No => {}
        }
        if self.writing.is_none() && self.written < self.end() {
            self.writing = Some(now);
            effects.push(self.write());
        }
        let is_due = self.flush == Flush::Sync
            || now >= self.next_sync_at
            || self.fresh_bytes >= EARLY_SYNC_BYTES;
        if is_due && self.syncing.is_none() && self.synced < self.written {
            self.fresh_bytes = 0;
            (self.syncing, self.next_sync_at) = (Some(now), now + self.flush_interval);
            effects.push(Effect::Sync);
        }
    }

    /// The write to try again, if the last found the disk full.
    pub fn retry_write(&mut self) -> Option<Effect> {
        std::mem::take(&mut self.write_refused).then(|| self.write())
    }

    pub fn on_written(&mut self, end: Sequence) {
        (self.writing, self.written) = (None, end);
    }

    pub fn on_write_refused(&mut self) {
        self.write_refused = true;
    }

    pub fn on_synced(&mut self, end: Sequence) {
        (self.syncing, self.synced) = (None, end);
    }

    pub fn on_cut(&mut self, end: Sequence) {
        (self.cutting, self.writing, self.written, self.synced) = (Cutting::No, None, end, end);
    }

    /// Takes the oldest record if it is written and ends by `limit`.
    pub fn pop_committed(&mut self, limit: Sequence) -> Option<Arc<Record>> {
        let tip = self.pending.front()?.0.tip();
        if tip.next > limit.min(self.written) || self.is_cutting() {
            return None;
        }
        let (record, _) = self.pending.pop_front()?;
        (self.committed, self.pending_bytes) = (tip, self.pending_bytes - record.size());
        Some(record)
    }

    fn push(&mut self, record: Arc<Record>, reservation: Reservation) {
        self.pending_bytes += record.size();
        self.fresh_bytes += record.size();
        self.pending.push_back((record, reservation));
    }

    fn write(&self) -> Effect {
        Effect::Write(self.pending_from(self.written).cloned().collect())
    }
}
