//! Records: what the log is made of.
//!
//! ```text
//! record     header  payload                      the payload is a producer's batch, or nothing
//! header     crc32c:u32  header bytes:u32  payload bytes:u32  payload crc:u32  previous crc:u32
//!            placements:u32  sequence:u64  epoch:u64  commit mark:u64  time:u64  placement…  note
//! placement  topic:u64  queue:u32  messages:u32  first offset:u64  due:u64       one for each run
//! ```
//!
//! The header has its own checksum, so stamping offsets touches no byte of the payload. Through the
//! previous header's checksum, each record vouches for the whole log before it.

use apogeemq_protocol::batch::{Batch, Run};
use apogeemq_protocol::checksum::crc32c;
use apogeemq_protocol::{Epoch, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use bytes::{Buf, BufMut, Bytes};

pub(crate) const FIXED_HEADER_BYTES: usize = 56;
const PAYLOAD_CHECKSUM_AT: usize = 12;
const PLACEMENT_BYTES: usize = 32;
/// Bounds what a damaged length can make a reader allocate.
const MAX_HEADER_BYTES: usize = 64 << 20;

/// The end of a log: what its next record must follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tip {
    /// The sequence number of the next record.
    pub next: Sequence,
    /// The epoch of the last record.
    pub epoch: Epoch,
    /// The header checksum of the last record.
    pub checksum: u32,
}

impl Tip {
    pub(crate) const BYTES: usize = 20;

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.next.0);
        out.put_u64_le(self.epoch.0);
        out.put_u32_le(self.checksum);
    }

    pub(crate) fn take(bytes: &mut Bytes) -> Self {
        Self {
            next: Sequence(bytes.get_u64_le()),
            epoch: Epoch(bytes.get_u64_le()),
            checksum: bytes.get_u32_le(),
        }
    }
}

/// Where one run of a record's batch goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The queue.
    pub queue: QueueId,
    /// The offset of the run's first message.
    pub offset: QueueOffset,
    /// The number of messages in the run.
    pub count: u32,
    /// When they are to be delivered, if they are delayed. The time zero is stored as none.
    pub due: Option<Timestamp>,
}

impl Placement {
    /// The offset after the run's last message.
    pub fn end(&self) -> QueueOffset {
        self.offset.plus(self.count)
    }
}

/// A record that has no place in the log yet.
#[derive(Debug, Default)]
pub struct Draft {
    /// The epoch of the master that writes it.
    pub epoch: Epoch,
    /// Every record before this sequence number is known to be committed.
    pub commit_mark: Sequence,
    /// The master's time.
    pub time: Timestamp,
    /// The messages, if any.
    pub batch: Option<Batch>,
    /// One for each run of the batch.
    pub placements: Vec<Placement>,
    /// What else the record does. The store does not read it.
    pub note: Vec<u8>,
}

/// One entry of the log, which is stored whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    header: Bytes,
    batch: Option<Batch>,
    placements: Vec<Placement>,
    previous_checksum: u32,
    sequence: Sequence,
    commit_mark: Sequence,
    time: Timestamp,
    tip: Tip,
}

impl Record {
    /// Makes `draft` the record that follows `previous`.
    ///
    /// # Panics
    /// If the placements do not match the runs, or the epoch goes back.
    pub fn new(previous: Tip, draft: Draft) -> Self {
        let Draft { epoch, commit_mark, time, batch, mut placements, note } = draft;
        assert!(places_every_run(&placements, batch.as_ref()) && epoch >= previous.epoch);
        let header_bytes = FIXED_HEADER_BYTES + PLACEMENT_BYTES * placements.len() + note.len();
        assert!(header_bytes <= MAX_HEADER_BYTES, "a note of {} bytes", note.len());

        let mut header = Vec::with_capacity(header_bytes);
        header.put_u32_le(0);
        header.put_u32_le(header_bytes as u32);
        header.put_u32_le(batch.as_ref().map_or(0, |batch| batch.bytes().len() as u32));
        header.put_u32_le(batch.as_ref().map_or(0, Batch::checksum));
        header.put_u32_le(previous.checksum);
        header.put_u32_le(placements.len() as u32);
        [previous.next.0, epoch.0, commit_mark.0, time.0]
            .into_iter()
            .for_each(|number| header.put_u64_le(number));
        for placement in &mut placements {
            header.put_u64_le(placement.queue.topic.0);
            header.put_u32_le(placement.queue.number);
            header.put_u32_le(placement.count);
            header.put_u64_le(placement.offset.0);
            placement.due = placement.due.filter(|due| due.0 != 0);
            header.put_u64_le(placement.due.unwrap_or_default().0);
        }
        header.put_slice(&note);
        let checksum = crc32c(&header[4..]);
        header[..4].copy_from_slice(&checksum.to_le_bytes());

        let (sequence, previous_checksum) = (previous.next, previous.checksum);
        let tip = Tip { next: sequence.plus(span(&placements)), epoch, checksum };
        Self {
            header: header.into(),
            batch,
            placements,
            previous_checksum,
            sequence,
            commit_mark,
            time,
            tip,
        }
    }

    /// How many bytes must be at hand to get further with the record that `bytes` begin with. When
    /// that many are, it is the record's size. The payload's length is believed only once the
    /// header has passed its checksum.
    pub(crate) fn bytes_needed(bytes: &[u8]) -> Result<usize, &'static str> {
        let Some(mut fixed) = bytes.get(..FIXED_HEADER_BYTES) else {
            return Ok(FIXED_HEADER_BYTES);
        };
        let (checksum, header_bytes) = (fixed.get_u32_le(), fixed.get_u32_le() as usize);
        if !(FIXED_HEADER_BYTES..=MAX_HEADER_BYTES).contains(&header_bytes) {
            return Err("no record begins here");
        }
        match bytes.get(4..header_bytes) {
            None => Ok(header_bytes),
            Some(covered) if crc32c(covered) == checksum => {
                Ok(header_bytes + fixed.get_u32_le() as usize)
            }
            Some(_) => Err("a record's header fails its checksum"),
        }
    }

    /// Takes a record off the front of `bytes`, checking both its checksums.
    pub fn take(bytes: &mut Bytes) -> Result<Self, &'static str> {
        let (record, size) = Self::peek_header(bytes)?;
        let payload = (size > record.header.len())
            .then(|| Batch::parse(bytes.slice(record.header.len()..size)));
        let batch = payload.transpose().map_err(|_| "a record's messages fail their checksum")?;
        let payload_checksum = (&record.header[PAYLOAD_CHECKSUM_AT..]).get_u32_le();
        if batch.as_ref().map_or(0, Batch::checksum) != payload_checksum
            || !places_every_run(&record.placements, batch.as_ref())
        {
            return Err("a record's messages do not belong to its header");
        }
        bytes.advance(size);
        Ok(Self { batch, ..record })
    }

    /// The record that `bytes` begin with, but without its messages, and its whole size.
    pub(crate) fn peek_header(bytes: &Bytes) -> Result<(Self, usize), &'static str> {
        let size = Self::bytes_needed(bytes)?;
        if size > bytes.len() {
            return Err("a record is cut short");
        }
        let mut fields = &bytes[..];
        let [checksum, header_bytes, _, _, previous_checksum, runs] =
            std::array::from_fn(|_| fields.get_u32_le());
        let [sequence, epoch, commit_mark, time] = std::array::from_fn(|_| fields.get_u64_le());
        let header_bytes = header_bytes as usize;
        if runs as usize > (header_bytes - FIXED_HEADER_BYTES) / PLACEMENT_BYTES {
            return Err("a record's placements overrun its header");
        }
        let placements: Vec<_> = (0..runs)
            .map(|_| Placement {
                queue: QueueId { topic: TopicId(fields.get_u64_le()), number: fields.get_u32_le() },
                count: fields.get_u32_le(),
                offset: QueueOffset(fields.get_u64_le()),
                due: Some(Timestamp(fields.get_u64_le())).filter(|due| due.0 != 0),
            })
            .collect();
        let (sequence, commit_mark, time) =
            (Sequence(sequence), Sequence(commit_mark), Timestamp(time));
        let tip = Tip { next: sequence.plus(span(&placements)), epoch: Epoch(epoch), checksum };
        let (header, batch) = (bytes.slice(..header_bytes), None);
        Ok((
            Self { header, batch, placements, previous_checksum, sequence, commit_mark, time, tip },
            size,
        ))
    }

    /// Whether this is the record that comes next after `tip`.
    pub fn follows(&self, tip: Tip) -> bool {
        self.sequence == tip.next
            && self.previous_checksum == tip.checksum
            && self.epoch() >= tip.epoch
    }

    /// The end of a log whose last record this is.
    pub fn tip(&self) -> Tip {
        self.tip
    }

    /// Its sequence number, which is that of its first message.
    pub fn sequence(&self) -> Sequence {
        self.sequence
    }

    /// The epoch in which it was written.
    pub fn epoch(&self) -> Epoch {
        self.tip.epoch
    }

    /// Every record before this sequence number was committed when this one was written.
    pub fn commit_mark(&self) -> Sequence {
        self.commit_mark
    }

    /// When the master wrote it.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// Where its runs go.
    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }

    /// Each run, with its placement and the sequence number of its first message.
    pub fn runs(&self) -> impl Iterator<Item = (&Run, Placement, Sequence)> {
        let runs = self.batch.iter().flat_map(Batch::runs).zip(&self.placements);
        runs.scan(self.sequence, |next, (run, placement)| {
            Some((run, *placement, std::mem::replace(next, next.plus(run.count()))))
        })
    }

    /// The broker's note.
    pub fn note(&self) -> &[u8] {
        &self.header[FIXED_HEADER_BYTES + PLACEMENT_BYTES * self.placements.len()..]
    }

    /// The header and the payload, which end to end are the encoded record.
    pub fn parts(&self) -> impl Iterator<Item = &Bytes> {
        std::iter::once(&self.header).chain(self.batch.as_ref().map(Batch::bytes))
    }

    /// The encoded size.
    pub fn size(&self) -> usize {
        self.parts().map(Bytes::len).sum()
    }
}

/// How many sequence numbers a record takes.
fn span(placements: &[Placement]) -> u32 {
    placements.iter().map(|placement| placement.count).fold(0, u32::saturating_add).max(1)
}

fn places_every_run(placements: &[Placement], batch: Option<&Batch>) -> bool {
    placements
        .iter()
        .map(|placement| placement.count)
        .eq(batch.into_iter().flat_map(Batch::runs).map(Run::count))
}
