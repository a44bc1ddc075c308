//! Finding a queue's next free message for a feed: among those routed to it, highest priority first.

use std::collections::BTreeMap;
use std::ops::Range;

use apogeemq_protocol::QueueOffset;
use apogeemq_protocol::batch::Terms;
use rangemap::RangeSet;

use super::table::{History, LeaseTable};
use crate::state::stored::Order;
use crate::state::{Position, Ranking, Routed, State};

/// Taking messages by priority, or as they expire, leaves gaps in what a group has done. With this
/// many in a queue it makes no more, and so stays under the limit on gaps.
const CROWDED_GAPS: usize = 3 << 18;
/// How many gaps are walked for an estimate.
const MAX_GAPS_COUNTED: usize = 4096;

/// What the committed state has for one lease table.
#[derive(Clone, Copy)]
pub(super) struct Stock<'a> {
    pub end: u64,
    routed: Option<&'a Routed>,
    /// An ordered group has none.
    ranking: Option<Ranking<'a>>,
    pub ttl_ms: u64,
}

/// How far the search for each priority has come. It never goes back, however much is given back.
#[derive(Debug, Default)]
pub(super) struct Searched {
    to: [u64; Terms::MAX_PRIORITY as usize + 1],
    /// What has been freed behind those, and is yet to be sorted.
    freed: RangeSet<u64>,
    /// The same, sorted: a priority and a start, and the end. Some may be taken again.
    behind: BTreeMap<(u8, u64), u64>,
}

impl Searched {
    pub fn on_freed(&mut self, offsets: &Range<u64>) {
        if self.to.iter().any(|to| offsets.start < *to) {
            self.freed.insert(offsets.clone());
        }
    }

    fn sort_freed(&mut self, ranking: Ranking<'_>) {
        for freed in std::mem::take(&mut self.freed) {
            for (priority, to) in (0..).zip(self.to) {
                let mut rest = freed.start..freed.end.min(to);
                while let Some(start) = ranking.first(priority, rest.clone()) {
                    rest.start = ranking.end(priority, start..rest.end);
                    self.put_behind(priority, start..rest.start);
                }
            }
        }
    }

    fn put_behind(&mut self, priority: u8, offsets: Range<u64>) {
        let end = self.behind.entry((priority, offsets.start)).or_default();
        *end = offsets.end.max(*end);
    }
}

/// A free message.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    pub offset: u64,
    /// If it was chosen by that.
    pub priority: Option<u8>,
}

impl<'a> Stock<'a> {
    pub fn of(state: &'a State, position: Option<&'a Position>, table: &LeaseTable) -> Self {
        let progress = position.and_then(|position| position.queues.get(&table.number));
        Self {
            end: state.queue(table.queue).map_or(0, |queue| queue.end.0),
            routed: progress.and_then(|progress| progress.routed.as_ref()),
            ranking: state.priorities.of(table.queue).filter(|_| table.order == Order::None),
            ttl_ms: state.ttl_ms(table.queue.topic),
        }
    }

    /// As if the queue ended by `end`.
    pub fn up_to(&self, end: u64) -> Self {
        Self { end: end.min(self.end), ..*self }
    }

    /// Whether the group's bindings were applied to this offset when its message came.
    pub fn has_routed(&self, offset: u64) -> bool {
        self.routed.is_some_and(|routed| offset >= routed.from)
    }

    /// The first offset from `from` on that may be for the group, or the end.
    fn first(&self, from: u64) -> u64 {
        let routed = self.routed.filter(|routed| from >= routed.from);
        routed.map_or(from, |routed| routed.offsets.first(from).unwrap_or(self.end))
    }

    /// How many of `offsets` may be for the group.
    fn count(&self, Range { start, end }: Range<u64>) -> u64 {
        let Some(routed) = self.routed else { return end.saturating_sub(start) };
        end.min(routed.from).saturating_sub(start) + routed.offsets.count_within(start..end)
    }
}

impl LeaseTable {
    /// The message to deliver next, if one may be delivered now.
    pub(super) fn pick(&mut self, stock: &Stock<'_>) -> Option<Pick> {
        if self.is_blocked() {
            return None;
        }
        let first = self.skip_unrouted(stock)?;
        let Some(ranking) = stock.ranking.filter(|_| !self.is_crowded()) else {
            if stock.ranking.is_none() {
                self.searched = Searched::default();
            }
            return Some(Pick { offset: first, priority: None });
        };
        self.searched.sort_freed(ranking);
        (0..=Terms::MAX_PRIORITY).rev().find_map(|priority| {
            let own = (priority, 0)..=(priority, u64::MAX);
            while let Some((&(_, start), &end)) = self.searched.behind.range(own.clone()).next() {
                match self.first_free(&stock.up_to(end), start) {
                    Some(offset) if offset == start => {
                        return Some(Pick { offset, priority: Some(priority) });
                    }
                    Some(free) => self.searched.put_behind(priority, free..end),
                    None => {}
                }
                self.searched.behind.remove(&(priority, start));
            }
            let mut from = self.searched.to[usize::from(priority)].max(first);
            let found = loop {
                let Some(ranked) = ranking.first(priority, from..stock.end) else { break None };
                match self.first_free(stock, ranked) {
                    Some(free) if free > ranked => from = free,
                    free => break free,
                }
            };
            self.searched.to[usize::from(priority)] = found.unwrap_or(stock.end);
            found.map(|offset| Pick { offset, priority: Some(priority) })
        })
    }

    /// Whether finishing the free message at `offset` would make a gap too many.
    pub(super) fn would_crowd(&self, offset: u64) -> bool {
        self.is_crowded()
            && offset.checked_sub(1).is_some_and(|before| !self.taken.contains(&before))
    }

    fn is_crowded(&self) -> bool {
        self.gaps() >= CROWDED_GAPS
    }

    /// The first offset from `from` on that is free and may be for the group.
    pub(super) fn first_free(&self, stock: &Stock<'_>, mut from: u64) -> Option<u64> {
        loop {
            let free = self.gap(from..stock.end)?;
            from = stock.first(free.start);
            if from < free.end {
                return Some(from);
            }
        }
    }

    /// Where the free messages end, by `limit`, that can go with `pick`, and their history.
    pub(super) fn stretch(&self, stock: &Stock<'_>, pick: Pick, limit: u64) -> (u64, History) {
        let (start, limit) = (pick.offset, limit.min(stock.end));
        let mut end = self.gap(start..limit).map_or(limit, |free| free.end);
        if let Some(routed) = stock.routed {
            let next = || routed.offsets.ranges(start..end).next().map_or(end, |next| next.end);
            end = if start < routed.from { end.min(routed.from) } else { next() };
        }
        if let Some((ranking, priority)) = stock.ranking.zip(pick.priority) {
            end = ranking.end(priority, start..end);
        }
        self.history(start..end)
    }

    /// How many messages there are to deliver, counting no further than `enough`.
    pub(super) fn free_count(&self, stock: &Stock<'_>, enough: u64) -> u64 {
        let all = 0..stock.end;
        let gaps = self.taken.gaps(&all).take(MAX_GAPS_COUNTED);
        gaps.map(|gap| stock.count(gap)).sum::<u64>().min(enough)
    }

    /// About how many messages wait, at a cost that does not grow with them.
    pub(super) fn backlog(&self, stock: &Stock<'_>) -> u64 {
        let last_taken = self.taken.last().map_or(0, |last| last.end);
        match stock.ranking {
            None => stock.count(last_taken..stock.end) + self.strands.parked_count(),
            // With no walk through the gaps, half of what lies among them is the best guess.
            Some(_) => {
                let among = self.gap(0..last_taken).map_or(0..0, |first| first.start..last_taken);
                let exact = || self.taken.gaps(&among).map(|gap| stock.count(gap)).sum();
                let among =
                    if self.gaps() <= 64 { exact() } else { stock.count(among.clone()) / 2 };
                among + stock.count(last_taken..stock.end)
            }
        }
    }

    /// The oldest offset that waits for a consumer.
    pub fn first_waiting(&self, end: QueueOffset, routed: Option<&Routed>) -> Option<u64> {
        let stock = Stock { end: end.0, routed, ranking: None, ttl_ms: 0 };
        self.first_free(&stock, 0).into_iter().chain(self.strands.first_parked()).min()
    }

    /// Finishes what comes before the first free message, so that it leaves no gaps, and returns that.
    pub(super) fn skip_unrouted(&mut self, stock: &Stock<'_>) -> Option<u64> {
        loop {
            let free = self.gap(0..stock.end)?;
            match stock.first(free.start) {
                first if first == free.start => return Some(first),
                first => self.finish(free.start..first.min(free.end)),
            }
        }
    }

    /// The first offsets `within` that are not taken.
    fn gap(&self, within: Range<u64>) -> Option<Range<u64>> {
        if within.is_empty() { None } else { self.taken.gaps(&within).next() }
    }
}
