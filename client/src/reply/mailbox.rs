//! A client's reply address, and the requests that wait at it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_protocol::batch::{Batch, Run};
use apogeemq_protocol::replies::{CORRELATION_ID, ReplyKey};
use apogeemq_protocol::wire::{self, request, response};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::backoff::Backoff;
use crate::cluster::{Route, Routes, Share};
use crate::link::{Link, REPLY_SINK, Reply};
use crate::stored::Arrivals;
use crate::{Error, StoredMessage};

/// Once one set has the address, how long a request waits for another that is not plainly down.
const STRAGGLERS: Duration = Duration::from_millis(500);

pub(crate) struct Mailbox {
    key: ReplyKey,
    pub address: String,
    requests: AtomicU64,
    /// By correlation id. An entry stays, though its sender has gone, until its request ends.
    waiting: Mutex<HashMap<String, Option<oneshot::Sender<Arrived>>>>,
    /// By set, for each that a request's topic has had.
    standings: watch::Sender<BTreeMap<Arc<str>, Standing>>,
}

/// Whether a set's master has the address.
#[derive(Clone)]
enum Standing {
    Opening,
    Open,
    Unreachable,
    Refused(Error),
}

struct Arrived {
    set: Arc<str>,
    now_ms: u64,
    run: Run,
}

/// A request's place among those that wait. Replies that come after it is dropped are dropped too.
pub(crate) struct Expected<'a> {
    mailbox: &'a Mailbox,
    pub correlation_id: String,
    reply: oneshot::Receiver<Arrived>,
}

impl Mailbox {
    pub fn new() -> Result<Arc<Self>, Error> {
        let key = ReplyKey::generate().map_err(|error| Error::Runtime(error.to_string()))?;
        let (requests, waiting, standings) = Default::default();
        Ok(Arc::new(Self { address: key.address(), key, requests, waiting, standings }))
    }

    /// Begins to wait for the reply with `chosen` as its correlation id, or else with a new one.
    pub fn expect(&self, chosen: Option<&str>) -> Result<Expected<'_>, Error> {
        let made = || self.key.correlation_id(self.requests.fetch_add(1, Relaxed));
        let (correlation_id, (sender, reply)) =
            (chosen.map_or_else(made, String::from), oneshot::channel());
        if correlation_id.is_empty() {
            return Err(Error::invalid("the correlation id is empty"));
        }
        match self.waiting.lock().entry(correlation_id.clone()) {
            Entry::Vacant(place) => _ = place.insert(Some(sender)),
            Entry::Occupied(_) => {
                let reason = format!("another request has the correlation id {correlation_id:?}");
                return Err(Error::invalid(reason));
            }
        }
        Ok(Expected { mailbox: self, correlation_id, reply })
    }

    /// Waits until the address is open wherever a request on `route` is likely to be stored.
    pub async fn open(
        self: &Arc<Self>,
        routes: &Arc<Routes>,
        route: &Route,
        deadline: Instant,
    ) -> Result<(), Error> {
        let of = |all: &BTreeMap<_, _>, is_it: fn(&Standing) -> bool| {
            route.shares.iter().filter(|share| all.get(&share.set).is_some_and(is_it)).count()
        };
        let is_open = |it: &Standing| matches!(it, Standing::Open);
        if of(&self.standings.borrow(), is_open) == route.shares.len() {
            return Ok(());
        }
        route.shares.iter().for_each(|share| self.keep_open_on(routes, share));

        let mut standings = self.standings.subscribe();
        let is_answered = |it: &Standing| matches!(it, Standing::Open | Standing::Refused(_));
        if timeout_at(deadline, standings.wait_for(|all| of(all, is_answered) > 0)).await.is_err() {
            let link = &route.shares[0].link;
            return Err(link.context.timed_out(link.obstacle()));
        }
        let settled = standings.wait_for(|all| of(all, |it| matches!(it, Standing::Opening)) == 0);
        let patience = STRAGGLERS.min(deadline.saturating_duration_since(Instant::now()) / 2);
        drop(timeout(patience, settled).await);
        let all = standings.borrow();
        route.shares.iter().try_for_each(|share| match all.get(&share.set) {
            Some(Standing::Refused(error)) => Err(error.clone()),
            _ => Ok(()),
        })
    }

    /// Has the address opened on each connection to the share's set, from now on.
    fn keep_open_on(self: &Arc<Self>, routes: &Arc<Routes>, share: &Share) {
        let is_new = self.standings.send_if_modified(|all| {
            !all.contains_key(&share.set)
                && all.insert(share.set.clone(), Standing::Opening).is_none()
        });
        if !is_new {
            return;
        }
        let (mailbox, set) = (self.clone(), share.set.clone());
        share.link.add_sink(REPLY_SINK, Arc::new(move |push| mailbox.take(&set, push)));
        let (mailbox, routes, set, link) =
            (self.clone(), routes.clone(), share.set.clone(), share.link.clone());
        share.link.context.spawn(async move { mailbox.keep_open(&routes, &set, &link).await });
    }

    async fn keep_open(&self, routes: &Routes, set: &Arc<str>, link: &Link) {
        let stand =
            |standing| self.standings.send_modify(|all| _ = all.insert(set.clone(), standing));
        let mut backoff = Backoff::new(&link.context);
        loop {
            let session = tokio::select! {
                biased;
                session = link.connected() => session,
                () = link.until_down_is(true) => {
                    stand(Standing::Unreachable);
                    let session = link.connected().await;
                    stand(Standing::Opening);
                    session
                }
            };
            let open = wire::OpenReplyAddress { key: self.key.as_bytes().into() };
            let (open, version) =
                (request::Kind::OpenReplyAddress(open), routes.nameservers.version());
            match link.call(Some(session), version, open, link.context.deadline()).await {
                Ok(wire::Done {}) => {
                    stand(Standing::Open);
                    backoff.start_over();
                    link.ended(session).await;
                    stand(Standing::Opening);
                }
                Err(error) => {
                    let pause = backoff.pause_after(&error);
                    let is_final = !error.is_transient();
                    stand(if is_final { Standing::Refused(error) } else { Standing::Unreachable });
                    link.pause(pause).await;
                }
            }
        }
    }

    fn take(&self, set: &Arc<str>, push: Reply) {
        let (response::Kind::Relayed(relayed), Ok(batch)) =
            (push.kind, Batch::parse(push.attachment))
        else {
            return tracing::warn!(?set, "ignored a reply that cannot be read");
        };
        for run in batch.runs() {
            let id = run.first().0.properties().find(|(name, _)| *name == CORRELATION_ID);
            let waiter = id.and_then(|(_, id)| self.waiting.lock().get_mut(id)?.take());
            if let Some(waiter) = waiter {
                _ = waiter.send(Arrived {
                    set: set.clone(),
                    now_ms: relayed.now_ms,
                    run: run.clone(),
                });
            }
        }
    }
}

impl Expected<'_> {
    /// The reply, which takes the name of its request's topic.
    pub async fn reply(&mut self, topic: &Arc<str>) -> Result<StoredMessage, Error> {
        let Arrived { set, now_ms, run } = (&mut self.reply).await.map_err(|_| Error::Closed)?;
        let span = wire::Span { stored_at_ms: now_ms, ..wire::Span::default() };
        Arrivals::of(topic, &set, span, &run).next().expect("a run is never empty").1
    }
}

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        self.mailbox.waiting.lock().remove(&self.correlation_id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_holds_its_id_only_for_as_long_as_it_waits() {
        let mailbox = Mailbox::new().unwrap();
        let waiting = [None, None, Some("17")].map(|id| mailbox.expect(id).unwrap());
        assert!(mailbox.expect(Some("17")).is_err() && mailbox.expect(Some("")).is_err());
        assert_eq!(mailbox.waiting.lock().len(), 3);
        drop(waiting);
        assert!(mailbox.waiting.lock().is_empty());
    }
}
