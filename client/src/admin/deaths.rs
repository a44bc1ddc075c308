//! How many dead letters are new.

use std::time::SystemTime;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::names::DEAD_PREFIX;
use apogeemq_protocol::wire::{self, request};

use super::site::{Site, on_each};
use super::{Admin, Unreachable, sort_out};
use crate::Error;

impl Admin {
    /// At most how many of a group's dead letters died at or after `time`, and the sets that are
    /// not counted. It is exact unless some of the newest have been replayed or purged.
    #[doc(hidden)]
    pub async fn dead_letters_since(
        &self,
        group: &str,
        time: SystemTime,
    ) -> Result<(u64, Vec<Unreachable>), Error> {
        let time_ms = Timestamp::from(time).0;
        let count = |site: Site| async move {
            let find = wire::FindOffsets { topic_id: site.route.topic_id, time_ms };
            let first: wire::Offsets = site.ask(request::Kind::FindOffsets(find)).await?;
            let queues = site.queues(0).await?.queues.into_iter().zip(first.offsets);
            Ok(queues.map(|(it, first)| it.end.saturating_sub(first).min(it.messages)).sum::<u64>())
        };
        let sites = self.sites(&format!("{DEAD_PREFIX}{group}")).await?;
        let (counts, unreachable) = sort_out(on_each(sites, count).await)?;
        Ok((counts.into_iter().map(|(_, count)| count).sum(), unreachable))
    }
}
