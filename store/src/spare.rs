//! The next segment's file, made ahead of time.
//!
//! Allocating space may have to read from the disk, behind everything that a sync has queued there.
//! It also locks its file, so only a file that is not being written yet can be spared that wait.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::error::{During, Result};
use crate::fs::File;
use crate::layout::Folder;
use crate::store::Store;

/// Space is allocated ahead only if this many times as much is free. The last of the disk is left
/// to indexes and snapshots.
pub(crate) const FREE_PER_ALLOCATED: u64 = 16;

#[derive(Debug, Default)]
pub(crate) struct Spare {
    is_wanted: AtomicBool,
    /// Locked while the file is renamed, so that it is empty only while no good file has the name.
    ready: Mutex<Option<Arc<dyn File>>>,
    making: Mutex<()>,
}

impl Spare {
    pub fn ask(&self) {
        self.is_wanted.store(true, Relaxed);
    }

    /// Gives the file the name `path`, if there is a file.
    pub fn take_as(&self, folder: &Folder, path: &Path) -> Result<Option<Arc<dyn File>>> {
        let mut ready = self.ready.lock();
        let Some(file) = ready.take() else { return Ok(None) };
        match folder.fs.rename(&folder.spare(), path) {
            Ok(()) => Ok(Some(file)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).during("create", path),
        }
    }

    pub fn discard(&self, folder: &Folder) -> Result<()> {
        let _making = self.making.lock();
        self.ready.lock().take().map_or(Ok(()), |_| folder.remove(&folder.spare()))
    }
}

impl Store {
    /// Whether it is time for [`Store::make_spare`]. It says so once for each segment, and never blocks.
    pub fn wants_spare(&self) -> bool {
        self.writer.spare.is_wanted.swap(false, Relaxed)
    }

    /// Allocates the next segment, if the disk has plenty of room. Without it, appends do that.
    pub fn make_spare(&self) -> Result<()> {
        let (spare, bytes) = (&self.writer.spare, self.writer.segment_bytes);
        let _making = spare.making.lock();
        if spare.ready.lock().is_some() || self.space()?.free_bytes / FREE_PER_ALLOCATED < bytes {
            return Ok(());
        }
        let (folder, path) = (&self.table.folder, self.table.folder.spare());
        match folder.fs.open_or_create(&path).and_then(|it| it.allocate(bytes).map(|()| it)) {
            Ok(file) => Ok(_ = spare.ready.lock().insert(file)),
            Err(cause) => folder.remove(&path).and(Err(cause).during("allocate", &path)),
        }
    }
}
