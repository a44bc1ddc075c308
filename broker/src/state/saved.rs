//! The state as a checkpoint holds it.

use std::ops::Range;

use apogeemq_protocol::{Epoch, GroupId, QueueOffset, Sequence, TopicId};
use apogeemq_store::Tip;
use bytes::Bytes;
use prost::Message;

use super::stored::{
    EpochStart, SavedGroup, SavedProgress, SavedQueue, SavedState, SavedSubscription, SavedTopic,
    Stretch,
};
use super::{Group, Producers, Progress, Queue, State, Subscription, Topic};

impl State {
    pub fn save(&self) -> Bytes {
        let topics = self.topics.iter().map(|(id, topic)| SavedTopic {
            id: id.0,
            name: topic.name.clone(),
            queues: topic.queues.iter().map(save_queue).collect(),
        });
        let groups = self.groups.iter().map(|(id, group)| {
            let subscriptions =
                group.subscriptions.iter().map(|(topic, subscription)| SavedSubscription {
                    topic_id: topic.0,
                    filter: Some(subscription.filter.clone()),
                    queues: subscription.queues.iter().map(save_progress).collect(),
                });
            SavedGroup {
                id: id.0,
                name: group.name.clone(),
                paused: group.paused,
                subscriptions: subscriptions.collect(),
            }
        });
        let saved = SavedState {
            identity: self.identity.clone(),
            catalog_version: self.catalog_version,
            expired_before: self.expired_before.0,
            topics: topics.collect(),
            groups: groups.collect(),
            epochs: self
                .epochs
                .iter()
                .map(|(epoch, at)| EpochStart { epoch: epoch.0, at: at.0 })
                .collect(),
            producers: self.producers.save(),
        };
        saved.encode_to_vec().into()
    }

    pub fn restore(saved: &[u8], tip: Tip) -> Result<Self, String> {
        let SavedState {
            identity,
            catalog_version,
            expired_before,
            topics,
            groups,
            epochs,
            producers,
        } = SavedState::decode(saved).map_err(|error| error.to_string())?;
        let topics = topics.into_iter().map(|SavedTopic { id, name, queues }| {
            (TopicId(id), Topic { name, queues: queues.into_iter().map(restore_queue).collect() })
        });
        let groups = groups.into_iter().map(|SavedGroup { id, name, subscriptions, paused }| {
            let subscriptions =
                subscriptions.into_iter().map(|SavedSubscription { topic_id, queues, filter }| {
                    let queues = queues.into_iter().map(restore_progress).collect();
                    (TopicId(topic_id), Subscription { filter: filter.unwrap_or_default(), queues })
                });
            (GroupId(id), Group { name, paused, subscriptions: subscriptions.collect() })
        });
        let expired_before = Sequence(expired_before);
        Ok(Self {
            tip,
            identity,
            catalog_version,
            expired_before,
            topics: topics.collect(),
            groups: groups.collect(),
            epochs: epochs
                .into_iter()
                .map(|start| (Epoch(start.epoch), Sequence(start.at)))
                .collect(),
            producers: Producers::restore(producers),
        })
    }
}

fn save_queue(queue: &Queue) -> SavedQueue {
    let epochs = queue.epochs.iter().map(|(epoch, at)| EpochStart { epoch: epoch.0, at: at.0 });
    SavedQueue { start: queue.start.0, end: queue.end.0, epochs: epochs.collect() }
}

fn restore_queue(saved: SavedQueue) -> Queue {
    let epochs = saved.epochs.into_iter().map(|start| (Epoch(start.epoch), QueueOffset(start.at)));
    Queue {
        start: QueueOffset(saved.start.min(saved.end)),
        end: QueueOffset(saved.end),
        epochs: epochs.collect(),
    }
}

fn save_progress((&queue, progress): (&u32, &Progress)) -> SavedProgress {
    let stretch = |range: &Range<u64>, count| Stretch { start: range.start, end: range.end, count };
    SavedProgress {
        queue,
        done: progress.done.iter().map(|range| stretch(range, 0)).collect(),
        failures: progress.failures.iter().map(|(range, &count)| stretch(range, count)).collect(),
        expired: progress.expired,
    }
}

fn restore_progress(saved: SavedProgress) -> (u32, Progress) {
    let ranges = |stretches: Vec<Stretch>| {
        stretches
            .into_iter()
            .map(|stretch| (stretch.start..stretch.end, stretch.count))
            .filter(|(range, _)| !range.is_empty())
    };
    let done = ranges(saved.done).map(|(range, _)| range).collect();
    (
        saved.queue,
        Progress { done, failures: ranges(saved.failures).collect(), expired: saved.expired },
    )
}
