//! How far one group has come in one queue.

use std::collections::BTreeMap;
use std::ops::Range;

use apogeemq_protocol::{QueueOffset, Timestamp};
use apogeemq_store::OffsetSet;
use rangemap::{RangeMap, RangeSet};

use super::stored::Stuck;

const MAX_STUCK: usize = 4;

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
    /// The first few that hold up others.
    pub stuck: BTreeMap<u64, Stuck>,
    /// Set in a bound group.
    pub routed: Option<Routed>,
}

/// What a group's bindings have matched. From an offset on, this counts instead of what is done.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Routed {
    /// Earlier messages come up only after a reset, and are then tested against the present bindings.
    pub from: u64,
    /// Those that the group is not finished with.
    pub offsets: OffsetSet,
}

/// What a position keeps of the messages that retention passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sparing {
    Nothing,
    /// Those that wait for a retry.
    Failed,
    /// Every one that has been tried, since in an ordered group the next must not overtake it.
    Tried,
    All,
}

/// What has gone wrong with a message while it has been in this queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tries {
    pub attempts: u32,
    /// How many of the latest ended with no word from the consumer.
    pub losses: u32,
    pub resting_until: Timestamp,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setback {
    /// With when the next may begin.
    Failed(Timestamp),
    /// Its consumer went away, or its lease ran out.
    Lost,
}

impl Tries {
    /// Whether it may be what kills or hangs its consumers. One loss is any crash or deploy.
    pub fn is_suspect(self) -> bool {
        self.losses >= 2
    }

    fn after(self, setback: Setback) -> Self {
        let attempts = self.attempts.saturating_add(1);
        match setback {
            Setback::Failed(resting_until) => Self { attempts, losses: 0, resting_until },
            Setback::Lost => {
                Self { attempts, losses: self.losses.saturating_add(1), ..Self::default() }
            }
        }
    }
}

impl Progress {
    /// The lowest offset that is not done, in a queue that ends at `end`.
    pub fn floor(&self, end: QueueOffset) -> QueueOffset {
        let floor = self.done.get(&0).map_or(0, |range| range.end);
        let routed = self.routed.as_ref().filter(|routed| floor >= routed.from);
        QueueOffset(routed.map_or(floor, |routed| routed.offsets.first(0).unwrap_or(end.0)))
    }

    pub fn is_done(&self, offset: u64) -> bool {
        match self.routed.as_ref().filter(|routed| offset >= routed.from) {
            Some(routed) => !routed.offsets.contains(offset),
            None => self.done.contains(&offset),
        }
    }

    /// The stretches `within` that are not done.
    pub fn open(&self, within: Range<u64>) -> Vec<Range<u64>> {
        let routed = self.routed.iter().flat_map(|routed| routed.offsets.ranges(within.clone()));
        self.done.gaps(&self.unrouted(&within)).chain(routed).collect()
    }

    /// How many messages are not done, in a queue that ends at `end`.
    pub fn count_open(&self, end: QueueOffset) -> u64 {
        let routed = self.routed.as_ref().map_or(0, |routed| routed.offsets.count());
        count(self.done.gaps(&self.unrouted(&(0..end.0)))) + routed
    }

    pub(super) fn ack(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.failures.remove(range.clone());
            self.stuck.retain(|offset, _| !range.contains(offset));
            self.done.extend(Some(self.unrouted(&range)).filter(|part| !part.is_empty()));
            self.routed.iter_mut().for_each(|routed| _ = routed.offsets.remove(range.clone()));
        }
    }

    pub(super) fn fail(&mut self, range: Range<u64>, setback: Setback) {
        self.open(range).into_iter().for_each(|open| add_try(&mut self.failures, open, setback));
    }

    /// The part of `range` for which `done` counts.
    fn unrouted(&self, range: &Range<u64>) -> Range<u64> {
        let from = self.routed.as_ref().map_or(u64::MAX, |routed| routed.from);
        range.start..range.end.min(from).max(range.start)
    }

    /// How many wait for an attempt that is not due at `now`.
    pub fn resting(&self, now: Timestamp) -> u64 {
        let resting = self.failures.iter().filter(|(_, tries)| tries.resting_until > now);
        count(resting.map(|(range, _)| range.clone()))
    }

    pub(super) fn note_stuck(&mut self, stuck: &Stuck) {
        if !self.is_done(stuck.offset) {
            self.stuck.insert(stuck.offset, stuck.clone());
        }
        if self.stuck.len() > MAX_STUCK {
            self.stuck.pop_last();
        }
    }

    /// Gives up `offsets`, but for those that it spares, which it returns.
    pub(super) fn expire(&mut self, offsets: Range<u64>, sparing: Sparing) -> RangeSet<u64> {
        if sparing == Sparing::All {
            return self.open(offsets).into_iter().collect();
        }
        let failing = self.failures.overlapping(&offsets).filter(|(_, tries)| {
            sparing == Sparing::Tried || sparing == Sparing::Failed && tries.losses == 0
        });
        let spared: RangeSet<u64> = failing
            .map(|(part, _)| part.start.max(offsets.start)..part.end.min(offsets.end))
            .collect();
        for part in spared.gaps(&offsets) {
            self.expired += count(self.open(part.clone()));
            self.ack(part);
        }
        spared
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
