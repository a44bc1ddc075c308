//! Asking producers about transactions that stay undecided.
//!
//! Most are decided within milliseconds, and cost nothing here. A sweep looks only at those that
//! are still pinned a tenth of a second later, reads their producer group, and puts them on watch.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Principal;
use apogeemq_protocol::{Epoch, QueueId, Timestamp, TopicId};
use metrics::{counter, gauge};
use tokio::time::Instant;
use tracing::warn;

use super::checkers::{Check, Checkers, Offer};
use super::watch::{Watch, Watched};
use crate::Config;
use crate::core::outbox::Outbox;
use crate::core::timers::due_after;
use crate::core::transfer::add_range;
use crate::core::{
    Cause, ConsumerId, Core, Now, Offsets, Outcome, Output, Refused, SessionId, Ticket,
};
use crate::state::stored::change::Kind;
use crate::state::{State, count, half_lane, is_half, stored};

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// Bounds the memory of the watch, at about 200 bytes each.
const MAX_WATCHED: usize = 500_000;
/// How many transactions each kind of work takes on in one turn.
const TURN_LIMIT: usize = 1024;
/// How long after a failed read it is tried again.
const FAULT_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(in crate::core) struct Checks {
    terms: Terms,
    checkers: Checkers,
    watch: Watch,
    /// For each half lane: how far it has been swept, and where it ended at that time.
    swept: BTreeMap<QueueId, (u64, u64)>,
    next_sweep: Option<Instant>,
    unread: VecDeque<Unread>,
    /// Each with when to try it again.
    unreadable: VecDeque<(Instant, Unread)>,
}

/// Offsets of a half lane that are still to be put on watch, and whether to check them at once.
type Unread = (QueueId, Range<u64>, bool);

#[derive(Clone, Copy, Debug)]
struct Terms {
    first_after: Duration,
    interval: Duration,
    max_checks: u32,
}

type Reviews = BTreeMap<TopicId, stored::Review>;

impl Checks {
    pub fn new(config: &Config) -> Self {
        let (first_after, interval) =
            (config.transaction_check_after, config.transaction_check_interval);
        Self::under(Terms { first_after, interval, max_checks: config.transaction_max_checks })
    }

    fn under(terms: Terms) -> Self {
        let (checkers, watch, swept, next_sweep, unread, unreadable) = Default::default();
        Self { terms, checkers, watch, swept, next_sweep, unread, unreadable }
    }

    /// Ends every checker and forgets the watch.
    pub fn abandon(&mut self, cause: &Refused, outbox: &mut Outbox) {
        let earlier = std::mem::replace(self, Self::under(self.terms));
        earlier.checkers.ids().for_each(|id| outbox.end_consumer(id, cause.clone()));
        publish(0, 0, Duration::ZERO);
    }

    pub fn offer(
        &mut self,
        session: SessionId,
        principal: &Principal,
        offer: Offer,
    ) -> Result<(), Refused> {
        self.checkers.offer(session, principal, offer)
    }

    pub fn close(&mut self, id: ConsumerId) {
        self.checkers.close(id);
    }

    pub fn end_session(&mut self, session: SessionId) {
        self.checkers.of(session).collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
    }

    /// Decides on a send of half messages.
    pub fn admit(&self) -> Result<(), Refused> {
        if self.watch.len() >= MAX_WATCHED {
            return Err(Cause::OverLimit.because(format_args!(
                "the set has {} undecided transactions but the limit is {MAX_WATCHED}; see `apogee txn list`", self.watch.len()
            )));
        }
        Ok(())
    }

    pub fn on_release(&mut self, release: &stored::Release) {
        for range in &release.ranges {
            self.watch.remove_range(
                QueueId { topic: TopicId(release.topic_id), number: range.queue },
                range.offsets(),
            );
        }
    }

    pub fn on_catalog(&mut self, state: &State) {
        self.watch.retain(|lane| state.queue(lane).is_some());
        self.swept.retain(|&lane, _| state.queue(lane).is_some());
    }

    pub fn hurry_sweep(&mut self) {
        self.next_sweep = None;
    }

    /// Whether every half message that has been swept is parked, up for a check, or not yet due.
    pub fn is_caught_up(&self, now: Timestamp) -> bool {
        self.unread.is_empty() && self.watch.next_at().is_none_or(|at| at > now)
    }

    fn sweep(&mut self, now: Now, state: &State) {
        let lanes = || state.pins.queues().filter(|&lane| is_half(lane));
        let (mut undecided, mut parked) = (0, 0);
        for lane in lanes() {
            let (swept, end) = self.swept.entry(lane).or_default();
            self.unread.extend((swept < end).then_some((lane, *swept..*end, false)));
            (*swept, *end) = (*end, state.queue(lane).map_or(0, |queue| queue.end.0));
            (undecided, parked) = (
                undecided + state.pins.count(lane),
                parked + state.transactions.parked.count(lane),
            );
        }
        while let Some((_, unread)) = self.unreadable.front().filter(|(at, _)| *at <= now.instant) {
            self.unread.push_back(unread.clone());
            self.unreadable.pop_front();
        }
        let oldest = self
            .watch
            .oldest(lanes())
            .map_or(0, |stored_at| now.wall.0.saturating_sub(stored_at.0));
        publish(undecided.saturating_sub(parked), parked, Duration::from_millis(oldest));
        self.next_sweep = Some(now.instant + SWEEP_INTERVAL);
    }
}

impl Core {
    pub(in crate::core) fn run_checks(&mut self, now: Now) {
        if self.serving_master().is_none_or(|master| master.is_handing_over()) {
            return;
        }
        if self.checks.next_sweep.is_none_or(|at| at <= now.instant) {
            self.checks.sweep(now, &self.state);
        }
        self.put_on_watch(now);
        // An answer could not be acted on, and the check would count all the same.
        if !self.disk.has_room_to_move() || !self.may_transfer() {
            return;
        }
        let mut reviews = Reviews::new();
        let spent = self.checks.watch.advance(now.wall, self.checks.terms.max_checks, TURN_LIMIT);
        for &(lane, offset) in &spent {
            add_range(&mut review(&mut reviews, lane).parked, lane.number, offset..offset + 1);
        }
        if !spent.is_empty() {
            warn!(
                count = spent.len(),
                "parking transactions that have run out of checks; see `apogee txn list --parked`"
            );
        }
        self.ask_producers(now, &mut reviews);
        reviews.into_values().for_each(|review| self.log(now, Kind::Review(review), None));
    }

    pub(in crate::core) fn recheck(
        &mut self,
        now: Now,
        ticket: Ticket,
        topic: TopicId,
        offsets: Vec<Offsets>,
        epoch: Option<Epoch>,
    ) -> Result<(), Refused> {
        let (mut review, mut undecided) =
            (stored::Review { topic_id: topic.0, ..Default::default() }, 0);
        for (number, range) in self.existing(topic, offsets, epoch, half_lane)? {
            let lane = QueueId { topic, number };
            undecided += count(self.leaving.live(&self.state, lane, &range));
            self.checks.watch.remove_range(lane, range.clone());
            review.reopened.push(stored::Range::new(number, range));
        }
        self.log(now, Kind::Review(review), None);
        self.answer_once_committed(now, ticket, Outcome::Counted(undecided));
        Ok(())
    }

    pub(in crate::core) fn on_review(&mut self, review: &stored::Review) {
        if self.serving_master().is_some() {
            let lane = |number| QueueId { topic: TopicId(review.topic_id), number };
            self.checks.unread.extend(
                review.reopened.iter().map(|range| (lane(range.queue), range.offsets(), true)),
            );
        }
    }

    fn put_on_watch(&mut self, now: Now) {
        let (terms, mut budget) = (self.checks.terms, 16 * TURN_LIMIT as u64);
        while budget > 0
            && let Some((lane, range, afresh)) = self.checks.unread.pop_front()
        {
            let Some(first) =
                self.state.pins.first(lane, range.start).filter(|first| range.contains(first))
            else {
                continue;
            };
            let near = first..range.end.min(first + TURN_LIMIT as u64);
            let parked = self
                .state
                .transactions
                .parked
                .ranges(lane, near.clone())
                .next()
                .unwrap_or(near.end..near.end);
            let end = if parked.start == first {
                parked.end
            } else {
                match self.read(lane, &(first..parked.start)) {
                    Ok(None) => return self.checks.unread.push_front((lane, range, afresh)),
                    Err(_) => {
                        self.checks.unreadable.push_back((
                            now.instant + FAULT_PAUSE,
                            (lane, first..first + 1, afresh),
                        ));
                        first + 1
                    }
                    Ok(Some(found)) => {
                        let mut group = Arc::<str>::from("");
                        let halves = (first..)
                            .zip(found.run.entries())
                            .filter(|(offset, _)| self.state.pins.contains(lane, *offset));
                        for (offset, half) in halves.map(|(offset, entry)| {
                            (offset, entry.transaction().unwrap_or_default())
                        }) {
                            let checks = self.state.transactions.checks(lane, offset);
                            let next_at = match checks {
                                0 if !afresh => due_after(
                                    found.time,
                                    half.check_after.unwrap_or(terms.first_after),
                                ),
                                // The last check of another master may still be answered.
                                _ if checks >= terms.max_checks => now.wall.plus(terms.interval),
                                _ => now.wall,
                            };
                            if *group != *half.group {
                                group = half.group.into();
                            }
                            self.checks.watch.insert(
                                (lane, offset),
                                Watched {
                                    group: group.clone(),
                                    stored_at: found.time,
                                    checks,
                                    next_at,
                                },
                            );
                        }
                        found.end().0
                    }
                }
            };
            budget = budget.saturating_sub(end - first);
            self.checks.unread.push_front((lane, end..range.end, afresh));
        }
    }

    fn ask_producers(&mut self, now: Now, reviews: &mut Reviews) {
        let watch = &self.checks.watch;
        let lines = self.checks.checkers.groups().flat_map(|group| watch.lines(group));
        for line in lines.cloned().collect::<Vec<_>>() {
            for _ in 0..TURN_LIMIT {
                let Some(place @ (lane, offset)) = self.checks.watch.first_due(&line) else {
                    break;
                };
                let topic = self.topic_name(lane.topic).unwrap_or_default().to_owned();
                let Some(id) =
                    self.checks.checkers.choose(&line.0, (lane.topic, &topic), &mut self.outbox)
                else {
                    break;
                };
                let offsets = offset..offset + 1;
                if self.leaving.live(&self.state, lane, &offsets).next().is_none() {
                    self.checks.watch.remove(place);
                    continue;
                }
                let Some(half) = self.read(lane, &offsets).transpose() else { break };
                let Some(mut watched) = self.checks.watch.remove(place) else { break };
                watched.next_at = now.wall.plus(self.checks.terms.interval);
                if let Ok(half) = half {
                    watched.checks += 1;

                    let check = Check {
                        checker: id.1,
                        topic,
                        epoch: self.view.epoch,
                        half,
                        number: watched.checks,
                    };
                    self.checks.checkers.spend(id);
                    self.outbox.push(id.0, Output::Check(check));
                    add_range(&mut review(reviews, lane).checked, lane.number, offsets);
                    counter!("apogee_transaction_checks_total").increment(1);
                }
                self.checks.watch.insert(place, watched);
            }
        }
    }
}

fn review(reviews: &mut Reviews, lane: QueueId) -> &mut stored::Review {
    reviews
        .entry(lane.topic)
        .or_insert_with(|| stored::Review { topic_id: lane.topic.0, ..Default::default() })
}

/// Only a master has figures, so that a sum over a set counts each transaction once.
fn publish(open: u64, parked: u64, oldest: Duration) {
    gauge!("apogee_transactions_open").set(open as f64);
    gauge!("apogee_transactions_parked").set(parked as f64);
    gauge!("apogee_transaction_oldest_seconds").set(oldest.as_secs_f64());
}
