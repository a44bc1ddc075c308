//! Topics.

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::site::{Site, on_each};
use super::{Admin, TopicOptions, TopicSettings, Unreachable, ask_master, sort_out};
use crate::backoff::Backoff;
use crate::{Error, RefusalCode};

/// A topic as the nameservers know it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Its broker sets, in the order in which a queue selector counts their queues.
    pub sets: Vec<TopicShare>,
    /// Whether it is the `%RETRY%` or `%DLQ%` topic of a group, which only brokers write to.
    pub belongs_to_group: bool,
    /// How long it keeps messages, and whom it gives them to.
    pub settings: TopicSettings,
}

/// The part of a topic that one broker set holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicShare {
    /// The name of the set.
    pub broker: String,
    /// How many queues the topic has there.
    pub queues: u32,
    /// How many of the last of them take no order keys, because they were added later.
    pub keyless_queues: u32,
}

/// What becomes of order keys when a topic grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OrderKeys {
    /// Each keeps its queue, and so its order. New queues take only messages without one.
    Stay,
    /// They are spread over all queues. A key's new messages may then overtake its old ones.
    Spread,
}

/// A topic with the state of its queues.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopicDetails {
    /// Its name.
    pub name: String,
    /// Its broker sets.
    pub sets: Vec<TopicShare>,
    /// How long it keeps messages, and whom it gives them to.
    pub settings: TopicSettings,
    /// The queues of the sets that answered.
    pub queues: Vec<QueueInfo>,
    /// The sets that did not.
    pub unreachable: Vec<Unreachable>,
}

/// What one queue holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The name of the broker set.
    pub broker: String,
    /// The queue's number on that set.
    pub queue: u32,
    /// The oldest offset that is still kept.
    pub start: u64,
    /// The offset after the newest message.
    pub end: u64,
    /// How many messages it has. A group's own topics have gaps between their starts and ends.
    pub messages: u64,
    /// How many more are pending until their time comes.
    pub pending: u64,
}

impl Admin {
    /// Creates a topic with `queues` queues on each of `sets`. Zero takes each set's default, and no
    /// sets means all. Repeating it is harmless; other settings are a [`RefusalCode::Conflict`].
    pub async fn create_topic(
        &self,
        name: &str,
        queues: u32,
        sets: &[&str],
    ) -> Result<TopicInfo, Error> {
        self.create_topic_with(name, &TopicOptions::new().queues(queues).sets(sets)).await
    }

    /// Creates a topic. Repeating it is harmless; other settings are a [`RefusalCode::Conflict`]
    /// that names the difference. Options that state no setting accept whichever the topic has.
    pub async fn create_topic_with(
        &self,
        name: &str,
        options: &TopicOptions,
    ) -> Result<TopicInfo, Error> {
        let (queues, settings) = (options.queues, options.to_settings());
        let sets = checked_sets(name, queues, &options.sets)?;
        let create = wire::CreateTopic { name: name.into(), queues, sets, settings };
        let route: wire::Route =
            self.nameservers().ask(request::Kind::CreateTopic(create), self.deadline()).await?;
        self.nameservers().saw_version(route.catalog_version);
        Ok(describe(route.topic.unwrap_or_default()))
    }

    /// Changes the settings that `options` state, and returns once that is in effect on every set
    /// that has a master. Settings that the topic's groups contradict are a [`RefusalCode::Conflict`].
    pub async fn update_topic(
        &self,
        name: &str,
        options: &TopicOptions,
    ) -> Result<TopicInfo, Error> {
        NameKind::Topic.check(name)?;
        let (update, deadline) = (options.to_update(name)?, self.deadline());
        let route: wire::Route =
            self.nameservers().ask(request::Kind::UpdateTopic(update), deadline).await?;
        self.nameservers().saw_version(route.catalog_version);
        self.until_in_effect(name, deadline).await?;
        Ok(describe(route.topic.unwrap_or_default()))
    }

    /// Gives a topic `queues` queues on each of its sets, and puts it on `add_sets` too. Zero leaves
    /// the number as it is. Groups get the new queues from their first messages. Repeating it is
    /// harmless; fewer queues than there are is a [`RefusalCode::Conflict`].
    pub async fn grow_topic(
        &self,
        name: &str,
        queues: u32,
        add_sets: &[&str],
        keys: OrderKeys,
    ) -> Result<TopicInfo, Error> {
        let (add_sets, move_keys) =
            (checked_sets(name, queues, add_sets)?, keys == OrderKeys::Spread);
        let grow = wire::GrowTopic { name: name.into(), queues, add_sets, move_keys };
        let deadline = self.deadline();
        let route: wire::Route =
            self.nameservers().ask(request::Kind::GrowTopic(grow), deadline).await?;
        self.nameservers().saw_version(route.catalog_version);
        self.refresh_route(name, deadline).await;
        Ok(describe(route.topic.unwrap_or_default()))
    }

    /// Deletes a topic, its messages and the subscriptions to it.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        NameKind::Topic.check(name)?;
        let deadline = self.deadline();
        let delete = request::Kind::DeleteTopic(wire::DeleteTopic { name: name.into() });
        self.nameservers().delete(delete, RefusalCode::UnknownTopic).await?;
        self.refresh_route(name, deadline).await;
        Ok(())
    }

    /// Every topic, by name, groups' own included.
    pub async fn topics(&self) -> Result<Vec<TopicInfo>, Error> {
        Ok(self.list_topics(self.deadline()).await?.into_iter().map(describe).collect())
    }

    /// One topic, with where each of its queues starts and ends.
    pub async fn topic(&self, name: &str) -> Result<TopicDetails, Error> {
        let sites = self.sites(name).await?;
        let route = sites[0].route.clone();
        let ask = |site: Site| async move { site.or_its_slaves().queues(0).await };
        let (answers, unreachable) = sort_out(on_each(sites, ask).await)?;
        let queues = answers.iter().flat_map(|(set, answer)| describe_queues(set, answer));
        let sets = route.shares.iter().map(|share| TopicShare {
            broker: share.set.to_string(),
            queues: share.queues,
            keyless_queues: share.queues - share.keyed_queues,
        });
        Ok(TopicDetails {
            name: name.into(),
            sets: sets.collect(),
            settings: TopicSettings::from_wire(route.settings),
            queues: queues.collect(),
            unreachable,
        })
    }

    /// Waits until each master of `topic` has logged the catalog that this client has seen. A set
    /// that has none does so before it next serves.
    pub(super) async fn until_in_effect(
        &self,
        topic: &str,
        deadline: Instant,
    ) -> Result<(), Error> {
        let (core, version) = (&self.client.core, self.nameservers().version());
        let mut backoff = Backoff::new(&core.context);
        loop {
            let route = core.routes.fetch(topic, false, deadline).await?;
            let get = wire::GetQueues { topic_id: route.topic_id, group_id: 0 };
            let get = request::Kind::GetQueues(get);
            let led = route.shares.iter().filter(|share| share.has_master);
            let asked = led.map(|share| ask_master::<wire::Queues>(share, version, &get, deadline));
            let outcome = try_join_all(asked).await;
            let again = Instant::now() + backoff.pause();
            match outcome {
                // Either the master answers, or the nameservers soon find it dead.
                Err(error) if error.is_transient() && again < deadline => sleep_until(again).await,
                outcome => return outcome.map(drop),
            }
        }
    }

    /// The push may be behind the answer, and this client's next send must not use the old route.
    async fn refresh_route(&self, name: &str, deadline: Instant) {
        let routes = &self.client.core.routes;
        if routes.knows(name) {
            _ = routes.fetch(name, false, deadline).await;
        }
    }

    pub(super) async fn list_topics(&self, deadline: Instant) -> Result<Vec<wire::Topic>, Error> {
        let mut topics = Vec::<wire::Topic>::new();
        loop {
            let after = topics.last().map_or(String::new(), |topic| topic.name.clone());
            let list = request::Kind::ListTopics(wire::ListTopics { after });
            let page: wire::Topics = self.nameservers().ask(list, deadline).await?;
            self.nameservers().saw_version(page.catalog_version);
            topics.extend(page.topics);
            if !page.more {
                return Ok(topics);
            }
        }
    }
}

/// Checks a topic's name and shape, and returns the names of its sets.
fn checked_sets(name: &str, queues: u32, sets: &[impl AsRef<str>]) -> Result<Vec<String>, Error> {
    NameKind::Topic.check(name)?;
    sets.iter().try_for_each(|set| NameKind::BrokerSet.check(set.as_ref()))?;
    if queues > MAX_QUEUES_PER_SET {
        return Err(Error::invalid(format!(
            "{queues} queues per set were asked for but the limit is {MAX_QUEUES_PER_SET}"
        )));
    }
    Ok(sets.iter().map(|set| set.as_ref().into()).collect())
}

fn describe(topic: wire::Topic) -> TopicInfo {
    let sets = topic.shares.into_iter().map(|s| TopicShare {
        broker: s.set,
        queues: s.queues,
        keyless_queues: s.keyless_queues,
    });
    TopicInfo {
        name: topic.name,
        sets: sets.collect(),
        belongs_to_group: topic.group_id != 0,
        settings: TopicSettings::from_wire(topic.settings.unwrap_or_default()),
    }
}

pub(super) fn describe_queues(set: &str, answer: &wire::Queues) -> impl Iterator<Item = QueueInfo> {
    answer.queues.iter().zip(0..).map(|(bounds, queue)| QueueInfo {
        broker: set.into(),
        queue,
        start: bounds.start,
        end: bounds.end,
        messages: bounds.messages,
        pending: bounds.pending,
    })
}
