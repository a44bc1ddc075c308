//! The messages that have been leased to a consumer and are not in its user's hands.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::hands::Hands;
use super::lease::Lease;
use crate::Error;
use crate::stored::Arrivals;

/// A prefetched run. Dropping it reports nothing, so that it does not count as an attempt.
pub(super) struct Leased {
    pub lease: Arc<Lease>,
    pub messages: Arrivals,
}

/// Its runs refer back to it, so it has to be ended.
#[derive(Default)]
pub(super) struct Inbox {
    pub hands: Hands,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    runs: VecDeque<Leased>,
    /// How many messages those have.
    prefetched: u64,
    /// No run is too old to be begun before this.
    next_expiry: Option<Instant>,
    /// What each attachment was told with its latest delivery, by its consumer id.
    backlogs: BTreeMap<u64, u64>,
    waker: Option<Waker>,
    has_ended: bool,
    /// The stream's last item, until it has been taken.
    error: Option<Error>,
}

impl Inbox {
    pub fn push(&self, consumer_id: u64, backlog: u64, runs: impl Iterator<Item = Leased>) {
        self.change(|state| {
            // A lease that runs out frees its credit, so only this bounds an inbox that nobody reads.
            if state.next_expiry.is_some_and(|expiry| expiry <= Instant::now()) {
                state.purge();
            }
            state.backlogs.insert(consumer_id, backlog);
            for run in runs {
                state.count(&run);
                state.runs.push_back(run);
            }
        });
    }

    /// Takes back the rest of a run. It goes first, since its lease is the oldest.
    pub fn resume(&self, run: Leased) {
        self.change(|state| {
            state.count(&run);
            state.runs.push_front(run);
        });
    }

    /// Drops what an attachment that has ended was given, which its broker has taken back.
    pub fn forget(&self, consumer_id: u64) {
        let mut state = self.state.lock();
        state.backlogs.remove(&consumer_id);
        state.purge();
    }

    /// Ends the stream, with `error` as its last item.
    pub fn end(&self, error: Option<Error>) {
        self.change(|state| {
            (state.has_ended, state.error) = (true, error);
            state.runs.clear();
        });
    }

    /// The next run and how many messages wait behind it. Without one, `waker` is woken at a change.
    pub fn take(&self, waker: Option<&Waker>) -> Option<(Leased, u64)> {
        let mut state = self.state.lock();
        let Some(run) = state.runs.pop_front() else {
            state.waker = waker.cloned();
            return None;
        };
        state.prefetched -= run.messages.remaining();
        let behind = state.backlogs.values().fold(state.prefetched, |sum, n| n.saturating_add(sum));
        Some((run, behind))
    }

    /// Once the stream has ended, its last item if that has not been taken.
    pub fn take_end(&self) -> Option<Option<Error>> {
        let mut state = self.state.lock();
        state.has_ended.then(|| state.error.take())
    }

    /// Ready once it has that many messages, or will get no more.
    pub fn poll_filled(&self, cx: &mut Context<'_>, messages: u64) -> Poll<()> {
        let mut state = self.state.lock();
        if state.has_ended || state.prefetched >= messages {
            return Poll::Ready(());
        }
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Applies `change` and wakes the consumer, unless the stream has ended.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        if state.has_ended {
            return;
        }
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl State {
    fn count(&mut self, run: &Leased) {
        let begin_by = run.lease.begin_by();
        self.prefetched += run.messages.remaining();
        self.next_expiry = Some(self.next_expiry.map_or(begin_by, |other| other.min(begin_by)));
    }

    fn purge(&mut self) {
        let (mut runs, now) = (std::mem::take(&mut self.runs), Instant::now());
        runs.retain(|run| run.lease.tenure.is_live() && now < run.lease.begin_by());
        (self.prefetched, self.next_expiry) = (0, None);
        runs.iter().for_each(|run| self.count(run));
        self.runs = runs;
    }
}
