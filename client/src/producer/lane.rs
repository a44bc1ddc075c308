//! The batches of one topic for one broker set, and when the next of them is written.

use std::collections::VecDeque;
use std::time::Duration;

use apogeemq_protocol::wire;
use tokio::time::Instant;

use super::batch::{Load, OpenBatch};
use super::flight::{Concluded, Flight, Next};
use super::health::{Health, Mark, SLOW, Trouble};
use super::ledger::Ledger;
use super::receipt::SendStatus;
use super::terms::{Terms, Timing};
use crate::backoff::pause_for_master;
use crate::cluster::Share;
use crate::context::Context;
use crate::{Error, RefusalCode};

pub(super) const FULL_BATCH: Load = Load { messages: 1024, bytes: 256 << 10 };
/// With this many batches unanswered, the last one stays open and grows. Writing it sooner would
/// not get it stored sooner.
const UNANSWERED_BEFORE_HOLDING: usize = 2;
/// Bounds how much is in doubt when a connection breaks, and how long acks queue behind sends.
const MAX_UNANSWERED: usize = 16;
/// How far back a message looks for a batch on its terms.
const OPEN_BATCHES: usize = 8;
/// Before a set that refused a batch is asked again, for each attempt so far.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Well within the second by which a user may be ahead of its rate, so that none of the rate is lost.
const THROTTLED_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Lane {
    pub share: Share,
    /// Those that have never been written, oldest first.
    pub batches: VecDeque<OpenBatch>,
    pub ledger: Ledger,
    /// Whether the link holds a ticket that it has not used yet.
    pub has_ticket: bool,
    /// How large recent runs were, so that a new one need not grow and copy its bodies again.
    pub run_bytes: usize,
    next_queue: u32,
    standing: Standing,
}

/// What the set's present master has shown. A new master starts afresh.
#[derive(Default)]
struct Standing {
    health: Health,
    /// Nothing is written until then.
    paused_until: Option<Instant>,
    /// The latest refusal, and since when there have been only refusals.
    refusal: Option<(Error, Instant)>,
}

/// A flight on its way to a broker.
pub(super) struct Attempt {
    pub flight: Flight,
    pub stamp: Stamp,
}

#[derive(Clone, Copy)]
pub(super) struct Stamp {
    /// The number of the flight's first message.
    pub first: u64,
    was_oldest: bool,
    epoch: u64,
    written_at: Instant,
}

impl Lane {
    pub fn new(share: Share, context: &Context) -> Self {
        Self {
            ledger: Ledger::new(context.new_producer_id()),
            next_queue: context.random() as u32 % share.queues,
            share,
            batches: VecDeque::new(),
            has_ticket: false,
            run_bytes: 0,
            standing: Standing::default(),
        }
    }

    /// The same lane under a newer route.
    pub fn with_share(mut self, share: Share) -> Self {
        if (share.epoch, share.is_draining) != (self.share.epoch, self.share.is_draining) {
            self.standing = Standing::default();
        }
        Self { share, ..self }
    }

    pub fn trouble(&self) -> Trouble {
        Trouble {
            is_draining: self.share.is_draining || self.standing.health.is(Mark::Draining),
            is_down: self.share.link.is_down(),
            lacks_master: !self.share.has_master,
            is_failing: self.standing.health.is(Mark::Failing),
            is_short_of_copies: self.share.is_short_of_copies,
            is_slow: self.standing.health.is(Mark::Slow),
        }
    }

    /// The newest batch on `terms`, unless joining it would put a message that has a queue of its
    /// own ahead of another with the same delay.
    pub fn newest_on(&self, terms: Terms, has_queue: bool) -> Option<usize> {
        let mut newest = self.batches.iter().enumerate().rev().take(OPEN_BATCHES);
        let must_go_first = |batch: &OpenBatch| {
            batch.has_pinned_run() && [terms.timing, Timing::Apart].contains(&batch.terms.timing)
        };
        let (index, batch) =
            newest.find(|(_, b)| b.terms == terms || has_queue && must_go_first(b))?;
        (batch.terms == terms && terms.timing != Timing::Apart).then_some(index)
    }

    /// Whether a batch should be written now.
    pub fn is_ready(&self) -> bool {
        let is_closed = self.ledger.waiting().next().is_some()
            || match self.batches.front() {
                Some(oldest) => self.batches.len() > 1 || !oldest.load.within(FULL_BATCH),
                None => return false,
            };
        let limit = if is_closed { MAX_UNANSWERED } else { UNANSWERED_BEFORE_HOLDING };
        self.ledger.unanswered().nth(limit - 1).is_none()
            && self.standing.paused_until.is_none()
            && self.ledger.admits_next()
    }

    /// Takes the batch that should be written now. Those whose time is up go to `concluded`.
    pub fn take(
        &mut self,
        now: Instant,
        concluded: &mut Concluded,
    ) -> Option<(Attempt, wire::Numbering)> {
        let waiting = self.ledger.waiting().next().map(|flight| flight.deadline);
        let deadlines = waiting.into_iter().chain(self.batches.front().map(|b| b.deadline));
        if deadlines.min()? <= now {
            self.expire(now, concluded);
        }
        if !self.is_ready() {
            return None;
        }
        if self.ledger.waiting().next().is_none() {
            let batch = self.batches.pop_front()?;
            if batch.terms.timing == Timing::Now {
                let run_bytes = (batch.load.bytes / batch.runs.len()).next_power_of_two();
                self.run_bytes = run_bytes.max(self.run_bytes / 2).min(FULL_BATCH.bytes);
            }
            let queue = if batch.has_free_run() { self.turn_queue() } else { 0 };
            self.ledger.enter(Flight::seal(batch, queue));
        }
        let (flight, numbering) = self.ledger.lend(now)?;
        let stamp = Stamp {
            first: numbering.first,
            was_oldest: numbering.first == numbering.settled_below,
            epoch: self.share.epoch,
            written_at: now,
        };
        Some((Attempt { flight, stamp }, numbering))
    }

    /// Takes in a flight from another set. All the runs of such a flight may go anywhere.
    pub fn adopt(&mut self, mut flight: Flight) {
        let queue = self.turn_queue();
        flight.targets.iter_mut().for_each(|target| target.queue = queue);
        self.ledger.enter(flight);
    }

    /// Learns from how an attempt ended. Returns whether the set has fallen out of favour by it.
    pub fn note(&mut self, stamp: Stamp, end: &Result<SendStatus, Error>, now: Instant) -> bool {
        self.ledger.is_cautious = match end {
            Ok(_) => false,
            Err(error) => self.ledger.is_cautious || error.refusal_code().is_some(),
        };
        if stamp.epoch != self.share.epoch {
            return false;
        }
        let Standing { health, paused_until, refusal } = &mut self.standing;
        let error = match end {
            Ok(status) => {
                *refusal = None;
                match status {
                    SendStatus::SendOk if now < stamp.written_at + SLOW => {
                        *health = Health::default();
                        return false;
                    }
                    SendStatus::SendOk => health.strike(Mark::Slow, now),
                    _ => health.strike(Mark::Failing, now),
                }
                return true;
            }
            Err(error) => error,
        };
        use RefusalCode::*;
        let code = error.refusal_code();
        // Behind another batch, that refusal only echoes what happened to the other.
        if code == Some(OutOfOrder) && !stamp.was_oldest {
            return false;
        }
        let since = refusal.take().map_or(now, |(_, since)| since);
        *refusal = code.map(|_| (error.clone(), since));
        match code {
            Some(NotMaster | OutOfOrder) => {
                *paused_until = Some(now + pause_for_master(now - since));
                health.note_change_of_master(now);
            }
            Some(Throttled) => *paused_until = Some(now + THROTTLED_PAUSE),
            None | Some(Unavailable | OutcomeUnknown | DiskFull | Damaged) => {
                health.strike(Mark::Failing, now);
            }
            Some(Draining) => health.strike(Mark::Draining, now),
            Some(_) => return false,
        }
        true
    }

    /// Has a flight written again under the same number.
    pub fn repeat(&mut self, Attempt { flight, stamp }: Attempt, next: Next, now: Instant) {
        // After a lost connection it is the link that sets the pace.
        if next != Next::Here && stamp.epoch == self.share.epoch && self.standing.refusal.is_some()
        {
            let pause = RETRY_PAUSE.min(self.share.link.context.timeout / 20);
            self.standing.paused_until = Some(now + pause * flight.attempts.min(5));
        }
        self.ledger.take_back(stamp.first, flight);
    }

    /// Does what has fallen due.
    pub fn review(&mut self, now: Instant, concluded: &mut Concluded) {
        self.expire(now, concluded);
        self.standing.paused_until.take_if(|until| *until <= now);
        if self.ledger.unanswered().any(|since| since + SLOW <= now) {
            self.standing.health.strike(Mark::Slow, now);
        }
        self.standing.health.forgive_if_due(now);
    }

    /// When something next falls due.
    pub fn next_review(&self) -> Option<Instant> {
        let Standing { health, paused_until, .. } = &self.standing;
        let turns_slow = || self.ledger.unanswered().min().map(|since| since + SLOW);
        let deadlines = self.batches.iter().map(|batch| batch.deadline);
        let deadlines = deadlines.chain(self.ledger.waiting().map(|flight| flight.deadline));
        deadlines.chain(*paused_until).chain(health.marked_until().or_else(turns_slow)).min()
    }

    /// Gives up the batches, of those that are not being answered, whose deadlines `chosen` picks.
    pub fn give_up(
        &mut self,
        chosen: impl Fn(Instant) -> bool,
        error: &Error,
        concluded: &mut Concluded,
    ) {
        let unwritten: VecDeque<_>;
        (unwritten, self.batches) = self.batches.drain(..).partition(|b| chosen(b.deadline));
        let flights = self.ledger.withdraw(|flight| chosen(flight.deadline)).into_iter();
        let flights = flights.chain(unwritten.into_iter().map(|batch| Flight::seal(batch, 0)));
        concluded.extend(flights.flat_map(|flight| flight.give_up(error.clone())));
    }

    fn expire(&mut self, now: Instant, concluded: &mut Concluded) {
        let link = &self.share.link;
        let refusal = self.standing.refusal.as_ref().filter(|_| !link.is_down());
        let cause = refusal.map_or_else(|| link.obstacle(), |(error, _)| error.to_string());
        let error = link.context.timed_out(cause);
        self.give_up(|deadline| deadline <= now, &error, concluded);
    }

    fn turn_queue(&mut self) -> u32 {
        self.next_queue = (self.next_queue + 1) % self.share.queues;
        self.next_queue
    }
}
