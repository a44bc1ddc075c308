//! What a process shows to those who watch it: `/metrics`, `/healthz` and `/readyz`.
//!
//! Events, such as sends, are counted as they happen, through the `metrics` macros. Levels, such as
//! a group's backlog, are asked of a [`Subject`] at each scrape and then forgotten, so they cost
//! nothing in between, and the series of something that is gone goes with it.
//!
//! No global recorder is ever installed. A server records within [`Monitor::enter`] or
//! [`Monitor::around`], which add its labels, so several can share a process. With no listener those
//! do nothing, and the events go to whatever recorder the embedding program has.

mod http;
mod labelled;
mod metric;
#[cfg(test)]
mod tests;

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use metrics::{Label, gauge, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;
use tracing::info;

use self::labelled::Labelled;
pub use self::metric::{Levels, Metric};
use crate::{BindError, Env};

/// In seconds. A send's own time-outs are at 5.
const BUCKETS: &[f64] = &[
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];
/// The recorder keeps a histogram's every sample until it is told to sort them into buckets.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

const BUILD: Metric = Metric::gauge("apogee_build_info", "Always 1, with the release as a label");

/// A running server, as its monitor sees it.
pub trait Subject: Send + Sync {
    /// Whether it is ready and, if not, why. This must not wait.
    fn readiness(&self) -> Result<(), String>;

    /// Measures its levels, leaving out any that cannot be had within a few seconds.
    fn measure<'a>(&'a self, levels: &'a Levels) -> BoxFuture<'a, ()>;
}

/// A handle on a process's HTTP listener, and on one server's entry there. The default has no
/// listener, and does nothing.
#[derive(Clone, Default)]
pub struct Monitor {
    board: Option<Arc<Board>>,
    entry: Option<Arc<Entry>>,
}

/// What the listener serves.
struct Board {
    events: Arc<PrometheusRecorder>,
    entries: Mutex<Vec<Weak<Entry>>>,
    /// One scrape at a time, so that many scrapers cannot crowd out a server's work.
    turn: tokio::sync::Mutex<()>,
}

struct Entry {
    name: String,
    recorder: Labelled,
    /// Why it is not ready, whatever its subject says.
    excuse: Mutex<Option<&'static str>>,
    subject: Mutex<Option<Weak<dyn Subject>>>,
}

impl Monitor {
    /// Serves HTTP on `address` for as long as the runtime runs. It shows the servers that are then
    /// started with this as their [`Env::monitor`].
    pub async fn listen(env: &Env, address: &str) -> Result<Self, BindError> {
        let failed = |cause| BindError::Http { address: address.into(), cause };
        let listener = env.network.listen(address).await.map_err(failed)?;
        info!(http = %listener.address().map_err(failed)?, "serving /metrics, /healthz and /readyz");
        let board = Arc::new(Board::new());
        tokio::spawn(http::serve(listener, env.clone(), board.clone()));
        let events = board.events.handle();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                events.run_upkeep();
            }
        });
        Ok(Self { board: Some(board), entry: None })
    }

    /// Adds an entry that lasts as long as the returned handle and its clones. Its series get
    /// `labels`. It is not ready until it is [shown](Self::show).
    pub fn enrol(&self, name: String, labels: &[(&'static str, String)]) -> Self {
        let Some(board) = &self.board else { return Self::default() };
        let labels = labels.iter().map(|(key, value)| Label::new(*key, value.clone()));
        let entry = Arc::new(Entry {
            name,
            recorder: Labelled::new(board.events.clone(), labels.collect()),
            excuse: Mutex::new(Some("it is starting")),
            subject: Mutex::default(),
        });
        let mut entries = board.entries.lock();
        entries.retain(|entry| entry.strong_count() > 0);
        entries.push(Arc::downgrade(&entry));
        Self { board: Some(board.clone()), entry: Some(entry) }
    }

    /// Has `subject` answer for this entry from now on, without keeping it alive.
    pub fn show(&self, subject: &Arc<impl Subject + 'static>) {
        if let Some(entry) = &self.entry {
            *entry.subject.lock() = Some(Arc::downgrade(subject) as Weak<dyn Subject>);
            *entry.excuse.lock() = None;
        }
    }

    /// Makes this entry not ready, for this reason, until the next [`Self::show`].
    pub fn excuse(&self, reason: &'static str) {
        if let Some(entry) = &self.entry {
            *entry.excuse.lock() = Some(reason);
        }
    }

    /// Runs `work` so that what it records, and the handles that it makes, belong to this entry.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.entry {
            Some(entry) => with_local_recorder(&entry.recorder, work),
            None => work(),
        }
    }

    /// [`Self::enter`] for a future. It does not extend to the tasks that the future spawns.
    pub async fn around<F: Future>(self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|context| self.enter(|| future.as_mut().poll(context))).await
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.entry.as_ref().map(|entry| &entry.name)).finish()
    }
}

impl Board {
    fn new() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(BUCKETS).expect("there are buckets");
        let events = Arc::new(builder.build_recorder());
        with_local_recorder(&*events, || {
            BUILD.describe();
            gauge!(BUILD.name(), "version" => env!("CARGO_PKG_VERSION")).set(1);
        });
        Self { events, entries: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }

    fn entries(&self) -> Vec<Arc<Entry>> {
        self.entries.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// An error has a line for each server that is not ready.
    fn readiness(&self) -> Result<(), String> {
        let entries = self.entries();
        if entries.is_empty() {
            return Err("no server is running\n".into());
        }
        let troubles = entries.iter().filter_map(|entry| {
            Some(format!("{} is not ready: {}\n", entry.name, entry.readiness().err()?))
        });
        Some(troubles.collect::<String>()).filter(|text| !text.is_empty()).map_or(Ok(()), Err)
    }

    async fn scrape(&self, env: &Env) -> String {
        let _turn = self.turn.lock().await;
        let sheet = Arc::new(PrometheusBuilder::new().build_recorder());
        join_all(self.entries().iter().map(async |entry| {
            if let Some(subject) = entry.subject() {
                subject.measure(&Levels::new(entry.recorder.onto(sheet.clone()))).await;
            }
        }))
        .await;
        let (events, levels) = (self.events.handle(), sheet.handle());
        env.blocking(move || events.render() + &levels.render()).await
    }
}

impl Entry {
    fn subject(&self) -> Option<Arc<dyn Subject>> {
        self.subject.lock().as_ref()?.upgrade()
    }

    fn readiness(&self) -> Result<(), String> {
        let excuse = *self.excuse.lock();
        match excuse {
            Some(excuse) => Err(excuse.into()),
            None => self.subject().ok_or("it is stopping")?.readiness(),
        }
    }
}
