//! One result that many futures wait for, so that a message needs no channel of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

type Callback<T> = Box<dyn FnOnce(&T) + Send>;

pub(crate) struct Outcome<T> {
    value: OnceLock<T>,
    /// `value` is set while this is locked, so nobody can join the audience too late.
    audience: Mutex<Audience<T>>,
}

struct Audience<T> {
    wakers: Vec<Waker>,
    callbacks: Vec<Callback<T>>,
}

impl<T> Outcome<T> {
    pub fn new() -> Arc<Self> {
        let audience = Audience { wakers: Vec::new(), callbacks: Vec::new() };
        Arc::new(Self { value: OnceLock::new(), audience: Mutex::new(audience) })
    }

    /// Sets the value, unless it is set. This runs users' callbacks, so hold no lock.
    pub fn set(&self, value: T) {
        let mut audience = self.audience.lock();
        let value = self.value.get_or_init(|| value);
        let wakers = std::mem::take(&mut audience.wakers);
        let callbacks = std::mem::take(&mut audience.callbacks);
        drop(audience);
        wakers.into_iter().for_each(Waker::wake);
        callbacks.into_iter().for_each(|callback| shield(|| callback(value)));
    }

    pub fn watch(self: &Arc<Self>) -> Watcher<T> {
        Watcher { outcome: self.clone(), waker: usize::MAX }
    }
}

pub(crate) struct Watcher<T> {
    outcome: Arc<Outcome<T>>,
    /// Where its waker is in the audience, so that polling again adds no other.
    waker: usize,
}

impl<T> Watcher<T> {
    pub fn get(&self) -> Option<&T> {
        self.outcome.value.get()
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<&T> {
        if let Some(value) = self.outcome.value.get() {
            return Poll::Ready(value);
        }
        let wakers = &mut self.outcome.audience.lock().wakers;
        if let Some(value) = self.outcome.value.get() {
            return Poll::Ready(value);
        }
        let known = |index: &usize| wakers.get(*index).is_some_and(|w| w.will_wake(cx.waker()));
        let shared = [self.waker, wakers.len().wrapping_sub(1)].into_iter().find(known);
        self.waker = shared.unwrap_or_else(|| {
            wakers.push(cx.waker().clone());
            wakers.len() - 1
        });
        Poll::Pending
    }

    /// Calls `callback` with the value: now if it is set, and otherwise from whoever sets it.
    pub fn then(self, callback: impl FnOnce(&T) + Send + 'static) {
        let mut audience = self.outcome.audience.lock();
        match self.outcome.value.get() {
            None => audience.callbacks.push(Box::new(callback)),
            Some(value) => {
                drop(audience);
                shield(|| callback(value));
            }
        }
    }
}

/// A panic in a user's callback must not take the connection's task with it.
fn shield(callback: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(callback)).is_err() {
        tracing::error!("a send callback panicked");
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn every_watcher_gets_the_first_value() {
        let outcome = Outcome::new();
        let tasks: Vec<_> = (0..5)
            .map(|_| outcome.watch())
            .map(|mut watcher| tokio::spawn(poll_fn(move |cx| watcher.poll(cx).map(|n| *n))))
            .collect();
        tokio::task::yield_now().await;
        outcome.set(7);
        outcome.set(8);
        for task in tasks {
            assert_eq!(task.await.unwrap(), 7);
        }
    }

    #[tokio::test]
    async fn one_task_registers_one_waker_however_often_it_polls() {
        let outcome = Outcome::<()>::new();
        let mut watchers = [outcome.watch(), outcome.watch()];
        poll_fn(|cx| {
            (0..10).for_each(|n| assert!(watchers[n % 2].poll(cx).is_pending()));
            Poll::Ready(())
        })
        .await;
        assert_eq!(outcome.audience.lock().wakers.len(), 1);
    }

    #[test]
    fn callbacks_run_early_or_late_and_despite_a_panic_beside_them() {
        let (outcome, (early, calls)) = (Outcome::new(), mpsc::channel());
        let late = early.clone();
        outcome.watch().then(|_| panic!("on purpose"));
        outcome.watch().then(move |n| early.send(*n).unwrap());
        outcome.set(1);
        outcome.watch().then(move |n| late.send(n + 1).unwrap());
        assert_eq!(calls.iter().collect::<Vec<_>>(), [1, 2]);
    }
}
