//! Moving a group to another place in a topic.

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::wire::{self, request};

use super::site::{Site, on_each};
use super::{Admin, not_subscribed};
use crate::{Error, Seek};

/// Where a reset takes a group in one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueReset {
    /// The name of the broker set.
    pub broker: String,
    /// The queue's number on that set.
    pub queue: u32,
    /// The lowest offset that the group had not acked.
    pub from: u64,
    /// The offset from which on it gets every message.
    pub to: u64,
}

impl Admin {
    /// Makes a group done with what comes before `to` in `topic`, and with nothing after. Its
    /// consumers may be running, and go on from there. Unless `to` names one queue, the topic's
    /// messages that are waiting for a retry are given up. An offset outside its queue means the
    /// nearest end.
    ///
    /// Nothing changes unless every master that is concerned answers first. If one fails after
    /// that, [`Error::Partial`] names the sets that were reset.
    pub async fn reset_group(
        &self,
        group: &str,
        topic: &str,
        to: &Seek,
    ) -> Result<Vec<QueueReset>, Error> {
        let (group_id, sites, queues) = self.plan_reset(group, topic, to).await?;
        let (planned, drop_retries) = (&queues, !matches!(to, Seek::Offset { .. }));
        let reset = |site: Site| async move {
            let here = planned.iter().filter(|queue| queue.broker == *site.share.set);
            let positions = here.map(|q| wire::Position { queue: q.queue, offset: q.to, epoch: 0 });
            let (topic_id, positions) = (site.route.topic_id, positions.collect());
            let reset = wire::ResetGroup { group_id, topic_id, positions, drop_retries };
            site.ask::<wire::Done>(request::Kind::ResetGroup(reset)).await
        };
        let results = on_each(sites, reset).await;
        let done = results.iter().filter(|(_, result)| result.is_ok()).map(|(set, _)| &**set);
        let done = done.collect::<Vec<_>>().join(", ");
        match results.into_iter().find_map(|(_, result)| result.err()) {
            None => Ok(queues),
            Some(cause) if done.is_empty() => Err(cause),
            Some(cause) => {
                Err(Error::Partial { done: format!("reset it on {done}"), cause: cause.into() })
            }
        }
    }

    /// What [`Self::reset_group`] would do now. It changes nothing.
    pub async fn preview_reset(
        &self,
        group: &str,
        topic: &str,
        to: &Seek,
    ) -> Result<Vec<QueueReset>, Error> {
        Ok(self.plan_reset(group, topic, to).await?.2)
    }

    async fn plan_reset(
        &self,
        group: &str,
        topic: &str,
        to: &Seek,
    ) -> Result<(u64, Vec<Site>, Vec<QueueReset>), Error> {
        let wire::Group { id: group_id, subscriptions, .. } = self.named_group(group).await?;
        let mut sites = self.sites(topic).await?;
        if subscriptions.iter().all(|known| known.topic_id != sites[0].route.topic_id) {
            return Err(not_subscribed(group, topic));
        }
        if let Seek::Offset { broker, queue, .. } = to {
            sites.retain(|site| *site.share.set == **broker && *queue < site.share.queues);
            if sites.is_empty() {
                let fault = format!("the topic {topic:?} has no queue {queue} on {broker:?}");
                return Err(Error::invalid(fault));
            }
        }
        let work = |site: Site| async move { resolve(&site, group_id, to).await };
        let mut queues = Vec::new();
        for (_, result) in on_each(sites.clone(), work).await {
            queues.extend(result?);
        }
        Ok((group_id, sites, queues))
    }
}

async fn resolve(site: &Site, group_id: u64, to: &Seek) -> Result<Vec<QueueReset>, Error> {
    // Times go first, so that no offset is past the end that is learnt next.
    let at_time = if let Seek::Time(time) = to {
        let (topic_id, time_ms) = (site.route.topic_id, Timestamp::from(*time).0);
        let find = request::Kind::FindOffsets(wire::FindOffsets { topic_id, time_ms });
        site.ask::<wire::Offsets>(find).await?.offsets
    } else {
        Vec::new()
    };
    let queues = site.queues(group_id).await?.queues.into_iter().zip(0..);
    let resets = queues.filter_map(|(bounds, number)| {
        let offset = match to {
            Seek::First => bounds.start,
            Seek::Last => bounds.end,
            Seek::Time(_) => at_time.get(number as usize).copied().unwrap_or(bounds.start),
            Seek::Offset { queue, offset, .. } => (*queue == number).then_some(*offset)?,
        };
        let (broker, to) = (site.share.set.to_string(), offset.max(bounds.start).min(bounds.end));
        Some(QueueReset { broker, queue: number, from: bounds.floor, to })
    });
    Ok(resets.collect())
}
