//! Writing a kept file: a segment whose records are stretches, with gaps between their sequence numbers.

use std::sync::Arc;

use apogeemq_protocol::Sequence;
use apogeemq_protocol::batch::Batch;
use bytes::BufMut;

use super::Listing;
use crate::error::{During, Result};
use crate::found::Found;
use crate::fs::File;
use crate::index::DueSpan;
use crate::layout::{FileName, Folder};
use crate::record::{Draft, Placement, Record, Tip};
use crate::segment::SegmentHeader;
use crate::segment_state::Segment;
use crate::store::Store;
use crate::writer::{MAX_MESSAGES_PER_SEGMENT, MAX_RUNS_PER_SEGMENT};

/// What the record of a stretch takes besides its messages: a header, a placement and two prefixes.
pub(super) const RECORD_OVERHEAD_BYTES: u64 = 108;
const WRITE_BYTES: usize = 1 << 20;

/// A record of just `stretch`, to follow a header with `previous_checksum`.
pub(super) fn record_of(stretch: &Found, previous_checksum: u32) -> Record {
    let Found { ref run, queue, offset, sequence, epoch, time, due } = *stretch;
    let draft = Draft {
        epoch,
        time,
        batch: Some(Batch::from_runs(std::slice::from_ref(run))),
        placements: vec![Placement { queue, offset, count: run.count(), due }],
        ..Draft::default()
    };
    Record::new(Tip { next: sequence, epoch, checksum: previous_checksum }, draft)
}

/// A file that no snapshot lists yet. It is removed when this is dropped.
#[derive(Debug)]
pub(super) struct Unlisted(Option<(Folder, FileName)>);

impl Unlisted {
    pub fn leave(mut self) {
        self.0 = None;
    }
}

impl Drop for Unlisted {
    fn drop(&mut self) {
        if let Some((folder, name)) = &self.0 {
            // If this fails, the next start removes it.
            let _ = folder.remove_with_index(*name);
        }
    }
}

#[derive(Debug)]
pub(super) struct KeptWriter {
    name: FileName,
    /// What its first record follows, and the end of its last, once it has any.
    tips: Option<(Tip, Tip)>,
    due_span: DueSpan,
    records: usize,
    messages: u64,
    file: Option<(Arc<dyn File>, Unlisted)>,
    written_bytes: u64,
    unwritten: Vec<u8>,
}

impl KeptWriter {
    pub fn new(store: &Store) -> Self {
        Self {
            name: FileName::Kept(store.keeper.draw_number()),
            tips: None,
            due_span: None,
            records: 0,
            messages: 0,
            file: None,
            written_bytes: 0,
            unwritten: Vec::new(),
        }
    }

    pub fn is_full(&self, store: &Store) -> bool {
        self.written_bytes + self.unwritten.len() as u64 >= store.writer.segment_bytes
            || self.records >= MAX_RUNS_PER_SEGMENT
            || self.messages >= MAX_MESSAGES_PER_SEGMENT
    }

    /// Adds a stretch, which must come after the last in the log.
    pub fn push(&mut self, store: &Store, stretch: &Found) -> Result<()> {
        let (_, end) = self.tips.get_or_insert_with(|| {
            let start = Tip { next: stretch.sequence, ..Tip::default() };
            let header = SegmentHeader {
                store_id: store.id(),
                start,
                previous: Sequence(0),
                ..Default::default()
            };
            self.unwritten = header.encode();
            (start, start)
        });
        let record = record_of(stretch, end.checksum);
        *end = record.tip();
        record.parts().for_each(|part| self.unwritten.put_slice(part));
        self.records += 1;
        self.messages += u64::from(stretch.run.count());
        if let Some(due) = stretch.due {
            let (earliest, latest) = self.due_span.unwrap_or((due, due));
            self.due_span = Some((earliest.min(due), latest.max(due)));
        }
        if self.unwritten.len() >= WRITE_BYTES {
            self.write(&store.table.folder)?;
        }
        Ok(())
    }

    /// Makes the file durable and indexes it, unless it has no records.
    pub fn finish(mut self, store: &Store) -> Result<Option<(Arc<Segment>, Unlisted)>> {
        let (folder, Some((start, end))) = (&store.table.folder, self.tips) else {
            return Ok(None);
        };
        self.write(folder)?.sync().during("sync", &folder.file(self.name))?;
        folder.sync_dir(&folder.log_dir())?;

        let Self { name, written_bytes: bytes, due_span, .. } = self;
        let segment = Listing { name, start, end, bytes, due_span }.to_segment();
        match store.table.write_index(&segment) {
            // It can be built later, in the room that this copy is about to make.
            Err(error) if error.is_disk_full() => {}
            indexed => indexed?,
        }
        Ok(self.file.map(|(_, unlisted)| (Arc::new(segment), unlisted)))
    }

    fn write(&mut self, folder: &Folder) -> Result<Arc<dyn File>> {
        let path = folder.file(self.name);
        let file = match &self.file {
            Some((file, _)) => file.clone(),
            None => {
                let file = folder.fs.open_or_create(&path).during("create", &path)?;
                self.file = Some((file.clone(), Unlisted(Some((folder.clone(), self.name)))));
                file
            }
        };
        file.write(self.written_bytes, &[&self.unwritten]).during("write", &path)?;
        self.written_bytes += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(file)
    }
}
