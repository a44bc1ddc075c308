//! The messages that retention must leave.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use apogeemq_protocol::QueueId;

use crate::OffsetSet;

/// Offsets of queues, at about a bit each where they are dense. Clones share what neither changes.
///
/// A message is pinned by the time that its segment expires or not at all, and never again once it
/// has been released. So older pins keep more of the expired messages that they know of, never less.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pins(BTreeMap<QueueId, Arc<OffsetSet>>);

impl Pins {
    /// Pins `offsets`.
    pub fn insert(&mut self, queue: QueueId, offsets: Range<u64>) {
        if !offsets.is_empty() {
            Arc::make_mut(self.0.entry(queue).or_default()).insert(offsets);
        }
    }

    /// Releases `offsets`, and returns how many of them were pinned.
    pub fn remove(&mut self, queue: QueueId, offsets: Range<u64>) -> u64 {
        let Some(pinned) = self.0.get_mut(&queue).filter(|_| !offsets.is_empty()) else { return 0 };
        let removed = Arc::make_mut(pinned).remove(offsets);
        if pinned.is_empty() {
            self.0.remove(&queue);
        }
        removed
    }

    /// Releases every queue that is not `kept`.
    pub fn retain(&mut self, kept: impl Fn(QueueId) -> bool) {
        self.0.retain(|&queue, _| kept(queue));
    }

    /// The queues that have any, in order.
    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.0.keys().copied()
    }

    /// How many a queue has.
    pub fn count(&self, queue: QueueId) -> u64 {
        self.0.get(&queue).map_or(0, |pinned| pinned.count())
    }

    /// How many are `within` a queue.
    pub(crate) fn count_within(&self, queue: QueueId, within: Range<u64>) -> u64 {
        self.0.get(&queue).map_or(0, |pinned| pinned.count_within(within))
    }

    /// Whether a message is pinned.
    pub fn contains(&self, queue: QueueId, offset: u64) -> bool {
        self.0.get(&queue).is_some_and(|pinned| pinned.contains(offset))
    }

    /// The unbroken stretches of pinned offsets `within` a queue, in order.
    pub fn ranges(
        &self,
        queue: QueueId,
        within: Range<u64>,
    ) -> impl Iterator<Item = Range<u64>> + use<'_> {
        self.0.get(&queue).into_iter().flat_map(move |pinned| pinned.ranges(within.clone()))
    }

    /// A queue's first pinned offset from `from` on.
    pub fn first(&self, queue: QueueId, from: u64) -> Option<u64> {
        self.0.get(&queue)?.first(from)
    }

    /// Each queue's offsets in the portable 64-bit format of Roaring bitmaps.
    pub fn save(&self) -> impl Iterator<Item = (QueueId, Vec<u8>)> {
        self.0.iter().map(|(&queue, pinned)| (queue, pinned.save()))
    }

    /// Takes up one item of [`Pins::save`].
    pub fn restore(&mut self, queue: QueueId, saved: &[u8]) -> Result<(), String> {
        let pinned = OffsetSet::restore(saved)?;
        if !pinned.is_empty() {
            self.0.insert(queue, Arc::new(pinned));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_are_found_across_the_32_bit_boundary_and_after_saving() {
        let (queue, edge, mut pins) = (QueueId::default(), 1 << 32, Pins::default());
        pins.insert(queue, 5..9);
        pins.insert(queue, edge - 2..edge + 3);
        assert_eq!(pins.remove(queue, 0..6), 1);

        let mut restored = Pins::default();
        pins.save().for_each(|(queue, saved)| restored.restore(queue, &saved).unwrap());
        assert_eq!(Vec::from_iter(restored.ranges(queue, 7..edge + 1)), [7..9, edge - 2..edge + 1]);
        assert_eq!(
            [9, edge + 1, edge + 3].map(|from| restored.first(queue, from)),
            [Some(edge - 2), Some(edge + 1), None]
        );
        assert_eq!(restored.remove(queue, 0..u64::MAX), 8);
        assert_eq!(restored, Pins::default());
    }
}
