//! Sending.
//!
//! ```text
//! Producer ─▶ Pipeline (a topic) ─▶ Lane (a set): open batches ─▶ Ledger: flights ─▶ Link
//!             window, waiting line                 a run per queue, delay  numbered
//! ```
//!
//! A send takes the pipeline's lock, copies its body into a run of an open batch, and leaves with a
//! reference to that run's outcome. Everything else happens once per batch.
//!
//! A batch is retried whole and unchanged, so it holds only messages on the same terms. One that
//! may move to another set therefore never holds a message with an order key.

mod batch;
mod buffers;
mod consignment;
mod delay;
mod flight;
mod half;
mod health;
mod lane;
mod lanes;
mod ledger;
mod parcel;
mod pending;
mod pipeline;
mod receipt;
mod request;
mod routing;
mod terms;
mod ticket;

use std::fmt;
use std::sync::Arc;

pub(crate) use batch::Load;
pub(crate) use buffers::Buffers;
pub(crate) use delay::{Delay, rounded_up_ms};
pub(crate) use half::Half;
pub(crate) use lanes::FRAME_OVERHEAD_BYTES;
pub use pending::PendingSend;
pub(crate) use pipeline::Pipeline;
#[cfg(feature = "outbox")]
pub(crate) use receipt::{Fate, message_id};
pub(crate) use receipt::{PendingIn, Stored, first_id};
pub use receipt::{Receipt, SendError, SendStatus};
pub use terms::Guarantee;

pub(crate) use self::parcel::Parcel;
use self::parcel::Selector;
use self::pending::Results;
use self::terms::Terms;
use crate::meter::{SendMeter, Sent};
use crate::{Client, Compression, Error, Message};

/// Sends messages to one topic. Clones are cheap, and any number of tasks may share one.
///
/// Sends that overlap become one batch, with no delay. A send takes its place in the order when its
/// future is first polled.
///
/// # Cancel safety
/// A send whose future is dropped after its first poll may still be stored.
#[derive(Clone)]
pub struct Producer {
    client: Client,
    /// An error if the topic's name is invalid or the client was already shut down.
    pipeline: Result<Arc<Pipeline>, Error>,
    compression: Compression,
    selector: Option<Selector>,
    terms: Terms,
}

impl Producer {
    pub(crate) fn new(client: Client, pipeline: Result<Arc<Pipeline>, Error>) -> Self {
        Self {
            client,
            pipeline,
            compression: Compression::None,
            selector: None,
            terms: Terms::default(),
        }
    }

    /// Compresses each body by itself, on the sending task. One that does not shrink stays plain.
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Chooses each message's queue, in place of its order key. `selector` is given the number of
    /// the queues that take order keys, on all the topic's sets, and returns an index below that.
    /// It runs under the producer's lock, so it must be quick and must not send.
    #[must_use]
    pub fn queue_selector(
        mut self,
        selector: impl Fn(&Message, usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.selector = Some(Arc::new(selector));
        self
    }

    /// Chooses what happens after an attempt whose outcome is unknown. The default is
    /// [`Guarantee::AtLeastOnce`].
    #[must_use]
    pub fn guarantee(mut self, guarantee: Guarantee) -> Self {
        self.terms.guarantee = guarantee;
        self
    }

    /// How often a failed attempt may be followed by another, within the client's one time-out.
    /// The default is 2. Waiting for a connection or for a new master takes none.
    #[must_use]
    pub fn retries(mut self, retries: u32) -> Self {
        self.terms.retries = retries.min(u32::MAX - 1);
        self
    }

    /// Whether a message that was stored with a shortfall is sent to another broker set as well.
    /// It is off by default, and applies to at-least-once sends that may move: see [`Self::send`].
    #[must_use]
    pub fn retry_shortfalls(mut self, retry: bool) -> Self {
        self.terms.retry_shortfalls = retry;
        self
    }

    /// Whether each [receipt](Receipt::routed) tells if any group takes its message, which is stored
    /// either way. The answer then waits until every in-sync replica has the message, whatever the
    /// set's modes. It is off by default.
    #[must_use]
    pub fn mandatory(mut self, mandatory: bool) -> Self {
        self.terms.is_mandatory = mandatory;
        self
    }

    /// Sends a message and waits until it is stored. `Ok` always means `SEND_OK`.
    ///
    /// After a failed attempt it moves to the next broker set, unless it has an order key, the
    /// producer has a queue selector, or the guarantee is exactly once.
    pub async fn send(&self, message: Message) -> Result<Receipt, SendError> {
        self.submit([self.wrap(message)], true).await.into_first().await
    }

    /// Waits only for room in the [send window](crate::ClientBuilder::send_window), and returns the
    /// future of the result. The message is sent whether or not that future is kept. Its retries
    /// stay on the broker set of its first attempt.
    ///
    /// ```no_run
    /// # use apogeemq_client::{Message, Producer, SendError};
    /// # async fn run(producer: Producer) -> Result<(), SendError> {
    /// let mut pending = Vec::new();
    /// for n in 0..1000 {
    ///     pending.push(producer.enqueue(Message::new(format!("event {n}"))).await);
    /// }
    /// for send in pending {
    ///     send.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn enqueue(&self, message: Message) -> PendingSend {
        self.submit([self.wrap(message)], false).await.into_first()
    }

    /// Like [`Self::enqueue`], but calls `callback` with the result. It runs on the connection's
    /// task, or on this one if the result is already known, so it must not block.
    pub async fn send_with_callback(
        &self,
        message: Message,
        callback: impl FnOnce(Result<Receipt, SendError>) + Send + 'static,
    ) {
        self.enqueue(message).await.then(callback);
    }

    /// Like [`Self::enqueue`], for a caller who does not want the result. An error means that the
    /// message was refused before it left. A later failure is only logged, and a
    /// [shortfall](SendError::Shortfall) is only counted in the metrics.
    pub async fn send_one_way(&self, message: Message) -> Result<(), SendError> {
        self.enqueue(message).await.into_refusal().map_or(Ok(()), Err)
    }

    /// Stores `messages` in one record, at consecutive offsets of one queue: all of them or none.
    /// They may have up to 4,096 different delays, and then only
    /// those with equal delays have consecutive offsets.
    ///
    /// It is refused if they do not fit in a frame, or if their order keys or the queue selector
    /// lead to different queues. An error stands for them all, and names the first.
    pub async fn send_batch(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Receipt>, SendError> {
        let parcels: Vec<_> = messages.into_iter().map(|message| self.wrap(message)).collect();
        let count = parcels.len();
        if count == 0 {
            return Ok(Vec::new());
        }
        self.submit(parcels, true).await.receipts(count).await
    }

    /// Waits until every message that this client has enqueued for the topic has its result, and
    /// the callbacks have run. The results go to the sends, not to this call.
    pub async fn flush(&self) {
        if let Ok(pipeline) = &self.pipeline {
            pipeline.flush().await;
        }
    }

    fn wrap(&self, message: Message) -> Parcel {
        // Compressing a huge body would only delay its refusal.
        let futile = self.compression != Compression::None
            && self.pipeline.as_ref().is_ok_and(|p| p.would_refuse(message.body().len()));
        let message = self.client.core.tracing.stamp(message);
        Parcel::new(message, if futile { Compression::None } else { self.compression })
    }

    async fn submit(
        &self,
        parcels: impl AsRef<[Parcel]> + Into<Vec<Parcel>>,
        moves: bool,
    ) -> Results {
        let terms = Terms { moves, ..self.terms };
        match &self.pipeline {
            Ok(pipeline) => pipeline.submit(parcels, self.selector.as_ref(), terms).await,
            Err(error) => {
                SendMeter::new("").count(Sent::NotStored, parcels.as_ref().len());
                Results::refused(receipt::first_id(&self.client.core.context), error.clone())
            }
        }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("topic", &self.pipeline.as_ref().map(|pipeline| &pipeline.topic))
            .field("compression", &self.compression)
            .field("guarantee", &self.terms.guarantee)
            .field("retries", &self.terms.retries)
            .finish_non_exhaustive()
    }
}
