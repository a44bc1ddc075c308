//! The acks of a transaction. Unlike others, they count only if their consumer holds every message.

use std::collections::BTreeMap;

use apogeemq_protocol::Epoch;
use rangemap::RangeSet;

use super::table::LeaseTable;
use super::{FeedKey, Leases, ranges};
use crate::core::{Acks, Cause, ConsumerId, Offsets, Refused, SessionId};
use crate::state::{State, is_temporary, stored};

/// Acks that nothing can refuse any more, for as long as the leases do not change.
pub(in crate::core) struct Held {
    key: FeedKey,
    /// Each queue's are rising, and none is empty.
    offsets: Vec<Offsets>,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    /// Whether these finish messages that would keep the set from being removed.
    pub fn is_backlog(&self) -> bool {
        !self.is_empty() && !is_temporary(self.key.group)
    }
}

impl Leases {
    pub fn check_held(
        &self,
        state: &State,
        epoch: Epoch,
        session: SessionId,
        acks: &Acks,
    ) -> Result<Held, Refused> {
        let holder = ConsumerId(session, acks.consumer);
        let group = self.group_of(acks.group, holder).ok();
        let is_as_delivered = |key: &&FeedKey| {
            let generation = state.subscription(key.group, key.topic).map(|it| it.generation());
            (Some(key.group), key.topic, epoch, generation)
                == (group, acks.topic, acks.epoch, Some(acks.generation))
        };
        let key = self.consumers.get(&holder).filter(is_as_delivered);
        let (key, feed) = key.and_then(|key| self.feeds.get_key_value(key)).ok_or_else(|| {
            Cause::Conflict.because("the consumer that held the acked messages has ended")
        })?;

        let mut queues = BTreeMap::<u32, RangeSet<u64>>::new();
        for (number, range) in &acks.offsets {
            if range.is_empty() {
                return Err(Cause::Invalid.because(format_args!("offsets {range:?} are no range")));
            }
            queues.entry(*number).or_default().insert(range.clone());
        }
        for (number, acked) in &queues {
            let table = feed.table(*number).ok_or_else(|| {
                Cause::Invalid.because(format_args!("the topic has no queue {number} here"))
            })?;
            check_queue(table, holder, acked)?;
        }
        let offsets = queues
            .into_iter()
            .flat_map(|(number, acked)| acked.into_iter().map(move |range| (number, range)));
        Ok(Held { key: key.clone(), offsets: offsets.collect() })
    }

    /// Returns what is to be logged.
    pub fn ack_held(&mut self, Held { key, offsets }: Held) -> stored::Settlement {
        let feed = self.feeds.get_mut(&key).expect("its leases were just checked");
        offsets.iter().for_each(|offsets| feed.ack(offsets));
        stored::Settlement { acked: ranges(&offsets), ..key.settlement() }
    }
}

fn check_queue(
    table: &LeaseTable,
    holder: ConsumerId,
    acked: &RangeSet<u64>,
) -> Result<(), Refused> {
    let number = table.number;
    let mut held = table.held_by(holder, acked.last().map_or(0, |last| last.end));
    if let Some(lapsed) = acked.iter().find_map(|range| held.gaps(range).next()) {
        return Err(Cause::Conflict.because(format_args!(
            "offsets {lapsed:?} of queue {number} are not leased to the consumer any more"
        )));
    }
    acked.iter().for_each(|range| held.remove(range.clone()));
    let is_overtaken = |offset: &u64| {
        let followers = table.followers(*offset);
        !followers.is_empty() && acked.overlaps(&followers)
    };
    if let Some(skipped) = held.iter().map(|left| left.end - 1).find(is_overtaken) {
        return Err(Cause::Invalid.because(format_args!(
            "the group is ordered, and offset {skipped} of queue {number} must be acked before \
             those that follow it, or with them"
        )));
    }
    Ok(())
}
