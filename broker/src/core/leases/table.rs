//! Who holds which offsets of one queue, for one feed.
//!
//! ```text
//!            ┌─────────── given back, or lost ──┐
//! parked ◀─▶ free ─▶ leased ─▶ done             │
//!            ▲         ├────────────────────────┘
//!            │         └─▶ judged ─▶ done, with a copy in the retry or dead-letter topic
//!            └─ resting ◀────┘
//! ```

use std::collections::BTreeSet;
use std::ops::Range;

use apogeemq_protocol::{QueueId, QueueOffset, Sequence, Timestamp};
use rangemap::{RangeMap, RangeSet};
use tokio::time::Instant;

use super::owners::Seat;
use super::stock::Searched;
use super::strands::Strands;
use super::sweep::Sweep;
use crate::core::{Amount, ConsumerId};
use crate::state::stored::Order;
use crate::state::{Progress, Setback, Tries, add_try, count};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub holder: ConsumerId,
    pub deadline: Instant,
    /// The average over the run, so that a lease needs no entry for each message.
    pub bytes_each: usize,
    /// Its holder has said that it is at work on it.
    pub begun: bool,
}

impl Lease {
    /// What `range` of this lease counts against its holder's credit.
    pub fn amount(&self, range: &Range<u64>) -> Amount {
        let messages = (range.end - range.start) as u32;
        Amount { messages, bytes: self.bytes_each * messages as usize }
    }
}

/// Some offsets of a lease.
pub(super) type Part = (Range<u64>, Lease);

/// What has happened to a free message.
#[derive(Clone, Copy, Debug)]
pub(super) struct History {
    pub tries: Tries,
    /// It has been leased under this master, whether or not that counted as an attempt.
    pub was_returned: bool,
}

/// Why a failed message is neither leased nor free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Aside {
    Judged,
    RestingUntil(Instant),
}

#[derive(Debug)]
pub(in crate::core) struct LeaseTable {
    /// Where the messages are.
    pub queue: QueueId,
    /// What consumers and settlements call it.
    pub number: u32,
    pub(super) seat: Seat,
    pub(super) strands: Strands,
    pub(super) searched: Searched,
    pub(super) sweep: Sweep,
    pub(super) order: Order,
    /// All but the free offsets. So redelivery is just making a gap.
    pub(super) taken: RangeSet<u64>,
    returned: RangeSet<u64>,
    leased: RangeMap<u64, Lease>,
    aside: RangeMap<u64, Aside>,
    /// When each rest ends, and its offsets.
    wakes: BTreeSet<(Instant, u64, u64)>,
    failures: RangeMap<u64, Tries>,
    /// What the queue no longer holds.
    gone: RangeSet<u64>,
    /// No message from this offset on is earlier in the log than this.
    horizon: (QueueOffset, Sequence),
}

impl LeaseTable {
    pub(super) fn new(
        queue: QueueId,
        number: u32,
        order: Order,
        progress: Option<&Progress>,
    ) -> Self {
        let Progress { done: taken, failures, .. } = progress.cloned().unwrap_or_default();
        let (seat, strands, leased, aside, wakes, gone, horizon) = Default::default();
        Self {
            queue,
            number,
            seat,
            strands,
            searched: Searched::default(),
            sweep: Sweep::default(),
            returned: RangeSet::new(),
            order,
            taken,
            leased,
            aside,
            wakes,
            failures,
            gone,
            horizon,
        }
    }

    /// Whether its next message has to wait for one before it.
    pub(super) fn is_blocked(&self) -> bool {
        self.order == Order::Queue && (self.has_leases() || !self.aside.is_empty())
    }

    /// Where the messages end that `free` begins with and that have the same history, and that history.
    pub(super) fn history(&self, free: Range<u64>) -> (u64, History) {
        let (free, tries) = self.alike(free);
        let (end, was_returned) = match self.returned.overlapping(&free).next() {
            None => (free.end, false),
            Some(returned) if returned.start > free.start => (returned.start, false),
            Some(returned) => (returned.end.min(free.end), true),
        };
        (end, History { tries, was_returned })
    }

    /// The first offsets `within` that await their verdict and have the same history, and that history.
    pub fn next_judged(&self, within: &Range<u64>) -> Option<(Range<u64>, Tries)> {
        let (judged, _) = self.aside.overlapping(within).find(|(_, why)| **why == Aside::Judged)?;
        Some(overlap(judged, within)).filter(|part| !part.is_empty()).map(|part| self.alike(part))
    }

    /// A sequence number that the message at `offset` is not before.
    pub(super) fn earliest(&self, offset: QueueOffset) -> Sequence {
        if offset >= self.horizon.0 { self.horizon.1 } else { Sequence(0) }
    }

    pub(super) fn set_earliest(&mut self, offset: QueueOffset, sequence: Sequence) {
        self.horizon = (offset, sequence);
    }

    pub(super) fn lease(&mut self, range: Range<u64>, lease: Lease) {
        self.taken.insert(range.clone());
        self.leased.insert(range, lease);
    }

    /// Holds back messages of a strand until those before them are done.
    pub(super) fn park(&mut self, range: Range<u64>) {
        self.taken.insert(range.clone());
        self.strands.park(range);
    }

    /// Makes `range` done, and returns the leases that this ends.
    pub(super) fn ack(&mut self, range: Range<u64>) -> Vec<Part> {
        let ended = self.end_leases(&range, |_| true);
        self.finish(range);
        ended
    }

    /// Makes offsets done that nobody holds.
    pub fn finish(&mut self, range: Range<u64>) {
        self.failures.remove(range.clone());
        self.aside.remove(range.clone());
        self.returned.remove(range.clone());
        self.taken.insert(range.clone());
        self.strands.finish(range).into_iter().for_each(|next| self.taken.remove(next));
    }

    /// Ends the chosen leases within `range`. The caller must then free, lose or judge their offsets.
    pub(super) fn end_leases(
        &mut self,
        range: &Range<u64>,
        chosen: impl Fn(&Lease) -> bool,
    ) -> Vec<Part> {
        let overlapping = self.leased.overlapping(range).filter(|(_, lease)| chosen(lease));
        let ended: Vec<_> =
            overlapping.map(|(part, lease)| (overlap(part, range), *lease)).collect();
        ended.iter().for_each(|(part, _)| self.leased.remove(part.clone()));
        ended
    }

    /// The parts of `range` that others than `holder` hold.
    pub(super) fn held_by_others(&self, range: &Range<u64>, holder: ConsumerId) -> RangeSet<u64> {
        let others = self.leased.overlapping(range).filter(|(_, lease)| lease.holder != holder);
        others.map(|(part, _)| overlap(part, range)).collect()
    }

    /// All that `holder` holds below `end`.
    pub(super) fn held_by(&self, holder: ConsumerId, end: u64) -> RangeSet<u64> {
        let own = self.leased.overlapping(0..end).filter(|(_, lease)| lease.holder == holder);
        own.map(|(part, _)| part.clone()).collect()
    }

    /// Changes the leases that `holder` has within `range`, and returns them.
    pub(super) fn amend(
        &mut self,
        range: &Range<u64>,
        holder: ConsumerId,
        change: impl Fn(Lease) -> Lease,
    ) -> Vec<Part> {
        let held = self.end_leases(range, |lease| lease.holder == holder);
        self.leased.extend(held.iter().map(|(part, lease)| (part.clone(), change(*lease))));
        held
    }

    pub(super) fn free(&mut self, range: Range<u64>) {
        self.taken.remove(range.clone());
        self.returned.insert(range.clone());
        self.searched.on_freed(&range);
        self.sweep.on_freed(&range);
        self.finish_gone(&range);
    }

    /// Frees `range`, and returns the parts for which that counts as an attempt: all but suspects,
    /// which would have been begun had their consumer got to them.
    pub(super) fn lose(&mut self, range: Range<u64>) -> Vec<Range<u64>> {
        let suspects = self.failures.overlapping(&range).filter(|(_, tries)| tries.is_suspect());
        let suspects: RangeSet<u64> = suspects.map(|(part, _)| part.clone()).collect();
        let counted: Vec<_> = suspects.gaps(&range).collect();
        counted.iter().for_each(|part| add_try(&mut self.failures, part.clone(), Setback::Lost));
        self.free(range);
        counted
    }

    pub(super) fn judge(&mut self, range: Range<u64>) {
        self.aside.insert(range.clone(), Aside::Judged);
        self.finish_gone(&range);
    }

    /// Counts an attempt of judged messages, and keeps them back until `until`.
    pub(super) fn rest(&mut self, range: Range<u64>, setback: Setback, until: Instant) {
        add_try(&mut self.failures, range.clone(), setback);
        self.hold(range, until);
    }

    /// Keeps messages back until `until`, which from here on counts instead of the logged time.
    pub(super) fn hold(&mut self, range: Range<u64>, until: Instant) {
        let tried = self.failures.overlapping(&range).map(|(part, tries)| {
            (overlap(part, &range), Tries { resting_until: Timestamp(0), ..*tries })
        });
        self.failures.extend(tried.collect::<Vec<_>>());
        self.taken.insert(range.clone());
        self.wakes.insert((until, range.start, range.end));
        self.aside.insert(range, Aside::RestingUntil(until));
    }

    /// Frees the messages that have rested.
    pub(super) fn wake(&mut self, now: Instant) {
        while let Some(&(until, start, end)) =
            self.wakes.first().filter(|(until, ..)| *until <= now)
        {
            self.wakes.pop_first();
            let range = start..end;
            let rested = self
                .aside
                .overlapping(&range)
                .filter(|(_, why)| **why == Aside::RestingUntil(until));
            for part in rested.map(|(part, _)| overlap(part, &range)).collect::<Vec<_>>() {
                self.aside.remove(part.clone());
                self.free(part);
            }
        }
    }

    /// The offsets that must not be handled while the message at `failed` is not done.
    pub(super) fn followers(&self, failed: u64) -> Range<u64> {
        match self.order {
            Order::None => failed..failed,
            Order::Queue => failed..u64::MAX,
            Order::Key => failed..self.strands.stretch_end(failed).unwrap_or(failed),
        }
    }

    /// Notes what the queue no longer holds. Leases on it run their course, since their holders are
    /// still at work.
    pub(super) fn forget(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.gone.insert(range.clone());
            self.leased
                .gaps(&range)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|part| self.finish(part));
        }
    }

    pub fn in_flight(&self) -> u64 {
        count(self.leased.iter().flat_map(|(range, _)| self.gone.gaps(range)))
    }

    /// How many have failed, and are waiting here for their next attempt.
    pub fn retrying(&self) -> u64 {
        count(self.aside.iter().map(|(range, _)| range.clone()))
    }

    pub(super) fn first_leased(&self) -> Option<u64> {
        self.leased.iter().flat_map(|(range, _)| self.gone.gaps(range)).map(|it| it.start).next()
    }

    pub(super) fn holder_of(&self, offset: u64) -> Option<ConsumerId> {
        self.leased.get(&offset).map(|lease| lease.holder)
    }

    pub(super) fn has_leases(&self) -> bool {
        !self.leased.is_empty()
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    pub(super) fn gaps(&self) -> usize {
        self.taken.len()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.leased.iter().map(|(_, lease)| lease.deadline).min()
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.wakes.first().map(|(until, ..)| *until)
    }

    fn finish_gone(&mut self, range: &Range<u64>) {
        let gone: Vec<_> = self.gone.overlapping(range).map(|gone| overlap(gone, range)).collect();
        gone.into_iter().for_each(|part| self.finish(part));
    }

    /// The first part of `range` whose messages have the same history.
    fn alike(&self, range: Range<u64>) -> (Range<u64>, Tries) {
        match self.failures.overlapping(&range).next() {
            None => (range, Tries::default()),
            Some((failed, _)) if failed.start > range.start => {
                (range.start..failed.start, Tries::default())
            }
            Some((failed, tries)) => (overlap(failed, &range), *tries),
        }
    }
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}
