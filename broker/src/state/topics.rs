//! Which messages each queue holds.
//!
//! An ordinary queue holds those from its start to its end, and retention moves its start. It
//! also holds those before its start that retention has spared, which are pinned. A *kept*
//! queue holds exactly those that are pinned, which each is from its arrival until its release. The
//! queues of a group's retry and dead-letter topics are kept, and so are the two *lanes* that any
//! queue has beside it: for messages whose time has not come, and for half messages.

use std::collections::BTreeMap;
use std::ops::Range;

use apogeemq_protocol::{Epoch, GroupId, QueueId, QueueOffset, Sequence, TopicId};
use apogeemq_store::{Pins, Placement};

use super::{Queue, State, stored};

/// The low bits of a number are the queue, and the others say which of its lanes is meant.
const QUEUE_BITS: u32 = 0xffff;
const PENDING_BIT: u32 = 1 << 16;
const HALF_BIT: u32 = 1 << 17;
/// Finding a stretch of pinned messages takes a step for each.
const MAX_PINNED_STRETCH: u32 = 4096;

pub(crate) fn half_lane(queue: QueueId) -> QueueId {
    QueueId { number: queue.number | HALF_BIT, ..queue }
}

pub(crate) fn is_half(lane: QueueId) -> bool {
    lane.number & !QUEUE_BITS == HALF_BIT
}

pub(crate) fn pending_lane(queue: QueueId) -> QueueId {
    QueueId { number: queue.number | PENDING_BIT, ..queue }
}

pub(crate) fn is_pending(lane: QueueId) -> bool {
    lane.number & !QUEUE_BITS == PENDING_BIT
}

/// The queue that a lane belongs to.
pub(crate) fn queue_of(lane: QueueId) -> QueueId {
    QueueId { number: lane.number & QUEUE_BITS, ..lane }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Topic {
    pub name: String,
    /// As the nameservers encode it.
    pub entry: Vec<u8>,
    pub rules: stored::TopicRules,
    pub queues: Vec<Queue>,
    /// The group whose retry or dead-letter topic this is.
    pub group: Option<GroupId>,
    /// The lanes that have ever had a message.
    pub(super) lanes: BTreeMap<u32, Queue>,
}

impl State {
    /// A queue, or a lane of one.
    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        static UNUSED: Queue = Queue::UNUSED;
        let topic = self.topics.get(&id.topic)?;
        let queue = topic.queues.get(queue_of(id).number as usize)?;
        Some(if id == queue_of(id) {
            queue
        } else {
            topic.lanes.get(&id.number).unwrap_or(&UNUSED)
        })
    }

    /// A queue, and not a lane.
    pub(super) fn queue_mut(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.topics.get_mut(&id.topic)?.queues.get_mut(id.number as usize)
    }

    /// Whether any of these messages of a queue can expire.
    pub fn may_expire(&self, id: QueueId, offsets: Range<u64>) -> bool {
        let own =
            |queue: &Queue| queue.mortal.start < offsets.end && offsets.start < queue.mortal.end;
        self.ttl_ms(id.topic) > 0 || self.queue(id).is_some_and(own)
    }

    /// The topic's own time to live, or zero.
    pub fn ttl_ms(&self, topic: TopicId) -> u64 {
        self.topics.get(&topic).map_or(0, |topic| topic.rules.ttl_ms)
    }

    pub fn is_kept(&self, id: QueueId) -> bool {
        is_pending(id)
            || is_half(id)
            || self.topics.get(&id.topic).is_some_and(|topic| topic.group.is_some())
    }

    /// The first unbroken stretch of up to `limit` messages that a queue holds from `from` on. If
    /// there is none, it is empty and at the queue's end.
    pub fn stretch(&self, id: QueueId, from: QueueOffset, limit: u32) -> Range<QueueOffset> {
        let Some(&Queue { start, end, .. }) = self.queue(id) else { return from..from };
        let has_untaken =
            || self.keeps_until_taken(id.topic) && self.pins.first(id, from.0).is_some();
        if !(self.is_kept(id) || from < start && has_untaken()) {
            let first = from.clamp(start, end);
            return first..first.plus(limit).min(end);
        }
        let first = self.pins.first(id, from.0).map_or(end, QueueOffset);
        let pinned =
            self.pins.ranges(id, first.0..first.plus(limit.min(MAX_PINNED_STRETCH)).0).next();
        first..pinned.map_or(first, |pinned| QueueOffset(pinned.end))
    }

    pub fn holds(&self, id: QueueId, offset: QueueOffset) -> bool {
        self.stretch(id, offset, 1).contains(&offset) || self.pins.contains(id, offset.0)
    }

    /// The pins of pending messages. A half message may have a due time too, but is not waiting for it.
    pub fn pending(&self) -> Pins {
        let mut pins = self.pins.clone();
        pins.retain(is_pending);
        pins
    }

    pub fn has_pending(&self) -> bool {
        self.pins.queues().any(is_pending)
    }

    /// Returns whether the run has joined a queue, rather than a lane or nothing. An error gives the
    /// offset that it should have had.
    pub(super) fn place(&mut self, run: &Placement, epoch: Epoch) -> Result<bool, QueueOffset> {
        let id = run.queue;
        let Some(topic) = self.topics.get_mut(&id.topic) else { return Ok(false) };
        let Some(queue) = topic.queues.get_mut(queue_of(id).number as usize) else {
            return Ok(false);
        };
        let queue =
            if id == queue_of(id) { queue } else { topic.lanes.entry(id.number).or_default() };
        if run.offset != queue.end {
            return Err(queue.end);
        }
        queue.extend(epoch, run.count);
        if (is_pending(id) || is_half(id) || topic.group.is_some()) && !self.is_orphaned(id) {
            self.pins.insert(id, run.offset.0..run.end().0);
            self.timer_floor = run.due.map_or(self.timer_floor, |due| due.min(self.timer_floor));
        }
        Ok(id == queue_of(id))
    }

    /// Whether it is the retry queue of a subscription that has ended, or a lane of that.
    pub fn is_orphaned(&self, id: QueueId) -> bool {
        let owner = self.topics.get(&id.topic).and_then(|topic| self.groups.get(&topic.group?));
        owner.is_some_and(|group| {
            group.rules.retry_topic_id == id.topic.0
                && !group.subscriptions.values().any(|it| it.retry_queue == queue_of(id).number)
        })
    }

    pub(super) fn release(&mut self, release: &stored::Release, at: Sequence) {
        let topic = TopicId(release.topic_id);
        let mut gone = Vec::new();
        for range in &release.ranges {
            let id = QueueId { topic, number: range.queue };
            let end = self.queue(id).map_or(0, |queue| queue.end.0);
            if is_half(id) {
                self.decide(id, range.offsets(), release.rolled_back, at);
            }
            if self.pins.remove(id, range.offsets()) > 0 && id == queue_of(id) {
                gone.push((range.queue, range.start..range.end.min(end)));
            }
        }
        if !gone.is_empty() {
            for (number, _) in &gone {
                let id = QueueId { topic, number: *number };
                self.priorities.forget_before(id, self.pins.first(id, 0).unwrap_or(u64::MAX));
            }
            let readers =
                self.groups.values_mut().filter_map(|group| group.subscriptions.get_mut(&topic));
            for position in readers.flat_map(|subscription| subscription.positions_mut()) {
                gone.iter()
                    .for_each(|(number, range)| position.queue_mut(*number).ack(range.clone()));
            }
        }
    }
}
