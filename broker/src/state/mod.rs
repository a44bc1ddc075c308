//! What a set's committed records add up to: its queues, and how far each group has come.
//!
//! Applying a record reads only that record, never a clock or a nameserver, so every replica and
//! every recovery arrives at the same state. Who holds which message is not here: leases are
//! forgotten at a restart, which delivers those messages again.

mod producers;
mod progress;
mod queue;
mod replay;
mod saved;

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_protocol::{Epoch, GroupId, QueueId, QueueOffset, Sequence, TopicId};
use apogeemq_store::{Record, Tip};
use prost::Message;

pub(crate) use producers::{Numbering, ProducerId, Producers, Receipt};
pub(crate) use progress::{Progress, add_failure, count};
pub(crate) use queue::Queue;
pub(crate) use replay::Replayed;
use stored::change::Kind;

/// The types of `proto/stored.proto`.
pub(crate) mod stored {
    include!(concat!(env!("OUT_DIR"), "/apogeemq.stored.v1.rs"));

    /// The note of a record that makes one change.
    pub fn note(kind: change::Kind) -> Vec<u8> {
        prost::Message::encode_to_vec(&Note { changes: vec![Change { kind: Some(kind) }] })
    }
}

/// A replica that has been away for more epochs than this starts again from nothing.
const REMEMBERED_EPOCHS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    /// The end of the records applied.
    pub tip: Tip,
    pub identity: Option<stored::Identity>,
    pub catalog_version: u64,
    /// No queue needs a record before this one.
    pub expired_before: Sequence,
    pub topics: BTreeMap<TopicId, Topic>,
    pub groups: BTreeMap<GroupId, Group>,
    /// Where the latest epochs begin, oldest first. Replicas find their fork by comparing these.
    pub epochs: Vec<(Epoch, Sequence)>,
    pub producers: Producers,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Topic {
    pub name: String,
    pub queues: Vec<Queue>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Group {
    pub name: String,
    pub paused: bool,
    pub subscriptions: BTreeMap<TopicId, Subscription>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Subscription {
    pub filter: stored::Filter,
    /// A queue with no entry has had nothing acked.
    pub queues: BTreeMap<u32, Progress>,
}

impl State {
    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.topics.get(&id.topic)?.queues.get(id.number as usize)
    }

    pub fn subscription(&self, group: GroupId, topic: TopicId) -> Option<&Subscription> {
        self.groups.get(&group)?.subscriptions.get(&topic)
    }

    /// Applies the next committed record, and returns the changes in its note.
    ///
    /// A record may concern a topic or a group that a record just before it removed, since its
    /// master wrote both before either was committed. That part of it does nothing.
    pub fn apply(&mut self, record: &Record) -> Result<Vec<Kind>, String> {
        let at = record.sequence();
        let note = stored::Note::decode(record.note())
            .map_err(|error| format!("the note of record {at}: {error}"))?;
        let changes: Option<Vec<Kind>> =
            note.changes.into_iter().map(|change| change.kind).collect();
        let changes = changes.ok_or_else(|| format!("record {at} is of an unknown kind"))?;

        for placement in record.placements() {
            if let Some(queue) = queue_mut(&mut self.topics, placement.queue) {
                if placement.offset != queue.end {
                    return Err(format!(
                        "record {at} has offset {} where {} is next",
                        placement.offset, queue.end
                    ));
                }
                queue.extend(record.epoch(), placement.count);
            }
        }
        for change in &changes {
            match change {
                Kind::BeginEpoch(identity) => self.identity = Some(identity.clone()),
                Kind::Catalog(change) => self.change_catalog(change),
                Kind::Settlement(settlement) => self.settle(settlement),
                Kind::Expiry(expiry) => self.expire(expiry),
                Kind::Numbering(numbering) => {
                    let numbering = Numbering::from_stored(numbering)
                        .ok_or_else(|| format!("record {at} names no producer"))?;
                    self.producers.remember(numbering, record);
                }
            }
        }
        if record.epoch() > self.tip.epoch {
            self.epochs.drain(..self.epochs.len().saturating_sub(REMEMBERED_EPOCHS - 1));
            self.epochs.push((record.epoch(), at));
        }
        self.tip = record.tip();
        Ok(changes)
    }

    fn change_catalog(&mut self, change: &stored::CatalogChange) {
        for wanted in &change.topics {
            let topic = self.topics.entry(TopicId(wanted.id)).or_default();
            topic.name.clone_from(&wanted.name);
            let queues = wanted.queues.min(apogeemq_protocol::limits::MAX_QUEUES_PER_SET) as usize;
            topic.queues.resize_with(queues.max(topic.queues.len()), Queue::default);
        }
        for wanted in &change.groups {
            let group = self.groups.entry(GroupId(wanted.id)).or_default();
            group.name.clone_from(&wanted.name);
            group.paused = wanted.paused;
            let mut earlier = std::mem::take(&mut group.subscriptions);
            for subscription in &wanted.subscriptions {
                let topic = TopicId(subscription.topic_id);
                let queues =
                    earlier.remove(&topic).map(|earlier| earlier.queues).unwrap_or_else(|| {
                        let queues = self.topics.get(&topic).map_or(&[][..], |topic| &topic.queues);
                        let floors = queues.iter().map(|queue| {
                            if subscription.start_at_end { queue.end } else { queue.start }
                        });
                        let floors = (0..).zip(floors).filter(|(_, floor)| floor.0 > 0);
                        floors
                            .map(|(number, floor)| (number, Progress::starting_at(floor)))
                            .collect()
                    });
                let filter = subscription.filter.clone().unwrap_or_default();
                group.subscriptions.insert(topic, Subscription { filter, queues });
            }
        }

        let mut removed_topics: BTreeSet<_> =
            change.removed_topics.iter().map(|&id| TopicId(id)).collect();
        change.removed_groups.iter().for_each(|&id| _ = self.groups.remove(&GroupId(id)));
        if let Some(survivors) = &change.survivors {
            let (topics, groups) =
                (BTreeSet::from_iter(&survivors.topics), BTreeSet::from_iter(&survivors.groups));
            removed_topics.extend(self.topics.keys().filter(|id| !topics.contains(&id.0)));
            self.groups.retain(|id, _| groups.contains(&id.0));
        }
        if !removed_topics.is_empty() {
            self.topics.retain(|id, _| !removed_topics.contains(id));
            self.groups
                .values_mut()
                .for_each(|group| group.subscriptions.retain(|id, _| !removed_topics.contains(id)));
        }
        self.catalog_version = self.catalog_version.max(change.version);
    }

    fn settle(&mut self, settlement: &stored::Settlement) {
        let group = self.groups.get_mut(&GroupId(settlement.group_id));
        let Some(Subscription { queues, .. }) =
            group.and_then(|group| group.subscriptions.get_mut(&TopicId(settlement.topic_id)))
        else {
            return;
        };
        for range in &settlement.acked {
            queues.entry(range.queue).or_default().ack(range.start..range.end);
        }
        for range in &settlement.failed {
            queues.entry(range.queue).or_default().fail(range.start..range.end);
        }
    }

    fn expire(&mut self, expiry: &stored::Expiry) {
        self.expired_before = self.expired_before.max(Sequence(expiry.before));
        let mut starts: BTreeMap<TopicId, Vec<(u32, QueueOffset)>> = BTreeMap::new();
        for start in &expiry.starts {
            let id = QueueId { topic: TopicId(start.topic_id), number: start.queue };
            if let Some(queue) = queue_mut(&mut self.topics, id) {
                queue.start = QueueOffset(start.offset).clamp(queue.start, queue.end);
                starts.entry(id.topic).or_default().push((id.number, queue.start));
            }
        }
        for (topic, Subscription { queues, .. }) in
            self.groups.values_mut().flat_map(|group| &mut group.subscriptions)
        {
            for &(number, start) in starts.get(topic).into_iter().flatten() {
                queues.entry(number).or_default().expire_before(start);
            }
        }
    }
}

fn queue_mut(topics: &mut BTreeMap<TopicId, Topic>, id: QueueId) -> Option<&mut Queue> {
    topics.get_mut(&id.topic)?.queues.get_mut(id.number as usize)
}
