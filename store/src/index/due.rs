//! Delayed runs, in the order in which they fall due.

use apogeemq_protocol::batch::{Batch, Run};
use apogeemq_protocol::{Epoch, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use bytes::{Buf, BufMut};

use super::table::Row;
use crate::record::Record;

/// One message's place in due order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DueKey {
    /// When it is due.
    pub time: Timestamp,
    /// Its queue.
    pub queue: QueueId,
    /// Its offset.
    pub offset: QueueOffset,
}

/// A delayed run, with all that it takes to read it without the rest of its record. A record may
/// hold thousands of runs that are each due at another time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DueRun {
    /// Just past its last message, so that the first row above a key is the one that may hold it.
    pub end: DueKey,
    pub count: u32,
    pub sequence: Sequence,
    pub epoch: Epoch,
    pub stored: Timestamp,
    /// Where the run is in the file. If its record was damaged, where that is.
    pub position: u32,
    /// Zero if its record was damaged.
    pub bytes: u32,
    /// What goes before those bytes to make a batch of them. It has their checksum.
    pub batch_prefix: [u8; 8],
}

impl DueRun {
    /// Those of the record at `position`, which lacks its messages if they are damaged.
    pub fn all_in(record: &Record, position: u32) -> Vec<Self> {
        if record.placements().iter().all(|placement| placement.due.is_none()) {
            return Vec::new();
        }
        let alone: Vec<_> = record.runs().map(|(run, ..)| as_a_batch(run)).collect();
        // The runs are the last bytes of the record.
        let run_bytes: u32 = alone.iter().map(|&(_, bytes)| bytes).sum();
        let mut next = position + record.size() as u32 - run_bytes;
        let (mut sequence, mut runs) = (record.sequence(), Vec::new());
        for (number, placement) in record.placements().iter().enumerate() {
            let (batch_prefix, bytes) = alone.get(number).copied().unwrap_or_default();
            runs.extend(placement.due.map(|time| Self {
                end: DueKey { time, queue: placement.queue, offset: placement.end() },
                count: placement.count,
                sequence,
                epoch: record.epoch(),
                stored: record.time(),
                position: if bytes == 0 { position } else { next },
                bytes,
                batch_prefix,
            }));
            (next, sequence) = (next + bytes, sequence.plus(placement.count));
        }
        runs
    }

    /// Sorts after every run that ends by `key`, and before the others.
    pub fn bound(key: DueKey) -> Self {
        Self {
            end: key,
            count: u32::MAX,
            sequence: Sequence(u64::MAX),
            epoch: Epoch(0),
            stored: Timestamp(0),
            position: 0,
            bytes: 0,
            batch_prefix: [0; 8],
        }
    }

    pub fn first(&self) -> DueKey {
        let offset = QueueOffset(self.end.offset.0.saturating_sub(self.count.into()));
        DueKey { offset, ..self.end }
    }
}

/// The prefix of a batch of just this run, and the size of the rest.
fn as_a_batch(run: &Run) -> ([u8; 8], u32) {
    let pieces = Batch::encode(std::iter::once(run));
    let prefix = pieces[0][..].try_into().expect("a batch's first piece is its prefix");
    (prefix, pieces[1..].iter().map(|piece| piece.len() as u32).sum())
}

impl Row for DueRun {
    const BYTES: u64 = 72;

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.end.time.0);
        out.put_u64_le(self.end.queue.topic.0);
        out.put_u32_le(self.end.queue.number);
        out.put_u64_le(self.end.offset.0);
        out.put_u32_le(self.count);
        out.put_u64_le(self.sequence.0);
        out.put_u64_le(self.epoch.0);
        out.put_u64_le(self.stored.0);
        out.put_u32_le(self.position);
        out.put_u32_le(self.bytes);
        out.put_slice(&self.batch_prefix);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        Self {
            end: DueKey {
                time: Timestamp(bytes.get_u64_le()),
                queue: QueueId { topic: TopicId(bytes.get_u64_le()), number: bytes.get_u32_le() },
                offset: QueueOffset(bytes.get_u64_le()),
            },
            count: bytes.get_u32_le(),
            sequence: Sequence(bytes.get_u64_le()),
            epoch: Epoch(bytes.get_u64_le()),
            stored: Timestamp(bytes.get_u64_le()),
            position: bytes.get_u32_le(),
            bytes: bytes.get_u32_le(),
            batch_prefix: bytes.get_u64_le().to_le_bytes(),
        }
    }
}
