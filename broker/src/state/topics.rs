//! Which messages each queue holds.
//!
//! An ordinary queue holds those from its start to its end, and retention moves its start. A *kept*
//! queue holds exactly those that are pinned, which each is from its arrival until its release. The
//! queues of a group's retry and dead-letter topics are kept, and so is the *pending lane* that any
//! queue has beside it for messages whose time has not come.
//!
//! A message that waits for a retry in an ordinary queue is pinned when the start passes it. From
//! then on only the groups that failed it can have it.

use std::collections::BTreeMap;
use std::ops::Range;

use apogeemq_protocol::{Epoch, GroupId, QueueId, QueueOffset, Sequence, TopicId};
use apogeemq_store::Placement;

use rangemap::RangeSet;

use super::{Queue, State, stored};

/// The low bits of a number are the queue, and the others say which of its lanes is meant.
const QUEUE_BITS: u32 = 0xffff;
const PENDING_BIT: u32 = 1 << 16;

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

    pub fn is_kept(&self, id: QueueId) -> bool {
        is_pending(id) || self.topics.get(&id.topic).is_some_and(|topic| topic.group.is_some())
    }

    /// The first unbroken stretch of up to `limit` messages that a queue holds from `from` on. If
    /// there is none, it is empty and at the queue's end.
    pub fn stretch(&self, id: QueueId, from: QueueOffset, limit: u32) -> Range<QueueOffset> {
        let Some(&Queue { start, end, .. }) = self.queue(id) else { return from..from };
        if !self.is_kept(id) {
            let first = from.clamp(start, end);
            return first..first.plus(limit).min(end);
        }
        let first = self.pins.first(id, from.0).map_or(end, QueueOffset);
        let pinned = self.pins.ranges(id, first.0..first.plus(limit).0).next();
        first..pinned.map_or(first, |pinned| QueueOffset(pinned.end))
    }

    pub fn holds(&self, id: QueueId, offset: QueueOffset) -> bool {
        self.stretch(id, offset, 1).contains(&offset) || self.pins.contains(id, offset.0)
    }

    pub fn has_pending(&self) -> bool {
        self.pins.queues().any(is_pending)
    }

    /// An error gives the offset that the run should have had.
    pub(super) fn place(&mut self, run: &Placement, epoch: Epoch) -> Result<(), QueueOffset> {
        let id = run.queue;
        let Some(topic) = self.topics.get_mut(&id.topic) else { return Ok(()) };
        let Some(queue) = topic.queues.get_mut(queue_of(id).number as usize) else { return Ok(()) };
        let queue =
            if id == queue_of(id) { queue } else { topic.lanes.entry(id.number).or_default() };
        if run.offset != queue.end {
            return Err(queue.end);
        }
        queue.extend(epoch, run.count);
        if (is_pending(id) || topic.group.is_some()) && !self.is_orphaned(id) {
            self.pins.insert(id, run.offset.0..run.end().0);
            self.timer_floor = run.due.map_or(self.timer_floor, |due| due.min(self.timer_floor));
        }
        Ok(())
    }

    /// Whether it is the retry queue of a subscription that has ended, or a lane of that.
    pub fn is_orphaned(&self, id: QueueId) -> bool {
        let owner = self.topics.get(&id.topic).and_then(|topic| self.groups.get(&topic.group?));
        owner.is_some_and(|group| {
            group.rules.retry_topic_id == id.topic.0
                && !group.subscriptions.values().any(|it| it.retry_queue == queue_of(id).number)
        })
    }

    pub(super) fn release(&mut self, release: &stored::Release) {
        let topic = TopicId(release.topic_id);
        let mut gone = Vec::new();
        for range in &release.ranges {
            let id = QueueId { topic, number: range.queue };
            let end = self.queue(id).map_or(0, |queue| queue.end.0);
            if self.pins.remove(id, range.offsets()) > 0 && !is_pending(id) {
                gone.push((range.queue, range.start..range.end.min(end)));
            }
        }
        if !gone.is_empty() {
            let readers =
                self.groups.values_mut().filter_map(|group| group.subscriptions.get_mut(&topic));
            for position in readers.flat_map(|subscription| subscription.positions_mut()) {
                gone.iter()
                    .for_each(|(number, range)| position.queue_mut(*number).ack(range.clone()));
            }
        }
    }

    pub(super) fn expire(&mut self, expiry: &stored::Expiry) {
        self.expired_before = self.expired_before.max(Sequence(expiry.before));
        let mut passed: BTreeMap<TopicId, Vec<(u32, Range<u64>)>> = BTreeMap::new();
        for start in &expiry.starts {
            let id = TopicId(start.topic_id);
            let topic = self.topics.get_mut(&id).filter(|topic| topic.group.is_none());
            if let Some(queue) = topic.and_then(|topic| topic.queues.get_mut(start.queue as usize))
            {
                let offsets = queue.start.0..start.offset.clamp(queue.start.0, queue.end.0);
                queue.start = QueueOffset(offsets.end);
                passed
                    .entry(id)
                    .or_default()
                    .extend((!offsets.is_empty()).then_some((start.queue, offsets)));
            }
        }
        for group in self.groups.values_mut() {
            let is_ordered = group.rules.order() != stored::Order::None;
            for (&topic, subscription) in &mut group.subscriptions {
                for position in subscription.positions_mut() {
                    for (number, offsets) in passed.get(&topic).into_iter().flatten() {
                        let spared =
                            position.queue_mut(*number).expire(offsets.clone(), is_ordered);
                        spared.into_iter().for_each(|part| {
                            self.pins.insert(QueueId { topic, number: *number }, part)
                        });
                    }
                }
            }
        }
    }

    /// Lets go of what retention has spared `within` an ordinary queue, once every group is done with it.
    pub(super) fn release_spared(&mut self, id: QueueId, within: Range<u64>) {
        if self.pins.count(id) == 0 || self.is_kept(id) {
            return;
        }
        for part in self.pins.ranges(id, within).collect::<Vec<_>>() {
            let readers =
                self.groups.values().filter_map(|group| group.subscriptions.get(&id.topic));
            let progress = readers
                .flat_map(|it| it.members.values().chain([&it.position]))
                .filter_map(|it| it.queues.get(&id.number));
            let needed: RangeSet<u64> =
                progress.flat_map(|progress| progress.done.gaps(&part)).collect();
            needed.gaps(&part).for_each(|done| _ = self.pins.remove(id, done));
        }
    }

    /// The same in every queue, after positions have moved or gone.
    pub(super) fn release_all_spared(&mut self) {
        self.pins
            .queues()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.release_spared(id, 0..u64::MAX));
    }
}
