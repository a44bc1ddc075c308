//! Kept files: where pinned messages are once their segments have left the log.
//!
//! An expired segment that holds a pinned message becomes a kept file as it is. That takes no room
//! and reads no record, so neither a full disk nor damage holds up the removal of other segments.
//! Later, one [compaction](compaction) at a time copies what is still pinned out of files that are
//! mostly dead or small, and files with nothing pinned are removed.
//!
//! The snapshot has the [`Manifest`] of kept files. Every change to it is made in three steps: new
//! files are synced, the snapshot is replaced, old files are removed. A start removes what the
//! manifest does not list, and reports what it lists in vain.

mod compaction;
mod manifest;
mod pinned;
mod refill;
mod usage;
mod writer;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

pub(crate) use self::manifest::{Listing, Manifest};
pub use self::pinned::PinnedPage;
pub use self::refill::Refill;
use self::usage::Usage;
use self::writer::Unlisted;
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::layout::FileName;
use crate::pins::Pins;
use crate::segment_state::Segment;
use crate::store::Store;

#[derive(Debug)]
pub(crate) struct Keeper {
    /// Locked while the kept files or the snapshot change.
    ledger: Mutex<Ledger>,
    /// Numbers new files and revisions alike, so a revision is above the number of each of its files.
    next_number: AtomicU64,
}

#[derive(Debug)]
struct Ledger {
    /// That of the manifest in the snapshot.
    revision: u64,
    usage: BTreeMap<FileName, Usage>,
}

impl Keeper {
    pub fn new(revision: u64) -> Self {
        let ledger = Mutex::new(Ledger { revision, usage: BTreeMap::new() });
        Self { ledger, next_number: AtomicU64::new(revision + 1) }
    }

    fn draw_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }
}

impl Store {
    /// The kept files that the start found missing or cut short, or that [`Store::replace`] left to be
    /// fetched. Reads that need one fail, until a [`Refill`] or until nothing in it is pinned.
    pub fn missing_files(&self) -> Vec<PathBuf> {
        let kept = self.table.kept();
        let missing = kept.iter().filter(|file| file.state.read().missing);
        missing.map(|file| self.table.path_of(file)).collect()
    }

    /// Whether any of those is one that [`Store::replace`] left to be fetched.
    pub fn owes_files(&self) -> bool {
        self.table.kept().iter().any(|file| file.extent().bytes == 0)
    }

    /// Whether `pins` allow a kept file to be removed or compacted.
    pub(crate) fn kept_files_need_work(&self, pins: &Pins) -> Result<bool> {
        let (mut ledger, kept) = (self.keeper.ledger.lock(), self.table.kept());
        let (needed, surveyed) = self.survey(&mut ledger, &kept, pins);
        if needed.len() < kept.len() || self.plan_compaction(&ledger, &kept)?.is_some() {
            return Ok(true);
        }
        surveyed.map(|()| false)
    }

    /// Removes the segments before `checkpoint`'s log start and the kept files that `pins` do not need,
    /// compacts once, and gives `checkpoint` its manifest. The inner error is one that still leaves
    /// `checkpoint` fit to be written.
    pub(crate) fn remove_unpinned(
        &self,
        checkpoint: &mut Checkpoint,
        pins: &Pins,
    ) -> Result<Result<()>> {
        let mut ledger = self.keeper.ledger.lock();
        let files = self.table.readable();
        let expired = &files[..files.partition_point(|file| file.first() < checkpoint.log_start)];
        let (needed, surveyed) = self.survey(&mut ledger, expired, pins);
        if checkpoint.log_start > self.start() || needed.len() < expired.len() {
            self.install(&mut ledger, checkpoint, needed, &mut Vec::new())?;
        }
        let compacted = self.compact(&mut ledger, checkpoint, pins);
        checkpoint.manifest = Manifest::of(ledger.revision, &self.table.kept());
        Ok(compacted.and(surveyed))
    }

    /// Makes `kept` the kept files, and `snapshot` the snapshot. `fresh` are the new ones among them.
    fn install(
        &self,
        ledger: &mut Ledger,
        snapshot: &mut Checkpoint,
        kept: Vec<Arc<Segment>>,
        fresh: &mut Vec<Unlisted>,
    ) -> Result<()> {
        let (folder, path) = (&self.table.folder, self.table.folder.snapshot());
        snapshot.manifest = Manifest::of(self.keeper.draw_number(), &kept);
        let written = self.making_room(|| snapshot.write(folder, &path));
        // A write can fail after the new snapshot has taken the place of the old.
        let is_unchanged = || {
            Checkpoint::read(folder, &path).is_ok_and(|on_disk| {
                on_disk.is_some_and(|on_disk| on_disk.manifest.revision == ledger.revision)
            })
        };
        if written.is_ok() || !is_unchanged() {
            fresh.drain(..).for_each(Unlisted::leave);
        }
        written?;

        ledger.revision = snapshot.manifest.revision;
        let removed = self.table.keep_only(kept, snapshot.log_start);
        self.table.release_maps();
        removed.iter().for_each(|&name| _ = ledger.usage.remove(&name));
        removed.into_iter().try_for_each(|name| folder.remove_with_index(name))
    }
}
