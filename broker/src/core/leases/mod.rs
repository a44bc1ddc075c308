//! Leasing single messages to a group's consumers, against their credit.
//!
//! All of this is forgotten at a restart. It runs ahead of the committed state: an ack frees its
//! consumer's credit at once, and only its confirmation waits for the log.

mod dispatch;
mod exclusive;
mod feed;
mod held;
mod members;
mod merge;
mod owners;
mod settle;
mod sieve;
mod stock;
mod strands;
mod sweep;
mod table;
mod temporary;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::time::Duration;

use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;
use apogeemq_protocol::{GroupId, TopicId};
use tokio::time::Instant;

use self::feed::Losses;
pub(super) use self::feed::{Feed, FeedKey};
pub(super) use self::members::Ending;
pub(super) use self::settle::Settled;
pub(super) use self::table::LeaseTable;
use super::moves::{Charge, Verdict};
use super::outbox::Outbox;
use super::{Cause, ConsumerId, Effect, Offsets, Output, Refused, Serving, queries};
use crate::Config;
use crate::state::stored::change::Kind;
use crate::state::{State, stored};

#[derive(Debug)]
pub(super) struct Leases {
    timeout: Duration,
    /// How long a durable member may be away.
    retention: Duration,
    /// When this master stops waiting for owners from before its time.
    grace_ends: Instant,
    feeds: BTreeMap<FeedKey, Feed>,
    consumers: BTreeMap<ConsumerId, FeedKey>,
    /// Subscriptions whose reset is logged and not committed. They have no feeds meanwhile.
    resetting: BTreeMap<(TopicId, GroupId), u32>,
    /// Since when each broadcasting member has had no consumer, and when that is next looked at.
    absences: (BTreeMap<FeedKey, Instant>, Instant),
    /// The topics to sweep for expired messages, and when they are next planned.
    sweeps: (BTreeSet<TopicId>, Instant),
    temporaries: temporary::Temporaries,
    owed: Owed,
}

/// What the leases leave for the core to do.
#[derive(Debug, Default)]
pub(super) struct Owed {
    pub changes: Vec<Kind>,
    pub charges: Vec<(FeedKey, Charge)>,
}

impl Leases {
    /// For an epoch that begins `now`.
    pub fn new(config: &Config, now: Instant) -> Self {
        Self::empty(config.consume_timeout, config.retention, now)
    }

    fn empty(timeout: Duration, retention: Duration, now: Instant) -> Self {
        let (feeds, consumers, resetting, temporaries, owed) = Default::default();
        let sweeps = (BTreeSet::new(), now);
        let (grace_ends, absences) = (now + owners::GRACE, (BTreeMap::new(), now));
        Self {
            timeout,
            retention,
            grace_ends,
            feeds,
            consumers,
            resetting,
            absences,
            sweeps,
            temporaries,
            owed,
        }
    }

    /// Ends every consumer and forgets every lease.
    pub fn start_afresh(&mut self, now: Instant, cause: &Refused, outbox: &mut Outbox) {
        let earlier = std::mem::replace(self, Self::empty(self.timeout, self.retention, now));
        earlier.consumers.into_keys().for_each(|id| outbox.end_consumer(id, cause.clone()));
    }

    pub fn feed(&self, key: &FeedKey) -> Option<&Feed> {
        self.feeds.get(key)
    }

    pub fn feed_mut(&mut self, key: &FeedKey) -> Option<&mut Feed> {
        self.feeds.get_mut(key)
    }

    /// Whether a group has a consumer of a topic.
    pub fn is_attended(&self, topic: TopicId, group: GroupId) -> bool {
        self.feeds.range(keys_of(topic, Some(group))).any(|(_, feed)| !feed.members.is_empty())
    }

    pub fn take_owed(&mut self) -> Owed {
        std::mem::take(&mut self.owed)
    }

    /// Takes back the messages that have been held for too long, and frees those that have rested.
    pub fn time_out(&mut self, now: Instant, stirred: &mut BTreeSet<TopicId>) {
        for (key, feed) in &mut self.feeds {
            if feed.next_deadline.is_some_and(|deadline| deadline <= now) {
                let losses = feed.take_back(false, |lease| lease.deadline <= now);
                feed.next_deadline = feed.tables.iter().filter_map(LeaseTable::next_deadline).min();
                self.owed.note(key, losses, "it was held past the consume time-out");
                stirred.insert(key.topic);
            }
            if feed.wake(now) {
                stirred.insert(key.topic);
            }
        }
    }

    /// Catches up with a change of the catalog or of where queues start.
    pub fn follow(&mut self, state: &State, outbox: &mut Outbox, stirred: &mut BTreeSet<TopicId>) {
        let mut ended = Vec::new();
        self.feeds.retain(|key, feed| {
            if !feed.members.is_empty() {
                stirred.insert(key.topic);
            }
            let position =
                state.subscription(key.group, key.topic).and_then(|it| it.position_of(&key.member));
            let followed = feed.follow(state, key, position, self.timeout);
            let causes = feed.members.iter().map(|(id, member)| {
                (*id, followed.clone().and_then(|()| feed.check_agreement(member)))
            });
            ended.extend(causes.filter_map(|(id, outcome)| Some((id, outcome.err()?))));
            followed.is_ok()
        });
        for (id, cause) in ended {
            self.close(id, Ending::Dismissed);
            outbox.end_consumer(id, cause);
        }
    }

    /// Wakes the feeds of bound subscriptions that have new messages.
    pub fn on_routed(&mut self, reached: &BTreeSet<(TopicId, GroupId)>) {
        for &(topic, group) in reached {
            self.feeds.range_mut(keys_of(topic, Some(group))).for_each(|(_, it)| it.asleep = false);
        }
    }

    /// Keeps released dead letters from the groups that read their topic.
    pub fn on_release(&mut self, state: &State, release: &stored::Release) {
        let topic = TopicId(release.topic_id);
        for (_, feed) in self.feeds.range_mut(keys_of(topic, None)) {
            for range in &release.ranges {
                if let Some(table) = feed.table_mut(range.queue) {
                    let end = state.queue(table.queue).map_or(0, |queue| queue.end.0);
                    table.forget(range.start..range.end.min(end));
                }
            }
        }
    }

    pub fn on_ownership(&mut self, change: &stored::Ownership) {
        let key = FeedKey {
            topic: TopicId(change.topic_id),
            group: GroupId(change.group_id),
            member: String::new(),
        };
        let Some(feed) = self.feeds.get_mut(&key) else { return };
        for &number in &change.queues {
            feed.table_mut(number).into_iter().for_each(|table| table.seat.changing = false);
        }
    }

    /// Ends a subscription's consumers, and takes no others until [`Self::end_reset`].
    pub fn begin_reset(&mut self, topic: TopicId, group: GroupId, outbox: &mut Outbox) {
        *self.resetting.entry((topic, group)).or_default() += 1;
        let keys = self.feeds.range(keys_of(topic, Some(group))).map(|(key, _)| key.clone());
        for key in keys.collect::<Vec<_>>() {
            for id in self.feeds.remove(&key).into_iter().flat_map(|feed| feed.members.into_keys())
            {
                self.consumers.remove(&id);
                outbox.end_consumer(id, was_reset());
            }
        }
    }

    pub fn end_reset(&mut self, now: Instant, topic: TopicId, group: GroupId) {
        // What owners hold is as unknown now as it is to a new master.
        self.grace_ends = now + owners::GRACE;
        if let Some(left @ 1..) = self.resetting.remove(&(topic, group)).map(|resets| resets - 1) {
            self.resetting.insert((topic, group), left);
        }
    }

    /// Delivers what a topic's consumers have credit for.
    pub fn serve(&mut self, topic: TopicId, serving: &mut Serving<'_>) {
        let state = serving.state;
        let owner =
            state.topics.get(&topic).and_then(|topic| state.groups.get_key_value(&topic.group?));
        match owner.filter(|(_, group)| group.rules.retry_topic_id == topic.0) {
            Some((&id, group)) => group
                .subscriptions
                .keys()
                .for_each(|&topic| self.serve_feeds(topic, Some(id), serving)),
            None => self.serve_feeds(topic, None, serving),
        }
        self.sweep(topic, serving);
    }

    fn serve_feeds(&mut self, topic: TopicId, group: Option<GroupId>, serving: &mut Serving<'_>) {
        let mut starved = Vec::new();
        for (key, feed) in self.feeds.range_mut(keys_of(topic, group)) {
            // With a group, it is its retry topic that has news.
            feed.asleep &= group.is_none();
            if feed.asleep {
                continue;
            }
            let Some(subscription) = serving.state.subscription(key.group, topic) else { continue };
            if feed.has_owners() {
                if std::mem::take(&mut feed.unbalanced) {
                    feed.balance(&subscription.owners);
                }
                let changes =
                    feed.review_owners(&subscription.owners, serving.now.instant, self.grace_ends);
                if !changes.is_empty() {
                    // Consumers wait for these records, which the next turn logs.
                    serving.outbox.effect(Effect::Continue(topic));
                }
                self.owed.changes.extend(changes.into_iter().map(|(member, queues)| {
                    Kind::Ownership(stored::Ownership {
                        group_id: key.group.0,
                        topic_id: topic.0,
                        queues,
                        member,
                    })
                }));
            }
            if let ((expired, told), Some(id)) = (feed.expired, feed.turns.front())
                && expired > told
            {
                serving
                    .outbox
                    .push(id.0, Output::Expired { consumer: id.1, messages: expired - told });
                feed.expired.1 = expired;
                self.owed.changes.push(Kind::Settlement(stored::Settlement {
                    expired_told: expired,
                    ..key.settlement()
                }));
            }
            let dispatched = dispatch::dispatch(feed, key, subscription, serving);
            if !dispatched.passed_over.is_empty() {
                let acked = ranges(&dispatched.passed_over);
                self.owed
                    .changes
                    .push(Kind::Settlement(stored::Settlement { acked, ..key.settlement() }));
            }
            starved.extend(dispatched.starved);
        }
        // To wait in silence would look like an empty topic.
        for (id, fault) in starved {
            self.close(id, Ending::Dismissed);
            serving.outbox.end_consumer(id, fault);
        }
    }

    /// The feed that `member` of a group consumes from.
    fn key_for(
        &self,
        state: &State,
        group: GroupId,
        topic: TopicId,
        member: &str,
    ) -> Result<FeedKey, Refused> {
        let (_, subscriber, _) = queries::subscribed(state, group, topic)?;
        if self.resetting.contains_key(&(topic, group)) {
            return Err(was_reset());
        }
        if subscriber.rules.broadcasting && member.is_empty() {
            return Err(Cause::Invalid.because(format_args!(
                "group {:?} broadcasts, so only its members have positions",
                subscriber.name
            )));
        }
        Ok(FeedKey {
            topic,
            group,
            member: if subscriber.rules.broadcasting { member } else { "" }.into(),
        })
    }
}

impl Owed {
    fn note(&mut self, key: &FeedKey, losses: Losses, reason: &str) {
        // In parts, since one tick may end more leases than one record can name.
        self.changes.extend(losses.counted.chunks(MAX_CREDIT_MESSAGES as usize).map(|part| {
            Kind::Settlement(stored::Settlement { lost: ranges(part), ..key.settlement() })
        }));
        if !losses.begun.is_empty() {
            let charge = Charge {
                offsets: losses.begun.into(),
                verdict: Verdict::Lost,
                reason: reason.into(),
            };
            self.charges.push((key.clone(), charge));
        }
    }
}

fn keys_of(topic: TopicId, group: Option<GroupId>) -> impl RangeBounds<FeedKey> {
    let first_of = |topic, group| FeedKey {
        topic: TopicId(topic),
        group: GroupId(group),
        member: String::new(),
    };
    match group {
        Some(group) => first_of(topic.0, group.0)..first_of(topic.0, group.0.saturating_add(1)),
        None => first_of(topic.0, 0)..first_of(topic.0, u64::MAX),
    }
}

fn was_reset() -> Refused {
    Cause::Reset.because("the group has been reset")
}

fn ranges(offsets: &[Offsets]) -> Vec<stored::Range> {
    offsets.iter().map(|(queue, range)| stored::Range::new(*queue, range.clone())).collect()
}
