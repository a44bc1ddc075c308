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
    pub failures: RangeMap<u64, Tries>,
    /// How many messages retention removed before they were acked.
    pub expired: u64,
}

/// What has gone wrong with a message while it has been in this queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tries {
    pub attempts: u32,
    /// How many of the latest ended with no word from the consumer.
    pub losses: u32,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setback {
    Failed,
    /// Its consumer went away, or its lease ran out.
    Lost,
}

impl Tries {
    /// Whether it may be what kills or hangs its consumers. One loss is any crash or deploy.
    pub fn is_suspect(self) -> bool {
        self.losses >= 2
    }

    fn after(self, setback: Setback) -> Self {
        let losses = if setback == Setback::Lost { self.losses.saturating_add(1) } else { 0 };
        Self { attempts: self.attempts.saturating_add(1), losses }
    }
}

impl Progress {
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

    pub(super) fn fail(&mut self, range: Range<u64>, setback: Setback) {
        self.done.gaps(&range).for_each(|open| add_try(&mut self.failures, open, setback));
    }

    pub(super) fn expire_before(&mut self, start: QueueOffset) {
        self.expired += count(self.done.gaps(&(0..start.0)));
        self.ack(0..start.0);
    }
}

/// Counts one more failed attempt for each offset in `range`.
pub(crate) fn add_try(failures: &mut RangeMap<u64, Tries>, range: Range<u64>, setback: Setback) {
    let earlier = failures
        .overlapping(&range)
        .map(|(part, tries)| (part.start.max(range.start)..part.end.min(range.end), *tries));
    let earlier: Vec<_> = earlier.collect();
    failures.insert(range, Tries::default().after(setback));
    failures.extend(earlier.into_iter().map(|(part, tries)| (part, tries.after(setback))));
}

/// The number of offsets in `ranges`.
pub(crate) fn count(ranges: impl IntoIterator<Item = Range<u64>>) -> u64 {
    ranges.into_iter().map(|range| range.end - range.start).sum()
}
