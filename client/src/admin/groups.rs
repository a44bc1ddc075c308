//! Consumer groups.

use std::collections::BTreeMap;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request};
use tokio::time::Instant;

use super::{Admin, GroupOptions, GroupSettings, unknown_group};
use crate::{Binding, Error, Filter, RefusalCode};

/// A consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// Whether its consumers are delivered nothing.
    pub paused: bool,
    /// How it shares, orders and retries messages.
    pub settings: GroupSettings,
    /// The topics that it subscribes to.
    pub subscriptions: Vec<SubscriptionInfo>,
}

/// A group's subscription to one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionInfo {
    /// The name of the topic.
    pub topic: String,
    /// Which of its messages the group takes.
    pub filter: Filter,
    /// Starts at 1, and rises with each change of the filter.
    pub filter_version: u64,
    /// During a rolling change: the filter before, which members may still state.
    pub previous_filter: Option<Filter>,
    /// What routes messages to the group. `None` if it subscribes to the whole topic.
    pub bindings: Option<Vec<Binding>>,
}

/// What becomes of the members that state the filter which is being replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rollout {
    /// They are ended with an error.
    AtOnce,
    /// They stay, and get what the new filter takes, until it is set again [`Rollout::AtOnce`].
    Rolling,
}

impl Admin {
    /// Creates a group with the default settings, unless it exists.
    pub async fn create_group(&self, name: &str) -> Result<(), Error> {
        self.create_group_with(name, &GroupOptions::new()).await
    }

    /// Creates a group. Repeating it is harmless; other settings are a [`RefusalCode::Conflict`].
    pub async fn create_group_with(&self, name: &str, options: &GroupOptions) -> Result<(), Error> {
        NameKind::Group.check(name)?;
        let create = wire::CreateGroup { name: name.into(), settings: options.to_settings() };
        let create = request::Kind::CreateGroup(create);
        self.nameservers().ask::<wire::Done>(create, self.deadline()).await.map(drop)
    }

    /// Creates a group under a name that the nameservers make, which begins with `gen-`.
    pub async fn create_unnamed_group(&self, options: &GroupOptions) -> Result<String, Error> {
        let (token, settings) = (self.client.core.context.random(), options.to_settings());
        let create =
            request::Kind::CreateUnnamedGroup(wire::CreateUnnamedGroup { token, settings });
        let mut made: wire::Groups = self.nameservers().ask(create, self.deadline()).await?;
        self.nameservers().saw_version(made.catalog_version);
        let nameless = || Error::Protocol("the answer names no group".into());
        made.groups.pop().map(|group| group.name).ok_or_else(nameless)
    }

    /// Changes the settings that `options` state. Retries that are already scheduled keep their times.
    pub async fn update_group(&self, name: &str, options: &GroupOptions) -> Result<(), Error> {
        self.change_group(name, request::Kind::UpdateGroup(options.to_update(name))).await
    }

    /// Deletes a group with its positions, retries and dead letters, and ends its consumers.
    pub async fn delete_group(&self, name: &str) -> Result<(), Error> {
        NameKind::Group.check(name)?;
        let delete = request::Kind::DeleteGroup(wire::DeleteGroup { name: name.into() });
        self.nameservers().delete(delete, RefusalCode::UnknownGroup).await
    }

    /// Sets which messages of `topic` a group takes, subscribing it if need be. The filter applies to
    /// every message that the group has not come to yet.
    pub async fn set_filter(
        &self,
        group: &str,
        topic: &str,
        filter: &Filter,
        rollout: Rollout,
    ) -> Result<(), Error> {
        let (filter, rolling) = (Some(filter.to_wire()?), rollout == Rollout::Rolling);
        let set = wire::SetFilter { group: group.into(), topic: topic.into(), filter, rolling };
        self.change_group(group, request::Kind::SetFilter(set)).await
    }

    /// Stops deliveries to a group's consumers. They stay connected, and can settle what they hold.
    pub async fn pause_group(&self, name: &str) -> Result<(), Error> {
        self.change_group(
            name,
            request::Kind::PauseGroup(wire::PauseGroup { name: name.into(), paused: true }),
        )
        .await
    }

    /// Undoes [`Self::pause_group`].
    pub async fn resume_group(&self, name: &str) -> Result<(), Error> {
        self.change_group(
            name,
            request::Kind::PauseGroup(wire::PauseGroup { name: name.into(), paused: false }),
        )
        .await
    }

    /// One group.
    pub async fn group(&self, name: &str) -> Result<GroupInfo, Error> {
        NameKind::Group.check(name)?;
        self.groups()
            .await?
            .into_iter()
            .find(|group| group.name == name)
            .ok_or_else(|| unknown_group(name))
    }

    /// Every group, by name.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>, Error> {
        let deadline = self.deadline();
        let groups = self.list_groups(deadline).await?;
        let topics = self.list_topics(deadline).await?;
        let names: BTreeMap<_, _> =
            topics.into_iter().map(|topic| (topic.id, topic.name)).collect();
        let describe = |group: wire::Group| {
            let subscriptions = group.subscriptions.into_iter().filter_map(|subscription| {
                Some(SubscriptionInfo {
                    topic: names.get(&subscription.topic_id)?.clone(),
                    filter: Filter::from_wire(subscription.filter.unwrap_or_default()),
                    filter_version: subscription.filter_version,
                    previous_filter: subscription.previous_filter.map(Filter::from_wire),
                    bindings: subscription.bound.then(|| {
                        subscription.bindings.into_iter().filter_map(Binding::from_wire).collect()
                    }),
                })
            });
            GroupInfo {
                name: group.name,
                paused: group.paused,
                settings: GroupSettings::from_wire(&group.settings.unwrap_or_default()),
                subscriptions: subscriptions.collect(),
            }
        };
        Ok(groups.into_iter().map(describe).collect())
    }

    /// Returns once the change is in effect on every master that can be reached.
    async fn change_group(&self, name: &str, change: request::Kind) -> Result<(), Error> {
        NameKind::Group.check(name)?;
        self.nameservers().ask::<wire::Done>(change, self.deadline()).await?;
        // A master answers only once it has the catalog that the question was asked at. One that
        // does not answer gets the change from the nameservers all the same.
        let _ = self.lag(Some(name), None).await;
        Ok(())
    }

    pub(super) async fn named_group(&self, name: &str) -> Result<wire::Group, Error> {
        NameKind::Group.check(name)?;
        let groups = self.list_groups(self.deadline()).await?;
        groups.into_iter().find(|group| group.name == name).ok_or_else(|| unknown_group(name))
    }

    pub(super) async fn list_groups(&self, deadline: Instant) -> Result<Vec<wire::Group>, Error> {
        let mut groups = Vec::<wire::Group>::new();
        loop {
            let after = groups.last().map_or(String::new(), |group| group.name.clone());
            let list = request::Kind::ListGroups(wire::ListGroups { after });
            let page: wire::Groups = self.nameservers().ask(list, deadline).await?;
            self.nameservers().saw_version(page.catalog_version);
            groups.extend(page.groups);
            if !page.more {
                return Ok(groups);
            }
        }
    }
}
