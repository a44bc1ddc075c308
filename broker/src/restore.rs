//! Writing a broker's data folder from a backup.
//!
//! The folder is built as a new slave builds its own: from a state, the messages that it pins from
//! before the log's start, and the records from there to the state. Until that is done it holds a
//! file that keeps brokers from starting on it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apogeemq_node::Env;
use apogeemq_protocol::Sequence;
use apogeemq_store::fs::replace;
use apogeemq_store::{OnDamage, Options, PinnedPage, Record, Refill, Store, StoreError, Tip};
use bytes::Bytes;

use crate::Config;
use crate::state::{Replayed, State};

pub(crate) const UNFINISHED: &str = "unfinished-restore";
/// Segments are indexed in memory until they are synced.
const SYNC_INTERVAL_BYTES: usize = 64 << 20;

/// Why a folder was not restored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// The folder has a log already, which is left as it is.
    #[error("{0:?} holds a log already")]
    Occupied(PathBuf),
    /// The parts of the backup do not fit together.
    #[error("the backup is not whole: {0}")]
    Unfit(String),
    /// Its state is of a later release, or is no state at all.
    #[error("the backup cannot be read: {0}")]
    Unreadable(String),
    /// The log cannot be written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The folder cannot be written.
    #[error("cannot write {0:?}: {1}")]
    Folder(PathBuf, io::Error),
}

/// A folder that is being restored. Every call blocks.
#[derive(Debug)]
pub struct Restoration {
    env: Env,
    dir: PathBuf,
    store: Store,
    end: Tip,
    refill: Option<Refill>,
    unsynced_bytes: usize,
}

/// Checks that this release can read a backup's `state`.
pub fn check_state(state: &[u8]) -> Result<(), RestoreError> {
    State::restore(state, Tip::default()).map(drop).map_err(RestoreError::Unreadable)
}

impl Restoration {
    /// Begins a log that will run from `start` to `end`, where it has `state`.
    pub fn begin(
        env: Env,
        dir: &Path,
        (start, end): (Tip, Tip),
        state: Bytes,
    ) -> Result<Self, RestoreError> {
        let pins = State::restore(&state, end).map_err(RestoreError::Unreadable)?.pins;
        let failed = |cause| RestoreError::Folder(dir.into(), cause);
        env.fs.create_dir(dir).map_err(failed)?;
        if env.fs.list(dir).map_err(failed)?.iter().any(|name| name == "log") {
            return Err(RestoreError::Occupied(dir.into()));
        }
        replace(&*env.fs, &dir.join(UNFINISHED), &[]).map_err(failed)?;
        let options = Options {
            segment_bytes: Config::new(dir).effective_segment_bytes(),
            holder: format!("a restore (process {})", std::process::id()),
            new_id: env.random_u64(),
            on_damage: OnDamage::Refuse,
        };
        let open = || Store::open::<Replayed>(env.fs.clone(), dir, &options).map(|opened| opened.0);
        open()?.replace(start, end, state, &pins)?;
        let store = open()?;
        let refill = store.missing_files().first().and_then(|path| store.begin_refill(path));
        Ok(Self { env, dir: dir.into(), store, end, refill, unsynced_bytes: 0 })
    }

    /// Takes the next pinned messages, which are all that there are before `next`.
    pub fn add_pinned(&mut self, records: Vec<Record>, next: Sequence) -> Result<(), RestoreError> {
        // Without a refill, all of them were released before the state was saved.
        let Some(refill) = self.refill.take() else { return Ok(()) };
        let page = PinnedPage { records, next };
        if !refill.accepts(&page) {
            return Err(RestoreError::Unfit("its pinned messages are out of order".into()));
        }
        self.refill = self.store.refill(refill, &page)?;
        Ok(())
    }

    /// Takes the next records of the log.
    pub fn add_records(&mut self, records: Vec<Record>) -> Result<(), RestoreError> {
        let mut tip = self.store.tip();
        if !records.iter().all(|record| record.follows(std::mem::replace(&mut tip, record.tip()))) {
            return Err(RestoreError::Unfit("a record does not continue its log".into()));
        }
        self.unsynced_bytes += records.iter().map(Record::size).sum::<usize>();
        self.store.append(&Vec::from_iter(records.into_iter().map(Arc::new)))?;
        if self.unsynced_bytes >= SYNC_INTERVAL_BYTES {
            self.unsynced_bytes = 0;
            let synced = self.store.sync()?;
            while self.store.index_one_segment(synced)? {}
            self.store.release_maps();
        }
        Ok(())
    }

    /// Makes the folder durable, and fit to start a broker on.
    pub fn finish(self) -> Result<(), RestoreError> {
        let Self { env, dir, store, end, .. } = self;
        if store.tip() != end || !store.missing_files().is_empty() {
            return Err(RestoreError::Unfit("it lacks records or pinned messages".into()));
        }
        store.finish_restoring()?;
        let removed = env.fs.remove(&dir.join(UNFINISHED)).and_then(|()| env.fs.sync_dir(&dir));
        removed.map_err(|cause| RestoreError::Folder(dir, cause))
    }
}
