//! Why a transaction did not end as was asked.

use super::{Decision, TransactionId};
use crate::{Error, RefusalCode, SendError};

/// Why a commit or a rollback is not confirmed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DecideError {
    /// A checker or an operator had decided the other way, and that stands.
    #[error("transaction {id} had already been {decided}")]
    #[non_exhaustive]
    Contradicted {
        /// Which transaction.
        id: TransactionId,
        /// What was decided.
        decided: Decision,
    },
    /// It was decided so long ago that retention has removed the record of how.
    #[error("transaction {id} was decided so long ago that its broker set no longer knows how")]
    #[non_exhaustive]
    Forgotten {
        /// Which transaction.
        id: TransactionId,
    },
    /// The half message was lost with an unsynced or unreplicated tail of the log. It will be neither
    /// checked nor delivered, so a caller whose local work has committed sends the message again.
    #[error("transaction {id} does not exist; if it did, its half message was lost in a crash")]
    #[non_exhaustive]
    Lost {
        /// Which transaction.
        id: TransactionId,
    },
    /// Its topic or queue does not exist, so it will be neither checked nor delivered.
    #[error("transaction {id} cannot be decided: {cause}")]
    #[non_exhaustive]
    Gone {
        /// Which transaction.
        id: TransactionId,
        /// What is missing.
        cause: Box<Error>,
    },
    /// The decision may or may not have been stored. If not, the check-back makes it.
    #[error("the decision of transaction {id} is not confirmed: {cause}")]
    #[non_exhaustive]
    Unknown {
        /// Which transaction.
        id: TransactionId,
        /// Why.
        cause: Box<Error>,
    },
}

impl DecideError {
    /// For a request that has failed.
    pub(crate) fn of(id: TransactionId, cause: Error) -> Self {
        match cause.refusal_code() {
            Some(RefusalCode::UnknownTopic | RefusalCode::Invalid | RefusalCode::Conflict) => {
                Self::Gone { id, cause: cause.into() }
            }
            _ => Self::Unknown { id, cause: cause.into() },
        }
    }
}

/// Why [`TransactionalProducer::run`](crate::TransactionalProducer::run) failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransactionError<E> {
    /// The half message did not get `SEND_OK`, so the local work did not run.
    #[error("the transaction did not begin: {0}")]
    NotBegun(SendError),
    /// The local work returned this error. The decision is left to the check-back.
    #[error("the local transaction failed: {0}")]
    Local(E),
    /// The local work ran and decided, but its decision is not confirmed.
    #[error("the local transaction was {decision}, but {cause}")]
    #[non_exhaustive]
    Unconfirmed {
        /// What the local work returned.
        decision: Decision,
        /// What became of that.
        cause: DecideError,
    },
}

impl DecideError {
    /// Which transaction.
    pub fn id(&self) -> &TransactionId {
        match self {
            Self::Contradicted { id, .. }
            | Self::Forgotten { id }
            | Self::Lost { id }
            | Self::Gone { id, .. }
            | Self::Unknown { id, .. } => id,
        }
    }
}
