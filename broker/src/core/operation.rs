//! What a gateway may ask of the core. Nothing here belongs to a protocol.

use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::batch::{Batch, Run};
use apogeemq_protocol::wire::Binding;
use apogeemq_protocol::{
    Epoch, GroupId, Handle, QueueId, QueueOffset, Sequence, Timestamp, TopicId,
};
use apogeemq_store::{DueKey, Found, Needle};
use tokio::sync::OwnedSemaphorePermit;

use super::{Decide, Follow, Offer, Peer, Progress, Selection};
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
    pub send: Option<SendMark>,
}

/// What a gateway needs to count a send once it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SendMark {
    /// When the request was read.
    pub since: tokio::time::Instant,
    /// Of its first run.
    pub topic: TopicId,
    pub messages: u32,
}

/// A share of the memory for records that are not committed yet. Dropping it lets a sender go on.
pub(crate) type Reservation = Option<OwnedSemaphorePermit>;

/// A queue's number and some of its offsets.
pub(crate) type Offsets = (u32, Range<u64>);

#[derive(Debug)]
pub(crate) enum Operation {
    /// Stores a batch whose messages have been checked, one run for each of `targets`.
    Append {
        targets: Vec<Target>,
        batch: Batch,
        numbering: Option<Numbering>,
        /// The sender asks which messages no group takes.
        mandatory: bool,
    },
    Read(Read),
    Pull(Pull),
    /// Sets the group's floor, in a queue of one of its topics or of its retry topic.
    Commit {
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
    },
    /// Asks what the group has committed there.
    Cursor {
        group: Option<GroupId>,
        queue: QueueId,
    },
    Lock(Lock),
    SendBack(SendBack),
    /// Asks for one message, which may be pending or half.
    Locate(Handle),
    OpenConsumer(Open),
    /// Opens a consumer with a group of its own, in place of the one that it names.
    OpenTemporary(Open, Temporary),
    Rebind {
        consumer: u64,
        bindings: Vec<Binding>,
    },
    CloseConsumer {
        consumer: u64,
        /// Its member is about to open another.
        is_returning: bool,
    },
    Settle(Settle),
    Transact(super::Transact),
    Bounds {
        topic: TopicId,
        group: Option<GroupId>,
    },
    Lag {
        group: Option<GroupId>,
        topic: Option<TopicId>,
    },
    Holdings,
    OffsetsAt {
        topic: TopicId,
        time: Timestamp,
    },
    Find {
        topic: TopicId,
        needle: Needle,
        limit: u32,
        among: Among,
    },
    Trace {
        topic: Option<TopicId>,
        needle: Needle,
        limit: u32,
    },
    Reset(Reset),
    Purge(TopicId),
    /// `after` names a queue, not its lane.
    ListPending {
        topic: TopicId,
        after: Option<DueKey>,
        limit: u32,
    },
    CancelPending {
        topic: TopicId,
        offsets: Vec<Offsets>,
        epoch: Option<Epoch>,
    },
    ReleaseDead {
        group: GroupId,
        offsets: Vec<Offsets>,
        epoch: Option<Epoch>,
        replay: bool,
    },
    Decide(Decide),
    OfferChecks(Offer),
    CloseChecker {
        checker: u64,
    },
    Recheck {
        topic: TopicId,
        offsets: Vec<Offsets>,
        epoch: Option<Epoch>,
    },
    Transactions(Selection),
    /// Gives mastership to a slave. If `leaving`, it is enough that everything is committed.
    HandOver {
        successor: Option<u32>,
        leaving: bool,
    },
    Peer(PeerOperation),
    /// For the master of the set with this name.
    Backup(String, super::BackupOperation),
    Inventory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub queue: QueueId,
    pub delay: Option<Delay>,
    /// Each of its messages then has a transaction field.
    pub half: bool,
}

/// Which of a topic's messages a look-up is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Among {
    Visible,
    Pending,
    /// Decided or not.
    Half,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delay {
    For(Duration),
    Until(Timestamp),
    /// From 1.
    Level(u32),
}

#[derive(Debug, Default)]
pub(crate) struct Open {
    pub consumer: u64,
    /// When its member began, by the client's clock.
    pub joined: Option<u64>,
    pub group: GroupId,
    pub topic: TopicId,
    pub member: String,
    pub credit: Amount,
    /// Of the filter that it expects the group to have, if it expects any.
    pub filter_version: Option<u64>,
    /// These two matter in a broadcasting group.
    pub durable: bool,
    pub start_at_end: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Temporary {
    pub tags: String,
    pub selector: String,
    /// Set if it gets only what these match.
    pub bindings: Option<Vec<Binding>>,
}

#[derive(Debug)]
pub(crate) struct Reset {
    pub group: GroupId,
    pub topic: TopicId,
    pub positions: Vec<Position>,
    pub drop_retries: bool,
}

/// What one replica asks of another.
#[derive(Debug)]
pub(crate) enum PeerOperation {
    Follow(Peer, Follow),
    Progress(Progress),
    Fetch { peer: Peer, from: Sequence, uncommitted: bool },
    FetchPinned { peer: Peer, range: Range<Sequence> },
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
    pub expired: Expired,
}

/// What a read does with messages that are past their time to live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expired {
    Show,
    /// If it is for a group, they become its dead letters.
    Skip(Option<GroupId>),
}

/// A read of one queue, by a reader that keeps its own cursor.
#[derive(Debug)]
pub(crate) struct Pull {
    /// If it has been reset since the last pull, the reader is moved.
    pub group: Option<GroupId>,
    pub queue: QueueId,
    pub offset: QueueOffset,
    pub limit: Amount,
    pub wait: Duration,
}

/// Takes, renews or gives up queues for one of a group's members that share them out themselves.
#[derive(Debug)]
pub(crate) struct Lock {
    pub group: GroupId,
    pub member: String,
    pub queues: Vec<QueueId>,
    pub release: bool,
}

/// Stores copies of messages that a group has failed. Acking the originals is left to the group.
#[derive(Debug)]
pub(crate) struct SendBack {
    pub group: GroupId,
    /// Of the subscription that they came through.
    pub topic: TopicId,
    /// Each message has an origin.
    pub run: Run,
    pub to: Destination,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Destination {
    Retry(Option<Delay>),
    /// The same, unless the group holds a lock. Such a group retries in place, and so has given up.
    RetryUnlessLocked(Option<Delay>),
    Dead,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub queue: u32,
    pub offset: QueueOffset,
    /// The epoch in which the client learnt the offset, if it did from a broker.
    pub epoch: Option<Epoch>,
}

#[derive(Debug, Default)]
pub(crate) struct Settle {
    pub group: GroupId,
    pub topic: TopicId,
    pub consumer: u64,
    pub member: String,
    /// These two are of the delivery.
    pub epoch: Option<Epoch>,
    pub generation: Option<u64>,
    pub acked: Vec<Offsets>,
    pub failed: Vec<Failure>,
    pub extended: Vec<Extension>,
    pub begun: Vec<Offsets>,
}

#[derive(Debug, Default)]
pub(crate) struct Failure {
    pub offsets: Vec<Offsets>,
    /// Unless given, as the group's schedule says.
    pub delay: Option<Duration>,
    pub reject: bool,
    /// Their time to live ended before they were begun.
    pub expired: bool,
    pub reason: String,
}

#[derive(Debug)]
pub(crate) struct Extension {
    pub offsets: Vec<Offsets>,
    /// Zero for the group's consume time-out.
    pub lease: Duration,
}

impl Settle {
    pub fn offsets_mut(&mut self) -> impl Iterator<Item = &mut Offsets> {
        let failed = self.failed.iter_mut().flat_map(|failure| &mut failure.offsets);
        let extended = self.extended.iter_mut().flat_map(|extension| &mut extension.offsets);
        self.acked.iter_mut().chain(failed).chain(extended).chain(&mut self.begun)
    }
}

/// As much of `text` as fits `max_bytes`.
pub(crate) fn shortened(text: &str, max_bytes: usize) -> &str {
    let end = (0..=max_bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}
