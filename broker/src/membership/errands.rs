//! Changing the catalog for a client that expects its broker to.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use apogeemq_node::{Caller, Env};
use apogeemq_protocol::wire::{Refusal, RefusalCode, request, response};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

use crate::core::Outlook;
use crate::line::{Broken, Line};

const MAX_RUNNING: usize = 16;
/// Three of the broker's heartbeats.
const QUORUM_WAIT: Duration = Duration::from_millis(1500);
const OUTAGE_MEMORY: Duration = Duration::from_secs(60);
/// Longer than a nameserver waits for a quorum.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub(crate) struct Errands {
    env: Env,
    outlook: watch::Receiver<Outlook>,
    configured: Vec<String>,
    members: watch::Receiver<Vec<String>>,
    /// Which of them last answered.
    favourite: AtomicUsize,
    running: Semaphore,
    /// When an errand last found no quorum.
    missed_at: Mutex<Option<Instant>>,
}

impl Errands {
    pub(super) fn new(
        env: Env,
        outlook: watch::Receiver<Outlook>,
        configured: Vec<String>,
        members: watch::Receiver<Vec<String>>,
    ) -> Self {
        let (favourite, running) = (AtomicUsize::new(0), Semaphore::new(MAX_RUNNING));
        Self { env, outlook, configured, members, favourite, running, missed_at: Mutex::default() }
    }

    /// Asks a nameserver as `caller`, whose rights it checks. Repeating `kind` must be harmless.
    pub async fn run(
        &self,
        caller: &Caller,
        kind: request::Kind,
    ) -> Result<response::Kind, Refusal> {
        let mut fault = String::from("none has a quorum");
        let _turn = self.running.acquire().await;
        let mut addresses = self.configured.clone();
        addresses.extend(
            self.members.borrow().iter().filter(|it| !self.configured.contains(it)).cloned(),
        );
        let first = self.favourite.load(Ordering::Relaxed);
        for at in (0..addresses.len()).map(|step| (first + step) % addresses.len()) {
            if !self.hears_quorum().await {
                break;
            }
            match self.ask(&addresses[at], caller, kind.clone()).await {
                Ok(response::Kind::Refusal(it)) if it.code() == RefusalCode::Unavailable => {
                    fault = it.reason
                }
                Ok(response::Kind::Refusal(refusal)) => return Err(refusal),
                Ok(answer) => {
                    self.favourite.store(at, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(broken) => fault = broken.reason,
            }
        }
        let reason = format!("the nameservers cannot make the change now: {fault}");
        Err(Refusal::new(RefusalCode::Unavailable, reason))
    }

    /// A broker may serve before it has heard of a quorum. But during an outage, requests must not
    /// each hold up their connection.
    async fn hears_quorum(&self) -> bool {
        let mut outlook = self.outlook.clone();
        let is_out = self.missed_at.lock().is_some_and(|at| at.elapsed() < OUTAGE_MEMORY);
        let wait = if is_out { Duration::ZERO } else { QUORUM_WAIT };
        let hears =
            matches!(timeout(wait, outlook.wait_for(|it| it.hears_quorum)).await, Ok(Ok(_)));
        *self.missed_at.lock() = (!hears).then(Instant::now);
        hears
    }

    async fn ask(
        &self,
        address: &str,
        caller: &Caller,
        kind: request::Kind,
    ) -> Result<response::Kind, Broken> {
        let mut line = Line::over(self.env.call_as(address, caller), SILENCE_LIMIT).await?;
        line.ask(0, kind).await?;
        Ok(line.receive_any().await?.0)
    }
}
