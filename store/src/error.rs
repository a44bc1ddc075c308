//! What can go wrong with a store.

use std::io;
use std::path::{Path, PathBuf};

use crate::fs::LockError;

/// Why a store operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The data folder could not be taken.
    #[error(transparent)]
    Lock(#[from] LockError),
    /// The file system refused. The operation may be tried again.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// The refusal.
        cause: io::Error,
    },
    /// Bytes that had been synced are wrong or missing.
    #[error("{path:?} is damaged at offset {position}: {fault}")]
    Damaged {
        /// The file.
        path: PathBuf,
        /// The byte offset in the file.
        position: u64,
        /// What is wrong there.
        fault: String,
    },
    /// The data is intact, but this build cannot understand it.
    #[error("{path:?} needs a newer version of ApogeeMQ: {reason}")]
    Unsupported {
        /// The file.
        path: PathBuf,
        /// What was not understood.
        reason: String,
    },
    /// A sync failed, now or earlier. The kernel may have dropped the unsynced data, and a second
    /// sync would report success without it, so the store takes no more writes.
    #[error("syncing the log failed, so it takes no more writes: {0}")]
    SyncFailed(String),
}

impl StoreError {
    /// Whether the cause is a disk or a quota with no room left.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether the cause is that the process or the system has too many files open.
    pub fn is_out_of_files(&self) -> bool {
        use rustix::io::Errno;
        matches!(self, Self::Io { cause, .. } if matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)))
    }

    pub(crate) fn damaged(path: &Path, position: u64, fault: impl ToString) -> Self {
        Self::Damaged { path: path.into(), position, fault: fault.to_string() }
    }
}

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Adds the action and the path to an I/O error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| StoreError::Io { action, path: path.into(), cause })
    }
}
