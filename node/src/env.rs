//! Everything that a server takes from the world, so that a simulation can supply another world.

use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::SystemTime;

use apogeemq_protocol::Timestamp;
use apogeemq_store::fs::{FileSystem, OsFileSystem};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Access, Clock, Monitor, Network, Tcp};

/// Work that blocks.
pub type Job = Box<dyn FnOnce() + Send>;

/// Where work that blocks is done.
pub trait Workers: Debug + Send + Sync {
    /// Starts `job`.
    fn start(&self, job: Job);
}

/// A server's surroundings. Clones share them.
#[derive(Clone, Debug)]
pub struct Env {
    /// The disk. Its calls block, so they belong in [`Env::blocking`].
    pub fs: Arc<dyn FileSystem>,
    /// The network.
    pub network: Arc<dyn Network>,
    /// The source of [`Env::now`].
    pub clock: Arc<dyn Clock>,
    /// Where [`Env::blocking`] runs its jobs.
    pub workers: Arc<dyn Workers>,
    /// Where it shows its health and its metrics.
    pub monitor: Monitor,
    /// Who may connect to it.
    pub access: Arc<Access>,
    pub(crate) tls: Option<Arc<crate::tls::ServerTls>>,
    pub(crate) random: Arc<Mutex<fastrand::Rng>>,
}

impl Env {
    /// The real machine.
    pub fn system() -> Self {
        // The standard library keys its hashers from the operating system's entropy.
        let seed = RandomState::new().hash_one(SystemTime::now());
        Self {
            fs: Arc::new(OsFileSystem),
            network: Arc::new(Tcp),
            clock: Arc::new(System),
            workers: Arc::new(System),
            monitor: Monitor::default(),
            access: Arc::default(),
            tls: None,
            random: generator(seed),
        }
    }

    /// The same surroundings with a generator of their own that starts from `seed`.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { random: generator(seed), ..self }
    }

    /// The wall-clock time.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// A random number, fit for ids and jitter but not for secrets.
    pub fn random_u64(&self) -> u64 {
        self.random.lock().u64(..)
    }

    /// Starts `job` at once, away from the runtime's threads. It runs to its end even if the future
    /// is dropped. If it panics, so does the future.
    pub fn blocking<T, F>(&self, job: F) -> impl Future<Output = T> + Send + 'static + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (done, outcome) = oneshot::channel();
        self.workers.start(Box::new(move || drop(done.send(catch_unwind(AssertUnwindSafe(job))))));
        async move {
            match outcome.await {
                Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
                // Only a runtime that is shutting down drops a job, and it drops this task next.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

fn generator(seed: u64) -> Arc<Mutex<fastrand::Rng>> {
    Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)))
}

#[derive(Debug)]
struct System;

impl Clock for System {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }
}

impl Workers for System {
    fn start(&self, job: Job) {
        tokio::task::spawn_blocking(job);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_job_starts_without_being_polled() {
        let (started, seen) = oneshot::channel();
        let job = Env::system().blocking(move || started.send(7).is_ok());
        assert_eq!(seen.await, Ok(7));
        assert!(job.await);
    }

    #[tokio::test]
    #[should_panic(expected = "in the job")]
    async fn a_panic_reaches_whoever_waits() {
        Env::system().blocking(|| panic!("in the job")).await
    }

    #[test]
    fn a_seed_fixes_the_numbers() {
        let draw = |env: Env| [env.random_u64(), env.clone().random_u64()];
        assert_eq!(draw(Env::system().with_seed(1)), draw(Env::system().with_seed(1)));
        assert_ne!(draw(Env::system()), draw(Env::system()));
    }
}
