//! The handle that transactions begin from.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use apogeemq_protocol::MessageId;
use apogeemq_protocol::limits::MAX_DELAY;
use tokio_util::sync::DropGuard;

use super::checker::Checker;
use super::open::Claim;
use super::{Decision, Transaction, TransactionError};
use crate::outcome::Outcome;
use crate::producer::Half;
use crate::{Client, Compression, Error, Message, Producer, SendError};

/// Sends messages to one topic that are delivered only if a local transaction commits, and answers
/// for its producer group's undecided ones. Clones are cheap, and any number of tasks may share one.
///
/// ```no_run
/// # use apogeemq_client::{Check, CheckAnswer, Client, Message, MessageId};
/// # async fn store_order(_: MessageId) -> std::io::Result<()> { Ok(()) }
/// # async fn look_up(_: MessageId) -> std::io::Result<CheckAnswer> { Ok(CheckAnswer::Commit) }
/// # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let producer = client
///     .transactional_producer("order-service", "orders")
///     .build(async |check: Check| Ok(look_up(check.id()).await?))
///     .await?;
///
/// let transaction = producer.begin(Message::new("17 placed")).await?;
/// store_order(transaction.message_id()).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TransactionalProducer {
    shared: Arc<Shared>,
    halves: Producer,
    check_after: Option<Duration>,
}

/// What the handles and their open transactions share. The checker is closed when this is dropped.
pub(super) struct Shared {
    pub client: Client,
    pub checker: Arc<Checker>,
    /// Not set by the client's shutdown, during which a listener's handler may still begin.
    is_shut_down: AtomicBool,
    ended: Arc<Outcome<Result<(), Error>>>,
    _close_on_drop: DropGuard,
}

impl TransactionalProducer {
    pub(super) fn new(
        client: Client,
        topic: &str,
        checker: Arc<Checker>,
        ended: Arc<Outcome<Result<(), Error>>>,
    ) -> Self {
        let (halves, _close_on_drop) = (client.producer(topic), checker.close.clone().drop_guard());
        let shared = Shared { client, checker, is_shut_down: false.into(), ended, _close_on_drop };
        Self { shared: Arc::new(shared), halves, check_after: None }
    }

    /// Has the transactions that this handle begins first checked after `wait`, of up to 366 days, and
    /// not when the broker's `transaction_check_after` says. For one message, set it on a clone.
    #[must_use]
    pub fn check_after(self, wait: Duration) -> Self {
        Self { check_after: Some(wait), ..self }
    }

    /// Like [`Producer::compression`].
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { halves: self.halves.compression(compression), ..self }
    }

    /// Like [`Producer::queue_selector`].
    #[must_use]
    pub fn queue_selector(
        self,
        selector: impl Fn(&Message, usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self { halves: self.halves.queue_selector(selector), ..self }
    }

    /// Stores `message` as a half message, which no consumer sees. `Ok` always means `SEND_OK`.
    ///
    /// After an error, do not run the local work; beginning again is safe. A half message that was
    /// stored with a shortfall is rolled back in the background. One that may be stored, or whose
    /// future is dropped, is left to the check-back.
    pub async fn begin(&self, message: Message) -> Result<Transaction, SendError> {
        let claim = Claim::new(self.shared.clone());
        self.admit().map_err(|cause| self.halves.refuse_half(claim.id, cause))?;
        let group = self.shared.checker.group.clone();
        let half = Half { id: claim.id, group, check_after: self.check_after };
        match self.halves.send_half(message, half).await {
            Ok(receipt) => Ok(Transaction::new(claim, receipt)),
            Err(error) => {
                if let Some(receipt) = error.receipt() {
                    Transaction::new(claim, receipt.clone()).send(Decision::RollBack);
                }
                Err(error)
            }
        }
    }

    /// [Begins](Self::begin), runs `local` with the message's id, and has the decision that it
    /// returns confirmed.
    ///
    /// An error from `local` leaves the decision to the check-back, as a panic does, because a
    /// database's commit that returns an error may have taken effect.
    ///
    /// ```no_run
    /// # use apogeemq_client::{Decision, Message, MessageId, TransactionalProducer};
    /// # async fn reserve_stock(_: MessageId) -> std::io::Result<bool> { Ok(true) }
    /// # async fn run(producer: TransactionalProducer) -> Result<(), Box<dyn std::error::Error>> {
    /// let local = async |id| {
    ///     let is_reserved = reserve_stock(id).await?;
    ///     std::io::Result::Ok(if is_reserved { Decision::Commit } else { Decision::RollBack })
    /// };
    /// println!("order 17 is {}", producer.run(Message::new("17 placed"), local).await?);
    /// # Ok(()) }
    /// ```
    pub async fn run<E, F: Future<Output = Result<Decision, E>>>(
        &self,
        message: Message,
        local: impl FnOnce(MessageId) -> F,
    ) -> Result<Decision, TransactionError<E>> {
        let transaction = self.begin(message).await.map_err(TransactionError::NotBegun)?;
        let decision = local(transaction.message_id()).await.map_err(TransactionError::Local)?;
        let decided = transaction.decide(decision).await;
        decided
            .map(|()| decision)
            .map_err(|cause| TransactionError::Unconfirmed { decision, cause })
    }

    /// Shuts down this producer and its clones: refuses further transactions and checks, and waits for
    /// the open ones. It fails if one is still open after the client's time-out.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.shared.is_shut_down.store(true, SeqCst);
        self.shared.checker.close.cancel();
        let mut ended = self.shared.ended.watch();
        poll_fn(|cx| ended.poll(cx).map(Clone::clone)).await
    }

    /// Refuses what a broker would, since its refusal would take the whole batch with it.
    fn admit(&self) -> Result<(), Error> {
        if self.shared.is_shut_down.load(SeqCst) {
            return Err(Error::Closed);
        }
        if self.check_after > Some(MAX_DELAY) {
            return Err(Error::invalid("the first check must be within 366 days"));
        }
        Ok(())
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionalProducer")
            .field("group", &self.shared.checker.group)
            .field("halves", &self.halves)
            .field("check_after", &self.check_after)
            .finish_non_exhaustive()
    }
}
