//! Having a set store a transaction, and finding out whether it has.
//!
//! | An attempt ends with | If no earlier one left doubt | If one did |
//! |---|---|---|
//! | `Sent` | committed | committed |
//! | a failure that may pass | it is repeated | it is repeated |
//! | any other refusal | not committed | it is withdrawn, which tells |
//! | the deadline | not committed, unless it was written | unknown |

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::wire::{self, request, response};
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::CommitError;
use super::work::Work;
use crate::backoff::Backoff;
use crate::client::Core;
use crate::cluster::Share;
use crate::consumer::Enlisted;
use crate::link::{FromReply, Reply};
use crate::meter::{SendMeter, Sent};
use crate::producer::{Delay, PendingIn, Stored};
use crate::{Error, Receipt, RefusalCode, SendStatus};

/// A transaction on its way to its set.
struct Commit<'a> {
    share: Share,
    deliveries: &'a [Enlisted],
    request: wire::Transact,
    attachment: Vec<Bytes>,
    catalog_version: u64,
    deadline: Instant,
    /// Those that the set may have acted on.
    attempts: u32,
    is_in_doubt: bool,
}

/// `None` if the transaction has been withdrawn.
struct Answer(Option<wire::Sent>);

impl FromReply for Answer {
    fn from_reply(reply: Reply) -> Result<Self, Error> {
        match reply.kind {
            response::Kind::Done(_) => Ok(Self(None)),
            _ => wire::Sent::from_reply(reply).map(Some).map(Self),
        }
    }
}

pub(super) async fn commit(core: &Core, mut work: Work) -> Result<Vec<Receipt>, CommitError> {
    let (since, mut topics) = (Instant::now(), BTreeMap::<_, usize>::new());
    for run in &work.runs {
        *topics.entry(run.route.topic.clone()).or_default() += run.builder.count() as usize;
    }
    let result = store(core, &mut work).await;
    let sent = match &result {
        Ok(_) => Sent::Stored(SendStatus::SendOk),
        Err(CommitError::Shortfall { status, .. }) => Sent::Stored(*status),
        Err(CommitError::NotCommitted { .. }) => Sent::NotStored,
        Err(CommitError::Unknown { .. }) => Sent::Unknown,
    };
    let cause = result.as_ref().err().and_then(CommitError::cause);
    for (topic, messages) in topics {
        core.sessions.meters.get(&topic, SendMeter::new).batch(sent, messages, since);
        if cause.and_then(Error::refusal_code) == Some(RefusalCode::UnknownTopic) {
            core.routes.doubt(&topic);
        }
    }
    match cause {
        None => work.deliveries.drain(..).for_each(Enlisted::committed),
        Some(cause) => work.roll_back(&format!("its transaction failed: {cause}")),
    }
    result
}

async fn store(core: &Core, work: &mut Work) -> Result<Vec<Receipt>, CommitError> {
    let context = &core.context;
    let acks = work.check().and_then(|()| work.acks());
    let acks = acks.map_err(|cause| CommitError::NotCommitted { cause })?;
    let route = work
        .runs
        .first()
        .and_then(|run| core.routes.watch(&run.route.topic).borrow().route.clone());
    let current = |share: &Share| {
        let mut shares = route.iter().flat_map(|route| &route.shares);
        shares.find(|now| now.set == share.set).unwrap_or(share).clone()
    };
    let Some(share) = work.site.choose(context, current) else { return Ok(Vec::new()) };

    // One turn for all of a topic's runs, so that its messages with no order key share a queue.
    let turn = context.random() as u32;
    let targets = work.runs.iter().map(|run| {
        let there = run.route.shares.iter().find(|there| there.set == share.set);
        let queue = run.queue.unwrap_or(turn % there.map_or(1, |there| there.queues));
        let (topic_id, delay) = (run.route.topic_id, run.delay.map(Delay::to_wire));
        wire::Target { topic_id, queue, delay, half: false }
    });
    let targets = targets.collect();
    let runs = work.runs.iter_mut().filter_map(|run| std::mem::take(&mut run.builder).finish());
    let runs: Vec<_> = runs.collect();
    let versions = work.runs.iter().map(|run| run.route.version);
    let versions = versions.chain(work.deliveries.iter().map(Enlisted::catalog_version));
    let numbering = core.sessions.numbers.lend(context);
    let mut commit = Commit {
        share,
        deliveries: &work.deliveries,
        request: wire::Transact {
            targets,
            acks,
            numbering: Some(numbering.clone()),
            withdraw: false,
        },
        attachment: if runs.is_empty() { Vec::new() } else { Batch::encode(runs.iter()) },
        catalog_version: versions.max().unwrap_or_default(),
        deadline: context.deadline(),
        attempts: 0,
        is_in_doubt: false,
    };
    let outcome = commit.run().await;
    core.sessions.numbers.take_back(numbering, work.places.len());

    let (status, sent) = outcome?;
    let receipts = commit.receipts(work, status, &sent);
    match status {
        SendStatus::SendOk => Ok(receipts),
        _ => Err(CommitError::Shortfall { status, receipts }),
    }
}

impl Commit<'_> {
    async fn run(&mut self) -> Result<(SendStatus, wire::Sent), CommitError> {
        let mut consumers =
            self.request.acks.iter().map(|acks| acks.consumer_id).collect::<Vec<_>>();
        for delivery in self.deliveries {
            if let Ok(at) = consumers.binary_search(&delivery.holder().consumer_id) {
                consumers.remove(at);
                _ = timeout_at(self.deadline, delivery.catch_up()).await;
            }
        }
        let sent = match self.ask().await {
            Ok(Some(sent)) => Ok(sent),
            Ok(None) => Err(Error::Protocol("a commit was answered as if withdrawn".into())),
            Err(cause) if !self.is_in_doubt => return Err(CommitError::NotCommitted { cause }),
            Err(cause) => {
                (self.request.withdraw, self.attachment) = (true, Vec::new());
                match self.ask().await {
                    Ok(Some(sent)) => Ok(sent),
                    Ok(None) => return Err(CommitError::NotCommitted { cause }),
                    Err(_) => Err(cause),
                }
            }
        };
        sent.and_then(|sent| Ok((SendStatus::of(&sent, self.request.targets.len())?, sent)))
            .map_err(|cause| CommitError::Unknown { cause })
    }

    /// Repeats the request until it is answered or refused for good, or the time is up.
    async fn ask(&mut self) -> Result<Option<wire::Sent>, Error> {
        let link = self.share.link.clone();
        let (mut backoff, mut setback) = (Backoff::new(&link.context), None);
        while Instant::now() < self.deadline {
            // Leases end with their connection, so only doubt makes the next one worth waiting for.
            if !self.is_in_doubt && !self.deliveries.iter().all(Enlisted::is_held) {
                return Err(Error::LeaseLapsed);
            }
            let Ok(session) = timeout_at(self.deadline, link.connected()).await else { break };
            let request = (request::Kind::Transact(self.request.clone()), self.attachment.clone());
            let answer =
                link.call_with(Some(session), self.catalog_version, request, self.deadline);
            let error = match answer.await {
                Ok(Answer(sent)) => return Ok(sent),
                Err(error) => error,
            };
            if error.leaves_doubt() {
                (self.is_in_doubt, self.attempts) = (true, self.attempts + 1);
            }
            match error.refusal_code() {
                Some(RefusalCode::Conflict) => return Err(Error::LeaseLapsed),
                _ if matches!(error, Error::Timeout { .. }) || !error.is_transient() => {
                    return Err(error);
                }
                _ => {}
            }
            let left = self.deadline.saturating_duration_since(Instant::now());
            link.pause(backoff.pause_after(&error).min(left)).await;
            setback = Some(error.to_string());
        }
        let cause = setback.filter(|_| !link.is_down()).unwrap_or_else(|| link.obstacle());
        Err(link.context.timed_out(cause))
    }

    fn receipts(&self, work: &Work, status: SendStatus, sent: &wire::Sent) -> Vec<Receipt> {
        let runs = work.runs.iter().zip(&self.request.targets).zip(&sent.offsets);
        let runs = runs.map(|((run, target), &offset)| Stored {
            broker: self.share.set.clone(),
            queue: target.queue,
            offset,
            status,
            attempts: self.attempts + 1,
            pending_in: run.delay.map(|_| {
                let (topic, topic_id) = (run.route.topic.to_string(), target.topic_id);
                Arc::new(PendingIn { topic, topic_id, epoch: sent.epoch })
            }),
            routing: None,
        });
        let runs: Vec<_> = runs.collect();
        let places = work.places.iter().zip(work.first_id..);
        places.map(|(&(run, index), id)| Receipt::within(&runs[run], index, id)).collect()
    }
}
