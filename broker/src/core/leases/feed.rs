//! One position in one topic being consumed: a clustering group's, or a broadcasting member's.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::retries::{RETRY_QUEUE, RetryPolicy};
use apogeemq_protocol::{GroupId, QueueId, QueueOffset, TopicId};
use tokio::time::Instant;

use super::exclusive::Succession;
use super::sieve::Sieve;
use super::table::{Lease, LeaseTable, Part, overlap};
use crate::core::{Amount, Cause, ConsumerId, Offsets, Refused, queries};
use crate::state::stored::{self, Order};
use crate::state::{Position, Setback, State, is_temporary};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::core) struct FeedKey {
    pub topic: TopicId,
    pub group: GroupId,
    /// Empty unless the group broadcasts.
    pub member: String,
}

impl FeedKey {
    /// A settlement of this feed that does nothing yet.
    pub fn settlement(&self) -> stored::Settlement {
        let (group_id, topic_id, member) = (self.group.0, self.topic.0, self.member.clone());
        stored::Settlement { group_id, topic_id, member, ..Default::default() }
    }
}

/// It outlives its consumers, because it knows of acks that are not committed yet.
#[derive(Debug)]
pub(in crate::core) struct Feed {
    pub(super) members: BTreeMap<ConsumerId, Member>,
    /// Whose turn it is.
    pub(super) turns: VecDeque<ConsumerId>,
    /// The retry queue's, and then those of the topic's queues.
    pub(super) tables: Vec<LeaseTable>,
    pub(super) sieve: Sieve,
    /// It is bound and has no free message, so only one that is routed or freed is worth a look.
    pub(super) asleep: bool,
    /// It has no retry topic and no dead letters.
    pub is_temporary: bool,
    pub(super) paused: bool,
    pub order: Order,
    pub(super) broadcasting: bool,
    pub policy: RetryPolicy,
    pub(super) timeout: Duration,
    /// How many messages have expired, and how many of those a consumer has been told of.
    pub(super) expired: (u64, u64),
    /// No lease ends before this.
    pub(super) next_deadline: Option<Instant>,
    /// No rest and no wait for an owner ends before this.
    pub(super) wake_at: Option<Instant>,
    /// Members or queues have changed since queues were last dealt out.
    pub(super) unbalanced: bool,
    /// Set in an exclusive group.
    pub(super) succession: Option<Succession>,
}

#[derive(Debug)]
pub(super) struct Member {
    pub name: String,
    pub joined: Option<u64>,
    pub credit: Amount,
    pub held: Amount,
    pub filter_version: Option<u64>,
    pub durable: bool,
}

/// What came of leases that ended with no word from their holder.
#[derive(Debug, Default)]
pub(super) struct Losses {
    /// Free again, with one more attempt.
    pub counted: Vec<Offsets>,
    /// Their holder was at work on them, so they are to be judged.
    pub begun: Vec<Offsets>,
}

impl Feed {
    pub(super) fn new(
        state: &State,
        key: &FeedKey,
        position: &Position,
        timeout: Duration,
    ) -> Result<Self, Refused> {
        let mut feed = Self {
            members: BTreeMap::new(),
            turns: VecDeque::new(),
            tables: Vec::new(),
            sieve: Sieve::default(),
            asleep: false,
            is_temporary: is_temporary(key.group),
            paused: false,
            order: Order::None,
            broadcasting: false,
            policy: RetryPolicy { max_retries: None, delays: Vec::new() },
            timeout,
            expired: (0, 0),
            next_deadline: None,
            wake_at: None,
            unbalanced: true,
            succession: None,
        };
        feed.follow(state, key, Some(position), timeout).map(|()| feed)
    }

    /// Takes up the group's settings, gives each queue a table, and drops from them what the queues
    /// no longer hold.
    pub(super) fn follow(
        &mut self,
        state: &State,
        key: &FeedKey,
        position: Option<&Position>,
        default_timeout: Duration,
    ) -> Result<(), Refused> {
        let (topic, group, logged) = queries::subscribed(state, key.group, key.topic)?;
        self.sieve.follow(logged)?;
        self.asleep = false;
        let rules = &group.rules;
        (self.paused, self.order, self.broadcasting) =
            (group.paused, rules.order(), rules.broadcasting);
        self.succession = rules.exclusive.then(|| self.succession.unwrap_or_default());
        let delays = rules.retry_delays_ms.iter().copied().map(Duration::from_millis);
        self.policy = RetryPolicy { max_retries: rules.max_retries, delays: delays.collect() };
        let own_timeout = Duration::from_millis(rules.consume_timeout_ms);
        self.timeout = if own_timeout.is_zero() { default_timeout } else { own_timeout };
        if let Some(position) = position {
            self.expired = (position.expired(), position.expired_told.max(self.expired.1));
        }

        let queues = (0..topic.queues.len() as u32)
            .map(|number| (QueueId { topic: key.topic, number }, number));
        for (queue, number) in [(group.retry_queue(logged), RETRY_QUEUE)]
            .into_iter()
            .chain(queues)
            .skip(self.tables.len())
        {
            let progress = position.and_then(|position| position.queues.get(&number));
            self.tables.push(LeaseTable::new(queue, number, self.order, progress));
            self.unbalanced = true;
        }
        for (table, queue) in self.tables[1..].iter_mut().zip(&topic.queues) {
            // Retention spares what waits for a retry.
            let (passed, progress) = (
                0..queue.start.0,
                position.and_then(|position| position.queues.get(&table.number)),
            );
            match progress.filter(|progress| progress.floor(queue.end) < queue.start) {
                Some(progress) => progress
                    .done
                    .overlapping(&passed)
                    .for_each(|done| table.forget(overlap(done, &passed))),
                None => table.forget(passed),
            }
        }
        Ok(())
    }

    pub fn table(&self, number: u32) -> Option<&LeaseTable> {
        self.tables.get(Self::table_index(number))
    }

    pub fn table_mut(&mut self, number: u32) -> Option<&mut LeaseTable> {
        self.tables.get_mut(Self::table_index(number))
    }

    /// The table of the retries comes first.
    pub fn table_index(number: u32) -> usize {
        number.wrapping_add(1) as usize
    }

    /// Each consumer's member, and how many messages it holds.
    pub fn holders(&self) -> impl Iterator<Item = (&str, u32)> {
        self.members.values().map(|member| (&*member.name, member.held.messages))
    }

    /// The member that holds an offset of the queue that consumers call `number`.
    pub fn holder_of(&self, number: u32, offset: u64) -> Option<&str> {
        Some(&self.members.get(&self.table(number)?.holder_of(offset)?)?.name)
    }

    /// The lowest leased offset of each queue that has one, and its holder.
    pub fn first_leases(&self) -> impl Iterator<Item = (&LeaseTable, QueueOffset, &str)> {
        self.tables.iter().filter_map(|table| {
            let offset = table.first_leased()?;
            Some((table, QueueOffset(offset), self.holder_of(table.number, offset)?))
        })
    }

    /// Whether a failed message stays in its queue, rather than go through the retry topic.
    pub fn retries_in_place(&self) -> bool {
        self.order != Order::None || self.broadcasting || self.is_temporary
    }

    /// Counts an attempt of judged messages, and keeps them back until `until`.
    pub fn rest(&mut self, (number, range): Offsets, setback: Setback, until: Instant) {
        self.table_mut(number)
            .into_iter()
            .for_each(|table| table.rest(range.clone(), setback, until));
        self.wake_by(until);
    }

    pub(super) fn wake_by(&mut self, time: Instant) {
        self.wake_at = self.wake_at.into_iter().chain([time]).min();
    }

    /// Frees the messages that have rested, and returns whether it was time for anything.
    pub(super) fn wake(&mut self, now: Instant) -> bool {
        let is_time = self.wake_at.is_some_and(|at| at <= now);
        if is_time {
            self.asleep = false;
            self.tables.iter_mut().for_each(|table| table.wake(now));
            self.wake_at = self.tables.iter().filter_map(LeaseTable::next_wake).min();
        }
        is_time
    }

    pub(super) fn has_owners(&self) -> bool {
        self.order != Order::None && !self.broadcasting || self.succession.is_some()
    }

    pub(super) fn note_deadline(&mut self, deadline: Instant) {
        self.next_deadline = self.next_deadline.into_iter().chain([deadline]).min();
    }

    pub(super) fn check_agreement(&self, member: &Member) -> Result<(), Refused> {
        if member.filter_version.is_some_and(|version| version < self.sieve.stated.oldest_version) {
            return Err(Cause::Conflict.because("the group's filter has been changed from the one that this consumer states; `apogee group show` gives the new one"));
        }
        Ok(())
    }

    /// Ends the chosen leases of one queue, and gives their holders their credit back.
    pub(super) fn end_leases(
        &mut self,
        number: u32,
        range: &Range<u64>,
        chosen: impl Fn(&Lease) -> bool,
    ) -> Vec<Part> {
        let ended =
            self.table_mut(number).map(|table| table.end_leases(range, chosen)).unwrap_or_default();
        self.refund(&ended);
        ended
    }

    /// Ends the chosen leases in every queue. If `blameless`, that counts as nothing.
    pub(super) fn take_back(&mut self, blameless: bool, chosen: impl Fn(&Lease) -> bool) -> Losses {
        let mut losses = Losses::default();
        self.asleep = false;
        for at in 0..self.tables.len() {
            let number = self.tables[at].number;
            for (range, lease) in self.end_leases(number, &(0..u64::MAX), &chosen) {
                let table = &mut self.tables[at];
                if blameless {
                    table.free(range);
                } else if lease.begun {
                    table.judge(range.clone());
                    losses.begun.push((number, range));
                } else {
                    losses.counted.extend(table.lose(range).into_iter().map(|part| (number, part)));
                }
            }
        }
        losses
    }

    /// Finishes messages, and gives whoever held them their credit back.
    pub(super) fn ack(&mut self, (number, range): &Offsets) {
        let ended = self.table_mut(*number).map(|table| table.ack(range.clone()));
        self.refund(&ended.unwrap_or_default());
    }

    fn refund(&mut self, ended: &[Part]) {
        for (range, lease) in ended {
            if let Some(member) = self.members.get_mut(&lease.holder) {
                member.held = member.held.minus(lease.amount(range));
            }
        }
    }

    pub(super) fn admit(&mut self, id: ConsumerId, member: Member) {
        self.members.insert(id, member);
        self.turns.push_back(id);
        self.asleep = false;
        self.unbalanced = true;
    }

    pub(super) fn dismiss(&mut self, id: ConsumerId) -> Option<Member> {
        self.turns.retain(|member| *member != id);
        self.unbalanced = true;
        self.members.remove(&id)
    }
}
