//! What a report of lag holds, and how the sets' answers add up to it.

use std::time::Duration;

use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::wire;

use crate::admin::Unreachable;

/// What groups have not acked yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lag {
    /// What the sets that answered add up to, by group and topic.
    pub subscriptions: Vec<SubscriptionLag>,
    /// Their queues, by group, topic, set and queue.
    pub queues: Vec<QueueLag>,
    /// The sets that did not answer. Their lag is unknown, not zero.
    pub unreachable: Vec<Unreachable>,
}

/// One group's lag on one topic. A broadcasting group counts, in each queue, the member that is
/// furthest behind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionLag {
    /// The name of the group.
    pub group: String,
    /// The name of the topic.
    pub topic: String,
    /// Messages that are not acked, and that no consumer holds.
    pub waiting: u64,
    /// Messages that a consumer holds, retries included.
    pub in_flight: u64,
    /// Messages that have failed, and wait for their retry.
    pub retrying: u64,
    /// Those of them whose time has come, and that wait only for a consumer.
    pub due_retries: u64,
    /// How long ago the first of those fell due, if there is one and that is known.
    pub oldest_retry_age: Option<Duration>,
    /// Dead letters.
    pub dead: u64,
    /// Messages that retention removed before the group had acked them.
    pub expired: u64,
    /// How long ago the oldest waiting message was stored, if there is one and that is known.
    pub oldest_age: Option<Duration>,
    /// Whether the group has a filter, which may reject some of the waiting messages.
    pub is_upper_bound: bool,
    /// Whether a set of the topic did not answer, so that all of this lacks its part.
    pub is_partial: bool,
    /// Those that are connected, and in a broadcasting group all that are remembered, by name.
    pub members: Vec<MemberInfo>,
    /// In an exclusive group: the member that gets the messages, unless it is being replaced.
    pub active_member: Option<String>,
    /// Some of the failing messages that hold up others in an ordered group.
    pub stuck: Vec<StuckMessage>,
    /// The oldest of the messages in flight, and who holds it.
    pub oldest_held: Option<HeldMessage>,
}

/// A message that a member has been given and has not settled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldMessage {
    /// What the member calls itself.
    pub member: String,
    /// The name of the broker set.
    pub broker: String,
    /// Where it is on that set. A retry has no place.
    pub place: Option<QueuePlace>,
    /// How long ago it was stored, or as a retry fell due, if that is known.
    pub age: Option<Duration>,
}

/// Where a message is on its broker set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueuePlace {
    /// The queue's number on that set.
    pub queue: u32,
    /// The message's place in the queue, from 0.
    pub offset: u64,
}

/// One group's lag in one queue. Retries and dead letters belong to no queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct QueueLag {
    /// The name of the group.
    pub group: String,
    /// The name of the topic.
    pub topic: String,
    /// The name of the broker set.
    pub broker: String,
    /// The queue's number on that set.
    pub queue: u32,
    /// The lowest offset that is not acked.
    pub floor: u64,
    /// The offset after the newest message.
    pub end: u64,
    /// Messages that are not acked, and that no consumer holds.
    pub waiting: u64,
    /// Whether the group has a filter, which may reject some of the waiting messages.
    pub is_upper_bound: bool,
    /// Messages that a consumer holds.
    pub in_flight: u64,
    /// Messages that retention removed before the group had acked them.
    pub expired: u64,
    /// How long ago the first waiting message was stored, if there is one and that is known.
    pub oldest_age: Option<Duration>,
}

/// A member of a group, on one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberInfo {
    /// What it calls itself.
    pub name: String,
    /// Whether it is connected to any set.
    pub connected: bool,
    /// The messages that it holds.
    pub in_flight: u64,
    /// In an ordered clustering group: the set and the number of each queue that it owns.
    pub queues: Vec<(String, u32)>,
    /// In a broadcasting group: the messages that it has not acked.
    pub behind: u64,
}

/// A message that keeps failing in an ordered group, so that those after it wait.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StuckMessage {
    /// The name of the broker set.
    pub broker: String,
    /// The queue's number on that set.
    pub queue: u32,
    /// Its place in the queue.
    pub offset: u64,
    /// Its order key.
    pub order_key: Option<String>,
    /// How many attempts have failed.
    pub attempts: u32,
    /// Why the last one did. It is empty if the consumer gave no reason.
    pub reason: String,
}

impl Lag {
    /// The messages that are waiting, in flight or retrying, or `None` if a set is out of reach.
    pub fn total(&self) -> Option<u64> {
        let totals = self.subscriptions.iter().map(SubscriptionLag::total);
        self.unreachable.is_empty().then(|| totals.sum())
    }
}

impl QueueLag {
    /// The messages that are waiting or in flight.
    pub fn total(&self) -> u64 {
        self.waiting + self.in_flight
    }
}

impl SubscriptionLag {
    /// The messages that are waiting, in flight or retrying.
    pub fn total(&self) -> u64 {
        self.waiting + self.in_flight + self.retrying
    }

    pub(super) fn add_queue(&mut self, queue: &QueueLag) {
        self.oldest_age = older((self.waiting, self.oldest_age), (queue.waiting, queue.oldest_age));
        self.waiting += queue.waiting;
        self.in_flight += queue.in_flight;
        self.expired += queue.expired;
    }

    pub(super) fn add_set(&mut self, set: &str, row: wire::SubscriptionLag) {
        let theirs = (row.due_retries, row.oldest_retry_age_ms.map(Duration::from_millis));
        self.oldest_retry_age = older((self.due_retries, self.oldest_retry_age), theirs);
        self.due_retries += row.due_retries;
        self.retrying += row.retrying;
        self.in_flight += row.in_flight;
        self.dead += row.dead;
        let held =
            row.oldest_held.map(|wire::Held { member, queue, offset, age_ms }| HeldMessage {
                member,
                broker: set.into(),
                place: (queue != RETRY_QUEUE).then_some(QueuePlace { queue, offset }),
                age: age_ms.map(Duration::from_millis),
            });
        let both = self.oldest_held.take().into_iter().chain(held);
        self.oldest_held = both.max_by_key(|held| held.age.unwrap_or(Duration::MAX));
        for member in row.members {
            let place = self.members.binary_search_by(|known| known.name.cmp(&member.name));
            let place = place.unwrap_or_else(|place| {
                self.members.insert(place, MemberInfo { name: member.name, ..Default::default() });
                place
            });
            let known = &mut self.members[place];
            known.connected |= member.connected;
            known.in_flight += member.in_flight;
            known.behind += member.behind;
            known.queues.extend(member.queues.into_iter().map(|queue| (set.into(), queue)));
        }
        self.stuck.extend(row.stuck.into_iter().map(|stuck| {
            let wire::Stuck { queue, offset, order_key, attempts, reason } = stuck;
            let order_key = Some(order_key).filter(|key| !key.is_empty());
            StuckMessage { broker: set.into(), queue, offset, order_key, attempts, reason }
        }));
    }
}

/// The age of the oldest message of two lots, each a count and an age. One unknown age may be any.
fn older(a: (u64, Option<Duration>), b: (u64, Option<Duration>)) -> Option<Duration> {
    match (a, b) {
        ((0, _), (_, age)) | ((_, age), (0, _)) => age,
        ((_, a), (_, b)) => Some(a?.max(b?)),
    }
}
