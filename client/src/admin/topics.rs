//! Topics.

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request};
use tokio::time::Instant;

use super::{Admin, Unreachable};
use crate::{Error, RefusalCode};

/// A topic as the nameservers know it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// Its broker sets, in the order in which a queue selector counts their queues.
    pub sets: Vec<TopicShare>,
}

/// The part of a topic that one broker set holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicShare {
    /// The name of the set.
    pub broker: String,
    /// How many queues the topic has there.
    pub queues: u32,
}

/// A topic with the state of its queues.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopicDetails {
    /// Its name.
    pub name: String,
    /// Its broker sets.
    pub sets: Vec<TopicShare>,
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
        NameKind::Topic.check(name)?;
        sets.iter().try_for_each(|set| NameKind::BrokerSet.check(set))?;
        if queues > MAX_QUEUES_PER_SET {
            return Err(Error::invalid(format!(
                "{queues} queues per set were asked for but the limit is {MAX_QUEUES_PER_SET}"
            )));
        }
        let sets = sets.iter().map(ToString::to_string).collect();
        let create =
            request::Kind::CreateTopic(wire::CreateTopic { name: name.into(), queues, sets });
        let route: wire::Route = self.nameservers().ask(create, self.deadline()).await?;
        self.nameservers().saw_version(route.catalog_version);
        Ok(describe(route.topic.unwrap_or_default()))
    }

    /// Deletes a topic, its messages and the subscriptions to it.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        NameKind::Topic.check(name)?;
        let deadline = self.deadline();
        let delete = request::Kind::DeleteTopic(wire::DeleteTopic { name: name.into() });
        self.nameservers().delete(delete, RefusalCode::UnknownTopic).await?;
        // The push may be behind the answer, and this client's next send must not use the old route.
        let routes = &self.client.core.routes;
        if routes.knows(name) {
            _ = routes.fetch(name, false, deadline).await;
        }
        Ok(())
    }

    /// Every topic, by name.
    pub async fn topics(&self) -> Result<Vec<TopicInfo>, Error> {
        Ok(self.list_topics(self.deadline()).await?.into_iter().map(describe).collect())
    }

    /// One topic, with where each of its queues starts and ends.
    pub async fn topic(&self, name: &str) -> Result<TopicDetails, Error> {
        let deadline = self.deadline();
        let route = self.client.core.routes.current(name, deadline).await?;
        let get =
            request::Kind::GetQueues(wire::GetQueues { topic_id: route.topic_id, group_id: 0 });
        let (answers, unreachable) =
            self.survey_route::<wire::Queues>(&route, get, deadline).await?;
        let queues = answers.iter().flat_map(|(set, answer)| {
            answer.queues.iter().zip(0..).map(|(bounds, queue)| QueueInfo {
                broker: set.to_string(),
                queue,
                start: bounds.start,
                end: bounds.end,
            })
        });
        let sets =
            route.shares.iter().map(|s| TopicShare { broker: s.set.to_string(), queues: s.queues });
        Ok(TopicDetails {
            name: name.into(),
            sets: sets.collect(),
            queues: queues.collect(),
            unreachable,
        })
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

fn describe(topic: wire::Topic) -> TopicInfo {
    let sets = topic.shares.into_iter().map(|s| TopicShare { broker: s.set, queues: s.queues });
    TopicInfo { name: topic.name, sets: sets.collect() }
}
