//! Keeping a checker on offer to every set of a topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_protocol::wire::{self, request, response};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::checker::Checker;
use super::{Check, Place, TransactionId};
use crate::Error;
use crate::backoff::Backoff;
use crate::cluster::{Route, RouteWatch, Share};
use crate::link::{Reply, Session};
use crate::stored::Arrivals;

/// Follows the topic as it grows, shrinks or is made anew, until the checker is closed.
pub(super) async fn follow_route(checker: &Arc<Checker>, mut route: RouteWatch) {
    let (mut ends, mut offers) = (BTreeMap::new(), FuturesUnordered::new());
    while !checker.close.is_cancelled() {
        let current = route.borrow_and_update().route.clone();
        // An offer that is not carried over ends as its guard is dropped.
        let mut earlier = std::mem::take(&mut ends);
        for (route, share) in current.iter().flat_map(|r| r.shares.iter().map(move |s| (r, s))) {
            let key = (route.topic_id, share.set.clone());
            let end = earlier.remove(&key).unwrap_or_else(|| {
                let end = checker.close.child_token();
                offers.push(maintain(checker, route.clone(), share.clone(), end.clone()));
                end.drop_guard()
            });
            ends.insert(key, end);
        }
        drop(earlier);
        tokio::select! {
            biased;
            () = checker.close.cancelled() => {}
            _ = route.changed() => {}
            Some(()) = offers.next() => {}
        }
    }
    while offers.next().await.is_some() {}
}

/// Offers again whenever the connection or the master changes, until `end`.
async fn maintain(checker: &Arc<Checker>, route: Arc<Route>, share: Share, end: CancellationToken) {
    let (link, mut backoff) = (&share.link, Backoff::new(&checker.core.context));
    while let Some(session) = end.run_until_cancelled(link.connected()).await {
        let id = checker.core.new_consumer_id();
        let offer = Offer { checker, route: &route, share: &share, session, id };
        let since = tokio::time::Instant::now();
        let setback = end.run_until_cancelled(offer.serve()).await;
        offer.withdraw().await;
        let Some(Err(error)) = setback else { return };
        match error.is_transient() {
            true => tracing::debug!(topic = &*route.topic, "offering checks again: {error}"),
            false => tracing::warn!(topic = &*route.topic, "cannot offer checks: {error}"),
        }
        backoff.succeeded_for(since.elapsed());
        end.run_until_cancelled(link.pause(backoff.pause_after(&error))).await;
    }
}

/// One checker on one connection.
struct Offer<'a> {
    checker: &'a Arc<Checker>,
    route: &'a Route,
    share: &'a Share,
    session: Session,
    /// New for each offer, so that the credit of an earlier one cannot be added to its own.
    id: u64,
}

impl Offer<'_> {
    /// Takes checks, and returns why no more will come.
    async fn serve(&self) -> Result<std::convert::Infallible, Error> {
        let link = &self.share.link;
        // The credit bounds both.
        let (push, mut pushes) = mpsc::unbounded_channel();
        let (finish, mut finished) = mpsc::unbounded_channel();
        link.add_sink(self.id, Arc::new(move |reply| _ = push.send(reply)));
        self.grant(self.checker.credit).await?;
        loop {
            let mut done = Vec::new();
            tokio::select! {
                biased;
                () = link.ended(self.session) => return Err(link.lost("the checker ended with it")),
                Some(Reply { kind, attachment }) = pushes.recv() => match kind {
                    response::Kind::Check(check) => self.take(check, attachment, &finish)?,
                    response::Kind::ConsumerEnded(ended) => {
                        return Err(Error::refused(&link.server, &ended.cause.unwrap_or_default()));
                    }
                    _ => {}
                },
                count = finished.recv_many(&mut done, usize::MAX) => self.grant(count as u32).await?,
            }
        }
    }

    async fn grant(&self, credit: u32) -> Result<(), Error> {
        let offer = request::Kind::OfferChecks(wire::OfferChecks {
            checker_id: self.id,
            producer_group: self.checker.group.to_string(),
            topic_id: self.route.topic_id,
            credit,
        });
        let (link, version) = (&self.share.link, self.route.version);
        let deadline = link.context.deadline();
        link.call::<wire::Done>(Some(self.session), version, offer, deadline).await.map(drop)
    }

    /// Starts a task for each message, which says on `finish` when its credit is free again.
    fn take(
        &self,
        wire::Check { topic_id, topic, epoch, spans, .. }: wire::Check,
        attachment: Bytes,
        finish: &mpsc::UnboundedSender<()>,
    ) -> Result<(), Error> {
        let (topic, set) = (topic.into(), &self.share.set);
        for run in Arrivals::parse(&topic, set, &spans, 0, attachment)? {
            let queue = run.queue();
            for (offset, message) in run {
                let place = Place { topic_id, queue, offset, epoch };
                let transaction = TransactionId { topic: topic.clone(), set: set.clone(), place };
                let (checker, finish) = (self.checker.clone(), finish.clone());
                self.checker.core.context.spawn(self.checker.work.track_future(async move {
                    match message {
                        Ok(message) => checker.answer(Check { transaction, message }).await,
                        Err(error) => tracing::warn!("cannot check {transaction}: {error}"),
                    }
                    _ = finish.send(());
                }));
            }
        }
        Ok(())
    }

    /// On a connection that lives on, the broker would otherwise spend checks on this offer.
    async fn withdraw(self) {
        let link = &self.share.link;
        link.remove_sink(self.id);
        let close = request::Kind::CloseChecker(wire::CloseChecker { checker_id: self.id });
        _ = link.release(self.session, close, link.context.deadline()).await;
    }
}
