//! What a consumer says of the messages that it holds.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use apogeemq_protocol::{Epoch, QueueOffset};
use rangemap::RangeSet;
use tokio::time::Instant;

use super::feed::{Feed, FeedKey};
use super::table::{Lease, Part};
use super::{Leases, ranges, was_reset};
use crate::core::mentions::Mentions;
use crate::core::moves::{Charge, Verdict};
use crate::core::{Cause, ConsumerId, Failure, Offsets, Refused, Settle, queries};
use crate::state::stored::Order;
use crate::state::{State, stored};

/// Bounds the memory of a client that acks every other offset.
const MAX_GAPS_PER_QUEUE: usize = 1 << 20;

/// What a settlement leaves for the core to do.
pub(in crate::core) struct Settled {
    pub key: FeedKey,
    pub acks: Option<stored::Settlement>,
    pub charges: Vec<Charge>,
    /// What the consumer spoke of as its own, but no longer holds.
    pub lapsed: Vec<Offsets>,
}

impl Leases {
    pub fn has_consumers(&self, key: &FeedKey) -> bool {
        self.feeds.get(key).is_some_and(|feed| !feed.members.is_empty())
    }

    /// Follows a floor that a member with a cursor has committed.
    pub fn ack_below(&mut self, key: &FeedKey, number: u32, floor: QueueOffset) {
        if let Some(feed) = self.feeds.get_mut(key).filter(|_| floor.0 > 0) {
            feed.ack(&(number, 0..floor.0));
        }
    }

    pub fn settle(
        &mut self,
        state: &State,
        (now, current): (Instant, Epoch),
        holder: ConsumerId,
        mut settle: Settle,
    ) -> Result<Settled, Refused> {
        let key = self.key_for(
            state,
            self.group_of(settle.group, holder)?,
            settle.topic,
            &settle.member,
        )?;
        let (_, _, subscription) = queries::subscribed(state, key.group, key.topic)?;
        if settle.generation.is_some_and(|generation| generation != subscription.generation()) {
            return Err(was_reset());
        }
        let feed = match self.feeds.entry(key.clone()) {
            Entry::Occupied(feed) => feed.into_mut(),
            Entry::Vacant(place) => {
                let unknown = || {
                    Cause::Conflict
                        .because(format_args!("the group has no member {:?}", key.member))
                };
                let position = subscription.position_of(&key.member).ok_or_else(unknown)?;
                place.insert(Feed::new(state, &key, position, self.timeout)?)
            }
        };
        let epoch = settle.epoch.unwrap_or(current);
        settle
            .offsets_mut()
            .try_for_each(|offsets| feed.check(state, (epoch, current), offsets))?;

        let Settle { mut acked, failed, extended, begun, .. } = settle;
        acked.retain(|(_, range)| !range.is_empty());
        let mut lapsed = Vec::new();
        if feed.order != Order::None {
            acked = feed.without_others(acked, holder, &mut lapsed);
        }
        acked.iter().for_each(|offsets| feed.ack(offsets));

        // The last extension of a message counts, and its first failure.
        let mut mentions = Mentions::default();
        for extension in extended.into_iter().rev() {
            let deadline =
                now + if extension.lease.is_zero() { feed.timeout } else { extension.lease };
            feed.note_deadline(deadline);
            feed.amend(
                &mentions.first(extension.offsets),
                holder,
                |lease| Lease { deadline, ..lease },
                &mut lapsed,
            );
        }
        let begun = Mentions::default().first(begun);
        feed.amend(&begun, holder, |lease| Lease { begun: true, ..lease }, &mut lapsed);

        let (mut charges, mut mentions) = (Vec::new(), Mentions::default());
        for failure in failed {
            let offsets = feed.judge(&mentions.first(failure.offsets), holder, &mut lapsed);
            let verdict = match failure {
                Failure { expired: true, .. } => Verdict::Expired,
                Failure { reject: true, .. } => Verdict::Rejected,
                Failure { delay, .. } => Verdict::Failed(delay),
            };
            charges.extend((!offsets.is_empty()).then(|| Charge {
                offsets: offsets.into(),
                verdict,
                reason: failure.reason,
            }));
        }
        charges
            .iter()
            .flat_map(|charge| &charge.offsets)
            .for_each(|failed| feed.recall_followers(failed));
        let acks = (!acked.is_empty())
            .then(|| stored::Settlement { acked: ranges(&acked), ..key.settlement() });
        Ok(Settled { key, acks, charges, lapsed })
    }
}

impl Feed {
    /// Also leaves out the offsets that have named other messages since `epoch`.
    fn check(
        &self,
        state: &State,
        (epoch, current): (Epoch, Epoch),
        (number, range): &mut Offsets,
    ) -> Result<(), Refused> {
        let found = self.table(*number).and_then(|table| Some((table, state.queue(table.queue)?)));
        let (table, queue) = found.ok_or_else(|| {
            Cause::Invalid.because(format_args!("the topic has no queue {number} here"))
        })?;
        if range.start > range.end || epoch >= current && range.end > queue.end.0 {
            let end = queue.end;
            return Err(Cause::Invalid.because(format_args!(
                "offsets {range:?} are not in queue {number}, which ends at {end}"
            )));
        }
        if range.start > 0
            && table.gaps() >= MAX_GAPS_PER_QUEUE
            && !table.taken.contains(&range.start)
        {
            return Err(Cause::OverLimit.because(format_args!(
                "the group's acks leave {MAX_GAPS_PER_QUEUE} gaps in queue {number}, which is the limit"
            )));
        }
        range.end = range.end.min(queue.end_as_of(epoch).0);
        Ok(())
    }

    fn amend(
        &mut self,
        offsets: &[Offsets],
        holder: ConsumerId,
        change: impl Fn(Lease) -> Lease,
        lapsed: &mut Vec<Offsets>,
    ) {
        for wanted @ (number, range) in offsets {
            let held = self.table_mut(*number).map(|table| table.amend(range, holder, &change));
            note_lapsed(wanted, &held.unwrap_or_default(), lapsed);
        }
    }

    /// A late ack would let the next message go while the new holder is still at work on this one.
    fn without_others(
        &self,
        acked: Vec<Offsets>,
        holder: ConsumerId,
        lapsed: &mut Vec<Offsets>,
    ) -> Vec<Offsets> {
        let mut merged = BTreeMap::<u32, RangeSet<u64>>::new();
        acked
            .into_iter()
            .for_each(|(number, range)| merged.entry(number).or_default().insert(range));
        let mut own = Vec::new();
        for (number, range) in merged
            .into_iter()
            .flat_map(|(number, ranges)| ranges.into_iter().map(move |range| (number, range)))
        {
            let others = self
                .table(number)
                .map(|table| table.held_by_others(&range, holder))
                .unwrap_or_default();
            own.extend(others.gaps(&range).map(|part| (number, part)));
            lapsed.extend(others.into_iter().map(|part| (number, part)));
        }
        own
    }

    /// Ends the leases that `holder` has among `offsets`, and returns them to be judged.
    fn judge(
        &mut self,
        offsets: &[Offsets],
        holder: ConsumerId,
        lapsed: &mut Vec<Offsets>,
    ) -> Vec<Offsets> {
        let mut judged = Vec::new();
        for wanted @ (number, range) in offsets {
            let ended = self.end_leases(*number, range, |lease| lease.holder == holder);
            note_lapsed(wanted, &ended, lapsed);
            judged.extend(ended.into_iter().map(|(part, _)| (*number, part)));
        }
        for (number, part) in &judged {
            self.table_mut(*number).into_iter().for_each(|table| table.judge(part.clone()));
        }
        judged
    }

    /// In an ordered group, takes back the rest of a failed message's run.
    fn recall_followers(&mut self, (number, failed): &Offsets) {
        let Some(followers) = self.table(*number).map(|table| table.followers(failed.start)) else {
            return;
        };
        if !followers.is_empty() {
            for (part, _) in self.end_leases(*number, &followers, |_| true) {
                self.table_mut(*number).into_iter().for_each(|table| table.free(part.clone()));
            }
        }
    }
}

fn note_lapsed((number, wanted): &Offsets, held: &[Part], lapsed: &mut Vec<Offsets>) {
    let held: RangeSet<u64> = held.iter().map(|(part, _)| part.clone()).collect();
    // One range may have any number of gaps.
    let room = apogeemq_protocol::limits::MAX_CREDIT_MESSAGES as usize;
    lapsed.extend(
        held.gaps(wanted).map(|gap| (*number, gap)).take(room.saturating_sub(lapsed.len())),
    );
}
