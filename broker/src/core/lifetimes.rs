//! Messages whose time to live has ended, on their way to a group's dead letters.
//!
//! They are found wherever a group's messages are read: by dispatch, by cursors and by sweeps. So
//! they are at hand, and are logged at the end of the same turn, before any ack can pass them.

use apogeemq_protocol::batch::{Origin, Terms};
use apogeemq_protocol::retries::EXPIRED_REASON;
use apogeemq_protocol::{QueueOffset, Timestamp};
use apogeemq_store::Found;
use metrics::counter;

use super::leases::FeedKey;
use super::moves::origin_of;
use super::transfer::Transfer;
use super::{Core, Effect, Now, queries};
use crate::state::stored;
use crate::state::stored::change::Kind;

/// How much is taken up in one turn.
const TURN_BYTES: usize = 2 << 20;
const RUN_OVERHEAD_BYTES: usize = 512;

/// The first of some messages, of which all or none have expired.
pub(super) struct Lives {
    pub count: u32,
    pub have_ended: bool,
    /// When the first of them expires, if any does.
    pub earliest: Option<Timestamp>,
}

impl Lives {
    /// Looks at up to `most` messages after the first `skip` of `found`, in a topic with that time to live.
    pub fn of(found: &Found, skip: u32, most: u32, ttl_ms: u64, now: Timestamp) -> Self {
        let expiry = |terms: Terms| terms.expiry(found.time, ttl_ms);
        let has_ended = |expiry: Option<Timestamp>| expiry.is_some_and(|expiry| expiry < now);
        if !found.run.may_have_terms() {
            let earliest = expiry(Terms::default());
            return Self { count: most, have_ended: has_ended(earliest), earliest };
        }
        let mut lives = Self { count: 0, have_ended: false, earliest: None };
        for entry in found.run.entries().skip(skip as usize).take(most as usize) {
            let expiry = expiry(entry.terms());
            if lives.count > 0 && has_ended(expiry) != lives.have_ended {
                break;
            }
            let earliest = lives.earliest.into_iter().chain(expiry).min();
            lives = Self { count: lives.count + 1, have_ended: has_ended(expiry), earliest };
        }
        lives
    }
}

/// Expired messages that a feed is done with.
pub(super) struct Burial {
    pub key: FeedKey,
    /// What consumers call their queue.
    pub number: u32,
    pub found: Found,
    pub attempts: u32,
    pub were_routed: bool,
}

/// An expired message that a group's cursor must not pass yet.
#[derive(Clone, Copy)]
pub(super) struct HoldUp {
    pub at: QueueOffset,
    /// Most likely it waits only for its dead letter to be committed.
    pub is_brief: bool,
}

/// The burials of one turn.
pub(super) struct Graveyard {
    /// Not on a slave, on a full disk, or while too much is uncommitted.
    pub is_open: bool,
    burials: Vec<Burial>,
    bytes: usize,
}

impl Graveyard {
    /// If not, the next turn has room again.
    pub fn has_room(&self) -> bool {
        self.bytes < TURN_BYTES
    }

    /// `cost` is how many times over its bytes count.
    pub fn add(&mut self, burial: Burial, cost: usize) {
        self.bytes += RUN_OVERHEAD_BYTES + cost * burial.found.run.size();
        self.burials.push(burial);
    }
}

impl Core {
    pub(super) fn graveyard(&self) -> Graveyard {
        let is_open = self.serving_master().is_some_and(|master| !master.is_handing_over())
            && self.may_transfer()
            && self.disk.has_room_to_move();
        Graveyard { is_open, burials: Vec::new(), bytes: 0 }
    }

    pub(super) fn bury(&mut self, now: Now, graveyard: Graveyard) {
        // Another turn, so that the records are written at once.
        let again = graveyard.burials.first().map(|burial| Effect::Continue(burial.key.topic));
        let mut transfer = Transfer::default();
        for burial in graveyard.burials {
            self.add_burial(&burial, &mut transfer);
            if transfer.is_full() {
                self.log_transfer(now, std::mem::take(&mut transfer));
            }
        }
        self.log_transfer(now, transfer);
        again.into_iter().for_each(|again| self.outbox.effect(again));
    }

    fn add_burial(&self, burial: &Burial, transfer: &mut Transfer) {
        let Burial { ref key, number, ref found, attempts, were_routed } = *burial;
        let subscribed = queries::subscribed(&self.state, key.group, key.topic).ok();
        let Some(((topic, group, subscription), feed)) = subscribed.zip(self.leases.feed(key))
        else {
            return;
        };
        let acked = vec![stored::Range::new(number, found.offset.0..found.end().0)];
        transfer.changes.push(Kind::Settlement(stored::Settlement { acked, ..key.settlement() }));
        let dead = group.dead_queue(subscription);
        if self.state.queue(dead).is_none() {
            return;
        }
        let mut letters = 0;
        for (offset, (entry, body)) in (found.offset.0..).zip(found.run.messages()) {
            if feed.takes(number, were_routed, &entry) {
                let earlier = origin_of(&entry, &topic.name, number, offset);
                let attempts = earlier.attempts.saturating_add(attempts);
                let origin = Origin { attempts, reason: EXPIRED_REASON, ..earlier };
                let terms = Terms { lifetime: None, ..entry.terms() };
                let copies =
                    transfer.copies(dead, None, entry.size() + EXPIRED_REASON.len() + body.len());
                copies.push_copy_on(&terms, &entry, &origin, body);
                letters += 1;
            }
        }
        counter!("apogee_dead_letters_total").increment(letters);
    }
}
