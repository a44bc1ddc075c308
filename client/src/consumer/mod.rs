//! Consuming on leases.
//!
//! ```text
//! link ─ runs ─▶ Inbox ─▶ Consumer ─▶ Delivery ─ ack ─▶ Settler (a set) ─ ranges ─▶ link
//! ```
//!
//! A task per consumer keeps an attachment open on each of the topic's sets. Messages do not pass
//! through it. The inbox needs no bound of its own, because brokers send only against credit.

mod attachment;
mod delivery;
mod inbox;
mod listener;
mod member;
mod mode;
mod ranges;
mod settler;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;
use futures_util::Stream;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use delivery::{Confirmation, Delivery};
pub use listener::{HandlerError, Listener, Verdict};
pub(crate) use mode::Mode;
pub use mode::{Order, Sharing};

use self::delivery::Claim;
use self::inbox::Leased;
use self::member::{Member, Terms};
use crate::{Client, Error, Filter, StoredMessage, Undecodable};

const DEFAULT_MAX_IN_FLIGHT: u32 = 1024;

/// Where a group starts on a topic that it has not subscribed to before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message that is still kept.
    #[default]
    First,
    /// After the newest message.
    Last,
}

/// The settings of a [`Consumer`] or a [`Listener`], from [`Client::consumer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    group: String,
    topics: Vec<String>,
    start: Start,
    /// `None` takes whichever the group has.
    filter: Option<Filter>,
    max_in_flight: Option<u32>,
    max_in_flight_bytes: u64,
}

impl ConsumerBuilder {
    pub(crate) fn new(client: Client, group: String) -> Self {
        let (topics, start) = (Vec::new(), Start::First);
        Self {
            client,
            group,
            topics,
            start,
            filter: Some(Filter::default()),
            max_in_flight: None,
            max_in_flight_bytes: 16 << 20,
        }
    }

    /// The topic to consume. A consumer has exactly one.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// Where the group starts if it is new to the topic. Otherwise it goes on where it was.
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// Takes only the messages with one of these tags, written like `paid || refunded`.
    ///
    /// The filter belongs to the group: its first member sets it, and one that states another is
    /// refused. [`Admin::set_filter`](crate::Admin::set_filter) changes it.
    pub fn tags(mut self, expression: impl Into<String>) -> Self {
        self.filter.get_or_insert_default().tags = expression.into();
        self
    }

    /// Takes only the messages whose properties meet an SQL-92 condition, on the terms of [`Self::tags`].
    pub fn selector(mut self, sql: impl Into<String>) -> Self {
        self.filter.get_or_insert_default().selector = sql.into();
        self
    }

    /// Accepts whatever filter the group has, now or later.
    pub fn any_filter(mut self) -> Self {
        self.filter = None;
        self
    }

    /// How many messages this consumer may hold unsettled from each broker set, counting those it
    /// has prefetched: from 1 to 65,536. The default is 1,024. Less shares slow work more evenly.
    pub fn max_in_flight(mut self, messages: u32) -> Self {
        self.max_in_flight = Some(messages);
        self
    }

    /// The same limit in bytes. The default is 16 MiB. One message is delivered whatever its size.
    pub fn max_in_flight_bytes(mut self, bytes: u64) -> Self {
        self.max_in_flight_bytes = bytes;
        self
    }

    /// Joins the group, creating it and the topic if the cluster allows that.
    ///
    /// It returns once every set with a live master has attached the consumer, so with
    /// [`Start::Last`] the group gets whatever is sent to them from then on. Other sets are attached
    /// when they return.
    pub async fn subscribe(self) -> Result<Consumer, Error> {
        let close = self.client.core.closing.child_token();
        Ok(Consumer { feed: self.join(close).await?, _client: self.client })
    }

    /// Joins the group like [`Self::subscribe`], and calls `handler` for each message, on up to
    /// `concurrency` tasks at once.
    ///
    /// ```no_run
    /// # use apogeemq_client::{Client, Error, Verdict};
    /// # async fn run(client: Client) -> Result<(), Error> {
    /// let listener = client.consumer("billing").topic("orders").listen(16, |message| async move {
    ///     let cents: u64 = std::str::from_utf8(message.body())?.parse()?;
    ///     println!("charging {cents}");
    ///     Ok(Verdict::Success)
    /// });
    /// let listener = listener.await?;
    /// // When the service stops:
    /// listener.shutdown().await?;
    /// # Ok(()) }
    /// ```
    pub async fn listen<H, F>(mut self, concurrency: usize, handler: H) -> Result<Listener, Error>
    where
        H: Fn(StoredMessage) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Verdict, HandlerError>> + Send + 'static,
    {
        if concurrency == 0 {
            return Err(Error::invalid("a listener's concurrency is zero"));
        }
        let enough = concurrency.min(MAX_CREDIT_MESSAGES as usize) as u32;
        self.max_in_flight.get_or_insert(enough.max(DEFAULT_MAX_IN_FLIGHT));
        // The client's shutdown must not close this consumer before its handlers have finished.
        let feed = self.join(CancellationToken::new()).await?;
        Ok(Listener::spawn(self.client, feed, concurrency, handler))
    }

    async fn join(&self, close: CancellationToken) -> Result<Feed, Error> {
        let [topic] = &self.topics[..] else {
            let count = self.topics.len();
            return Err(Error::invalid(format!("a consumer needs one topic, but has {count}")));
        };
        let messages = self.max_in_flight.unwrap_or(DEFAULT_MAX_IN_FLIGHT);
        if !(1..=MAX_CREDIT_MESSAGES).contains(&messages) {
            return Err(Error::invalid(format!(
                "max_in_flight is {messages} but must be from 1 to {MAX_CREDIT_MESSAGES}"
            )));
        }

        let core = &self.client.core;
        let deadline = core.context.deadline();
        let (group_id, filter_version, route) = core
            .routes
            .subscribe(
                &self.group,
                topic,
                self.start,
                self.filter.as_ref(),
                Mode::default(),
                deadline,
            )
            .await?;
        let terms = Terms { messages, bytes: self.max_in_flight_bytes.max(1), filter_version };
        let member = Member::spawn(core, group_id, route, terms, close.clone());
        let feed = Feed { member, current: None, _close_on_drop: close.drop_guard() };
        feed.member.until_attached(deadline).await?;
        Ok(feed)
    }
}

/// A member of a consumer group: a [`Stream`] of the messages that are leased to it.
///
/// It outlasts broken connections, restarts and changes of master.
/// After [`Error::Undecodable`] the stream goes on. Any
/// other error, such as the deletion of the topic or the group, is its last item. It also ends when
/// the client shuts down. Dropping it closes it in the background.
///
/// ```no_run
/// # use apogeemq_client::{Client, Error};
/// # async fn charge(_: &[u8]) -> Result<(), ()> { Ok(()) }
/// # async fn run(client: Client) -> Result<(), Error> {
/// let mut deliveries = client.consumer("billing").topic("orders").subscribe().await?;
/// while let Some(delivery) = deliveries.try_next().await? {
///     match charge(delivery.body()).await {
///         Ok(()) => delivery.ack().await?,
///         Err(_) => delivery.retry().await?,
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
        poll_fn(|cx| self.feed.poll_next(cx)).await
    }

    /// Like [`Self::next`], in the shape that suits `?`. Cancel safe.
    pub async fn try_next(&mut self) -> Result<Option<Delivery>, Error> {
        self.next().await.transpose()
    }

    /// Acks a message that this consumer has just reported as undecodable, which otherwise returns
    /// once a second. It gives `None` if that second is over.
    pub fn discard(&self, message: &Undecodable) -> Option<Confirmation> {
        let is_it = |claim: &Claim| claim.is_for(&message.broker, message.queue, message.offset);
        self.feed.member.inbox.take_held(is_it).map(Claim::ack)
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
        self.feed.poll_next(cx)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = &self.feed.member.route.topic;
        f.debug_struct("Consumer").field("topic", topic).finish_non_exhaustive()
    }
}

/// The receiving end of a member, behind both a [`Consumer`] and a [`Listener`].
struct Feed {
    member: Arc<Member>,
    /// The run that is being handed out, which takes no lock.
    current: Option<Leased>,
    _close_on_drop: DropGuard,
}

impl Feed {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Delivery, Error>>> {
        // Without this, a loop over a full inbox keeps the link from writing its acks.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        loop {
            if let Some(Leased { lease, messages }) = &mut self.current
                && lease.is_live()
                && let Some((offset, message)) = messages.next()
            {
                budget.made_progress();
                let claim = Claim::new(lease.clone(), messages.queue(), offset);
                return Poll::Ready(Some(match message {
                    Ok(message) => Ok(Delivery::new(message, claim)),
                    Err(error) => {
                        self.member.inbox.hold(claim);
                        Err(error)
                    }
                }));
            }
            self.current = None;
            match ready!(self.member.inbox.poll_take(cx)) {
                Ok(Some(leased)) => self.current = Some(leased),
                end => return Poll::Ready(end.err().map(Err)),
            }
        }
    }

    async fn close(self) -> Result<(), Error> {
        let member = self.member.clone();
        drop(self);
        member.closed().await
    }
}
