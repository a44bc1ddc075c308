//! What can go wrong with an outbox itself.

use std::path::PathBuf;

/// A fault of an [`Outbox`](super::Outbox), as opposed to one of the cluster or of a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OutboxError {
    /// The message had to be kept, and there is no room for it.
    #[error(
        "the outbox {path:?} is full: it holds {used} of {limit} bytes and needs {needed} more"
    )]
    #[non_exhaustive]
    Full {
        /// The outbox's folder.
        path: PathBuf,
        /// The bytes of the messages that wait or are set aside.
        used: u64,
        /// The bytes that did not fit.
        needed: u64,
        /// The limit in bytes.
        limit: u64,
    },
    /// The folder is open already, in this process or another.
    #[error(
        "the outbox {path:?} is in use by {}; each process needs a folder of its own",
        process.map_or("another process".into(), |id| format!("process {id}"))
    )]
    #[non_exhaustive]
    Locked {
        /// The outbox's folder.
        path: PathBuf,
        /// The id of the process that has it.
        process: Option<u32>,
    },
    /// A file is not as it was written. See [`salvage`](super::OutboxBuilder::salvage).
    #[error("the outbox's file {path:?} is damaged at byte {offset}: {cause}")]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where the damaged part starts.
        offset: u64,
        /// What is wrong.
        cause: String,
    },
    /// A file or the folder cannot be read or written.
    #[error("the outbox cannot use {path:?}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What happened.
        cause: String,
    },
    /// The outbox has been closed, or its client shut down.
    #[error("the outbox has been closed")]
    Closed,
}
