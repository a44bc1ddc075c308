//! What has been decided of half messages, and how often the others have been checked.
//!
//! A half message is undecided for as long as it is pinned. Of the decided ones only those that were
//! rolled back are noted, at a bit each, until retention takes their half messages.

use std::collections::BTreeMap;
use std::ops::Range;

use apogeemq_protocol::{QueueId, QueueOffset, Sequence, TopicId};
use apogeemq_store::Pins;
use rangemap::RangeMap;

use super::stored::{self, LateDecision, SavedChecks, SavedTransactions};
use super::{State, restore_pins, save_pins};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Open,
    Parked,
    Committed,
    RolledBack,
    /// Decided, too long ago to know how.
    Forgotten,
    /// There is no such half message.
    Lost,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Transactions {
    pub parked: Pins,
    rolled_back: Pins,
    checks: BTreeMap<QueueId, RangeMap<u64, u32>>,
    /// The decisions that came after retention had passed their half messages: whether each was a
    /// rollback, and its record, with which it is forgotten.
    late: BTreeMap<(QueueId, u64), (bool, Sequence)>,
}

impl Transactions {
    pub fn checks(&self, lane: QueueId, offset: u64) -> u32 {
        self.checks.get(&lane).and_then(|checks| checks.get(&offset)).copied().unwrap_or(0)
    }

    pub(super) fn expire(&mut self, lane: QueueId, start: QueueOffset) {
        self.rolled_back.remove(lane, 0..start.0);
    }

    pub(super) fn forget_before(&mut self, sequence: Sequence) {
        self.late.retain(|_, (_, at)| *at >= sequence);
    }

    pub(super) fn retain(&mut self, kept: impl Fn(QueueId) -> bool) {
        self.parked.retain(&kept);
        self.rolled_back.retain(&kept);
        self.checks.retain(|&lane, _| kept(lane));
        self.late.retain(|&(lane, _), _| kept(lane));
    }

    fn reopen(&mut self, lane: QueueId, offsets: Range<u64>) {
        self.parked.remove(lane, offsets.clone());
        if let Some(checks) = self.checks.get_mut(&lane).filter(|_| !offsets.is_empty()) {
            checks.remove(offsets);
            if checks.is_empty() {
                self.checks.remove(&lane);
            }
        }
    }

    pub(super) fn save(&self) -> SavedTransactions {
        let checks = self.checks.iter().flat_map(|(lane, checks)| {
            checks.iter().map(|(range, &count)| SavedChecks {
                topic_id: lane.topic.0,
                range: Some(stored::Range::new(lane.number, range.clone())),
                count,
            })
        });
        let late = self.late.iter().map(|(&(lane, offset), &(rolled_back, at))| LateDecision {
            topic_id: lane.topic.0,
            queue: lane.number,
            offset,
            rolled_back,
            sequence: at.0,
        });
        SavedTransactions {
            parked: save_pins(&self.parked),
            rolled_back: save_pins(&self.rolled_back),
            checks: checks.collect(),
            late: late.collect(),
        }
    }

    pub(super) fn restore(saved: SavedTransactions) -> Result<Self, String> {
        let lane = |topic, number| QueueId { topic: TopicId(topic), number };
        let mut checks = BTreeMap::<_, RangeMap<_, _>>::new();
        for SavedChecks { topic_id, range, count } in saved.checks {
            if let Some(range) = range.filter(|range| range.start < range.end) {
                checks
                    .entry(lane(topic_id, range.queue))
                    .or_default()
                    .insert(range.offsets(), count);
            }
        }
        let late = saved.late.into_iter().map(|late| {
            (
                (lane(late.topic_id, late.queue), late.offset),
                (late.rolled_back, Sequence(late.sequence)),
            )
        });
        Ok(Self {
            parked: restore_pins(saved.parked)?,
            rolled_back: restore_pins(saved.rolled_back)?,
            checks,
            late: late.collect(),
        })
    }
}

impl State {
    /// Of the half message at `offset` of a half lane.
    pub fn standing(&self, lane: QueueId, offset: u64) -> Standing {
        let Transactions { parked, rolled_back, late, .. } = &self.transactions;
        let Some(queue) = self.queue(lane).filter(|queue| offset < queue.end.0) else {
            return Standing::Lost;
        };
        if self.pins.contains(lane, offset) {
            return if parked.contains(lane, offset) { Standing::Parked } else { Standing::Open };
        }
        let remembered = (offset >= queue.start.0).then(|| rolled_back.contains(lane, offset));
        match remembered.or_else(|| late.get(&(lane, offset)).map(|(rolled_back, _)| *rolled_back))
        {
            Some(true) => Standing::RolledBack,
            Some(false) => Standing::Committed,
            None => Standing::Forgotten,
        }
    }

    /// Notes the decision of those of `offsets` that are still pinned.
    pub(super) fn decide(
        &mut self,
        lane: QueueId,
        offsets: Range<u64>,
        rolled_back: bool,
        at: Sequence,
    ) {
        let (start, transactions) =
            (self.queue(lane).map_or(0, |queue| queue.start.0), &mut self.transactions);
        for offset in self.pins.ranges(lane, offsets.start..offsets.end.min(start)).flatten() {
            transactions.late.insert((lane, offset), (rolled_back, at));
        }
        if rolled_back {
            let recent = self.pins.ranges(lane, offsets.start.max(start)..offsets.end);
            recent.for_each(|part| transactions.rolled_back.insert(lane, part));
        }
        transactions.reopen(lane, offsets);
    }

    pub(super) fn review(&mut self, review: &stored::Review) {
        let lane = |range: &stored::Range| QueueId {
            topic: TopicId(review.topic_id),
            number: range.queue,
        };
        let transactions = &mut self.transactions;
        review.reopened.iter().for_each(|range| transactions.reopen(lane(range), range.offsets()));
        for range in &review.checked {
            for offset in self.pins.ranges(lane(range), range.offsets()).flatten() {
                let count = transactions.checks(lane(range), offset).saturating_add(1);
                transactions
                    .checks
                    .entry(lane(range))
                    .or_default()
                    .insert(offset..offset + 1, count);
            }
        }
        for range in &review.parked {
            let undecided = self.pins.ranges(lane(range), range.offsets());
            undecided.for_each(|part| transactions.parked.insert(lane(range), part));
        }
    }
}
