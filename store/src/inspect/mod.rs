//! Reading a stopped broker's folder without changing it.
//!
//! The verdicts are those of [recovery](crate::recovery), from the same anchors. Unlike recovery, an
//! inspection reads every byte, goes on after damage, and holds one record at a time.

mod derived;
mod walk;

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apogeemq_protocol::Sequence;
use bytes::Bytes;

use crate::error::{During, Result, StoreError};
use crate::fs::{File, FileSystem, ReadOnly, holder_of};
use crate::layout::Folder;
use crate::record::Record;
use crate::recovery::Anchors;
use crate::sync_mark::SyncMark;

/// A data folder that is open for reading. No broker can take it meanwhile.
pub struct Inspection {
    folder: Folder,
    anchors: Anchors,
    /// The names of the segment files, kept ones included.
    segments: Vec<Sequence>,
    /// Whether the snapshot is damaged and nothing can stand in for it.
    lacks_state: bool,
    _lock: Option<Arc<dyn File>>,
}

/// Why a folder cannot be inspected.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InspectError {
    /// A server has it.
    #[error("{dir:?} is in use by {holder}")]
    InUse {
        /// The folder.
        dir: PathBuf,
        /// How the server described itself.
        holder: String,
    },
    /// It holds nothing of a log.
    #[error("{0:?} is not a broker's data folder: it has no log")]
    NoLog(PathBuf),
    /// It may not be read, or is from a newer version.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// What a [`Finding`] means for the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Data that had been synced is wrong or missing.
    Damage,
    /// The log ends in bytes that were never synced, which the next start cuts.
    TornTail,
    /// A derived file is wrong or missing, and the broker makes it again.
    Rebuildable,
    /// Nothing needs the file, and the next start removes it.
    Leftover,
}

/// Something that is not in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What it means.
    pub verdict: Verdict,
    /// The file.
    pub path: PathBuf,
    /// The byte offset in the file.
    pub position: u64,
    /// What is wrong there.
    pub fault: String,
}

/// What an inspection comes across.
#[derive(Debug)]
pub enum Seen<'a> {
    /// A record that has passed its checksums.
    Record {
        /// Its file.
        path: &'a Path,
        /// Its byte offset there.
        position: u64,
        /// Whether it is from before the log's start, where only pinned messages still count.
        is_kept: bool,
        /// The record.
        record: &'a Record,
    },
    /// Something that is not in order.
    Finding(Finding),
}

impl Inspection {
    /// Opens `dir`, unless a server has it. Several inspections can share a folder.
    pub fn open(dir: &Path) -> Result<Self, InspectError> {
        std::fs::read_dir(dir).during("read", dir)?;
        let folder = Folder { fs: Arc::new(ReadOnly), root: dir.into() };
        let lock_path = dir.join("lock");
        let lock = match ReadOnly.open(&lock_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            lock => Some(lock.during("open", &lock_path)?),
        };
        if let Some(lock) = &lock
            && !lock.try_lock_shared().during("lock", &lock_path)?
        {
            return Err(InspectError::InUse { dir: dir.into(), holder: holder_of(&**lock) });
        }
        let segments = folder.segments()?;
        let others = [folder.snapshot(), folder.checkpoint(), folder.sync_mark()];
        if segments.is_empty() && !others.iter().any(|path| path.exists()) {
            return Err(InspectError::NoLog(dir.into()));
        }
        let (anchors, lacks_state) = match Anchors::read(&folder, &segments) {
            Err(StoreError::Damaged { .. }) => {
                let log_start = segments.first().copied().unwrap_or_default();
                (Anchors { log_start, mark: SyncMark::read(&folder)?, ..Anchors::default() }, true)
            }
            anchors => (anchors?, false),
        };
        Ok(Self { folder, anchors, segments, lacks_state, _lock: lock })
    }

    /// The sequence number at which the log starts.
    pub fn start(&self) -> Sequence {
        self.anchors.log_start
    }

    /// The states in the snapshot and the checkpoint, as far as they are whole, with their files.
    pub fn saved_states(&self) -> impl Iterator<Item = (PathBuf, Bytes)> {
        [self.folder.snapshot(), self.folder.checkpoint()].into_iter().filter_map(|path| {
            let saved = crate::checkpoint::Checkpoint::read(&self.folder, &path).ok()??;
            Some((path, saved.state))
        })
    }

    /// Reads every file, and shows `visit` each record and each finding until it breaks off.
    pub fn verify(&self, mut visit: impl FnMut(Seen<'_>) -> ControlFlow<()>) -> Result<()> {
        let mut walk = walk::Walk::new(self, true, &mut visit);
        walk.saved_files()?;
        walk.records(Sequence(0))?;
        walk.leftovers()
    }

    /// Like [`Self::verify`], for only the files of records. It leaves out those that end before both
    /// `from` and the latest saved state, so each record is either visited or part of that state.
    pub fn read(
        &self,
        from: Sequence,
        mut visit: impl FnMut(Seen<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut walk = walk::Walk::new(self, false, &mut visit);
        if self.lacks_state {
            walk.saved_files()?;
        }
        walk.records(from.min(self.anchors.checkpointed()))
    }
}
