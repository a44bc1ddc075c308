//! A batch that takes no more messages, and what its attempts have shown.
//!
//! | The attempt ends with | It counts | Next, while retries and time are left |
//! |---|---|---|
//! | `SEND_OK` | yes | nothing |
//! | a shortfall | yes | another set, if the terms ask for that |
//! | NOT_MASTER, OUT_OF_ORDER, THROTTLED | no | the same set |
//! | UNAVAILABLE | yes | another set, or else the same |
//! | a lost connection, OUTCOME_UNKNOWN, nonsense | yes | the same as that, unless at most once |
//! | DISK_FULL, DAMAGED | yes | another set |
//! | DRAINING | no | another set, whatever the terms unless this set may have it |
//! | any other refusal, the deadline | yes | nothing |

use std::sync::Arc;

use apogeemq_protocol::batch::Run;
use apogeemq_protocol::wire;
use tokio::time::Instant;

use super::Delay;
use super::batch::{OpenBatch, OpenRun, Promise};
use super::receipt::{Fate, PendingIn, SendStatus, Stored};
use super::routing::Routing;
use super::terms::{Guarantee, Terms, Timing};
use crate::{Error, RefusalCode};

pub(super) struct Flight {
    pub runs: Vec<Run>,
    /// Of each run, on the set that the flight is with. The topic's id is left to its ticket.
    pub targets: Vec<wire::Target>,
    pub terms: Terms,
    pub deadline: Instant,
    pub attempts: u32,
    /// How many of the runs, from the first, may go to any queue.
    free_runs: usize,
    promises: Vec<Promise>,
    /// The queue and offset of each run, once an attempt has stored them.
    stored: Option<Vec<Stored>>,
    /// The sets that have the batch or may have it. Under a new number they would store it twice.
    holders: Vec<Arc<str>>,
    /// Why the latest attempt failed.
    error: Option<Error>,
}

/// Where a flight may be tried next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Nowhere,
    /// The same set, which has not looked at it yet.
    Here,
    /// Another set if there is one to go to, and otherwise the same.
    Anywhere,
    Elsewhere,
    /// A set that is not draining, for the runs that may go there.
    Away,
}

/// Runs and what became of each, to be told once no lock is held.
pub(super) type Concluded = Vec<(Promise, Fate)>;

impl Flight {
    /// `free_queue` is for the runs that may go anywhere.
    pub fn seal(batch: OpenBatch, free_queue: u32) -> Self {
        let count = batch.runs.len();
        let free_runs = batch.runs.partition_point(|run| run.key.queue.is_none());
        let (mut runs, mut targets, mut promises) =
            (Vec::with_capacity(count), Vec::with_capacity(count), Vec::with_capacity(count));
        for OpenRun { key, builder, promise } in batch.runs {
            runs.push(builder.finish().expect("a run is opened by its first message"));
            let (queue, delay) = (key.queue.unwrap_or(free_queue), key.delay.map(Delay::to_wire));
            targets.push(wire::Target { topic_id: 0, queue, delay, half: batch.terms.is_half });
            promises.push(promise);
        }
        let OpenBatch { terms, deadline, .. } = batch;
        let (stored, holders, error) = Default::default();
        Self {
            runs,
            targets,
            terms,
            deadline,
            attempts: 0,
            free_runs,
            promises,
            stored,
            holders,
            error,
        }
    }

    pub fn messages(&self) -> u64 {
        self.runs.iter().map(|run| u64::from(run.count())).sum()
    }

    pub fn may_move_to(&self, set: &Arc<str>) -> bool {
        // A half message left behind would be checked and committed, and so be delivered twice.
        let is_bound = self.terms.is_half && !self.holders.is_empty();
        self.terms.moves && !is_bound && !self.holders.contains(set)
    }

    /// Whether its free runs may go to `set`, now that their own has refused them for good.
    pub fn may_flee_to(&self, set: &Arc<str>) -> bool {
        self.may_move_to(set) || self.free_runs > 0 && self.holders.is_empty()
    }

    /// Takes out the runs that have queues of their own, of which there may be none.
    pub fn split_off_pinned_runs(&mut self) -> Self {
        Self {
            runs: self.runs.split_off(self.free_runs),
            targets: self.targets.split_off(self.free_runs),
            promises: self.promises.split_off(self.free_runs),
            free_runs: 0,
            stored: None,
            holders: self.holders.clone(),
            error: self.error.clone(),
            ..*self
        }
    }

    pub fn on_stored(
        &mut self,
        set: &Arc<str>,
        status: SendStatus,
        (offsets, routing): (Vec<u64>, Option<Routing>),
        pending_in: impl FnOnce() -> PendingIn,
    ) -> Next {
        self.attempts += 1;
        let is_held = self.terms.timing != Timing::Now || self.terms.is_half;
        let pending_in = is_held.then(|| Arc::new(pending_in()));
        let mut before = 0;
        let places = self.runs.iter().map(|run| {
            before += run.count();
            before - run.count()
        });
        let runs = self.targets.iter().zip(offsets).zip(places);
        let stored = runs.map(|((target, offset), place)| Stored {
            routing: routing.as_ref().map(|first| first.later(place)),
            broker: set.clone(),
            queue: target.queue,
            pending_in: pending_in.clone().filter(|_| target.delay.is_some() || target.half),
            offset,
            status,
            attempts: self.attempts,
        });
        self.stored = Some(stored.collect());
        if status == SendStatus::SendOk || !self.terms.retry_shortfalls {
            return Next::Nowhere;
        }
        self.holders.push(set.clone());
        self.if_retries_are_left(Next::Elsewhere)
    }

    pub fn on_failed(&mut self, set: &Arc<str>, error: Error) -> Next {
        use RefusalCode::*;
        let next = match (&error, error.refusal_code()) {
            (_, Some(NotMaster | OutOfOrder | Throttled)) => Next::Here,
            (_, Some(Draining)) => Next::Away,
            (Error::Timeout { .. } | Error::Closed, _) => Next::Nowhere,
            (_, None | Some(OutcomeUnknown)) if self.terms.guarantee == Guarantee::AtMostOnce => {
                Next::Nowhere
            }
            (_, None | Some(OutcomeUnknown | Unavailable)) => Next::Anywhere,
            (_, Some(DiskFull | Damaged)) => Next::Elsewhere,
            (_, Some(_)) => Next::Nowhere,
        };
        if error.leaves_doubt() && !self.holders.contains(set) {
            self.holders.push(set.clone());
        }
        self.error = Some(error);
        if matches!(next, Next::Here | Next::Away) {
            return next;
        }
        self.attempts += 1;
        self.if_retries_are_left(next)
    }

    /// Whether an attempt that is lost with its connection would not be the last.
    pub fn survives_a_lost_attempt(&self) -> bool {
        self.attempts < self.terms.retries && self.terms.guarantee != Guarantee::AtMostOnce
    }

    /// Ends the flight between attempts, for this reason.
    pub fn give_up(mut self, error: Error) -> Concluded {
        self.error = Some(error);
        self.conclude()
    }

    /// Ends the flight with the most that any attempt has achieved or may have.
    pub fn conclude(self) -> Concluded {
        let promises = self.promises.into_iter();
        if let Some(stored) = self.stored {
            let fate = |stored| Fate::Stored(Stored { attempts: self.attempts, ..stored });
            return promises.zip(stored.into_iter().map(fate)).collect();
        }
        let error = self.error.expect("a flight that is not stored ends for a reason");
        let fate = if self.holders.is_empty() { Fate::NotStored } else { Fate::Unknown };
        promises.map(|promise| (promise, fate(error.clone()))).collect()
    }

    fn if_retries_are_left(&self, next: Next) -> Next {
        if self.attempts <= self.terms.retries { next } else { Next::Nowhere }
    }
}
