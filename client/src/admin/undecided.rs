//! Listing the transactions that are open or parked.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request};
use bytes::Bytes;
use futures_util::future::join_all;

use super::{Admin, Unreachable, ask_master, is_not_master, sort_out};
use crate::cluster::Share;
use crate::link::FromReply;
use crate::stored::Arrivals;
use crate::transaction::Place;
use crate::{Error, StoredMessage, TransactionId};

const PAGE_TRANSACTIONS: u32 = 500;

/// Which undecided transactions are meant: all, unless it is narrowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Undecided {
    topic: Option<String>,
    group: Option<String>,
    parked_only: bool,
}

/// What has become of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionState {
    /// It is undecided, and its producer group is asked about it.
    Open,
    /// It is undecided and out of checks. It waits for a decision or a recheck.
    Parked,
    /// Its message is delivered, at its time if it has a delay.
    Committed,
    /// Its message is never delivered.
    RolledBack,
    /// It was decided so long ago that its set no longer knows how.
    Forgotten,
    /// Its set has no such half message.
    Lost,
}

/// A transaction as its broker set sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransactionInfo {
    /// What to decide it by.
    pub id: TransactionId,
    /// What has become of it.
    pub state: TransactionState,
    /// How often a producer has been asked, while it is undecided.
    pub checks: u32,
    /// Who is asked, unless its half message is gone.
    pub producer_group: Option<String>,
    /// Its half message, unless that is gone or cannot be read. Half messages have offsets of their own.
    pub message: Option<StoredMessage>,
}

/// Undecided transactions, by set, topic, queue and age. It fetches them as they are asked for, so it
/// may lack those that come or go meanwhile.
pub struct Transactions {
    cursors: VecDeque<Cursor>,
    page: std::vec::IntoIter<TransactionInfo>,
    totals: Totals,
    unreachable: Vec<Unreachable>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    open: u64,
    parked: u64,
}

/// A position among the undecided transactions of one set.
#[derive(Clone)]
pub(super) struct Cursor {
    admin: Admin,
    share: Share,
    catalog_version: u64,
    group: Option<String>,
    next: wire::ListTransactions,
}

impl Undecided {
    /// Every open and every parked transaction of the cluster.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those of this topic.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Only those of this producer group. The others are fetched all the same, to tell them apart.
    pub fn producer_group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Only those that are parked.
    pub fn parked(self) -> Self {
        Self { parked_only: true, ..self }
    }
}

impl Admin {
    /// Counts and lists undecided transactions.
    pub async fn transactions(&self, which: &Undecided) -> Result<Transactions, Error> {
        let count = |cursor: Cursor| async move {
            (cursor.share.set.clone(), cursor.totals().await.map(|totals| (cursor, totals)))
        };
        let counted = join_all(self.cursors(which).await?.into_iter().map(count)).await;
        let (sets, unreachable) = sort_out(counted)?;
        let (mut cursors, mut totals) = (VecDeque::new(), Totals::default());
        for (_, (cursor, Totals { open, parked })) in sets {
            cursors.push_back(cursor);
            totals = Totals { open: totals.open + open, parked: totals.parked + parked };
        }
        Ok(Transactions { cursors, page: Default::default(), totals, unreachable })
    }

    /// One for each set that may have any of `which`.
    pub(super) async fn cursors(&self, which: &Undecided) -> Result<Vec<Cursor>, Error> {
        which.group.iter().try_for_each(|group| NameKind::Group.check(group))?;
        let routes = &self.client.core.routes;
        let (topic_id, catalog_version, shares) = match &which.topic {
            Some(topic) => {
                let route = routes.current(topic, self.deadline()).await?;
                (route.topic_id, route.version, route.shares.clone())
            }
            None => {
                let get = request::Kind::GetCluster(wire::GetCluster {});
                let wire::Cluster { sets, catalog_version: version, .. } =
                    self.nameservers().ask(get, self.deadline()).await?;
                (0, version, sets.iter().map(|set| routes.masters.learn(set, 0, version)).collect())
            }
        };
        let (parked_only, limit) = (which.parked_only, PAGE_TRANSACTIONS);
        let next = wire::ListTransactions { topic_id, parked_only, after: None, limit };
        let cursor = |share| Cursor {
            admin: self.clone(),
            share,
            catalog_version,
            group: which.group.clone(),
            next,
        };
        Ok(shares.into_iter().map(cursor).collect())
    }
}

impl Transactions {
    /// How many of the chosen topic and group were open when the listing began, even if only parked
    /// ones are listed. It is `None` if a set is out of reach.
    pub fn open(&self) -> Option<u64> {
        self.unreachable.is_empty().then_some(self.totals.open)
    }

    /// Like [`Self::open`], for those that were parked.
    pub fn parked(&self) -> Option<u64> {
        self.unreachable.is_empty().then_some(self.totals.parked)
    }

    /// The sets whose transactions are left out.
    pub fn unreachable(&self) -> &[Unreachable] {
        &self.unreachable
    }

    /// The next transaction. After an error it tries again, and dropping the future loses nothing.
    pub async fn try_next(&mut self) -> Result<Option<TransactionInfo>, Error> {
        while self.page.len() == 0
            && let Some(cursor) = self.cursors.front_mut()
        {
            match cursor.next_page().await? {
                Some(page) => self.page = page.into_iter(),
                None => drop(self.cursors.pop_front()),
            }
        }
        Ok(self.page.next())
    }
}

impl Cursor {
    pub async fn ask<T: FromReply>(&self, request: request::Kind) -> Result<T, Error> {
        let deadline = self.admin.deadline();
        let attempt = || ask_master(&self.share, self.catalog_version, &request, deadline);
        let is_worth_waiting = |result: &Result<T, _>| result.as_ref().is_err_and(is_not_master);
        self.admin.await_master(deadline, attempt, is_worth_waiting).await
    }

    /// Those of the next page that are of the chosen group, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<TransactionInfo>>, Error> {
        let answer = self.ask(request::Kind::ListTransactions(self.next)).await?;
        let mut page = parse(&self.share.set, answer)?;
        let Some(last) = page.last() else { return Ok(None) };
        let Place { topic_id, queue, offset, .. } = last.id.place;
        self.next.after = Some(wire::HalfPlace { topic_id, queue, offset });
        page.retain(|found| self.group.is_none() || found.producer_group == self.group);
        Ok(Some(page))
    }

    async fn totals(&self) -> Result<Totals, Error> {
        if self.group.is_none() {
            let count = wire::ListTransactions { limit: 0, ..self.next };
            let (wire::Transactions { open, parked, .. }, _) =
                self.ask::<(_, Bytes)>(request::Kind::ListTransactions(count)).await?;
            return Ok(Totals { open, parked });
        }
        let (mut cursor, mut totals) = (self.clone(), Totals::default());
        cursor.next.parked_only = false;
        while let Some(page) = cursor.next_page().await? {
            let parked = page.iter().filter(|it| it.state == TransactionState::Parked).count();
            totals.parked += parked as u64;
            totals.open += (page.len() - parked) as u64;
        }
        Ok(totals)
    }
}

pub(super) fn parse(
    set: &Arc<str>,
    (answer, attachment): (wire::Transactions, Bytes),
) -> Result<Vec<TransactionInfo>, Error> {
    let nonsense = |what: &str| Error::Protocol(format!("a listed transaction has no {what}"));
    let batch = (!attachment.is_empty()).then(|| Batch::parse(attachment)).transpose();
    let batch = batch.map_err(|error| Error::Protocol(error.to_string()))?;
    let mut runs = batch.iter().flat_map(Batch::runs);
    let describe = |listed: wire::Transaction| {
        let state = match listed.state() {
            wire::TransactionState::Open => TransactionState::Open,
            wire::TransactionState::Parked => TransactionState::Parked,
            wire::TransactionState::Committed => TransactionState::Committed,
            wire::TransactionState::RolledBack => TransactionState::RolledBack,
            wire::TransactionState::Forgotten => TransactionState::Forgotten,
            wire::TransactionState::Lost => TransactionState::Lost,
            wire::TransactionState::Unspecified => return Err(nonsense("known state")),
        };
        let wire::HalfPlace { topic_id, queue, offset } =
            listed.place.ok_or_else(|| nonsense("place"))?;
        let place = Place { topic_id, queue, offset, epoch: answer.epoch };
        let id = TransactionId { topic: listed.topic.into(), set: set.clone(), place };
        let (mut producer_group, mut message) = (None, None);
        if let Some(span) = listed.span {
            let run = runs.next().ok_or_else(|| nonsense("run for its span"))?;
            producer_group = run.first().0.transaction().map(|field| field.group.into());
            message = Arrivals::of(&id.topic, set, span, run).next().and_then(|(_, it)| it.ok());
        }
        Ok(TransactionInfo { id, state, checks: listed.checks, producer_group, message })
    };
    answer.transactions.into_iter().map(describe).collect()
}

impl TransactionState {
    /// The name by which the CLI knows it, such as `rolled-back`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Parked => "parked",
            Self::Committed => "committed",
            Self::RolledBack => "rolled-back",
            Self::Forgotten => "forgotten",
            Self::Lost => "lost",
        }
    }
}

impl fmt::Debug for Transactions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transactions")
            .field("totals", &self.totals)
            .field("unreachable", &self.unreachable)
            .finish_non_exhaustive()
    }
}
