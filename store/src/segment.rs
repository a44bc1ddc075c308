//! Segment files: a header, records, and perhaps zeros where space was allocated ahead.

use std::path::{Path, PathBuf};

use apogeemq_protocol::{Sequence, Timestamp};
use bytes::{Buf, BufMut, Bytes};

use crate::error::{During, Result, StoreError};
use crate::fs::Readable;
use crate::record::{Record, Tip};
use crate::stamp::{self, Stamp};

const STAMP: Stamp = Stamp(b"APMQ-LOG");
const BODY_BYTES: usize = 24 + Tip::BYTES;

/// What a segment says about itself and the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SegmentHeader {
    /// Drawn when the store was created, and so tells its files from another's.
    pub store_id: u64,
    /// What its first record follows.
    pub start: Tip,
    /// The name of the previous segment, by which a missing file is noticed.
    pub previous: Sequence,
    /// The latest time in the previous segment, which retention can so know without reading it.
    pub previous_newest: Timestamp,
}

impl SegmentHeader {
    /// Where the first record begins.
    pub const BYTES: u64 = (stamp::PREFIX_BYTES + BODY_BYTES) as u64;

    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(BODY_BYTES);
        body.put_u64_le(self.store_id);
        self.start.put(&mut body);
        body.put_u64_le(self.previous.0);
        body.put_u64_le(self.previous_newest.0);
        STAMP.wrap(&body)
    }

    pub fn read(file: &dyn Readable, path: &Path) -> Result<Self> {
        // More than this version's header, so that a longer one from a newer version can be checked.
        let mut body = STAMP.unwrap(file.read(0, 4096).during("read", path)?, BODY_BYTES, path)?;
        Ok(Self {
            store_id: body.get_u64_le(),
            start: Tip::take(&mut body),
            previous: Sequence(body.get_u64_le()),
            previous_newest: Timestamp(body.get_u64_le()),
        })
    }
}

/// Reads a segment's records one after another.
pub(crate) struct Scanner<'a> {
    file: &'a dyn Readable,
    path: PathBuf,
    position: u64,
    /// The bytes from `position` on that have been read already.
    window: Bytes,
    read_ahead_bytes: usize,
    /// What the next record must follow, once that is known.
    tip: Option<Tip>,
    has_gaps: bool,
}

impl<'a> Scanner<'a> {
    const READ_AHEAD_BYTES: usize = 1 << 20;

    /// Scans from the first record, which must follow `start`.
    pub fn from_start(file: &'a dyn Readable, path: PathBuf, start: Tip) -> Self {
        Self {
            tip: Some(start),
            ..Self::at(file, path, SegmentHeader::BYTES, Self::READ_AHEAD_BYTES)
        }
    }

    /// Scans from the record at `position`, reading at least `read_ahead_bytes` at a time.
    pub fn at(
        file: &'a dyn Readable,
        path: PathBuf,
        position: u64,
        read_ahead_bytes: usize,
    ) -> Self {
        Self {
            file,
            path,
            position,
            window: Bytes::new(),
            read_ahead_bytes,
            tip: None,
            has_gaps: false,
        }
    }

    /// Says whether a record may skip sequence numbers, as in a compacted file.
    pub fn with_gaps(self, has_gaps: bool) -> Self {
        Self { has_gaps, ..self }
    }

    /// Where the next record begins.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next record. Where there is none, as at the end, the answer is [`StoreError::Damaged`].
    pub fn next_record(&mut self) -> Result<Record> {
        let damaged = |fault| StoreError::damaged(&self.path, self.position, fault);
        loop {
            let needed = Record::bytes_needed(&self.window).map_err(damaged)?;
            if needed <= self.window.len() {
                break;
            }
            let length = needed.max(self.read_ahead_bytes);
            self.window = self.file.read(self.position, length).during("read", &self.path)?;
            if self.window.len() < needed {
                return Err(damaged("the file ends before its last record does"));
            }
        }
        let record = Record::take(&mut self.window).map_err(damaged)?;
        if self.tip.is_some_and(|tip| !self.continues(tip, &record)) {
            return Err(damaged("a record does not follow the one before it"));
        }
        self.tip = Some(record.tip());
        self.position += record.size() as u64;
        Ok(record)
    }

    /// After damage, steps over a record whose header is whole, and returns that header and the
    /// record's size.
    pub fn skip_messages(&mut self) -> Option<(Record, usize)> {
        let (header, size) = Record::peek_header(&self.window).ok()?;
        self.tip =
            Some(self.tip.filter(|&tip| self.continues(tip, &header)).map(|_| header.tip())?);
        self.window.advance(size);
        self.position += size as u64;
        Some((header, size))
    }

    /// The next record and its position, or `None` once the scan has reached `end`.
    pub fn next_before(&mut self, end: Sequence) -> Result<Option<(u64, Record)>> {
        if self.tip.is_some_and(|tip| tip.next >= end) {
            return Ok(None);
        }
        Ok(Some((self.position, self.next_record()?)))
    }

    fn continues(&self, tip: Tip, record: &Record) -> bool {
        let next = if self.has_gaps { tip.next.max(record.sequence()) } else { tip.next };
        record.follows(Tip { next, ..tip })
    }

    /// Whether only zeros follow the records read so far.
    pub fn rest_is_blank(&self) -> Result<bool> {
        static ZEROS: [u8; 4096] = [0; 4096];
        let mut position = self.position;
        loop {
            let bytes =
                self.file.read(position, Self::READ_AHEAD_BYTES).during("read", &self.path)?;
            if bytes.is_empty() || bytes.chunks(ZEROS.len()).any(|it| !ZEROS.starts_with(it)) {
                return Ok(bytes.is_empty());
            }
            position += bytes.len() as u64;
        }
    }
}
