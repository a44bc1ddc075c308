//! What the core is told, and what it asks to have done.

use std::sync::Arc;

use apogeemq_protocol::{Epoch, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::fs::Space;
use apogeemq_store::{Expiry, Needle, Record};
use tokio::time::Instant;

use super::{Amount, Operation, Outcome, Output, Refused, Reservation, SessionId, Ticket};
use crate::state::stored;

/// The two clocks: the monotonic one for time-outs, and the wall clock for what is stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

#[derive(Debug)]
pub(crate) enum Input {
    /// Some time has passed.
    Tick,

    Operation(Ticket, Operation, Reservation),
    /// A gateway has sent this many message bytes of a session's outputs.
    Sent(SessionId, usize),
    /// A session will ask nothing more. Unless it is `blameless`, what its consumers hold has failed.
    SessionEnded {
        session: SessionId,
        blameless: bool,
    },

    /// The nameservers have made this broker master.
    Lead {
        epoch: Epoch,
        identity: stored::Identity,
    },
    /// The changes, each small enough for one record, that lead to a catalog version.
    Catalog {
        version: u64,
        changes: Vec<stored::CatalogChange>,
    },

    Written(Sequence),
    /// The disk had no room for some of the last [`Effect::Write`].
    WriteRefused,
    Synced(Sequence),
    Loaded(Load, Result<Vec<Record>, Refused>),
    Searched(Ticket, Result<Outcome, Refused>),
    Space(Space),
    Expire(Expiry),
}

#[derive(Debug)]
pub(crate) enum Effect {
    Output(SessionId, Output),
    /// Answer with [`Input::Written`] or [`Input::WriteRefused`]. One is under way at a time.
    Write(Vec<Arc<Record>>),
    /// Answer with [`Input::Synced`]. One is under way at a time.
    Sync,
    /// Answer with [`Input::Loaded`].
    Load(Load, Amount),
    /// Answer with [`Input::Searched`].
    Search(Ticket, Search),
}

/// Reading a queue from the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Load {
    pub queue: QueueId,
    pub from: QueueOffset,
}

/// A question for the store's indexes, with what is needed to show only committed messages.
#[derive(Debug)]
pub(crate) struct Search {
    pub topic: TopicId,
    pub epoch: Epoch,
    /// The start and end of each queue.
    pub bounds: Vec<(QueueOffset, QueueOffset)>,
    pub question: Question,
}

#[derive(Debug)]
pub(crate) enum Question {
    OffsetsAt(Timestamp),
    Find { needle: Needle, committed: Sequence, limit: u32 },
}

/// What the tasks around the core need to know of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Readiness {
    /// Whether it takes operations.
    pub serving: bool,
    /// The catalog version that is in effect.
    pub catalog_version: u64,
}
