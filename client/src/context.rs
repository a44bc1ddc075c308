//! What every part of a client takes from outside: time, randomness, the network and the runtime.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::transport::Dialer;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::producer::Buffers;
use crate::{Credentials, Error, Event};

pub(crate) type WallClock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

pub(crate) struct Context {
    pub timeout: Duration,
    pub dialer: Arc<dyn Dialer>,
    pub credentials: Option<Credentials>,
    pub events: broadcast::Sender<Event>,
    /// Changes whenever any link comes up or goes down.
    pub links_changed: watch::Sender<()>,
    /// The last step of a shutdown: it ends every task in `tasks`.
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
    pub runtime: Handle,
    /// Whether it has to act the same on any machine.
    pub is_seeded: bool,
    pub buffers: Buffers,
    wall_clock: WallClock,
    rng: Mutex<fastrand::Rng>,
}

impl Context {
    pub fn new(
        timeout: Duration,
        dialer: Arc<dyn Dialer>,
        credentials: Option<Credentials>,
        wall_clock: WallClock,
        seed: Option<u64>,
    ) -> Arc<Self> {
        Arc::new(Self {
            timeout,
            dialer,
            credentials,
            events: broadcast::Sender::new(256),
            links_changed: watch::Sender::new(()),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            runtime: Handle::current(),
            buffers: Buffers::default(),
            wall_clock,
            is_seeded: seed.is_some(),
            rng: Mutex::new(fastrand::Rng::with_seed(
                seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            )),
        })
    }

    /// The deadline of a call that starts now.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    pub fn timed_out(&self, cause: impl Display) -> Error {
        Error::Timeout { waited: self.timeout, cause: cause.to_string() }
    }

    pub fn wall_time(&self) -> Timestamp {
        (self.wall_clock)().into()
    }

    pub fn wall_micros(&self) -> u64 {
        (self.wall_clock)().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
    }

    pub fn random(&self) -> u64 {
        self.rng.lock().u64(..)
    }

    /// What a set knows a series of numbered batches by.
    pub fn new_producer_id(&self) -> u128 {
        // The time tells apart clients that were given one seed.
        let low = self.random() ^ self.wall_time().0;
        u128::from(self.random()) << 64 | u128::from(low)
    }

    /// Runs `task` until it ends or the client stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(task), &self.runtime);
    }
}

/// Runs a closure when dropped, which for a task's future includes the end of its runtime.
pub(crate) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
