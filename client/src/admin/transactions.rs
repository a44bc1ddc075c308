//! Looking at transactions, and deciding them by hand.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use apogeemq_protocol::MessageId;
use apogeemq_protocol::wire::{self, find_messages::By, request};
use futures_util::future::join_all;

use super::lookup::MAX_FOUND;
use super::site::{Site, on_each, tally};
use super::undecided::{Cursor, TransactionInfo, TransactionState, Undecided, parse};
use super::{Admin, Unreachable, sort_out};
use crate::transaction::{Deciders, Place};
use crate::{DecideError, Decision, Error, RefusalCode, TransactionId};

/// The result of a look-up among half messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FoundTransactions {
    /// Those that match. The SDK gives each transaction a message id of its own.
    pub transactions: Vec<TransactionInfo>,
    /// The sets that could not be searched.
    pub unreachable: Vec<Unreachable>,
}

impl Admin {
    /// One transaction, decided or not.
    pub async fn transaction(&self, id: &TransactionId) -> Result<TransactionInfo, Error> {
        get(&self.site_of(id).await?, id.place).await
    }

    /// The transaction of `topic` whose message has this id, decided or not.
    pub async fn find_transaction(
        &self,
        topic: &str,
        id: &MessageId,
    ) -> Result<FoundTransactions, Error> {
        let search = |site: Site| async move {
            let (topic_id, by) = (site.route.topic_id, Some(By::MessageId(id.to_string())));
            let find =
                wire::FindMessages { topic_id, by, limit: MAX_FOUND, pending: false, half: true };
            let page = site.page(request::Kind::FindMessages(find)).await?;
            let (epoch, ranges) = (page.epoch, page.ranges().collect::<Vec<_>>());
            let mut found = Vec::new();
            for wire::OffsetRange { queue, start, end } in ranges {
                for offset in start..end {
                    found.push(get(&site, Place { topic_id, queue, offset, epoch }).await?);
                }
            }
            Ok(found)
        };
        let (sets, unreachable) = sort_out(on_each(self.sites(topic).await?, search).await)?;
        let transactions = sets.into_iter().flat_map(|(_, found)| found).collect();
        Ok(FoundTransactions { transactions, unreachable })
    }

    /// Commits or rolls back in place of the producer, and waits until that is stored. Repeating a
    /// decision is harmless.
    pub async fn decide(&self, id: &TransactionId, decision: Decision) -> Result<(), DecideError> {
        self.site_of(id).await.map_err(|cause| DecideError::of(id.clone(), cause))?;
        let deciding =
            Deciders::overrule(&self.client.core, &id.topic, &id.set, id.place, decision);
        deciding.confirmed(|| id.clone()).await
    }

    /// Has a transaction checked at once, and then as often as a new one, also if it is parked.
    /// `false` means that it is not undecided.
    pub async fn recheck(&self, id: &TransactionId) -> Result<bool, Error> {
        let site = self.site_of(id).await?;
        Ok(site.ask::<wire::Counted>(recheck(&[id.place])).await?.messages > 0)
    }

    /// Like [`Self::recheck`] for all that `which` chooses, and returns how many. A set that is out of
    /// reach fails the call, but does not stop it on the others.
    pub async fn recheck_all(&self, which: &Undecided) -> Result<u64, Error> {
        let count = &AtomicU64::new(0);
        let work = |mut cursor: Cursor| async move {
            while let Some(page) = cursor.next_page().await? {
                let places: Vec<_> = page.iter().map(|found| found.id.place).collect();
                for places in places.chunk_by(|one, other| one.topic_id == other.topic_id) {
                    let counted: wire::Counted = cursor.ask(recheck(places)).await?;
                    count.fetch_add(counted.messages, Relaxed);
                }
            }
            Ok(())
        };
        let results = join_all(self.cursors(which).await?.into_iter().map(work)).await;
        tally(count.load(Relaxed), "rechecked", results.into_iter().find_map(Result::err))
    }

    async fn site_of(&self, id: &TransactionId) -> Result<Site, Error> {
        let sites = self.sites(&id.topic).await?;
        if sites[0].route.topic_id != id.place.topic_id {
            return Err(Error::topic_deleted(&id.topic));
        }
        sites.into_iter().find(|site| site.share.set == id.set).ok_or_else(|| Error::Refused {
            code: RefusalCode::Conflict,
            reason: format!("the topic {:?} has no queues on the set {:?}", id.topic, id.set),
        })
    }
}

/// For `places` of one topic and epoch.
fn recheck(places: &[Place]) -> request::Kind {
    let Place { topic_id, epoch, .. } = places[0];
    let ranges = places.iter().map(|place| place.range()).collect();
    request::Kind::Recheck(wire::Recheck { topic_id, epoch, ranges })
}

async fn get(site: &Site, place: Place) -> Result<TransactionInfo, Error> {
    let Place { topic_id, queue, offset, epoch } = place;
    let get =
        wire::GetTransaction { place: Some(wire::HalfPlace { topic_id, queue, offset }), epoch };
    let answer = site.ask(request::Kind::GetTransaction(get)).await?;
    let found = parse(&site.share.set, answer)?.pop();
    let mut found = found.ok_or(Error::Protocol("an answer lacks its transaction".into()))?;
    // In the present epoch, the place of one that was lost may be another's.
    found.id.place = place;
    found.message.take_if(|_| found.state == TransactionState::Lost);
    Ok(found)
}
