//! The topics and the group that a benchmark makes, and removes again.

use apogeemq_client::{Admin, Error, RefusalCode};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::failure::{Failure, MissingSets};
use crate::output::grouped;

/// How many topics are asked about at once.
const AT_ONCE: usize = 64;

pub struct Scratch {
    admin: Admin,
    /// Of its first topic, and of its group.
    pub name: String,
    topics: u32,
}

impl Scratch {
    pub fn new(admin: Admin, topics: u32) -> Self {
        Self { admin, name: format!("apogee-bench-{:016x}", fastrand::u64(..)), topics }
    }

    /// They take turns.
    pub fn topic(&self, number: u32) -> String {
        match number % self.topics {
            0 => self.name.clone(),
            number => format!("{}-{number}", self.name),
        }
    }

    pub async fn create(&self, queues: u32) -> Result<(), Error> {
        self.for_each(async |topic| self.admin.create_topic(&topic, queues, &[]).await).await?;
        Ok(())
    }

    /// Fails unless the topics have been given this many messages in all.
    pub async fn check_stored(&self, messages: u64) -> Result<(), Failure> {
        let topics = self.for_each(async |topic| self.admin.topic(&topic).await).await?;
        let mut stored = 0;
        for topic in topics {
            MissingSets::new(&topic.unreachable).check("what was stored cannot be counted")?;
            stored += topic.queues.iter().map(|queue| queue.end).sum::<u64>();
        }
        if stored < messages {
            let (stored, sent) = (grouped(stored), grouped(messages));
            return Err(Failure::new(format!("only {stored} of {sent} messages are stored")));
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<(), Error> {
        let unless_missing = |result: Result<(), Error>| {
            let missing = [RefusalCode::UnknownTopic, RefusalCode::UnknownGroup].map(Some);
            result
                .or_else(|error| missing.contains(&error.refusal_code()).then_some(()).ok_or(error))
        };
        self.for_each(async |topic| unless_missing(self.admin.delete_topic(&topic).await)).await?;
        unless_missing(self.admin.delete_group(&self.name).await)
    }

    async fn for_each<T>(
        &self,
        ask: impl AsyncFn(String) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let asked = stream::iter(0..self.topics).map(|number| ask(self.topic(number)));
        asked.buffer_unordered(AT_ONCE).try_collect().await
    }
}
