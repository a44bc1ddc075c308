//! How a send ended.

use std::fmt;
use std::sync::Arc;

use apogeemq_protocol::{MessageId, wire};

use super::routing::Routing;
use crate::Error;
use crate::context::Context;
use crate::meter::Sent;

/// How well a message is stored. It displays as `SEND_OK`, `FLUSH_DISK_TIMEOUT` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendStatus {
    /// As durably as its broker set is configured to.
    SendOk,
    /// It is in the master's log, but the sync did not finish in time.
    FlushDiskTimeout,
    /// It is in the master's log, but a slave did not confirm in time.
    FlushSlaveTimeout,
    /// It is in the master's log, but there are too few copies.
    SlaveNotAvailable,
}

/// Where a message is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    id: u128,
    stored: Stored,
}

/// Why a send is not `SEND_OK`. The variant answers "may I send it again?".
#[derive(Clone, Debug, thiserror::Error)]
pub enum SendError {
    /// The message is not stored. Sending it again makes no duplicate.
    #[error("message {message_id} was not stored: {cause}")]
    #[non_exhaustive]
    NotStored {
        /// The id that it was given.
        message_id: MessageId,
        /// Why.
        cause: Error,
    },
    /// The message is stored, but less durably than its broker set is configured to.
    #[error("message {} was stored with a shortfall: {}", receipt.message_id(), receipt.status())]
    #[non_exhaustive]
    Shortfall {
        /// Where it is. Its status names the shortfall.
        receipt: Receipt,
    },
    /// The message may be stored. Sending it again may make a duplicate.
    #[error("message {message_id} may or may not be stored: {cause}")]
    #[non_exhaustive]
    Unknown {
        /// The id under which it can be looked up.
        message_id: MessageId,
        /// Why no answer came.
        cause: Error,
    },
}

/// What became of a run.
#[derive(Clone, Debug)]
pub(crate) enum Fate {
    Stored(Stored),
    /// It was never queued.
    Refused(Error),
    NotStored(Error),
    Unknown(Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub broker: Arc<str>,
    pub queue: u32,
    pub offset: u64,
    pub status: SendStatus,
    pub attempts: u32,
    pub pending_in: Option<Arc<PendingIn>>,
    pub routing: Option<Routing>,
}

/// What it takes, besides a set, a queue and an offset, to cancel or decide just the right message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct PendingIn {
    pub topic: String,
    pub topic_id: u64,
    pub epoch: u64,
}

/// The first of a series of ids: 64 random bits, then a counter that starts from the time, so that
/// two producers who draw the same bits are still unlikely to meet.
pub(crate) fn first_id(context: &Context) -> u128 {
    u128::from(context.random()) << 64 | u128::from(context.wall_time().0 << 20 & u64::MAX >> 1)
}

pub(crate) fn message_id(id: u128) -> MessageId {
    MessageId::from_bytes(id.to_be_bytes())
}

impl SendStatus {
    /// The status of a well-formed answer to a batch of that many `runs`.
    pub(crate) fn of(sent: &wire::Sent, runs: usize) -> Result<Self, Error> {
        if sent.offsets.len() != runs {
            return Err(Error::Protocol("a send's answer lacks an offset for each run".into()));
        }
        Ok(match sent.status() {
            wire::SendStatus::SendOk => Self::SendOk,
            wire::SendStatus::FlushDiskTimeout => Self::FlushDiskTimeout,
            wire::SendStatus::FlushSlaveTimeout => Self::FlushSlaveTimeout,
            wire::SendStatus::SlaveNotAvailable => Self::SlaveNotAvailable,
            wire::SendStatus::Unspecified => {
                return Err(Error::Protocol(format!("{} is no send status", sent.status)));
            }
        })
    }

    /// The name by which RocketMQ and the CLI know it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::SendOk => "SEND_OK",
            Self::FlushDiskTimeout => "FLUSH_DISK_TIMEOUT",
            Self::FlushSlaveTimeout => "FLUSH_SLAVE_TIMEOUT",
            Self::SlaveNotAvailable => "SLAVE_NOT_AVAILABLE",
        }
    }
}

impl fmt::Display for SendStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Receipt {
    /// That of the message with `id`, which is the `index`th of `run`.
    pub(crate) fn within(run: &Stored, index: u32, id: u128) -> Self {
        Self { id, stored: run.later(index.into()) }
    }

    /// The id that the message was given.
    pub fn message_id(&self) -> MessageId {
        message_id(self.id)
    }

    /// The name of the broker set.
    pub fn broker(&self) -> &str {
        &self.stored.broker
    }

    /// The queue's number on that set.
    pub fn queue(&self) -> u32 {
        self.stored.queue
    }

    /// The message's place in the queue, from 0. If it [is pending](Self::is_pending), this is its
    /// place among the queue's pending messages, and it gets another when it is due.
    pub fn offset(&self) -> u64 {
        self.stored.offset
    }

    /// Whether the message was stored with a delay. Until it is due, this receipt can
    /// [cancel](crate::Admin::cancel_timer) it.
    pub fn is_pending(&self) -> bool {
        self.stored.pending_in.is_some()
    }

    /// `SEND_OK`, unless this receipt is in a [`SendError::Shortfall`].
    pub fn status(&self) -> SendStatus {
        self.stored.status
    }

    /// How many attempts the send took, from 1. Waiting for a connection or a master is none.
    pub fn attempts(&self) -> u32 {
        self.stored.attempts
    }

    /// Whether any group takes the message, by its subscription or a binding. It is `None` unless the
    /// producer is [mandatory](crate::Producer::mandatory), and if the broker's time-out passed
    /// before that was known.
    pub fn routed(&self) -> Option<bool> {
        self.stored.routing.as_ref().map(Routing::is_routed)
    }

    pub(crate) fn pending_in(&self) -> Option<&PendingIn> {
        self.stored.pending_in.as_deref()
    }

    /// The receipt of the message `count` later in the same run.
    pub(super) fn later(&self, count: u64) -> Self {
        Self { id: self.id + u128::from(count), stored: self.stored.later(count) }
    }
}

impl Stored {
    fn later(&self, count: u64) -> Self {
        let routing = self.routing.as_ref().map(|routing| routing.later(count as u32));
        let (broker, pending_in) = (self.broker.clone(), self.pending_in.clone());
        Self { offset: self.offset.saturating_add(count), broker, pending_in, routing, ..*self }
    }
}

impl SendError {
    pub(crate) fn not_stored(id: u128, cause: Error) -> Self {
        Self::NotStored { message_id: message_id(id), cause }
    }

    /// The id that the message was given.
    pub fn message_id(&self) -> MessageId {
        match self {
            Self::NotStored { message_id, .. } | Self::Unknown { message_id, .. } => {
                message_id.clone()
            }
            Self::Shortfall { receipt } => receipt.message_id(),
        }
    }

    /// Where the message is, if it is known to be stored.
    pub fn receipt(&self) -> Option<&Receipt> {
        match self {
            Self::Shortfall { receipt } => Some(receipt),
            _ => None,
        }
    }

    /// What went wrong, unless this is a shortfall, whose cause is its receipt's status.
    pub fn cause(&self) -> Option<&Error> {
        match self {
            Self::NotStored { cause, .. } | Self::Unknown { cause, .. } => Some(cause),
            Self::Shortfall { .. } => None,
        }
    }

    /// `NOT_STORED`, `UNKNOWN`, or the status of the shortfall.
    pub fn status_name(&self) -> &'static str {
        match self {
            Self::NotStored { .. } => "NOT_STORED",
            Self::Shortfall { receipt } => receipt.status().as_str(),
            Self::Unknown { .. } => "UNKNOWN",
        }
    }
}

impl Fate {
    pub fn as_sent(&self) -> Sent {
        match self {
            Self::Stored(stored) => Sent::Stored(stored.status),
            Self::Refused(_) | Self::NotStored(_) => Sent::NotStored,
            Self::Unknown(_) => Sent::Unknown,
        }
    }

    pub fn result(&self, id: u128, index: u32) -> Result<Receipt, SendError> {
        match self {
            Self::Stored(first) => {
                let receipt = Receipt::within(first, index, id);
                match first.status {
                    SendStatus::SendOk => Ok(receipt),
                    _ => Err(SendError::Shortfall { receipt }),
                }
            }
            Self::Refused(cause) | Self::NotStored(cause) => {
                Err(SendError::NotStored { message_id: message_id(id), cause: cause.clone() })
            }
            Self::Unknown(cause) => {
                Err(SendError::Unknown { message_id: message_id(id), cause: cause.clone() })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortfall_is_an_error_that_keeps_its_receipt() {
        let status = SendStatus::FlushDiskTimeout;
        let run = Fate::Stored(Stored {
            broker: "a".into(),
            queue: 2,
            offset: 40,
            status,
            attempts: 1,
            pending_in: None,
            routing: None,
        });
        let error = run.result(0xAB, 3).unwrap_err();
        assert_eq!((error.receipt().unwrap().offset(), error.status_name()), (43, status.as_str()));
        assert_eq!(
            error.to_string(),
            "message 000000000000000000000000000000AB was stored with a shortfall: FLUSH_DISK_TIMEOUT"
        );
    }
}
