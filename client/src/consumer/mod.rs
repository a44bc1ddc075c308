//! Consuming on leases.
//!
//! ```text
//! link ─▶ Intake ─▶ Inbox ─▶ Feed ─▶ Delivery ─ ack ─▶ Settler (a set) ─ ranges ─▶ link
//!                     ▲                  │
//!                     └───── Chain ◀─────┘  the rest of an ordered span, after each ack
//! ```
//!
//! A task per consumer runs a subscription for each topic, which keeps an attachment open on each of
//! that topic's sets. Messages do not pass through the task. The one inbox needs no bound of its own,
//! because brokers send only against credit and it drops what they have taken back.

mod attachment;
mod builder;
mod chain;
mod claim;
mod delivery;
mod enlisted;
mod feed;
mod following;
mod hands;
mod inbox;
mod intake;
mod joining;
mod lease;
mod ledger;
mod listener;
mod member;
mod mode;
mod ranges;
mod running;
mod settlement;
mod settler;
mod subscription;
mod suspect;
mod temporary;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;

pub use builder::{ConsumerBuilder, Start};
pub use claim::Confirmation;
pub use delivery::{Delivery, Received};
pub(crate) use enlisted::Enlisted;
pub use ledger::AckMode;
pub use listener::{HandlerError, Listener, Verdict};
pub(crate) use mode::Mode;
pub use mode::{Order, Sharing};
pub(crate) use ranges::{Ranges, covers};

use self::claim::{Claim, confirm_all};
use self::feed::Feed;
use self::settlement::Fate;
use self::temporary::{Change, rebind};
use crate::{Binding, Client, Error};

/// A member of a consumer group, or a temporary consumer: a [`Stream`] of the messages that are
/// leased to it.
///
/// It outlasts broken connections, restarts, changes of master and resets of the group. After
/// [`Error::Undecodable`] the stream goes on, and that message is retried as the group says. Any
/// other error, such as the deletion of the group or of its last topic, is its last item. It also
/// ends when the client shuts down. Dropping it closes it in the background.
///
/// ```no_run
/// # use apogeemq_client::{Client, Error};
/// # async fn charge(_: &[u8]) -> Result<(), String> { Ok(()) }
/// # async fn run(client: Client) -> Result<(), Error> {
/// let mut deliveries = client.consumer("billing").topic("orders").subscribe().await?;
/// while let Some(delivery) = deliveries.try_next().await? {
///     match charge(delivery.body()).await {
///         Ok(()) => delivery.ack().await?,
///         Err(error) => delivery.because(error).retry().await?,
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Consumer {
    feed: Feed,
    _client: Client,
}

impl Consumer {
    /// Waits for the next delivery, for as long as that takes. Cancel safe.
    pub async fn next(&mut self) -> Option<Result<Delivery, Error>> {
        self.try_next().await.transpose()
    }

    /// Like [`Self::next`], in the shape that suits `?`. Cancel safe.
    pub async fn try_next(&mut self) -> Result<Option<Delivery>, Error> {
        poll_fn(|cx| self.feed.poll_next(cx)).await
    }

    /// Waits for a delivery, for as long as that takes, and then at most `wait` for more. Returns
    /// from 1 to `most` of them, or `None` after the end. Cancel safe.
    ///
    /// A batch is no larger than what the consumer may have in flight. In an ordered group it may
    /// have several messages of one queue or key, in their order.
    pub async fn next_batch(
        &mut self,
        most: usize,
        wait: Duration,
    ) -> Result<Option<Vec<Delivery>>, Error> {
        if most == 0 {
            return Err(Error::invalid("a batch's size is zero"));
        }
        self.feed.next_batch(most, wait).await
    }

    /// Acks everything that this consumer has handed out and that is not settled, whether or not the
    /// deliveries still exist. The acks are queued at once; await the result to know that they are
    /// stored. It is an error under [`AckMode::Client`], where a consumer keeps no track of them.
    ///
    /// ```no_run
    /// # use {apogeemq_client::{AckMode, Client, Error}, std::time::Duration};
    /// # async fn store(_: Vec<apogeemq_client::Delivery>) -> Result<(), String> { Ok(()) }
    /// # async fn run(client: Client) -> Result<(), Error> {
    /// let archive = client.consumer("archive").topic("orders").ack_mode(AckMode::Cumulative);
    /// let mut consumer = archive.subscribe().await?;
    /// while let Some(batch) = consumer.next_batch(500, Duration::from_millis(50)).await? {
    ///     match store(batch).await {
    ///         Ok(()) => consumer.ack_all().await?,
    ///         Err(_) => consumer.recover().await?,
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn ack_all(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.settle_all(Claim::ack)
    }

    /// Like [`Self::ack_all`], but has those messages delivered again at once, as a further attempt.
    pub fn recover(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.settle_all(|claim| {
            claim.fail(Fate::After(Duration::ZERO), "the consumer asked to have it again".into())
        })
    }

    /// Adds a binding of a temporary consumer to one of its topics, for which it was
    /// [bound](ConsumerBuilder::bind) from the start. It applies to what is sent once this returns.
    /// Adding one twice is harmless. After a time-out or if this is dropped, it may still take effect.
    pub fn bind(
        &self,
        topic: &str,
        binding: Binding,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        rebind(self.feed.member.clone(), topic.into(), Change::Bind(binding))
    }

    /// Removes a binding if it is there, on the terms of [`Self::bind`]. What it has matched so far
    /// is still delivered.
    pub fn unbind(
        &self,
        topic: &str,
        binding: Binding,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        rebind(self.feed.member.clone(), topic.into(), Change::Unbind(binding))
    }

    /// The topics that it takes now, sorted.
    pub fn topics(&self) -> Vec<String> {
        self.feed.member.topics()
    }

    /// The span that a listener would handle `delivery` in, which continues its sender's trace. It
    /// is disabled unless the client has a [tracer](crate::ClientBuilder::tracer).
    pub fn span(&self, delivery: &Delivery) -> tracing::Span {
        self.feed.member.span(std::iter::once(&**delivery))
    }

    /// The name under which brokers know this member.
    pub fn member(&self) -> &str {
        &self.feed.member.terms.name
    }

    /// How its group shares messages, whether this member stated that or adopted it.
    pub fn sharing(&self) -> Sharing {
        self.feed.member.terms.sharing
    }

    /// Confirms the acks made so far and leaves the group. Messages that are not settled go back
    /// without counting as an attempt. An error means that one of this consumer's acks was never
    /// confirmed, so that its message may be delivered again.
    /// Closing goes on if this future is dropped.
    ///
    /// Under [`AckMode::Auto`] and [`AckMode::Lazy`] it first acks what was handed out last, which
    /// dropping the consumer or shutting the client down does not.
    pub async fn close(self) -> Result<(), Error> {
        self.feed.close().await
    }

    fn settle_all(
        &self,
        settle: fn(Claim) -> Confirmation,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        confirm_all(match &self.feed.ledger {
            Some(ledger) => ledger.take_all().map(settle).collect(),
            None => vec![Confirmation::refused(Error::invalid(
                "this consumer's deliveries are settled one by one; give it `AckMode::Cumulative`",
            ))],
        })
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.feed.poll_next(cx).map(Result::transpose)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("topics", &self.topics()).finish_non_exhaustive()
    }
}
