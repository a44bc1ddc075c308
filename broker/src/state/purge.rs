//! Emptying a topic.

use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{GroupId, QueueId, TopicId};

use super::{State, stored};

impl State {
    pub(super) fn purge(&mut self, purge: &stored::Purge) {
        let id = TopicId(purge.topic_id);
        let Some(topic) = self.topics.get_mut(&id) else { return };
        let mut ends = Vec::new();
        for (number, queue) in (0..).zip(&mut topic.queues).filter(|(_, queue)| queue.end.0 > 0) {
            (queue.start, queue.mortal) = (queue.end, 0..0);
            self.pins.remove(QueueId { topic: id, number }, 0..queue.end.0);
            self.priorities.forget_before(QueueId { topic: id, number }, queue.end.0);
            ends.push((number, queue.end.0));
        }
        let subscribers =
            self.subscribers(id).map(|(group, it)| (group, self.groups[&group].retry_queue(it)));
        for (group, retries) in Vec::from_iter(subscribers) {
            let retried = self.queue(retries).map(|queue| (RETRY_QUEUE, queue.end.0));
            self.pins.remove(retries, 0..u64::MAX);
            let subscription =
                self.groups.get_mut(&group).and_then(|it| it.subscriptions.get_mut(&id));
            for position in subscription.into_iter().flat_map(|it| it.positions_mut()) {
                ends.iter()
                    .chain(&retried)
                    .for_each(|&(number, end)| position.queue_mut(number).ack(0..end));
            }
        }
        for &group in &purge.groups {
            let group = self.groups.get_mut(&GroupId(group));
            if let Some(subscription) = group.and_then(|it| it.subscriptions.get_mut(&id)) {
                subscription.resets = subscription.resets.saturating_add(1);
            }
        }
    }
}
