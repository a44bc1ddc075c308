//! The segments of an open store, and access to their files and indexes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use apogeemq_protocol::{Sequence, Timestamp};
use parking_lot::{Mutex, RwLock};

use crate::error::{During, Result, StoreError};
use crate::fs::{self, File, Readable};
use crate::index::{Coverage, DueSpan, Flaw, IndexFile, LiveIndex};
use crate::layout::Folder;
use crate::record::{Record, Tip};
use crate::segment::{Scanner, SegmentHeader};

/// How many maps of each kind stay open between two calls of [`SegmentTable::release_maps`].
const MAX_OPEN_MAPS: usize = 64;

#[derive(Debug)]
pub(crate) struct Segment {
    pub start: Tip,
    pub state: RwLock<SegmentState>,
}

#[derive(Debug)]
pub(crate) struct SegmentState {
    pub extent: Extent,
    /// Kept until the segment can no longer change: it is sealed, synced and committed.
    pub live: Option<Live>,
    /// Whether an index file is believed to exist, or could not be built for damage.
    pub indexed: bool,
    /// Where the segment is damaged, and an index of what can be read. It is never saved, so that
    /// restoring the segment and restarting is all it takes.
    pub damage: Option<(Flaw, Arc<IndexFile>)>,
    /// What its index file says, once that has been opened.
    pub due_span: Option<DueSpan>,
}

/// How far a segment's records reach.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub end: Tip,
    pub bytes: u64,
    pub newest: Timestamp,
}

#[derive(Debug)]
pub(crate) struct Live {
    pub file: Arc<dyn File>,
    pub index: LiveIndex,
    /// The time of the first record.
    pub oldest: Option<Timestamp>,
    pub runs: usize,
}

impl Segment {
    /// A segment with no records yet.
    pub fn empty(start: Tip, file: Arc<dyn File>) -> Self {
        let extent = Extent { end: start, bytes: SegmentHeader::BYTES, newest: Timestamp(0) };
        let live = Live { file, index: LiveIndex::default(), oldest: None, runs: 0 };
        Self {
            start,
            state: RwLock::new(SegmentState {
                extent,
                live: Some(live),
                indexed: false,
                damage: None,
                due_span: None,
            }),
        }
    }

    /// A segment that can no longer change.
    pub fn settled(start: Tip, extent: Extent, indexed: bool) -> Self {
        Self {
            start,
            state: RwLock::new(SegmentState {
                extent,
                live: None,
                indexed,
                damage: None,
                due_span: None,
            }),
        }
    }

    /// The sequence number that it is named by.
    pub fn first(&self) -> Sequence {
        self.start.next
    }

    pub fn extent(&self) -> Extent {
        self.state.read().extent
    }
}

impl SegmentState {
    /// Forgets the records from `position` on, and returns the file that they are in.
    pub fn cut(&mut self, position: u64, end: Tip) -> Arc<dyn File> {
        let live = self
            .live
            .as_mut()
            .expect("only uncommitted records are cut, and their segments are live");
        live.index.cut(position);
        live.oldest = live.oldest.filter(|_| position > SegmentHeader::BYTES);
        self.extent = Extent { end, bytes: position, ..self.extent };
        live.file.clone()
    }
    /// Takes note of a record that has been written at the end.
    pub fn add(&mut self, record: &Record) {
        let live = self.live.as_mut().expect("only live segments grow");
        live.index.add(self.extent.bytes, record, record.size());
        live.oldest.get_or_insert(record.time());
        live.runs += record.placements().len();
        let Extent { bytes, newest, .. } = self.extent;
        self.extent = Extent {
            end: record.tip(),
            bytes: bytes + record.size() as u64,
            newest: newest.max(record.time()),
        };
    }
}

#[derive(Debug)]
pub(crate) struct SegmentTable {
    pub folder: Folder,
    pub store_id: u64,
    /// Oldest first and never empty. Replaced whole, so that a reader can keep a view with no lock.
    segments: RwLock<Arc<[Arc<Segment>]>>,
    log_maps: Mutex<BTreeMap<Sequence, Arc<dyn Readable>>>,
    index_maps: Mutex<BTreeMap<Sequence, Arc<IndexFile>>>,
    /// Held while an index is built, so that many readers of one bad index do not each build it.
    building: Mutex<()>,
}

impl SegmentTable {
    pub fn new(folder: Folder, store_id: u64, segments: Vec<Segment>) -> Self {
        assert!(!segments.is_empty());
        let segments = RwLock::new(segments.into_iter().map(Arc::new).collect());
        let (log_maps, index_maps, building) = Default::default();
        Self { folder, store_id, segments, log_maps, index_maps, building }
    }

    pub fn all(&self) -> Arc<[Arc<Segment>]> {
        self.segments.read().clone()
    }

    /// The segment that is written to.
    pub fn active(&self) -> Arc<Segment> {
        self.segments.read().last().expect("the table is never empty").clone()
    }

    pub fn push(&self, segment: Segment) {
        let mut segments = self.segments.write();
        *segments = segments.iter().cloned().chain([Arc::new(segment)]).collect();
    }

    /// Forgets the segments before the one named `first`, and returns them.
    pub fn drop_before(&self, first: Sequence) -> Vec<Arc<Segment>> {
        let mut segments = self.segments.write();
        let (dropped, kept): (Vec<_>, Vec<_>) =
            segments.iter().cloned().partition(|segment| segment.first() < first);
        assert!(!kept.is_empty());
        *segments = kept.into();
        dropped
    }

    /// Forgets the segments after the one named `last`, and returns them.
    pub fn drop_after(&self, last: Sequence) -> Vec<Arc<Segment>> {
        let mut segments = self.segments.write();
        let (kept, dropped) =
            segments.split_at(segments.partition_point(|segment| segment.first() <= last));
        let (kept, dropped) = (kept.into(), dropped.to_vec());
        *segments = kept;
        dropped
    }

    /// Unmaps what no reader holds, which gives back resident memory and removed files' space.
    pub fn release_maps(&self) {
        let logs = std::mem::take(&mut *self.log_maps.lock());
        let indexes = std::mem::take(&mut *self.index_maps.lock());
        drop((logs, indexes));
    }

    pub fn path_of(&self, segment: &Segment) -> PathBuf {
        self.folder.segment(segment.first())
    }

    /// Opens the segment's index only the first time.
    pub fn due_span(&self, segment: &Segment) -> Result<DueSpan> {
        let state = segment.state.read();
        if let Some(span) = state.live.as_ref().map(|live| live.index.due_span()).or(state.due_span)
        {
            return Ok(span);
        }
        drop(state);
        let span = self.ask_index(segment, |index| Ok(index.due_span))?;
        let mut state = segment.state.write();
        // The index of a damaged segment grows when that is mended.
        state.due_span = state.damage.is_none().then_some(span);
        Ok(span)
    }

    /// The segment's bytes: through its file while it may change, and mapped afterwards.
    pub fn bytes_of(&self, segment: &Segment) -> Result<Arc<dyn Readable>> {
        if let Some(live) = &segment.state.read().live {
            return Ok(live.file.clone());
        }
        cached(&self.log_maps, segment.first(), || {
            let path = self.folder.segment(segment.first());
            self.folder.fs.map(&path).during("map", &path)
        })
    }

    /// Asks the index file of a segment that is no longer live, rebuilding it if it fails.
    pub fn ask_index<T>(
        &self,
        segment: &Segment,
        ask: impl Fn(&IndexFile) -> Result<T>,
    ) -> Result<T> {
        let attempt = || ask(&*self.index_of(segment)?);
        if let Ok(answer) = attempt() {
            return Ok(answer);
        }
        let _building = self.building.lock();
        attempt().or_else(|error| {
            if segment.state.read().indexed {
                tracing::warn!(%error, "rebuilding an index");
            }
            let (index, saved) = self.build(segment)?;
            if let Err(error) = saved {
                tracing::warn!(%error, "keeping a rebuilt index in memory");
            }
            ask(&*cached(&self.index_maps, segment.first(), || Ok(index))?)
        })
    }

    /// Writes the index file of a sealed, synced and committed segment.
    pub fn write_index(&self, segment: &Segment) -> Result<()> {
        let _building = self.building.lock();
        self.build(segment)?.1
    }

    /// The error that says where a segment is damaged, if indexing has found that it is.
    pub fn check(&self, segment: &Segment) -> Result<()> {
        let damaged = |(flaw, _): &(Flaw, _)| {
            StoreError::damaged(
                &self.path_of(segment),
                flaw.position,
                "a record fails its checksum",
            )
        };
        segment.state.read().damage.as_ref().map(damaged).map_or(Ok(()), Err)
    }

    fn index_of(&self, segment: &Segment) -> Result<Arc<IndexFile>> {
        if let Some((_, index)) = &segment.state.read().damage {
            return Ok(index.clone());
        }
        cached(&self.index_maps, segment.first(), || {
            let path = self.folder.index(segment.first());
            let file = self.folder.fs.map(&path).during("map", &path)?;
            IndexFile::open(file, path, self.coverage(segment)).map(Arc::new)
        })
    }

    /// Builds an index, which is usable even if it could not be saved, as on a full disk.
    fn build(&self, segment: &Segment) -> Result<(Arc<IndexFile>, Result<()>)> {
        let (log_path, path) =
            (self.folder.segment(segment.first()), self.folder.index(segment.first()));
        // Not through a map, which would make the whole segment resident.
        let log = self.folder.fs.open(&log_path).during("open", &log_path)?;
        let (bytes, flaw) = IndexFile::build(
            Scanner::from_start(&*log, log_path, segment.start),
            self.coverage(segment),
        )?;
        let index = Arc::new(IndexFile::open(
            Arc::new(bytes.clone()),
            path.clone(),
            self.coverage(segment),
        )?);
        if let Some(flaw) = flaw {
            let mut state = segment.state.write();
            (state.damage, state.indexed) = (Some((flaw, index.clone())), true);
            drop(state);
            return Ok((index, self.check(segment)));
        }
        let dir = self.folder.index_dir();
        let saved = self
            .folder
            .fs
            .create_dir(&dir)
            .and_then(|()| fs::replace(&*self.folder.fs, &path, &[&bytes]));
        self.index_maps.lock().remove(&segment.first());
        if saved.is_ok() {
            let mut state = segment.state.write();
            (state.live, state.indexed) = (None, true);
        }
        Ok((index, saved.during("write", &path)))
    }

    fn coverage(&self, segment: &Segment) -> Coverage {
        Coverage { store_id: self.store_id, start: segment.start, end: segment.extent().end }
    }
}

fn cached<T: Clone>(
    cache: &Mutex<BTreeMap<Sequence, T>>,
    key: Sequence,
    open: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if let Some(value) = cache.lock().get(&key) {
        return Ok(value.clone());
    }
    let value = open()?;
    let mut cache = cache.lock();
    if cache.len() >= MAX_OPEN_MAPS {
        cache.pop_first();
    }
    cache.insert(key, value.clone());
    Ok(value)
}
