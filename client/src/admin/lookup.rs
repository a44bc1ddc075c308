//! Finding stored messages.

use std::cmp::Reverse;

use apogeemq_protocol::MessageId;
use apogeemq_protocol::wire::{self, find_messages::By, request};
use bytes::Bytes;

use super::{Admin, Unreachable};
use crate::stored::Arrivals;
use crate::{Error, StoredMessage, Undecodable};

/// The most that a broker returns for one look-up.
const MAX_FOUND: u32 = 1000;

/// The result of a look-up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// The messages that match, newest first.
    pub messages: Vec<StoredMessage>,
    /// Others that match, but whose bodies cannot be decompressed.
    pub undecodable: Vec<Undecodable>,
    /// The sets that could not be searched.
    pub unreachable: Vec<Unreachable>,
}

impl Admin {
    /// The message of `topic` that has this id, or several if it was stored more than once.
    pub async fn find_by_id(&self, topic: &str, id: &MessageId) -> Result<Found, Error> {
        self.find(topic, By::MessageId(id.to_string()), MAX_FOUND).await
    }

    /// The newest messages of `topic` that have this key: at most `limit`, which is from 1 to 1,000,
    /// and about 16 MiB from each set.
    pub async fn find_by_key(&self, topic: &str, key: &str, limit: u32) -> Result<Found, Error> {
        if key.is_empty() {
            return Err(Error::invalid("the key is empty"));
        }
        if !(1..=MAX_FOUND).contains(&limit) {
            let fault = format!("the limit is {limit} but must be from 1 to {MAX_FOUND}");
            return Err(Error::invalid(fault));
        }
        self.find(topic, By::Key(key.into()), limit).await
    }

    async fn find(&self, topic: &str, by: By, limit: u32) -> Result<Found, Error> {
        let deadline = self.deadline();
        let route = self.client.core.routes.current(topic, deadline).await?;
        if let By::Key(key) = &by {
            // No stored key is longer, and a huge one would cost the connection that others share.
            route.limits.check(0, key.len())?;
        }
        let find =
            wire::FindMessages { topic_id: route.topic_id, by: Some(by), limit, pending: false };
        let find = request::Kind::FindMessages(find);
        let (answers, unreachable) =
            self.survey_route::<(wire::Messages, Bytes)>(&route, find, deadline).await?;

        let mut found = Found { messages: Vec::new(), undecodable: Vec::new(), unreachable };
        for (set, (answer, attachment)) in answers {
            let runs = Arrivals::parse(&route.topic, &set, &answer.spans, attachment)?;
            for (_, message) in runs.into_iter().flatten() {
                match message {
                    Err(Error::Undecodable(message)) => found.undecodable.push(*message),
                    message => found.messages.push(message?),
                }
            }
        }
        found.messages.sort_by_key(|message| Reverse(message.stored_at()));
        found.messages.truncate(limit as usize);
        Ok(found)
    }
}
