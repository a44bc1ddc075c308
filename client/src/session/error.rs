//! How a commit fails.

use crate::{Error, Receipt, SendStatus};

/// Why a [`Session`](crate::Session)'s commit is not `SEND_OK`. In every case its sends and acks
/// have all taken effect or none has, and in the second case the deliveries come again.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CommitError {
    /// Nothing is sent or acked, and nothing will be.
    #[error("the transaction was not committed: {cause}")]
    #[non_exhaustive]
    NotCommitted {
        /// Why. It is [`Error::LeaseLapsed`] if a delivery was no longer this consumer's.
        cause: Error,
    },
    /// It is in the master's log, but less durably than its broker set is configured to.
    #[error("the transaction was committed with a shortfall: {status}")]
    #[non_exhaustive]
    Shortfall {
        /// Names the shortfall.
        status: SendStatus,
        /// One for each send, in their order.
        receipts: Vec<Receipt>,
    },
    /// It may be committed. Making its sends again may duplicate them, unless their transaction acks
    /// the same messages.
    #[error("the transaction may or may not be committed: {cause}")]
    #[non_exhaustive]
    Unknown {
        /// Why no answer came.
        cause: Error,
    },
}

impl CommitError {
    /// What went wrong, unless this is a shortfall.
    pub fn cause(&self) -> Option<&Error> {
        match self {
            Self::NotCommitted { cause } | Self::Unknown { cause } => Some(cause),
            Self::Shortfall { .. } => None,
        }
    }

    /// Whether a later transaction like it may succeed with nobody's help, so that a loop which
    /// consumes and sends can just go on.
    pub fn is_transient(&self) -> bool {
        self.cause().is_none_or(|cause| cause.is_transient() || matches!(cause, Error::LeaseLapsed))
    }

    /// As for a send: `NOT_STORED`, `UNKNOWN`, or the status of the shortfall.
    pub fn status_name(&self) -> &'static str {
        match self {
            Self::NotCommitted { .. } => "NOT_STORED",
            Self::Shortfall { status, .. } => status.as_str(),
            Self::Unknown { .. } => "UNKNOWN",
        }
    }
}
