//! What retention takes from queues and groups.
//!
//! A message that waits for a retry in an ordinary queue is pinned when the start passes it. From
//! then on only the groups that failed it can have it. In a topic that keeps its messages until they
//! are taken, so is every message that a group is not done with, and all while there is no group.

use std::collections::BTreeMap;
use std::ops::Range;

use apogeemq_protocol::{QueueId, QueueOffset, Sequence, TopicId};
use rangemap::RangeSet;

use super::progress::Sparing;
use super::{Position, Progress, State, is_half, is_temporary, stored};

impl State {
    pub(super) fn expire(&mut self, expiry: &stored::Expiry) {
        self.expired_before = self.expired_before.max(Sequence(expiry.before));
        self.transactions.forget_before(self.expired_before);
        let mut passed: BTreeMap<TopicId, Vec<(u32, Range<u64>)>> = BTreeMap::new();
        for start in &expiry.starts {
            let id = TopicId(start.topic_id);
            let Some(topic) = self.topics.get_mut(&id).filter(|topic| topic.group.is_none()) else {
                continue;
            };
            let lane = QueueId { topic: id, number: start.queue };
            if let Some(queue) = topic.lanes.get_mut(&lane.number).filter(|_| is_half(lane)) {
                // Here the start only says from where on decisions are remembered.
                queue.start = QueueOffset(start.offset).clamp(queue.start, queue.end);
                self.transactions.expire(lane, queue.start);
            }
            if let Some(queue) = topic.queues.get_mut(start.queue as usize) {
                let offsets = queue.start.0..start.offset.clamp(queue.start.0, queue.end.0);
                queue.start = QueueOffset(offsets.end);
                passed
                    .entry(id)
                    .or_default()
                    .extend((!offsets.is_empty()).then_some((start.queue, offsets)));
            }
        }
        for (topic, passed) in passed {
            passed
                .into_iter()
                .for_each(|(number, offsets)| self.pass(QueueId { topic, number }, offsets));
        }
    }

    /// Takes from each group what a queue's start has passed, or pins it.
    fn pass(&mut self, id: QueueId, offsets: Range<u64>) {
        let keeps = self.keeps_until_taken(id.topic);
        if self.awaits_a_group(id.topic) {
            self.pins.insert(id, offsets.clone());
        }
        for subscriber in Vec::from_iter(self.subscribers(id.topic).map(|(group, _)| group)) {
            let Some(group) = self.groups.get_mut(&subscriber) else { continue };
            let sparing = match group.rules.order() {
                _ if is_temporary(subscriber) => Sparing::Nothing,
                _ if keeps => Sparing::All,
                stored::Order::None => Sparing::Failed,
                _ => Sparing::Tried,
            };
            let subscription = group.subscriptions.get_mut(&id.topic).into_iter();
            for (index, position) in subscription.flat_map(|it| it.positions_mut()).enumerate() {
                let is_unused = index == 0 && group.rules.broadcasting;
                let sparing = if is_unused { Sparing::Nothing } else { sparing };
                let spared = position.queue_mut(id.number).expire(offsets.clone(), sparing);
                spared.into_iter().for_each(|part| self.pins.insert(id, part));
            }
        }
        let first = self.pins.first(id, 0).unwrap_or(offsets.end);
        self.priorities.forget_before(id, first);
        if let Some(queue) = self.queue_mut(id).filter(|queue| queue.mortal.end <= first) {
            queue.mortal = 0..0;
        }
    }

    pub fn keeps_until_taken(&self, topic: TopicId) -> bool {
        self.topics.get(&topic).is_some_and(|topic| topic.rules.keep_until_taken)
    }

    fn awaits_a_group(&self, topic: TopicId) -> bool {
        self.keeps_until_taken(topic) && self.subscribers(topic).all(|(id, _)| is_temporary(id))
    }

    /// Leaves the next group of a point-to-point topic only what the last one has not taken.
    pub(super) fn keep_only_untaken(&mut self, id: TopicId, last: &Position) {
        let topic = self.topics.get_mut(&id).filter(|topic| topic.rules.point_to_point);
        for (number, queue) in (0..).zip(topic.into_iter().flat_map(|topic| &mut topic.queues)) {
            let (untouched, all) = (Progress::default(), 0..queue.end.0);
            let untaken = RangeSet::from_iter(
                last.queues.get(&number).unwrap_or(&untouched).open(all.clone()),
            );
            let held = untaken.iter().map(|part| part.start.max(queue.start.0)..part.end);
            held.for_each(|part| self.pins.insert(QueueId { topic: id, number }, part));
            queue.start = queue.end;
            // A whole catalog brings the next group before it ends the last.
            let durable = self.groups.iter_mut().filter(|(group, _)| !is_temporary(**group));
            for next in durable.filter_map(|(_, group)| group.subscriptions.get_mut(&id)) {
                untaken.gaps(&all).for_each(|taken| next.position.queue_mut(number).ack(taken));
            }
        }
    }

    /// Lets go of what retention has spared `within` an ordinary queue, once every group is done with it.
    pub(super) fn release_spared(&mut self, id: QueueId, within: Range<u64>) {
        let Some(first) = self.pins.first(id, within.start).filter(|first| *first < within.end)
        else {
            return;
        };
        let Some(queue) =
            self.queue(id).filter(|_| !self.is_kept(id) && !self.awaits_a_group(id.topic))
        else {
            return;
        };
        let spared = first..within.end.min(queue.start.0).max(first + 1);
        let needed: RangeSet<u64> =
            self.progress_in(id).flat_map(|it| it.open(spared.clone())).collect();
        needed.gaps(&spared).for_each(|done| _ = self.pins.remove(id, done));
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
