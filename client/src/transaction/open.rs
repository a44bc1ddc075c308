//! A transaction between its half message and its decision.

use std::fmt;
use std::sync::Arc;

use apogeemq_protocol::MessageId;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::deciders::Deciding;
use super::producer::Shared;
use super::{DecideError, Deciders, Decision, Place, TransactionId};
use crate::Receipt;
use crate::producer::PendingIn;

/// A stored half message that awaits its decision. Dropping it leaves that to the check-back.
///
/// While it exists, its own client leaves checks of it unanswered, and does not call the checker.
///
/// # Cancel safety
/// A decision is sent once its future has been polled, whether or not that is kept.
#[must_use = "a transaction that is dropped stays undecided until it is checked"]
pub struct Transaction {
    claim: Claim,
    receipt: Receipt,
}

/// A message id that is running, and that a shutdown waits for.
pub(super) struct Claim {
    pub id: u128,
    producer: Arc<Shared>,
    _work: TaskTrackerToken,
}

impl Claim {
    pub fn new(producer: Arc<Shared>) -> Self {
        let core = &producer.client.core;
        let id = core.running_transactions.add(&core.context);
        Self { id, _work: producer.checker.work.token(), producer }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.producer.client.core.running_transactions.remove(self.id);
    }
}

impl Transaction {
    pub(super) fn new(claim: Claim, receipt: Receipt) -> Self {
        Self { claim, receipt }
    }

    /// The id under which the message is checked and delivered. Store it in the local transaction.
    pub fn message_id(&self) -> MessageId {
        self.receipt.message_id()
    }

    /// The id by which an operator can see and decide it.
    pub fn id(&self) -> TransactionId {
        let (topic, set) = (self.pending_in().topic.as_str().into(), self.receipt.broker().into());
        TransactionId { topic, set, place: self.place() }
    }

    /// Has the message delivered, and waits until that decision is stored. It is repeated across lost
    /// connections and failovers, within the client's time-out.
    pub async fn commit(self) -> Result<(), DecideError> {
        self.decide(Decision::Commit).await
    }

    /// Like [`Self::commit`], but the message is never delivered.
    pub async fn rollback(self) -> Result<(), DecideError> {
        self.decide(Decision::RollBack).await
    }

    pub(crate) async fn decide(self, decision: Decision) -> Result<(), DecideError> {
        self.send(decision).confirmed(|| self.id()).await
    }

    pub(super) fn send(&self, decision: Decision) -> Deciding {
        let core = &self.claim.producer.client.core;
        Deciders::decide(
            core,
            &self.pending_in().topic,
            self.receipt.broker(),
            self.place(),
            decision,
        )
    }

    fn place(&self) -> Place {
        let &PendingIn { topic_id, epoch, .. } = self.pending_in();
        Place { topic_id, queue: self.receipt.queue(), offset: self.receipt.offset(), epoch }
    }

    fn pending_in(&self) -> &PendingIn {
        self.receipt.pending_in().expect("a half message's receipt names its topic and epoch")
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("id", &format_args!("{}", self.id()))
            .field("message_id", &self.message_id())
            .finish_non_exhaustive()
    }
}
