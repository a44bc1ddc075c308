//! Choosing which messages go to which consumer.
//!
//! A set hands out a topic's messages in the order of its log, by merging the queues. So the oldest
//! message never waits behind another queue's backlog, and a backlog is read from the disk in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::limits::{MAX_CREDIT_MESSAGES, MAX_RUNS_PER_BATCH};
use apogeemq_protocol::{QueueId, QueueOffset, Sequence, TopicId};
use apogeemq_store::Found;
use metrics::counter;
use tokio::time::Instant;

use super::table::{Lease, LeaseTable};
use super::{Member, Subscription};
use crate::core::cache::{Cache, Lookup};
use crate::core::{Amount, Effect, Offsets, Output, Refused, Serving};
use crate::state::{Queue, Topic};

/// Lets a consumer start on one delivery while the next is on its way.
const MAX_DELIVERY_BYTES: usize = 512 << 10;

/// How much a filter looks at before other work has a turn: each message counts as its entry's
/// bytes times the filter's, which bounds what testing it takes.
const MAX_EXAMINED: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Dispatched {
    /// The messages that the filter has rejected, which the group is now done with.
    pub passed_over: Vec<Offsets>,
    /// Set if only unreadable messages are left.
    pub fault: Option<Refused>,
}

/// Delivers until credit or messages run out.
pub(super) fn dispatch(
    subscription: &mut Subscription,
    topic: TopicId,
    deadline: Instant,
    serving: &mut Serving<'_>,
) -> Dispatched {
    let Subscription { members, turns, tables, next_deadline, filter: (source, filter), paused } =
        subscription;
    let room_of = |member: &Member| member.credit.minus(member.held);
    let ready = members.values().filter(|member| !room_of(member).is_spent()).count();
    let Some(Topic { queues, .. }) =
        serving.state.topics.get(&topic).filter(|_| ready > 0 && !*paused)
    else {
        return Dispatched::default();
    };
    let mut merge = Merge::new(
        topic,
        queues,
        tables,
        (!filter.takes_all()).then_some((&*filter, source.tags.len() + source.selector.len())),
    );
    let share = merge.fair_share(ready);

    let mut passes_left = turns.len();
    while passes_left > 0 && merge.has_more() {
        let holder = turns[0];
        let member = members.get_mut(&holder).expect("only members have turns");
        let bytes = serving.outbox.room(holder.0, topic).min(MAX_DELIVERY_BYTES);
        let (mut room, mut runs) =
            (room_of(member).min(Amount { messages: share, bytes }), Vec::new());
        while !room.is_spent()
            && runs.len() < MAX_RUNS_PER_BATCH
            && let Some((found, attempt)) = merge.peek(serving.cache, room)
        {
            let lease = Lease {
                holder,
                deadline,
                bytes_each: found.run.size().div_ceil(found.run.count() as usize),
            };
            let amount = merge.lease(&found, lease);
            member.held = Amount {
                messages: member.held.messages + amount.messages,
                bytes: member.held.bytes + amount.bytes,
            };
            room = room.minus(amount);
            counter!("apogee_messages_delivered_total").increment(amount.messages.into());
            runs.push((found, attempt));
        }
        if runs.is_empty() {
            if !room.is_spent() {
                // Nothing was at hand, so it keeps its turn.
                break;
            }
            passes_left -= 1;
        } else {
            passes_left = turns.len();
            next_deadline.get_or_insert(deadline);
            serving.outbox.push(
                holder.0,
                Output::Delivery { consumer: holder.1, epoch: serving.epoch, runs },
            );
        }
        turns.rotate_left(1);
    }
    if merge.examined >= MAX_EXAMINED {
        serving.outbox.effect(Effect::Continue(topic));
    }
    Dispatched {
        passed_over: merge.passed_over,
        fault: merge.fault.filter(|_| merge.heads.is_empty()),
    }
}

/// A topic's free messages in the order of the log.
struct Merge<'a> {
    topic: TopicId,
    queues: &'a [Queue],
    tables: &'a mut [LeaseTable],
    /// Each queue that has a free message, under a sequence number that the message is not before.
    /// The true one is learnt when the queue comes to the top.
    heads: BinaryHeap<Reverse<(Sequence, u32)>>,
    /// The earliest message is still on the disk.
    stalled: bool,
    fault: Option<Refused>,
    /// With the length of its text.
    filter: Option<(&'a Filter, usize)>,
    examined: usize,
    passed_over: Vec<Offsets>,
}

impl<'a> Merge<'a> {
    fn new(
        topic: TopicId,
        queues: &'a [Queue],
        tables: &'a mut [LeaseTable],
        filter: Option<(&'a Filter, usize)>,
    ) -> Self {
        let (heads, stalled, fault, examined, passed_over) = Default::default();
        let mut merge =
            Self { topic, queues, tables, heads, stalled, fault, filter, examined, passed_over };
        (0..merge.tables.len() as u32).for_each(|number| merge.enter(number));
        merge
    }

    fn has_more(&self) -> bool {
        !self.stalled && !self.heads.is_empty()
    }

    /// The most that one of `ready` consumers takes in a turn, so that a burst is spread over all.
    fn fair_share(&self, ready: usize) -> u32 {
        const PLENTY: u64 = 4096;
        if ready == 1 {
            return u32::MAX;
        }
        let free = self
            .tables
            .iter()
            .zip(self.queues)
            .map(|(table, queue)| table.free_count(queue.end, PLENTY));
        free.sum::<u64>().div_ceil(ready as u64).max(1) as u32
    }

    /// The earliest free messages that fit `room`, and their attempt number. They must be leased next.
    fn peek(&mut self, cache: &mut Cache, room: Amount) -> Option<(Found, u32)> {
        while self.examined < MAX_EXAMINED
            && let Some(&Reverse((earliest, number))) = self.heads.peek()
        {
            let (free, attempt) = self.next_free(number)?;
            let offset = QueueOffset(free.start);
            match cache.get(QueueId { topic: self.topic, number }, offset, self.queues.len()) {
                Lookup::Hit(found) => {
                    let skip = (offset.0 - found.offset.0) as u32;
                    let mut passed = 0;
                    if found.sequence.plus(skip) <= earliest {
                        let free = (free.end - free.start).min(MAX_CREDIT_MESSAGES.into()) as u32;
                        match self.examine(found, skip, free, room.messages) {
                            Ok(wanted) => {
                                return Some((found.slice(skip, wanted, room.bytes)?, attempt));
                            }
                            Err(rejected) => passed = rejected,
                        }
                        let range = offset.0..offset.plus(passed).0;
                        self.tables[number as usize].ack(range.clone());
                        self.passed_over.push((number, range));
                    }
                    self.tables[number as usize]
                        .set_earliest(offset.plus(passed), found.sequence.plus(skip + passed));
                    self.heads.pop();
                    self.enter(number);
                }
                Lookup::Coming => {
                    self.stalled = true;
                    return None;
                }
                Lookup::Unreadable(fault) => {
                    self.fault = Some(fault.clone());
                    self.heads.pop();
                }
            }
        }
        None
    }

    /// Of the `free` messages after `skip`, how many in a row the filter takes, up to `room`; or
    /// else how many it rejects.
    fn examine(&mut self, found: &Found, skip: u32, free: u32, room: u32) -> Result<u32, u32> {
        let Some((filter, length)) = self.filter else { return Ok(free.min(room)) };
        let (mut is_wanted, mut count) = (false, 0);
        for entry in found.run.entries().skip(skip as usize).take(free as usize) {
            self.examined += (64 + length) * entry.size();
            let verdict = filter.matches(&entry);
            if count > 0 && verdict != is_wanted {
                break;
            }
            (is_wanted, count) = (verdict, count + 1);
            if is_wanted && count == room || self.examined >= MAX_EXAMINED {
                break;
            }
        }
        if is_wanted { Ok(count) } else { Err(count) }
    }

    fn lease(&mut self, found: &Found, lease: Lease) -> Amount {
        let (number, range) = (found.queue.number, found.offset.0..found.end().0);
        let (table, amount) = (&mut self.tables[number as usize], lease.amount(&range));
        table.lease(range, lease);
        table.set_earliest(found.end(), found.sequence.plus(found.run.count()));
        self.heads.pop();
        self.enter(number);
        amount
    }

    fn enter(&mut self, number: u32) {
        if let Some((free, _)) = self.next_free(number) {
            self.heads.push(Reverse((
                self.tables[number as usize].earliest(QueueOffset(free.start)),
                number,
            )));
        }
    }

    fn next_free(&self, number: u32) -> Option<(std::ops::Range<u64>, u32)> {
        self.tables[number as usize].next_free(self.queues[number as usize].end)
    }
}
