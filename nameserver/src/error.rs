//! Why a nameserver does not start, or does not go on.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use apogeemq_node::BindError;
use apogeemq_protocol::format::NewerFormat;
use apogeemq_store::fs::LockError;

/// Why a nameserver does not start, or has stopped by itself.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration contradicts itself.
    #[error("{0}")]
    Config(String),
    /// It cannot listen.
    #[error(transparent)]
    Bind(Arc<BindError>),
    /// It cannot take its data folder.
    #[error(transparent)]
    Lock(Arc<LockError>),
    /// The data folder is someone else's.
    #[error("the data folder {dir:?} belongs to {owner}; {advice}")]
    ForeignFolder {
        /// The folder.
        dir: PathBuf,
        /// Whose it is.
        owner: String,
        /// What to do about it.
        advice: &'static str,
    },
    /// A newer release wrote the file.
    #[error("{path:?} has format version {version}, which this release cannot read; upgrade it")]
    Format {
        /// The file.
        path: PathBuf,
        /// Its format version.
        version: u32,
    },
    /// The cluster has been upgraded past this release.
    #[error("the catalog in {dir:?} is at {cause}")]
    NewerFormat {
        /// The data folder.
        dir: PathBuf,
        /// The two levels.
        cause: NewerFormat,
    },
    /// Bytes that had been synced are wrong or missing.
    #[error(
        "{path:?} is damaged at offset {offset}: {problem}; if other nameservers have a quorum, \
         remove it and they will send the catalog, or else use `apogee nameserver recover`"
    )]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where the header or the record begins.
        offset: u64,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A read, a write or a sync failed. None is tried again, because what the disk holds after a
    /// failure is unknown.
    #[error("the disk failed on {path:?}: {cause}")]
    Disk {
        /// The file or folder.
        path: PathBuf,
        /// What failed.
        cause: Arc<io::Error>,
    },
    /// It is no longer a member of its cluster.
    #[error(
        "nameserver {id} has been removed from the cluster; to use this machine again, start it \
         with an empty --data-dir, a new --id and --join"
    )]
    Removed {
        /// Its id.
        id: u64,
    },
    /// What a [recovery](crate::recovery) was given does not add up to a catalog.
    #[error("{0}")]
    Recovery(String),
    /// One of its tasks panicked.
    #[error("the nameserver broke one of its own invariants and has stopped")]
    Panicked,
}
