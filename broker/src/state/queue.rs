//! The bounds of one queue.

use std::ops::Range;

use apogeemq_protocol::{Epoch, QueueOffset};

/// A position from further back is checked against the oldest epoch that is remembered.
const REMEMBERED_EPOCHS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Queue {
    /// The oldest offset that retention has left.
    pub start: QueueOffset,
    /// The offset after the newest committed message.
    pub end: QueueOffset,
    /// No message outside these offsets has a lifetime of its own.
    pub mortal: Range<u64>,
    /// The latest epochs that stored something here, each with its first offset.
    pub(super) epochs: Vec<(Epoch, QueueOffset)>,
}

impl Queue {
    pub(super) const UNUSED: Self =
        Self { start: QueueOffset(0), end: QueueOffset(0), mortal: 0..0, epochs: Vec::new() };

    pub(super) fn extend(&mut self, epoch: Epoch, count: u32) {
        if self.epochs.last().is_none_or(|&(latest, _)| latest != epoch) {
            self.epochs.drain(..self.epochs.len().saturating_sub(REMEMBERED_EPOCHS - 1));
            self.epochs.push((epoch, self.end));
        }
        self.end = self.end.plus(count);
    }

    /// Up to where the queue still holds the messages that a client could see during `epoch`.
    ///
    /// If it saw more, those were lost with an unsynced tail, and their offsets now name other
    /// messages, which its acks must not hit and its cursor must not skip.
    pub fn end_as_of(&self, epoch: Epoch) -> QueueOffset {
        self.epochs.iter().find(|&&(later, _)| later > epoch).map_or(self.end, |&(_, first)| first)
    }
}
