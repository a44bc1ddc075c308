//! One message, encoded as it will be stored, and the sender who waits to hear of it.

use apogeemq_protocol::batch::{Batch, BatchError};
use apogeemq_protocol::limits::MessageLimits;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::Accepted;
use super::spool::Label;
use crate::context::Context;
use crate::meter::{self, SendMeter, Sent, Shared};
use crate::{Error, MessageId, SendError};

pub(super) type SendResult = Result<Accepted, SendError>;

#[derive(Clone)]
pub(super) struct Letter {
    pub label: Label,
    /// Holds this message alone.
    pub batch: Batch,
}

/// A send that has no result yet.
pub(super) struct Fresh {
    pub letter: Letter,
    pub id: u128,
    pub deadline: Instant,
    pub attempts: u32,
    /// Why the latest attempt failed.
    pub failure: Option<Error>,
    pub sender: Sender,
}

pub(super) struct Sender {
    pub result: oneshot::Sender<SendResult>,
    pub sent_at: Instant,
    pub meter: Shared<SendMeter>,
    pub _room: OwnedSemaphorePermit,
}

/// Gives senders their results. Neighbours of one topic with equal results count as one batch.
pub(super) fn tell(results: &mut Vec<(Sender, SendResult)>) {
    if meter::IS_ON {
        let batch = |(sender, result): &(Sender, _)| (&raw const *sender.meter, as_sent(result));
        for sends in results.chunk_by(|one, other| batch(one) == batch(other)) {
            let (first, result) = &sends[0];
            first.meter.batch(as_sent(result), sends.len(), first.sent_at);
        }
    }
    results.drain(..).for_each(|(sender, result)| _ = sender.result.send(result));
}

fn as_sent(result: &SendResult) -> Sent {
    match result {
        Ok(Accepted::Stored(receipt)) | Err(SendError::Shortfall { receipt }) => {
            Sent::Stored(receipt.status())
        }
        Ok(Accepted::Kept { .. }) => Sent::Kept,
        Err(SendError::NotStored { .. }) => Sent::NotStored,
        Err(SendError::Unknown { .. }) => Sent::Unknown,
    }
}

impl Letter {
    pub fn message_id(&self) -> MessageId {
        self.batch.runs()[0].first().0.id()
    }

    /// Refuses what a broker with these limits would.
    pub fn check(
        &self,
        limits: &MessageLimits,
        levels: usize,
        context: &Context,
    ) -> Result<(), Error> {
        self.batch.check_messages(limits).map_err(|error| match error {
            BatchError::TooLarge(error) => error.into(),
            error => Error::invalid(error.to_string()),
        })?;
        self.label.delay().map_or(Ok(()), |delay| delay.check(levels, context))
    }
}
