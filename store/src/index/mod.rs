//! Indexes: where in one segment a queue offset, a time, a sequence number, a due time, an id or a
//! key is.
//!
//! There is an index for each segment and none for each queue, so an idle queue costs nothing and
//! ten thousand busy ones are still one file. A segment that is still in use has a [`LiveIndex`] in
//! memory. Once it is sealed, synced and committed, one pass over it builds its [`IndexFile`].

mod due;
mod file;
mod live;
mod table;

use apogeemq_protocol::{QueueId, QueueOffset, Timestamp, TopicId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use due::DueKey;
pub(crate) use due::DueRun;
pub(crate) use file::{Coverage, Flaw, IndexFile};
pub(crate) use live::LiveIndex;

/// The earliest and the latest due time of a segment, if it has delayed messages.
pub(crate) type DueSpan = Option<(Timestamp, Timestamp)>;

/// For a segment whose due times are not known.
pub(crate) const ANY_DUE_TIME: DueSpan = Some((Timestamp(0), Timestamp(u64::MAX)));

/// One run of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RunEntry {
    pub queue: QueueId,
    pub offset: QueueOffset,
    pub count: u32,
    pub time: Timestamp,
    /// Where its record is in the segment.
    pub position: u32,
    pub record_bytes: u32,
    /// Its own part of that record, which may hold runs of other topics.
    pub bytes: u32,
}

impl RunEntry {
    pub fn end(&self) -> QueueOffset {
        self.offset.plus(self.count)
    }
}

/// Says whether a run is at or after the one sought. It must be false and then true along a queue.
pub(crate) type Reached<'a> = &'a dyn Fn(&RunEntry) -> bool;

/// What one segment holds of the part of a queue that is sought.
#[derive(Debug)]
pub(crate) enum Probe {
    /// Nothing of that queue.
    Absent,
    /// Only runs before the one sought.
    Earlier,
    /// The first runs that are at or after it; at least one.
    Runs(Vec<RunEntry>),
}

/// The hash under which a message id is indexed.
pub(crate) fn id_hash(topic: TopicId, stored_id: &[u8]) -> u32 {
    xxh3_64_with_seed(stored_id, topic.0 << 1) as u32
}

/// The hash under which a key is indexed.
pub(crate) fn key_hash(topic: TopicId, key: &str) -> u32 {
    xxh3_64_with_seed(key.as_bytes(), topic.0 << 1 | 1) as u32
}
