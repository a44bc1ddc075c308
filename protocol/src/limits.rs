//! How large and how many things may be.

use std::time::Duration;

/// The default limit on a frame that a broker reads.
pub const DEFAULT_MAX_FRAME_BYTES: usize = 16 << 20;
/// No setting allows a larger frame, and no client reads one.
pub const FRAME_CEILING_BYTES: usize = 256 << 20;
/// The limit on the protobuf header of a request, which takes more memory decoded than encoded.
pub const MAX_REQUEST_HEADER_BYTES: usize = 256 << 10;
/// The limit on the runs of one batch.
pub const MAX_RUNS_PER_BATCH: usize = 4096;
/// The limit on the offset ranges of one `Settle`.
pub const MAX_RANGES_PER_SETTLE: usize = 4096;
/// The limit on the consumers whose acks one `Transact` holds.
pub const MAX_CONSUMERS_PER_TRANSACT: usize = 256;
/// The limit on the queues that a topic has on one broker set.
pub const MAX_QUEUES_PER_SET: u32 = 1024;
/// The queues that a topic gets on each broker set unless something else is asked for.
pub const DEFAULT_QUEUES: u32 = 8;
/// The limit on the messages that one consumer may hold from one broker set.
pub const MAX_CREDIT_MESSAGES: u32 = 65_536;

/// How far ahead a message or a retry may be due.
pub const MAX_DELAY: Duration = Duration::from_secs(366 * 24 * 3600);
/// The limit on the delay levels of a set, and on the steps of a group's retry schedule.
pub const MAX_DELAY_STEPS: usize = 64;
/// The limit on a topic's time to live and on its retention time.
pub const MAX_TOPIC_SPAN: Duration = Duration::from_secs(3660 * 24 * 3600);
/// The limit on a topic's retention size.
pub const MAX_RETENTION_BYTES: u64 = 1 << 60;
/// The limit on the reports of one `ReportUsage`.
pub const MAX_USAGE_REPORTS: usize = 64;
/// The shortest consume time-out.
pub const MIN_LEASE: Duration = Duration::from_millis(100);
/// The longest consume time-out, and the longest extension of a lease.
pub const MAX_LEASE: Duration = Duration::from_secs(24 * 3600);
/// The limit on the name of a group's member.
pub const MAX_MEMBER_BYTES: usize = 255;
/// How much of the reason for a failure is kept.
pub const MAX_REASON_BYTES: usize = 1024;
/// The limit on the dead letters that one request replays.
pub const MAX_REPLAYED_MESSAGES: u64 = 4096;
/// The limit on the messages of one `SendBack`.
pub const MAX_SENT_BACK_MESSAGES: usize = 2048;

/// How large one message may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageLimits {
    /// The body, before compression.
    pub max_body_bytes: usize,
    /// The tag, keys, order key and property names and values together.
    pub max_attribute_bytes: usize,
}

/// A message that is over a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TooLarge {
    /// Its body is.
    #[error(
        "the body is {size} bytes but the limit is {limit}; split it or raise the broker's `max_body_size`"
    )]
    #[non_exhaustive]
    Body {
        /// Its size in bytes.
        size: usize,
        /// The limit in bytes.
        limit: usize,
    },
    /// Its tag, keys and properties are.
    #[error(
        "the tag, keys and properties are {size} bytes but the limit is {limit}; \
         move data into the body or raise the broker's `max_attribute_size`"
    )]
    #[non_exhaustive]
    Attributes {
        /// Their size in bytes.
        size: usize,
        /// The limit in bytes.
        limit: usize,
    },
}

impl Default for MessageLimits {
    fn default() -> Self {
        Self { max_body_bytes: 4 << 20, max_attribute_bytes: 32 << 10 }
    }
}

impl MessageLimits {
    /// Checks the two sizes of a message.
    pub fn check(&self, body_bytes: usize, attribute_bytes: usize) -> Result<(), TooLarge> {
        if body_bytes > self.max_body_bytes {
            return Err(TooLarge::Body { size: body_bytes, limit: self.max_body_bytes });
        }
        if attribute_bytes > self.max_attribute_bytes {
            return Err(TooLarge::Attributes {
                size: attribute_bytes,
                limit: self.max_attribute_bytes,
            });
        }
        Ok(())
    }

    /// The smallest frame limit under which every allowed message can be sent.
    pub fn frame_bytes_needed(&self) -> usize {
        // At worst each attribute byte is a property name of its own, with three bytes around it.
        self.max_body_bytes
            .saturating_add(self.max_attribute_bytes.saturating_mul(4))
            .saturating_add(4096)
    }
}
