//! Refusing sends before the disk is full, so that acks, indexes and snapshots still fit.

use apogeemq_store::fs::Space;
use tracing::{info, warn};

use super::{Cause, Refused};

#[derive(Debug)]
pub(super) struct DiskGuard {
    wanted_reserve_bytes: u64,
    reserve_bytes: u64,
    /// The last measurement, less what has been appended since.
    free_bytes: u64,
    refusing: bool,
}

impl DiskGuard {
    pub fn new(wanted_reserve_bytes: u64, space: Space) -> Self {
        let mut guard =
            Self { wanted_reserve_bytes, reserve_bytes: 0, free_bytes: 0, refusing: false };
        guard.on_measured(space, 0);
        guard
    }

    pub fn on_measured(&mut self, space: Space, unwritten_bytes: u64) {
        self.reserve_bytes = self.wanted_reserve_bytes.min(space.total_bytes / 4);
        // Some file systems report no size at all. There, only a refused write shows a full disk.
        let free_bytes = if space.total_bytes == 0 { u64::MAX } else { space.free_bytes };
        self.free_bytes = free_bytes.saturating_sub(unwritten_bytes);
    }

    /// The free space, if the file system reports any size, and the reserve.
    pub fn levels(&self) -> (Option<u64>, u64) {
        (Some(self.free_bytes).filter(|&free| free < u64::MAX / 2), self.reserve_bytes)
    }

    pub fn spend(&mut self, bytes: usize) {
        self.free_bytes = self.free_bytes.saturating_sub(bytes as u64);
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.free_bytes > self.reserve_bytes.saturating_add(bytes as u64)
    }

    /// Whether pending and half messages may be copied to their queues, which may take half the
    /// reserve. Otherwise a disk that they have filled could never be freed of them.
    pub fn has_room_to_move(&self) -> bool {
        self.free_bytes > self.reserve_bytes / 2
    }

    /// Decides on a send of this size.
    pub fn admit(&mut self, bytes: usize) -> Result<(), Refused> {
        let refusing = !self.has_room(bytes);
        let (free, reserve) = (self.free_bytes, self.reserve_bytes);
        match (std::mem::replace(&mut self.refusing, refusing), refusing) {
            (false, true) => {
                warn!(free, reserve, "the disk is nearly full; refusing sends until there is room")
            }
            (true, false) => info!(free, "the disk has room again"),
            _ => {}
        }
        if refusing {
            return Err(Cause::DiskFull.because(format_args!(
                "the broker's disk has {free} bytes free, and storing {bytes} would go into its reserve of \
                 {reserve}; free some space or shorten the retention"
            )));
        }
        Ok(())
    }
}
