//! A topic's queues on one set, for work that takes several requests.

use std::sync::Arc;

use apogeemq_protocol::wire::{self, find_messages::By, request};
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::lookup::MAX_FOUND;
use super::page::Page;
use super::{Admin, ask_any_replica, ask_master, is_not_master};
use crate::Error;
use crate::cluster::{Route, Share};
use crate::link::FromReply;

/// Each of its requests has the client's whole time-out, and waits a little for a new master.
#[derive(Clone)]
pub(super) struct Site {
    admin: Admin,
    pub route: Arc<Route>,
    pub share: Share,
    /// Whether a slave's answer will do while the master gives none.
    accepts_slaves: bool,
}

impl Admin {
    /// A site for each set of `topic`, which asks only its master.
    pub(super) async fn sites(&self, topic: &str) -> Result<Vec<Site>, Error> {
        let route = self.client.core.routes.current(topic, self.deadline()).await?;
        let site = |share: &Share| Site {
            admin: self.clone(),
            route: route.clone(),
            share: share.clone(),
            accepts_slaves: false,
        };
        Ok(route.shares.iter().map(site).collect())
    }
}

impl Site {
    pub fn or_its_slaves(self) -> Self {
        Self { accepts_slaves: true, ..self }
    }

    pub fn deadline(&self) -> Instant {
        self.admin.deadline()
    }

    /// A request whose answer is lost is not repeated, since a repeat would count nothing.
    pub async fn ask<T: FromReply>(&self, request: request::Kind) -> Result<T, Error> {
        let (share, version, deadline) = (&self.share, self.route.version, self.deadline());
        let attempt = || async {
            match self.accepts_slaves {
                true => ask_any_replica(share, version, &request, deadline).await,
                false => ask_master(share, version, &request, deadline).await,
            }
        };
        let is_worth_waiting = |result: &Result<T, _>| result.as_ref().is_err_and(is_not_master);
        self.admin.await_master(deadline, attempt, is_worth_waiting).await
    }

    /// With the floors of the group `group_id`, unless that is zero.
    pub async fn queues(&self, group_id: u64) -> Result<wire::Queues, Error> {
        let get = wire::GetQueues { topic_id: self.route.topic_id, group_id };
        self.ask(request::Kind::GetQueues(get)).await
    }

    pub async fn page(&self, request: request::Kind) -> Result<Page, Error> {
        let (answer, attachment) = self.ask::<(wire::Messages, Bytes)>(request).await?;
        Page::parse(&self.route, &self.share.set, answer, attachment)
    }

    /// The newest matches among the queues' messages, or among the `pending` ones.
    pub async fn find(&self, by: &By, pending: bool, limit: u32) -> Result<Page, Error> {
        let (topic_id, by, limit) = (self.route.topic_id, Some(by.clone()), limit.min(MAX_FOUND));
        self.page(request::Kind::FindMessages(wire::FindMessages {
            topic_id,
            by,
            limit,
            pending,
            half: false,
        }))
        .await
    }
}

/// Does `work` on all `sites` side by side, and names each result by its set.
pub(super) async fn on_each<T, F: Future<Output = Result<T, Error>>>(
    sites: impl IntoIterator<Item = Site>,
    work: impl Fn(Site) -> F,
) -> Vec<(Arc<str>, Result<T, Error>)> {
    let (sets, works): (Vec<_>, Vec<_>) =
        sites.into_iter().map(|site| (site.share.set.clone(), work(site))).unzip();
    sets.into_iter().zip(join_all(works).await).collect()
}

/// The number of messages that were changed, unless the change failed on some set.
pub(super) fn tally(count: u64, what: &str, failure: Option<Error>) -> Result<u64, Error> {
    match failure {
        None => Ok(count),
        Some(cause) if count == 0 => Err(cause),
        Some(cause) => Err(Error::Partial { done: format!("{what} {count}"), cause: cause.into() }),
    }
}
