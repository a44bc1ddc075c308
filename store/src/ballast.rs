//! A file that holds some disk space back.
//!
//! Removing segments takes a record and a snapshot first. If something else has filled the disk,
//! giving this file up makes the room for them.

use crate::error::{During, Result, StoreError};
use crate::layout::Folder;
use crate::store::Store;

const MAX_BYTES: u64 = 8 << 20;

impl Store {
    /// Sets the ballast aside if it is missing and there is room to spare. Returns whether it is there.
    pub fn keep_ballast(&self) -> Result<bool> {
        let (folder, space) = (&self.table.folder, self.space()?);
        let (path, bytes) = (folder.ballast(), MAX_BYTES.min(space.total_bytes / 32));
        if folder.fs.open(&path).and_then(|file| file.size()).is_ok_and(|size| size >= bytes) {
            return Ok(true);
        }
        if space.free_bytes < 4 * bytes {
            return Ok(false);
        }
        let allocated = folder.fs.open_or_create(&path).and_then(|file| file.allocate(bytes));
        allocated.during("allocate", &path).map(|()| true)
    }

    /// How much can be written if the ballast is given up.
    pub(crate) fn room_with_ballast(&self) -> Result<u64> {
        let (folder, space) = (&self.table.folder, self.space()?);
        let ballast = folder.fs.open(&folder.ballast()).and_then(|file| file.size()).unwrap_or(0);
        // Some file systems report no size at all.
        Ok(if space.total_bytes == 0 { u64::MAX } else { space.free_bytes.saturating_add(ballast) })
    }

    /// Runs `write`, and again without the ballast if it finds the disk full.
    pub(crate) fn making_room<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        match write() {
            Err(error) if self.table.folder.makes_room_after(&error) => write(),
            result => result,
        }
    }
}

impl Folder {
    /// Gives the ballast up if `error` is of a full disk, and returns whether that has made room.
    pub(crate) fn makes_room_after(&self, error: &StoreError) -> bool {
        error.is_disk_full() && self.fs.remove(&self.ballast()).is_ok()
    }
}
