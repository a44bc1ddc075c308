//! Replication: a master ships its log to its slaves, and the nameservers decide who is which.
//!
//! The nameservers keep each set's [`View`]: its master, epoch and in-sync replicas. A record is
//! **committed** once every in-sync replica holds it, and only an in-sync replica is promoted. So a
//! committed record is in the log of every later master. Three rules keep that true while the view
//! changes:
//!
//! - A master waits for every replica that is in sync *or may become so*: those of the view, and
//!   those of a change that it has proposed and not yet seen decided.
//! - A proposal names the view's revision, so one from a deposed master, or about a slave that has
//!   restarted since, does nothing.
//! - A slave takes records only from the master of the latest epoch that it knows. A deposed master
//!   therefore commits nothing that its successor lacks.
//!
//! Data does not pass through Raft, so two copies survive one failure. The price is that losing a
//! slave pauses commits until the nameservers have agreed to its removal.

mod fork;
mod hand_over;
mod master;
mod messages;
mod slave;
mod stream;
mod view;

pub(super) use master::{Master, Timing};
pub(crate) use messages::*;
pub(super) use slave::Slave;
pub(crate) use view::*;
