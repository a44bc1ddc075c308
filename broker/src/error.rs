//! Why a broker does not start, or stops by itself.

use std::path::PathBuf;
use std::sync::Arc;

use apogeemq_node::BindError;
use apogeemq_store::StoreError;
use tokio::sync::watch;

/// Why a broker does not start, or stops by itself.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BrokerError {
    /// Its settings contradict each other.
    #[error("{0}")]
    Config(String),
    /// It cannot listen.
    #[error(transparent)]
    Bind(Arc<BindError>),
    /// Its log cannot be opened, written or synced.
    #[error("{0}{advice}", advice = advice(.0))]
    Store(Arc<StoreError>),
    /// Its data folder holds another set's log.
    #[error(
        "the data folder {dir:?} belongs to the set {found:?}, not {expected:?}; check --name and --data-dir"
    )]
    WrongSet {
        /// The folder.
        dir: PathBuf,
        /// The set that wrote the log.
        found: String,
        /// The set in the settings.
        expected: String,
    },
    /// A nameserver will not have it in the cluster.
    #[error("the nameserver at {nameserver} refused this broker: {reason}")]
    Rejected {
        /// The nameserver's address.
        nameserver: String,
        /// What it said.
        reason: String,
    },
    /// The nameservers have given a topic's or a group's id to another.
    #[error(
        "the nameservers give id {id} to {theirs:?}, but in this broker's log it is {ours:?}; they may have been restored from an older copy, and following them would mix up or delete messages"
    )]
    CatalogDiverged {
        /// The id.
        id: u64,
        /// Its name in the log.
        ours: String,
        /// Its name in the catalog.
        theirs: String,
    },
    /// The data folder is a nameserver's.
    #[error("the data folder {0:?} belongs to a nameserver; choose another --data-dir")]
    NameserverFolder(PathBuf),
    /// The data folder holds only part of a backup.
    #[error("a restore into the data folder {0:?} did not finish; empty it and restore again")]
    UnfinishedRestore(PathBuf),
    /// It was made master by force while it had a snapshot and not yet the records that go with it.
    #[error(
        "this broker was elected while it was still fetching its log, so it cannot lead; elect another"
    )]
    ElectedTooEarly,
    /// A committed record cannot be applied.
    #[error("the log cannot be applied: {0}")]
    Inconsistent(String),
}

fn advice(error: &StoreError) -> &'static str {
    match error {
        StoreError::Damaged { .. } => {
            "; no other in-sync replica is known, so restore the file from a copy, or start once with --cut-damaged-log to give up the records from there on"
        }
        _ => "",
    }
}

impl From<StoreError> for BrokerError {
    fn from(error: StoreError) -> Self {
        Self::Store(Arc::new(error))
    }
}

impl From<BindError> for BrokerError {
    fn from(error: BindError) -> Self {
        Self::Bind(Arc::new(error))
    }
}

/// The first error that any task of a broker could not get past.
#[derive(Clone, Debug, Default)]
pub(crate) struct Failure(watch::Sender<Option<BrokerError>>);

impl Failure {
    pub fn report(&self, error: impl Into<BrokerError>) {
        self.0.send_modify(|first| _ = first.get_or_insert(error.into()));
    }

    pub fn get(&self) -> Option<BrokerError> {
        self.0.borrow().clone()
    }

    pub async fn wait(&self) -> BrokerError {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
        self.get().expect("a failure is never taken back")
    }
}
