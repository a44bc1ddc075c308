//! From a native `Transact` to the core's.

use std::collections::BTreeSet;

use apogeemq_protocol::limits::{MAX_CONSUMERS_PER_TRANSACT, MessageLimits};
use apogeemq_protocol::wire::{self, Refusal, RefusalCode};
use apogeemq_protocol::{Epoch, GroupId, TopicId};
use bytes::Bytes;

use super::fields::{check_ranges, checked_batch, numbering_of, offsets, target};
use crate::core::{Acks, Transact};

pub(super) fn translate(
    wire::Transact { targets, acks, numbering, withdraw }: wire::Transact,
    attachment: Bytes,
    limits: &MessageLimits,
) -> Result<Transact, Refusal> {
    let invalid = |reason| Refusal::new(RefusalCode::Invalid, reason);
    let numbering = numbering_of(&numbering.unwrap_or_default())?;
    if acks.len() > MAX_CONSUMERS_PER_TRANSACT {
        let (count, limit) = (acks.len(), MAX_CONSUMERS_PER_TRANSACT);
        let reason =
            format!("the transaction has acks of {count} consumers but the limit is {limit}");
        return Err(Refusal::new(RefusalCode::OverLimit, reason));
    }
    check_ranges(acks.iter().map(|acks| acks.ranges.len()).sum())?;
    let consumers: BTreeSet<_> = acks.iter().map(|acks| acks.consumer_id).collect();
    if consumers.len() < acks.len() || acks.iter().any(|acks| acks.ranges.is_empty()) {
        return Err(invalid("a transaction names each consumer once, with at least one range"));
    }
    if targets.is_empty() && acks.is_empty() {
        return Err(invalid("the transaction has neither sends nor acks"));
    }
    if targets.iter().any(|target| target.half) {
        return Err(invalid("a transacted session cannot send half messages"));
    }
    let batch = if withdraw || targets.is_empty() && attachment.is_empty() {
        None
    } else {
        Some(checked_batch(attachment, limits)?)
    };
    let acks = acks.into_iter().map(|acks| Acks {
        consumer: acks.consumer_id,
        group: GroupId(acks.group_id),
        topic: TopicId(acks.topic_id),
        epoch: Epoch(acks.epoch),
        generation: acks.generation,
        offsets: offsets(acks.ranges),
    });
    let targets = targets.iter().map(target).collect();
    Ok(Transact { targets, batch, acks: acks.collect(), numbering, withdraw })
}
