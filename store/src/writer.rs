//! Appending and syncing. The two run side by side: a sync never holds up a write.

use std::sync::{Arc, OnceLock};

use apogeemq_protocol::{Sequence, Timestamp};
use parking_lot::Mutex;

use crate::error::{During, Result, StoreError};
use crate::fs::File;
use crate::record::{Record, Tip};
use crate::segment::SegmentHeader;
use crate::segment_state::Segment;
use crate::segment_state::index_weight;
use crate::segment_table::SegmentTable;
use crate::spare::{FREE_PER_ALLOCATED, Spare};
use crate::sync_mark::SyncMark;

/// Space is allocated this far ahead, so that most syncs have no file size to record.
const ALLOCATION_STEP_BYTES: u64 = 16 << 20;
/// A sealed segment keeps zeros of up to this part of its size. Freeing them waits for the disk.
const SLACK_PART: u64 = 128;
/// Tiny messages end a segment early, which bounds the memory that its index takes.
pub(crate) const MAX_RUNS_PER_SEGMENT: usize = 256 << 10;
pub(crate) const MAX_MESSAGES_PER_SEGMENT: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Writer {
    pub segment_bytes: u64,
    pub spare: Spare,
    appending: Mutex<Active>,
    unsynced: Mutex<Unsynced>,
    syncing: Mutex<SyncMark>,
    synced: Mutex<Sequence>,
    sync_failure: OnceLock<String>,
}

#[derive(Debug)]
struct Active {
    file: Arc<dyn File>,
    allocated_bytes: u64,
    has_asked_for_spare: bool,
}

impl Active {
    fn new(file: Arc<dyn File>, allocated_bytes: u64) -> Self {
        Self { file, allocated_bytes, has_asked_for_spare: false }
    }
}

/// What the next sync has to do.
#[derive(Debug, Default)]
struct Unsynced {
    end: Sequence,
    /// Oldest first.
    files: Vec<Arc<dyn File>>,
    new_names: bool,
}

impl Unsynced {
    fn add(&mut self, file: &Arc<dyn File>) {
        if !self.files.last().is_some_and(|last| Arc::ptr_eq(last, file)) {
            self.files.push(file.clone());
        }
    }
}

impl Writer {
    /// Continues a log that is synced up to `end`, in its last segment `file`.
    pub fn new(file: Arc<dyn File>, end: Sequence, mark: SyncMark, segment_bytes: u64) -> Self {
        Self {
            segment_bytes,
            spare: Spare::default(),
            appending: Mutex::new(Active::new(file, 0)),
            unsynced: Mutex::new(Unsynced { end, ..Unsynced::default() }),
            syncing: Mutex::new(mark),
            synced: Mutex::new(end),
            sync_failure: OnceLock::new(),
        }
    }

    pub fn append(&self, table: &SegmentTable, records: &[Arc<Record>]) -> Result<()> {
        let mut active = self.appending.lock();
        self.check_healthy()?;
        let end = table.active().extent().end;
        let mut rest = &records[records.partition_point(|record| record.sequence() < end.next)..];
        rest.iter().fold(end, |tip, record| {
            assert!(record.follows(tip), "record {} does not follow {tip:?}", record.sequence());
            record.tip()
        });
        while !rest.is_empty() {
            let segment = table.active();
            match self.count_that_fits(&segment, rest) {
                0 => self.roll(table, &mut active)?,
                count => {
                    self.write(table, &mut active, &segment, &rest[..count])?;
                    rest = &rest[count..];
                }
            }
        }
        Ok(())
    }

    /// Starts a new segment if the active one has a record from before `time`.
    pub fn roll_if_older(&self, table: &SegmentTable, time: Timestamp) -> Result<()> {
        let is_older = || {
            table
                .active()
                .state
                .read()
                .live
                .as_ref()
                .and_then(|live| live.oldest)
                .is_some_and(|t| t < time)
        };
        if !is_older() {
            return Ok(());
        }
        let mut active = self.appending.lock();
        self.check_healthy()?;
        if is_older() { self.roll(table, &mut active) } else { Ok(()) }
    }

    pub fn sync(&self, table: &SegmentTable) -> Result<Sequence> {
        let mut mark = self.syncing.lock();
        self.check_healthy()?;
        let Unsynced { end, files, new_names } = {
            let mut unsynced = self.unsynced.lock();
            let clean = Unsynced { end: unsynced.end, ..Unsynced::default() };
            std::mem::replace(&mut *unsynced, clean)
        };
        if files.is_empty() {
            return Ok(end);
        }
        let dir = table.folder.log_dir();
        let synced = files.iter().try_for_each(|file| file.sync());
        if let Err(cause) =
            synced.and_then(|()| if new_names { table.folder.fs.sync_dir(&dir) } else { Ok(()) })
        {
            self.sync_failure.get_or_init(|| format!("{dir:?}: {cause}"));
        }
        self.check_healthy()?;
        *self.synced.lock() = end;
        if let Err(error) = mark.advance(end) {
            // The records are safe all the same, and a mark that is behind loses none.
            tracing::warn!(%error, "the sync mark stays behind");
        }
        Ok(end)
    }

    /// Syncs the log, with a write that was made to `file` from elsewhere.
    pub fn sync_also(&self, table: &SegmentTable, file: &Arc<dyn File>) -> Result<Sequence> {
        self.unsynced.lock().add(file);
        self.sync(table)
    }

    /// Makes `position` in `segment`, where the log's tip is `end`, the end of the log.
    pub fn cut(
        &self,
        table: &SegmentTable,
        segment: &Segment,
        position: u64,
        end: Tip,
    ) -> Result<()> {
        let mut active = self.appending.lock();
        self.check_healthy()?;
        {
            // The mark goes back first, so that a crash leaves a torn tail and not damage.
            let mut mark = self.syncing.lock();
            let synced = self.synced().min(end.next);
            *mark = SyncMark::reset(&table.folder, synced)?;
            *self.synced.lock() = synced;
            self.unsynced.lock().end = end.next;
        }
        for later in table.drop_after(segment.first()).iter().rev() {
            table.folder.remove_with_index(later.name)?;
            self.unsynced.lock().new_names = true;
        }
        let file = segment.state.write().cut(position, end);
        file.truncate(position).during("cut", &table.folder.segment(segment.first()))?;
        *active = Active::new(file, position);
        self.sync_also(table, &active.file).map(drop)
    }

    /// Syncs the log, and then the mark that says so.
    pub fn sync_with_mark(&self, table: &SegmentTable) -> Result<Sequence> {
        let end = self.sync(table)?;
        self.syncing.lock().sync()?;
        Ok(end)
    }

    pub fn synced(&self) -> Sequence {
        *self.synced.lock()
    }

    fn check_healthy(&self) -> Result<()> {
        self.sync_failure.get().map_or(Ok(()), |cause| Err(StoreError::SyncFailed(cause.clone())))
    }

    /// An empty segment takes one record whatever its size.
    fn count_that_fits(&self, segment: &Segment, records: &[Arc<Record>]) -> usize {
        let state = segment.state.read();
        let (mut bytes, mut runs) =
            (state.extent.bytes, state.live.as_ref().map_or(0, |live| live.runs));
        let fits = |record: &&Arc<Record>| {
            bytes += record.size() as u64;
            runs += index_weight(record);
            let messages = record.tip().next.0 - segment.first().0;
            record.sequence() == segment.first()
                || bytes <= self.segment_bytes
                    && runs <= MAX_RUNS_PER_SEGMENT
                    && messages <= MAX_MESSAGES_PER_SEGMENT
        };
        records.iter().take_while(fits).count()
    }

    fn write(
        &self,
        table: &SegmentTable,
        active: &mut Active,
        segment: &Segment,
        records: &[Arc<Record>],
    ) -> Result<()> {
        let position = segment.extent().bytes;
        let parts: Vec<&[u8]> =
            records.iter().flat_map(|record| record.parts()).map(|part| &part[..]).collect();
        let end = position + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if end > active.allocated_bytes {
            let free = table.folder.fs.space(&table.folder.root).map_or(0, |it| it.free_bytes);
            let step = ALLOCATION_STEP_BYTES.min(free / FREE_PER_ALLOCATED);
            let ahead = (end + step).min(self.segment_bytes).max(end);
            // A nearly full disk may refuse the step and still have room for the write.
            active.allocated_bytes = active.file.allocate(ahead).map_or(end, |()| ahead);
        }
        if let Err(cause) = active.file.write(position, &parts) {
            return Err(cause).during("write", &table.folder.segment(segment.first()));
        }
        if end > self.segment_bytes / 2 && !active.has_asked_for_spare {
            active.has_asked_for_spare = true;
            self.spare.ask();
        }

        let mut state = segment.state.write();
        records.iter().for_each(|record| state.add(record));
        let mut unsynced = self.unsynced.lock();
        unsynced.end = state.extent.end.next;
        unsynced.add(&active.file);
        Ok(())
    }

    /// Syncs nothing, since a whole segment may be dirty. Recovery copes with any outcome.
    fn roll(&self, table: &SegmentTable, active: &mut Active) -> Result<()> {
        let sealed = table.active();
        let extent = sealed.extent();
        if extent.bytes + extent.bytes / SLACK_PART < self.segment_bytes {
            let path = table.folder.segment(sealed.first());
            active.file.truncate(extent.bytes).during("cut", &path)?;
            active.allocated_bytes = extent.bytes;
        }

        let start: Tip = extent.end;
        let header = SegmentHeader {
            store_id: table.store_id,
            start,
            previous: sealed.first(),
            previous_newest: extent.newest,
        };
        let path = table.folder.segment(start.next);
        let (file, allocated_bytes) = match self.spare.take_as(&table.folder, &path)? {
            Some(file) => (file, self.segment_bytes),
            None => (table.folder.fs.open_or_create(&path).during("create", &path)?, 0),
        };
        if let Err(cause) = file.write(0, &[&header.encode()]) {
            // The sealed segment may yet grow, which would make this name wrong.
            table.folder.remove(&path)?;
            self.unsynced.lock().new_names = true;
            return Err(cause).during("write", &path);
        }
        let mut unsynced = self.unsynced.lock();
        unsynced.add(&file);
        unsynced.new_names = true;
        table.push(Segment::empty(start, file.clone()));
        *active = Active::new(file, allocated_bytes);
        Ok(())
    }
}
