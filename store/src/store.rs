//! The store: opening it, appending to it and keeping its derived files up to date.

use std::path::Path;
use std::sync::Arc;

use apogeemq_protocol::Sequence;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::checkpoint::Checkpoint;
use crate::custody::{Custody, Standing};
use crate::error::{During, Result, StoreError};
use crate::fs::{FileSystem, FolderLock, Space};
use crate::kept::{Keeper, Manifest};
use crate::layout::Folder;
use crate::lookup::Hints;
use crate::pins::Pins;
use crate::record::{Record, Tip};
use crate::recovery::{self, Replay, Stopped};
use crate::salvage::{self, Leftovers};
use crate::segment_table::SegmentTable;
use crate::writer::{MAX_RUNS_PER_SEGMENT, Writer};

/// How to open a store.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size at which a segment is sealed, up to [`Options::MAX_SEGMENT_BYTES`].
    pub segment_bytes: u64,
    /// What a second process that tries the folder is told about this one.
    pub holder: String,
    /// A random number, which becomes [`Store::id`] if the folder is new.
    pub new_id: u64,
    /// What to do if recovery finds damage.
    pub on_damage: OnDamage,
}

/// What [`Store::open`] does about damage. Whatever it drops is kept in the `discarded` folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDamage {
    /// Refuses to open the log.
    Refuse,
    /// Cuts the log there, and refuses only if that is not possible.
    Cut,
    /// Cuts the log there, or else starts an empty one. For a replica that can fetch it again.
    CutOrDiscard,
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
    pub(crate) custody: Custody,
    pub(crate) keeper: Keeper,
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
        folder.prepare()?;
        let custody = Custody::take(&folder)?;
        let (log, state) = loop {
            let Stopped { error, cut } = match recovery::recover(&folder, options.new_id) {
                Ok(recovered) => break recovered,
                Err(stopped) if folder.makes_room_after(&stopped.error) => continue,
                Err(stopped) => stopped,
            };
            let cut = cut.filter(|cut| salvage::can_cut(&folder, *cut));
            match (options.on_damage, cut, &error) {
                (OnDamage::Cut | OnDamage::CutOrDiscard, Some(cut), _) => {
                    custody.doubt(Standing::Cut)?;
                    salvage::cut_log(&folder, cut)?;
                }
                (OnDamage::CutOrDiscard, None, StoreError::Damaged { .. }) => {
                    custody.doubt(Standing::Cut)?;
                    salvage::drop_log(&folder, Leftovers::Keep)?;
                }
                (_, _, StoreError::Unsupported { .. }) => {
                    // Or a reboot would make the log suspect to the release that can read it.
                    _ = custody.give_back();
                    return Err(error);
                }
                _ => return Err(error),
            }
            tracing::warn!(%error, "dropped the log from its damage on");
        };
        if log.kept.iter().any(|file| file.state.read().missing) {
            // So that a replica which has the messages is elected before this one.
            custody.doubt(Standing::Suspect)?;
        }
        let table = SegmentTable::new(folder, log.store_id, log.kept, log.segments);
        let (end, segment_bytes) =
            (table.active().extent().end, options.segment_bytes.min(Options::MAX_SEGMENT_BYTES));
        let writer = Writer::new(log.last_file, end.next, log.mark, segment_bytes);
        let checkpointed = Mutex::new(log.checkpointed);
        Ok((
            Self {
                table,
                writer,
                hints: Hints::default(),
                custody,
                keeper: Keeper::new(log.revision),
                checkpointed,
                _lock: lock,
            },
            state,
        ))
    }

    /// The number that was drawn when the folder was first used.
    pub fn id(&self) -> u64 {
        self.table.store_id
    }

    /// What may have happened to the log since [`Store::forget_standing`] was last called.
    pub fn standing(&self) -> Standing {
        self.custody.standing()
    }

    /// Says that those who need to know have been told of `reported`.
    pub fn forget_standing(&self, reported: Standing) -> Result<()> {
        self.custody.forget(reported)
    }

    /// The end of what has been written.
    pub fn tip(&self) -> Tip {
        self.table.active().extent().end
    }

    /// The sequence number of the oldest record of the log.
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
        let active = self.table.active().first();
        self.making_room(|| self.writer.append(&self.table, records))?;
        if let Some(last) = records.last().filter(|_| self.table.active().first() != active) {
            self.shed_indexes(last.commit_mark().min(self.writer.synced()));
        }
        Ok(())
    }

    /// Appending can outrun indexing. Of the segments that wait for their index file and end by
    /// `settled`, only the newest stay indexed in memory. A read of another builds its file.
    fn shed_indexes(&self, settled: Sequence) {
        let mut runs = 0;
        for segment in self.table.all().iter().rev().skip(1) {
            let mut state = segment.state.write();
            let Some(live) = state.live.as_ref().filter(|_| state.extent.end.next <= settled)
            else {
                continue;
            };
            runs += live.runs;
            if runs > MAX_RUNS_PER_SEGMENT {
                state.due_span = state.known_due_span();
                let live = state.live.take();
                drop((state, live));
            }
        }
    }

    /// Makes everything appended so far durable, and returns the sequence number after it.
    pub fn sync(&self) -> Result<Sequence> {
        self.writer.sync(&self.table).inspect_err(|error| self.note(error))
    }

    /// Syncs everything, down to the mark that says so. Call it last.
    pub fn finish(&self) -> Result<()> {
        self.sync_with_mark()?;
        // The next start removes it, if this cannot.
        _ = self.writer.spare.discard(&self.table.folder);
        self.custody.release()
    }

    /// Whether a checkpoint at `committed`, where the state has `pins`, would spare recovery a segment,
    /// remove one, or remove or compact a kept file.
    pub fn checkpoint_is_due(
        &self,
        committed: Sequence,
        keep_from: Sequence,
        pins: &Pins,
    ) -> Result<bool> {
        // A state from another replica is ahead of the log until the log has caught up.
        Ok(committed <= self.tip().next
            && (self.segment_holding(committed) > *self.checkpointed.lock()
                || self.segment_holding(keep_from.min(committed)) > self.start()
                || self.kept_files_need_work(pins)?))
    }

    /// Saves `state`, which is the result of the committed records up to `tip` and has `pins`. Takes
    /// the segments that end before `keep_from` out of the log, and keeps what is pinned in them.
    /// It copies about half a segment at most, and leaves the rest to the next call.
    ///
    /// Damage to pinned messages is an error, but one that holds up nothing else.
    ///
    /// # Panics
    /// If the log has not been written up to `tip`.
    pub fn checkpoint(
        &self,
        tip: Tip,
        state: Bytes,
        keep_from: Sequence,
        pins: &Pins,
    ) -> Result<()> {
        let mut checkpointed = self.checkpointed.lock();
        // Chosen before the sync, so that the segment which becomes the oldest is durable.
        let log_start = self.segment_holding(keep_from.min(tip.next));
        assert!(tip.next <= self.sync_with_mark()?, "a checkpoint past the log");

        let (folder, manifest) = (&self.table.folder, Manifest::default());
        let mut checkpoint =
            Checkpoint { store_id: self.id(), tip, log_start, synced: tip.next, manifest, state };
        let tidied = self.remove_unpinned(&mut checkpoint, pins)?;
        checkpoint.write(folder, &folder.checkpoint())?;
        *checkpointed = tip.next;
        tidied
    }

    /// Writes the index file of the newest sealed segment that lacks one and whose records are all
    /// synced and before `committed`. Returns whether there was such a segment.
    pub fn index_one_segment(&self, committed: Sequence) -> Result<bool> {
        let (segments, settled) = (self.table.readable(), committed.min(self.writer.synced()));
        let due = segments.iter().rev().skip(1).find(|segment| {
            let state = segment.state.read();
            !state.indexed && !state.missing && state.extent.end.next <= settled
        });
        due.map_or(Ok(false), |segment| self.table.write_index(segment).map(|()| true))
    }

    /// Unmaps the files that reads have mapped. Call it every second or so.
    pub fn release_maps(&self) {
        self.table.release_maps();
    }

    /// After a failed sync the kernel may drop the unsynced pages at any time, as a power cut would.
    pub(crate) fn note(&self, error: &StoreError) {
        if let StoreError::SyncFailed(_) = error {
            // This sync will likely fail too, but a restart on this boot reads the page cache.
            let _ = self.custody.doubt(Standing::Suspect);
        }
    }

    fn sync_with_mark(&self) -> Result<Sequence> {
        self.writer.sync_with_mark(&self.table).inspect_err(|error| self.note(error))
    }

    /// The name of the segment that holds `sequence`, or of the oldest.
    fn segment_holding(&self, sequence: Sequence) -> Sequence {
        self.segment_start(sequence).next
    }
}
