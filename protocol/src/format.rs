//! Format levels, which let releases take turns in one cluster.
//!
//! A level stands for all that servers may store and say to each other. Each server understands the
//! levels up to its release's, and writes only what the cluster's level has. So a release that adds a
//! kind of record, or a field that an older server must not pass over, raises [`LATEST_LEVEL`], and
//! uses that only once the cluster is at the new level.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The level of the first release. Where a level is stored or sent, zero stands for it too.
pub const FIRST_LEVEL: u32 = 1;

/// The highest level that this release understands.
pub const LATEST_LEVEL: u32 = 1;

static OWN_LEVEL: AtomicU32 = AtomicU32::new(LATEST_LEVEL);

/// The highest level that this process claims to understand: [`LATEST_LEVEL`], except in a test.
pub fn own_level() -> u32 {
    OWN_LEVEL.load(Relaxed)
}

/// Has this process pass for the release that brings the next level.
#[doc(hidden)]
pub fn play_next_release() {
    OWN_LEVEL.store(LATEST_LEVEL + 1, Relaxed);
}

/// Something is at a higher level than its reader understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "format level {found}, but this release understands only up to level {understood}; a cluster \
     that has been upgraded cannot go back, so run a later release"
)]
pub struct NewerFormat {
    found: u32,
    understood: u32,
}

/// Refuses a level that this process does not understand.
pub fn check_understood(found: u32) -> Result<(), NewerFormat> {
    check_level(found, own_level())
}

/// Refuses the level `found` to a reader of the level `understood`.
pub fn check_level(found: u32, understood: u32) -> Result<(), NewerFormat> {
    let understood = understood.max(FIRST_LEVEL);
    if found > understood { Err(NewerFormat { found, understood }) } else { Ok(()) }
}
