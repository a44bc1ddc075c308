//! Who holds which offsets of one queue, for one group.

use std::ops::Range;

use apogeemq_protocol::{QueueOffset, Sequence};
use rangemap::{RangeMap, RangeSet};
use tokio::time::Instant;

use crate::core::{Amount, ConsumerId};
use crate::state::{Progress, add_failure, count};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub holder: ConsumerId,
    pub deadline: Instant,
    /// The average over the run, so that a lease needs no entry for each message.
    pub bytes_each: usize,
}

impl Lease {
    /// What `range` of this lease counts against its holder's credit.
    pub fn amount(&self, range: &Range<u64>) -> Amount {
        let messages = (range.end - range.start) as u32;
        Amount { messages, bytes: self.bytes_each * messages as usize }
    }
}

/// A part of a lease that has ended.
pub(super) type Ended = (Range<u64>, Lease);

#[derive(Debug, Default)]
pub(super) struct LeaseTable {
    /// Done or leased. The gaps are what is there to deliver, so redelivery is just making a gap.
    taken: RangeSet<u64>,
    leased: RangeMap<u64, Lease>,
    failures: RangeMap<u64, u32>,
    /// Retention has removed the offsets before this one.
    start: u64,
    /// No message from this offset on is earlier in the log than this.
    horizon: (QueueOffset, Sequence),
}

impl LeaseTable {
    pub fn new(progress: Option<&Progress>) -> Self {
        let Progress { done, failures, .. } = progress.cloned().unwrap_or_default();
        Self { taken: done, failures, ..Self::default() }
    }

    /// The first offsets to deliver that share an attempt number, and that number.
    pub fn next_free(&self, end: QueueOffset) -> Option<(Range<u64>, u32)> {
        let free = self.taken.gaps(&(0..end.0)).next()?;
        Some(match self.failures.overlapping(&free).next() {
            None => (free, 1),
            Some((failed, _)) if failed.start > free.start => (free.start..failed.start, 1),
            Some((failed, count)) => {
                (free.start..failed.end.min(free.end), count.saturating_add(1))
            }
        })
    }

    /// How many messages there are to deliver, counting no further than `enough`.
    pub fn free_count(&self, end: QueueOffset, enough: u64) -> u64 {
        count(self.taken.gaps(&(0..end.0)).take(enough as usize)).min(enough)
    }

    /// A sequence number that the message at `offset` is not before.
    pub fn earliest(&self, offset: QueueOffset) -> Sequence {
        if offset >= self.horizon.0 { self.horizon.1 } else { Sequence(0) }
    }

    pub fn set_earliest(&mut self, offset: QueueOffset, sequence: Sequence) {
        self.horizon = (offset, sequence);
    }

    pub fn lease(&mut self, range: Range<u64>, lease: Lease) {
        self.taken.insert(range.clone());
        self.leased.insert(range, lease);
    }

    pub fn ack(&mut self, range: Range<u64>) -> Vec<Ended> {
        let ended = self.end_leases(&range, |_| true);
        self.failures.remove(range.clone());
        self.taken.insert(range);
        ended
    }

    /// Makes the chosen leases within `range` free to deliver again.
    pub fn take_back(
        &mut self,
        range: Range<u64>,
        failed: bool,
        chosen: impl Fn(&Lease) -> bool,
    ) -> Vec<Ended> {
        let ended = self.end_leases(&range, chosen);
        for (part, _) in &ended {
            let kept = part.start.max(self.start)..part.end;
            if !kept.is_empty() {
                self.taken.remove(kept.clone());
                if failed {
                    add_failure(&mut self.failures, kept);
                }
            }
        }
        ended
    }

    /// Leases on expired messages run their course, since their holders are still at work.
    pub fn expire_before(&mut self, start: QueueOffset) {
        self.start = start.0;
        self.taken.insert(0..start.0);
        self.failures.remove(0..start.0);
    }

    pub fn in_flight(&self) -> u64 {
        count(
            self.leased
                .iter()
                .map(|(range, _)| range.start.max(self.start)..range.end.max(self.start)),
        )
    }

    pub fn gaps(&self) -> usize {
        self.taken.len()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.leased.iter().map(|(_, lease)| lease.deadline).min()
    }

    fn end_leases(&mut self, range: &Range<u64>, chosen: impl Fn(&Lease) -> bool) -> Vec<Ended> {
        let overlapping = self.leased.overlapping(range).filter(|(_, lease)| chosen(lease));
        let ended: Vec<_> = overlapping
            .map(|(part, lease)| (part.start.max(range.start)..part.end.min(range.end), *lease))
            .collect();
        ended.iter().for_each(|(part, _)| self.leased.remove(part.clone()));
        ended
    }
}
