//! Transactions for programs without `async`.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::Client;
use crate::{
    Check, CheckAnswer, DecideError, Decision, Error, HandlerError, Message, MessageId, SendError,
    TransactionError, TransactionId,
};

/// A blocking [`TransactionalProducer`](crate::TransactionalProducer).
#[derive(Clone, Debug)]
pub struct TransactionalProducer {
    producer: crate::TransactionalProducer,
    client: Client,
}

/// A blocking [`Transaction`](crate::Transaction). Dropping it leaves it to the check-back.
#[derive(Debug)]
#[must_use = "a transaction that is dropped stays undecided until it is checked"]
pub struct Transaction {
    // Dropped first, since the client's last handle waits for open transactions.
    transaction: crate::Transaction,
    client: Client,
}

impl Client {
    /// A transactional producer of `group` for `topic`. `checker` runs on threads of its own, at most
    /// 16 calls at a time, and may block. It must not hold a handle of this client.
    pub fn transactional_producer(
        &self,
        group: &str,
        topic: &str,
        checker: impl Fn(Check) -> Result<CheckAnswer, HandlerError> + Send + Sync + 'static,
    ) -> Result<TransactionalProducer, Error> {
        let checker = Arc::new(checker);
        // A call that blocks cannot be dropped, so after a time-out it would run beside the next.
        let builder = self.0.client.transactional_producer(group, topic);
        let producer = self.wait(builder.check_timeout(Duration::MAX).build(move |check| {
            let checker = checker.clone();
            async move { spawn_blocking(move || checker(check)).await? }
        }))?;
        Ok(TransactionalProducer { producer, client: self.clone() })
    }
}

impl TransactionalProducer {
    /// Like [`TransactionalProducer::check_after`](crate::TransactionalProducer::check_after).
    #[must_use]
    pub fn check_after(self, wait: Duration) -> Self {
        Self { producer: self.producer.check_after(wait), ..self }
    }

    /// Like [`TransactionalProducer::begin`](crate::TransactionalProducer::begin).
    pub fn begin(&self, message: Message) -> Result<Transaction, SendError> {
        let transaction = self.client.wait(self.producer.begin(message))?;
        Ok(Transaction { transaction, client: self.client.clone() })
    }

    /// Like [`TransactionalProducer::run`](crate::TransactionalProducer::run).
    pub fn run<E>(
        &self,
        message: Message,
        local: impl FnOnce(MessageId) -> Result<Decision, E>,
    ) -> Result<Decision, TransactionError<E>> {
        // `local` runs outside the runtime, so that it may make blocking calls of its own.
        let begun = self.begin(message).map_err(TransactionError::NotBegun)?;
        let decision = local(begun.message_id()).map_err(TransactionError::Local)?;
        let decided = self.client.wait(begun.transaction.decide(decision));
        decided
            .map(|()| decision)
            .map_err(|cause| TransactionError::Unconfirmed { decision, cause })
    }

    /// Like [`TransactionalProducer::shutdown`](crate::TransactionalProducer::shutdown).
    pub fn shutdown(&self) -> Result<(), Error> {
        self.client.wait(self.producer.shutdown())
    }
}

impl Transaction {
    /// Like [`Transaction::message_id`](crate::Transaction::message_id).
    pub fn message_id(&self) -> MessageId {
        self.transaction.message_id()
    }

    /// Like [`Transaction::id`](crate::Transaction::id).
    pub fn id(&self) -> TransactionId {
        self.transaction.id()
    }

    /// Like [`Transaction::commit`](crate::Transaction::commit).
    pub fn commit(self) -> Result<(), DecideError> {
        self.client.wait(self.transaction.commit())
    }

    /// Like [`Transaction::rollback`](crate::Transaction::rollback).
    pub fn rollback(self) -> Result<(), DecideError> {
        self.client.wait(self.transaction.rollback())
    }
}
