//! Leasing single messages to a group's consumers, against their credit.
//!
//! All of this is forgotten at a restart. It runs ahead of the committed state: an ack frees its
//! consumer's credit at once, and only its confirmation waits for the log.

mod dispatch;
mod table;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;
use apogeemq_protocol::{Epoch, GroupId, QueueId, TopicId};
use tokio::time::Instant;

use self::table::{Lease, LeaseTable};
use super::outbox::Outbox;
use super::{
    Amount, Cause, ConsumerId, Offsets, Output, Refused, Serving, SessionId, Settle, queries,
};
use crate::state::{State, stored};

const MAX_CONSUMERS_PER_SESSION: usize = 16_384;
/// Bounds the memory of a client that acks every other offset.
const MAX_GAPS_PER_QUEUE: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Leases {
    timeout: Duration,
    subscriptions: BTreeMap<(TopicId, GroupId), Subscription>,
    consumers: BTreeMap<ConsumerId, (TopicId, GroupId)>,
    /// The failed attempts and the filtered-out messages that are still to be logged.
    unlogged: Vec<stored::Settlement>,
}

/// One group's consumption of one topic. It outlives its consumers, because it knows of acks that
/// are not committed yet.
#[derive(Debug, Default)]
struct Subscription {
    members: BTreeMap<ConsumerId, Member>,
    /// Whose turn it is.
    turns: VecDeque<ConsumerId>,
    tables: Vec<LeaseTable>,
    /// As the state has it, and parsed.
    filter: (stored::Filter, Filter),
    paused: bool,
    /// No lease ends before this.
    next_deadline: Option<Instant>,
}

#[derive(Debug)]
struct Member {
    credit: Amount,
    held: Amount,
    filter_version: Option<u64>,
}

impl Leases {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            subscriptions: BTreeMap::new(),
            consumers: BTreeMap::new(),
            unlogged: Vec::new(),
        }
    }

    pub fn open(
        &mut self,
        state: &State,
        id: ConsumerId,
        (group, topic): (GroupId, TopicId),
        credit: Amount,
        filter_version: Option<u64>,
    ) -> Result<(), Refused> {
        if credit.is_spent() || self.consumers.contains_key(&id) {
            return Err(
                Cause::Invalid.because("a consumer needs an unused id, and credit above zero")
            );
        }
        let (messages, consumers) = (credit.messages, self.consumers_of(id.0).count() + 1);
        if messages > MAX_CREDIT_MESSAGES {
            return Err(Cause::OverLimit.because(format_args!(
                "the consumer asks to hold {messages} messages but the limit is {MAX_CREDIT_MESSAGES}"
            )));
        }
        if consumers > MAX_CONSUMERS_PER_SESSION {
            return Err(Cause::OverLimit.because(format_args!(
                "this would make {consumers} consumers on one connection but the limit is {MAX_CONSUMERS_PER_SESSION}"
            )));
        }
        let subscription = self.subscription(state, group, topic)?;
        let member = Member { credit, held: Amount::default(), filter_version };
        subscription.check_agreement(&member)?;
        subscription.members.insert(id, member);
        subscription.turns.push_back(id);
        self.consumers.insert(id, (topic, group));
        Ok(())
    }

    /// Takes back what a consumer holds, and returns its topic if it was open.
    pub fn close(&mut self, id: ConsumerId, blameless: bool) -> Option<TopicId> {
        let key = self.consumers.remove(&id)?;
        let subscription = self.subscriptions.get_mut(&key)?;
        let returned = subscription.take_back(!blameless, |lease| lease.holder == id);
        subscription.dismiss(id);
        if !blameless {
            note_failures(&mut self.unlogged, key, returned);
        }
        Some(key.0)
    }

    pub fn end_session(
        &mut self,
        session: SessionId,
        blameless: bool,
        stirred: &mut BTreeSet<TopicId>,
    ) {
        for id in self.consumers_of(session).collect::<Vec<_>>() {
            stirred.extend(self.close(id, blameless));
        }
    }

    /// Ends every consumer and forgets every lease.
    pub fn abandon(&mut self, cause: &Refused, outbox: &mut Outbox) {
        for id in std::mem::replace(self, Self::new(self.timeout)).consumers.into_keys() {
            outbox.push(id.0, Output::ConsumerEnded { consumer: id.1, cause: cause.clone() });
        }
    }

    /// Ends leases, and returns the acks to log.
    pub fn settle(
        &mut self,
        state: &State,
        current: Epoch,
        holder: ConsumerId,
        settle: Settle,
    ) -> Result<stored::Settlement, Refused> {
        let Settle { group, topic, epoch, mut acked, mut failed, .. } = settle;
        let (epoch, subscription) =
            (epoch.unwrap_or(current), self.subscription(state, group, topic)?);
        for (number, range) in acked.iter_mut().chain(&mut failed) {
            let queue = queries::queue(state, QueueId { topic, number: *number })?;
            if range.start > range.end || epoch >= current && range.end > queue.end.0 {
                let end = queue.end;
                return Err(Cause::Invalid.because(format_args!(
                    "offsets {range:?} are not in queue {number}, which ends at {end}"
                )));
            }
            if range.start > 0 && subscription.tables[*number as usize].gaps() >= MAX_GAPS_PER_QUEUE
            {
                return Err(Cause::OverLimit.because(format_args!(
                    "the group's acks leave {MAX_GAPS_PER_QUEUE} gaps in queue {number}, which is the limit"
                )));
            }
            range.end = range.end.min(queue.end_as_of(epoch).0);
        }
        acked.retain(|(_, range)| !range.is_empty());

        for (number, range) in &acked {
            let ended = subscription.tables[*number as usize].ack(range.clone());
            subscription.refund(&ended);
        }
        let mut returned = Vec::new();
        for (number, range) in failed.into_iter().filter(|(_, range)| !range.is_empty()) {
            let ended = subscription.tables[number as usize]
                .take_back(range, true, |lease| lease.holder == holder);
            subscription.refund(&ended);
            returned.extend(ended.into_iter().map(|(range, _)| (number, range)));
        }
        note_failures(&mut self.unlogged, (topic, group), returned);
        Ok(stored::Settlement {
            group_id: group.0,
            topic_id: topic.0,
            acked: ranges(acked),
            failed: Vec::new(),
        })
    }

    /// Takes back the messages that have been held for too long.
    pub fn time_out(&mut self, now: Instant, stirred: &mut BTreeSet<TopicId>) {
        for (&key, subscription) in &mut self.subscriptions {
            if subscription.next_deadline.is_some_and(|deadline| deadline <= now) {
                let returned = subscription.take_back(true, |lease| lease.deadline <= now);
                subscription.next_deadline =
                    subscription.tables.iter().filter_map(LeaseTable::next_deadline).min();
                note_failures(&mut self.unlogged, key, returned);
                stirred.insert(key.0);
            }
        }
    }

    /// Catches up with a change of the catalog or of where queues start.
    pub fn follow(&mut self, state: &State, outbox: &mut Outbox, stirred: &mut BTreeSet<TopicId>) {
        self.subscriptions.retain(|&(topic, group), subscription| {
            if !subscription.members.is_empty() {
                stirred.insert(topic);
            }
            let Err(cause) = subscription.follow(state, group, topic) else { return true };
            for id in subscription.members.keys() {
                self.consumers.remove(id);
                outbox.push(id.0, Output::ConsumerEnded { consumer: id.1, cause: cause.clone() });
            }
            false
        });
        let members = self.subscriptions.values().flat_map(|subscription| {
            subscription
                .members
                .iter()
                .filter_map(|(id, member)| Some((*id, subscription.check_agreement(member).err()?)))
        });
        for (id, cause) in members.collect::<Vec<_>>() {
            self.close(id, true);
            outbox.push(id.0, Output::ConsumerEnded { consumer: id.1, cause });
        }
    }

    /// Delivers what a topic's consumers have credit for.
    pub fn serve(&mut self, topic: TopicId, serving: &mut Serving<'_>) {
        let deadline = serving.now.instant + self.timeout;
        for (&(_, group), subscription) in
            self.subscriptions.range_mut((topic, GroupId(0))..=(topic, GroupId(u64::MAX)))
        {
            let dispatch::Dispatched { passed_over, fault } =
                dispatch::dispatch(subscription, topic, deadline, serving);
            if !passed_over.is_empty() {
                self.unlogged.push(stored::Settlement {
                    group_id: group.0,
                    topic_id: topic.0,
                    acked: ranges(passed_over),
                    failed: Vec::new(),
                });
            }
            let Some(fault) = fault else { continue };
            // Only unreadable messages are left. To wait in silence would look like an empty topic.
            let idle = subscription.members.iter().filter(|(_, member)| member.held.messages == 0);
            for id in idle.map(|(id, _)| *id).collect::<Vec<_>>() {
                subscription.dismiss(id);
                self.consumers.remove(&id);
                serving
                    .outbox
                    .push(id.0, Output::ConsumerEnded { consumer: id.1, cause: fault.clone() });
            }
        }
    }

    pub fn take_unlogged(&mut self) -> Vec<stored::Settlement> {
        std::mem::take(&mut self.unlogged)
    }

    pub fn in_flight(&self, group: GroupId, queue: QueueId) -> u64 {
        let subscription = self.subscriptions.get(&(queue.topic, group));
        subscription
            .and_then(|subscription| subscription.tables.get(queue.number as usize))
            .map_or(0, LeaseTable::in_flight)
    }

    fn subscription(
        &mut self,
        state: &State,
        group: GroupId,
        topic: TopicId,
    ) -> Result<&mut Subscription, Refused> {
        queries::subscribed(state, group, topic)?;
        let subscription = self.subscriptions.entry((topic, group)).or_default();
        if subscription.tables.is_empty() {
            subscription.follow(state, group, topic)?;
        }
        Ok(subscription)
    }

    fn consumers_of(&self, session: SessionId) -> impl Iterator<Item = ConsumerId> {
        self.consumers
            .range(ConsumerId(session, 0)..=ConsumerId(session, u64::MAX))
            .map(|(id, _)| *id)
    }
}

impl Subscription {
    /// Takes up the group's settings, gives each queue a table, and drops from them what retention
    /// has removed.
    fn follow(&mut self, state: &State, group: GroupId, topic: TopicId) -> Result<(), Refused> {
        let queues = &queries::subscribed(state, group, topic)?.queues;
        let logged = state.subscription(group, topic).expect("the group subscribes to the topic");
        if logged.filter != self.filter.0 {
            let parsed = Filter::parse(&logged.filter.tags, &logged.filter.selector);
            self.filter =
                (logged.filter.clone(), parsed.map_err(|error| Cause::Invalid.because(error))?);
        }
        self.paused = state.groups[&group].paused;
        let progress = |number| logged.queues.get(&(number as u32));
        self.tables.extend(
            (self.tables.len()..queues.len()).map(|number| LeaseTable::new(progress(number))),
        );
        for (number, queue) in queues.iter().enumerate().filter(|(_, queue)| queue.start.0 > 0) {
            self.tables[number].expire_before(queue.start);
        }
        Ok(())
    }

    fn check_agreement(&self, member: &Member) -> Result<(), Refused> {
        if member.filter_version.is_some_and(|version| version < self.filter.0.oldest_version) {
            return Err(Cause::Conflict.because("the group's filter has been changed from the one that this consumer states; `apogee group show` gives the new one"));
        }
        Ok(())
    }

    /// Ends the chosen leases in every queue, and returns their offsets.
    fn take_back(&mut self, failed: bool, chosen: impl Fn(&Lease) -> bool) -> Vec<Offsets> {
        let mut returned = Vec::new();
        for number in 0..self.tables.len() {
            let ended = self.tables[number].take_back(0..u64::MAX, failed, &chosen);
            self.refund(&ended);
            returned.extend(ended.into_iter().map(|(range, _)| (number as u32, range)));
        }
        returned
    }

    /// Gives the holders of ended leases their credit back.
    fn refund(&mut self, ended: &[table::Ended]) {
        for (range, lease) in ended {
            if let Some(member) = self.members.get_mut(&lease.holder) {
                member.held = member.held.minus(lease.amount(range));
            }
        }
    }

    fn dismiss(&mut self, id: ConsumerId) {
        self.members.remove(&id);
        self.turns.retain(|member| *member != id);
    }
}

fn note_failures(
    failures: &mut Vec<stored::Settlement>,
    (topic, group): (TopicId, GroupId),
    returned: Vec<Offsets>,
) {
    // In parts, since one tick may end more leases than one record can name.
    failures.extend(returned.chunks(MAX_CREDIT_MESSAGES as usize).map(|part| stored::Settlement {
        group_id: group.0,
        topic_id: topic.0,
        acked: Vec::new(),
        failed: ranges(part.to_vec()),
    }));
}

fn ranges(offsets: Vec<Offsets>) -> Vec<stored::Range> {
    offsets
        .into_iter()
        .map(|(queue, range)| stored::Range { queue, start: range.start, end: range.end })
        .collect()
}
