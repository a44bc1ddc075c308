//! The broker's state at one point of the log, saved so that recovery can start there.
//!
//! One format serves two files. The checkpoint is derived: without it recovery just takes longer.
//! The snapshot is the checkpoint that allowed segments to be removed, and takes their place.

use std::path::Path;

use apogeemq_protocol::Sequence;
use bytes::{Buf, BufMut, Bytes};

use crate::error::{During, Result, StoreError};
use crate::fs;
use crate::kept::Manifest;
use crate::layout::Folder;
use crate::record::Tip;
use crate::stamp::Stamp;

const STAMP: Stamp = Stamp(b"APMQ-CKP");
const FIXED_BYTES: usize = 24 + Tip::BYTES;

#[derive(Clone, Debug)]
pub(crate) struct Checkpoint {
    pub store_id: u64,
    /// The state is the result of every record up to here.
    pub tip: Tip,
    /// The oldest segment that the state still needs.
    pub log_start: Sequence,
    /// The log was synced up to here. That is the tip, unless the state came from another replica.
    pub synced: Sequence,
    /// The files that hold the pinned messages from before `log_start`.
    pub manifest: Manifest,
    pub state: Bytes,
}

impl Checkpoint {
    pub fn read(folder: &Folder, path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = fs::read_whole(&*folder.fs, path).during("read", path)? else {
            return Ok(None);
        };
        let mut body = STAMP.unwrap(bytes, FIXED_BYTES, path)?;
        let (store_id, tip, log_start) =
            (body.get_u64_le(), Tip::take(&mut body), Sequence(body.get_u64_le()));
        let synced = Sequence(body.get_u64_le());
        let manifest = Manifest::take(&mut body)
            .ok_or_else(|| StoreError::damaged(path, 0, "its list of kept files is cut short"))?;
        Ok(Some(Self { store_id, tip, log_start, synced, manifest, state: body }))
    }

    pub fn write(&self, folder: &Folder, path: &Path) -> Result<()> {
        let mut body = Vec::with_capacity(FIXED_BYTES + self.state.len());
        body.put_u64_le(self.store_id);
        self.tip.put(&mut body);
        body.put_u64_le(self.log_start.0);
        body.put_u64_le(self.synced.0);
        self.manifest.put(&mut body);
        body.put_slice(&self.state);
        fs::replace(&*folder.fs, path, &[&STAMP.wrap(&body)]).during("write", path)
    }
}
