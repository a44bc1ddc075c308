//! The index file of a sealed segment: a header and four sorted tables.
//!
//! ```text
//! header    store id:u64  start:tip  end:tip  runs:u32  waypoints:u32  hashes:u32  delayed:u32
//!           earliest due:u64  latest due:u64
//! run       topic:u64  queue:u32  messages:u32  offset:u64  time:u64  position:u32  record bytes:u32
//!           its own bytes:u32
//! waypoint  sequence:u64  position:u32
//! hash      position:u32  hash of an id or a key:u32
//! delayed   due:u64  topic:u64  queue:u32  end offset:u64  messages:u32  sequence:u64  epoch:u64
//!           time:u64  position of the run:u32  its bytes:u32  its prefix as a batch:[u8; 8]
//! ```

use std::path::PathBuf;
use std::sync::Arc;

use apogeemq_protocol::{QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use bytes::{Buf, BufMut, Bytes};

use super::table::{Row, Table, put_table};
use super::{DueKey, DueRun, DueSpan, LiveIndex, Probe, Reached, RunEntry, id_hash, key_hash};
use crate::error::{During, Result, StoreError};
use crate::fs::Readable;
use crate::record::Tip;
use crate::segment::{Scanner, SegmentHeader};
use crate::stamp::{self, Stamp};

const STAMP: Stamp = Stamp(b"APMQ-IDX");
const BODY_BYTES: usize = 40 + 2 * Tip::BYTES;
const HEADER_BYTES: usize = stamp::PREFIX_BYTES + BODY_BYTES;

/// The records that an index describes. A file that describes others is stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Coverage {
    pub store_id: u64,
    pub start: Tip,
    pub end: Tip,
}

#[derive(Debug)]
pub(crate) struct IndexFile {
    file: Arc<dyn Readable>,
    path: PathBuf,
    /// Of the runs, the waypoints, the hashes and the delayed runs.
    rows: [u32; 4],
    pub due_span: DueSpan,
}

/// The damage that building an index met.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flaw {
    /// Where it begins.
    pub position: u64,
    /// Whether a header is damaged, so that the index lacks everything from there on.
    pub hides_runs: bool,
}

impl IndexFile {
    /// Reads a whole segment and returns the contents of its index file, and where the segment is
    /// first damaged. Then the index lacks the ids and keys of damaged records, and everything after a
    /// damaged header.
    pub fn build(mut segment: Scanner<'_>, coverage: Coverage) -> Result<(Bytes, Option<Flaw>)> {
        let (mut index, mut hashes, mut flaw) = (LiveIndex::default(), Vec::new(), None);
        loop {
            let position = segment.position();
            let (size, record) = match segment.next_before(coverage.end.next) {
                Ok(Some((_, record))) => (record.size(), record),
                Ok(None) => break,
                Err(StoreError::Damaged { .. }) => {
                    let flaw = flaw.get_or_insert(Flaw { position, hides_runs: false });
                    let Some((header, size)) = segment.skip_messages() else {
                        flaw.hides_runs = true;
                        break;
                    };
                    (size, header)
                }
                Err(error) => return Err(error),
            };
            index.add(position, &record, size);
            for (run, placement, _) in record.runs() {
                let (topic, position) = (placement.queue.topic, position as u32);
                for entry in run.entries() {
                    hashes.push(HashRow::new(id_hash(topic, entry.id().as_stored()), position));
                    hashes.extend(
                        entry.keys().map(|key| HashRow::new(key_hash(topic, key), position)),
                    );
                }
            }
        }
        hashes.sort_unstable();
        hashes.dedup();

        let mut body = Vec::with_capacity(BODY_BYTES);
        body.put_u64_le(coverage.store_id);
        coverage.start.put(&mut body);
        coverage.end.put(&mut body);
        let runs = index.queues.values().map(Vec::len).sum();
        for rows in [runs, index.waypoints.len(), hashes.len(), index.due.len()] {
            body.put_u32_le(rows as u32);
        }
        let (earliest, latest) = index.due_span().unwrap_or_default();
        body.put_u64_le(earliest.0);
        body.put_u64_le(latest.0);
        let mut file = STAMP.wrap(&body);
        put_table(&mut file, index.queues.into_values().flatten());
        put_table(&mut file, index.waypoints);
        put_table(&mut file, hashes);
        put_table(&mut file, index.due);
        Ok((file.into(), flaw))
    }

    pub fn open(file: Arc<dyn Readable>, path: PathBuf, expected: Coverage) -> Result<Self> {
        let mut body =
            STAMP.unwrap(file.read(0, HEADER_BYTES).during("read", &path)?, BODY_BYTES, &path)?;
        let coverage = Coverage {
            store_id: body.get_u64_le(),
            start: Tip::take(&mut body),
            end: Tip::take(&mut body),
        };
        if coverage != expected {
            return Err(StoreError::damaged(&path, 0, "it describes other records"));
        }
        let rows: [u32; 4] = std::array::from_fn(|_| body.get_u32_le());
        let due_span = (Timestamp(body.get_u64_le()), Timestamp(body.get_u64_le()));
        Ok(Self { file, path, rows, due_span: (rows[3] > 0).then_some(due_span) })
    }

    pub fn probe(&self, queue: QueueId, reached: Reached<'_>, limit: usize) -> Result<Probe> {
        let table = self.runs();
        let first = table
            .partition_point(|run| run.queue < queue || run.queue == queue && !reached(run))?;
        let runs = table.rows_from(first, limit, |run| run.queue == queue)?;
        Ok(if !runs.is_empty() {
            Probe::Runs(runs)
        } else if table.row_before(first)?.is_some_and(|run| run.queue == queue) {
            Probe::Earlier
        } else {
            Probe::Absent
        })
    }

    /// Every run, in the order of queues and offsets.
    pub fn all_runs(&self) -> Result<Vec<RunEntry>> {
        self.runs().rows_from(0, usize::MAX, |_| true)
    }

    /// The position of a record at or shortly before `sequence`.
    pub fn waypoint(&self, sequence: Sequence) -> Result<u64> {
        let table = self.waypoints();
        let before = table.row_before(table.partition_point(|&(at, _)| at <= sequence)?)?;
        Ok(before.map_or(SegmentHeader::BYTES, |(_, position)| position.into()))
    }

    /// The positions, in order, of the records that have an id or a key with this hash.
    pub fn positions_of(&self, hash: u32) -> Result<Vec<u32>> {
        let table = self.hashes();
        let first = table.partition_point(|row| row.hash() < hash)?;
        let rows = table.rows_from(first, usize::MAX, |row| row.hash() == hash)?;
        Ok(rows.into_iter().map(HashRow::position).collect())
    }

    /// Up to `limit` delayed runs that reach past `from` and are due by `until`.
    pub fn due_runs(&self, from: DueKey, until: Timestamp, limit: usize) -> Result<Vec<DueRun>> {
        let table = self.delayed();
        let first = table.partition_point(|run| run.end <= from)?;
        table.rows_from(first, limit, |run| run.end.time <= until)
    }

    /// Tests every checksum.
    pub fn check(&self) -> Result<()> {
        self.runs().check()?;
        self.waypoints().check()?;
        self.hashes().check()?;
        self.delayed().check()
    }

    fn delayed(&self) -> Table<'_, DueRun> {
        Table::new(&*self.file, &self.path, self.hashes().end(), self.rows[3])
    }

    fn hashes(&self) -> Table<'_, HashRow> {
        Table::new(&*self.file, &self.path, self.waypoints().end(), self.rows[2])
    }

    fn runs(&self) -> Table<'_, RunEntry> {
        Table::new(&*self.file, &self.path, HEADER_BYTES as u64, self.rows[0])
    }

    fn waypoints(&self) -> Table<'_, (Sequence, u32)> {
        Table::new(&*self.file, &self.path, self.runs().end(), self.rows[1])
    }
}

impl Row for RunEntry {
    const BYTES: u64 = 44;

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.queue.topic.0);
        out.put_u32_le(self.queue.number);
        out.put_u32_le(self.count);
        out.put_u64_le(self.offset.0);
        out.put_u64_le(self.time.0);
        out.put_u32_le(self.position);
        out.put_u32_le(self.record_bytes);
        out.put_u32_le(self.bytes);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        Self {
            queue: QueueId { topic: TopicId(bytes.get_u64_le()), number: bytes.get_u32_le() },
            count: bytes.get_u32_le(),
            offset: QueueOffset(bytes.get_u64_le()),
            time: Timestamp(bytes.get_u64_le()),
            position: bytes.get_u32_le(),
            record_bytes: bytes.get_u32_le(),
            bytes: bytes.get_u32_le(),
        }
    }
}

impl Row for (Sequence, u32) {
    const BYTES: u64 = 12;

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.0.0);
        out.put_u32_le(self.1);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        (Sequence(bytes.get_u64_le()), bytes.get_u32_le())
    }
}

/// A hash above a position, as one number because there are very many to sort.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HashRow(u64);

impl HashRow {
    fn new(hash: u32, position: u32) -> Self {
        Self(u64::from(hash) << 32 | u64::from(position))
    }

    fn hash(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn position(self) -> u32 {
        self.0 as u32
    }
}

impl Row for HashRow {
    const BYTES: u64 = 8;

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.0);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        Self(bytes.get_u64_le())
    }
}
