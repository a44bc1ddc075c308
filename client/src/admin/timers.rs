//! Messages that are pending until their time comes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_protocol::MessageId;
use apogeemq_protocol::wire::{self, find_messages::By, request};
use tokio::time::{Instant, sleep};

use super::listing::Source;
use super::lookup::{MAX_FOUND, by_key};
use super::site::{Site, on_each, tally};
use super::{Admin, Listing, sort_out};
use crate::{Error, Receipt, RefusalCode};

/// Before looking again for messages that were found but were already firing.
const FIRING_PAUSE: Duration = Duration::from_millis(10);

/// Which of a topic's pending messages are meant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timers {
    /// Every one.
    All,
    /// The one with this id, and any copy that a retried send made.
    Id(MessageId),
    /// Those that have this look-up key.
    Key(String),
}

impl Admin {
    /// Counts the pending messages of `topic`, and lists them in the order of their due times.
    pub async fn timers(&self, topic: &str) -> Result<Listing, Error> {
        let begin = |site: Site| async move {
            let count = site.queues(0).await?.queues.iter().map(|queue| queue.pending).sum();
            Ok((vec![Source::of_pending(site)], count))
        };
        let (sets, unreachable) = sort_out(on_each(self.sites(topic).await?, begin).await)?;
        Ok(Listing::new(sets.into_iter().map(|(_, set)| set), unreachable))
    }

    /// Cancels the message of a [pending](Receipt::is_pending) receipt. `true` means that it will
    /// never be delivered, and `false` that it had fired or been cancelled before.
    pub async fn cancel_timer(&self, receipt: &Receipt) -> Result<bool, Error> {
        let Some(pending) = receipt.pending_in() else {
            let id = receipt.message_id();
            return Err(Error::invalid(format!("message {id} was sent without a delay")));
        };
        let sites = self.sites(&pending.topic).await?;
        if sites[0].route.topic_id != pending.topic_id {
            return Err(Error::topic_deleted(&pending.topic));
        }
        let Some(site) = sites.iter().find(|site| *site.share.set == *receipt.broker()) else {
            let reason = format!("the set {:?} was removed from its topic", receipt.broker());
            return Err(Error::Refused { code: RefusalCode::Conflict, reason });
        };
        let (queue, start) = (receipt.queue(), receipt.offset());
        let range = wire::OffsetRange { queue, start, end: start.saturating_add(1) };
        Ok(cancel(site, vec![range], pending.epoch).await? > 0)
    }

    /// Cancels pending messages of `topic`, and returns how many will never be delivered because of
    /// this call. A set that is out of reach fails the call, but does not stop it on the others.
    pub async fn cancel_timers(&self, topic: &str, which: &Timers) -> Result<u64, Error> {
        let sites = self.sites(topic).await?;
        let by = match which {
            Timers::All => None,
            Timers::Id(id) => Some(By::MessageId(id.to_string())),
            Timers::Key(key) => Some(by_key(key, &sites[0].route)?),
        };
        let (by, count) = (&by, &AtomicU64::new(0));
        let work = |site: Site| async move {
            match by {
                Some(by) => cancel_matches(&site, by, count).await,
                None => {
                    let all = |queue| wire::OffsetRange { queue, start: 0, end: u64::MAX };
                    let ranges = (0..site.share.queues).map(all).collect();
                    count.fetch_add(cancel(&site, ranges, 0).await?, Relaxed);
                    Ok(())
                }
            }
        };
        let failure = on_each(sites, work).await.into_iter().find_map(|(_, result)| result.err());
        tally(count.load(Relaxed), "cancelled", failure)
    }
}

async fn cancel(site: &Site, ranges: Vec<wire::OffsetRange>, epoch: u64) -> Result<u64, Error> {
    let cancel = wire::CancelPending { topic_id: site.route.topic_id, ranges, epoch };
    Ok(site.ask::<wire::Counted>(request::Kind::CancelPending(cancel)).await?.messages)
}

/// A look-up shows only the newest matches, so this looks again until no old one is left.
async fn cancel_matches(site: &Site, by: &By, count: &AtomicU64) -> Result<(), Error> {
    let (mut horizon, mut deadline) = (None, site.deadline());
    loop {
        let found = site.find(by, true, MAX_FOUND).await?;
        let stored_at = || found.runs.iter().map(|(span, _)| span.stored_at_ms);
        horizon = horizon.or(stored_at().max());
        // Matches that are sent meanwhile must not keep this going for ever.
        if stored_at().all(|time| Some(time) > horizon) && found.count() < MAX_FOUND.into() {
            return Ok(());
        }
        let cancelled = cancel(site, found.ranges().collect(), found.epoch).await?;
        count.fetch_add(cancelled, Relaxed);
        if cancelled > 0 {
            deadline = site.deadline();
        } else if Instant::now() < deadline {
            sleep(FIRING_PAUSE).await;
        } else {
            let cause =
                format!("{} shows pending messages that it does not cancel", site.share.set);
            return Err(site.share.link.context.timed_out(cause));
        }
    }
}
