//! What a gateway may ask of the core, and what it gets back. Nothing here belongs to a protocol.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::{Epoch, GroupId, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::{Found, Needle};
use tokio::sync::OwnedSemaphorePermit;

use super::{Follow, Peer, Progress, Shipment, Snapshot};
use crate::state::Numbering;

/// One connection of one gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionId(pub u64);

/// A consumer, by its session and the number that the session gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerId(pub SessionId, pub u64);

/// Comes back, exactly once, with an operation's outcome. Only the session means anything to the core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub session: SessionId,
    pub request: u64,
    /// How much of its session's window the request holds.
    pub weight: u32,
}

/// A share of the memory for records that are not committed yet. Dropping it lets a sender go on.
pub(crate) type Reservation = Option<OwnedSemaphorePermit>;

/// A queue's number and some of its offsets.
pub(crate) type Offsets = (u32, Range<u64>);

#[derive(Debug)]
pub(crate) enum Operation {
    /// Stores a batch whose messages have been checked, one run in each of `queues`.
    Append {
        queues: Vec<QueueId>,
        batch: Batch,
        numbering: Option<Numbering>,
    },
    Read(Read),
    OpenConsumer {
        consumer: u64,
        group: GroupId,
        topic: TopicId,
        credit: Amount,
        /// Of the filter that it expects the group to have, if it expects any.
        filter_version: Option<u64>,
    },
    CloseConsumer {
        consumer: u64,
    },
    Settle(Settle),
    Bounds {
        topic: TopicId,
        group: Option<GroupId>,
    },
    Lag {
        group: Option<GroupId>,
        topic: Option<TopicId>,
    },
    OffsetsAt {
        topic: TopicId,
        time: Timestamp,
    },
    Find {
        topic: TopicId,
        needle: Needle,
        limit: u32,
    },
    /// Gives mastership to a slave. If `leaving`, it is enough that everything is committed.
    HandOver {
        successor: Option<u32>,
        leaving: bool,
    },
    Peer(PeerOperation),
}

/// What one replica asks of another.
#[derive(Debug)]
pub(crate) enum PeerOperation {
    Follow(Peer, Follow),
    Progress(Progress),
    Fetch { peer: Peer, from: Sequence, uncommitted: bool },
}

/// A number of messages and of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub messages: u32,
    pub bytes: usize,
}

impl Amount {
    pub fn is_spent(&self) -> bool {
        self.messages == 0 || self.bytes == 0
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            messages: self.messages.saturating_sub(other.messages),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }

    pub fn min(self, other: Self) -> Self {
        Self { messages: self.messages.min(other.messages), bytes: self.bytes.min(other.bytes) }
    }

    pub fn of(found: &Found) -> Self {
        Self { messages: found.run.count(), bytes: found.run.size() }
    }
}

#[derive(Debug)]
pub(crate) struct Read {
    pub topic: TopicId,
    pub positions: Vec<Position>,
    pub limit: Amount,
    pub wait: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub queue: u32,
    pub offset: QueueOffset,
    /// The epoch in which the client learnt the offset, if it did from a broker.
    pub epoch: Option<Epoch>,
}

#[derive(Debug)]
pub(crate) struct Settle {
    pub group: GroupId,
    pub topic: TopicId,
    pub consumer: u64,
    /// The epoch in which the messages were delivered.
    pub epoch: Option<Epoch>,
    pub acked: Vec<Offsets>,
    pub failed: Vec<Offsets>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    Done,
    Stored {
        status: Status,
        offsets: Vec<QueueOffset>,
        epoch: Epoch,
        sequence: Sequence,
    },
    Messages {
        epoch: Epoch,
        runs: Vec<Found>,
        moved: Vec<(u32, QueueOffset)>,
    },
    Bounds {
        epoch: Epoch,
        queues: Vec<Bounds>,
    },
    Offsets {
        epoch: Epoch,
        offsets: Vec<QueueOffset>,
    },
    Lag(Vec<QueueLag>),
    /// The follower must cut its log here.
    Diverged(Sequence),
    Snapshot(Snapshot),
    Records(Shipment),
}

/// How safe a stored message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Ok,
    FlushDiskTimeout,
    FlushSlaveTimeout,
    SlaveNotAvailable,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Bounds {
    pub start: QueueOffset,
    pub end: QueueOffset,
    pub floor: QueueOffset,
}

#[derive(Debug, PartialEq)]
pub(crate) struct QueueLag {
    pub group: GroupId,
    pub queue: QueueId,
    pub floor: QueueOffset,
    pub end: QueueOffset,
    pub waiting: u64,
    pub in_flight: u64,
    pub expired: u64,
}

/// What the core sends to a session.
#[derive(Debug, PartialEq)]
pub(crate) enum Output {
    Answer(Ticket, Result<Outcome, Refused>),
    /// Leased messages, each run with its attempt number.
    Delivery {
        consumer: u64,
        epoch: Epoch,
        runs: Vec<(Found, u32)>,
    },
    ConsumerEnded {
        consumer: u64,
        cause: Refused,
    },
    Shipment(Shipment),
    /// No more shipments will come.
    Unfollowed(Refused),
}

impl Output {
    /// What it counts against its session until the gateway reports it as sent.
    pub fn message_bytes(&self) -> usize {
        match self {
            Self::Answer(_, Ok(Outcome::Messages { runs, .. })) => {
                runs.iter().map(|found| found.run.size()).sum()
            }
            Self::Delivery { runs, .. } => runs.iter().map(|(found, _)| found.run.size()).sum(),
            Self::Answer(_, Ok(Outcome::Lag(rows))) => size_of_val(&rows[..]),
            Self::Shipment(shipment) => shipment.size(),
            _ => 0,
        }
    }
}

/// Why an operation was not carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refused {
    pub cause: Cause,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Invalid,
    OverLimit,
    UnknownTopic,
    UnknownGroup,
    Conflict,
    Unavailable,
    NotMaster,
    OutOfOrder,
    DiskFull,
    Damaged,
    /// It was started, and may still take effect.
    OutcomeUnknown,
}

impl Cause {
    pub fn because(self, reason: impl Display) -> Refused {
        Refused { cause: self, reason: reason.to_string() }
    }
}
