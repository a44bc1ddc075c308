//! Checking the files that hold no records.

use std::collections::BTreeSet;

use super::Verdict::{Damage, Leftover, Rebuildable};
use super::walk::{MISSING, Walk};
use crate::checkpoint::Checkpoint;
use crate::error::{During, Result};
use crate::fs::UNFINISHED_SUFFIX;
use crate::index::{Coverage, IndexFile};
use crate::layout::FileName;

impl Walk<'_> {
    /// The snapshot, the checkpoint and the sync mark.
    pub fn saved_files(&mut self) -> Result<()> {
        let (folder, anchors) = (&self.of.folder, &self.of.anchors);
        let (snapshot, checkpoint) = (folder.snapshot(), folder.checkpoint());
        match Checkpoint::read(folder, &snapshot) {
            Err(error) => {
                self.fail(if self.of.lacks_state { Damage } else { Rebuildable }, error)?
            }
            Ok(None) if anchors.snapshot_lost => self.find(Rebuildable, &snapshot, 0, MISSING),
            Ok(Some(_)) if anchors.snapshot_lost => {
                self.find(Rebuildable, &snapshot, 0, "it lists older files than the checkpoint");
            }
            Ok(_) => {}
        }
        match Checkpoint::read(folder, &checkpoint) {
            Err(error) => self.fail(Rebuildable, error)?,
            // The first is taken when a segment is sealed.
            Ok(None) if self.of.segments.len() > 1 => {
                self.find(Rebuildable, &checkpoint, 0, MISSING);
            }
            Ok(_) => {}
        }
        if anchors.mark.is_none() {
            let fault = "it is missing or unreadable, so a broken tail counts as damage";
            self.find(Rebuildable, &folder.sync_mark(), 0, fault);
        }
        Ok(())
    }

    pub fn index(&mut self, name: FileName, coverage: Coverage) -> Result<()> {
        if !self.checks_indexes {
            return Ok(());
        }
        let path = self.of.folder.index(name);
        let file = self.of.folder.fs.open(&path).during("open", &path);
        let checked = file.and_then(|file| IndexFile::open(file, path, coverage)?.check());
        checked.or_else(|error| self.fail(Rebuildable, error))
    }

    pub fn leftovers(&mut self) -> Result<()> {
        // Without the snapshot's list, a kept file would be taken for one that may go.
        if self.of.lacks_state {
            return Ok(());
        }
        let (folder, anchors) = (&self.of.folder, &self.of.anchors);
        let kept: BTreeSet<_> = anchors.manifest.files.iter().map(|file| file.name).collect();
        let is_unwanted = |name: &FileName| {
            !kept.contains(name)
                && !matches!(name, FileName::Log(first) if *first >= anchors.log_start)
        };
        // The same goes for a snapshot that is lost along with the start of the log.
        if self.of.segments.contains(&anchors.log_start) {
            let files = folder.files()?.into_iter().filter(is_unwanted).map(|n| folder.file(n));
            let indexes = folder.indexes()?.into_iter().filter(is_unwanted);
            for path in files.chain(indexes.map(|name| folder.index(name))) {
                self.find(Leftover, &path, 0, "the snapshot does not list it");
            }
        }
        for dir in [folder.log_dir(), folder.index_dir()] {
            for name in folder.fs.list(&dir).during("list", &dir)? {
                if name.ends_with(UNFINISHED_SUFFIX) {
                    self.find(Leftover, &dir.join(name), 0, "it was never finished");
                }
            }
        }
        Ok(())
    }
}
