//! A group's `%RETRY%` and `%DLQ%` topics.
//!
//! A broker moves a failed message in one record of its own log. So both topics have a queue for
//! each subscription that the group has ever had, on every set of every topic that it subscribes to.
//! The subscribed topic may be another group's `%DLQ%` topic, so a new set spreads along chains of
//! groups, and those may form a ring. Only the removal of a set takes queues away.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::names::{DEAD_PREFIX, HALF_TOPIC, NameKind, RETRY_PREFIX};
use apogeemq_protocol::wire::{Group, Refusal, Topic, TopicShare};
use prost::Message;

use super::{Catalog, Change, Plan, check_name, invalid, over_limit};

const PREFIXES: [&str; 2] = [RETRY_PREFIX, DEAD_PREFIX];

/// The group for which the name of this topic is reserved.
pub(super) fn owner_of(topic: &str) -> Option<&str> {
    PREFIXES.iter().find_map(|prefix| topic.strip_prefix(prefix))
}

/// Refuses a name that no topic can have.
pub(super) fn check_topic_name(name: &str) -> Result<(), Refusal> {
    if name == HALF_TOPIC {
        return Err(invalid(format_args!(
            "the name {HALF_TOPIC} is reserved: half messages are kept with their own topics, and \
             `apogee txn list` shows them"
        )));
    }
    check_name(NameKind::Topic, name)
}

/// Checks the name of a topic that is to be created, grown or deleted by request.
pub(super) fn check_own_topic(name: &str, done: &str) -> Result<(), Refusal> {
    check_topic_name(name)?;
    owner_of(name).map_or(Ok(()), |group| {
        Err(invalid(format_args!(
            "topic {name:?} cannot be {done}: names that begin with {RETRY_PREFIX} or \
             {DEAD_PREFIX} are reserved, and this one comes, grows and goes with group {group:?}"
        )))
    })
}

pub(super) fn check_subscriber(group: &str, topic: &str) -> Result<(), Refusal> {
    check_name(NameKind::Topic, topic)?;
    if let Some(owner) = topic.strip_prefix(RETRY_PREFIX) {
        return Err(invalid(format_args!(
            "no group may subscribe to {topic:?}; group {owner:?} gets its retries along with the \
             topics that they came from"
        )));
    }
    if topic.strip_prefix(DEAD_PREFIX) == Some(group) {
        return Err(invalid(format_args!(
            "group {group:?} may not subscribe to its own dead letters; use another group, or \
             `apogee dlq replay`"
        )));
    }
    Ok(())
}

impl Catalog {
    /// The two topics of a group that has subscribed.
    pub(super) fn topics_of(&self, group: &str) -> impl Iterator<Item = &Arc<Topic>> {
        PREFIXES.iter().filter_map(move |prefix| self.topics.get(&format!("{prefix}{group}")))
    }

    /// Makes room for a subscription of `group` to `topic`. Either of those may be new.
    pub(super) fn add_retry_queue(&self, group: &mut Group, topic: &Topic) -> Plan {
        if group.retry_queues >= MAX_QUEUES_PER_SET {
            return Err(over_limit(format_args!(
                "group {:?} has made {MAX_QUEUES_PER_SET} subscriptions, which is the limit, and \
                 those to deleted topics count; use another group",
                group.name
            )));
        }
        if group.retry_queues == 0 {
            let last_id = self.last_id.max(topic.id).max(group.id);
            (group.retry_topic_id, group.dead_topic_id) = (last_id + 1, last_id + 2);
        }
        group.retry_queues += 1;
        self.spread(vec![group], topic)
    }

    /// Gives the groups that subscribe to `topic` queues on each of its sets.
    pub(super) fn follow_topic(&self, topic: &Topic) -> Plan {
        self.spread(self.subscribers(topic.id).collect(), topic)
    }

    /// Puts the topics of `groups`, and of all who take their dead letters, on the sets of `source`.
    ///
    /// Each already has the sets of what it subscribes to, so only those of `source` can be missing.
    /// One visit therefore finishes a group, and a ring ends.
    fn spread<'a>(&'a self, mut groups: Vec<&'a Group>, source: &Topic) -> Plan {
        let (mut changed, mut bytes) = (BTreeMap::new(), 0);
        while let Some(group) = groups.pop() {
            let ids = [group.retry_topic_id, group.dead_topic_id];
            for (prefix, id) in PREFIXES.into_iter().zip(ids) {
                if changed.contains_key(&id) {
                    continue;
                }
                let name = format!("{prefix}{}", group.name);
                let old = self.topic(&name);
                let old_shares = old.map_or(&[][..], |old| &old.shares);
                let shares = widen(old_shares, source, group.retry_queues);
                if shares.len() > old_shares.len() {
                    groups.extend(self.subscribers(id));
                }
                let new = Topic {
                    id,
                    name,
                    shares,
                    group_id: group.id,
                    key_gaps: Vec::new(),
                    settings: None,
                    tenancy: None,
                };
                if old != Some(&new) {
                    // Many groups times many sets could outgrow the limit in this one command.
                    bytes += new.encoded_len().saturating_sub(old.map_or(0, Message::encoded_len));
                    self.check_bytes(bytes)?;
                    changed.insert(id, Change::Topic(new.into()));
                }
            }
        }
        Ok(changed.into_values().collect())
    }
}

/// `queues` on each set of `shares`, and then on those that only `source` has.
fn widen(shares: &[TopicShare], source: &Topic, queues: u32) -> Vec<TopicShare> {
    let added = source.shares.iter().filter(|new| shares.iter().all(|old| old.set != new.set));
    let sets = shares.iter().chain(added).map(|share| share.set.clone());
    sets.map(|set| TopicShare { set, queues, ..TopicShare::default() }).collect()
}
