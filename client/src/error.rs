//! Why a call failed.

use std::fmt;
use std::time::Duration;

use apogeemq_protocol::limits::TooLarge;
use apogeemq_protocol::names::NameError;
use apogeemq_protocol::transport::InvalidAddress;
use apogeemq_protocol::{MessageId, wire};

use crate::Server;

/// Why a call failed. A failed send wraps one in a [`SendError`](crate::SendError).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address is not `HOST:PORT`.
    #[error(transparent)]
    InvalidAddress(#[from] InvalidAddress),
    /// A topic, group or broker set cannot have that name.
    #[error(transparent)]
    InvalidName(#[from] NameError),
    /// Another argument is wrong. The text says which.
    #[error("{0}")]
    InvalidArgument(String),
    /// A message is over a limit.
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    /// The messages of one [`send_batch`](crate::Producer::send_batch), or of one commit of a
    /// [`Session`](crate::Session), do not fit in a frame.
    #[error(
        "the batch needs a frame of {size} bytes but the limit is {limit}; \
         split it or raise the broker's `max_frame_size`"
    )]
    #[non_exhaustive]
    BatchTooLarge {
        /// The bytes of the messages and of the room reserved for their encoding.
        size: usize,
        /// The limit in bytes.
        limit: usize,
    },
    /// No address of a server accepted a connection.
    #[error("cannot connect to {server}: {}", join(attempts))]
    #[non_exhaustive]
    CannotConnect {
        /// What was wanted.
        server: Server,
        /// Each address that was tried.
        attempts: Vec<ConnectAttempt>,
    },
    /// A connection broke or went silent. A request that was on it may have taken effect.
    #[error("lost the connection to {server}: {cause}")]
    #[non_exhaustive]
    ConnectionLost {
        /// Its other end.
        server: Server,
        /// What happened.
        cause: String,
    },
    /// A tag expression or a selector is wrong.
    #[error(transparent)]
    Filter(#[from] crate::FilterError),
    /// The call's deadline passed.
    #[error("gave up after {waited:?}: {cause}")]
    #[non_exhaustive]
    Timeout {
        /// The client's time-out.
        waited: Duration,
        /// What the call was waiting for.
        cause: String,
    },
    /// The cluster will not do it.
    #[error("{reason}")]
    #[non_exhaustive]
    Refused {
        /// The kind of cause, for programs.
        code: RefusalCode,
        /// The cause, for people.
        reason: String,
    },
    /// A change through [`Admin`](crate::Admin) that takes several requests failed after some had
    /// succeeded. Making it again does the rest.
    #[error("{done}, but the rest failed: {cause}")]
    #[non_exhaustive]
    Partial {
        /// What is known to have been done, for people.
        done: String,
        /// The first failure.
        cause: Box<Error>,
    },
    /// A server's answer makes no sense.
    #[error("a server broke the protocol: {0}")]
    Protocol(String),
    /// One message cannot be decompressed. The stream that yields this goes on.
    #[error(transparent)]
    Undecodable(Box<Undecodable>),
    /// A [`Reader`](crate::Reader)'s position does not exist: retention removed it, or it lies past
    /// the end of its queue. The reader goes on from `to`.
    #[error("offset {from} of queue {queue} on {broker} does not exist; reading goes on at {to}")]
    #[non_exhaustive]
    PositionMoved {
        /// The name of the broker set.
        broker: String,
        /// The queue's number on that set.
        queue: u32,
        /// Where the reader was.
        from: u64,
        /// Where it is now.
        to: u64,
    },
    /// A delivery's lease ran out or ended with its connection, the group was reset, or in an
    /// ordered group a message before it failed.
    #[error(
        "the message's lease has lapsed, so it may be delivered again, here or to another member"
    )]
    LeaseLapsed,
    /// An outbox is full, locked, damaged or closed.
    #[cfg(feature = "outbox")]
    #[error(transparent)]
    Outbox(#[from] crate::outbox::OutboxError),
    /// The system has refused a thread, a [`blocking`](crate::blocking) client's runtime, or random bytes.
    #[error("the system refused the client a resource: {0}")]
    Runtime(String),
    /// The client has been shut down.
    #[error("the client has been shut down")]
    Closed,
}

/// An address that was tried in vain.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectAttempt {
    /// `HOST:PORT`.
    pub address: String,
    /// What happened.
    pub cause: String,
}

/// A stored message whose body cannot be decompressed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "message {} at offset {offset} of queue {queue} on {broker} cannot be decompressed: {cause}",
    message_id.to_string().escape_debug()
)]
#[non_exhaustive]
pub struct Undecodable {
    /// The id that its producer gave it.
    pub message_id: MessageId,
    /// The name of the broker set.
    pub broker: String,
    /// The queue's number on that set.
    pub queue: u32,
    /// Its place in the queue.
    pub offset: u64,
    /// What is wrong with the body.
    pub cause: String,
}

/// Why the cluster refused a request. Except for `OutcomeUnknown`, the request had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalCode {
    /// The request is wrong in itself.
    Invalid,
    /// The server does not offer it.
    Unsupported,
    /// It is over a size or count limit.
    OverLimit,
    /// The topic does not exist.
    UnknownTopic,
    /// The group does not exist, or does not subscribe to the topic.
    UnknownGroup,
    /// It contradicts what exists.
    Conflict,
    /// The server is starting, stopping or full, or lacks a quorum or a broker.
    Unavailable,
    /// The broker's disk is full.
    DiskFull,
    /// Stored data failed its checksum.
    Damaged,
    /// The change was started, and may or may not take effect.
    OutcomeUnknown,
    /// Only the set's master can do this, and the broker is not it, or is handing over.
    NotMaster,
    /// An earlier batch of the same producer has not been stored yet.
    OutOfOrder,
    /// The group has been reset since the messages or offsets were handed out.
    Reset,
    /// The client has no credentials, or the wrong ones.
    Unauthenticated,
    /// The user lacks the right.
    Denied,
    /// The user is over its rate of sends.
    Throttled,
    /// The user does not exist.
    UnknownUser,
    /// The client that a reply is for is not connected.
    RequesterGone,
    /// The set is being [drained](crate::Admin::drain_set), and the message could go to no other.
    Draining,
    /// A cause that this version of the SDK does not know.
    Other,
}

impl Error {
    /// The code, if this is a refusal.
    pub fn refusal_code(&self) -> Option<RefusalCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the same call may succeed later with nobody's help.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::CannotConnect { .. }
                | Self::ConnectionLost { .. }
                | Self::Timeout { .. }
                | Self::Refused {
                    code: RefusalCode::Unavailable
                        | RefusalCode::OutcomeUnknown
                        | RefusalCode::NotMaster
                        | RefusalCode::OutOfOrder
                        | RefusalCode::Throttled,
                    ..
                }
        )
    }

    /// Whether a request that was written and then failed like this may have taken effect.
    pub(crate) fn leaves_doubt(&self) -> bool {
        self.refusal_code().is_none_or(|code| code == RefusalCode::OutcomeUnknown)
    }

    pub(crate) fn refused(server: &Server, refusal: &wire::Refusal) -> Self {
        use wire::RefusalCode as Wire;
        let code = match refusal.code() {
            Wire::Unspecified => RefusalCode::Other,
            Wire::Invalid => RefusalCode::Invalid,
            Wire::Unsupported => RefusalCode::Unsupported,
            Wire::OverLimit => RefusalCode::OverLimit,
            Wire::UnknownTopic => RefusalCode::UnknownTopic,
            Wire::UnknownGroup => RefusalCode::UnknownGroup,
            Wire::Conflict => RefusalCode::Conflict,
            Wire::Unavailable => RefusalCode::Unavailable,
            Wire::DiskFull => RefusalCode::DiskFull,
            Wire::Damaged => RefusalCode::Damaged,
            Wire::OutcomeUnknown => RefusalCode::OutcomeUnknown,
            Wire::NotMaster => RefusalCode::NotMaster,
            Wire::OutOfOrder => RefusalCode::OutOfOrder,
            Wire::Reset => RefusalCode::Reset,
            Wire::Unauthenticated => RefusalCode::Unauthenticated,
            Wire::Denied => RefusalCode::Denied,
            Wire::Throttled => RefusalCode::Throttled,
            Wire::UnknownUser => RefusalCode::UnknownUser,
            Wire::RequesterGone => RefusalCode::RequesterGone,
            Wire::Draining => RefusalCode::Draining,
        };
        let reason = match server {
            Server::Nameserver => refusal.to_string(),
            broker => format!("{broker}: {refusal}"),
        };
        Self::Refused { code, reason }
    }

    pub(crate) fn unknown_topic(name: &str) -> Self {
        let reason = format!("there is no topic {name:?}");
        Self::Refused { code: RefusalCode::UnknownTopic, reason }
    }

    pub(crate) fn topic_deleted(name: &str) -> Self {
        let reason = format!("the topic {name:?} was deleted");
        Self::Refused { code: RefusalCode::UnknownTopic, reason }
    }

    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::InvalidArgument(reason.into())
    }
}

impl fmt::Display for ConnectAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.address.escape_debug(), self.cause)
    }
}

fn join(attempts: &[ConnectAttempt]) -> String {
    if attempts.is_empty() {
        return "it has no live master".into();
    }
    attempts.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}
