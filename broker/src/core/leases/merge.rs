//! Choosing the next messages to deliver.
//!
//! A set hands out a topic's messages in the order of its log, by merging the queues. So the oldest
//! message never waits behind another queue's backlog, and a backlog is read from the disk in order.
//! Retries that are due go before all of those. That order holds within each priority.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use apogeemq_protocol::batch::Terms;
use apogeemq_protocol::limits::MAX_DELAY;
use apogeemq_protocol::{QueueOffset, Sequence};
use apogeemq_store::Found;
use tokio::time::Instant;

use super::feed::FeedKey;
use super::sieve::{Sieve, Tests};
use super::stock::{Pick, Stock};
use super::strands::Key;
use super::table::{Lease, LeaseTable};
use crate::core::cache::{Cache, Lookup};
use crate::core::lifetimes::{Graveyard, Lives};
use crate::core::{Amount, Leased, Now, Offsets, Refused};
use crate::state::stored::Order;
use crate::state::{Position, State, Tries};

/// How much is looked at and passed by before other work has a turn. A message that a filter tests
/// counts as its entry's bytes times the filter's, which bounds what testing it takes.
const MAX_EXAMINED: usize = 8 << 20;
const PARKING_COST: usize = 1 << 10;
/// How many stretches of messages a feed parks behind their keys before it stops looking further,
/// and how many while a key is failing. Each costs about 100 bytes.
const LOOK_AHEAD: usize = 1 << 15;
const LOOK_AHEAD_PAST_FAILURES: usize = 1 << 20;

/// How long expired messages are kept back when they cannot be made dead letters.
const UNBURIED_REST: Duration = Duration::from_secs(1);

/// A feed's free messages in the order of delivery.
pub(super) struct Merge<'a> {
    key: &'a FeedKey,
    tables: &'a mut [LeaseTable],
    /// One for each table.
    stocks: Vec<Stock<'a>>,
    order: Order,
    /// Each table that has a free message, under that one's priority and a sequence number that it
    /// is not before. The true one is learnt when the table comes to the top.
    heads: BinaryHeap<(u8, Reverse<(Sequence, usize)>)>,
    /// The earliest message is still on the disk.
    stalled: bool,
    fault: Option<Refused>,
    sieve: &'a Sieve,
    examined: usize,
    now: Now,
    pub max_run: u32,
    /// When the first of the rests ends that it has taken up from the log.
    pub wake_at: Option<Instant>,
    pub passed_over: Vec<Offsets>,
}

/// What becomes of the first free messages of a table.
enum Step {
    Deliver(Found),
    /// This many have been filtered out, parked or found expired.
    Pass(u32),
    /// It has parked as much as it may.
    Halt,
}

impl<'a> Merge<'a> {
    pub fn new(
        (state, position): (&'a State, Option<&'a Position>),
        key: &'a FeedKey,
        tables: &'a mut [LeaseTable],
        (sieve, order): (&'a Sieve, Order),
        now: Now,
    ) -> Self {
        let stocks = tables.iter().map(|table| Stock::of(state, position, table)).collect();
        let (heads, stalled, fault, examined, passed_over) = Default::default();
        Self {
            key,
            tables,
            stocks,
            order,
            heads,
            stalled,
            fault,
            sieve,
            examined,
            now,
            wake_at: None,
            max_run: u32::MAX,
            passed_over,
        }
    }

    /// Starts on the chosen tables, and returns how many they are.
    pub fn begin(&mut self, chosen: impl Fn(&LeaseTable) -> bool) -> usize {
        self.heads.clear();
        (self.stalled, self.fault) = (false, None);
        let mut count = 0;
        for at in 0..self.tables.len() {
            if chosen(&self.tables[at]) {
                self.enter(at);
                count += 1;
            }
        }
        count
    }

    pub fn has_more(&self) -> bool {
        !self.stalled && !self.heads.is_empty()
    }

    /// Whether the tables that it began on have nothing free, and will only by routing.
    pub fn awaits_routing(&self) -> bool {
        let are_routed = self.stocks[1..].iter().all(|stock| stock.has_routed(stock.end));
        self.heads.is_empty() && self.fault.is_none() && are_routed
    }

    pub fn is_ordered(&self) -> bool {
        self.order != Order::None
    }

    /// Whether it stopped to let other work have a turn.
    pub fn is_spent(&self) -> bool {
        self.examined >= MAX_EXAMINED
    }

    /// Set if only unreadable messages are left.
    pub fn only_fault(&self) -> Option<&Refused> {
        self.fault.as_ref().filter(|_| self.heads.is_empty())
    }

    pub fn backlog(&self) -> u64 {
        self.tables.iter().zip(&self.stocks).map(|(table, stock)| table.backlog(stock)).sum()
    }

    /// The most that one of `ready` consumers takes in a turn, so that a burst is spread over all.
    pub fn fair_share(&self, ready: usize) -> u32 {
        const PLENTY: u64 = 4096;
        if ready == 1 {
            return u32::MAX;
        }
        let free = self
            .tables
            .iter()
            .zip(&self.stocks)
            .map(|(table, stock)| table.free_count(stock, PLENTY));
        free.sum::<u64>().div_ceil(ready as u64).max(1) as u32
    }

    /// Leases the earliest free messages that fit `room`.
    pub fn lease(
        &mut self,
        (cache, graveyard): (&mut Cache, &mut Graveyard),
        room: Amount,
        terms: Lease,
    ) -> Option<(Leased, Amount)> {
        while !self.is_spent()
            && let Some(&(_, Reverse((earliest, at)))) = self.heads.peek()
        {
            let pick = self.tables[at].pick(&self.stocks[at])?;
            if self.park_known(at, pick) {
                self.reenter(at);
                continue;
            }
            let offset = QueueOffset(pick.offset);
            let found = match cache.get(self.tables[at].queue, offset, self.tables.len()) {
                Lookup::Hit(found) => found,
                Lookup::Coming => {
                    self.stalled = true;
                    return None;
                }
                Lookup::Unreadable(fault) => {
                    self.fault = Some(fault.clone());
                    self.heads.pop();
                    continue;
                }
            };
            let skip = (offset.0 - found.offset.0) as u32;
            let is_next = at == 0 || found.sequence.plus(skip) <= earliest;
            if !is_next {
                self.tables[at].set_earliest(offset, found.sequence.plus(skip));
                self.reenter(at);
                continue;
            }
            let (end, history) = self.tables[at].stretch(&self.stocks[at], pick, found.end().0);
            let (free, tries) = ((end - offset.0) as u32, history.tries);
            let lives = Lives::of(found, skip, free, self.stocks[at].ttl_ms, self.now.wall);
            let step = match lives.have_ended {
                true => Step::Pass(self.discard(at, (found, skip, lives.count), graveyard)),
                false => self.step(at, (found, skip, lives.count), tries, room),
            };
            let passed = match &step {
                Step::Deliver(run) => run.run.count(),
                Step::Pass(count) => *count,
                Step::Halt => {
                    self.heads.pop();
                    continue;
                }
            };
            let table = &mut self.tables[at];
            table.set_earliest(offset.plus(passed), found.sequence.plus(skip + passed));
            let Step::Deliver(found) = step else {
                self.reenter(at);
                continue;
            };
            // A rest from before this feed's time. Only now is the message's key known.
            if let wait @ 1.. = tries.resting_until.0.saturating_sub(self.now.wall.0) {
                let until = self.now.instant + Duration::from_millis(wait).min(MAX_DELAY);
                table.hold(offset.0..found.end().0, until);
                self.wake_at = self.wake_at.into_iter().chain([until]).min();
                self.examined += PARKING_COST;
                self.reenter(at);
                continue;
            }
            let lease = Lease { bytes_each: found.run.size().div_ceil(passed as usize), ..terms };
            let range = offset.0..found.end().0;
            let (amount, fencing_token) = (lease.amount(&range), table.seat.token.unwrap_or(0));
            table.lease(range, lease);
            let leased = Leased {
                found,
                queue: table.number,
                attempt: tries.attempts.saturating_add(1),
                suspect: tries.is_suspect(),
                was_returned: history.was_returned,
                fencing_token,
            };
            self.reenter(at);
            return Some((leased, amount));
        }
        None
    }

    /// Gets some expired messages out of the way, and returns how many.
    fn discard(
        &mut self,
        at: usize,
        expired @ (found, skip, count): (&Found, u32, u32),
        graveyard: &mut Graveyard,
    ) -> u32 {
        self.examined += PARKING_COST;
        if !graveyard.is_open {
            let (start, until) = (found.offset.plus(skip), self.now.instant + UNBURIED_REST);
            self.tables[at].hold(start.0..start.plus(count).0, until);
            self.wake_at = self.wake_at.into_iter().chain([until]).min();
            count
        } else if graveyard.has_room() {
            self.tables[at].bury((self.key, self.sieve, &self.stocks[at]), expired, graveyard)
        } else {
            self.examined = MAX_EXAMINED;
            0
        }
    }

    /// Decides on some of the `free` messages that follow the first `skip` of `found`.
    fn step(
        &mut self,
        at: usize,
        (found, skip, free): (&Found, u32, u32),
        tries: Tries,
        room: Amount,
    ) -> Step {
        let offset = found.offset.plus(skip);
        // The rest of an ordered run would share the blame for a suspect.
        let most = if self.is_ordered() && tries.is_suspect() {
            1
        } else {
            room.messages.min(self.max_run)
        };
        let were_routed = self.stocks[at].has_routed(offset.0);
        let wanted = match self.sieve.tests(self.tables[at].number, were_routed) {
            None => free.min(most),
            Some(tests) => match self.examine(tests, found, skip, free, most) {
                Ok(wanted) => wanted,
                Err(rejected) => {
                    let (table, range) = (&mut self.tables[at], offset.0..offset.plus(rejected).0);
                    table.finish(range.clone());
                    self.passed_over.push((table.number, range));
                    return Step::Pass(rejected);
                }
            },
        };
        let slice = |count| found.slice(skip, count, room.bytes).expect("the run holds the offset");
        if self.order != Order::Key {
            return Step::Deliver(slice(wanted));
        }

        let mut keys = found.run.entries().skip(skip as usize).map(|entry| entry.order_key());
        let Some(order_key) = keys.next().flatten() else { return Step::Deliver(slice(1)) };
        let count =
            1 + keys.take(wanted as usize - 1).take_while(|key| *key == Some(order_key)).count()
                as u32;
        let (key, tables, table) = (Key::of(order_key), self.tables.len(), &mut self.tables[at]);
        if table.strands.may_go(key, offset.0) {
            let run = slice(count);
            table.strands.add(key, offset.0..run.end().0);
            return Step::Deliver(run);
        }
        let limit = if table.has_failures() { LOOK_AHEAD_PAST_FAILURES } else { LOOK_AHEAD };
        if table.strands.size().max(table.strands.parked_count() as usize / 64) >= limit / tables {
            return Step::Halt;
        }
        table.strands.add(key, offset.0..offset.plus(count).0);
        table.park(offset.0..offset.plus(count).0);
        self.examined += PARKING_COST;
        Step::Pass(count)
    }

    /// Parks `pick` and those like it without reading them, if their key is known and busy.
    fn park_known(&mut self, at: usize, pick: Pick) -> bool {
        let (table, start) = (&mut self.tables[at], pick.offset);
        let is_behind =
            table.strands.key_at(start).is_some_and(|key| !table.strands.may_go(key, start));
        if is_behind {
            let limit = table.strands.stretch_end(start).unwrap_or(start + 1);
            table.park(start..table.stretch(&self.stocks[at], pick, limit).0);
        }
        is_behind
    }

    /// Of the `free` messages after `skip`, how many in a row the filter takes, up to `most`; or
    /// else how many it rejects.
    fn examine(
        &mut self,
        tests: Tests<'_>,
        found: &Found,
        skip: u32,
        free: u32,
        most: u32,
    ) -> Result<u32, u32> {
        let (mut is_wanted, mut count) = (false, 0);
        for entry in found.run.entries().skip(skip as usize).take(free as usize) {
            self.examined += tests.weight * entry.size();
            let verdict = tests.pass(&entry);
            if count > 0 && verdict != is_wanted {
                break;
            }
            (is_wanted, count) = (verdict, count + 1);
            if is_wanted && count == most || self.is_spent() {
                break;
            }
        }
        if is_wanted { Ok(count) } else { Err(count) }
    }

    /// Puts the table at the top where its next free message belongs.
    fn reenter(&mut self, at: usize) {
        self.heads.pop();
        self.enter(at);
    }

    fn enter(&mut self, at: usize) {
        if let Some(Pick { offset, priority }) = self.tables[at].pick(&self.stocks[at]) {
            let earliest =
                if at == 0 { Sequence(0) } else { self.tables[at].earliest(QueueOffset(offset)) };
            self.heads.push((priority.unwrap_or(Terms::DEFAULT_PRIORITY), Reverse((earliest, at))));
        }
    }
}
