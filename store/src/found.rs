//! Messages together with their places.

use std::ops::Range;

use apogeemq_protocol::batch::Run;
use apogeemq_protocol::{Epoch, QueueId, QueueOffset, Sequence, Timestamp};

use crate::record::Record;

/// Consecutive messages of a queue, and where they are stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// The messages.
    pub run: Run,
    /// Their queue.
    pub queue: QueueId,
    /// The offset of the first.
    pub offset: QueueOffset,
    /// The sequence number of the first.
    pub sequence: Sequence,
    /// The epoch of their record.
    pub epoch: Epoch,
    /// The time of their record.
    pub time: Timestamp,
    /// When they are to be delivered, if they are delayed.
    pub due: Option<Timestamp>,
}

impl Found {
    /// The runs of a record.
    pub fn all_in(record: &Record) -> impl Iterator<Item = Self> {
        record.runs().map(|(run, placement, sequence)| Self {
            run: run.clone(),
            queue: placement.queue,
            offset: placement.offset,
            sequence,
            epoch: record.epoch(),
            time: record.time(),
            due: placement.due,
        })
    }

    /// The offset after the last message.
    pub fn end(&self) -> QueueOffset {
        self.offset.plus(self.run.count())
    }

    /// Narrows it as [`Run::slice`] does.
    pub fn slice(&self, skip: u32, max_messages: u32, max_bytes: usize) -> Option<Self> {
        Some(self.part(skip, self.run.slice(skip, max_messages, max_bytes)?))
    }

    /// What follows `front`, which must be some but not all of its first messages.
    pub fn after(&self, front: &Self) -> Self {
        self.part(front.run.count(), self.run.after(&front.run))
    }

    /// The parts at `offsets`, which must be in order and within it. It is walked only once.
    pub(crate) fn stretches(
        self,
        offsets: impl Iterator<Item = Range<u64>>,
    ) -> impl Iterator<Item = Self> {
        let mut rest = Some(self);
        offsets.map_while(move |offsets| {
            let mut whole = rest.take()?;
            if offsets.start > whole.offset.0 {
                let front = whole.slice(0, (offsets.start - whole.offset.0) as u32, usize::MAX)?;
                whole = (front.end() < whole.end()).then(|| whole.after(&front))?;
            }
            let part = whole.slice(0, (offsets.end - offsets.start) as u32, usize::MAX)?;
            rest = (part.end() < whole.end()).then(|| whole.after(&part));
            Some(part)
        })
    }

    /// A copy, so that one small message does not keep its whole record in memory.
    pub fn detached(&self) -> Self {
        self.part(0, self.run.to_owned_run())
    }

    pub(crate) fn part(&self, skip: u32, run: Run) -> Self {
        Self { run, offset: self.offset.plus(skip), sequence: self.sequence.plus(skip), ..*self }
    }
}
