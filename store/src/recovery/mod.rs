//! Opening a log after any kind of stop.
//!
//! Recovery reads each segment's header, and the records from the segment of the latest checkpoint
//! on. What it does about the first thing that is not in order depends on where that is:
//!
//! | The log breaks off…            | Sync mark  | Verdict                                          |
//! |--------------------------------|------------|--------------------------------------------------|
//! | before the checkpoint          | any        | damage                                           |
//! | before the mark                | readable   | damage                                           |
//! | at or after the mark           | readable   | a torn tail: cut, with every later segment       |
//! | with only zeros after it       | lost       | the end                                          |
//! | with anything else after it    | lost       | damage, since nothing shows that it was unsynced |
//!
//! Damage stops the start and leaves the log as it is.

mod anchors;
mod scan;

use std::collections::BTreeSet;
use std::sync::Arc;

use apogeemq_protocol::Sequence;
use bytes::Bytes;

pub(crate) use self::anchors::Anchors;
use self::scan::Scan;
use crate::error::{During, Result, StoreError};
use crate::fs::{self, File};
use crate::layout::Folder;
use crate::record::Record;
use crate::segment::SegmentHeader;
use crate::segment_state::{Extent, Segment};
use crate::sync_mark::SyncMark;

/// The state that a log's records build up.
///
/// An error says what could not be understood, and stops the start.
pub trait Replay: Default {
    /// Takes up the state that was given to [`crate::Store::checkpoint`].
    fn restore(state: Bytes, tip: crate::Tip) -> Result<Self, String>;
    /// Takes the next record. Those at the end of the log may not be committed yet.
    fn replay(&mut self, record: Record) -> Result<(), String>;
}

/// For those who want only the records.
impl Replay for () {
    fn restore(_: Bytes, _: crate::Tip) -> Result<Self, String> {
        Ok(())
    }

    fn replay(&mut self, _: Record) -> Result<(), String> {
        Ok(())
    }
}

/// A log that is whole, synced and ready to be appended to.
pub(crate) struct Recovered {
    pub store_id: u64,
    pub segments: Vec<Segment>,
    pub kept: Vec<Segment>,
    /// That of the manifest which lists them.
    pub revision: u64,
    pub last_file: Arc<dyn File>,
    pub checkpointed: Sequence,
    pub mark: SyncMark,
}

/// Why recovery stopped.
pub(crate) struct Stopped {
    pub error: StoreError,
    /// Where the log could be cut to get past the damage.
    pub cut: Option<Cut>,
}

/// The first byte to drop from a log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub segment: Sequence,
    /// Zero drops the whole segment.
    pub position: u64,
    /// The records before this sequence number certainly remain.
    pub kept: Sequence,
}

impl From<StoreError> for Stopped {
    fn from(error: StoreError) -> Self {
        Self { error, cut: None }
    }
}

pub(crate) fn recover<R: Replay>(
    folder: &Folder,
    new_store_id: u64,
) -> Result<(Recovered, R), Stopped> {
    let mut names = folder.segments()?;
    let anchors = Anchors::read(folder, &names)?;
    if names.is_empty() && anchors.synced() == Sequence(0) {
        let (path, header) = (
            folder.segment(Sequence(0)),
            SegmentHeader { store_id: new_store_id, ..Default::default() },
        );
        fs::replace(&*folder.fs, &path, &[&header.encode()]).during("create", &path)?;
        names.push(Sequence(0));
    }
    let in_log = &names[names.partition_point(|&name| name < anchors.log_start)..];
    if in_log.first() != Some(&anchors.log_start) {
        let fault = format!("the file is missing, and {:?} does not cover it", folder.snapshot());
        return Err(StoreError::damaged(&folder.segment(anchors.log_start), 0, fault).into());
    }

    let listed = read_headers(folder, in_log, &anchors)?;
    let store_id = listed[0].header.store_id;
    let mut scan = Scan::begin(folder, &anchors, store_id)?;
    let indexes = folder.indexes()?;
    let mut last_file = None;
    for (number, segment) in listed.iter().enumerate() {
        let (start, next) = (segment.header.start, listed.get(number + 1).map(|next| next.header));
        let covered = anchors.checkpointed().min(anchors.synced());
        if let Some(next) = next.filter(|next| next.start.next <= covered) {
            let extent =
                Extent { end: next.start, bytes: segment.bytes, newest: next.previous_newest };
            scan.segments.push(Segment::settled(start, extent));
        } else if let Some(file) =
            scan.read_segment(segment.header, next, number + 1 < in_log.len())?
        {
            last_file = Some(file);
            break;
        }
    }
    let (Scan { mut segments, state, .. }, last_file) =
        (scan, last_file.expect("the last segment ends the scan"));
    for segment in &mut segments {
        let (name, state) = (segment.name, segment.state.get_mut());
        state.indexed = state.live.is_none() && indexes.binary_search(&name).is_ok();
    }

    // From here on files change. Each step is durable before the first new record can be.
    if let Some(base) = anchors.base.as_ref().filter(|_| anchors.snapshot_lost) {
        base.write(folder, &folder.snapshot())?;
    }
    let last = segments.last().expect("the scan read a segment");
    let kept = anchors.manifest.open(folder, &indexes)?;
    let wanted: BTreeSet<_> = kept.iter().chain(&segments).map(|file| file.name).collect();
    for name in folder.files()?.into_iter().chain(indexes).filter(|name| !wanted.contains(name)) {
        folder.remove_with_index(name)?;
    }
    folder.sync_dir(&folder.log_dir())?;
    let path = folder.segment(last.first());
    last_file.truncate(last.extent().bytes).and_then(|()| last_file.sync()).during("cut", &path)?;
    let mark = SyncMark::reset(folder, last.extent().end.next)?;
    Ok((
        Recovered {
            store_id,
            segments,
            kept,
            revision: anchors.manifest.revision,
            last_file,
            checkpointed: anchors.checkpointed(),
            mark,
        },
        state,
    ))
}

/// A segment whose header is in order.
struct Listed {
    header: SegmentHeader,
    bytes: u64,
}

/// The segments up to the first whose header is torn. There is at least one.
fn read_headers(
    folder: &Folder,
    names: &[Sequence],
    anchors: &Anchors,
) -> Result<Vec<Listed>, Stopped> {
    let mut listed: Vec<Listed> = Vec::with_capacity(names.len());
    for &name in names {
        let previous = listed.last().map(|previous| previous.header);
        match read_header(folder, name, previous) {
            Ok(segment) => listed.push(segment),
            Err(StoreError::Damaged { .. })
                if previous.is_some() && anchors.is_torn(name, false) =>
            {
                break;
            }
            Err(error @ StoreError::Damaged { .. }) => {
                let cut = previous.map(|previous| Cut {
                    segment: name,
                    position: 0,
                    kept: previous.start.next,
                });
                return Err(Stopped { error, cut });
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(listed)
}

fn read_header(folder: &Folder, name: Sequence, previous: Option<SegmentHeader>) -> Result<Listed> {
    let path = folder.segment(name);
    let file = folder.fs.open(&path).during("open", &path)?;
    let header = SegmentHeader::read(&*file, &path)?;
    if header.start.next != name
        || previous.is_some_and(|previous| previous.store_id != header.store_id)
    {
        return Err(StoreError::damaged(&path, 0, "the file belongs elsewhere"));
    }
    if previous.is_some_and(|previous| previous.start.next != header.previous) {
        return Err(StoreError::damaged(
            &folder.segment(header.previous),
            0,
            "the file is missing",
        ));
    }
    Ok(Listed { header, bytes: file.size().during("measure", &path)? })
}
