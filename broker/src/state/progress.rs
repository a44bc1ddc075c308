//! How far one group has come in one queue.

use std::ops::Range;

use apogeemq_protocol::QueueOffset;
use rangemap::{RangeMap, RangeSet};

/// Its size follows the number of gaps, not of messages: one message held back among a million
/// acked ones makes two ranges.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    /// The offsets that the group is finished with: acked, expired, or from before it started.
    pub done: RangeSet<u64>,
    /// The failed attempts of offsets that are not done.
    pub failures: RangeMap<u64, u32>,
    /// How many messages retention removed before they were acked.
    pub expired: u64,
}

impl Progress {
    pub(super) fn starting_at(floor: QueueOffset) -> Self {
        let mut progress = Self::default();
        progress.ack(0..floor.0);
        progress
    }

    /// The lowest offset that is not done.
    pub fn floor(&self) -> QueueOffset {
        QueueOffset(self.done.get(&0).map_or(0, |range| range.end))
    }

    pub(super) fn ack(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.failures.remove(range.clone());
            self.done.insert(range);
        }
    }

    pub(super) fn fail(&mut self, range: Range<u64>) {
        self.done.gaps(&range).for_each(|open| add_failure(&mut self.failures, open));
    }

    pub(super) fn expire_before(&mut self, start: QueueOffset) {
        self.expired += count(self.done.gaps(&(0..start.0)));
        self.ack(0..start.0);
    }
}

/// Counts one more failed attempt for each offset in `range`.
pub(crate) fn add_failure(failures: &mut RangeMap<u64, u32>, range: Range<u64>) {
    let earlier = failures
        .overlapping(&range)
        .map(|(part, count)| (part.start.max(range.start)..part.end.min(range.end), *count));
    let earlier: Vec<_> = earlier.collect();
    failures.insert(range, 1);
    failures.extend(earlier.into_iter().map(|(part, count)| (part, count.saturating_add(1))));
}

/// The number of offsets in `ranges`.
pub(crate) fn count(ranges: impl IntoIterator<Item = Range<u64>>) -> u64 {
    ranges.into_iter().map(|range| range.end - range.start).sum()
}
