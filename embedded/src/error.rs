//! Why an embedded broker did not do as it was asked.

use std::io;
use std::path::PathBuf;

use apogeemq_broker::BrokerError;
use apogeemq_broker::controls::AdvanceError;

/// Why an embedded broker did not do as it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The nameserver did not start, as when its port or its folder is taken.
    #[error(transparent)]
    Nameserver(#[from] apogeemq_nameserver::Error),
    /// The broker did not start, or has stopped by itself.
    #[error(transparent)]
    Broker(#[from] BrokerError),
    /// The clock could not be moved, or the broker could not follow it.
    #[error(transparent)]
    Advance(#[from] AdvanceError),
    /// The temporary folder, or the file that remembers the clock, cannot be used.
    #[error("cannot use {path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// Which.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// The system gave it no thread or no runtime.
    #[error("cannot start a thread for the embedded broker: {0}")]
    Thread(io::Error),
    /// It is not running, after a restart that failed or a panic.
    #[error("the embedded broker has stopped")]
    Stopped,
}
