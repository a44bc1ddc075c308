//! Consuming on leases.
//!
//! ```text
//! link ─▶ Intake ─▶ Inbox ─▶ Feed ─▶ Delivery ─ ack ─▶ Settler (a set) ─ ranges ─▶ link
//!                     ▲                  │
//!                     └───── Chain ◀─────┘  the rest of an ordered span, after each ack
//! ```
//!
//! A task per consumer keeps an attachment open on each of the topic's sets. Messages do not pass
//! through it. The inbox needs no bound of its own, because brokers send only against credit and
//! it drops what they have taken back.

mod attachment;
mod builder;
mod chain;
mod claim;
mod delivery;
mod feed;
mod hands;
mod inbox;
mod intake;
mod lease;
mod listener;
mod member;
mod mode;
mod ranges;
mod running;
mod settlement;
mod settler;
mod suspect;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;

pub use builder::{ConsumerBuilder, Start};
pub use claim::Confirmation;
pub use delivery::{Delivery, Received};
pub use listener::{HandlerError, Listener, Verdict};
pub(crate) use mode::Mode;
pub use mode::{Order, Sharing};
pub(crate) use ranges::{Ranges, covers};

use self::feed::Feed;
use crate::{Client, Error};

/// A member of a consumer group: a [`Stream`] of the messages that are leased to it.
///
/// It outlasts broken connections, restarts, changes of master and resets of the group. After
/// [`Error::Undecodable`] the stream goes on, and that message is retried as the group says. Any
/// other error, such as the deletion of the topic or the group, is its last item. It also ends when
/// the client shuts down. Dropping it closes it in the background.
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
    pub async fn close(self) -> Result<(), Error> {
        self.feed.close().await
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
        let topic = &self.feed.member.route.topic;
        f.debug_struct("Consumer").field("topic", topic).finish_non_exhaustive()
    }
}
