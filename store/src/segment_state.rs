//! What an open store knows of one segment or kept file.

use std::sync::Arc;

use apogeemq_protocol::{Sequence, Timestamp};
use parking_lot::RwLock;

use crate::fs::File;
use crate::index::{DueSpan, Flaw, IndexFile, LiveIndex};
use crate::layout::FileName;
use crate::record::{Record, Tip};
use crate::segment::SegmentHeader;

#[derive(Debug)]
pub(crate) struct Segment {
    pub name: FileName,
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
    /// Whether it is a kept file that was not there in full at the start.
    pub missing: bool,
    /// Whether retention has taken it from the table, so that only earlier readers still know of it.
    /// Its files then vanish, which is not damage.
    pub removed: bool,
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
    /// By their [`index_weight`].
    pub runs: usize,
}

impl Segment {
    /// A segment with no records yet.
    pub fn empty(start: Tip, file: Arc<dyn File>) -> Self {
        let extent = Extent { end: start, bytes: SegmentHeader::BYTES, newest: Timestamp(0) };
        let live = Live { file, index: LiveIndex::default(), oldest: None, runs: 0 };
        let mut segment = Self::settled(start, extent);
        segment.state.get_mut().live = Some(live);
        segment
    }

    /// A segment that can no longer change.
    pub fn settled(start: Tip, extent: Extent) -> Self {
        let state = SegmentState {
            extent,
            live: None,
            indexed: false,
            damage: None,
            due_span: None,
            missing: false,
            removed: false,
        };
        Self { name: FileName::Log(start.next), start, state: RwLock::new(state) }
    }

    /// Its first sequence number.
    pub fn first(&self) -> Sequence {
        self.start.next
    }

    pub fn extent(&self) -> Extent {
        self.state.read().extent
    }
}

impl SegmentState {
    pub fn known_due_span(&self) -> Option<DueSpan> {
        self.live.as_ref().map(|live| live.index.due_span()).or(self.due_span)
    }

    /// Whether its index lacks some of its runs.
    pub fn hides_runs(&self) -> bool {
        self.damage.as_ref().is_some_and(|(flaw, _)| flaw.hides_runs)
    }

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
        live.runs += index_weight(record);
        let Extent { bytes, newest, .. } = self.extent;
        self.extent = Extent {
            end: record.tip(),
            bytes: bytes + record.size() as u64,
            newest: newest.max(record.time()),
        };
    }
}

/// A record's runs, counting a delayed one twice for its row by due time.
pub(crate) fn index_weight(record: &Record) -> usize {
    record.placements().iter().map(|run| 1 + usize::from(run.due.is_some())).sum()
}
