//! Reads from given offsets, which wait here until there is something to answer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::limits::{MAX_QUEUES_PER_SET, MAX_RUNS_PER_BATCH};
use apogeemq_protocol::{GroupId, QueueId, QueueOffset, TopicId};
use apogeemq_store::Found;
use tokio::time::Instant;

use super::cache::Lookup;
use super::commits::Commits;
use super::leases::Leases;
use super::lifetimes::{HoldUp, Lives};
use super::outbox::Outbox;
use super::{
    Amount, Cause, Expired, Now, Outcome, Position, Pull, Pulled, Read, Refused, Serving,
    SessionId, Ticket, queries,
};
use crate::state::State;

const MAX_WAIT: Duration = Duration::from_secs(60);
/// How long past its time a read waits for the dead letters that it has caused to be committed.
const BURIAL_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Cursors {
    waiting: BTreeMap<TopicId, Vec<Waiting>>,
    /// The topics in which a cursor waits for its group to be done with an expired message.
    held_up: BTreeSet<TopicId>,
}

#[derive(Debug)]
struct Waiting {
    ticket: Ticket,
    read: Read,
    reader: Reader,
    deadline: Instant,
    /// It has been tried after its deadline, and so waits only for messages that exist.
    is_late: bool,
}

#[derive(Clone, Copy, Debug)]
enum Reader {
    Reading,
    Pulling(Option<GroupId>),
}

/// The messages that one attempt at a read has found so far.
struct Harvest {
    expired: Expired,
    /// These two are of the topic.
    ttl_ms: u64,
    queues: usize,
    room: Amount,
    runs: Vec<Found>,
    /// Why a queue could not be read on.
    fault: Option<Refused>,
}

/// Where a read leaves the expired messages that it comes to, and says that it waits for them.
type GroupSide<'a> = (&'a mut Leases, &'a mut BTreeSet<TopicId>);

impl Cursors {
    pub fn open(
        &mut self,
        now: Now,
        state: &State,
        ticket: Ticket,
        read: Read,
    ) -> Result<(), Refused> {
        self.add(now, state, ticket, read, Reader::Reading)
    }

    pub fn pull(
        &mut self,
        now: Now,
        state: &State,
        ticket: Ticket,
        pull: Pull,
    ) -> Result<(), Refused> {
        let Pull { group, queue, offset, limit, wait } = pull;
        let positions = vec![Position { queue: queue.number, offset, epoch: None }];
        let read =
            Read { topic: queue.topic, positions, limit, wait, expired: Expired::Skip(group) };
        self.add(now, state, ticket, read, Reader::Pulling(group))
    }

    fn add(
        &mut self,
        now: Now,
        state: &State,
        ticket: Ticket,
        read: Read,
        reader: Reader,
    ) -> Result<(), Refused> {
        queries::topic(state, read.topic)?;
        if read.limit.is_spent()
            || !(1..=MAX_QUEUES_PER_SET as usize).contains(&read.positions.len())
        {
            return Err(Cause::Invalid.because(format_args!(
                "a read needs limits above zero and 1 to {MAX_QUEUES_PER_SET} positions"
            )));
        }
        let deadline = now.instant + read.wait.min(MAX_WAIT);
        self.waiting.entry(read.topic).or_default().push(Waiting {
            ticket,
            read,
            reader,
            deadline,
            is_late: false,
        });
        Ok(())
    }

    pub fn serve(
        &mut self,
        topic: TopicId,
        (commits, leases): (&mut Commits, &mut Leases),
        serving: &mut Serving<'_>,
    ) {
        let Some(reads) = self.waiting.get_mut(&topic) else { return };
        // Every pull that waits hears of a reset, since one may be from the queue's last owner.
        let mut told = Vec::new();
        // A client that does not read may have thousands waiting, which must cost next to nothing.
        let mut full_sessions = BTreeSet::new();
        reads.retain_mut(|waiting| {
            let (session, is_due) =
                (waiting.ticket.session, waiting.deadline <= serving.now.instant);
            let is_futile = full_sessions.contains(&session) && is_due == waiting.is_late;
            waiting.is_late = is_due;
            let outcome = match waiting.reader {
                Reader::Reading if is_futile => return true,
                Reader::Reading => waiting.attempt((leases, &mut self.held_up), serving),
                Reader::Pulling(group) => {
                    let id = QueueId { topic, number: waiting.read.positions[0].queue };
                    let rewound = group.and_then(|it| commits.untold_floor(serving.state, it, id));
                    if is_futile && rewound.is_none() {
                        return true;
                    }
                    told.extend(rewound.and(group).map(|group| (group, id)));
                    waiting.attempt_pull(rewound, (leases, &mut self.held_up), serving)
                }
            };
            if matches!(outcome, Ok(None)) && serving.outbox.room(session, topic) == 0 {
                full_sessions.insert(session);
            }
            // A pull is counted by its gateway, which knows what has passed its filter.
            if let Ok(Some(Outcome::Messages { runs, .. })) = &outcome {
                let messages = runs.iter().map(|found| u64::from(found.run.count())).sum();
                serving.meters.on_served(serving.now, topic, None, messages);
            }
            outcome
                .transpose()
                .map(|outcome| serving.outbox.answer(waiting.ticket, outcome))
                .is_none()
        });
        told.into_iter().for_each(|(group, id)| commits.on_told(group, id));
        if reads.is_empty() {
            self.waiting.remove(&topic);
        }
    }

    pub fn end_session(&mut self, session: SessionId, outbox: &mut Outbox) {
        self.waiting.retain(|_, reads| {
            for ended in reads.extract_if(.., |waiting| waiting.ticket.session == session) {
                outbox.answer(
                    ended.ticket,
                    Err(Cause::Unavailable.because("the connection is closing")),
                );
            }
            !reads.is_empty()
        });
    }

    /// The topics that a committed settlement may let go on.
    pub fn take_held_up(&mut self) -> BTreeSet<TopicId> {
        std::mem::take(&mut self.held_up)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.waiting.keys().copied()
    }

    pub fn overdue_topics(&self, now: Instant) -> impl Iterator<Item = TopicId> {
        let overdue =
            move |reads: &Vec<Waiting>| reads.iter().any(|waiting| waiting.deadline <= now);
        self.waiting.iter().filter(move |(_, reads)| overdue(reads)).map(|(topic, _)| *topic)
    }
}

impl Waiting {
    fn attempt_pull(
        &mut self,
        rewound: Option<QueueOffset>,
        group: GroupSide<'_>,
        serving: &mut Serving<'_>,
    ) -> Result<Option<Outcome>, Refused> {
        let (state, position) = (serving.state, &mut self.read.positions[0]);
        let id = QueueId { topic: self.read.topic, number: position.queue };
        let span = queries::span(state, id)?;
        let pulled =
            |runs, next, moved| Outcome::Pulled(Pulled { runs, next, moved, span: span.clone() });
        if let Some(floor) = rewound.filter(|floor| *floor != position.offset) {
            return Ok(Some(pulled(Vec::new(), floor, true)));
        }
        if state.is_kept(id) && position.offset < span.end {
            position.offset = state.stretch(id, position.offset, 1).start;
        }
        let from = position.offset;
        let Some(Outcome::Messages { runs, moved, skipped, .. }) = self.attempt(group, serving)?
        else {
            return Ok(None);
        };
        let next = runs.last().map(Found::end).or(skipped.first().map(|to| to.1)).unwrap_or(from);
        Ok(Some(match moved.first() {
            Some(&(_, offset)) => pulled(runs, offset, true),
            None => pulled(runs, next, false),
        }))
    }

    /// Returns `None` to wait on. A read is never answered as empty while messages exist for it,
    /// unless they are behind an expired one that cannot be made a dead letter yet.
    fn attempt(
        &self,
        (leases, held_up): GroupSide<'_>,
        serving: &mut Serving<'_>,
    ) -> Result<Option<Outcome>, Refused> {
        let Read { topic, ref positions, limit, expired, .. } = self.read;
        let ttl_ms = serving.state.ttl_ms(topic);
        let queues = queries::topic(serving.state, topic)?.queues.len();
        let room =
            limit.min(Amount { bytes: serving.outbox.room(self.ticket.session, topic), ..limit });
        let mut harvest = Harvest { expired, ttl_ms, queues, room, runs: Vec::new(), fault: None };
        let (mut moved, mut skipped, mut more) = (Vec::new(), Vec::new(), false);
        let is_patient = serving.now.instant < self.deadline + BURIAL_WAIT;

        for position in positions {
            let id = QueueId { topic, number: position.queue };
            let queue = queries::queue(serving.state, id)?;
            let epoch = position.epoch.unwrap_or(serving.epoch);
            if !serving.leading && epoch >= serving.epoch && position.offset > queue.end {
                // The reader has seen more than this slave has yet.
                continue;
            }
            let end = queue.end_as_of(epoch);
            let stretch = serving.state.stretch(id, position.offset.min(end), limit.messages);
            if stretch.start > position.offset && serving.state.keeps_until_taken(topic) {
                skipped.push((position.queue, stretch.start));
                continue;
            }
            if stretch.start != position.offset {
                moved.push((position.queue, stretch.start));
                continue;
            }
            let earlier_runs = harvest.runs.len();
            let (mut offset, hold_up) = harvest.gather(id, stretch, leases, serving);
            if let Some(hold_up) = hold_up {
                offset = hold_up.at;
                held_up.insert(topic);
            }
            more |=
                position.offset < queue.end && hold_up.is_none_or(|it| it.is_brief && is_patient);
            if harvest.runs.len() == earlier_runs && offset > position.offset {
                skipped.push((position.queue, offset));
            }
        }

        let Harvest { runs, fault, .. } = harvest;
        let has_news = !runs.is_empty() || !moved.is_empty() || !skipped.is_empty();
        match fault {
            Some(fault) if !has_news => Err(fault),
            _ if has_news || !more && self.deadline <= serving.now.instant => {
                // An older epoch from a slave would later look like a position past a cut.
                let seen = positions
                    .iter()
                    .filter_map(|position| position.epoch)
                    .filter(|_| !serving.leading);
                Ok(Some(Outcome::Messages {
                    epoch: seen.fold(serving.epoch, Ord::max),
                    clock: (!runs.is_empty()).then_some((serving.now.wall, ttl_ms)),
                    runs,
                    moved,
                    skipped,
                }))
            }
            _ => Ok(None),
        }
    }
}

impl Harvest {
    /// Takes what is in the cache and fits, from the start of `stretch`. Returns how far it has
    /// looked, and the expired message that the reader must not pass yet, if there is one.
    fn gather(
        &mut self,
        id: QueueId,
        stretch: Range<QueueOffset>,
        leases: &mut Leases,
        serving: &mut Serving<'_>,
    ) -> (QueueOffset, Option<HoldUp>) {
        let Range { start: mut offset, end: stop } = stretch;
        let mut hold_up = None;
        while offset < stop && !self.room.is_spent() && self.runs.len() < MAX_RUNS_PER_BATCH {
            let found = match serving.cache.get(id, offset, self.queues) {
                Lookup::Hit(found) => {
                    let count = self.room.messages.min((stop.0 - offset.0) as u32);
                    found.slice((offset.0 - found.offset.0) as u32, count, self.room.bytes)
                }
                Lookup::Coming => None,
                Lookup::Unreadable(cause) => {
                    self.fault = Some(cause.clone());
                    None
                }
            };
            let Some(mut found) =
                found.filter(|found| self.runs.is_empty() || found.run.size() <= self.room.bytes)
            else {
                break;
            };
            if let Expired::Skip(group) = self.expired
                && (self.ttl_ms > 0 || found.run.may_have_terms())
            {
                let lives = Lives::of(&found, 0, found.run.count(), self.ttl_ms, serving.now.wall);
                found = found.slice(0, lives.count, usize::MAX).expect("a run is never empty");
                let group = group.filter(|_| lives.earliest.is_some());
                if lives.have_ended {
                    // It buries on past a hold-up, so that one commit serves for many.
                    let next = group.and_then(|it| leases.on_read_expired(it, &found, serving));
                    (offset, hold_up) = (found.end(), hold_up.or(next));
                    let goes_on = next.is_none_or(|it| it.is_brief && serving.graveyard.has_room());
                    if goes_on { continue } else { break }
                }
                if let (Some(group), None) = (group, hold_up) {
                    leases.on_read(group, &found, serving);
                }
            }
            if hold_up.is_some() {
                break;
            }
            (offset, self.room) = (found.end(), self.room.minus(Amount::of(&found)));
            self.runs.push(found);
        }
        (offset, hold_up)
    }
}
