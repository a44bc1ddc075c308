//! Memory for large answers, which is held until their clients have read them or have gone.
//!
//! An answer that finds none is refused. To wait would be to wait for clients that may never read.

use std::sync::Arc;

use apogeemq_store::Found;
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::core::{Cause, Outcome, Refused};

/// An answer up to this size is always given. Its connection's own limits bound those.
const FREE_BYTES: usize = 512 << 10;

/// Clones share the memory.
#[derive(Clone, Debug)]
pub(crate) struct Allowance {
    free: Arc<Semaphore>,
    total_bytes: usize,
}

/// Bytes that give their share back when the last of them is dropped.
struct Covered {
    bytes: Bytes,
    _share: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Covered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Allowance {
    pub fn new(total_bytes: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(total_bytes)), total_bytes }
    }

    /// A share of that size, or all of the allowance if that is less.
    pub fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_many_owned(bytes.min(self.total_bytes) as u32).ok()
    }

    /// Whether an answer of that size would be given now.
    pub fn check(&self, size: usize) -> Result<(), Refused> {
        self.cover(size).map(drop)
    }

    pub fn cover_bytes(&self, bytes: Bytes) -> Result<Bytes, Refused> {
        Ok(self.cover(bytes.len())?(bytes))
    }

    pub fn cover_runs(&self, runs: Vec<Found>) -> Result<Vec<Found>, Refused> {
        let cover = self.cover(runs.iter().map(|found| found.run.size()).sum())?;
        let covered = |found: Found| Found { run: found.run.wrapping_bodies(&cover), ..found };
        Ok(runs.into_iter().map(covered).collect())
    }

    /// Covers the messages that a search has found.
    pub fn cover_outcome(&self, mut outcome: Outcome) -> Result<Outcome, Refused> {
        let runs: Vec<&mut Found> = match &mut outcome {
            Outcome::Messages { runs, .. } => runs.iter_mut().collect(),
            Outcome::Transactions(listing) => {
                listing.transactions.iter_mut().filter_map(|it| it.half.as_mut()).collect()
            }
            _ => Vec::new(),
        };
        let covered = self.cover_runs(runs.iter().map(|found| (**found).clone()).collect())?;
        runs.into_iter().zip(covered).for_each(|(found, covered)| *found = covered);
        Ok(outcome)
    }

    /// What ties the parts of an answer of that size to its share.
    fn cover(&self, size: usize) -> Result<impl Fn(Bytes) -> Bytes, Refused> {
        let full = || {
            Cause::Unavailable.because(format_args!(
                "an answer of {size} bytes does not fit in the {} MiB for those that clients have not read yet; try again",
                self.total_bytes >> 20
            ))
        };
        let share = (size > FREE_BYTES).then(|| self.take(size).map(Arc::new).ok_or_else(full));
        let share = share.transpose()?;
        Ok(move |bytes| match share.clone() {
            Some(_share) => Bytes::from_owner(Covered { bytes, _share }),
            None => bytes,
        })
    }
}
