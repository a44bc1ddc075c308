//! Order per key within one queue.
//!
//! A *strand* is the messages of one order key that have been looked at and are not done. Only its
//! first stretch is ever delivered. The rest are *parked*, so that dispatch can go on past them to
//! other keys, and the next stretch is let go when the one before it is done.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::table::overlap;
use crate::state::count;

/// A hash, since keys may be long. Two keys that share one are only kept in order with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(u64);

impl Key {
    pub fn of(order_key: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(order_key.as_bytes());
        Self(hasher.finish())
    }
}

#[derive(Debug, Default)]
pub(super) struct Strands {
    keys: RangeMap<u64, Key>,
    /// The same stretches by key: each start, and its end. Neighbours may be apart here.
    by_key: BTreeMap<(Key, u64), u64>,
    parked: RangeSet<u64>,
    parked_count: u64,
}

impl Strands {
    /// How many stretches it keeps track of.
    pub fn size(&self) -> usize {
        self.by_key.len()
    }

    pub fn parked_count(&self) -> u64 {
        self.parked_count
    }

    pub fn first_parked(&self) -> Option<u64> {
        self.parked.first().map(|first| first.start)
    }

    pub fn key_at(&self, offset: u64) -> Option<Key> {
        self.keys.get(&offset).copied()
    }

    /// Where the messages end that follow the one at `offset` with the same key and no gap.
    pub fn stretch_end(&self, offset: u64) -> Option<u64> {
        self.keys.get_key_value(&offset).map(|(stretch, _)| stretch.end)
    }

    /// Whether no earlier message of `key` is open.
    pub fn may_go(&self, key: Key, offset: u64) -> bool {
        self.head(key).is_none_or(|head| head >= offset)
    }

    /// Adds what is new of `range` to a key's strand.
    pub fn add(&mut self, key: Key, range: Range<u64>) {
        for new in self.keys.gaps(&range).collect::<Vec<_>>() {
            let before = self.by_key.range_mut((key, 0)..(key, new.start)).next_back();
            match before.filter(|(_, end)| **end == new.start) {
                Some((_, end)) => *end = new.end,
                None => _ = self.by_key.insert((key, new.start), new.end),
            }
            self.keys.insert(new, key);
        }
    }

    pub fn park(&mut self, range: Range<u64>) {
        self.parked_count += count(self.parked.gaps(&range));
        self.parked.insert(range);
    }

    /// Takes `range` out of its strands, and returns the parked offsets that may now go.
    pub fn finish(&mut self, range: Range<u64>) -> Vec<Range<u64>> {
        let done =
            self.keys.overlapping(&range).map(|(stretch, key)| (overlap(stretch, &range), *key));
        let done: Vec<_> = done.collect();
        for (part, key) in &done {
            self.keys.remove(part.clone());
            self.unpark(part);
            let touched = self.by_key.range((*key, 0)..(*key, part.end)).rev();
            let touched = touched
                .take_while(|(_, end)| **end > part.start)
                .map(|(&(_, start), &end)| start..end);
            for stretch in touched.collect::<Vec<_>>() {
                self.by_key.remove(&(*key, stretch.start));
                let rests = [stretch.start..part.start, part.end..stretch.end].into_iter();
                self.by_key.extend(
                    rests
                        .filter(|rest| !rest.is_empty())
                        .map(|rest| ((*key, rest.start), rest.end)),
                );
            }
        }
        let mut next = Vec::new();
        for (_, key) in done {
            if let Some(head) = self.head(key).filter(|head| self.parked.contains(head)) {
                next.extend(self.unpark(&(head..self.stretch_end(head).unwrap_or(head + 1))));
            }
        }
        next
    }

    fn head(&self, key: Key) -> Option<u64> {
        self.by_key.range((key, 0)..=(key, u64::MAX)).next().map(|(&(_, start), _)| start)
    }

    fn unpark(&mut self, range: &Range<u64>) -> Vec<Range<u64>> {
        let parts: Vec<_> =
            self.parked.overlapping(range).map(|part| overlap(part, range)).collect();
        self.parked_count -= count(parts.iter().cloned());
        self.parked.remove(range.clone());
        parts
    }
}
