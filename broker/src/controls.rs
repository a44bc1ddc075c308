//! Moving a broker's clock and provoking send statuses, from the process that it runs in.
//!
//! Only a broker that is started by [`Broker::start_with`](crate::Broker::start_with) has these. No
//! setting and no request leads here. They are made for a set of one broker, and
//! `apogeemq-embedded` is the easy way to use them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use apogeemq_node::Clock;
use apogeemq_protocol::{Sequence, Timestamp};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::driver::{Command, CoreHandle, Probed};
use crate::janitor::Janitor;

/// Far from what either clock can hold.
const MAX_LEAD: Duration = Duration::from_secs(100 * 365 * 86_400);
const CATCH_UP_LIMIT: Duration = Duration::from_secs(60);
/// A commit can make more work: a timer fires, its message turns out to have expired, and so on.
const GENERATIONS: usize = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A delay is rounded up by a millisecond, on a clock that leaves out parts of one.
const ROUNDING: Duration = Duration::from_millis(2);

/// How a send can end, other than with `SEND_OK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendFault {
    /// The message is stored, and the send ends with `FLUSH_DISK_TIMEOUT`.
    FlushDiskTimeout,
    /// The message is stored, and the send ends with `FLUSH_SLAVE_TIMEOUT`.
    FlushSlaveTimeout,
    /// The message is stored, and the send ends with `SLAVE_NOT_AVAILABLE`.
    SlaveNotAvailable,
    /// The message is refused, as if the disk were full.
    NotStored,
    /// The message is stored once, but none of the sender's attempts learns that.
    Unknown,
}

/// Why [`Controls::advance`] failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdvanceError {
    /// The clock has not moved.
    #[error("the clock cannot be more than 100 years ahead")]
    TooFar,
    /// The broker is not running.
    #[error("the broker has stopped")]
    Stopped,
    /// The clock has moved, but what fell due is not all done.
    #[error("the broker has not caught up with its clock: {0}")]
    Behind(String),
}

/// The controls of one broker at a time. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Controls(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    lead_ms: AtomicU64,
    provoked: Mutex<Option<Provoked>>,
    /// Weak, because a broker stops only once nothing holds its core or its store.
    janitor: Mutex<Weak<Janitor>>,
}

#[derive(Debug)]
pub(crate) struct Provoked {
    pub fault: SendFault,
    /// How many more messages meet the fault, unless all do.
    left: Option<u64>,
    /// The records of the sends that were counted as unknown, so that their repeats stay so.
    pub doubted: BTreeSet<Sequence>,
}

impl Provoked {
    /// Whether a batch of this many messages meets the fault.
    pub fn strikes(&mut self, messages: u32) -> bool {
        let Some(left) = &mut self.left else { return true };
        std::mem::replace(left, left.saturating_sub(messages.max(1).into())) > 0
    }

    pub fn is_counted(&self) -> bool {
        self.left.is_some()
    }
}

impl Controls {
    /// Controls whose clock is `lead` ahead of the machine's from the start.
    pub fn ahead_by(lead: Duration) -> Self {
        let lead_ms = AtomicU64::new(lead.min(MAX_LEAD).as_millis() as u64);
        Self(Arc::new(Shared { lead_ms, ..Shared::default() }))
    }

    /// How far the broker's clock is ahead of the machine's.
    pub fn lead(&self) -> Duration {
        Duration::from_millis(self.0.lead_ms.load(Ordering::SeqCst))
    }

    /// Moves the clock on in one jump, and returns once what fell due is committed.
    pub async fn advance(&self, by: Duration) -> Result<(), AdvanceError> {
        if self.lead().saturating_add(by) > MAX_LEAD {
            return Err(AdvanceError::TooFar);
        }
        let janitor = self.0.janitor.lock().upgrade().ok_or(AdvanceError::Stopped)?;
        let behind = |error: apogeemq_store::StoreError| AdvanceError::Behind(error.to_string());
        // What is logged after the jump would keep the older messages of its segment alive.
        janitor.seal_as_of(janitor.env.now().plus(by)).await.map_err(behind)?;
        self.0.lead_ms.fetch_add(by.as_nanos().div_ceil(1_000_000) as u64, Ordering::SeqCst);
        sleep(ROUNDING).await;
        let catching_up = async {
            // In this order, or retention would take messages that should become dead letters.
            catch_up(&janitor.core).await?;
            loop {
                let has_more = janitor.expire_now().await.map_err(behind)?;
                catch_up(&janitor.core).await?;
                if !has_more {
                    return Ok(());
                }
            }
        };
        let late = || AdvanceError::Behind(format!("it is still busy after {CATCH_UP_LIMIT:?}"));
        timeout(CATCH_UP_LIMIT, catching_up).await.map_err(|_| late())?
    }

    /// Has the next `messages` meet `fault`, or all of them, in place of any earlier fault.
    pub fn provoke(&self, fault: SendFault, messages: Option<u64>) {
        *self.0.provoked.lock() =
            Some(Provoked { fault, left: messages, doubted: BTreeSet::new() });
    }

    /// Lets sends end as they really do.
    pub fn stop_provoking(&self) {
        *self.0.provoked.lock() = None;
    }

    pub(crate) fn provoked(&self) -> &Mutex<Option<Provoked>> {
        &self.0.provoked
    }

    pub(crate) fn attach(&self, janitor: &Arc<Janitor>) {
        *self.0.janitor.lock() = Arc::downgrade(janitor);
    }

    /// The clock that is ahead of `source` by the lead.
    pub(crate) fn clock(&self, source: Arc<dyn Clock>) -> Arc<dyn Clock> {
        Arc::new(Ahead(source, self.clone()))
    }
}

#[derive(Debug)]
struct Ahead(Arc<dyn Clock>, Controls);

impl Clock for Ahead {
    fn now(&self) -> Timestamp {
        self.0.now().plus(self.1.lead())
    }
}

/// It never waits for the log to be quiet, since clients may be sending all the while.
async fn catch_up(core: &CoreHandle) -> Result<(), AdvanceError> {
    for _ in 0..GENERATIONS {
        let Probed { end, .. } = probe_until(core, |probed| probed.is_caught_up).await?;
        probe_until(core, |probed| probed.committed >= end).await?;
    }
    Ok(())
}

async fn probe_until(
    core: &CoreHandle,
    condition: impl Fn(&Probed) -> bool,
) -> Result<Probed, AdvanceError> {
    loop {
        let (reply, answer) = oneshot::channel();
        core.send(Command::Probe(reply)).await;
        let probed = answer.await.map_err(|_| AdvanceError::Stopped)?;
        if condition(&probed) {
            return Ok(probed);
        }
        sleep(POLL_INTERVAL).await;
    }
}
