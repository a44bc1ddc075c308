//! Format levels, which let releases take turns in one cluster.
//!
//! A level stands for all that servers may store and say to each other. Each server understands the
//! levels up to its release's, and writes only what the cluster's level has. So a release that adds a
//! kind of record, or a field that an older server must not pass over, raises [`LATEST_LEVEL`], and
//! uses that only once the cluster is at the new level.

/// The level of the first release. Where a level is stored or sent, zero stands for it too.
pub const FIRST_LEVEL: u32 = 1;

/// The highest level that this release understands.
pub const LATEST_LEVEL: u32 = 1;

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

/// Refuses the level `found` to a reader of the level `understood`.
pub fn check_level(found: u32, understood: u32) -> Result<(), NewerFormat> {
    let understood = understood.max(FIRST_LEVEL);
    if found > understood { Err(NewerFormat { found, understood }) } else { Ok(()) }
}
