//! Sending through an outbox.

use std::pin::Pin;
use std::sync::mpsc;
use std::task::{self, Poll};

use apogeemq_protocol::batch::{Batch, RunBuilder};
use apogeemq_protocol::checksum::crc32c;
use apogeemq_protocol::limits::{FRAME_CEILING_BYTES, MessageLimits};
use apogeemq_protocol::names::NameKind;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::Outbox;
use super::clerk::Status;
use super::desk::Input;
use super::letter::{Fresh, Letter, SendResult, Sender};
use super::spool::Label;
use crate::meter::{SendMeter, Sent};
use crate::producer::{Parcel, message_id};
use crate::{Compression, Error, Message, MessageId, Receipt, SendError};

/// How much may await its result before further sends wait.
pub(super) const WINDOW_BYTES: usize = 32 << 20;
/// What a waiting send takes up besides its message.
const OVERHEAD_BYTES: usize = 512;
/// No broker can be set to take more.
const CEILING: MessageLimits =
    MessageLimits { max_body_bytes: FRAME_CEILING_BYTES, max_attribute_bytes: FRAME_CEILING_BYTES };

/// A send that its sender need not repeat.
#[derive(Clone, Debug)]
pub enum Accepted {
    /// The cluster has it, with `SEND_OK`.
    Stored(Receipt),
    /// It is synced to the outbox's disk, and will be delivered from there.
    #[non_exhaustive]
    Kept {
        /// The id under which it will be stored.
        message_id: MessageId,
        /// What kept it from the cluster, or `None` if it only queues behind its order key.
        cause: Option<Error>,
    },
}

/// Sends messages to one topic, and keeps in its [`Outbox`] those that cannot be stored now.
///
/// A send takes its place in the order when its future is first polled.
///
/// # Cancel safety
/// A send whose future is dropped after its first poll may still be stored or kept.
#[derive(Clone, Debug)]
pub struct OutboxProducer {
    pub(super) outbox: Outbox,
    pub(super) topic: String,
    pub(super) compression: Compression,
}

/// The result of a message that was enqueued in an outbox. Dropping it does not stop the send.
#[derive(Debug)]
pub struct PendingAccept {
    id: u128,
    result: oneshot::Receiver<SendResult>,
    status: watch::Receiver<Status>,
}

impl Accepted {
    /// The id that the message was given.
    pub fn message_id(&self) -> MessageId {
        match self {
            Self::Stored(receipt) => receipt.message_id(),
            Self::Kept { message_id, .. } => message_id.clone(),
        }
    }

    /// Where the message is, if the cluster has it.
    pub fn receipt(&self) -> Option<&Receipt> {
        match self {
            Self::Stored(receipt) => Some(receipt),
            Self::Kept { .. } => None,
        }
    }

    /// `SEND_OK` or `KEPT`.
    pub fn status_name(&self) -> &'static str {
        self.receipt().map_or("KEPT", |receipt| receipt.status().as_str())
    }
}

impl OutboxProducer {
    /// Like [`Producer::compression`](crate::Producer::compression). A body is kept compressed.
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Sends a message, and waits until it is stored or kept. After an error it is not in the
    /// outbox, unless the outbox itself has failed.
    pub async fn send(&self, message: Message) -> Result<Accepted, SendError> {
        self.enqueue(message).await.await
    }

    /// Waits only while 32 MiB of the outbox's sends await their results, and returns the future
    /// of this one's.
    pub async fn enqueue(&self, message: Message) -> PendingAccept {
        let shared = &self.outbox.0;
        let context = &shared.client.core.context;
        let key = message.get_order_key().map(|key| crc32c(key.as_bytes()));
        let parcel = Parcel::new(shared.client.core.tracing.stamp(message), self.compression);
        let meter = shared.meters.get(&self.topic, SendMeter::new);
        let checked = NameKind::Topic.check(&self.topic).map_err(Error::from);
        let checked = checked.and_then(|()| parcel.check(Some(&CEILING)));

        // The lock is fair, and is held until the message is in the channel, which keeps the order.
        let mut next_id = shared.next_id.lock().await;
        let id = *next_id;
        *next_id += 1;
        let (result, receiver) = oneshot::channel();
        let pending = PendingAccept { id, result: receiver, status: shared.status.clone() };
        if let Err(cause) = checked {
            meter.count(Sent::NotStored, 1);
            _ = result.send(Err(SendError::NotStored { message_id: message_id(id), cause }));
            return pending;
        }
        let mut run = RunBuilder::default();
        parcel.push_onto(&mut run, id, context.wall_time());
        let batch = Batch::from_runs(run.finish().as_slice());
        let share = (batch.bytes().len() + OVERHEAD_BYTES).min(WINDOW_BYTES) as u32;
        let room = shared.window.clone().acquire_many_owned(share).await;
        let label = Label {
            number: 0,
            topic: self.topic.clone(),
            key,
            bytes: batch.bytes().len() as u32,
            due: parcel.delay().map(Into::into),
            refusal: None,
        };
        let (sent_at, _room) = (Instant::now(), room.expect("the window is never closed"));
        let sent = shared.inputs.send(Input::Send(Box::new(Fresh {
            letter: Letter { label, batch },
            id,
            deadline: context.deadline(),
            attempts: 0,
            failure: None,
            sender: Sender { result, sent_at, meter, _room },
        })));
        if let Err(mpsc::SendError(Input::Send(fresh))) = sent {
            fresh.sender.meter.count(Sent::NotStored, 1);
        }
        pending
    }
}

impl PendingAccept {
    /// The id that the message was given.
    pub fn message_id(&self) -> MessageId {
        message_id(self.id)
    }
}

impl Future for PendingAccept {
    type Output = Result<Accepted, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.result).poll(cx).map(|result| {
            result.unwrap_or_else(|_| {
                let message_id = self.message_id();
                Err(match self.status.borrow().end.clone() {
                    // The thread answers every send that it has taken, so it never saw this one.
                    Some(end) => SendError::NotStored { message_id, cause: end.into() },
                    None => {
                        SendError::Unknown { message_id, cause: super::OutboxError::Closed.into() }
                    }
                })
            })
        })
    }
}
