//! Questions that the committed state answers at once.

use std::ops::Range;

use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{GroupId, QueueId, QueueOffset, TopicId};

use super::{Among, Bounds, Cause, Outcome, Refused, Scope};
use crate::state::{Group, Queue, State, Subscription, Topic, half_lane, pending_lane, queue_of};

pub(super) fn topic(state: &State, id: TopicId) -> Result<&Topic, Refused> {
    let unknown = || {
        Cause::UnknownTopic.because(format_args!(
            "this broker set has no topic with id {id}; it may have been deleted"
        ))
    };
    state.topics.get(&id).ok_or_else(unknown)
}

pub(super) fn queue(state: &State, id: QueueId) -> Result<&Queue, Refused> {
    let Topic { name, queues, .. } = topic(state, id.topic)?;
    queues.get(id.number as usize).ok_or_else(|| {
        Cause::Invalid.because(format_args!(
            "topic {name:?} has {} queues here, and so no queue {}",
            queues.len(),
            id.number
        ))
    })
}

/// Checks that both exist and that the group subscribes to the topic.
pub(super) fn subscribed(
    state: &State,
    group: GroupId,
    topic_id: TopicId,
) -> Result<(&Topic, &Group, &Subscription), Refused> {
    let topic = topic(state, topic_id)?;
    let subscriber = state.groups.get(&group);
    subscriber
        .and_then(|group| Some((topic, group, group.subscriptions.get(&topic_id)?)))
        .ok_or_else(|| {
            let name = &topic.name;
            Cause::UnknownGroup.because(format_args!(
                "no group with id {group} subscribes to {name:?}; it may have been deleted"
            ))
        })
}

/// From the first message that a queue holds, to its end.
pub(super) fn span(state: &State, id: QueueId) -> Result<Range<QueueOffset>, Refused> {
    Ok(state.stretch(id, QueueOffset(0), 1).start..queue(state, id)?.end)
}

/// The topic of the subscription that a group reads `queue` for, and what it calls the queue there.
pub(super) fn subscribed_as(
    state: &State,
    group: GroupId,
    queue: QueueId,
) -> Option<(TopicId, u32)> {
    let group = state.groups.get(&group)?;
    if group.subscriptions.contains_key(&queue.topic) {
        return Some((queue.topic, queue.number));
    }
    let mut subscriptions = group.subscriptions.iter();
    let (topic, _) = subscriptions.find(|(_, it)| group.retry_queue(it) == queue)?;
    Some((*topic, RETRY_QUEUE))
}

/// From the first message that each of a topic's queues holds, to its end.
pub(super) fn spans(state: &State, id: TopicId) -> Result<Vec<Range<QueueOffset>>, Refused> {
    let queues = (0..).zip(&topic(state, id)?.queues);
    let start = |number| state.stretch(QueueId { topic: id, number }, QueueOffset(0), 1).start;
    Ok(queues.map(|(number, queue)| start(number)..queue.end).collect())
}

pub(super) fn scope(state: &State, topic: TopicId, among: Among) -> Result<Scope, Refused> {
    let spans = (0..).zip(spans(state, topic)?);
    Ok(match among {
        Among::Pending => Scope::Pinned(state.pending()),
        Among::Visible if state.is_kept(QueueId { topic, number: 0 }) => {
            let mut pins = state.pins.clone();
            pins.retain(|id| id.topic == topic && id == queue_of(id));
            Scope::Pinned(pins)
        }
        Among::Visible => Scope::Within(spans.collect()),
        Among::Half => {
            let lanes = spans.map(|(number, _)| half_lane(QueueId { topic, number }));
            Scope::Within(
                lanes
                    .filter_map(|id| Some((id.number, QueueOffset(0)..state.queue(id)?.end)))
                    .collect(),
            )
        }
    })
}

pub(super) fn bounds(
    state: &State,
    topic: TopicId,
    group: Option<GroupId>,
    may_be_behind: bool,
) -> Result<Outcome, Refused> {
    let subscription =
        group.map(|group| subscribed(state, group, topic)).transpose()?.map(|(.., it)| it);
    let queues = (0..).zip(spans(state, topic)?).map(|(number, Range { start, end })| {
        let id = QueueId { topic, number };
        // In a broadcasting group, that of the member who is furthest behind.
        let positions = subscription.into_iter().flat_map(|it| {
            it.members.values().chain(it.members.is_empty().then_some(&it.position))
        });
        let floor = positions
            .map(|position| position.queues.get(&number).map_or(start, |it| it.floor(end)))
            .min();
        let messages = match state.queue(id).filter(|_| !state.is_kept(id)) {
            Some(queue) if start < queue.start => end.0 - queue.start.0 + state.pins.count(id),
            Some(_) => end.0 - start.0,
            None => state.pins.count(id),
        };
        let (floor, pending) =
            (floor.unwrap_or(start).max(start), state.pins.count(pending_lane(id)));
        Bounds { start, end, floor, messages, pending }
    });
    let generation = subscription.map_or(0, Subscription::generation);
    Ok(Outcome::Bounds {
        epoch: state.tip.epoch,
        generation,
        queues: queues.collect(),
        may_be_behind,
    })
}
