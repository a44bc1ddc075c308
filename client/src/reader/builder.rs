//! The settings of a reader, and its opening.

use std::collections::VecDeque;

use apogeemq_protocol::wire;

use super::source::Origin;
use super::{Reader, next_change};
use crate::consumer::Mode;
use crate::{Client, Error, Start};

/// The settings of a [`Reader`], from [`Client::reader`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    client: Client,
    topic: String,
    group: Option<String>,
    start: Start,
    /// Empty means all.
    queues: Vec<(String, u32)>,
}

impl ReaderBuilder {
    pub(crate) fn new(client: Client, topic: String) -> Self {
        Self { client, topic, group: None, start: Start::First, queues: Vec::new() }
    }

    /// Reads this queue of this broker set. Repeat it for more. Without it, all queues are read.
    pub fn queue(mut self, broker: impl Into<String>, queue: u32) -> Self {
        self.queues.push((broker.into(), queue));
        self
    }

    /// Starts at this group's floors, and lets [`Reader::commit`] raise them. The group and the
    /// topic are created if the cluster allows that.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Where to start, unless the group already has floors. The default is [`Start::First`].
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// Finds the starting positions. A set that has no live master is read from a slave, or
    /// when it returns.
    pub async fn open(self) -> Result<Reader, Error> {
        let core = self.client.core.clone();
        let deadline = core.context.deadline();
        let (group_id, route) = match &self.group {
            Some(group) => {
                let (topic, mode) = (&self.topic, Mode::default());
                let (subscribed, route) =
                    core.routes.subscribe(group, topic, self.start, None, mode, deadline).await?;
                if subscribed.settings.unwrap_or_default().sharing() == wire::Sharing::Broadcasting
                {
                    let fault =
                        format!("the group {group:?} broadcasts, so it has no floors to read from");
                    return Err(Error::invalid(fault));
                }
                (subscribed.group_id, route)
            }
            None => (0, core.routes.current(&self.topic, deadline).await?),
        };
        for (broker, queue) in &self.queues {
            if !route.shares.iter().any(|share| *share.set == **broker && *queue < share.queues) {
                let topic = &self.topic;
                let fault = format!("the topic {topic:?} has no queue {queue} on {broker:?}");
                return Err(Error::invalid(fault));
            }
        }
        let origin = match self.start {
            _ if self.group.is_some() => Origin::Floors,
            Start::First => Origin::First,
            Start::Last => Origin::Last,
        };
        let mut reader = Reader {
            change: next_change(&self.client, &route),
            client: self.client,
            route,
            group_id,
            chosen: self.queues,
            cursors: Vec::new(),
            fetched: VecDeque::new(),
            has_ended: false,
        };
        reader.catch_up();
        reader.place(origin, deadline).await?;
        Ok(reader)
    }
}
