//! Offsets collected into ranges.

use std::ops::Range;

use apogeemq_protocol::wire::OffsetRange;

pub(crate) fn covers(ranges: &[OffsetRange], queue: u32, offset: u64) -> bool {
    ranges.iter().any(|range| range.queue == queue && (range.start..range.end).contains(&offset))
}

#[derive(Default)]
pub(crate) struct Ranges(Vec<OffsetRange>);

impl Ranges {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// In the usual case, where they go on from the last ones, nothing grows.
    pub fn add(&mut self, queue: u32, Range { start, end }: Range<u64>) {
        match self.0.last_mut() {
            Some(last) if last.queue == queue && (last.start..=last.end).contains(&start) => {
                last.end = last.end.max(end);
            }
            _ => self.0.push(OffsetRange { queue, start, end }),
        }
    }

    /// The fewest ranges that cover what was added.
    pub fn merged(&mut self) -> Vec<OffsetRange> {
        let ranges = &mut self.0;
        ranges.sort_unstable_by_key(|range| (range.queue, range.start));
        ranges.dedup_by(|next, kept| {
            let touches = next.queue == kept.queue && next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        ranges.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn merged_ranges_cover_exactly_what_was_added_and_do_not_touch() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let added: Vec<_> =
                (0..rng.usize(..80)).map(|_| (rng.u32(..3), rng.u64(..25))).collect();
            let mut ranges = Ranges::default();
            added.iter().for_each(|&(queue, offset)| ranges.add(queue, offset..offset + 1));
            let merged = ranges.merged();
            let covered = merged.iter().flat_map(|r| (r.start..r.end).map(|n| (r.queue, n)));
            assert!(covered.eq(BTreeSet::from_iter(added)));
            assert!(merged.windows(2).all(|w| (w[0].queue, w[0].end) < (w[1].queue, w[1].start)));
        }
    }

    #[test]
    fn consecutive_offsets_take_one_range() {
        let mut ranges = Ranges::default();
        (5..5000).for_each(|offset| ranges.add(1, offset..offset + 1));
        assert_eq!(ranges.len(), 1);
    }
}
