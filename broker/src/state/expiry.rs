//! What retention takes from queues and groups.
//!
//! A message that waits for a retry in an ordinary queue is pinned when the start passes it. From
//! then on only the groups that failed it can have it.

use std::collections::BTreeMap;
use std::ops::Range;

use apogeemq_protocol::{QueueId, QueueOffset, Sequence, TopicId};
use rangemap::RangeSet;

use super::{State, is_half, stored};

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
