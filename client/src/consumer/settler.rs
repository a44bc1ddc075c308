//! The acks and failures that one consumer owes one broker set, sent in batches.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use apogeemq_protocol::limits::MAX_RANGES_PER_SETTLE;
use apogeemq_protocol::wire::{self, request};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::ranges::Ranges;
use crate::Error;
use crate::cluster::{Route, Share};
use crate::link::{FromReply, Job, Outgoing, Reply};
use crate::outcome::{Outcome, Watcher};

/// With this many batches unanswered, the next stays open and grows. Each is a record in the log.
const MAX_UNANSWERED: usize = 2;

#[derive(Clone, Copy)]
pub(super) enum Settlement {
    Acked,
    Failed,
}

/// Under which attachment and master a message was delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Holder {
    pub consumer_id: u64,
    pub epoch: u64,
}

/// Outlasts attachments: an ack is good on any connection.
pub(super) struct Settler {
    pub share: Share,
    /// The last batch that failed, and the attachment that it was for.
    pub failure: watch::Sender<Option<(u64, Error)>>,
    route: Arc<Route>,
    group_id: u64,
    /// What the client's shutdown waits for.
    consuming: TaskTracker,
    state: Mutex<State>,
    progress: Notify,
}

#[derive(Default)]
struct State {
    batches: VecDeque<SettleBatch>,
    unanswered: usize,
    /// Whether the link holds a ticket that it has not used yet.
    has_ticket: bool,
}

struct SettleBatch {
    holder: Holder,
    acked: Ranges,
    failed: Ranges,
    deadline: Instant,
    outcome: Arc<Outcome<Result<(), Error>>>,
    _delays_shutdown: TaskTrackerToken,
}

impl Settler {
    pub fn new(share: Share, route: Arc<Route>, group_id: u64, consuming: TaskTracker) -> Self {
        let (failure, state, progress) = Default::default();
        Self { share, failure, route, group_id, consuming, state, progress }
    }

    pub fn settle(
        self: &Arc<Self>,
        holder: Holder,
        settlement: Settlement,
        queue: u32,
        offset: u64,
    ) -> Watcher<Result<(), Error>> {
        let mut state = self.state.lock();
        let has_room = |batch: &SettleBatch| {
            batch.holder == holder && batch.acked.len() + batch.failed.len() < MAX_RANGES_PER_SETTLE
        };
        if !state.batches.back().is_some_and(has_room) {
            state.batches.push_back(SettleBatch {
                holder,
                acked: Ranges::default(),
                failed: Ranges::default(),
                deadline: self.share.link.context.deadline(),
                outcome: Outcome::new(),
                _delays_shutdown: self.consuming.token(),
            });
        }
        let batch = state.batches.back_mut().expect("there was a batch, or one was just opened");
        match settlement {
            Settlement::Acked => batch.acked.add(queue, offset),
            Settlement::Failed => batch.failed.add(queue, offset),
        }
        let confirmation = batch.outcome.watch();
        self.offer(state);
        confirmation
    }

    /// Waits until everything settled has been confirmed or has failed.
    pub async fn flush(&self) {
        let is_idle = |state: &State| state.batches.is_empty() && state.unanswered == 0;
        loop {
            let progress = pin!(self.progress.notified());
            if is_idle(&self.state.lock()) {
                return;
            }
            progress.await;
        }
    }

    /// Gives the link a ticket, if there is a batch to write and the link has none.
    fn offer(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.has_ticket || state.unanswered >= MAX_UNANSWERED {
            return;
        }
        let Some(deadline) = state.batches.front().map(|batch| batch.deadline) else { return };
        let ticket = Ticket { settler: self.clone(), written: None };
        match self.share.link.submit(Box::new(ticket), None, deadline) {
            Ok(()) => state.has_ticket = true,
            Err(error) => {
                state.batches.drain(..).for_each(|batch| self.conclude(&batch, Err(error.clone())));
            }
        }
    }

    fn conclude(&self, batch: &SettleBatch, result: Result<(), Error>) {
        if let Err(error) = &result {
            tracing::warn!(topic = &*self.route.topic, "acks were not confirmed: {error}");
            self.failure.send_replace(Some((batch.holder.consumer_id, error.clone())));
        }
        batch.outcome.set(result);
        self.progress.notify_waiters();
    }
}

/// A turn on the link, for the oldest batch.
struct Ticket {
    settler: Arc<Settler>,
    written: Option<SettleBatch>,
}

impl Job for Ticket {
    fn start(&mut self) -> Option<Outgoing> {
        let settler = &self.settler;
        let mut state = settler.state.lock();
        state.has_ticket = false;
        let batch = self.written.insert(state.batches.pop_front()?);
        state.unanswered += 1;
        settler.offer(state);
        Some(Outgoing {
            kind: request::Kind::Settle(wire::Settle {
                group_id: settler.group_id,
                topic_id: settler.route.topic_id,
                epoch: batch.holder.epoch,
                acked: batch.acked.take_merged(),
                failed: batch.failed.take_merged(),
                consumer_id: batch.holder.consumer_id,
            }),
            catalog_version: settler.route.version,
            attachment: Vec::new(),
            deadline: batch.deadline,
        })
    }

    fn finish(self: Box<Self>, result: Result<Reply, Error>) {
        let mut state = self.settler.state.lock();
        let batch = if self.written.is_some() {
            state.unanswered -= 1;
            self.written
        } else {
            state.has_ticket = false;
            state.batches.pop_front()
        };
        if let Some(batch) = &batch {
            self.settler.conclude(batch, result.and_then(wire::Done::from_reply).map(drop));
        }
        self.settler.offer(state);
    }
}
