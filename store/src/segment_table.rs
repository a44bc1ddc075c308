//! The segments and kept files of an open store, and access to their files and indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use apogeemq_protocol::Sequence;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use crate::error::{During, Result, StoreError};
use crate::fs::{self, Readable};
use crate::index::{ANY_DUE_TIME, Coverage, DueSpan, Flaw, IndexFile, RunEntry};
use crate::layout::{FileName, Folder};
use crate::segment::Scanner;
use crate::segment_state::Segment;

/// How many maps of each kind stay open between two calls of [`SegmentTable::release_maps`].
const MAX_OPEN_MAPS: usize = 64;

#[derive(Debug)]
pub(crate) struct SegmentTable {
    pub folder: Folder,
    pub store_id: u64,
    lists: RwLock<Lists>,
    log_maps: Mutex<BTreeMap<FileName, Arc<dyn Readable>>>,
    index_maps: Mutex<BTreeMap<FileName, Arc<IndexFile>>>,
    /// Held while an index is built, so that many readers of one bad index do not each build it.
    building: Mutex<()>,
}

/// Each is oldest first, and replaced whole, so that a reader can keep a view with no lock.
#[derive(Debug)]
struct Lists {
    kept: Arc<[Arc<Segment>]>,
    /// Never empty.
    log: Arc<[Arc<Segment>]>,
    /// The other two, end to end.
    readable: Arc<[Arc<Segment>]>,
}

impl Lists {
    fn new(kept: Arc<[Arc<Segment>]>, log: Arc<[Arc<Segment>]>) -> Self {
        assert!(!log.is_empty());
        Self { readable: kept.iter().chain(&*log).cloned().collect(), kept, log }
    }
}

impl SegmentTable {
    pub fn new(folder: Folder, store_id: u64, kept: Vec<Segment>, log: Vec<Segment>) -> Self {
        let [kept, log] = [kept, log].map(|files| files.into_iter().map(Arc::new).collect());
        let (log_maps, index_maps, building) = Default::default();
        Self {
            folder,
            store_id,
            lists: RwLock::new(Lists::new(kept, log)),
            log_maps,
            index_maps,
            building,
        }
    }

    /// The segments of the log.
    pub fn all(&self) -> Arc<[Arc<Segment>]> {
        self.lists.read().log.clone()
    }

    pub fn kept(&self) -> Arc<[Arc<Segment>]> {
        self.lists.read().kept.clone()
    }

    /// The kept files and then the log.
    pub fn readable(&self) -> Arc<[Arc<Segment>]> {
        self.lists.read().readable.clone()
    }

    /// Runs `read` on the readable files, and again if it failed while some were being replaced.
    pub fn reading<T>(&self, read: impl Fn(&[Arc<Segment>]) -> Result<T>) -> Result<T> {
        loop {
            let files = self.readable();
            match read(&files) {
                Err(_) if self.has_replaced(&files) => {}
                result => return result,
            }
        }
    }

    /// Whether one of `files`, which were the readable ones, no longer is.
    pub fn has_replaced(&self, files: &[Arc<Segment>]) -> bool {
        let now = self.readable();
        files.len() > now.len()
            || files.iter().zip(&*now).any(|(then, now)| !Arc::ptr_eq(then, now))
    }

    /// The segment that is written to.
    pub fn active(&self) -> Arc<Segment> {
        self.lists.read().log.last().expect("the log is never empty").clone()
    }

    pub fn push(&self, segment: Segment) {
        let mut lists = self.lists.write();
        let log = lists.log.iter().cloned().chain([Arc::new(segment)]).collect();
        *lists = Lists::new(lists.kept.clone(), log);
    }

    /// Makes `kept` all that there is before `log_start`, and returns the names of the other files.
    pub fn keep_only(&self, kept: Vec<Arc<Segment>>, log_start: Sequence) -> Vec<FileName> {
        let names: BTreeSet<_> = kept.iter().map(|file| file.name).collect();
        let mut lists = self.lists.write();
        let earlier = lists.readable.iter().filter(|file| file.first() < log_start);
        let dropped = Vec::from_iter(earlier.filter(|file| !names.contains(&file.name)).cloned());
        let log =
            lists.log.iter().filter(|segment| segment.first() >= log_start).cloned().collect();
        *lists = Lists::new(kept.into(), log);
        drop(lists);
        dropped.iter().for_each(|file| file.state.write().removed = true);
        dropped.iter().map(|file| file.name).collect()
    }

    /// Forgets the segments after the one named `last`, and returns them.
    pub fn drop_after(&self, last: Sequence) -> Vec<Arc<Segment>> {
        let mut lists = self.lists.write();
        let (log, dropped) =
            lists.log.split_at(lists.log.partition_point(|segment| segment.first() <= last));
        let (log, dropped) = (log.into(), dropped.to_vec());
        *lists = Lists::new(lists.kept.clone(), log);
        dropped
    }

    /// Unmaps what no reader holds, which gives back resident memory and removed files' space.
    pub fn release_maps(&self) {
        let logs = std::mem::take(&mut *self.log_maps.lock());
        let indexes = std::mem::take(&mut *self.index_maps.lock());
        drop((logs, indexes));
    }

    pub fn path_of(&self, segment: &Segment) -> PathBuf {
        self.folder.file(segment.name)
    }

    /// Opens the segment's index only the first time.
    pub fn due_span(&self, segment: &Segment) -> Result<DueSpan> {
        if let Some(span) = segment.state.read().known_due_span() {
            return Ok(span);
        }
        let span = self.ask_index(segment, |index| Ok(index.due_span))?;
        let mut state = segment.state.write();
        Ok(if state.hides_runs() { ANY_DUE_TIME } else { *state.due_span.insert(span) })
    }

    /// Every run, in the order of queues and offsets.
    pub fn all_runs(&self, segment: &Segment) -> Result<Vec<RunEntry>> {
        // On a full disk a segment expires without ever having had an index file.
        let live = segment.state.read().live.as_ref().map(|live| live.index.all_runs());
        live.map_or_else(|| self.ask_index(segment, IndexFile::all_runs), Ok)
    }

    pub fn open(&self, segment: &Segment) -> Result<Arc<dyn Readable>> {
        Ok(self.found(segment, "open", self.folder.fs.open(&self.path_of(segment)))?)
    }

    /// The segment's bytes: through its file while it may change, and mapped afterwards.
    pub fn bytes_of(&self, segment: &Segment) -> Result<Arc<dyn Readable>> {
        if let Some(live) = &segment.state.read().live {
            return Ok(live.file.clone());
        }
        cached(&self.log_maps, segment.name, || {
            self.found(segment, "map", self.folder.fs.map(&self.path_of(segment)))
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
            if segment.state.read().removed {
                return Err(error);
            }
            if segment.state.read().indexed {
                tracing::warn!(%error, "rebuilding an index");
            }
            let (index, saved) = self.build(segment)?;
            if let Err(error) = saved
                && segment.extent().bytes > 0
            {
                tracing::warn!(%error, "keeping a rebuilt index in memory");
            }
            // That of a damaged file is at hand already, and must not outlast it in the cache.
            if segment.state.read().damage.is_none() {
                cached(&self.index_maps, segment.name, || Ok(index.clone()))?;
            }
            ask(&index)
        })
    }

    /// Writes the index file of a sealed, synced and committed segment.
    pub fn write_index(&self, segment: &Segment) -> Result<()> {
        let _building = self.building.lock();
        self.build(segment)?.1
    }

    /// The error that says where a segment is damaged, if indexing has found that it is.
    pub fn check(&self, segment: &Segment) -> Result<()> {
        let state = segment.state.read();
        let Some((Flaw { position, .. }, _)) = state.damage else { return Ok(()) };
        let fault = match (state.extent.bytes, state.missing) {
            (0, _) => "its messages have not been fetched from another replica yet",
            (_, true) => "the file is missing or cut short",
            (_, false) => "a record fails its checksum",
        };
        Err(StoreError::damaged(&self.path_of(segment), position, fault))
    }

    /// Makes damage of a kept file that is not there, so that it is fetched again.
    fn found<T>(
        &self,
        segment: &Segment,
        action: &'static str,
        opened: io::Result<T>,
    ) -> Result<T> {
        match opened {
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && segment.first() < self.all()[0].first()
                    && !segment.state.read().removed =>
            {
                Err(StoreError::damaged(&self.path_of(segment), 0, "the file is missing"))
            }
            opened => opened.during(action, &self.path_of(segment)),
        }
    }

    fn index_of(&self, segment: &Segment) -> Result<Arc<IndexFile>> {
        if let Some((_, index)) = &segment.state.read().damage {
            return Ok(index.clone());
        }
        cached(&self.index_maps, segment.name, || {
            let path = self.folder.index(segment.name);
            let file = self.folder.fs.map(&path).during("map", &path)?;
            IndexFile::open(file, path, self.coverage(segment)).map(Arc::new)
        })
    }

    /// Builds an index, which is usable even if it could not be saved, as on a full disk.
    fn build(&self, segment: &Segment) -> Result<(Arc<IndexFile>, Result<()>)> {
        let path = self.folder.index(segment.name);
        // Not through a map, which would make the whole segment resident.
        let log = match self.open(segment) {
            Err(StoreError::Damaged { .. }) => Arc::new(Bytes::new()),
            log => log?,
        };
        let scanner = Scanner::from_start(&*log, self.path_of(segment), segment.start)
            .with_gaps(matches!(segment.name, FileName::Kept(_)));
        let (bytes, flaw) = IndexFile::build(scanner, self.coverage(segment))?;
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
        self.index_maps.lock().remove(&segment.name);
        if segment.state.read().removed {
            // Retention may have been past its index before this one was written.
            self.folder.remove(&path)?;
        } else if saved.is_ok() {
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
    cache: &Mutex<BTreeMap<FileName, T>>,
    key: FileName,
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
