//! The commit log of ApogeeMQ, with its indexes, checkpoints, recovery and retention.
//!
//! A [`Store`] is a chain of [`Record`]s in segment files. A record holds a producer's batch, a
//! note that only the broker understands, or both. The store starts no thread and reads no clock:
//! every call blocks, and its caller decides where and when it runs. `docs/storage-format.md` has
//! the bytes.
//!
//! This crate is internal to ApogeeMQ, and its API may change in any release.
//!
//! # Invariants
//!
//! - The `log` folder is the only truth. Every other file is derived and can be deleted.
//! - An index file covers one sealed, synced and committed segment, and never changes.
//! - A checkpoint never passes the synced position.
//! - A segment is removed only after a snapshot that covers it is durable.
//! - A message is dropped only if the state in that snapshot does not [pin](Pins) it.
//! - No record leaves the store unless it has just passed its checksums.
//! - After a failed sync, nothing is appended or synced again.

pub mod fs;

mod ballast;
mod checkpoint;
mod custody;
mod due;
mod error;
mod found;
mod index;
mod inspect;
mod kept;
mod layout;
mod lookup;
mod offset_set;
mod pins;
mod record;
mod recovery;
mod replica;
mod retention;
mod salvage;
mod search;
mod segment;
mod segment_state;
mod segment_table;
mod spare;
mod stamp;
mod store;
mod sync_mark;
mod trim;
mod writer;

pub use custody::Standing;
pub use due::{DuePage, DueQuery};
pub use error::StoreError;
pub use found::Found;
pub use index::DueKey;
pub use inspect::{Finding, InspectError, Inspection, Seen, Verdict};
pub use kept::{PinnedPage, Refill};
pub use offset_set::OffsetSet;
pub use pins::Pins;
pub use record::{Draft, Placement, Record, Tip};
pub use recovery::Replay;
pub use replica::Hole;
pub use retention::{Expiry, Retention};
pub use search::Needle;
pub use store::{OnDamage, Options, Store};
pub use trim::{TopicLimits, Trim};
