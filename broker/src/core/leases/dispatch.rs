//! Choosing which consumer gets the next messages.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use apogeemq_protocol::limits::MAX_RUNS_PER_BATCH;
use apogeemq_protocol::{GroupId, TopicId};

use super::feed::{Feed, FeedKey, Member};
use super::merge::Merge;
use super::table::Lease;
use crate::core::{Amount, ConsumerId, Delivery, Effect, Offsets, Output, Refused, Serving};
use crate::state::Subscription;

/// Lets a consumer start on one delivery while the next is on its way.
const MAX_DELIVERY_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Dispatched {
    /// The messages that the filter has rejected, which the group is now done with.
    pub passed_over: Vec<Offsets>,
    /// The consumers that hold nothing, and for which only unreadable messages are left.
    pub starved: Vec<(ConsumerId, Refused)>,
}

/// Delivers until credit or messages run out.
pub(super) fn dispatch(
    feed: &mut Feed,
    key: &FeedKey,
    subscription: &Subscription,
    serving: &mut Serving<'_>,
) -> Dispatched {
    let ready = feed.members.values().filter(|member| !member.room().is_spent()).count();
    let (state, has_owners) = (serving.state, feed.has_owners());
    if ready == 0 || feed.paused {
        return Dispatched::default();
    }
    let (topic, generation) = (key.topic, subscription.generation());
    let group = (!feed.is_temporary).then_some(key.group);
    let Feed { members, turns, tables, sieve, order, timeout, .. } = feed;
    let committed = (state, subscription.position_of(&key.member));
    let mut merge = Merge::new(committed, key, tables, (sieve, *order), serving.now);
    let mut dealer = Dealer {
        topic,
        group,
        generation,
        timeout: *timeout,
        members,
        backlog: None,
        starved: Vec::new(),
    };
    if has_owners {
        for &owner in &*turns {
            let owned =
                merge.begin(|table| table.seat.wanted == Some(owner) && table.seat.token.is_some());
            // A queue's run is handled one by one, and must leave credit for the other queues.
            if merge.is_ordered() {
                let credit = dealer.members[&owner].credit.messages;
                merge.max_run = (credit / owned.max(1) as u32).max(1);
            }
            dealer.deal(&mut merge, &mut VecDeque::from([owner]), u32::MAX, serving);
        }
    } else {
        let all = merge.begin(|_| true);
        if merge.is_ordered() {
            merge.max_run = (dealer.members[&turns[0]].credit.messages / all as u32).max(1);
        }
        let share = merge.fair_share(ready);
        dealer.deal(&mut merge, turns, share, serving);
    }
    if merge.is_spent() {
        serving.outbox.effect(Effect::Continue(topic));
    }
    let wake_at = merge.wake_at;
    let asleep = sieve.is_bound() && !has_owners && !merge.is_ordered() && merge.awaits_routing();
    let (has_leased, dispatched) = (
        dealer.backlog.is_some(),
        Dispatched { passed_over: merge.passed_over, starved: dealer.starved },
    );
    feed.asleep = asleep;
    wake_at.into_iter().for_each(|time| feed.wake_by(time));
    if has_leased {
        feed.note_deadline(serving.now.instant + feed.timeout);
    }
    dispatched
}

struct Dealer<'a> {
    topic: TopicId,
    /// Unless it is temporary.
    group: Option<GroupId>,
    generation: u64,
    timeout: Duration,
    members: &'a mut BTreeMap<ConsumerId, Member>,
    /// Worked out for the first delivery.
    backlog: Option<u64>,
    starved: Vec<(ConsumerId, Refused)>,
}

impl Dealer<'_> {
    /// Gives the consumers in `turns` up to `share` messages at a time.
    fn deal(
        &mut self,
        merge: &mut Merge<'_>,
        turns: &mut VecDeque<ConsumerId>,
        share: u32,
        serving: &mut Serving<'_>,
    ) {
        let (mut passes_left, deadline) = (turns.len(), serving.now.instant + self.timeout);
        while passes_left > 0 && merge.has_more() {
            let holder = turns[0];
            let member = self.members.get_mut(&holder).expect("only members have turns");
            let bytes = serving.outbox.room(holder.0, self.topic).min(MAX_DELIVERY_BYTES);
            let (mut room, mut runs, mut messages) =
                (member.room().min(Amount { messages: share, bytes }), Vec::new(), 0);
            while !room.is_spent()
                && runs.len() < MAX_RUNS_PER_BATCH
                && let Some((run, amount)) = merge.lease(
                    (serving.cache, serving.graveyard),
                    room,
                    Lease { holder, deadline, bytes_each: 0, begun: false },
                )
            {
                member.held = Amount {
                    messages: member.held.messages + amount.messages,
                    bytes: member.held.bytes + amount.bytes,
                };
                (room, messages) = (room.minus(amount), messages + u64::from(amount.messages));
                runs.push(run);
            }
            if runs.is_empty() {
                if !room.is_spent() {
                    // Nothing was at hand, so it keeps its turn.
                    break;
                }
                passes_left -= 1;
            } else {
                passes_left = turns.len();
                let backlog = self
                    .backlog
                    .map_or_else(|| merge.backlog(), |before| before.saturating_sub(messages));
                self.backlog = Some(backlog);
                let delivery = Delivery {
                    consumer: holder.1,
                    epoch: serving.epoch,
                    generation: self.generation,
                    lease: self.timeout,
                    backlog,
                    ordered: merge.is_ordered(),
                    now: serving.now.wall,
                    ttl_ms: serving.state.ttl_ms(self.topic),
                    runs,
                };
                serving.meters.on_served(serving.now, self.topic, self.group, messages);
                serving.outbox.push(holder.0, Output::Delivery(delivery));
            }
            turns.rotate_left(1);
        }
        if let Some(fault) = merge.only_fault() {
            let idle = turns.iter().filter(|id| self.members[id].held.messages == 0);
            self.starved.extend(idle.map(|id| (*id, fault.clone())));
        }
    }
}

impl Member {
    fn room(&self) -> Amount {
        self.credit.minus(self.held)
    }
}
