//! What a gateway gets back from the core. Nothing here belongs to a protocol.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::{Epoch, QueueId, QueueOffset, Sequence, Timestamp};
use apogeemq_store::{Found, PinnedPage};

use super::{
    Check, Decided, Holdings, Lag, Listing, Offsets, Shipment, Sightings, Snapshot, Ticket, Trace,
};

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    Done,
    Stored {
        status: Status,
        offsets: Vec<QueueOffset>,
        epoch: Epoch,
        sequence: Sequence,
        /// Of a mandatory send that is committed.
        unrouted: Option<Vec<u32>>,
    },
    Messages {
        epoch: Epoch,
        runs: Vec<Found>,
        moved: Vec<(u32, QueueOffset)>,
        /// Queues without runs that have nothing for the reader before these offsets.
        skipped: Vec<(u32, QueueOffset)>,
        /// Of a read with runs: the time, and the topic's time to live in milliseconds or zero.
        clock: Option<(Timestamp, u64)>,
    },
    Pulled(Pulled),
    Cursor {
        committed: Option<QueueOffset>,
        span: Range<QueueOffset>,
    },
    /// The queues that the member now has.
    Locked(Vec<QueueId>),
    Bounds {
        epoch: Epoch,
        generation: u64,
        queues: Vec<Bounds>,
        may_be_behind: bool,
    },
    Offsets {
        epoch: Epoch,
        offsets: Vec<QueueOffset>,
    },
    Lag(Lag),
    BackupPoint(super::BackupPoint),
    Inventory(super::Inventory),
    Holdings(Holdings),
    Settled {
        lapsed: Vec<Offsets>,
    },
    /// Only on its way from the store to the core.
    Sightings(Sightings),
    Trace(Trace),
    Counted(u64),
    Decided(Decided),
    Transactions(Listing),
    /// The follower must cut its log here.
    Diverged(Sequence),
    Snapshot(Snapshot),
    Records(Shipment),
    Pinned(PinnedPage),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Pulled {
    /// In order. Expired and released messages leave gaps.
    pub runs: Vec<Found>,
    /// Where the next pull begins.
    pub next: QueueOffset,
    /// Whether that is because the reader stood in the wrong place.
    pub moved: bool,
    /// From the queue's first message to its end.
    pub span: Range<QueueOffset>,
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
    pub messages: u64,
    pub pending: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Delivery {
    pub consumer: u64,
    pub epoch: Epoch,
    pub generation: u64,
    pub lease: Duration,
    pub backlog: u64,
    pub ordered: bool,
    pub now: Timestamp,
    /// The topic's, or zero.
    pub ttl_ms: u64,
    pub runs: Vec<Leased>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Leased {
    pub found: Found,
    /// What a settlement must call the queue.
    pub queue: u32,
    pub attempt: u32,
    pub suspect: bool,
    /// It has been leased before under this master.
    pub was_returned: bool,
    pub fencing_token: u64,
}

/// What the core sends to a session.
#[derive(Debug, PartialEq)]
pub(crate) enum Output {
    Answer(Ticket, Result<Outcome, Refused>),
    Delivery(Delivery),
    Check(Check),
    /// Retention has removed messages that the consumer's group had not acked.
    Expired {
        consumer: u64,
        messages: u64,
    },
    ConsumerEnded {
        consumer: u64,
        cause: Refused,
    },
    Shipment(Shipment),
    /// No more shipments will come.
    Unfollowed(Refused),
}

impl Outcome {
    /// Messages that were looked up, so no reader's position comes into it.
    pub fn found(epoch: Epoch, runs: Vec<Found>) -> Self {
        Self::Messages { epoch, runs, moved: Vec::new(), skipped: Vec::new(), clock: None }
    }
}

impl Output {
    /// What it counts against its session until the gateway reports it as sent.
    pub fn message_bytes(&self) -> usize {
        match self {
            Self::Answer(
                _,
                Ok(Outcome::Messages { runs, .. } | Outcome::Pulled(Pulled { runs, .. })),
            ) => runs.iter().map(|found| found.run.size()).sum(),
            Self::Delivery(delivery) => delivery.runs.iter().map(|run| run.found.run.size()).sum(),
            Self::Answer(_, Ok(Outcome::Lag(lag))) => lag.size(),
            Self::Answer(_, Ok(Outcome::Holdings(holdings))) => 640 * holdings.rows.len(),
            Self::Answer(_, Ok(Outcome::Trace(trace))) => trace.size(),
            Self::Check(check) => check.half.run.size(),
            Self::Answer(_, Ok(Outcome::Transactions(listing))) => listing.size(),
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
    Reset,
    DiskFull,
    Draining,
    Damaged,
    /// It was started, and may still take effect.
    OutcomeUnknown,
    Denied,
    Throttled,
}

impl Cause {
    pub fn because(self, reason: impl Display) -> Refused {
        Refused { cause: self, reason: reason.to_string() }
    }
}
