//! Throwing away what a topic holds, or what a group has yet to do.

use apogeemq_protocol::wire::{self, request};

use super::Admin;
use super::site::{Site, on_each, tally};
use crate::{Error, Seek};

impl Admin {
    /// Removes every message that the topic's queues hold now, and returns how many those were.
    /// Messages that are kept until taken go too, and so do the groups' waiting retries. None counts
    /// as expired. Consumers may be running, and drop what they have prefetched.
    ///
    /// Pending messages, undecided transactions and dead letters stay.
    ///
    /// Nothing changes unless each of the topic's masters answers first. If one fails after that,
    /// [`Error::Partial`] says how many have gone.
    pub async fn purge_topic(&self, topic: &str) -> Result<u64, Error> {
        let sites = self.sites(topic).await?;
        let probe = |site: Site| async move { site.queues(0).await };
        on_each(sites.clone(), probe).await.into_iter().try_for_each(|(_, it)| it.map(drop))?;

        let purge = |site: Site| async move {
            let purge = wire::PurgeTopic { topic_id: site.route.topic_id };
            site.ask::<wire::Counted>(request::Kind::PurgeTopic(purge)).await
        };
        let (mut count, mut failure) = (0u64, None);
        for (_, result) in on_each(sites, purge).await {
            match result {
                Ok(counted) => count = count.saturating_add(counted.messages),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        tally(count, "purged", failure)
    }

    /// Has a group give up every message that it has not finished, in each of its topics, as a
    /// [reset](Self::reset_group) to [`Seek::Last`] does. Other groups and its dead letters are not
    /// touched. Returns its [lag](Self::lag) just before.
    ///
    /// Nothing changes unless every master that is concerned answers first. If one fails after
    /// that, [`Error::Partial`] says what was done.
    pub async fn purge_group(&self, group: &str) -> Result<u64, Error> {
        let lag = self.lag(Some(group), None).await?;
        if let Some(missing) = lag.unreachable.into_iter().next() {
            return Err(missing.cause);
        }
        let mut count = 0u64;
        for subscription in &lag.subscriptions {
            if let Err(error) = self.reset_group(group, &subscription.topic, &Seek::Last).await {
                return tally(count, "purged", Some(error));
            }
            count = count.saturating_add(subscription.total());
        }
        Ok(count)
    }
}
