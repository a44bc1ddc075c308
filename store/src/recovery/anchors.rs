//! What the checkpoint, the snapshot and the sync mark say of a log, before any record is read.

use apogeemq_protocol::Sequence;

use crate::checkpoint::Checkpoint;
use crate::error::{Result, StoreError};
use crate::kept::Manifest;
use crate::layout::Folder;
use crate::sync_mark::SyncMark;

/// What recovery relies on.
#[derive(Default)]
pub(crate) struct Anchors {
    /// The latest saved state.
    pub base: Option<Checkpoint>,
    /// The name of the oldest segment.
    pub log_start: Sequence,
    pub manifest: Manifest,
    /// Whether the snapshot has to be written again from `base`.
    pub snapshot_lost: bool,
    pub mark: Option<Sequence>,
}

impl Anchors {
    pub fn read(folder: &Folder, segments: &[Sequence]) -> Result<Self> {
        let checkpoint =
            Checkpoint::read(folder, &folder.checkpoint()).or_else(|error| match error {
                StoreError::Damaged { .. } => {
                    tracing::warn!(%error, "recovering without the checkpoint");
                    Ok(None)
                }
                error => Err(error),
            })?;
        let snapshot = match Checkpoint::read(folder, &folder.snapshot()) {
            Err(error @ StoreError::Damaged { .. })
                if checkpoint.is_some() || segments.first() == Some(&Sequence(0)) =>
            {
                tracing::warn!(%error, "recovering without the snapshot");
                None
            }
            result => result?,
        };
        // Either may have the later state, and either the later word on which files there are.
        let age_of_files = |saved: &Checkpoint| (saved.log_start, saved.manifest.revision);
        let in_snapshot = snapshot.as_ref().map(age_of_files).unwrap_or_default();
        let latest = checkpoint.iter().chain(&snapshot).max_by_key(|saved| age_of_files(saved));
        let (log_start, manifest) =
            latest.map(|saved| (saved.log_start, saved.manifest.clone())).unwrap_or_default();
        let base = checkpoint
            .into_iter()
            .chain(snapshot)
            .max_by_key(|base| (base.tip.next, base.synced))
            .map(|base| Checkpoint { log_start, manifest: manifest.clone(), ..base });
        let snapshot_lost = in_snapshot < (log_start, manifest.revision);
        Ok(Self { base, log_start, manifest, snapshot_lost, mark: SyncMark::read(folder)? })
    }

    pub fn checkpointed(&self) -> Sequence {
        self.base.as_ref().map_or(Sequence(0), |base| base.tip.next)
    }

    /// Everything before this was certainly synced.
    pub fn synced(&self) -> Sequence {
        self.base.as_ref().map(|base| base.synced).max(self.mark).unwrap_or_default()
    }

    /// Whether a break at `at` is a torn tail. `blank` says that only zeros follow it.
    pub fn is_torn(&self, at: Sequence, blank: bool) -> bool {
        at >= self.synced() && (blank || self.mark.is_some())
    }
}
