//! The numbers that name things, each a type of its own so that they cannot be mixed up.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A topic. A name that is deleted and created again gets a new id.
    TopicId
}
number! {
    /// A consumer group. A name that is deleted and created again gets a new id.
    GroupId
}
number! {
    /// One master's term of office in a broker set. The first is 1.
    Epoch
}
number! {
    /// A place in a set's log. Each message takes one, and so does a record without messages.
    Sequence
}
number! {
    /// A message's place in its queue, from 0.
    QueueOffset
}
number! {
    /// Wall-clock time, in milliseconds since 1970.
    Timestamp
}
number! {
    /// A stored message's identity in its set: the same on every replica, and within 63 bits.
    Handle
}

/// A queue within one broker set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId {
    /// The topic that it belongs to.
    pub topic: TopicId,
    /// Its number among the topic's queues on this set, from 0.
    pub number: u32,
}

impl Sequence {
    /// The sequence number `count` later.
    pub fn plus(self, count: u32) -> Self {
        Self(self.0.saturating_add(count.into()))
    }
}

impl QueueOffset {
    /// The offset `count` messages later.
    pub fn plus(self, count: u32) -> Self {
        Self(self.0.saturating_add(count.into()))
    }
}

impl Handle {
    /// Leaves 50 bits for the sequence number: 35 years of a million messages a second.
    const EPOCH_BITS: u32 = 13;

    /// The handle of the message stored at `sequence` during `epoch`.
    ///
    /// A sequence number is given out again only after the log was cut, and then in a later epoch,
    /// so the epoch's low bits are enough to tell the two messages apart.
    pub fn new(sequence: Sequence, epoch: Epoch) -> Self {
        let epoch = epoch.0 & ((1 << Self::EPOCH_BITS) - 1);
        Self((sequence.0 << Self::EPOCH_BITS | epoch) & (u64::MAX >> 1))
    }

    /// Where the message is in the log.
    pub fn sequence(self) -> Sequence {
        Sequence(self.0 >> Self::EPOCH_BITS)
    }
}

impl Timestamp {
    /// The time `span` later.
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    /// The time `span` earlier, or 1970.
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(since.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        /// The end of the year 9999, which every platform and date formatter can hold.
        const LATEST_MS: u64 = 253_402_300_799_999;
        UNIX_EPOCH + Duration::from_millis(time.0.min(LATEST_MS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_follow_the_log_and_tell_epochs_apart() {
        let handle = |sequence, epoch| Handle::new(Sequence(sequence), Epoch(epoch));
        assert!(handle(7, 8191) < handle(8, 8192));
        assert_ne!(handle(7, 1), handle(7, 2));
        let last = handle((1 << 50) - 1, u64::MAX);
        assert_eq!(last.0, i64::MAX as u64);
        assert_eq!(last.sequence(), Sequence((1 << 50) - 1));
    }
}
