//! The store: opening it, appending to it and keeping its derived files up to date.

use std::path::Path;
use std::sync::Arc;

use apogeemq_protocol::Sequence;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::checkpoint::Checkpoint;
use crate::error::{During, Result};
use crate::fs::{FileSystem, FolderLock, Space};
use crate::layout::Folder;
use crate::lookup::Hints;
use crate::record::{Record, Tip};
use crate::recovery::{self, Replay, Stopped};
use crate::salvage;
use crate::segment_table::SegmentTable;
use crate::writer::Writer;

/// How to open a store.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size at which a segment is sealed, up to [`Options::MAX_SEGMENT_BYTES`].
    pub segment_bytes: u64,
    /// What a second process that tries the folder is told about this one.
    pub holder: String,
    /// A random number, which becomes [`Store::id`] if the folder is new.
    pub new_id: u64,
    /// Cut the log where recovery finds damage, rather than refuse to open it.
    pub cut_damage: bool,
}

impl Options {
    /// Indexes hold positions in 32 bits.
    pub const MAX_SEGMENT_BYTES: u64 = 1 << 30;
}

/// One replica's log. Its methods may be called from several threads at once.
#[derive(Debug)]
pub struct Store {
    pub(crate) table: SegmentTable,
    pub(crate) writer: Writer,
    pub(crate) hints: Hints,
    /// Where the latest checkpoint is. Locked while one is written.
    checkpointed: Mutex<Sequence>,
    _lock: FolderLock,
}

impl Store {
    /// Locks the folder, recovers its log, and returns it with the state that it replays to.
    pub fn open<R: Replay>(
        fs: Arc<dyn FileSystem>,
        dir: &Path,
        options: &Options,
    ) -> Result<(Self, R)> {
        let lock = FolderLock::take(&*fs, dir, &options.holder)?;
        let folder = Folder { fs, root: dir.into() };
        let (log, state) = loop {
            match recovery::recover(&folder, options.new_id) {
                Ok(recovered) => break recovered,
                Err(Stopped { error, cut: Some(cut) })
                    if options.cut_damage && salvage::cut_log(&folder, cut)? =>
                {
                    tracing::warn!(%error, "this was the damage");
                }
                Err(stopped) => return Err(stopped.error),
            }
        };
        let table = SegmentTable::new(folder, log.store_id, log.segments);
        let (end, segment_bytes) =
            (table.active().extent().end, options.segment_bytes.min(Options::MAX_SEGMENT_BYTES));
        let writer = Writer::new(log.last_file, end.next, log.mark, segment_bytes);
        let checkpointed = Mutex::new(log.checkpointed);
        Ok((Self { table, writer, hints: Hints::default(), checkpointed, _lock: lock }, state))
    }

    /// The number that was drawn when the folder was first used.
    pub fn id(&self) -> u64 {
        self.table.store_id
    }

    /// The end of what has been written.
    pub fn tip(&self) -> Tip {
        self.table.active().extent().end
    }

    /// The sequence number of the oldest record kept.
    pub fn start(&self) -> Sequence {
        self.table.all()[0].first()
    }

    /// The size of the disk and what is left of it.
    pub fn space(&self) -> Result<Space> {
        let Folder { fs, root } = &self.table.folder;
        fs.space(root).during("measure", root)
    }

    /// Writes records, in one system call for each segment that they touch, without syncing them.
    /// After an error, call it again with the same records: those already written are skipped.
    ///
    /// # Panics
    /// If the records do not continue the log.
    pub fn append(&self, records: &[Arc<Record>]) -> Result<()> {
        self.writer.append(&self.table, records)
    }

    /// Makes everything appended so far durable, and returns the sequence number after it.
    pub fn sync(&self) -> Result<Sequence> {
        self.writer.sync(&self.table)
    }

    /// Syncs everything, down to the mark that says so. Call it last.
    pub fn finish(&self) -> Result<()> {
        self.writer.sync_with_mark(&self.table).map(drop)
    }

    /// Whether a checkpoint at `committed` would spare recovery a segment, or remove one.
    pub fn checkpoint_is_due(&self, committed: Sequence, keep_from: Sequence) -> bool {
        self.segment_holding(committed) > *self.checkpointed.lock()
            || self.segment_holding(keep_from.min(committed)) > self.start()
    }

    /// Saves `state`, which is the result of the committed records up to `tip`, and removes the
    /// segments that end before `keep_from`.
    ///
    /// # Panics
    /// If the log has not been written up to `tip`.
    pub fn checkpoint(&self, tip: Tip, state: Bytes, keep_from: Sequence) -> Result<()> {
        let mut checkpointed = self.checkpointed.lock();
        // Chosen before the sync, so that the segment which becomes the oldest is durable.
        let log_start = self.segment_holding(keep_from.min(tip.next));
        assert!(tip.next <= self.writer.sync_with_mark(&self.table)?, "a checkpoint past the log");

        let folder = &self.table.folder;
        let checkpoint = Checkpoint { store_id: self.id(), tip, log_start, state };
        if log_start > self.start() {
            checkpoint.write(folder, &folder.snapshot())?;
            let removed = self.table.drop_before(log_start);
            self.table.release_maps();
            removed.iter().try_for_each(|segment| folder.remove_segment(segment.first()))?;
        }
        checkpoint.write(folder, &folder.checkpoint())?;
        *checkpointed = tip.next;
        Ok(())
    }

    /// Writes the index file of the newest sealed segment that lacks one and whose records are all
    /// synced and before `committed`. Returns whether there was such a segment.
    pub fn index_one_segment(&self, committed: Sequence) -> Result<bool> {
        let (segments, settled) = (self.table.all(), committed.min(self.writer.synced()));
        let due = segments.iter().rev().skip(1).find(|segment| {
            let state = segment.state.read();
            !state.indexed && state.extent.end.next <= settled
        });
        due.map_or(Ok(false), |segment| self.table.write_index(segment).map(|()| true))
    }

    /// Unmaps the files that reads have mapped. Call it every second or so.
    pub fn release_maps(&self) {
        self.table.release_maps();
    }

    /// The name of the segment that holds `sequence`, or of the oldest.
    fn segment_holding(&self, sequence: Sequence) -> Sequence {
        let segments = self.table.all();
        segments[segments.partition_point(|segment| segment.first() <= sequence).saturating_sub(1)]
            .first()
    }
}
