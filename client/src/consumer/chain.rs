//! A span of an ordered group, whose messages are begun and settled in their order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::inbox::Leased;
use super::lease::{Lease, Term, lapsed};
use super::ranges::covers;
use super::settlement::{Answer, Settlement};
use crate::outcome::{Outcome, Watcher};
use crate::stored::Arrivals;

pub(super) struct Chain {
    pub queue: u32,
    pub offsets: Range<u64>,
    /// Leases of some of the same messages from before a reconnection. If a handler that is still
    /// running under one were not waited for, it could finish after its message's successor.
    earlier: Vec<Weak<Lease>>,
    /// Apart from `state`, because it is used under the locks of the inbox and of the settler.
    begin_by: Mutex<Instant>,
    state: Mutex<State>,
}

struct State {
    /// The first message whose settlement has not been passed on.
    next: u64,
    /// Where the messages begin that have been acked since a session last committed one.
    acked_from: u64,
    /// How many messages have been handed out and not settled.
    in_hand: usize,
    /// Settlements that wait for those of earlier messages in the same batch.
    early: BTreeMap<u64, (Settlement, Arc<Outcome<Answer>>)>,
    /// Whether a message has failed, so that the broker has taken back those after it.
    is_broken: bool,
    /// What is to be handed out once everything in hand is acked.
    rest: Option<Arrivals>,
}

impl Chain {
    pub fn new(messages: &Arrivals, begin_by: Instant, earlier: &[Weak<Lease>]) -> Self {
        let (queue, offsets) = (messages.queue(), messages.offsets.clone());
        let overlaps = |other: &Self| {
            other.queue == queue
                && other.offsets.start < offsets.end
                && offsets.start < other.offsets.end
        };
        let earlier = earlier.iter().filter(|lease| {
            lease.upgrade().is_some_and(|lease| lease.chain.as_ref().is_some_and(overlaps))
        });
        let state = Mutex::new(State {
            next: offsets.start,
            acked_from: offsets.start,
            in_hand: 0,
            early: BTreeMap::new(),
            is_broken: false,
            rest: None,
        });
        let begin_by = Mutex::new(begin_by);
        Self { queue, earlier: earlier.cloned().collect(), offsets, begin_by, state }
    }

    pub fn begin_by(&self) -> Instant {
        *self.begin_by.lock()
    }

    pub fn set_begin_by(&self, begin_by: Instant) {
        *self.begin_by.lock() = begin_by;
    }

    pub fn follows_running_work(&self, now: Instant) -> bool {
        self.earlier.iter().filter_map(Weak::upgrade).any(|lease| {
            lease.chain.as_ref().is_some_and(|chain| chain.state.lock().in_hand > 0)
                && now < lease.end(self.queue, self.offsets.start)
        })
    }

    /// The messages that are still leased, unless one has failed.
    pub fn unsettled(&self) -> Option<Range<u64>> {
        let state = self.state.lock();
        (!state.is_broken).then_some(state.next..self.offsets.end)
    }

    pub fn note_handed_out(&self) {
        self.state.lock().in_hand += 1;
    }

    /// Keeps `rest` back. Call it before what was handed out can be acked.
    pub fn park(&self, rest: Arrivals) {
        let mut state = self.state.lock();
        if !state.is_broken && !rest.offsets.is_empty() {
            state.rest = Some(rest);
        }
    }

    /// Passes an ack or a failure on once every earlier message is acked, and never if one fails.
    /// `lease` is the one that has this chain.
    pub fn settle(
        &self,
        lease: &Arc<Lease>,
        offset: u64,
        settlement: Settlement,
    ) -> Watcher<Answer> {
        let mut state = self.state.lock();
        state.in_hand -= 1;
        if offset != state.next && !state.is_broken {
            let outcome = Outcome::new();
            state.early.insert(offset, (settlement, outcome.clone()));
            return outcome.watch();
        }
        let answer = self.pass_on(lease, &mut state, offset, settlement);
        loop {
            let (next, is_broken) = (state.next, state.is_broken);
            let is_due = |offset: u64| offset == next || is_broken;
            let Some(entry) = state.early.first_entry().filter(|entry| is_due(*entry.key())) else {
                break;
            };
            let (offset, (settlement, outcome)) = entry.remove_entry();
            self.pass_on(lease, &mut state, offset, settlement)
                .then(move |answer| outcome.set(answer.clone()));
        }
        let rest = if state.in_hand == 0 { state.rest.take() } else { None };
        drop(state);
        if let Some(messages) = rest {
            self.renew(lease, messages.offsets.clone());
            lease.tenure.inbox.resume(Leased { lease: lease.clone(), messages });
        }
        answer
    }

    /// Keeps the time that earlier messages took from being held against the rest, which would
    /// otherwise run out of lease under a handler that is slow but healthy.
    fn renew(&self, lease: &Arc<Lease>, rest: Range<u64>) {
        let (queue, offset) = (self.queue, rest.start);
        let term = Term { since: Instant::now(), length: lease.term.length };
        let is_worn = lease.end(queue, offset) + term.length / 10 < term.end();
        if !is_worn || term.since >= self.begin_by() {
            return;
        }
        let answer = lease.send_if_held(Settlement::Extended(0), queue, rest);
        lease.set_end(queue, offset, term.end());
        let lease = lease.clone();
        answer.then(move |answer| match (answer, &lease.chain) {
            (Ok(lapsed), Some(chain)) if !covers(lapsed, queue, offset) => {
                chain.set_begin_by(chain.begin_by().max(term.begin_by()));
            }
            _ => lease.set_end(queue, offset, term.since),
        });
    }

    fn pass_on(
        &self,
        lease: &Lease,
        state: &mut State,
        offset: u64,
        settlement: Settlement,
    ) -> Watcher<Answer> {
        // The message may be running again by now, and its successor must wait for that.
        if Instant::now() >= lease.end(self.queue, offset) {
            (state.is_broken, state.rest) = (true, None);
        }
        if state.is_broken {
            return lapsed(self.queue, offset..offset + 1);
        }
        state.next = offset + 1;
        if let Settlement::Committed = settlement {
            state.acked_from = state.next;
            return lapsed(self.queue, offset..offset + 1);
        }
        if let Settlement::Acked = settlement {
            // From the start, so that an ack which is lost leaves no hole behind one that is not.
            let offsets = state.acked_from..state.next;
            return lease.tenure.settler.settle(lease.holder, settlement, self.queue, offsets);
        }
        (state.is_broken, state.rest) = (true, None);
        lease.send_if_held(settlement, self.queue, offset..offset + 1)
    }
}
