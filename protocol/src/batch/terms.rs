//! What a message asks of the broker: its priority, its lifetime, and whether it is persistent.

use std::time::Duration;

use super::varint;
use crate::Timestamp;

const NON_PERSISTENT: u8 = 1;
const ABSOLUTE: u8 = 2;

/// What a message asks of the broker. One with the defaults has no field for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Up to [`Self::MAX_PRIORITY`]. Higher ones are delivered first.
    pub priority: u8,
    /// Whether its send waits for the disk and the slaves as its set's modes say.
    pub persistent: bool,
    /// When it expires, if it does by itself.
    pub lifetime: Option<Lifetime>,
}

/// When a message expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// This long after it has joined its queue, rounded up to whole milliseconds.
    For(Duration),
    /// At this time. Retries have this form, since a copy must not live longer than its original.
    Until(Timestamp),
}

impl Default for Terms {
    fn default() -> Self {
        Self { priority: Self::DEFAULT_PRIORITY, persistent: true, lifetime: None }
    }
}

impl Terms {
    /// The priority of a message that states none.
    pub const DEFAULT_PRIORITY: u8 = 4;
    /// The highest priority. The lowest is zero.
    pub const MAX_PRIORITY: u8 = 9;
    /// The most that they add to an entry.
    pub const MAX_BYTES: usize = 14;

    /// The last time at which a message may be delivered that joined its queue at `stored_at`, in
    /// a topic whose own time to live is `topic_ttl_ms`, or zero.
    pub fn expiry(&self, stored_at: Timestamp, topic_ttl_ms: u64) -> Option<Timestamp> {
        let own = self.lifetime.map(|lifetime| match lifetime {
            Lifetime::For(span) => stored_at.plus(span),
            Lifetime::Until(time) => time,
        });
        let topics =
            (topic_ttl_ms > 0).then(|| Timestamp(stored_at.0.saturating_add(topic_ttl_ms)));
        own.into_iter().chain(topics).min()
    }

    pub(super) fn size(&self) -> usize {
        2 + varint::size(self.milliseconds())
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        let absolute = if let Some(Lifetime::Until(_)) = self.lifetime { ABSOLUTE } else { 0 };
        out.extend([self.priority, absolute | if self.persistent { 0 } else { NON_PERSISTENT }]);
        varint::put(out, self.milliseconds());
    }

    pub(super) fn parse(value: &[u8]) -> Option<Self> {
        let (&[priority, flags], mut rest) = value.split_first_chunk()?;
        let ms = varint::take(&mut rest)?;
        let lifetime = match flags & ABSOLUTE {
            0 => Lifetime::For(Duration::from_millis(ms)),
            _ => Lifetime::Until(Timestamp(ms)),
        };
        let is_known = priority <= Self::MAX_PRIORITY && flags & !(NON_PERSISTENT | ABSOLUTE) == 0;
        (is_known && rest.is_empty()).then_some(Self {
            priority,
            persistent: flags & NON_PERSISTENT == 0,
            lifetime: (ms > 0).then_some(lifetime),
        })
    }

    /// Zero means none, so any lifetime counts as at least a millisecond.
    fn milliseconds(&self) -> u64 {
        let ms = self.lifetime.map(|lifetime| match lifetime {
            Lifetime::For(span) => span.as_nanos().div_ceil(1_000_000),
            Lifetime::Until(time) => time.0.into(),
        });
        ms.map_or(0, |ms| ms.clamp(1, i64::MAX as u128) as u64)
    }
}
