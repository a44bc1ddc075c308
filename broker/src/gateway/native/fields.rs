//! Checking and translating the fields that several kinds of request have.
//!
//! Batches are checked here, in their connection's task, so that the core can trust them.

use std::time::Duration;

use apogeemq_protocol::batch::{Batch, BatchError};
use apogeemq_protocol::limits::{MAX_RANGES_PER_SETTLE, MessageLimits};
use apogeemq_protocol::wire::{self, Refusal, RefusalCode, target};
use apogeemq_protocol::{QueueId, Timestamp, TopicId};
use bytes::Bytes;

use crate::core::{Delay, Offsets, Target};
use crate::state::Numbering;

pub(super) fn target(target: &wire::Target) -> Target {
    let delay = target.delay.map(|delay| match delay {
        target::Delay::DelayMs(ms) => Delay::For(Duration::from_millis(ms)),
        target::Delay::DeliverAtMs(ms) => Delay::Until(Timestamp(ms)),
        target::Delay::DelayLevel(level) => Delay::Level(level),
    });
    Target {
        queue: QueueId { topic: TopicId(target.topic_id), number: target.queue },
        delay,
        half: target.half,
    }
}

pub(super) fn check_ranges(ranges: usize) -> Result<(), Refusal> {
    if ranges > MAX_RANGES_PER_SETTLE {
        let reason =
            format!("the request names {ranges} ranges but the limit is {MAX_RANGES_PER_SETTLE}");
        return Err(Refusal::new(RefusalCode::OverLimit, reason));
    }
    Ok(())
}

pub(super) fn numbering_of(numbering: &wire::Numbering) -> Result<Numbering, Refusal> {
    let &wire::Numbering { ref producer, first, settled_below } = numbering;
    match producer[..].try_into() {
        Ok(producer) if settled_below <= first && first < 1 << 63 => {
            Ok(Numbering { producer, first, settled_below })
        }
        _ => Err(Refusal::new(
            RefusalCode::Invalid,
            "a numbering needs a producer of 16 bytes, and `settled_below` <= `first` < 2^63",
        )),
    }
}

pub(super) fn offsets(ranges: Vec<wire::OffsetRange>) -> Vec<Offsets> {
    ranges.into_iter().map(|range| (range.queue, range.start..range.end)).collect()
}

pub(super) fn checked_batch(attachment: Bytes, limits: &MessageLimits) -> Result<Batch, Refusal> {
    let batch = Batch::parse(attachment).map_err(bad_batch)?;
    batch.check_messages(limits).map_err(bad_batch)?;
    Ok(batch)
}

fn bad_batch(error: BatchError) -> Refusal {
    let code = match error {
        BatchError::TooLarge(_) => RefusalCode::OverLimit,
        BatchError::Unsupported(..) => RefusalCode::Unsupported,
        _ => RefusalCode::Invalid,
    };
    Refusal::new(code, error)
}
