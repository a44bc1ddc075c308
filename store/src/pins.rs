//! The messages that retention must leave.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use apogeemq_protocol::QueueId;
use roaring::RoaringTreemap;

/// Offsets of queues, at about a bit each where they are dense. Clones share what neither changes.
///
/// A message is pinned by the time that its segment expires or not at all, and never again once it
/// has been released. So older pins keep more of the expired messages that they know of, never less.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pins(BTreeMap<QueueId, Arc<RoaringTreemap>>);

impl Pins {
    /// Pins `offsets`.
    pub fn insert(&mut self, queue: QueueId, offsets: Range<u64>) {
        if !offsets.is_empty() {
            Arc::make_mut(self.0.entry(queue).or_default()).insert_range(offsets);
        }
    }

    /// Releases `offsets`, and returns how many of them were pinned.
    pub fn remove(&mut self, queue: QueueId, offsets: Range<u64>) -> u64 {
        let Some(pinned) = self.0.get_mut(&queue).filter(|_| !offsets.is_empty()) else { return 0 };
        let removed = Arc::make_mut(pinned).remove_range(offsets);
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
        self.0.get(&queue).map_or(0, |pinned| pinned.len())
    }

    /// How many are `within` a queue.
    pub(crate) fn count_within(&self, queue: QueueId, within: Range<u64>) -> u64 {
        let Some(pinned) = self.0.get(&queue) else { return 0 };
        let below = |offset: u64| offset.checked_sub(1).map_or(0, |last| pinned.rank(last));
        below(within.end).saturating_sub(below(within.start))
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
        let Range { start, end } = within;
        let bitmaps = self.0.get(&queue).into_iter().flat_map(|pinned| pinned.bitmaps());
        let offsets = bitmaps.flat_map(move |(high, bitmap)| {
            let base = u64::from(high) << 32;
            let lows = u32::try_from(start.saturating_sub(base)).map(|low| bitmap.range(low..));
            lows.into_iter().flatten().map(move |low| base + u64::from(low))
        });
        let mut offsets = offsets.take_while(move |&offset| offset < end).peekable();
        std::iter::from_fn(move || {
            let first = offsets.next()?;
            let mut next = first + 1;
            while offsets.next_if_eq(&next).is_some() {
                next += 1;
            }
            Some(first..next)
        })
    }

    /// A queue's first pinned offset from `from` on.
    pub fn first(&self, queue: QueueId, from: u64) -> Option<u64> {
        self.0.get(&queue)?.bitmaps().find_map(|(high, bitmap)| {
            let base = u64::from(high) << 32;
            let low = bitmap.range(u32::try_from(from.saturating_sub(base)).ok()?..).next()?;
            Some(base + u64::from(low))
        })
    }

    /// Each queue's offsets in the portable 64-bit format of Roaring bitmaps.
    pub fn save(&self) -> impl Iterator<Item = (QueueId, Vec<u8>)> {
        self.0.iter().map(|(&queue, pinned)| {
            let mut bytes = Vec::with_capacity(pinned.serialized_size());
            pinned.serialize_into(&mut bytes).expect("a vector takes any write");
            (queue, bytes)
        })
    }

    /// Takes up one item of [`Pins::save`].
    pub fn restore(&mut self, queue: QueueId, saved: &[u8]) -> Result<(), String> {
        let pinned = RoaringTreemap::deserialize_from(saved)
            .map_err(|error| format!("the pinned offsets of a queue: {error}"))?;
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
