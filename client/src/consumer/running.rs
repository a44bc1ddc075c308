//! A listener's running handlers, and the cancelling of those that hang.

use std::collections::HashMap;
use std::pin::Pin;
use std::time::Duration;

use apogeemq_protocol::limits::MAX_LEASE;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::{Instant, Sleep, sleep};

use super::claim::Grip;

/// One or more, with no allocation for one.
pub(super) struct Several<T> {
    pub first: T,
    pub rest: Vec<T>,
}

impl<T> Several<T> {
    pub fn map<U>(&self, change: impl Fn(&T) -> U) -> Several<U> {
        Several { first: change(&self.first), rest: self.rest.iter().map(change).collect() }
    }

    pub fn for_each(self, action: impl FnMut(T)) {
        std::iter::once(self.first).chain(self.rest).for_each(action);
    }
}

/// A message whose lease runs out is delivered again. If its handlers were left to hang, each
/// delivery would take another place until none was left.
pub(super) struct Running {
    tasks: JoinSet<()>,
    watched: HashMap<Id, Watched>,
    /// No handler is overdue before this. It is left early, which spares each a timer.
    alarm: Pin<Box<Sleep>>,
}

struct Watched {
    task: AbortHandle,
    since: Instant,
    grips: Several<Grip>,
}

impl Watched {
    /// When it is overdue, if `end` gives the ends of its leases.
    fn limit(&self, end: impl Fn(&Grip) -> Instant) -> Instant {
        let Several { first, rest } = &self.grips;
        // A message that was begun late in its lease is given its time, unless the order is at stake.
        let time =
            if first.lease.chain.is_some() { Duration::ZERO } else { first.lease.term.length };
        rest.iter().map(&end).fold(end(first).max(self.since + time), Instant::max)
    }
}

impl Running {
    pub fn new() -> Self {
        Self { tasks: JoinSet::new(), watched: HashMap::new(), alarm: Box::pin(sleep(MAX_LEASE)) }
    }

    pub fn count(&mut self) -> usize {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.forget(ended);
        }
        self.tasks.len()
    }

    pub fn spawn(&mut self, grips: Several<Grip>, task: impl Future<Output = ()> + Send + 'static) {
        let watched = Watched { task: self.tasks.spawn(task), since: Instant::now(), grips };
        let limit = watched.limit(|grip| grip.lease.term.end());
        if limit < self.alarm.deadline() {
            self.alarm.as_mut().reset(limit);
        }
        self.watched.insert(watched.task.id(), watched);
    }

    /// Cancels overdue handlers for as long as it is polled. With `until_one_ends`, it returns then.
    pub async fn watch(&mut self, until_one_ends: bool) {
        loop {
            tokio::select! {
                biased;
                () = &mut self.alarm => self.cancel_overdue(),
                Some(ended) = self.tasks.join_next_with_id(), if until_one_ends => {
                    return self.forget(ended);
                }
            }
        }
    }

    pub async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }

    pub async fn cancel(mut self) {
        self.tasks.shutdown().await;
    }

    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        self.watched.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
    }

    fn cancel_overdue(&mut self) {
        let now = Instant::now();
        let mut next = now + MAX_LEASE;
        self.watched.retain(|_, watched| {
            let limit = watched.limit(Grip::end);
            if now < limit {
                next = next.min(limit);
            } else if !watched.task.is_finished() {
                tracing::warn!("a handler has outlasted its lease, and is cancelled");
                watched.task.abort();
            }
            now < limit
        });
        self.alarm.as_mut().reset(next);
    }
}
