//! The topics and groups of a run.

use std::collections::BTreeSet;
use std::time::Duration;

use apogeemq_client::admin::{GroupOptions, TopicOptions};
use apogeemq_client::{Binding, Client, ConsumerBuilder, Error, Order, Sharing};

use super::LEASE;
use crate::{Event, History, Name, Party};

/// The topic that most groups consume.
pub const ORDERS: &str = "orders";
pub(super) const ACCOUNTS: &str = "accounts";
pub(super) const JOBS: &str = "jobs";
pub(super) const INBOUND: &str = "inbound";
pub(super) const OUTBOUND: &str = "outbound";
/// Nobody has to finish these two, so they keep nothing back from retention.
pub(super) const LOGS: &str = "logs";
pub(super) const QUOTES: &str = "quotes";
pub(super) const BILLING: &str = "billing";
/// The group and party of [`Feature::Guests`].
pub const GUESTS: &str = "guests";

/// What the services of a run do.
#[derive(Clone, Debug)]
pub struct Plan {
    /// How many there are.
    pub services: usize,
    /// The average pause between two sends of one producer.
    pub pace: Duration,
    /// Whether retention passes during the run, so that topics have to keep what is not taken.
    pub short_retention: bool,
    /// What they use besides plain sends of each guarantee, acks, retries and dead letters.
    pub features: BTreeSet<Feature>,
}

/// A part of the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// Order keys, and a group that is ordered by them.
    OrderByKey,
    /// Order keys, and a group that is ordered by queue.
    OrderByQueue,
    /// Delays, some of them cancelled.
    Timers,
    /// Half messages, some of them left to the check-back.
    Transactions,
    /// Consuming and sending in transacted sessions.
    Sessions,
    /// An exclusive group on a point-to-point topic.
    Exclusive,
    /// Priorities, times to live and non-persistent messages.
    Terms,
    /// A bound group, and one with a selector.
    Routing,
    /// A broadcasting group.
    Broadcast,
    /// A group that reads with a cursor.
    Cursor,
    /// Request and reply.
    Requests,
    /// Large messages under a topic's own retention, a browsing reader and a temporary consumer.
    Bulk,
    /// Switching masters, draining sets, growing, pausing, replaying, and scratch topics.
    Operator,
    /// A group on [`ORDERS`] whose members the caller provides, and whose events it records.
    Guests,
}

impl Feature {
    /// Every one that needs nothing of the caller.
    pub const ALL: [Self; 13] = [
        Self::OrderByKey,
        Self::OrderByQueue,
        Self::Timers,
        Self::Transactions,
        Self::Sessions,
        Self::Exclusive,
        Self::Terms,
        Self::Routing,
        Self::Broadcast,
        Self::Cursor,
        Self::Requests,
        Self::Bulk,
        Self::Operator,
    ];
}

impl Plan {
    pub(super) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Group {
    pub name: &'static str,
    pub topic: &'static str,
    pub style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Shared,
    Ordered(Order),
    Exclusive,
    /// To this tag.
    Bound(&'static str),
    Selecting(&'static str),
    Broadcast,
    Cursor,
    Session,
    Guests,
}

pub(super) fn groups(plan: &Plan) -> impl Iterator<Item = Group> {
    use Feature as F;
    let all = [
        (None, BILLING, ORDERS, Style::Shared),
        (Some(F::OrderByKey), "ledger", ACCOUNTS, Style::Ordered(Order::Key)),
        (Some(F::OrderByQueue), "journal", ACCOUNTS, Style::Ordered(Order::Queue)),
        (Some(F::Sessions), "forwarder", INBOUND, Style::Session),
        (Some(F::Sessions), "sink", OUTBOUND, Style::Shared),
        (Some(F::Exclusive), "worker", JOBS, Style::Exclusive),
        (Some(F::Routing), "pager", ORDERS, Style::Bound("red")),
        (Some(F::Routing), "sampler", ORDERS, Style::Selecting("blue")),
        (Some(F::Broadcast), "caches", ORDERS, Style::Broadcast),
        (Some(F::Cursor), "archive", ORDERS, Style::Cursor),
        (Some(F::Guests), GUESTS, ORDERS, Style::Guests),
    ];
    let chosen = all.into_iter().filter(|(feature, ..)| feature.is_none_or(|it| plan.has(it)));
    chosen.map(|(_, name, topic, style)| Group { name, topic, style })
}

pub(super) fn member(service: usize) -> Name {
    format!("service-{service}").into()
}

impl Group {
    /// The party for which a service consumes.
    pub fn party(self, service: usize) -> Party {
        let name = match self.style {
            Style::Broadcast => format!("{}/{}", self.name, member(service)).into(),
            _ => self.name.into(),
        };
        let tag = match self.style {
            Style::Bound(tag) | Style::Selecting(tag) => Some(tag),
            _ => None,
        };
        let is_ordered = matches!(self.style, Style::Ordered(_));
        Party {
            name,
            topic: self.topic,
            tag,
            is_ordered,
            is_exclusive: self.style == Style::Exclusive,
        }
    }

    /// A service for each of its parties.
    pub fn services(self, plan: &Plan) -> std::ops::Range<usize> {
        0..if self.style == Style::Broadcast { plan.services } else { 1 }
    }

    pub fn consumer(self, client: &Client, member: &str) -> ConsumerBuilder {
        let consumer = client.consumer(self.name).topic(self.topic);
        match self.style {
            Style::Selecting(tag) => consumer.selector(format!("colour = '{tag}'")),
            Style::Broadcast => consumer.member(member),
            _ => consumer,
        }
    }

    fn options(self) -> GroupOptions {
        let delays = [100, 1000, 3000].map(Duration::from_millis);
        let options = GroupOptions::new().consume_timeout(LEASE).retry_delays(delays);
        // So that only a rejection or a time to live makes a dead letter.
        let options = options.max_retries(10_000);
        match self.style {
            Style::Ordered(order) => options.order(order),
            Style::Exclusive => options.exclusive(true),
            Style::Broadcast => options.sharing(Sharing::Broadcasting),
            _ => options,
        }
    }
}

pub(super) async fn declare(plan: &Plan, client: &Client, history: &History) -> Result<(), Error> {
    let (admin, plain) = (client.admin(), TopicOptions::new().queues(2));
    let first_set = admin.cluster().await?.sets.into_iter().take(1).map(|set| set.name);
    let kept = plain.clone().keep_until_taken(plan.short_retention);
    let jobs = kept.clone().sets(first_set).point_to_point(plan.short_retention);
    for topic in BTreeSet::from_iter(groups(plan).map(|group| group.topic)) {
        admin.create_topic_with(topic, if topic == JOBS { &jobs } else { &kept }).await?;
    }
    admin.create_topic_with(LOGS, &plain.clone().retention_size(32 << 10)).await?;
    admin.create_topic_with(QUOTES, &plain).await?;

    for group in groups(plan) {
        admin.create_group_with(group.name, &group.options()).await?;
        if let Style::Bound(tag) = group.style {
            admin.bind(group.name, group.topic, [Binding::direct(tag)]).await?;
        }
        for service in group.services(plan) {
            group.consumer(client, &member(service)).subscribe().await?.close().await?;
            history.record(Event::Subscribed(group.party(service)));
        }
    }
    Ok(())
}
