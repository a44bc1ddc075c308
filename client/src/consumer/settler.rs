//! The acks, failures and extensions that one consumer owes one broker set for one topic, sent in batches.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use apogeemq_protocol::wire::{self, request};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::member::Member;
use super::settlement::{Answer, Settlement, Settlements};
use super::subscription::Subscription;
use crate::backoff::Backoff;
use crate::cluster::{Route, Share};
use crate::context::OnDrop;
use crate::link::{FromReply, Job, Outgoing, Reply};
use crate::outcome::{Outcome, Watcher};
use crate::{Error, RefusalCode};

/// With this many batches unanswered, the next stays open and grows. Each is a record in the log.
const MAX_UNANSWERED: usize = 2;

/// Under which attachment, master and reset a message was delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Holder {
    pub consumer_id: u64,
    pub epoch: u64,
    pub generation: u64,
}

/// Outlasts attachments: an ack is good on any connection and any master, and harmless to repeat.
pub(super) struct Settler {
    pub share: Share,
    pub subscription: Arc<Subscription>,
    /// The last batch that failed, and the attachment that it was for.
    pub failure: watch::Sender<Option<(u64, Error)>>,
    /// The latest attachment for which a batch was refused because the group has been reset.
    pub overtaken: watch::Sender<u64>,
    pub route: Arc<Route>,
    member: String,
    /// What the client's shutdown waits for.
    consuming: TaskTracker,
    state: Mutex<State>,
    progress: Notify,
}

struct State {
    /// Oldest first.
    batches: VecDeque<SettleBatch>,
    /// The serials of the batches that have no result, written or not.
    unconcluded: BTreeSet<u64>,
    next_serial: u64,
    backoff: Backoff,
    is_paused: bool,
    unanswered: usize,
    /// Whether the link holds a ticket that it has not used yet.
    has_ticket: bool,
}

struct SettleBatch {
    serial: u64,
    holder: Holder,
    settlements: Settlements,
    deadline: Instant,
    /// Why it has to be written again.
    setback: Option<Error>,
    outcome: Arc<Outcome<Answer>>,
    _delays_shutdown: TaskTrackerToken,
}

impl Settler {
    pub fn new(
        share: Share,
        route: Arc<Route>,
        member: &Member,
        subscription: Arc<Subscription>,
    ) -> Self {
        let state = Mutex::new(State {
            batches: VecDeque::new(),
            unconcluded: BTreeSet::new(),
            next_serial: 0,
            backoff: Backoff::new(&share.link.context),
            is_paused: false,
            unanswered: 0,
            has_ticket: false,
        });
        let (failure, overtaken, progress) = Default::default();
        let (consuming, member) = (member.core.consuming.clone(), member.terms.name.to_string());
        Self { share, subscription, failure, overtaken, route, member, consuming, state, progress }
    }

    pub fn topic(&self) -> &Arc<str> {
        &self.route.topic
    }

    pub fn settle(
        self: &Arc<Self>,
        holder: Holder,
        settlement: Settlement,
        queue: u32,
        offsets: Range<u64>,
    ) -> Watcher<Answer> {
        let context = &self.share.link.context;
        let deadline = context.deadline();
        let mut state = self.state.lock();
        let has_room = |batch: &SettleBatch| {
            batch.holder == holder
                && batch.settlements.has_room()
                && deadline <= batch.deadline + context.timeout / 10
        };
        if !state.batches.back().is_some_and(has_room) {
            let serial = state.next_serial;
            state.next_serial += 1;
            state.unconcluded.insert(serial);
            state.batches.push_back(SettleBatch {
                serial,
                holder,
                settlements: Settlements::default(),
                deadline,
                setback: None,
                outcome: Outcome::new(),
                _delays_shutdown: self.consuming.token(),
            });
        }
        let batch = state.batches.back_mut().expect("there was a batch, or one was just opened");
        batch.settlements.add(settlement, queue, offsets);
        let confirmation = batch.outcome.watch();
        self.offer(state);
        confirmation
    }

    /// Waits until everything settled so far has been confirmed or has failed.
    pub async fn flush(&self) {
        let horizon = self.state.lock().next_serial;
        loop {
            let progress = pin!(self.progress.notified());
            if self.state.lock().unconcluded.first().is_none_or(|&serial| serial >= horizon) {
                return;
            }
            progress.await;
        }
    }

    /// Gives the link a ticket, if there is a batch to write and the link has none.
    fn offer(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.has_ticket || state.is_paused || state.unanswered >= MAX_UNANSWERED {
            return;
        }
        let Some(deadline) = state.batches.front().map(|batch| batch.deadline) else { return };
        let ticket = Ticket { settler: self.clone(), written: None };
        match self.share.link.submit(Box::new(ticket), None, deadline) {
            Ok(()) => state.has_ticket = true,
            Err(error) => {
                for batch in std::mem::take(&mut state.batches) {
                    self.conclude(&mut state, &batch, Err(error.clone()));
                }
            }
        }
    }

    /// Has `batch` written again after a pause.
    fn repeat(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        mut batch: SettleBatch,
        error: Error,
    ) {
        if error.leaves_doubt() {
            batch.settlements.withdraw_failures();
        }
        let left = batch.deadline.saturating_duration_since(Instant::now());
        let was_paused = std::mem::replace(&mut state.is_paused, true);
        let pause = (!was_paused).then(|| state.backoff.pause_after(&error).min(left));
        batch.setback = Some(error);
        let place = state.batches.partition_point(|other| other.serial < batch.serial);
        state.batches.insert(place, batch);
        // The link needs a ticket that carries this batch's deadline, which may be earlier.
        state.has_ticket = false;
        drop(state);

        let Some(pause) = pause else { return };
        let (link, settler) = (self.share.link.clone(), self.clone());
        let resume = OnDrop(move || {
            let mut state = settler.state.lock();
            state.is_paused = false;
            settler.offer(state);
        });
        self.share.link.context.spawn(async move {
            let _resume = resume;
            link.pause(pause).await;
        });
    }

    fn conclude(&self, state: &mut State, batch: &SettleBatch, result: Answer) {
        if let Err(error) = &result {
            tracing::warn!(topic = &*self.route.topic, "acks were not confirmed: {error}");
            self.failure.send_replace(Some((batch.holder.consumer_id, error.clone())));
        }
        self.subscription.meter.settled(&batch.settlements.messages, result.is_ok());
        state.unconcluded.remove(&batch.serial);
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
        if state.is_paused {
            return None;
        }
        let batch = self.written.insert(state.batches.pop_front()?);
        state.unanswered += 1;
        settler.offer(state);
        let Holder { consumer_id, epoch, generation } = batch.holder;
        Some(Outgoing {
            kind: request::Kind::Settle(wire::Settle {
                group_id: settler.subscription.group_id(),
                topic_id: settler.route.topic_id,
                member: settler.member.clone(),
                consumer_id,
                epoch,
                generation,
                ..batch.settlements.request()
            }),
            catalog_version: settler.route.version,
            attachment: Vec::new(),
            deadline: batch.deadline,
        })
    }

    fn finish(self: Box<Self>, result: Result<Reply, Error>) {
        let mut state = self.settler.state.lock();
        let result = result.and_then(wire::Settled::from_reply);
        let batch = if self.written.is_some() {
            state.unanswered -= 1;
            self.written
        } else {
            state.has_ticket = false;
            let is_due = state.batches.front().is_some_and(|b| b.deadline <= Instant::now());
            is_due.then(|| state.batches.pop_front()).flatten()
        };
        let Some(mut batch) = batch else { return self.settler.offer(state) };
        let result = match (result, batch.setback.take()) {
            (Ok(settled), _) => {
                state.backoff.start_over();
                Ok(batch.settlements.lapsed_with(settled.lapsed))
            }
            // The reset has decided what becomes of these messages, so nothing is owed any more.
            (Err(error), _) if error.refusal_code() == Some(RefusalCode::Reset) => {
                self.settler.overtaken.send_modify(|id| *id = batch.holder.consumer_id.max(*id));
                Ok(batch.settlements.all_lapsed())
            }
            // An earlier refusal says more than a last attempt that was cut short.
            (Err(Error::Timeout { .. }), Some(setback)) => {
                Err(self.settler.share.link.context.timed_out(setback))
            }
            (Err(error), _) if error.is_transient() && !matches!(error, Error::Timeout { .. }) => {
                return self.settler.repeat(state, batch, error);
            }
            (Err(error), _) => Err(error),
        };
        self.settler.conclude(&mut state, &batch, result);
        self.settler.offer(state);
    }
}
