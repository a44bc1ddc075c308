//! The state as a checkpoint holds it.

use std::ops::Range;

use apogeemq_protocol::{Epoch, GroupId, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::{Pins, Tip};
use bytes::Bytes;
use prost::Message;

use super::stored::{
    EpochStart, SavedGroup, SavedPins, SavedPosition, SavedProgress, SavedQueue, SavedState,
    SavedSubscription, SavedTopic, Stretch,
};
use super::{
    Group, Position, Producers, Progress, Queue, State, Subscription, Topic, Transactions, Tries,
};

impl State {
    pub fn save(&self) -> Bytes {
        let epochs = self.epochs.iter().map(|(epoch, at)| EpochStart { epoch: epoch.0, at: at.0 });
        let saved = SavedState {
            identity: self.identity.clone(),
            catalog_version: self.catalog_version,
            expired_before: self.expired_before.0,
            topics: self.topics.iter().map(save_topic).collect(),
            groups: self.groups.iter().map(save_group).collect(),
            epochs: epochs.collect(),
            producers: self.producers.save(),
            pins: save_pins(&self.pins),
            transactions: Some(self.transactions.save()),
            timer_floor: self.timer_floor.0,
        };
        saved.encode_to_vec().into()
    }

    pub fn restore(saved: &[u8], tip: Tip) -> Result<Self, String> {
        let saved = SavedState::decode(saved).map_err(|error| error.to_string())?;
        let epochs = saved.epochs.into_iter().map(|start| (Epoch(start.epoch), Sequence(start.at)));
        Ok(Self {
            tip,
            identity: saved.identity,
            catalog_version: saved.catalog_version,
            expired_before: Sequence(saved.expired_before),
            topics: saved.topics.into_iter().map(restore_topic).collect(),
            groups: saved.groups.into_iter().map(restore_group).collect(),
            epochs: epochs.collect(),
            producers: Producers::restore(saved.producers),
            pins: restore_pins(saved.pins)?,
            transactions: Transactions::restore(saved.transactions.unwrap_or_default())?,
            timer_floor: Timestamp(saved.timer_floor),
        })
    }
}

pub(super) fn save_pins(pins: &Pins) -> Vec<SavedPins> {
    pins.save()
        .map(|(id, offsets)| SavedPins { topic_id: id.topic.0, queue: id.number, offsets })
        .collect()
}

pub(super) fn restore_pins(saved: Vec<SavedPins>) -> Result<Pins, String> {
    let mut pins = Pins::default();
    for SavedPins { topic_id, queue, offsets } in saved {
        pins.restore(QueueId { topic: TopicId(topic_id), number: queue }, &offsets)?;
    }
    Ok(pins)
}

fn save_topic((id, topic): (&TopicId, &Topic)) -> SavedTopic {
    SavedTopic {
        id: id.0,
        name: topic.name.clone(),
        entry: topic.entry.clone(),
        rules: Some(topic.rules),
        queues: topic.queues.iter().map(save_queue).collect(),
        group_id: topic.group.unwrap_or_default().0,
        lanes: topic.lanes.iter().map(|(&number, lane)| (number, save_queue(lane))).collect(),
    }
}

fn restore_topic(
    SavedTopic { id, name, queues, group_id, lanes, entry, rules }: SavedTopic,
) -> (TopicId, Topic) {
    let topic = Topic {
        name,
        entry,
        rules: rules.unwrap_or_default(),
        queues: queues.into_iter().map(restore_queue).collect(),
        group: (group_id != 0).then_some(GroupId(group_id)),
        lanes: lanes.into_iter().map(|(number, lane)| (number, restore_queue(lane))).collect(),
    };
    (TopicId(id), topic)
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

fn save_group((id, group): (&GroupId, &Group)) -> SavedGroup {
    let subscriptions = group.subscriptions.iter().map(|(topic, subscription)| {
        let members = subscription
            .members
            .iter()
            .map(|(name, position)| (name.clone(), save_position(position)));
        SavedSubscription {
            topic_id: topic.0,
            position: Some(save_position(&subscription.position)),
            filter: Some(subscription.filter.clone()),
            retry_queue: subscription.retry_queue,
            resets: subscription.resets,
            members: members.collect(),
            owners: subscription.owners.clone(),
            open: subscription.open,
            placed: subscription.placed.iter().copied().collect(),
        }
    });
    SavedGroup {
        id: id.0,
        name: group.name.clone(),
        entry: group.entry.clone(),
        subscriptions: subscriptions.collect(),
        paused: group.paused,
        rules: Some(group.rules.clone()),
    }
}

fn restore_group(
    SavedGroup { id, name, subscriptions, paused, rules, entry }: SavedGroup,
) -> (GroupId, Group) {
    let subscriptions = subscriptions.into_iter().map(|saved| {
        let members =
            saved.members.into_iter().map(|(name, position)| (name, restore_position(position)));
        let subscription = Subscription {
            filter: saved.filter.unwrap_or_default(),
            retry_queue: saved.retry_queue,
            resets: saved.resets,
            position: restore_position(saved.position.unwrap_or_default()),
            members: members.collect(),
            owners: saved.owners,
            open: saved.open,
            placed: saved.placed.into_iter().collect(),
        };
        (TopicId(saved.topic_id), subscription)
    });
    (
        GroupId(id),
        Group {
            name,
            entry,
            paused,
            rules: rules.unwrap_or_default(),
            subscriptions: subscriptions.collect(),
        },
    )
}

fn save_position(position: &Position) -> SavedPosition {
    let stretch = |range: &Range<u64>, Tries { attempts, losses, resting_until }| Stretch {
        resting_until: resting_until.0,
        start: range.start,
        end: range.end,
        attempts,
        losses,
    };
    let queues = position.queues.iter().map(|(&queue, progress)| SavedProgress {
        queue,
        done: progress.done.iter().map(|range| stretch(range, Tries::default())).collect(),
        failures: progress.failures.iter().map(|(range, &tries)| stretch(range, tries)).collect(),
        expired: progress.expired,
        stuck: progress.stuck.values().cloned().collect(),
    });
    SavedPosition {
        queues: queues.collect(),
        expired_told: position.expired_told,
        durable: position.durable,
    }
}

fn restore_position(SavedPosition { queues, expired_told, durable }: SavedPosition) -> Position {
    let ranges = |stretches: Vec<Stretch>| {
        stretches
            .into_iter()
            .map(|Stretch { start, end, attempts, losses, resting_until }| {
                (start..end, Tries { attempts, losses, resting_until: Timestamp(resting_until) })
            })
            .filter(|(range, _)| !range.is_empty())
    };
    let queues =
        queues.into_iter().map(|SavedProgress { queue, done, failures, expired, stuck }| {
            let done = ranges(done).map(|(range, _)| range).collect();
            (
                queue,
                Progress {
                    done,
                    failures: ranges(failures).collect(),
                    expired,
                    stuck: stuck.into_iter().map(|stuck| (stuck.offset, stuck)).collect(),
                },
            )
        });
    Position { queues: queues.collect(), expired_told, durable }
}
