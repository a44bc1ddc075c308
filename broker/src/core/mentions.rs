//! Leaving out the offsets that a request repeats, which would multiply the work that it causes.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use super::Offsets;

/// The offsets of each queue that have been named so far.
#[derive(Default)]
pub(super) struct Mentions(BTreeMap<u32, RangeSet<u64>>);

impl Mentions {
    /// The parts of `offsets` that are named for the first time, in their order.
    pub fn first(&mut self, offsets: impl IntoIterator<Item = Offsets>) -> Vec<Offsets> {
        let mut fresh = Vec::new();
        for (number, range) in offsets.into_iter().filter(|(_, range)| !range.is_empty()) {
            let named = self.0.entry(number).or_default();
            fresh.extend(named.gaps(&range).map(|part| (number, part)));
            named.insert(range);
        }
        fresh
    }
}
