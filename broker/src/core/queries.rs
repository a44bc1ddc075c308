//! Questions that the committed state answers at once.

use apogeemq_protocol::{Epoch, GroupId, QueueId, TopicId};

use super::leases::Leases;
use super::{Bounds, Cause, Outcome, QueueLag, Refused};
use crate::state::{Progress, Queue, State, Topic, count};

const MAX_LAG_ROWS: usize = 200_000;

pub(super) fn topic(state: &State, id: TopicId) -> Result<&Topic, Refused> {
    let unknown = || {
        Cause::UnknownTopic.because(format_args!(
            "this broker set has no topic with id {id}; it may have been deleted"
        ))
    };
    state.topics.get(&id).ok_or_else(unknown)
}

pub(super) fn queue(state: &State, id: QueueId) -> Result<&Queue, Refused> {
    let Topic { name, queues } = topic(state, id.topic)?;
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
) -> Result<&Topic, Refused> {
    let topic = topic(state, topic_id)?;
    state.subscription(group, topic_id).map(|_| topic).ok_or_else(|| {
        let name = &topic.name;
        Cause::UnknownGroup.because(format_args!(
            "no group with id {group} subscribes to {name:?}; it may have been deleted"
        ))
    })
}

pub(super) fn bounds(
    state: &State,
    epoch: Epoch,
    id: TopicId,
    group: Option<GroupId>,
) -> Result<Outcome, Refused> {
    let topic = group.map_or_else(|| topic(state, id), |group| subscribed(state, group, id))?;
    let progress = group.and_then(|group| state.subscription(group, id));
    let queues = (0..).zip(&topic.queues).map(|(number, queue)| {
        let floor = progress
            .and_then(|progress| progress.queues.get(&number))
            .map_or(queue.start, Progress::floor);
        Bounds { start: queue.start, end: queue.end, floor }
    });
    Ok(Outcome::Bounds { epoch, queues: queues.collect() })
}

pub(super) fn lag(
    state: &State,
    leases: &Leases,
    only_group: Option<GroupId>,
    only_topic: Option<TopicId>,
) -> Result<Outcome, Refused> {
    let (mut rows, untouched) = (Vec::new(), Progress::default());
    let groups = state
        .groups
        .range(only_group.unwrap_or(GroupId(0))..=only_group.unwrap_or(GroupId(u64::MAX)));
    for (&group, subscriber) in groups {
        for (&topic, progress) in &subscriber.subscriptions {
            let queues =
                state.topics.get(&topic).filter(|_| only_topic.is_none_or(|only| only == topic));
            for (number, &Queue { end, .. }) in
                (0..).zip(queues.into_iter().flat_map(|topic| &topic.queues))
            {
                let (queue, progress) =
                    (QueueId { topic, number }, progress.queues.get(&number).unwrap_or(&untouched));
                let unacked = count(progress.done.gaps(&(0..end.0)));
                let in_flight = leases.in_flight(group, queue).min(unacked);
                let (floor, waiting, expired) =
                    (progress.floor(), unacked - in_flight, progress.expired);
                rows.push(QueueLag { group, queue, floor, end, waiting, in_flight, expired });
            }
            if rows.len() > MAX_LAG_ROWS {
                return Err(Cause::OverLimit.because(format_args!("the report would cover over {MAX_LAG_ROWS} queues of this set, which is the limit; ask for one group or topic")));
            }
        }
    }
    Ok(Outcome::Lag(rows))
}
