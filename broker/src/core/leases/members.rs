//! Consumers coming and going, and the members that a broadcasting group remembers.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::time::Duration;

use apogeemq_protocol::limits::{MAX_CREDIT_MESSAGES, MAX_MEMBER_BYTES};
use apogeemq_protocol::{QueueId, TopicId};
use tokio::time::Instant;

use super::Leases;
use super::feed::{Feed, FeedKey, Member};
use crate::core::outbox::Outbox;
use crate::core::{Amount, Cause, ConsumerId, Open, Refused, SessionId, queries};
use crate::state::stored::change::Kind;
use crate::state::{Position, State, is_temporary, stored};

const MAX_CONSUMERS_PER_SESSION: usize = 16_384;
const MAX_BROADCAST_MEMBERS: usize = 10_000;
/// How long a member that is not durable may take to reconnect.
const PASSING_ABSENCE: Duration = Duration::from_secs(5 * 60);
const ABSENCE_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Why a consumer ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::core) enum Ending {
    /// It asked to.
    Closed,
    /// The broker or its SDK ends it, and it may be back.
    Dismissed,
    /// It went away without a word.
    Lost,
}

impl Leases {
    /// Returns the record that must be committed before the consumer is told, if one must.
    pub fn open(
        &mut self,
        state: &State,
        id: ConsumerId,
        open: Open,
        outbox: &mut Outbox,
    ) -> Result<Option<Kind>, Refused> {
        self.check_room(id, &open)?;
        let Open {
            joined,
            group,
            topic,
            member: name,
            credit,
            filter_version,
            durable,
            start_at_end,
            ..
        } = open;
        let key = self.key_for(state, group, topic, &name)?;
        let (_, _, subscription) = queries::subscribed(state, group, topic)?;
        let known = subscription.position_of(&key.member);
        if known.is_none() && subscription.members.len() >= MAX_BROADCAST_MEMBERS {
            return Err(Cause::OverLimit.because(format_args!(
                "the group has {MAX_BROADCAST_MEMBERS} members for this topic, which is the limit"
            )));
        }
        // Also for a known member, in case a record that forgets it is on its way.
        let floors = (!key.member.is_empty()).then(|| match known {
            Some(known) => floors_of(state, topic, known),
            None => state.starting_floors(topic, start_at_end),
        });
        let feed = match self.feeds.entry(key.clone()) {
            Entry::Occupied(feed) => feed.into_mut(),
            Entry::Vacant(place) => {
                let queues =
                    state.progress_from(topic, floors.as_deref().unwrap_or_default()).collect();
                let new = Position { queues, ..Position::default() };
                place.insert(Feed::new(state, &key, known.unwrap_or(&new), self.timeout)?)
            }
        };
        let member =
            Member { name, joined, credit, held: Amount::default(), filter_version, durable };
        feed.check_agreement(&member)?;
        let earlier =
            feed.members.iter().find(|(_, other)| other.name == member.name).map(|(id, _)| *id);
        let is_later = |it: ConsumerId| (feed.members[&it].joined, it.1) > (joined, id.1);
        if joined.is_some() && earlier.is_some_and(is_later) {
            return Err(Cause::Unavailable.because("a later consumer has the same member name"));
        }
        feed.admit(id, member);
        self.consumers.insert(id, key.clone());
        if let Some(earlier) = earlier {
            self.close(earlier, Ending::Lost);
            outbox.end_consumer(
                earlier,
                Cause::Conflict.because("another consumer has opened under the same member name"),
            );
        }
        Ok(floors.map(|floors| {
            Kind::Membership(stored::Membership { durable, floors, ..membership(key) })
        }))
    }

    /// Takes back what a consumer holds, and returns its topic if it was open.
    pub fn close(&mut self, id: ConsumerId, ending: Ending) -> Option<TopicId> {
        let key = self.consumers.remove(&id)?;
        if is_temporary(key.group) {
            self.feeds.remove(&key);
            self.end_temporary(key.group);
            return Some(key.topic);
        }
        let (topic, feed) = (key.topic, self.feeds.get_mut(&key)?);
        let losses = feed.take_back(ending != Ending::Lost, |lease| lease.holder == id);
        self.owed.note(&key, losses, "its consumer went away while at work on it");
        if ending == Ending::Dismissed {
            // It may still be at work, so the next master has to wait for it.
            let seats = feed.tables.iter_mut().map(|table| &mut table.seat);
            seats
                .filter(|seat| seat.wanted == Some(id))
                .for_each(|seat| seat.accounted_for = false);
        }
        feed.note_departure(id, ending);
        let member = feed.dismiss(id)?;
        if feed.broadcasting && ending == Ending::Closed && !member.durable {
            self.forget(key);
        }
        Some(topic)
    }

    pub fn end_session(
        &mut self,
        session: SessionId,
        ending: Ending,
        stirred: &mut BTreeSet<TopicId>,
    ) {
        for id in self.consumers_of(session).collect::<Vec<_>>() {
            stirred.extend(self.close(id, ending));
        }
    }

    /// Forgets the broadcasting members that have been away for too long.
    pub fn forget_absent(&mut self, state: &State, now: Instant) {
        if now < self.absences.1 {
            return;
        }
        let (earlier, _) = std::mem::replace(
            &mut self.absences,
            (Default::default(), now + ABSENCE_CHECK_INTERVAL),
        );
        for (&group, subscriber) in &state.groups {
            for (&topic, subscription) in &subscriber.subscriptions {
                for (member, position) in &subscription.members {
                    let key = FeedKey { topic, group, member: member.clone() };
                    if self.feeds.get(&key).is_some_and(|feed| !feed.members.is_empty()) {
                        continue;
                    }
                    let since = earlier.get(&key).copied().unwrap_or(now);
                    let limit = if position.durable {
                        self.retention.max(PASSING_ABSENCE)
                    } else {
                        PASSING_ABSENCE
                    };
                    if now - since >= limit {
                        self.forget(key);
                    } else {
                        self.absences.0.insert(key, since);
                    }
                }
            }
        }
    }

    fn forget(&mut self, key: FeedKey) {
        self.feeds.remove(&key);
        self.owed
            .changes
            .push(Kind::Membership(stored::Membership { forgotten: true, ..membership(key) }));
    }

    pub(super) fn check_room(&self, id: ConsumerId, open: &Open) -> Result<(), Refused> {
        if open.credit.is_spent() || self.consumers.contains_key(&id) {
            return Err(
                Cause::Invalid.because("a consumer needs an unused id, and credit above zero")
            );
        }
        let (messages, consumers) = (open.credit.messages, self.consumers_of(id.0).count() + 1);
        if !(1..=MAX_MEMBER_BYTES).contains(&open.member.len()) {
            return Err(Cause::Invalid.because(format_args!(
                "the member's name has {} bytes but must have 1 to {MAX_MEMBER_BYTES}",
                open.member.len()
            )));
        }
        if messages > MAX_CREDIT_MESSAGES {
            return Err(Cause::OverLimit.because(format_args!(
                "the consumer asks to hold {messages} messages but the limit is {MAX_CREDIT_MESSAGES}"
            )));
        }
        if consumers > MAX_CONSUMERS_PER_SESSION {
            return Err(Cause::OverLimit.because(format_args!(
                "this would make {consumers} consumers on one connection but the limit is {MAX_CONSUMERS_PER_SESSION}"
            )));
        }
        Ok(())
    }

    fn consumers_of(&self, session: SessionId) -> impl Iterator<Item = ConsumerId> {
        self.consumers
            .range(ConsumerId(session, 0)..=ConsumerId(session, u64::MAX))
            .map(|(id, _)| *id)
    }
}

fn floors_of(state: &State, topic: TopicId, position: &Position) -> Vec<stored::Floor> {
    let floors = position.queues.iter().map(|(&number, progress)| {
        let end = state.queue(QueueId { topic, number }).map(|it| it.end).unwrap_or_default();
        stored::Floor { queue: number, offset: progress.floor(end).0 }
    });
    floors.collect()
}

fn membership(FeedKey { topic, group, member }: FeedKey) -> stored::Membership {
    stored::Membership { group_id: group.0, topic_id: topic.0, member, ..Default::default() }
}
