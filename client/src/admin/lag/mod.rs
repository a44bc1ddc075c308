//! How far groups are behind.

mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request};
use futures_util::future::join_all;
use tokio::time::Instant;

pub use self::report::{
    HeldMessage, Lag, MemberInfo, QueueLag, QueuePlace, StuckMessage, SubscriptionLag,
};
use super::{
    Admin, Survey, Unreachable, ask_master, is_not_master, not_subscribed, sort_out, unknown_group,
};
use crate::{Error, Filter};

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

        match (group, topic) {
            (Some(group), _) if groups.is_empty() => return Err(unknown_group(group)),
            (_, Some(topic)) if topics.is_empty() => return Err(Error::unknown_topic(topic)),
            (Some(group), Some(topic)) if sets.is_empty() => {
                return Err(not_subscribed(group, topic));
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

        let subscriptions = groups.values().flat_map(|group| {
            group.subscriptions.iter().filter_map(|subscription| {
                let topic = topics.get(&subscription.topic_id)?;
                Some(((group.id, topic.id), blank(group, subscription, topic, &unreachable)))
            })
        });
        let mut lag = add_up(subscriptions.collect(), answers, unreachable);
        let is_exclusive = |group: &&&wire::Group| group.settings.iter().any(|it| it.exclusive);
        let exclusive: BTreeSet<_> =
            groups.values().filter(is_exclusive).map(|it| &it.name).collect();
        for row in lag.subscriptions.iter_mut().filter(|row| exclusive.contains(&row.group)) {
            let owner = row.members.iter().find(|member| !member.queues.is_empty());
            row.active_member = owner.map(|member| member.name.clone());
        }
        Ok(lag)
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

/// A subscription's lag before any set's answer is added to it.
fn blank(
    group: &wire::Group,
    subscription: &wire::Subscription,
    topic: &wire::Topic,
    unreachable: &[Unreachable],
) -> SubscriptionLag {
    let filter = Filter::from_wire(subscription.filter.clone().unwrap_or_default());
    let is_missing =
        |share: &wire::TopicShare| unreachable.iter().any(|set| set.broker == share.set);
    SubscriptionLag {
        group: group.name.clone(),
        topic: topic.name.clone(),
        is_upper_bound: !filter.takes_all().unwrap_or(false),
        is_partial: topic.shares.iter().any(is_missing),
        ..SubscriptionLag::default()
    }
}

/// `subscriptions` are keyed by the ids of their groups and topics. A row that matches none is for
/// something that was created after they were listed.
fn add_up(
    mut subscriptions: BTreeMap<(u64, u64), SubscriptionLag>,
    answers: Vec<(Arc<str>, wire::Lag)>,
    unreachable: Vec<Unreachable>,
) -> Lag {
    let (mut queues, mut reported) = (Vec::new(), BTreeSet::new());
    for (set, answer) in answers {
        for row in answer.queues {
            let Some(sum) = subscriptions.get_mut(&(row.group_id, row.topic_id)) else { continue };
            let queue = QueueLag {
                group: sum.group.clone(),
                topic: sum.topic.clone(),
                broker: set.to_string(),
                queue: row.queue,
                floor: row.floor,
                end: row.end,
                waiting: row.waiting,
                is_upper_bound: sum.is_upper_bound,
                in_flight: row.in_flight,
                expired: row.expired,
                oldest_age: row.oldest_age_ms.map(Duration::from_millis),
            };
            sum.add_queue(&queue);
            queues.push(queue);
            reported.insert((row.group_id, row.topic_id));
        }
        for row in answer.subscriptions {
            if let Some(sum) = subscriptions.get_mut(&(row.group_id, row.topic_id)) {
                sum.add_set(&set, row);
            }
        }
    }
    // Of the others nothing is known, and they would show as zero.
    subscriptions.retain(|ids, _| reported.contains(ids));
    let mut subscriptions: Vec<_> = subscriptions.into_values().collect();
    subscriptions.sort_by(|a, b| (&a.group, &a.topic).cmp(&(&b.group, &b.topic)));
    queues.sort();
    Lag { subscriptions, queues, unreachable }
}

/// Whether the nameservers would replace the set's master by themselves.
fn has_successor(set: &wire::BrokerSet) -> bool {
    set.settings.as_ref().is_some_and(|settings| settings.auto_failover)
        && set.brokers.iter().any(|b| b.alive && b.in_sync && Some(b.id) != set.master)
}
