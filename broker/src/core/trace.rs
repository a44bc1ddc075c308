//! What has become of a message.
//!
//! Each move of a message leaves a copy in the log. A worker finds the copies, and the state then
//! says which of them count.

use std::collections::BTreeMap;

use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{
    Epoch, GroupId, MessageId, QueueId, QueueOffset, Sequence, Timestamp, TopicId,
};
use apogeemq_store::Needle;

use super::Core;
use super::leases::FeedKey;
use crate::state::{Group, Position, Standing, State, is_half, is_pending, queue_of, stored};

const MAX_IDS: u32 = 100;
/// Sends wait while the core judges.
const MAX_FATES: usize = 10_000;

/// Where to look for copies.
#[derive(Debug)]
pub(crate) struct Hunt {
    pub needle: Needle,
    pub max_ids: usize,
    pub topics: BTreeMap<TopicId, Vec<Chooser>>,
}

/// A group that takes only some of a topic's messages.
pub(crate) type Chooser = (GroupId, stored::Filter, Option<stored::Bindings>);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Sightings {
    /// The copies of each message, oldest first.
    pub by_id: Vec<(MessageId, Vec<Sighting>)>,
    pub more: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sighting {
    pub lane: QueueId,
    pub offset: u64,
    pub sequence: Sequence,
    pub epoch: Epoch,
    pub time: Timestamp,
    pub due: Option<Timestamp>,
    /// Of a retry or a dead letter: the original's place, the failed attempts and the last reason.
    pub origin: Option<(Place, u32, String)>,
    pub rejected_by: Vec<GroupId>,
}

/// A topic's name, a queue and an offset.
pub(crate) type Place = (String, u32, u64);

#[derive(Debug, PartialEq)]
pub(crate) struct Trace {
    pub messages: Vec<Traced>,
    pub is_master: bool,
    pub copies_seen: usize,
    pub more: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Traced {
    pub id: MessageId,
    pub place: Place,
    pub copy: Sighting,
    pub stage: Stage,
    pub synced: bool,
    pub groups: Vec<GroupFate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Uncommitted,
    Half,
    Parked,
    RolledBack,
    Scheduled,
    Cancelled,
    Visible,
    Removed,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct GroupFate {
    pub group: String,
    pub member: String,
    pub fate: Fate,
    pub attempts: u32,
    pub reason: String,
    pub due: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fate {
    #[default]
    Waiting,
    InFlight,
    Retrying,
    Dead,
    Purged,
    Acked,
    FilteredOut,
    AckedOrExpired,
    AckedOrDead,
    WaitingOrInFlight,
}

/// A message that groups may have had.
struct Subject<'a> {
    queue: QueueId,
    place: &'a Place,
    rejected_by: &'a [GroupId],
    /// Every committed copy with its id.
    copies: &'a [Sighting],
}

impl Trace {
    /// About what it takes in memory.
    pub fn size(&self) -> usize {
        self.messages.iter().map(|message| 2048 * (1 + message.groups.len())).sum()
    }
}

impl Hunt {
    pub(super) fn new(state: &State, only: Option<TopicId>, needle: Needle, limit: u32) -> Self {
        let is_wanted = |topic: &TopicId| only.is_none_or(|only| only == *topic);
        let wanted = state.topics.keys().copied().filter(is_wanted);
        let mut topics: BTreeMap<_, _> = wanted.map(|topic| (topic, Vec::new())).collect();
        for (&id, group) in &state.groups {
            for (&topic, subscription) in group.subscriptions.iter().filter(|it| is_wanted(it.0)) {
                for own in [group.retry_queue(subscription), group.dead_queue(subscription)] {
                    topics.entry(own.topic).or_default();
                }
                let filter = &subscription.filter;
                if !filter.tags.is_empty()
                    || !filter.selector.is_empty()
                    || subscription.bindings.is_some()
                {
                    topics.entry(topic).or_default().push((
                        id,
                        filter.clone(),
                        subscription.bindings.clone(),
                    ));
                }
            }
        }
        Self { needle, max_ids: limit.clamp(1, MAX_IDS) as usize, topics }
    }
}

impl Core {
    pub(super) fn trace(&self, Sightings { by_id, more }: Sightings) -> Trace {
        let is_master = self.serving_master().is_some();
        let mut trace = Trace { messages: Vec::new(), is_master, copies_seen: 0, more };
        let mut room = MAX_FATES;
        for (id, copies) in &by_id {
            trace.copies_seen += copies.len();
            let committed = &copies[..copies.partition_point(|copy| self.is_committed(copy))];
            for (place, copy, stage) in self.incarnations(copies) {
                let mut groups = Vec::new();
                let topic = || self.state.topics.iter().find(|(_, topic)| topic.name == place.0);
                if matches!(stage, Stage::Visible | Stage::Removed)
                    && !is_half(copy.lane)
                    && let Some((&topic, _)) = topic()
                {
                    let subject = Subject {
                        queue: QueueId { topic, number: place.1 },
                        place: &place,
                        rejected_by: &copy.rejected_by,
                        copies: committed,
                    };
                    let mut fates = self.fates(&subject);
                    groups.extend(fates.by_ref().take(room));
                    trace.more |= fates.next().is_some();
                    room -= groups.len();
                }
                let (id, synced) = (id.clone(), copy.sequence < self.journal.synced());
                trace.messages.push(Traced {
                    id,
                    place,
                    copy: copy.clone(),
                    stage,
                    synced,
                    groups,
                });
            }
        }
        trace
    }

    fn is_committed(&self, copy: &Sighting) -> bool {
        copy.sequence < self.state.tip.next
    }

    /// One for each time that the message was sent and stored, with the copy that stands for it.
    fn incarnations<'a>(&self, copies: &'a [Sighting]) -> Vec<(Place, &'a Sighting, Stage)> {
        let topic_of = |copy: &Sighting| self.state.topics.get(&copy.lane.topic);
        let mut found = Vec::new();
        for (index, copy) in copies.iter().enumerate() {
            let Some(topic) = topic_of(copy).filter(|topic| topic.group.is_none()) else {
                continue;
            };
            let is_kin = |other: &&Sighting| queue_of(other.lane) == queue_of(copy.lane);
            let has_moved_on = copies[index + 1..].iter().any(|later| is_kin(&later));
            let stage = if !self.is_committed(copy) {
                // Until a move is committed, the copy that it starts from still counts.
                let mut earlier = copies[..index].iter().filter(is_kin);
                if earlier.any(|earlier| earlier.lane != queue_of(earlier.lane)) {
                    continue;
                }
                Stage::Uncommitted
            } else if is_half(copy.lane) {
                match self.state.standing(copy.lane, copy.offset) {
                    Standing::Open => Stage::Half,
                    Standing::Parked => Stage::Parked,
                    Standing::RolledBack => Stage::RolledBack,
                    _ if has_moved_on => continue,
                    _ => Stage::Removed,
                }
            } else {
                let holds = self.state.holds(copy.lane, QueueOffset(copy.offset));
                match (is_pending(copy.lane), holds) {
                    (true, true) => Stage::Scheduled,
                    (true, false) if has_moved_on => continue,
                    (true, false) => Stage::Cancelled,
                    (false, true) => Stage::Visible,
                    (false, false) => Stage::Removed,
                }
            };
            found.push((
                (topic.name.clone(), queue_of(copy.lane).number, copy.offset),
                copy,
                stage,
            ));
        }
        // Retries and dead letters outlive their originals.
        for copy in copies.iter().rev().filter(|copy| self.is_committed(copy)) {
            if let Some((place, ..)) = &copy.origin
                && topic_of(copy).is_some_and(|topic| topic.group.is_some())
                && found.iter().all(|(known, ..)| known != place)
            {
                found.push((place.clone(), copy, Stage::Removed));
            }
        }
        found
    }

    fn fates<'a>(&'a self, subject: &'a Subject<'a>) -> impl Iterator<Item = GroupFate> + 'a {
        let topic = subject.queue.topic;
        self.state.groups.iter().flat_map(move |(&id, group)| {
            let subscription = group.subscriptions.get(&topic);
            let positions =
                subscription.into_iter().flat_map(|it| it.positions(group.rules.broadcasting));
            positions.map(move |(member, position)| {
                let key = FeedKey { topic, group: id, member: member.into() };
                self.fate(subject, key, group, position)
            })
        })
    }

    fn fate(&self, subject: &Subject, key: FeedKey, group: &Group, at: &Position) -> GroupFate {
        let (number, offset) = (subject.queue.number, subject.place.2);
        let (feed, progress) = (self.leases.feed(&key), at.queues.get(&number));
        let is_rejected = subject.rejected_by.contains(&key.group);
        let mut told =
            GroupFate { group: group.name.clone(), member: key.member, ..GroupFate::default() };
        let unless_held = |told: &mut GroupFate, number, offset, otherwise| match feed
            .and_then(|feed| feed.holder_of(number, offset))
        {
            Some(holder) => {
                (told.member, told.due) = (holder.into(), None);
                Fate::InFlight
            }
            None if otherwise == Fate::Waiting && self.serving_master().is_none() => {
                Fate::WaitingOrInFlight
            }
            None => otherwise,
        };

        let is_held = self.state.holds(subject.queue, QueueOffset(offset));
        if is_held && progress.is_none_or(|progress| !progress.is_done(offset)) {
            let tries =
                progress.and_then(|it| it.failures.get(&offset)).copied().unwrap_or_default();
            let stuck = progress.and_then(|progress| progress.stuck.get(&offset));
            told.attempts = tries.attempts;
            told.reason = stuck.map(|stuck| stuck.reason.clone()).unwrap_or_default();
            told.due = Some(tries.resting_until).filter(|until| until.0 > 0);
            // What is routed stays, whatever becomes of its binding.
            let is_routed =
                progress.and_then(|it| it.routed.as_ref()).is_some_and(|it| offset >= it.from);
            let otherwise = match told.due {
                _ if is_rejected && !is_routed => Fate::FilteredOut,
                Some(_) => Fate::Retrying,
                None => Fate::Waiting,
            };
            told.fate = unless_held(&mut told, number, offset, otherwise);
            return told;
        }

        let (retries, dead) = (group.rules.retry_topic_id, group.rules.dead_topic_id);
        let moved = subject.copies.iter().filter_map(|copy| {
            let (place, attempts, reason) = copy.origin.as_ref()?;
            (place == subject.place && [retries, dead].contains(&copy.lane.topic.0))
                .then(|| (self.state.pins.contains(copy.lane, copy.offset), copy, attempts, reason))
        });
        let Some((is_live, copy, &attempts, reason)) = moved.max_by_key(|it| (it.0, it.1.sequence))
        else {
            told.fate = match is_rejected {
                true => Fate::FilteredOut,
                false if !is_held && progress.is_some_and(|progress| progress.expired > 0) => {
                    Fate::AckedOrExpired
                }
                false => Fate::Acked,
            };
            return told;
        };
        (told.attempts, told.reason) = (attempts, reason.clone());
        told.fate = match (copy.lane.topic.0 == dead, is_live) {
            (true, _) if group.rules.broadcasting => Fate::AckedOrDead,
            (true, true) => Fate::Dead,
            (true, false) => Fate::Purged,
            (false, false) => Fate::Acked,
            (false, true) if is_pending(copy.lane) => {
                told.due = copy.due;
                Fate::Retrying
            }
            (false, true) => unless_held(&mut told, RETRY_QUEUE, copy.offset, Fate::Retrying),
        };
        told
    }
}
