//! Services that use the SDK's features, and record what they are told.
//!
//! 1. [`Trial::prepare`] declares the topics and groups, on a sound cluster.
//! 2. Each service runs [`Trial::serve`], which plays every role of the [`Plan`]. It may be killed
//!    and started again. Meanwhile the caller does its harm.
//! 3. Once all is repaired, [`Trial::conclude`] demands progress, waits until every party has caught
//!    up, and reads everything back from each replica.

mod audit;
mod consuming;
mod layout;
mod listening;
mod operating;
mod producing;
mod purging;
mod reading;
mod sessions;
mod transacting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_client::{Client, Error, Order};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

pub use self::audit::is_in_sync;
pub use self::layout::{Feature, GUESTS, ORDERS, Plan};
use crate::{Event, History, Label, Name};

/// The consume time-out of every group, for [`Rules::lease`](crate::Rules::lease).
pub const LEASE: Duration = Duration::from_secs(2);

/// One run of the workload. Clones share it.
#[derive(Clone)]
pub struct Trial(Arc<Shared>);

struct Shared {
    plan: Plan,
    history: History,
    phase: watch::Sender<Phase>,
    /// The services that will send nothing more.
    done: Mutex<BTreeSet<usize>>,
    /// The services' database: whether each local transaction has committed.
    outcomes: Mutex<BTreeMap<Label, bool>>,
    /// What some member has asked to have copied to a retry topic.
    retried: Mutex<BTreeSet<consuming::Instance>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    /// The operator leaves the cluster alone.
    Recovering,
    /// Each producer stops at its first success, and consumers ack all that they get.
    Draining,
}

/// One role of one life of a service.
struct Actor {
    trial: Trial,
    client: Client,
    service: usize,
    /// Tells this life from all others.
    life: u64,
    rng: Rng,
}

impl Trial {
    /// A run that has not begun.
    pub fn new(plan: Plan, history: History) -> Self {
        let (done, outcomes, retried) = Default::default();
        Self(Arc::new(Shared {
            plan,
            history,
            phase: watch::Sender::new(Phase::Running),
            done,
            outcomes,
            retried,
        }))
    }

    /// What has happened so far.
    pub fn history(&self) -> &History {
        &self.0.history
    }

    /// Declares the topics, and subscribes every party.
    pub async fn prepare(&self, client: &Client) -> Result<(), Error> {
        layout::declare(&self.0.plan, client, self.history()).await
    }

    /// Is the service with this number, until it is dropped.
    pub async fn serve(self, client: Client, service: usize, seed: u64) {
        let (life, mut rng, plan) = (self.history().number(), Rng::with_seed(seed), &self.0.plan);
        let mut actor = || Actor {
            trial: self.clone(),
            client: client.clone(),
            service,
            life,
            rng: rng.fork(),
        };
        let (mut producers, mut others) = (JoinSet::new(), JoinSet::new());
        for lane in producing::lanes(plan) {
            producers.spawn(producing::produce(actor(), lane));
        }
        for group in layout::groups(plan) {
            match group.style {
                layout::Style::Cursor => others.spawn(reading::follow(actor(), group)),
                layout::Style::Session => others.spawn(sessions::forward(actor(), group)),
                layout::Style::Guests => continue,
                layout::Style::Ordered(Order::Key) | layout::Style::Selecting(_)
                    if service == 1 =>
                {
                    others.spawn(listening::listen(actor(), group))
                }
                _ => others.spawn(consuming::consume(actor(), group)),
            };
        }
        if plan.has(Feature::Transactions) {
            let (idle, done) = tokio::sync::oneshot::channel();
            others.spawn(transacting::transact(actor(), idle));
            producers.spawn(async { _ = done.await });
        }
        if plan.has(Feature::Requests) {
            producers.spawn(sessions::ask(actor()));
            others.spawn(sessions::answer(actor()));
        }
        if plan.has(Feature::Bulk) {
            others.spawn(reading::browse(actor()));
            others.spawn(reading::eavesdrop(actor()));
        }
        if plan.has(Feature::Operator) && service == 0 {
            producers.spawn(operating::operate(actor()));
        }
        producers.join_all().await;
        self.0.done.lock().insert(service);
        others.join_all().await;
    }

    /// Ends the run, giving each step `patience`. Every server and service must be up or starting.
    pub async fn conclude(&self, client: &Client, patience: Duration) {
        if let Err(what) = audit::conclude(self, client, patience).await {
            self.history().record(Event::Stalled(what));
        }
    }
}

impl Actor {
    fn plan(&self) -> &Plan {
        &self.trial.0.plan
    }

    fn history(&self) -> &History {
        self.trial.history()
    }

    fn record(&self, event: Event) {
        self.history().record(event);
    }

    fn phase(&self) -> Phase {
        *self.trial.0.phase.borrow()
    }

    /// Whether to do something unusual, which happens once in `odds` and never while draining.
    fn dares(&mut self, odds: u32) -> bool {
        self.phase() < Phase::Draining && self.rng.u32(..odds) == 0
    }

    /// Waits for the plan's pace times `factor`, on average.
    async fn pause(&mut self, factor: f64) {
        let factor = if self.phase() < Phase::Draining { factor } else { factor.min(1.0) };
        sleep(self.plan().pace.mul_f64(2.0 * factor * self.rng.f64())).await;
    }

    /// Repeats a call that faults may spoil until it works.
    async fn insist<T, F: Future<Output = Result<T, Error>>>(&self, call: impl Fn() -> F) -> T {
        loop {
            match call().await {
                Ok(result) => return result,
                Err(error) => self.excuse(&error),
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Records an error as a surprise unless a fault can explain it.
    fn excuse(&self, error: &Error) {
        use apogeemq_client::RefusalCode::{Damaged, DiskFull};
        tracing::debug!("{error}");
        if !error.is_transient() && !matches!(error.refusal_code(), Some(Damaged | DiskFull)) {
            self.record(Event::Surprise(format!("service {}: {error}", self.service)));
        }
    }

    /// The name under which this service is a member of a broadcasting group.
    fn member(&self) -> Name {
        layout::member(self.service)
    }
}
