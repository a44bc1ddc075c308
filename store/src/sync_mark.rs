//! The file that says how far the log had been synced, which is what tells damage from a torn tail.
//!
//! The mark is written after every sync of the log but is itself synced only now and then, so it
//! costs no second sync. A power cut can leave it behind the truth, never ahead. Writes take turns
//! between two slots, so that a torn one spares the other.

use std::path::PathBuf;
use std::sync::Arc;

use apogeemq_protocol::Sequence;
use bytes::Buf;

use crate::error::{During, Result};
use crate::fs::{self, File};
use crate::layout::Folder;
use crate::stamp::Stamp;

const STAMP: Stamp = Stamp(b"APMQ-SYN");
const SLOT_BYTES: usize = 512;

#[derive(Debug)]
pub(crate) struct SyncMark {
    file: Arc<dyn File>,
    path: PathBuf,
    next_slot: usize,
}

impl SyncMark {
    /// The recorded position, or `None` if the file is missing or neither slot can be read.
    pub fn read(folder: &Folder) -> Result<Option<Sequence>> {
        let path = folder.sync_mark();
        let bytes = fs::read_whole(&*folder.fs, &path).during("read", &path)?.unwrap_or_default();
        let slots = bytes
            .chunks(SLOT_BYTES)
            .take(2)
            .map(|slot| STAMP.unwrap(bytes.slice_ref(slot), 8, &path));
        Ok(slots.flatten().map(|mut body| Sequence(body.get_u64_le())).max())
    }

    /// Sets both slots, durably. This is the only way to move the mark back.
    pub fn reset(folder: &Folder, synced: Sequence) -> Result<Self> {
        let path = folder.sync_mark();
        let file = folder.fs.open_or_create(&path).during("open", &path)?;
        let mut mark = Self { file, path, next_slot: 0 };
        for _ in 0..2 {
            mark.advance(synced)?;
            mark.sync()?;
        }
        folder.sync_dir(&folder.root)?;
        Ok(mark)
    }

    /// Records that everything before `synced` is on disk.
    pub fn advance(&mut self, synced: Sequence) -> Result<()> {
        let position = (self.next_slot * SLOT_BYTES) as u64;
        self.file
            .write(position, &[&STAMP.wrap(&synced.0.to_le_bytes())])
            .during("write", &self.path)?;
        self.next_slot ^= 1;
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().during("sync", &self.path)
    }
}
