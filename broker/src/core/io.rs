//! What the core is told, and what it asks to have done.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use apogeemq_node::Principal;
use apogeemq_protocol::{Epoch, Handle, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::fs::Space;
use apogeemq_store::{DueKey, DueQuery, Expiry, Found, Needle, Pins, Record, Tip};
use tokio::time::Instant;

use super::{
    Amount, Lag, Listing, MasterEvent, Operation, Outcome, Output, Peer, Proposal, Refused,
    Reservation, SessionId, Shipment, SlaveMessage, Snapshot, Ticket, View,
};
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

    /// The answer to [`Effect::Continue`].
    Continue(TopicId),

    Operation(Ticket, Principal, Operation, Reservation),
    /// A gateway has sent this many message bytes of a session's outputs.
    Sent(SessionId, usize),
    /// A session will ask nothing more. Unless it is `blameless`, what its consumers hold has failed.
    SessionEnded {
        session: SessionId,
        blameless: bool,
    },

    /// A nameserver has let this broker into a cluster.
    Registered {
        cluster_id: u64,
    },
    /// The changes that lead to a catalog version, and the set's new description if it has one.
    Catalog {
        version: u64,
        changes: Vec<stored::CatalogChange>,
        view: Option<View>,
    },
    /// A nameserver that has a quorum has answered.
    Quorum,

    /// Something has happened on a connection to the master of `epoch`.
    FromMaster {
        link: u64,
        epoch: Epoch,
        event: MasterEvent,
    },
    /// For [`Duty::Complete`]: records of a longer log, or none once every slave has been asked.
    Tail(Epoch, Vec<Record>),

    Written(Sequence),
    /// Some of the last [`Effect::Write`] failed for want of room or of file handles.
    WriteRefused {
        disk_full: bool,
    },
    Synced(Sequence),
    /// The log now ends here, and is synced.
    Cut(Sequence),
    LogRead(SessionId, Sequence, Result<Vec<Record>, Refused>),
    /// Retention may remove the records up to here at any moment.
    LogStart(Tip),
    Loaded(Load, Result<Vec<Record>, Refused>),
    /// For the master of that epoch.
    DueLoaded(Epoch, Result<DueLoad, Refused>),
    Searched(Ticket, Result<Outcome, Refused>),
    Located(Locate, Result<Option<Found>, Refused>),
    Space(Space),
    Expire(Expiry),
}

#[derive(Debug)]
pub(crate) enum Effect {
    Output(SessionId, Output),
    /// A topic has had its share of this turn. Answer with [`Input::Continue`] once others have run.
    Continue(TopicId),
    /// Answer with [`Input::Written`] or [`Input::WriteRefused`]. One is under way at a time.
    Write(Vec<Arc<Record>>),
    /// Answer with [`Input::Synced`]. One is under way at a time.
    Sync,
    /// Answer with [`Input::Loaded`].
    Load(Load, Amount),
    /// Answer with [`Input::DueLoaded`].
    LoadDue(Epoch, DueQuery),
    /// Answer with [`Input::Searched`].
    Search(Ticket, Search),
    /// Answer with [`Input::Located`]. Beyond the log, only what has these pins is looked at.
    Locate(Locate, Pins),
    /// Answer with [`Input::Cut`]. No write or sync is under way.
    Cut(Sequence),
    /// Answer with [`Input::LogRead`].
    ReadLog(SessionId, Sequence),
    /// Answer with [`Input::Searched`], giving the records in `range` as a shipment like `empty`.
    Fetch {
        ticket: Ticket,
        range: Range<Sequence>,
        empty: Shipment,
    },
    /// Answer with [`Input::Searched`], giving the first of the messages in `range` that have `pins`.
    FetchPinned {
        ticket: Ticket,
        range: Range<Sequence>,
        pins: Pins,
    },
    /// For the connection to the master that has this number.
    ToMaster(u64, SlaveMessage),
    /// The core's life ends with this.
    Rebuild(Rebuild),
}

/// Who wants the message with a handle.
#[derive(Debug)]
pub(crate) struct Locate {
    pub ticket: Ticket,
    pub principal: Principal,
    pub handle: Handle,
}

/// Reading a queue from the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Load {
    pub queue: QueueId,
    pub from: QueueOffset,
}

/// Pending messages in the order in which they are due.
#[derive(Debug)]
pub(crate) struct DueLoad {
    pub runs: Vec<Found>,
    /// Where to go on.
    pub next: DueKey,
    /// The run just before that, if it could not be read.
    pub unreadable: Option<(DueKey, Refused)>,
}

/// A question for the store's indexes, with what is needed to show only committed messages.
#[derive(Debug)]
pub(crate) enum Search {
    OffsetsAt {
        topic: TopicId,
        epoch: Epoch,
        bounds: Vec<Range<QueueOffset>>,
        time: Timestamp,
    },
    Find {
        topic: TopicId,
        epoch: Epoch,
        needle: Needle,
        limit: usize,
        scope: Scope,
    },
    Pending {
        epoch: Epoch,
        query: DueQuery,
    },
    /// Fills in the half messages of a listing, and cuts it short if they are large.
    Halves(Listing),
    /// Its outcome goes back to the core, which makes a trace of it.
    Copies(super::Hunt),
    /// Fills in the ages of a report.
    Ages {
        lag: Lag,
        now: Timestamp,
    },
}

/// Which of a topic's messages may be found.
#[derive(Debug)]
pub(crate) enum Scope {
    /// By the numbers of its queues or lanes.
    Within(BTreeMap<u32, Range<QueueOffset>>),
    Pinned(Pins),
}

/// What the tasks around the core need to know of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outlook {
    /// The latest catalog version that it has seen.
    pub seen_version: u64,
    /// The latest for which it has its answer ready. A new master has none at first.
    pub answering_version: Option<u64>,
    /// Whether it is the master of the view's epoch, though it may not serve yet.
    pub leads: bool,
    /// Whether it serves as master, or follows one as an in-sync slave.
    pub ready: bool,
    /// Whether it is a master that refuses sends because another may have taken its place.
    pub cut_off: bool,
    /// Whether a nameserver with a quorum has answered lately. If not, `view` may be out of date.
    pub hears_quorum: bool,
    pub me: Arc<Peer>,
    pub view: Arc<View>,
    pub duty: Duty,
    /// What to ask of the nameservers, again and again, for as long as it stands here.
    pub proposal: Option<Arc<Proposal>>,
    /// What a master has found, by id, of the topics and groups that delete themselves.
    pub usage: Arc<std::collections::BTreeMap<u64, super::Occupancy>>,
}

/// What has to be done with other replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Duty {
    #[default]
    None,
    Follow {
        epoch: Epoch,
        master: u32,
    },
    /// Fetch any longer tail from the in-sync slaves, before leading in `epoch`.
    Complete {
        epoch: Epoch,
    },
}

/// What only closing the store can do to it.
#[derive(Debug, PartialEq)]
pub(crate) enum Rebuild {
    /// Only say that it has lost records, which takes it out of the in-sync set.
    Distrust,
    Rewind(Sequence),
    Replace(Snapshot),
}
