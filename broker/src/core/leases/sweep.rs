//! Finding expired messages that no consumer comes to, and giving up those that are found.
//!
//! Under a topic's time to live they are the oldest, so a sweep stops at the first that lives. Each
//! message with a lifetime of its own is read once, and a page of them again when its first is due.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::batch::Entry;
use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{GroupId, QueueOffset, Timestamp, TopicId};
use apogeemq_store::Found;
use rangemap::RangeSet;
use tokio::time::Instant;

use super::Leases;
use super::feed::{Feed, FeedKey};
use super::sieve::Sieve;
use super::stock::{Pick, Stock};
use super::table::LeaseTable;
use crate::core::cache::Lookup;
use crate::core::lifetimes::{Burial, Graveyard, HoldUp, Lives};
use crate::core::{Effect, Serving, queries};
use crate::state::State;

const INTERVAL: Duration = Duration::from_millis(250);
const PAGE_MESSAGES: u64 = 1024;
/// How many stretches of one topic are looked at before other work has a turn.
const MAX_STEPS: usize = 1024;
/// Scattered lifetimes have whole pages read for a few messages. This many that live are read again
/// in an interval, and further pages wait.
const MAX_REREAD_MESSAGES: u32 = 4096;
const MAX_BURIAL_BYTES: usize = 256 << 10;

/// How far the sweeps of one table have come.
#[derive(Debug, Default)]
pub(super) struct Sweep {
    /// Where the messages with lifetimes end that it knows of.
    known_to: u64,
    unread: RangeSet<u64>,
    /// By page: when its next message expires.
    pages: BTreeMap<u64, Timestamp>,
    /// The pages whose time has come, the most overdue last.
    due: Vec<u64>,
    /// When the interval ends, and how many living messages have been read again in it.
    reread: (Timestamp, u32),
    is_rereading: bool,
    /// The oldest free message when that was last read, and when it was stored.
    oldest: Option<(u64, Timestamp)>,
    /// A cursor has been given the messages before this, and may be at work on them.
    read_to: u64,
}

/// Why a sweep stops before its end.
enum Pause {
    /// Whatever ends the load goes on with it.
    Loading,
    Spent,
}

impl Sweep {
    pub fn on_freed(&mut self, offsets: &Range<u64>) {
        if offsets.start < self.known_to {
            self.unread.insert(offsets.clone());
        }
    }

    /// Takes up the new messages among `mortal`, and the pages that are due.
    fn renew(&mut self, mortal: &Range<u64>, now: Timestamp) {
        let new = self.known_to.max(mortal.start)..mortal.end;
        self.known_to = self.known_to.max(mortal.end);
        self.is_rereading &= new.is_empty();
        self.unread.extend((!new.is_empty()).then_some(new));
        if now >= self.reread.0 {
            self.reread = (now.plus(INTERVAL), 0);
        }
        if self.due.is_empty() {
            self.due.extend(self.pages.iter().filter(|(_, due)| **due < now).map(|(page, _)| page));
            self.due.sort_by_key(|page| std::cmp::Reverse(self.pages[page]));
        }
    }

    fn next_unread(&mut self) -> Option<Range<u64>> {
        if self.unread.is_empty() && self.reread.1 < MAX_REREAD_MESSAGES {
            let page = self.due.pop()?;
            self.pages.remove(&page);
            self.unread.insert(page * PAGE_MESSAGES..(page + 1) * PAGE_MESSAGES);
            self.is_rereading = true;
        }
        self.unread.first().cloned()
    }

    /// Notes messages from `offset` on that were read and left where they are.
    fn on_spared(&mut self, offset: u64, lives: &Lives) {
        self.reread.1 += if self.is_rereading { lives.count } else { 0 };
        if let Some(earliest) = lives.earliest {
            let due = self.pages.entry(offset / PAGE_MESSAGES).or_insert(earliest);
            *due = earliest.min(*due);
        }
    }
}

impl LeaseTable {
    /// Is done with some of the `count` expired and free messages that follow the first `skip` of
    /// `found`, and returns how many.
    pub(super) fn bury(
        &mut self,
        (key, sieve, stock): (&FeedKey, &Sieve, &Stock<'_>),
        (found, skip, count): (&Found, u32, u32),
        graveyard: &mut Graveyard,
    ) -> u32 {
        let start = found.offset.plus(skip).0;
        let (number, were_routed) = (self.number, stock.has_routed(start));
        let cost = sieve.tests(number, were_routed).map_or(1, |tests| tests.weight / 32);
        let found =
            found.slice(skip, count, MAX_BURIAL_BYTES / cost).expect("the run holds the offset");
        let (offsets, count) = (start..found.end().0, found.run.count());
        let attempts = self.history(offsets.clone()).1.tries.attempts;
        self.finish(offsets);
        graveyard.add(Burial { key: key.clone(), number, found, attempts, were_routed }, cost);
        count
    }

    fn sweep(
        &mut self,
        feed: (&FeedKey, &Sieve, &Stock<'_>),
        serving: &mut Serving<'_>,
        steps: &mut usize,
    ) -> Result<(), Pause> {
        let (stock, now) = (feed.2, serving.now.wall);
        while stock.ttl_ms > 0
            && let Some(first) = self.skip_unrouted(stock)
            && let Some(first) = self.first_free(stock, first.max(self.sweep.read_to))
            && self.sweep.oldest.is_none_or(|(offset, stored_at)| {
                first < offset || stored_at.0.saturating_add(stock.ttl_ms) < now.0
            })
            && let Some((_, stored_at, lives)) = self.look_at(first, feed, serving, steps)?
        {
            self.sweep.oldest = (!lives.have_ended).then_some((first, stored_at));
            if !lives.have_ended {
                break;
            }
        }

        let mortal = serving.state.queue(self.queue).map_or(0..0, |queue| queue.mortal.clone());
        self.sweep.renew(&mortal, now);
        while let Some(unread) = self.sweep.next_unread() {
            self.skip_unrouted(stock);
            let within = stock.up_to(unread.end);
            let Some(first) = self.first_free(&within, unread.start.max(self.sweep.read_to)) else {
                self.sweep.unread.remove(unread);
                continue;
            };
            let Some((end, _, lives)) = self.look_at(first, feed, serving, steps)? else { break };
            self.sweep.unread.remove(unread.start..end);
            if !lives.have_ended {
                self.sweep.on_spared(first, &lives);
            }
        }
        Ok(())
    }

    /// Reads some free messages from `offset` on, and buries them if they have expired. Returns where
    /// they end and when they were stored, unless they cannot be read.
    fn look_at(
        &mut self,
        offset: u64,
        feed @ (_, _, stock): (&FeedKey, &Sieve, &Stock<'_>),
        serving: &mut Serving<'_>,
        steps: &mut usize,
    ) -> Result<Option<(u64, Timestamp, Lives)>, Pause> {
        *steps += 1;
        if *steps > MAX_STEPS || !serving.graveyard.has_room() {
            return Err(Pause::Spent);
        }
        let found = match serving.cache.get(self.queue, QueueOffset(offset), 1) {
            Lookup::Hit(found) => found,
            Lookup::Coming => return Err(Pause::Loading),
            Lookup::Unreadable(_) => return Ok(None),
        };
        let limit = found.end().0.min((offset / PAGE_MESSAGES + 1) * PAGE_MESSAGES);
        let (end, _) = self.stretch(stock, Pick { offset, priority: None }, limit);
        let skip = (offset - found.offset.0) as u32;
        let mut lives =
            Lives::of(found, skip, (end - offset) as u32, stock.ttl_ms, serving.now.wall);
        lives.have_ended &= !self.would_crowd(offset);
        let count = match lives.have_ended {
            true => self.bury(feed, (found, skip, lives.count), serving.graveyard),
            false => lives.count,
        };
        Ok(Some((offset + u64::from(count), found.time, lives)))
    }
}

impl Feed {
    /// Whether a message of the queue that consumers call `number` is for the group.
    pub fn takes(&self, number: u32, were_routed: bool, entry: &Entry<'_>) -> bool {
        self.sieve.tests(number, were_routed).is_none_or(|tests| tests.pass(entry))
    }
}

impl Leases {
    /// If it is time to, notes the topics in which something can expire, and returns them.
    pub fn plan_sweeps(&mut self, state: &State, now: Instant) -> Vec<TopicId> {
        if now < self.sweeps.1 {
            return Vec::new();
        }
        let mortal = state.topics.iter().filter(|(_, topic)| {
            topic.rules.ttl_ms > 0 || topic.queues.iter().any(|queue| !queue.mortal.is_empty())
        });
        self.sweeps = (mortal.map(|(id, _)| *id).collect(), now + INTERVAL);
        self.sweeps.0.iter().copied().collect()
    }

    pub fn hurry_sweeps(&mut self, now: Instant) {
        self.sweeps.1 = now;
    }

    pub fn is_sweeping(&self) -> bool {
        !self.sweeps.0.is_empty()
    }

    /// Goes on with a topic's sweep, if one is planned. A broadcasting member's messages are left to dispatch.
    pub(super) fn sweep(&mut self, swept: TopicId, serving: &mut Serving<'_>) {
        if !self.sweeps.0.remove(&swept) || !serving.graveyard.is_open {
            return;
        }
        let (state, mut steps) = (serving.state, 0);
        let owner = state.topics.get(&swept).and_then(|it| state.groups.get_key_value(&it.group?));
        let retried = owner
            .into_iter()
            .flat_map(|(&id, group)| group.subscriptions.keys().map(move |&topic| (id, topic)));
        for (group, topic) in
            state.subscribers(swept).map(|(group, _)| (group, swept)).chain(retried)
        {
            let Some((key, feed)) = self.shared_feed(state, group, topic) else { continue };
            let Some(subscription) = state.subscription(group, topic) else { continue };
            // A group that has yet to choose its start may not want these messages at all.
            let has_begun = |number| number == RETRY_QUEUE || subscription.is_placed(number);
            for table in
                feed.tables.iter_mut().filter(|it| it.queue.topic == swept && has_begun(it.number))
            {
                let stock = Stock::of(state, Some(&subscription.position), table);
                if let Err(pause) = table.sweep((&key, &feed.sieve, &stock), serving, &mut steps) {
                    self.sweeps.0.insert(swept);
                    if let Pause::Spent = pause {
                        serving.outbox.effect(Effect::Continue(swept));
                    }
                    return;
                }
            }
        }
    }

    /// Notes that a group's cursor has come to messages that live and can expire.
    pub fn on_read(&mut self, group: GroupId, found: &Found, serving: &Serving<'_>) {
        if serving.leading
            && let Some((topic, number)) = queries::subscribed_as(serving.state, group, found.queue)
            && let Some((_, feed)) = self.shared_feed(serving.state, group, topic)
            && let Some(table) = feed.table_mut(number)
        {
            table.sweep.read_to = table.sweep.read_to.max(found.end().0);
        }
    }

    /// Buries the expired messages that a group's cursor has come to, and says where it must stop.
    ///
    /// Its commit would pass them for good, maybe on another master. So it leaves out only those that
    /// the committed state is done with.
    pub fn on_read_expired(
        &mut self,
        group: GroupId,
        found: &Found,
        serving: &mut Serving<'_>,
    ) -> Option<HoldUp> {
        let (state, offsets) = (serving.state, found.offset.0..found.end().0);
        let (topic, number) = queries::subscribed_as(state, group, found.queue)?;
        state.groups.get(&group).filter(|it| !it.rules.broadcasting)?;
        let position = &state.subscription(group, topic)?.position;
        let at = QueueOffset(match position.queues.get(&number) {
            Some(progress) => progress.open(offsets.clone()).first()?.start,
            None => offsets.start,
        });
        let feed = serving.graveyard.is_open.then(|| self.shared_feed(state, group, topic));
        let Some((key, feed)) = feed.flatten() else { return Some(HoldUp { at, is_brief: false }) };
        let table = feed.tables.get_mut(Feed::table_index(number))?;
        let stock = Stock::of(state, Some(position), table).up_to(offsets.end);
        while let Some(offset) = table.first_free(&stock, at.0) {
            if table.would_crowd(offset) {
                return Some(HoldUp { at, is_brief: offset > at.0 });
            }
            if !serving.graveyard.has_room() {
                serving.outbox.effect(Effect::Continue(found.queue.topic));
                break;
            }
            let (end, _) = table.stretch(&stock, Pick { offset, priority: None }, offsets.end);
            let part = (found, (offset - offsets.start) as u32, (end - offset) as u32);
            table.bury((&key, &feed.sieve, &stock), part, serving.graveyard);
        }
        // A member with a lease on it may take its time.
        Some(HoldUp { at, is_brief: feed.members.is_empty() })
    }

    /// The feed of a clustering group, which is made if it has none.
    fn shared_feed(
        &mut self,
        state: &State,
        group: GroupId,
        topic: TopicId,
    ) -> Option<(FeedKey, &mut Feed)> {
        let key = self.key_for(state, group, topic, "").ok()?;
        if !self.feeds.contains_key(&key) {
            let position = &state.subscription(group, topic)?.position;
            self.feeds.insert(key.clone(), Feed::new(state, &key, position, self.timeout).ok()?);
        }
        self.feeds.get_mut(&key).map(|feed| (key, feed))
    }
}
