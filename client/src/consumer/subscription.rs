//! One topic of a member, with an attachment on each of its sets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::attachment;
use super::member::Member;
use super::temporary::Temporary;
use crate::cluster::Route;
use crate::meter::{ConsumerMeter, HandlerMeter};
use crate::{Error, Sharing, Start};

/// What entitles a member to a topic's messages.
pub(super) enum Grounds {
    Group { id: u64, filter_version: u64, sharing: Sharing, start: Start },
    Temporary(Temporary),
}

pub(super) struct Subscription {
    /// The route that it began with.
    pub route: Arc<Route>,
    pub grounds: Grounds,
    /// The sets that have answered OpenConsumer at least once, each with the latest version of a
    /// temporary consumer's bindings that it has taken.
    pub attached: watch::Sender<BTreeMap<Arc<str>, u64>>,
    /// Tells the attachments to close.
    pub close: CancellationToken,
    /// Why the member has gone on without it, if it has.
    pub loss: OnceLock<Error>,
    /// Why each set has refused the latest open, if it has.
    refusals: Mutex<BTreeMap<Arc<str>, Error>>,
    pub meter: ConsumerMeter,
    /// A listener's.
    pub handler_meter: Option<HandlerMeter>,
}

impl Subscription {
    pub fn new(member: &Member, route: Arc<Route>, grounds: Grounds) -> Arc<Self> {
        let (group, topic) = (&member.terms.group, &route.topic);
        Arc::new(Self {
            meter: ConsumerMeter::new(group, topic),
            handler_meter: member.terms.is_listener.then(|| HandlerMeter::new(group, topic)),
            route,
            grounds,
            attached: Default::default(),
            close: member.close.child_token(),
            loss: OnceLock::new(),
            refusals: Mutex::default(),
        })
    }

    /// Zero for a temporary consumer.
    pub fn group_id(&self) -> u64 {
        if let Grounds::Group { id, .. } = self.grounds { id } else { 0 }
    }

    pub fn temporary(&self) -> Option<&Temporary> {
        if let Grounds::Temporary(temporary) = &self.grounds { Some(temporary) } else { None }
    }

    /// Waits until every set that has a live master has attached the member, with that version of
    /// its bindings or a later one.
    pub async fn until_attached(
        &self,
        member: &Member,
        version: u64,
        deadline: Instant,
    ) -> Result<(), Error> {
        let mut route = member.core.routes.watch(&self.route.topic);
        let mut attached = self.attached.subscribe();
        while !self.close.is_cancelled() {
            let current = route.borrow_and_update().route.clone();
            let shares = &current.as_ref().unwrap_or(&self.route).shares;
            let missing = {
                let attached = attached.borrow_and_update();
                shares.iter().find(|s| s.has_master && attached.get(&s.set) < Some(&version))
            };
            let Some(missing) = missing else { return Ok(()) };
            tokio::select! {
                biased;
                () = self.close.cancelled() => {}
                _ = attached.changed() => {}
                _ = route.changed() => {}
                () = member.core.closing.cancelled() => break,
                () = sleep_until(deadline) => {
                    let refusal = self.refusals.lock().get(&missing.set).map(Error::to_string);
                    let cause = refusal.unwrap_or_else(|| missing.link.obstacle());
                    return Err(member.core.context.timed_out(cause));
                }
            }
        }
        Err(self.loss.get().or(member.failure.get()).cloned().unwrap_or(Error::Closed))
    }

    /// Takes the outcome of an open on `set`.
    pub fn note_answer(&self, set: &Arc<str>, error: Option<&Error>) {
        match error {
            Some(Error::Timeout { .. }) => {}
            Some(refusal @ Error::Refused { .. }) => {
                _ = self.refusals.lock().insert(set.clone(), refusal.clone())
            }
            _ => _ = self.refusals.lock().remove(set),
        }
    }

    /// Keeps the member attached until it is closed. Returns whether its acks were confirmed.
    pub async fn run(self: Arc<Self>, member: &Arc<Member>) -> Result<(), Error> {
        let mut route = member.core.routes.watch(&self.route.topic);
        let (mut sets, mut attachments) = (BTreeSet::new(), FuturesUnordered::new());
        let mut result = Ok(());
        while !self.close.is_cancelled() {
            let current = route.borrow_and_update().route.clone();
            let Some(current) = current.filter(|now| now.topic_id == self.route.topic_id) else {
                member.lose(&self, Error::topic_deleted(&self.route.topic));
                break;
            };
            for share in current.shares.iter().filter(|share| sets.insert(share.set.clone())) {
                let (share, route) = (share.clone(), current.clone());
                attachments.push(attachment::maintain(member, &self, share, route));
            }
            tokio::select! {
                biased;
                () = self.close.cancelled() => {}
                _ = route.changed() => {}
                Some(closed) = attachments.next() => result = result.and(closed),
            }
        }
        while let Some(closed) = attachments.next().await {
            result = result.and(closed);
        }
        // In neither case can a message whose ack was lost be delivered again.
        if self.loss.get().is_some() || self.temporary().is_some() { Ok(()) } else { result }
    }
}
