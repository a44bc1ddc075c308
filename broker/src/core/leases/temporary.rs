//! Temporary groups, each of which belongs to one consumer.
//!
//! They are logged, so that messages are routed to them and counted for them as for any group. The
//! nameservers never hear of them, and the next epoch ends them all.

use std::collections::BTreeMap;

use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::routing::{BindingError, MAX_TOPIC_WEIGHT, check_bindings, weight};
use apogeemq_protocol::wire::{Binding, Routing};
use apogeemq_protocol::{GroupId, TopicId};
use prost::Message;

use super::Leases;
use super::feed::FeedKey;
use crate::core::outbox::Outbox;
use crate::core::{Cause, ConsumerId, Open, Refused, Temporary, queries};
use crate::state::stored::change::Kind;
use crate::state::{State, is_temporary, stored};

const MAX_GROUPS: usize = 10_000;
/// Of all their records together.
const MAX_BYTES: usize = 4 << 20;
/// A failed message rests in place for a second, and is dropped after this many retries.
const MAX_RETRIES: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Temporaries {
    /// Each as it was last logged.
    groups: BTreeMap<GroupId, stored::Group>,
    bytes: usize,
    weight: usize,
    /// The consumers whose groups are not committed yet.
    arriving: BTreeMap<GroupId, (ConsumerId, Open)>,
}

impl Temporaries {
    fn put(&mut self, group: stored::Group) -> Result<Kind, Refused> {
        let earlier = self.groups.get(&GroupId(group.id));
        let weight = self.weight + weight_of(&group) - earlier.map_or(0, weight_of);
        if weight > MAX_TOPIC_WEIGHT {
            let (whose, limit) = ("the set's temporary", MAX_TOPIC_WEIGHT);
            return Err(Cause::OverLimit.because(BindingError::TooHeavy { whose, weight, limit }));
        }
        let bytes = self.bytes + group.encoded_len() - earlier.map_or(0, Message::encoded_len);
        if bytes > MAX_BYTES || earlier.is_none() && self.groups.len() >= MAX_GROUPS {
            return Err(Cause::OverLimit.because(format_args!(
                "the set is at its limit of {MAX_GROUPS} temporary consumers, or of {MAX_BYTES} bytes of their names, filters and bindings"
            )));
        }
        (self.bytes, self.weight) = (bytes, weight);
        self.groups.insert(GroupId(group.id), group.clone());
        Ok(Kind::Temporary(stored::Temporary { group: Some(group), ended: Vec::new() }))
    }
}

impl Leases {
    /// Returns the record that brings the group, upon whose commit the consumer opens.
    pub fn open_temporary(
        &mut self,
        state: &State,
        id: ConsumerId,
        open: Open,
        Temporary { tags, selector, bindings }: Temporary,
    ) -> Result<Kind, Refused> {
        self.check_room(id, &open)?;
        let topic = queries::topic(state, open.topic)?;
        if topic.rules.point_to_point {
            return Err(Cause::Conflict.because(format_args!(
                "topic {:?} is point-to-point, so only its one group may take its messages",
                topic.name
            )));
        }
        Filter::parse(&tags, &selector).map_err(|error| Cause::Invalid.because(error))?;
        let subscription = stored::Subscription {
            topic_id: open.topic.0,
            start_at_end: true,
            filter: Some(stored::Filter { tags, selector, oldest_version: 0 }),
            bindings: bindings.map(|it| checked(state, open.topic, &it)).transpose()?,
            ..Default::default()
        };
        let (max_retries, retry_delays_ms) = (Some(MAX_RETRIES), vec![1000]);
        let record = self.temporaries.put(stored::Group {
            id: open.group.0,
            name: "(temporary)".into(),
            subscriptions: vec![subscription],
            rules: Some(stored::Rules { max_retries, retry_delays_ms, ..Default::default() }),
            ..Default::default()
        })?;
        let key = FeedKey { topic: open.topic, group: open.group, member: String::new() };
        self.consumers.insert(id, key);
        self.temporaries.arriving.insert(open.group, (id, open));
        Ok(record)
    }

    /// Returns the record that gives a consumer's temporary group these bindings.
    pub fn rebind(
        &mut self,
        state: &State,
        id: ConsumerId,
        bindings: &[Binding],
    ) -> Result<Kind, Refused> {
        let mut group = self.temporaries.groups[&self.group_of(GroupId(0), id)?].clone();
        let subscription = &mut group.subscriptions[0];
        if subscription.bindings.is_none() {
            return Err(Cause::Conflict
                .because("the consumer was opened without bindings, and takes every message"));
        }
        subscription.bindings = Some(checked(state, TopicId(subscription.topic_id), bindings)?);
        self.temporaries.put(group)
    }

    /// The group that a client means: zero stands for its consumer's temporary one.
    pub fn group_of(&self, stated: GroupId, id: ConsumerId) -> Result<GroupId, Refused> {
        if stated != GroupId(0) {
            return Ok(stated);
        }
        let own = self.consumers.get(&id).map(|key| key.group).filter(|&group| is_temporary(group));
        own.ok_or_else(|| Cause::Reset.because("the temporary group has ended with its consumer"))
    }

    pub fn on_temporary(&mut self, state: &State, change: &stored::Temporary, outbox: &mut Outbox) {
        // A sweep may have made a feed since the consumer closed.
        let ended = std::collections::BTreeSet::from_iter(&change.ended);
        if !ended.is_empty() {
            self.feeds.retain(|key, _| !ended.contains(&key.group.0));
        }
        let arrived =
            change.group.as_ref().and_then(|it| self.temporaries.arriving.remove(&GroupId(it.id)));
        let Some((id, open)) = arrived else { return };
        self.consumers.remove(&id);
        let group = open.group;
        if let Err(cause) = self.open(state, id, open, outbox) {
            self.end_temporary(group);
            outbox.end_consumer(id, cause);
        }
    }

    pub(super) fn end_temporary(&mut self, group: GroupId) {
        self.temporaries.arriving.remove(&group);
        if let Some(ended) = self.temporaries.groups.remove(&group) {
            self.temporaries.bytes -= ended.encoded_len();
            self.temporaries.weight -= weight_of(&ended);
        }
        // A session may end thousands at once.
        match self.owed.changes.last_mut() {
            Some(Kind::Temporary(change)) => change.ended.push(group.0),
            _ => self
                .owed
                .changes
                .push(Kind::Temporary(stored::Temporary { group: None, ended: vec![group.0] })),
        }
    }
}

fn weight_of(group: &stored::Group) -> usize {
    let bindings = group.subscriptions.iter().flat_map(|subscription| &subscription.bindings);
    weight(&Vec::from_iter(bindings.flat_map(|bindings| bindings.decoded())))
}

fn checked(
    state: &State,
    topic: TopicId,
    bindings: &[Binding],
) -> Result<stored::Bindings, Refused> {
    let routing =
        Routing::try_from(queries::topic(state, topic)?.rules.routing).unwrap_or_default();
    check_bindings(bindings, routing).map_err(|error| Cause::Invalid.because(error))?;
    Ok(stored::Bindings::of(bindings))
}
