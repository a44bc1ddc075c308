//! How far groups are behind.

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Admin, Survey, Unreachable, ask_master, is_not_master, sort_out};
use crate::{Error, Filter, RefusalCode};

/// What groups have not acked yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lag {
    /// The queues of the sets that answered, by group, topic, set and queue.
    pub queues: Vec<QueueLag>,
    /// The sets that did not. Their lag is unknown, not zero.
    pub unreachable: Vec<Unreachable>,
}

/// One group's lag in one queue.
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
}

impl Lag {
    /// The messages that are waiting or in flight, or `None` if a set is out of reach.
    pub fn total(&self) -> Option<u64> {
        self.unreachable.is_empty().then(|| self.queues.iter().map(QueueLag::total).sum())
    }
}

impl QueueLag {
    /// The messages that are waiting or in flight.
    pub fn total(&self) -> u64 {
        self.waiting + self.in_flight
    }
}

impl Admin {
    /// The lag of one group or all, on one topic or all.
    ///
    /// A group or topic that does not exist is an error, and so is a group that does not subscribe
    /// to the topic named with it. A set that is changing its master is given 3 seconds.
    pub async fn lag(&self, group: Option<&str>, topic: Option<&str>) -> Result<Lag, Error> {
        group.map_or(Ok(()), |name| NameKind::Group.check(name))?;
        topic.map_or(Ok(()), |name| NameKind::Topic.check(name))?;
        let deadline = self.deadline();
        let groups = self.list_groups(deadline).await?;
        let topics = self.list_topics(deadline).await?;

        let groups = groups.iter().filter(|g| group.is_none_or(|name| name == g.name));
        let groups: BTreeMap<_, _> = groups.map(|group| (group.id, group)).collect();
        let topics = topics.iter().filter(|t| topic.is_none_or(|name| name == t.name));
        let topics: BTreeMap<_, _> = topics.map(|topic| (topic.id, topic)).collect();
        let subscriptions = groups.values().flat_map(|group| &group.subscriptions);
        let shares = subscriptions.filter_map(|s| topics.get(&s.topic_id)).flat_map(|t| &t.shares);
        let sets: BTreeSet<_> = shares.map(|share| share.set.as_str()).collect();

        let unknown_group =
            |reason| Err(Error::Refused { code: RefusalCode::UnknownGroup, reason });
        match (group, topic) {
            (Some(group), _) if groups.is_empty() => {
                return unknown_group(format!("there is no group {group:?}"));
            }
            (_, Some(topic)) if topics.is_empty() => return Err(Error::unknown_topic(topic)),
            (Some(group), Some(topic)) if sets.is_empty() => {
                return unknown_group(format!(
                    "the group {group:?} does not subscribe to {topic:?}"
                ));
            }
            _ => {}
        }

        let request = request::Kind::GetLag(wire::GetLag {
            group_id: group.and(groups.keys().next()).map_or(0, |id| *id),
            topic_id: topic.and(topics.keys().next()).map_or(0, |id| *id),
        });
        let attempt = || self.ask_masters(&sets, &request, deadline);
        let is_worth_waiting = |result: &Result<_, _>| matches!(result, Ok((_, true)));
        let ((answers, unreachable), _) =
            self.await_master(deadline, attempt, is_worth_waiting).await?;

        let filtered = groups.values().flat_map(|group| {
            let has_filter = |s: &&wire::Subscription| {
                s.filter
                    .clone()
                    .is_some_and(|filter| !Filter::from_wire(filter).takes_all().unwrap_or(false))
            };
            group.subscriptions.iter().filter(has_filter).map(|s| (group.id, s.topic_id))
        });
        let filtered: BTreeSet<_> = filtered.collect();
        let rows =
            answers.iter().flat_map(|(set, lag)| lag.queues.iter().map(move |row| (set, row)));
        // A row without a name is for something that was created after the lists were read.
        let named = rows.filter_map(|(set, row)| {
            Some(QueueLag {
                group: groups.get(&row.group_id)?.name.clone(),
                topic: topics.get(&row.topic_id)?.name.clone(),
                broker: set.to_string(),
                queue: row.queue,
                floor: row.floor,
                end: row.end,
                waiting: row.waiting,
                is_upper_bound: filtered.contains(&(row.group_id, row.topic_id)),
                in_flight: row.in_flight,
                expired: row.expired,
            })
        });
        let mut queues: Vec<_> = named.collect();
        queues.sort();
        Ok(Lag { queues, unreachable })
    }

    /// Asks the present masters of `sets`. Also returns whether one of them is being replaced.
    async fn ask_masters(
        &self,
        sets: &BTreeSet<&str>,
        request: &request::Kind,
        deadline: Instant,
    ) -> Result<(Survey<wire::Lag>, bool), Error> {
        let cluster = self.get_cluster(deadline).await?;
        let (masters, version) = (&self.client.core.routes.masters, cluster.catalog_version);
        let set_named = |name: &str| cluster.sets.iter().find(|set| set.name == name);
        let asked = sets.iter().map(|&name| {
            let unlisted = wire::BrokerSet { name: name.into(), ..Default::default() };
            let share = masters.learn(set_named(name).unwrap_or(&unlisted), 0, version);
            async move { (share.set.clone(), ask_master(&share, version, request, deadline).await) }
        });
        let (answers, unreachable) = sort_out(join_all(asked).await)?;
        let is_changing = unreachable.iter().any(|Unreachable { broker, cause }| {
            // The link may have been left on a master that was replaced since its last use.
            let was_replaced = |set: &wire::BrokerSet| {
                set.brokers.len() > 1 && matches!(cause, Error::ConnectionLost { .. })
            };
            is_not_master(cause)
                || set_named(broker).is_some_and(|set| has_successor(set) || was_replaced(set))
        });
        Ok(((answers, unreachable), is_changing))
    }
}

/// Whether the nameservers would replace the set's master by themselves.
fn has_successor(set: &wire::BrokerSet) -> bool {
    set.settings.as_ref().is_some_and(|settings| settings.auto_failover)
        && set.brokers.iter().any(|b| b.alive && b.in_sync && Some(b.id) != set.master)
}
