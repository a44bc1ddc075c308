//! Which messages have which priority.
//!
//! They stay in their queues, so offsets, cursors and retention know nothing of priorities. Here is
//! a set of offsets for each but the default, at about a bit a message, for dispatch to choose by.

use std::ops::Range;

use apogeemq_protocol::QueueId;
use apogeemq_protocol::batch::{Run, Terms};
use apogeemq_store::{Pins, Placement};

use super::State;

/// Where a priority goes in a queue's number. The default's place is for all the others together.
const SHIFT: u32 = 20;
const DEFAULT: u8 = Terms::DEFAULT_PRIORITY;
/// For a reset, priorities are remembered this far back even if every group is past them.
const REMEMBERED_MESSAGES: u64 = 1 << 20;
const FORGET_EVERY: u64 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Priorities(pub(super) Pins);

/// Those of one queue.
#[derive(Clone, Copy)]
pub(crate) struct Ranking<'a> {
    sets: &'a Pins,
    queue: QueueId,
}

impl Priorities {
    /// `None` if all its messages have the default.
    pub fn of(&self, queue: QueueId) -> Option<Ranking<'_>> {
        self.0.first(key(queue, DEFAULT), 0).map(|_| Ranking { sets: &self.0, queue })
    }

    pub(super) fn forget_before(&mut self, queue: QueueId, offset: u64) {
        if self.of(queue).is_some() {
            (0..=Terms::MAX_PRIORITY).for_each(|it| _ = self.0.remove(key(queue, it), 0..offset));
        }
    }

    fn add(&mut self, queue: QueueId, priority: u8, offsets: Range<u64>) {
        if priority != DEFAULT {
            self.0.insert(key(queue, priority), offsets.clone());
            self.0.insert(key(queue, DEFAULT), offsets);
        }
    }
}

impl Ranking<'_> {
    /// The first offset `within` that has `priority`.
    pub fn first(&self, priority: u8, within: Range<u64>) -> Option<u64> {
        let key = key(self.queue, priority);
        let first = match priority {
            DEFAULT if self.sets.contains(key, within.start) => {
                self.sets.ranges(key, within.clone()).next()?.end
            }
            DEFAULT => within.start,
            _ => self.sets.first(key, within.start)?,
        };
        within.contains(&first).then_some(first)
    }

    /// Where the messages with `priority` end that `offsets` begin with.
    pub fn end(&self, priority: u8, offsets: Range<u64>) -> u64 {
        let (key, end) = (key(self.queue, priority), offsets.end);
        match priority {
            DEFAULT => self.sets.first(key, offsets.start).map_or(end, |other| other.min(end)),
            _ => self.sets.ranges(key, offsets).next().map_or(end, |alike| alike.end),
        }
    }
}

impl State {
    /// Notes the priorities and lifetimes of a run that has joined a queue.
    pub(super) fn note_terms(&mut self, placement: &Placement, run: &Run) {
        let (id, Range { start, end }) = (placement.queue, placement.offset.0..placement.end().0);
        let (mut stretch, mut has_lifetime) = ((DEFAULT, start), false);
        for (offset, entry) in (start..).zip(run.entries()) {
            let terms = entry.terms();
            has_lifetime |= terms.lifetime.is_some();
            if terms.priority != stretch.0 {
                self.priorities.add(id, stretch.0, stretch.1..offset);
                stretch = (terms.priority, offset);
            }
        }
        self.priorities.add(id, stretch.0, stretch.1..end);
        if has_lifetime && let Some(queue) = self.queue_mut(id) {
            queue.mortal = if queue.mortal.is_empty() { start } else { queue.mortal.start }..end;
        }
        if start / FORGET_EVERY < end / FORGET_EVERY {
            let old = end.saturating_sub(REMEMBERED_MESSAGES).min(self.first_wanted(id));
            self.priorities.forget_before(id, old);
        }
    }

    /// The first message that a group may still be given, now or when one comes.
    fn first_wanted(&self, id: QueueId) -> u64 {
        let end = self.queue(id).map(|queue| queue.end).unwrap_or_default();
        if self.is_kept(id) {
            return self.pins.first(id, 0).unwrap_or(end.0);
        }
        self.progress_in(id).map(|progress| progress.floor(end).0).min().unwrap_or(0)
    }
}

fn key(queue: QueueId, priority: u8) -> QueueId {
    QueueId { number: queue.number | u32::from(priority) << SHIFT, ..queue }
}
