//! From the nameservers' catalog updates to the changes that a set logs.

use std::time::Duration;

use apogeemq_node::{Access, UserChanges};
use apogeemq_protocol::Epoch;
use apogeemq_protocol::limits::MessageLimits;
use apogeemq_protocol::retries::RetryPolicy;
use apogeemq_protocol::wire::{
    self, Broker, BrokerSet, CatalogUpdate, Filter, FlushMode, Group, Order, ReplicationMode,
    Sharing, Start, Subscription,
};
use prost::Message;

use super::directory::{Amendments, Directory};
use crate::Flush;
use crate::core::{Drain, Input, Member, Policy, View};
use crate::state::stored::{self, CatalogChange};

/// Gathers the pages of one catalog version.
#[derive(Debug, Default)]
pub(super) struct Pages {
    changes: Vec<CatalogChange>,
    /// Set while a whole catalog is being gathered.
    survivors: Option<stored::Survivors>,
    view: Option<View>,
    users: UserChanges,
    names: Amendments,
}

impl Pages {
    /// Returns the version once it is complete. Each page becomes a record. Users are not logged:
    /// they go to `access`, ahead of the version that requests wait for.
    pub fn add(
        &mut self,
        set: &str,
        access: &Access,
        directory: &Directory,
        update: CatalogUpdate,
    ) -> Option<Input> {
        if update.reset {
            *self = Self { survivors: Some(stored::Survivors::default()), ..Self::default() };
        }
        self.names.add(&update);
        self.users.is_whole |= update.reset;
        self.users.users.extend(update.users);
        self.users.removed.extend(update.removed_users);
        self.view = update
            .sets
            .into_iter()
            .find(|described| described.name == set)
            .map(view)
            .or(self.view.take());
        let topics = update.topics.into_iter().filter_map(|topic| {
            let queues = topic.shares.iter().find(|share| share.set == set)?.queues;
            let (id, group_id, entry) = (topic.id, topic.group_id, topic.encode_to_vec());
            let rules = topic.settings.map(topic_rules);
            Some(stored::Topic { id, name: topic.name, queues, group_id, entry, rules })
        });
        let groups = update.groups.into_iter().map(|group| {
            let subscriptions =
                group.subscriptions.iter().map(|subscription| stored::Subscription {
                    topic_id: subscription.topic_id,
                    start_at_end: subscription.start() == Start::Last,
                    filter: Some(filter(subscription)),
                    retry_queue: subscription.retry_queue,
                    open: subscription.start() == Start::Open,
                    bindings: subscription
                        .bound
                        .then(|| stored::Bindings::of(&subscription.bindings)),
                });
            stored::Group {
                id: group.id,
                subscriptions: subscriptions.collect(),
                rules: Some(rules(&group)),
                entry: group.encode_to_vec(),
                name: group.name,
                paused: group.paused,
            }
        });
        let change = CatalogChange {
            topics: topics.collect(),
            groups: groups.collect(),
            removed_topics: update.removed_topics,
            removed_groups: update.removed_groups,
            format_level: update.format_level,
            ..CatalogChange::default()
        };
        if let Some(survivors) = &mut self.survivors {
            survivors.topics.extend(change.topics.iter().map(|topic| topic.id));
            survivors.groups.extend(change.groups.iter().map(|group| group.id));
        }
        if change != CatalogChange::default() || self.survivors.is_some() {
            self.changes.push(change);
        }
        if update.more {
            return None;
        }

        let (Self { mut changes, survivors, view, users, names }, version) =
            (std::mem::take(self), update.catalog_version);
        access.follow(version, users);
        directory.follow(version, names);
        if let Some(last) = changes.last_mut() {
            (last.version, last.survivors) = (version, survivors);
        }
        Some(Input::Catalog { version, changes, view })
    }
}

fn filter(subscription: &Subscription) -> stored::Filter {
    let Filter { tags, selector } = subscription.filter.clone().unwrap_or_default();
    let oldest_version =
        subscription.filter_version.saturating_sub(subscription.previous_filter.is_some().into());
    stored::Filter { tags, selector, oldest_version }
}

fn topic_rules(settings: wire::TopicSettings) -> stored::TopicRules {
    stored::TopicRules {
        ttl_ms: settings.ttl_ms,
        retention_ms: settings.retention_ms,
        retention_bytes: settings.retention_bytes,
        keep_until_taken: settings.keep_until_taken || settings.point_to_point,
        point_to_point: settings.point_to_point,
        routing: settings.routing,
        auto_delete: settings.auto_delete,
    }
}

fn rules(group: &Group) -> stored::Rules {
    let settings = group.settings.clone().unwrap_or_default();
    let RetryPolicy { max_retries, delays } = RetryPolicy::of(&settings);
    let order = match settings.order() {
        Order::None => stored::Order::None,
        Order::Queue => stored::Order::Queue,
        Order::Key => stored::Order::Key,
    };
    stored::Rules {
        broadcasting: settings.sharing() == Sharing::Broadcasting,
        order: order.into(),
        max_retries,
        retry_delays_ms: delays.iter().map(|delay| delay.as_millis() as u64).collect(),
        consume_timeout_ms: settings.consume_timeout_ms,
        retry_topic_id: group.retry_topic_id,
        dead_topic_id: group.dead_topic_id,
        exclusive: settings.exclusive,
        auto_delete: settings.auto_delete,
    }
}

fn view(set: BrokerSet) -> View {
    let drain = match set.drain() {
        wire::Drain::Off => Drain::Off,
        wire::Drain::Unkeyed => Drain::Unkeyed,
        wire::Drain::All => Drain::All,
    };
    let levels = set.settings.iter().flat_map(|settings| &settings.delay_levels_ms);
    let delay_levels = levels.copied().map(Duration::from_millis).collect();
    let members = set.brokers.into_iter().map(|broker| {
        let Broker { id, address, alive, in_sync, incarnation, suspect } = broker;
        Member { id, address, incarnation, alive, in_sync, suspect }
    });
    let bytes = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
    let policy = set.settings.map(|settings| Policy {
        flush: if settings.flush() == FlushMode::Sync { Flush::Sync } else { Flush::Async },
        wait_for_slaves: settings.replication() == ReplicationMode::Sync,
        min_in_sync: settings.min_in_sync as usize,
        auto_failover: settings.auto_failover,
        limits: MessageLimits {
            max_body_bytes: bytes(settings.max_body_bytes),
            max_attribute_bytes: bytes(settings.max_attribute_bytes),
        },
    });
    View {
        revision: set.revision,
        epoch: Epoch(set.epoch),
        lossy_epoch: Epoch(set.lossy_epoch),
        master: set.master,
        members: members.collect(),
        policy,
        delay_levels,
        drain,
    }
}
