//! Half messages: deciding them, asking their producers about those that stay undecided, and
//! showing them to an operator.
//!
//! A half message lies pinned in a lane beside its queue. A commit is one record that copies it to
//! the queue, or to the pending lane if it is delayed, and releases it. A rollback only releases it.

mod checkers;
mod checks;
mod decisions;
mod listing;
mod watch;

pub(crate) use self::checkers::{Check, Offer};
pub(super) use self::checks::Checks;
pub(super) use self::decisions::Deciding;
pub(crate) use self::decisions::{Decide, Decided};
pub(crate) use self::listing::{Listing, Selection, Transaction};
