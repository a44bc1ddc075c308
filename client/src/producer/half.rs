//! Sending the half message of a transaction.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::batch::Transaction;

use super::terms::Terms;
use super::{Producer, Receipt, SendError};
use crate::meter::{SendMeter, Sent};
use crate::{Error, Message};

/// What makes a message a half message.
pub(crate) struct Half {
    /// Chosen by the transaction, which must know it before any check can name it.
    pub id: u128,
    pub group: Arc<str>,
    pub check_after: Option<Duration>,
}

impl Half {
    pub(super) fn field(&self) -> Transaction<'_> {
        Transaction { group: &self.group, check_after: self.check_after }
    }
}

impl Producer {
    /// Sends a half message. Its receipt [names](Receipt::pending_in) the topic and the epoch.
    pub(crate) async fn send_half(
        &self,
        message: Message,
        half: Half,
    ) -> Result<Receipt, SendError> {
        let id = half.id;
        let pipeline =
            self.pipeline.as_ref().map_err(|cause| self.refuse_half(id, cause.clone()))?;
        let mut parcel = self.wrap(message);
        parcel.half = Some(Box::new(half));
        let terms = Terms { moves: true, is_half: true, ..self.terms };
        let results = pipeline.submit([parcel], self.selector.as_ref(), terms).await;
        results.into_first().renamed(id).await
    }

    /// The result of a half message that never reaches the pipeline.
    pub(crate) fn refuse_half(&self, id: u128, cause: Error) -> SendError {
        match &self.pipeline {
            Ok(pipeline) => pipeline.meter.count(Sent::NotStored, 1),
            Err(_) => SendMeter::new("").count(Sent::NotStored, 1),
        }
        SendError::not_stored(id, cause)
    }
}
