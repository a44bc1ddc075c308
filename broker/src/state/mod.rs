//! What a set's committed records add up to: its queues, and how far each group has come.
//!
//! Applying a record reads only that record, never a clock or a nameserver, so every replica and
//! every recovery arrives at the same state. Who holds which message is not here: leases are
//! forgotten at a restart, which delivers those messages again.

mod catalog;
mod expiry;
mod groups;
mod priorities;
mod producers;
mod progress;
mod purge;
mod queue;
mod replay;
mod routing;
mod saved;
mod topics;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_protocol::{Epoch, GroupId, Sequence, Timestamp, TopicId, format};
use apogeemq_store::{Pins, Record, Tip};
use prost::Message;

pub(crate) use catalog::{is_temporary, temporary_group};
pub(crate) use groups::{Group, Position, Subscription};
pub(crate) use priorities::{Priorities, Ranking};
pub(crate) use producers::{Numbering, ProducerId, Producers, Receipt};
pub(crate) use progress::{Progress, Routed, Setback, Tries, add_try, count};
pub(crate) use queue::Queue;
pub(crate) use replay::Replayed;
use saved::{restore_pins, save_pins};
use stored::change::Kind;
pub(crate) use topics::{Topic, half_lane, is_half, is_pending, pending_lane, queue_of};
pub(crate) use transactions::{Standing, Transactions};

/// The types of `proto/stored.proto`.
pub(crate) mod stored {
    include!(concat!(env!("OUT_DIR"), "/apogeemq.stored.v1.rs"));

    /// The note of a record that makes one change.
    pub fn note(kind: change::Kind) -> Vec<u8> {
        note_of([kind])
    }

    pub fn note_of(kinds: impl IntoIterator<Item = change::Kind>) -> Vec<u8> {
        let changes = kinds.into_iter().map(|kind| Change { kind: Some(kind) }).collect();
        prost::Message::encode_to_vec(&Note { changes })
    }

    impl change::Kind {
        /// Refuses a change that raises the format level beyond this release's.
        pub fn check_understood(&self) -> Result<(), String> {
            let Self::Catalog(change) = self else { return Ok(()) };
            super::check_understood(change.format_level)
        }
    }

    impl Bindings {
        pub fn of(bindings: &[apogeemq_protocol::wire::Binding]) -> Self {
            Self { each: bindings.iter().map(prost::Message::encode_to_vec).collect() }
        }

        pub fn decoded(&self) -> impl Iterator<Item = apogeemq_protocol::wire::Binding> {
            self.each.iter().flat_map(|bytes| prost::Message::decode(&bytes[..]))
        }

        /// Tells whether any of these bindings matches a message.
        pub fn router(&self) -> apogeemq_protocol::routing::Router<()> {
            let mut router = apogeemq_protocol::routing::Router::default();
            self.decoded().for_each(|binding| router.add(&binding, ()));
            router
        }
    }

    impl Range {
        pub fn new(queue: u32, offsets: std::ops::Range<u64>) -> Self {
            Self { queue, start: offsets.start, end: offsets.end }
        }

        pub fn offsets(&self) -> std::ops::Range<u64> {
            self.start..self.end
        }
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
    /// What later records may use. Zero is the first.
    pub format_level: u32,
    /// No queue needs a record before this one.
    pub expired_before: Sequence,
    pub topics: BTreeMap<TopicId, Topic>,
    pub groups: BTreeMap<GroupId, Group>,
    /// Where the latest epochs begin, oldest first. Replicas find their fork by comparing these.
    pub epochs: Vec<(Epoch, Sequence)>,
    pub producers: Producers,
    /// The pending messages, half messages, retries and dead letters that have not been released,
    /// and what retention has spared in ordinary queues.
    pub pins: Pins,
    /// No pending message is due before this, so a new master need not look at those that were.
    pub timer_floor: Timestamp,
    pub transactions: Transactions,
    pub priorities: Priorities,
    audiences: BTreeMap<TopicId, routing::Audience>,
}

/// What a record has done.
#[derive(Debug)]
pub(crate) struct Applied {
    /// Those in its note.
    pub changes: Vec<Kind>,
    /// The bound subscriptions that have new messages.
    pub reached: BTreeSet<(TopicId, GroupId)>,
}

impl State {
    pub fn subscription(&self, group: GroupId, topic: TopicId) -> Option<&Subscription> {
        self.groups.get(&group)?.subscriptions.get(&topic)
    }

    /// Applies the next committed record.
    ///
    /// A record may concern a topic or a group that a record just before it removed, since its
    /// master wrote both before either was committed. That part of it does nothing.
    pub fn apply(&mut self, record: &Record) -> Result<Applied, String> {
        let at = record.sequence();
        let note = stored::Note::decode(record.note())
            .map_err(|error| format!("the note of record {at}: {error}"))?;
        let changes: Option<Vec<Kind>> =
            note.changes.into_iter().map(|change| change.kind).collect();
        let changes = changes.ok_or_else(|| format!("record {at} is of an unknown kind"))?;

        let mut reached = BTreeSet::new();
        for (run, placement, _) in record.runs() {
            let has_joined = self.place(&placement, record.epoch()).map_err(|next| {
                format!("record {at} has offset {} where {next} is next", placement.offset)
            })?;
            if has_joined {
                self.route(&placement, run, &mut reached);
                if run.may_have_terms() {
                    self.note_terms(&placement, run);
                }
            }
        }
        for change in &changes {
            change.check_understood()?;
            match change {
                Kind::BeginEpoch(identity) => {
                    self.identity = Some(identity.clone());
                    self.end_temporaries();
                }
                Kind::Temporary(change) => self.change_temporary(change),
                Kind::Catalog(change) => self.change_catalog(change),
                Kind::Settlement(settlement) => self.settle(settlement),
                Kind::Expiry(expiry) => self.expire(expiry),
                Kind::Numbering(numbering) => {
                    let numbering = Numbering::from_stored(numbering)
                        .ok_or_else(|| format!("record {at} names no producer"))?;
                    self.producers.remember(numbering, record);
                }
                Kind::Release(release) => self.release(release, at),
                Kind::Review(review) => self.review(review),
                Kind::Purge(purge) => self.purge(purge),
                Kind::TimerFloor(floor) => self.timer_floor = Timestamp(*floor),
                Kind::Reset(reset) => self.reset(reset),
                Kind::Membership(membership) => self.change_members(membership),
                Kind::Ownership(ownership) => self.change_owners(ownership, at),
            }
        }
        if record.epoch() > self.tip.epoch {
            self.epochs.drain(..self.epochs.len().saturating_sub(REMEMBERED_EPOCHS - 1));
            self.epochs.push((record.epoch(), at));
        }
        self.tip = record.tip();
        Ok(Applied { changes, reached })
    }
}

/// A level is logged before any record that needs it, so this comes before anything is misread.
pub(crate) fn check_understood(level: u32) -> Result<(), String> {
    format::check_understood(level).map_err(|newer| format!("it is at {newer}"))
}
