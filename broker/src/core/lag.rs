//! Counting what each group has not acked.

use std::collections::BTreeMap;

use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{GroupId, QueueId, QueueOffset, Timestamp, TopicId};

use super::leases::{Feed, FeedKey, LeaseTable, Leases};
use super::{Cause, Refused, Stuck};
use crate::state::{Group, Position, Progress, State, Subscription, is_temporary, pending_lane};

const MAX_ROWS: usize = 200_000;
const MAX_STUCK: usize = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Lag {
    pub queues: Vec<QueueLag>,
    pub subscriptions: Vec<SubscriptionLag>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QueueLag {
    pub group: GroupId,
    pub queue: QueueId,
    pub floor: QueueOffset,
    pub end: QueueOffset,
    pub waiting: u64,
    pub in_flight: u64,
    pub expired: u64,
    pub first_waiting: Option<QueueOffset>,
    /// Of that message. Only the store knows it.
    pub oldest_age_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SubscriptionLag {
    pub group: GroupId,
    pub topic: TopicId,
    pub retrying: u64,
    /// From the retry queue.
    pub in_flight: u64,
    pub dead: u64,
    pub members: BTreeMap<String, MemberLag>,
    pub stuck: Vec<Stuck>,
    /// The first leased message of each queue, by the number that consumers call the queue.
    pub held: BTreeMap<u32, Held>,
    pub due_retries: Option<DueRetries>,
}

/// Retries that wait only for a consumer.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DueRetries {
    pub count: u64,
    pub first: (QueueId, QueueOffset),
    /// Of that one. Only the store knows it.
    pub age_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Held {
    pub member: String,
    pub queue: QueueId,
    pub offset: QueueOffset,
    /// Only the store knows it.
    pub age_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MemberLag {
    pub connected: bool,
    pub in_flight: u64,
    pub queues: Vec<u32>,
    pub behind: u64,
}

impl Lag {
    /// About what it takes in memory.
    pub fn size(&self) -> usize {
        let texts = self
            .subscriptions
            .iter()
            .map(|row| 512 * (row.members.len() + row.held.len()) + 2048 * row.stuck.len());
        size_of_val(&self.queues[..]) + size_of_val(&self.subscriptions[..]) + texts.sum::<usize>()
    }
}

pub(super) fn report(
    (state, leases): (&State, &Leases),
    now: Timestamp,
    only_group: Option<GroupId>,
    only_topic: Option<TopicId>,
) -> Result<Lag, Refused> {
    let (mut lag, mut members) = (Lag::default(), 0);
    let groups = state
        .groups
        .range(only_group.unwrap_or(GroupId(0))..=only_group.unwrap_or(GroupId(u64::MAX)));
    for (&id, group) in groups.filter(|(id, _)| !is_temporary(**id)) {
        let subscriptions = group
            .subscriptions
            .iter()
            .filter(|(topic, _)| only_topic.is_none_or(|only| only == **topic));
        for (&topic, subscription) in
            subscriptions.filter(|(topic, _)| state.topics.contains_key(topic))
        {
            let row = count_subscription(
                (state, leases),
                now,
                (id, group),
                (topic, subscription),
                &mut lag.queues,
            );
            members += row.members.len();
            lag.subscriptions.push(row);
            if lag.queues.len() + members > MAX_ROWS {
                return Err(Cause::OverLimit.because(format_args!("the report would cover over {MAX_ROWS} queues and members of this set, which is the limit; ask for one group or topic")));
            }
        }
    }
    Ok(lag)
}

pub(super) fn count_subscription(
    (state, leases): (&State, &Leases),
    now: Timestamp,
    (id, group): (GroupId, &Group),
    (topic, subscription): (TopicId, &Subscription),
    rows: &mut Vec<QueueLag>,
) -> SubscriptionLag {
    let feed_of = |member: &str| leases.feed(&FeedKey { topic, group: id, member: member.into() });
    let positions: Vec<(&str, &Position, Option<&Feed>)> = if group.rules.broadcasting {
        subscription
            .members
            .iter()
            .map(|(name, position)| (&**name, position, feed_of(name)))
            .collect()
    } else {
        vec![("", &subscription.position, feed_of(""))]
    };
    let retries = group.retry_queue(subscription);
    let due = state.pins.count(retries);
    let table = feed_of("").and_then(|feed| feed.table(RETRY_QUEUE));
    let in_flight = table.map_or(0, LeaseTable::in_flight).min(due);
    let free = table.map_or(Some(0), |table| table.first_waiting(QueueOffset(u64::MAX), None));
    let first = free.and_then(|free| state.pins.first(retries, free)).filter(|_| due > in_flight);
    let mut lag = SubscriptionLag {
        group: id,
        topic,
        retrying: state.pins.count(pending_lane(retries)) + due - in_flight,
        in_flight,
        dead: state.pins.count(group.dead_queue(subscription)),
        due_retries: first.map(|first| DueRetries {
            count: due - in_flight,
            first: (retries, QueueOffset(first)),
            age_ms: None,
        }),
        ..SubscriptionLag::default()
    };

    let mut behind = vec![0; positions.len()];
    for (number, queue) in (0..).zip(&state.topics[&topic].queues) {
        let blank = QueueLag {
            group: id,
            queue: QueueId { topic, number },
            floor: queue.end,
            end: queue.end,
            ..QueueLag::default()
        };
        let counted = positions.iter().zip(&mut behind).map(|((_, position, feed), behind)| {
            let (row, retrying) = count_queue(
                &blank,
                now,
                position.queues.get(&number),
                feed.and_then(|feed| feed.table(number)),
            );
            *behind += row.waiting + row.in_flight + retrying;
            (row, retrying)
        });
        let furthest = counted
            .max_by_key(|(row, retrying)| (row.waiting + row.in_flight + retrying, row.expired));
        let (row, retrying) = furthest.unwrap_or((blank, 0));
        lag.retrying += retrying;
        rows.push(row);
    }

    for ((name, position, feed), behind) in positions.into_iter().zip(behind) {
        if group.rules.broadcasting {
            lag.members.insert(name.into(), MemberLag { behind, ..MemberLag::default() });
        }
        for (name, held) in feed.into_iter().flat_map(Feed::holders) {
            let member = lag.members.entry(name.into()).or_default();
            (member.connected, member.in_flight) = (true, held.into());
        }
        for (table, offset, member) in feed.into_iter().flat_map(Feed::first_leases) {
            if lag.held.get(&table.number).is_none_or(|held| offset < held.offset) {
                let held = Held { member: member.into(), queue: table.queue, offset, age_ms: None };
                lag.held.insert(table.number, held);
            }
        }
        let stuck = position.queues.values().flat_map(|progress| progress.stuck.values());
        lag.stuck.extend(stuck.take(MAX_STUCK - lag.stuck.len()).cloned());
    }
    for (&queue, owner) in subscription.owners.range(..RETRY_QUEUE) {
        lag.members.get_mut(&owner.member).into_iter().for_each(|member| member.queues.push(queue));
    }
    lag
}

/// Also returns how many messages wait in the queue for another attempt.
fn count_queue(
    blank: &QueueLag,
    now: Timestamp,
    progress: Option<&Progress>,
    table: Option<&LeaseTable>,
) -> (QueueLag, u64) {
    let untouched = Progress::default();
    let (progress, end) = (progress.unwrap_or(&untouched), blank.end);
    let unacked = progress.count_open(end);
    let in_flight = table.map_or(0, LeaseTable::in_flight).min(unacked);
    let retrying =
        table.map_or(0, LeaseTable::retrying).max(progress.resting(now)).min(unacked - in_flight);
    let (floor, waiting) = (progress.floor(end), unacked - in_flight - retrying);
    let first_waiting = table
        .map_or(Some(floor), |table| {
            table.first_waiting(end, progress.routed.as_ref()).map(QueueOffset)
        })
        .filter(|_| waiting > 0);
    (
        QueueLag {
            floor,
            waiting,
            in_flight,
            expired: progress.expired,
            first_waiting,
            ..blank.clone()
        },
        retrying,
    )
}
