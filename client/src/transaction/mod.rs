//! Transactions: a half message, the caller's local work, and a decision.
//!
//! ```text
//! TransactionalProducer ─▶ Producer: half messages, batched like any others
//!   │    Transaction ────▶ Deciders (a client): rounds, each one Decide ─▶ Link
//!   └─ Checker ─▶ an offer on each set ─▶ the user's function ─▶ Deciders
//! ```
//!
//! A message id is [`Running`] from before its half message leaves until its [`Transaction`] is gone.
//! A check of it is left unanswered meanwhile, since the user's checker would find no trace of local
//! work that is about to commit.

mod builder;
mod checker;
mod deciders;
mod error;
mod id;
mod offer;
mod open;
mod producer;
mod running;

use std::fmt;

pub use builder::TransactionalProducerBuilder;
pub use checker::{Check, CheckAnswer};
pub(crate) use deciders::Deciders;
pub use error::{DecideError, TransactionError};
pub(crate) use id::Place;
pub use id::{InvalidTransactionId, TransactionId};
pub use open::Transaction;
pub use producer::TransactionalProducer;
pub(crate) use running::Running;

/// How a transaction ends. It displays as `committed` or `rolled back`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Its message is delivered.
    Commit,
    /// Its message is never delivered.
    RollBack,
}

impl Decision {
    fn opposite(self) -> Self {
        match self {
            Self::Commit => Self::RollBack,
            Self::RollBack => Self::Commit,
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Commit => "committed",
            Self::RollBack => "rolled back",
        })
    }
}
