//! Answering the brokers' questions about undecided transactions.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::{DecideError, Deciders, Decision, TransactionId};
use crate::client::Core;
use crate::meter::CheckMeter;
use crate::{HandlerError, StoredMessage, trace};

/// A broker's question: what became of the local transaction of this half message?
///
/// It dereferences to the message, whose [`id`](StoredMessage::id) is what to look up, and whose
/// [`attempt`](StoredMessage::attempt) is the number of the check. Its topic may be another one of
/// the producer group, if no producer of that topic is online.
#[derive(Clone, Debug)]
pub struct Check {
    pub(super) transaction: TransactionId,
    pub(super) message: StoredMessage,
}

/// What a checker has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckAnswer {
    /// The local transaction has committed.
    Commit,
    /// It has not, and never will.
    RollBack,
    /// It is too early to say. The broker asks again, until the transaction is out of checks.
    Unknown,
}

impl Check {
    /// The id by which an operator can decide it.
    pub fn transaction_id(&self) -> &TransactionId {
        &self.transaction
    }
}

impl Deref for Check {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.message
    }
}

pub(super) type Function =
    Box<dyn Fn(Check) -> BoxFuture<'static, Result<CheckAnswer, HandlerError>> + Send + Sync>;

/// The user's function, and the terms on which it runs.
pub(super) struct Checker {
    pub core: Arc<Core>,
    pub group: Arc<str>,
    pub function: Function,
    pub timeout: Duration,
    /// For each set. `slots` holds the same bound over all of them.
    pub credit: u32,
    pub slots: Semaphore,
    /// No further check is begun after this.
    pub close: CancellationToken,
    /// The checks and the transactions that a shutdown waits for.
    pub work: TaskTracker,
    pub meter: CheckMeter,
}

impl Checker {
    /// Has the function look at `check`, and waits until its decision, if any, is stored.
    pub async fn answer(&self, check: Check) {
        let id = check.transaction.clone();
        let Some(decision) = self.consult(check).await else { return };
        let deciding = Deciders::decide(&self.core, &id.topic, &id.set, id.place, decision);
        match deciding.confirmed(|| id.clone()).await {
            Ok(()) => {}
            Err(error @ DecideError::Contradicted { .. }) => {
                tracing::error!("a checker found its local transaction {decision}, but {error}");
            }
            Err(error) => tracing::warn!("a check's answer was not taken: {error}"),
        }
    }

    async fn consult(&self, check: Check) -> Option<Decision> {
        let _slot = self.close.run_until_cancelled(self.slots.acquire()).await?;
        if self.core.running_transactions.contains(&check.id()) {
            return None;
        }
        let id = check.transaction.clone();
        let span = self.core.tracing.span("check", &self.group, std::iter::once(&check.message));
        let call = AssertUnwindSafe(async { (self.function)(check).await }).catch_unwind();
        let result = timeout(self.timeout, call).instrument(span.clone()).await;
        self.meter.count(if let Ok(Ok(Ok(answer))) = result { Some(answer) } else { None });
        let fault = match result {
            Ok(Ok(Ok(CheckAnswer::Commit))) => return Some(Decision::Commit),
            Ok(Ok(Ok(CheckAnswer::RollBack))) => return Some(Decision::RollBack),
            Ok(Ok(Ok(CheckAnswer::Unknown))) => return None,
            Ok(Ok(Err(error))) => error.to_string(),
            Ok(Err(_)) => "it panicked".into(),
            Err(_) => format!("it took longer than {:?}", self.timeout),
        };
        trace::fail(&span);
        let _in_span = span.enter();
        tracing::warn!(?fault, "the checker failed, so transaction {id} stays undecided");
        None
    }
}
