//! The messages that have been leased to a consumer and are not in its user's hands.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::delivery::{Claim, Lease};
use crate::Error;
use crate::stored::Arrivals;

/// How long a message that cannot be handled is kept before it is reported as failed. The broker
/// delivers it again at once, so without this it would go round in a hot loop.
const HOLD: Duration = Duration::from_secs(1);

/// A prefetched run. Dropping it reports nothing, so that it does not count as an attempt.
pub(super) struct Leased {
    pub lease: Arc<Lease>,
    pub messages: Arrivals,
}

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    has_held: Notify,
}

#[derive(Default)]
struct State {
    runs: VecDeque<Leased>,
    /// Each with the time at which to report it.
    held: VecDeque<(Instant, Claim)>,
    waker: Option<Waker>,
    has_ended: bool,
    /// The stream's last item, until it has been taken.
    error: Option<Error>,
}

impl Inbox {
    pub fn push(&self, runs: impl Iterator<Item = Leased>) {
        self.change(|state| state.runs.extend(runs));
    }

    /// Drops the runs that their brokers have taken back. They will be delivered again.
    pub fn purge(&self) {
        self.state.lock().runs.retain(|run| run.lease.is_live());
    }

    /// Ends the stream, with `error` as its last item, and reports the held messages now.
    pub fn end(&self, error: Option<Error>) {
        self.change(|state| {
            (state.has_ended, state.error) = (true, error);
            state.runs.clear();
            state.held.clear();
        });
    }

    /// The next run, or `None` after the end.
    pub fn poll_take(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Leased>, Error>> {
        let mut state = self.state.lock();
        if state.has_ended {
            return Poll::Ready(state.error.take().map_or(Ok(None), Err));
        }
        let Some(run) = state.runs.pop_front() else {
            state.waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(Ok(Some(run)))
    }

    /// Reports a message as failed after a pause.
    pub fn hold(&self, claim: Claim) {
        self.change(|state| state.held.push_back((Instant::now() + HOLD, claim)));
        self.has_held.notify_one();
    }

    pub fn take_held(&self, is_it: impl Fn(&Claim) -> bool) -> Option<Claim> {
        let held = &mut self.state.lock().held;
        let index = held.iter().rposition(|(_, claim)| is_it(claim))?;
        held.remove(index).map(|(_, claim)| claim)
    }

    /// Reports held messages as their pauses end, for as long as it is polled.
    pub async fn release_held(&self) {
        loop {
            let next = {
                let (held, now) = (&mut self.state.lock().held, Instant::now());
                held.drain(..held.partition_point(|(until, _)| *until <= now));
                held.front().map(|(until, _)| *until)
            };
            match next {
                Some(until) => sleep_until(until).await,
                None => self.has_held.notified().await,
            }
        }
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
