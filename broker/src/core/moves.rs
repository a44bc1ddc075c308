//! What becomes of failed messages and replayed dead letters.
//!
//! Like half messages that are committed, they have to be read before they can be copied, so the
//! work waits in line here for the cache.
//!
//! | The attempt | has retries left | was the last |
//! |---|---|---|
//! | failed | retry topic; in an ordered or broadcasting group it rests in place | dead letter |
//! | was lost once begun | free again at once, and still a suspect | dead letter |
//! | was rejected, or not begun before the message expired | dead letter | dead letter |
//!
//! Whatever cannot be read, or has no room on the disk, rests in place. So does what a temporary
//! group has failed, and it drops what would be a dead letter.

use std::collections::VecDeque;
use std::time::Duration;

use apogeemq_protocol::batch::{Entry, Lifetime, Origin, Terms};
use apogeemq_protocol::retries::{EXPIRED_REASON, RETRY_QUEUE};
use apogeemq_protocol::{QueueId, QueueOffset, Timestamp, TopicId};
use apogeemq_store::Found;
use metrics::counter;

use super::cache::Lookup;
use super::leases::FeedKey;
use super::outbox::Outbox;
use super::timers::due_after;
use super::transactions::Deciding;
use super::transfer::{Transfer, add_range};
use super::{Cause, Core, Now, Offsets, Outcome, Refused, Stuck, Ticket, queries};
use crate::state::stored::change::Kind;
use crate::state::stored::{self, Order};
use crate::state::{Setback, Tries, pending_lane};

/// The least rest of a message that cannot be moved.
const REST_UNMOVED: Duration = Duration::from_secs(10);
const MAX_STEP_BYTES: usize = 256 << 10;
/// Failures are scattered, so each load reads as little ahead as for a topic of this many queues.
const SCATTER: usize = 64;
const MAX_STUCK_LOGGED: usize = 4;
const MAX_SHOWN_KEY_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// With the wait that its consumer asks for, if it does.
    Failed(Option<Duration>),
    Rejected,
    Expired,
    Lost,
}

/// Messages whose attempts ended in the same way.
#[derive(Debug)]
pub(super) struct Charge {
    pub offsets: VecDeque<Offsets>,
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Debug, Default)]
pub(super) struct Moves(VecDeque<(Option<Ticket>, Work)>);

#[derive(Debug)]
pub(super) enum Work {
    Judge { key: FeedKey, charges: VecDeque<Charge>, lapsed: Vec<Offsets> },
    Replay { dead: TopicId, retries: TopicId, offsets: VecDeque<Offsets>, count: u64 },
    Decide(Deciding),
}

/// How far one call has got with a piece of work.
pub(super) enum Advance {
    Further,
    Waiting,
    Ended(Result<Outcome, Refused>),
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Rest(Duration),
    Retry(Duration),
    Die,
    Drop,
}

impl Moves {
    pub fn add(&mut self, ticket: Option<Ticket>, work: Work) {
        self.0.push_back((ticket, work));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn dismiss(&mut self, refused: &Refused, outbox: &mut Outbox) {
        self.0
            .drain(..)
            .filter_map(|(ticket, _)| ticket)
            .for_each(|ticket| outbox.answer(ticket, Err(refused.clone())));
    }
}

impl Core {
    /// Does the work in line until some has to wait.
    pub(super) fn run_moves(&mut self, now: Now) {
        while self.may_transfer()
            && let Some((ticket, mut work)) = self.moves.0.pop_front()
        {
            let mut transfer = Transfer::default();
            let advance = match &mut work {
                Work::Judge { key, charges, lapsed } => {
                    self.stirred.insert(key.topic);
                    self.judge_some(now, key, charges, &mut transfer).unwrap_or_else(|| {
                        Advance::Ended(Ok(Outcome::Settled { lapsed: std::mem::take(lapsed) }))
                    })
                }
                Work::Decide(deciding) => self.decide_some(now, deciding, &mut transfer),
                Work::Replay { dead, retries, offsets, count } => {
                    self.replay_some((*dead, *retries), offsets, count, &mut transfer)
                }
            };
            self.log_transfer(now, transfer);
            match (advance, ticket) {
                (Advance::Ended(Ok(outcome)), Some(ticket)) => {
                    self.answer_once_committed(now, ticket, outcome)
                }
                (Advance::Ended(Err(refused)), Some(ticket)) => {
                    self.outbox.answer(ticket, Err(refused))
                }
                (Advance::Ended(_), None) => {}
                (Advance::Further, _) => self.moves.0.push_front((ticket, work)),
                (Advance::Waiting, _) => return self.moves.0.push_front((ticket, work)),
            }
        }
    }

    /// Fills one transfer, and returns `None` if no charge is left.
    fn judge_some(
        &mut self,
        now: Now,
        key: &FeedKey,
        charges: &mut VecDeque<Charge>,
        transfer: &mut Transfer,
    ) -> Option<Advance> {
        let mut settlement = key.settlement();
        let advance = loop {
            let Some(charge) = charges.front_mut() else { break None };
            let Some((number, range)) = charge.offsets.front().cloned() else {
                charges.pop_front();
                continue;
            };
            if transfer.is_full() {
                break Some(Advance::Further);
            }
            // An ack, a reset or retention may have come first.
            let table = self.leases.feed(key).and_then(|feed| feed.table(number));
            let Some((queue, (part, tries))) =
                table.and_then(|table| Some((table.queue, table.next_judged(&range)?)))
            else {
                charge.offsets.pop_front();
                continue;
            };
            match self.read(queue, &part) {
                Ok(Some(found)) => self.judge_run(
                    now,
                    (key, number),
                    (&found, tries),
                    charge,
                    (transfer, &mut settlement),
                ),
                Ok(None) => break Some(Advance::Waiting),
                Err(_) => {
                    let setback = note_rest(
                        &mut settlement,
                        (number, part.clone()),
                        now.wall.plus(REST_UNMOVED),
                    );
                    self.leases.feed_mut(key)?.rest(
                        (number, part),
                        setback,
                        now.instant + REST_UNMOVED,
                    );
                }
            }
        };
        if settlement != key.settlement() {
            transfer.changes.push(Kind::Settlement(settlement));
        }
        advance
    }

    fn judge_run(
        &mut self,
        now: Now,
        (key, number): (&FeedKey, u32),
        (found, tries): (&Found, Tries),
        charge: &Charge,
        (transfer, settlement): (&mut Transfer, &mut stored::Settlement),
    ) {
        let (topic, group, subscription) = queries::subscribed(&self.state, key.group, key.topic)
            .expect("a feed goes with its subscription");
        let feed = self.leases.feed_mut(key).expect("the feed has judged messages");
        let (retries, dead) = (group.retry_queue(subscription), group.dead_queue(subscription));
        let can_move = self.disk.has_room(found.run.size())
            && [retries, dead].iter().all(|&id| self.state.queue(id).is_some());
        let last_fate = match (feed.is_temporary, can_move) {
            (true, _) => Fate::Drop,
            (false, true) => Fate::Die,
            (false, false) => Fate::Rest(REST_UNMOVED),
        };
        let (mut died, mut retried, ttl_ms) = (0, 0, self.state.ttl_ms(found.queue.topic));
        for (offset, (entry, body)) in (found.offset.0..).zip(found.run.messages()) {
            let earlier = origin_of(&entry, &topic.name, number, offset);
            let (counts, reason) = match charge.verdict {
                Verdict::Expired => (0, EXPIRED_REASON),
                _ => (1, &*charge.reason),
            };
            let attempts = earlier.attempts.saturating_add(tries.attempts).saturating_add(counts);
            let fate = match (charge.verdict, feed.policy.after(attempts)) {
                (Verdict::Rejected | Verdict::Expired, _) | (_, None) => last_fate,
                (Verdict::Lost, _) => Fate::Rest(Duration::ZERO),
                (Verdict::Failed(asked), Some(usual)) if can_move && !feed.retries_in_place() => {
                    Fate::Retry(asked.unwrap_or(usual))
                }
                (Verdict::Failed(asked), Some(usual)) => Fate::Rest(asked.unwrap_or(usual)),
            };
            let origin = Origin { attempts, reason, ..earlier };
            let (target, due) = match fate {
                Fate::Drop => {
                    add_range(&mut settlement.acked, number, offset..offset + 1);
                    feed.table_mut(number).into_iter().for_each(|it| it.finish(offset..offset + 1));
                    continue;
                }
                Fate::Die => (dead, None),
                Fate::Retry(Duration::ZERO) => (retries, None),
                Fate::Retry(wait) => (pending_lane(retries), Some(due_after(now.wall, wait))),
                Fate::Rest(wait) => {
                    let one = (number, offset..offset + 1);
                    let setback = if charge.verdict == Verdict::Lost {
                        add_range(&mut settlement.lost, number, one.1.clone());
                        Setback::Lost
                    } else {
                        note_rest(settlement, one.clone(), now.wall.plus(wait))
                    };
                    feed.rest(one, setback, now.instant + wait);
                    if feed.order != Order::None && settlement.stuck.len() < MAX_STUCK_LOGGED {
                        settlement.stuck.push(stuck(number, offset, &entry, &origin));
                    }
                    continue;
                }
            };
            let expiry = entry.terms().expiry(found.time, ttl_ms).filter(|_| fate != Fate::Die);
            let terms = Terms { lifetime: expiry.map(Lifetime::Until), ..entry.terms() };
            transfer
                .copies(target, due, entry.size() + origin.reason.len() + body.len())
                .push_copy_on(&terms, &entry, &origin, body);
            add_range(&mut settlement.acked, number, offset..offset + 1);
            feed.table_mut(number).into_iter().for_each(|table| table.finish(offset..offset + 1));
            *(if fate == Fate::Die { &mut died } else { &mut retried }) += 1;
            if transfer.is_full() {
                break;
            }
        }
        counter!("apogee_dead_letters_total").increment(died);
        counter!("apogee_retries_total").increment(retried);
    }

    fn replay_some(
        &mut self,
        (dead, retries): (TopicId, TopicId),
        offsets: &mut VecDeque<Offsets>,
        count: &mut u64,
        transfer: &mut Transfer,
    ) -> Advance {
        while let Some((number, range)) = offsets.front() {
            let (source, target) = (
                QueueId { topic: dead, number: *number },
                QueueId { topic: retries, number: *number },
            );
            let live = self.leaving.live(&self.state, source, range).next();
            let Some(part) = live
                .filter(|_| self.state.queue(target).is_some() && !self.state.is_orphaned(target))
            else {
                offsets.pop_front();
                continue;
            };
            if transfer.is_full() {
                return Advance::Further;
            }
            let found = match self.disk.admit(0).and_then(|()| self.read(source, &part)) {
                Ok(Some(found)) => found,
                Ok(None) => return Advance::Waiting,
                Err(fault) if *count == 0 => return Advance::Ended(Err(fault)),
                Err(fault) => {
                    let reason =
                        format_args!("{count} letters were replayed, and then: {}", fault.reason);
                    return Advance::Ended(Err(Cause::OutcomeUnknown.because(reason)));
                }
            };
            let copies = transfer.copies(target, None, found.run.size());
            for (entry, body) in found.run.messages() {
                copies.push_copy_on(
                    &Terms { lifetime: None, ..entry.terms() },
                    &entry,
                    &Origin { attempts: 0, ..entry.origin().unwrap_or_default() },
                    body,
                );
            }
            self.leaving.release(transfer, source, found.offset.0..found.end().0);
            *count += u64::from(found.run.count());
        }
        Advance::Ended(Ok(Outcome::Counted(*count)))
    }

    /// The first messages of `part`, or `None` while they are being loaded.
    pub(super) fn read(
        &mut self,
        queue: QueueId,
        part: &std::ops::Range<u64>,
    ) -> Result<Option<Found>, Refused> {
        match self.cache.get(queue, QueueOffset(part.start), SCATTER) {
            Lookup::Hit(found) => {
                let count = (part.end - part.start).try_into().unwrap_or(u32::MAX);
                Ok(found.slice((part.start - found.offset.0) as u32, count, MAX_STEP_BYTES))
            }
            Lookup::Coming => Ok(None),
            Lookup::Unreadable(fault) => Err(fault.clone()),
        }
    }
}

fn note_rest(
    settlement: &mut stored::Settlement,
    (queue, offsets): Offsets,
    until: Timestamp,
) -> Setback {
    let last = settlement
        .failed
        .last_mut()
        .filter(|last| last.until == until.0)
        .and_then(|last| last.range.as_mut());
    match last.filter(|last| (last.queue, last.end) == (queue, offsets.start)) {
        Some(last) => last.end = offsets.end,
        None => settlement
            .failed
            .push(stored::Rest { range: Some(stored::Range::new(queue, offsets)), until: until.0 }),
    }
    Setback::Failed(until)
}

fn stuck(queue: u32, offset: u64, entry: &Entry<'_>, origin: &Origin<'_>) -> Stuck {
    let order_key =
        super::shortened(entry.order_key().unwrap_or_default(), MAX_SHOWN_KEY_BYTES).into();
    Stuck { queue, offset, order_key, attempts: origin.attempts, reason: origin.reason.into() }
}

/// Where a group first met a message: a retry says so, and any other message is still there.
pub(super) fn origin_of<'a>(
    entry: &Entry<'a>,
    topic: &'a str,
    queue: u32,
    offset: u64,
) -> Origin<'a> {
    let here = Origin { topic, queue, offset, ..Origin::default() };
    entry.origin().filter(|_| queue == RETRY_QUEUE).unwrap_or(here)
}
