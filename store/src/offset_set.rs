//! A compact set of one queue's offsets.

use std::ops::Range;

use roaring::RoaringTreemap;

/// Offsets, at about a bit each where they are dense and two bytes where they are not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OffsetSet(RoaringTreemap);

impl OffsetSet {
    /// Adds `offsets`.
    pub fn insert(&mut self, offsets: Range<u64>) {
        self.0.insert_range(offsets);
    }

    /// Takes out `offsets`, and returns how many of them it had.
    pub fn remove(&mut self, offsets: Range<u64>) -> u64 {
        if offsets.is_empty() { 0 } else { self.0.remove_range(offsets) }
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many it has.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// How many it has `within`.
    pub fn count_within(&self, within: Range<u64>) -> u64 {
        let below = |offset: u64| offset.checked_sub(1).map_or(0, |last| self.0.rank(last));
        below(within.end).saturating_sub(below(within.start))
    }

    /// Whether it has `offset`.
    pub fn contains(&self, offset: u64) -> bool {
        self.0.contains(offset)
    }

    /// Its unbroken stretches `within`, in order. Each takes time in proportion to its length.
    pub fn ranges(&self, within: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<'_> {
        let mut offsets =
            self.onwards(within.start).take_while(move |&offset| offset < within.end).peekable();
        std::iter::from_fn(move || {
            let first = offsets.next()?;
            let mut next = first + 1;
            while offsets.next_if_eq(&next).is_some() {
                next += 1;
            }
            Some(first..next)
        })
    }

    /// Its first offset from `from` on.
    pub fn first(&self, from: u64) -> Option<u64> {
        self.onwards(from).next()
    }

    /// In the portable 64-bit format of Roaring bitmaps.
    pub fn save(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.serialized_size());
        self.0.serialize_into(&mut bytes).expect("a vector takes any write");
        bytes
    }

    /// Takes up what [`Self::save`] gave.
    pub fn restore(saved: &[u8]) -> Result<Self, String> {
        let offsets = RoaringTreemap::deserialize_from(saved);
        offsets.map(Self).map_err(|error| format!("the saved offsets of a queue: {error}"))
    }

    fn onwards(&self, from: u64) -> impl Iterator<Item = u64> + use<'_> {
        self.0.bitmaps().flat_map(move |(high, bitmap)| {
            let base = u64::from(high) << 32;
            let lows = u32::try_from(from.saturating_sub(base)).map(|low| bitmap.range(low..));
            lows.into_iter().flatten().map(move |low| base + u64::from(low))
        })
    }
}
