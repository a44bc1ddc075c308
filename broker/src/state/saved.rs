//! The state as a checkpoint holds it.

use std::ops::Range;

use apogeemq_protocol::{Epoch, GroupId, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::{OffsetSet, Pins, Tip};
use bytes::Bytes;
use prost::Message;

use super::stored::{
    EpochStart, SavedGroup, SavedPins, SavedPosition, SavedProgress, SavedQueue, SavedRouted,
    SavedState, SavedSubscription, SavedTopic, Stretch,
};
use super::{
    Group, Position, Priorities, Producers, Progress, Queue, Routed, State, Subscription, Topic,
    Transactions, Tries,
};

impl State {
    pub fn save(&self) -> Bytes {
        let epochs = self.epochs.iter().map(|(epoch, at)| EpochStart { epoch: epoch.0, at: at.0 });
        let saved = SavedState {
            identity: self.identity.clone(),
            catalog_version: self.catalog_version,
            format_level: self.format_level,
            expired_before: self.expired_before.0,
            topics: self.topics.iter().map(save_topic).collect(),
            groups: self.groups.iter().map(save_group).collect(),
            epochs: epochs.collect(),
            producers: self.producers.save(),
            pins: save_pins(&self.pins),
            priorities: save_pins(&self.priorities.0),
            transactions: Some(self.transactions.save()),
            timer_floor: self.timer_floor.0,
        };
        saved.encode_to_vec().into()
    }

    pub fn restore(saved: &[u8], tip: Tip) -> Result<Self, String> {
        let saved = SavedState::decode(saved).map_err(|error| error.to_string())?;
        super::check_understood(saved.format_level)?;
        let epochs = saved.epochs.into_iter().map(|start| (Epoch(start.epoch), Sequence(start.at)));
        let mut state = Self {
            tip,
            identity: saved.identity,
            catalog_version: saved.catalog_version,
            format_level: saved.format_level,
            expired_before: Sequence(saved.expired_before),
            topics: saved.topics.into_iter().map(restore_topic).collect(),
            groups: saved.groups.into_iter().map(restore_group).collect::<Result<_, _>>()?,
            epochs: epochs.collect(),
            producers: Producers::restore(saved.producers),
            pins: restore_pins(saved.pins)?,
            transactions: Transactions::restore(saved.transactions.unwrap_or_default())?,
            timer_floor: Timestamp(saved.timer_floor),
            priorities: Priorities(restore_pins(saved.priorities)?),
            audiences: Default::default(),
        };
        let groups = state.groups.iter();
        let all =
            groups.flat_map(|(&id, it)| it.subscriptions.keys().map(move |&topic| (topic, id)));
        state.gather_audiences(all.collect());
        Ok(state)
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
    SavedQueue {
        start: queue.start.0,
        end: queue.end.0,
        mortal_start: queue.mortal.start,
        mortal_end: queue.mortal.end,
        epochs: epochs.collect(),
    }
}

fn restore_queue(saved: SavedQueue) -> Queue {
    let epochs = saved.epochs.into_iter().map(|start| (Epoch(start.epoch), QueueOffset(start.at)));
    Queue {
        start: QueueOffset(saved.start.min(saved.end)),
        end: QueueOffset(saved.end),
        mortal: saved.mortal_start..saved.mortal_end,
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
            bindings: subscription.bindings.clone(),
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
) -> Result<(GroupId, Group), String> {
    let subscriptions = subscriptions.into_iter().map(|saved| {
        let members = saved.members.into_iter().map(|(name, it)| Ok((name, restore_position(it)?)));
        let subscription = Subscription {
            filter: saved.filter.unwrap_or_default(),
            bindings: saved.bindings,
            retry_queue: saved.retry_queue,
            resets: saved.resets,
            position: restore_position(saved.position.unwrap_or_default())?,
            members: members.collect::<Result<_, String>>()?,
            owners: saved.owners,
            open: saved.open,
            placed: saved.placed.into_iter().collect(),
        };
        Ok((TopicId(saved.topic_id), subscription))
    });
    let (rules, subscriptions) =
        (rules.unwrap_or_default(), subscriptions.collect::<Result<_, String>>()?);
    Ok((GroupId(id), Group { name, entry, paused, rules, subscriptions }))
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
        routed: progress
            .routed
            .as_ref()
            .map(|it| SavedRouted { from: it.from, offsets: it.offsets.save() }),
    });
    SavedPosition {
        queues: queues.collect(),
        expired_told: position.expired_told,
        durable: position.durable,
    }
}

fn restore_position(
    SavedPosition { queues, expired_told, durable }: SavedPosition,
) -> Result<Position, String> {
    let ranges = |stretches: Vec<Stretch>| {
        stretches
            .into_iter()
            .map(|Stretch { start, end, attempts, losses, resting_until }| {
                (start..end, Tries { attempts, losses, resting_until: Timestamp(resting_until) })
            })
            .filter(|(range, _)| !range.is_empty())
    };
    let queues = queues.into_iter().map(|saved| {
        let routed = saved.routed.map(|SavedRouted { from, offsets }| {
            OffsetSet::restore(&offsets).map(|offsets| Routed { from, offsets })
        });
        let progress = Progress {
            done: ranges(saved.done).map(|(range, _)| range).collect(),
            failures: ranges(saved.failures).collect(),
            expired: saved.expired,
            stuck: saved.stuck.into_iter().map(|stuck| (stuck.offset, stuck)).collect(),
            routed: routed.transpose()?,
        };
        Ok((saved.queue, progress))
    });
    Ok(Position { queues: queues.collect::<Result<_, String>>()?, expired_told, durable })
}
