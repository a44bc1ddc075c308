//! Which of the target's offsets stands for which of the source's.

use serde::{Deserialize, Serialize};

/// One of the source's queues, and the queue that it is copied to.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Lane {
    pub broker: String,
    pub source_queue: u32,
    pub set: String,
    pub queue: u32,
    /// From each on, the offsets of both run in step. There is one for where the copy began and
    /// one after each gap, and it is saved before its message is stored. So the end of the target's
    /// queue always says where to go on.
    anchors: Vec<Anchor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
struct Anchor {
    source: u64,
    target: u64,
}

impl Lane {
    pub fn new(broker: &str, source_queue: u32, set: &str, queue: u32) -> Self {
        Self { broker: broker.into(), source_queue, set: set.into(), queue, anchors: Vec::new() }
    }

    /// The source's first offset that is copied, once the copy has begun.
    pub fn first(&self) -> Option<u64> {
        self.anchors.first().map(|anchor| anchor.source)
    }

    /// Notes that the message at `source` goes to `target`, and returns whether that is news.
    pub fn pair(&mut self, source: u64, target: u64) -> bool {
        let is_news = self.to_source(target) != Some(source);
        if is_news {
            // The first stays, so that a gap before the first message counts like any other.
            let before = self.anchors.partition_point(|anchor| anchor.target < target);
            self.anchors.truncate(before.max(1));
            self.anchors.push(Anchor { source, target });
        }
        is_news
    }

    /// The source's offset of the message that is, or is next to be, at `target`.
    pub fn to_source(&self, target: u64) -> Option<u64> {
        let count = self.anchors.partition_point(|anchor| anchor.target <= target);
        self.anchors[..count].last().map(|it| it.source.saturating_add(target - it.target))
    }

    /// Of the first message from `source` on, in a queue that has been copied up to `end`.
    pub fn to_target(&self, source: u64, end: u64) -> u64 {
        let count = self.anchors.partition_point(|anchor| anchor.source <= source);
        let Some(anchor) = self.anchors[..count].last() else { return 0 };
        let limit = self.anchors.get(count).map_or(end, |next| next.target.min(end));
        anchor.target.saturating_add(source - anchor.source).min(limit)
    }

    /// How many of the source's offsets have been passed over, in a queue copied up to `end`.
    pub fn missing(&self, end: u64) -> u64 {
        let passed = self.to_source(end).zip(self.first()).map(|(next, first)| next - first);
        passed.map_or(0, |passed| passed.saturating_sub(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_are_translated_across_gaps_and_a_position_in_a_gap_moves_forward() {
        let mut lane = Lane::new("a", 0, "a", 0);
        let news = [(100, 0), (101, 1), (110, 2), (111, 3)].map(|(from, to)| lane.pair(from, to));
        assert_eq!(news, [true, false, true, false]);
        assert_eq!([0, 1, 2, 4].map(|it| lane.to_source(it).unwrap()), [100, 101, 110, 112]);
        let targets = [7, 100, 101, 102, 105, 110, 111, 112, 999].map(|it| lane.to_target(it, 4));
        assert_eq!(targets, [0, 0, 1, 2, 2, 2, 3, 4, 4]);
        assert_eq!([lane.missing(1), lane.missing(4)], [0, 8]);
    }

    #[test]
    fn a_gap_that_has_widened_replaces_what_was_noted_but_never_stored() {
        let mut lane = Lane::new("a", 0, "a", 0);
        for (source, target) in [(0, 0), (10, 5), (30, 8), (20, 5)] {
            assert!(lane.pair(source, target));
        }
        assert_eq!([4, 5, 8].map(|it| lane.to_source(it).unwrap()), [4, 20, 23]);
    }
}
