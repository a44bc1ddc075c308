//! The settings of a member.

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;
use tokio_util::sync::CancellationToken;

use super::feed::Feed;
use super::listener::{Batches, Singles};
use super::{AckMode, Consumer, HandlerError, Listener, Mode, Order, Received, Sharing, Verdict};
use crate::{Binding, Client, Error, Filter};

pub(super) const DEFAULT_MAX_IN_FLIGHT: u32 = 1024;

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

/// The settings of a [`Consumer`] or a [`Listener`], from [`Client::consumer`] or
/// [`Client::temporary_consumer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    pub(super) client: Client,
    /// `None` for a temporary consumer.
    pub(super) group: Option<String>,
    pub(super) topics: Vec<String>,
    /// By the index of their topic.
    pub(super) bindings: BTreeMap<usize, Vec<Binding>>,
    pub(super) start: Option<Start>,
    /// `None` takes whichever the group has.
    pub(super) filter: Option<Filter>,
    pub(super) mode: Mode,
    pub(super) member: Option<String>,
    pub(super) ack_mode: AckMode,
    pub(super) max_in_flight: Option<u32>,
    pub(super) max_in_flight_bytes: u64,
}

impl ConsumerBuilder {
    pub(crate) fn new(client: Client, group: Option<String>) -> Self {
        Self {
            client,
            group,
            topics: Vec::new(),
            bindings: BTreeMap::new(),
            start: None,
            filter: Some(Filter::default()),
            mode: Mode::default(),
            member: None,
            ack_mode: AckMode::default(),
            max_in_flight: None,
            max_in_flight_bytes: 16 << 20,
        }
    }

    /// A topic to consume. Repeat it for more, which then share the stream and the other settings.
    ///
    /// Without any, a group's member takes whatever the group subscribes or is bound to, now or
    /// later, under the group's filters. That group must exist.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// Has a temporary consumer take, of the topic that was named last, only what matches this
    /// binding or another. [`Consumer::bind`] and [`Consumer::unbind`] change them later.
    pub fn bind(self, binding: Binding) -> Self {
        self.bindings([binding])
    }

    /// Like [`Self::bind`] for each. With none, it gets nothing of that topic until it is bound.
    pub fn bindings(mut self, bindings: impl IntoIterator<Item = Binding>) -> Self {
        self.bindings.entry(self.topics.len().saturating_sub(1)).or_default().extend(bindings);
        self
    }

    /// Who acks the messages, and when. The default is [`AckMode::Client`].
    pub fn ack_mode(mut self, mode: AckMode) -> Self {
        self.ack_mode = mode;
        self
    }

    /// Where the group starts if it is new to the topic. Otherwise it goes on where it was.
    /// In a broadcasting group, the same holds for each member.
    pub fn start(mut self, start: Start) -> Self {
        self.start = Some(start);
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

    /// Has each message wait until the one before it in its queue, or with its order key, is finished.
    ///
    /// The order belongs to the group: its first member sets it, one that states another is refused,
    /// and one that states none adopts it.
    pub fn ordered(mut self, order: Order) -> Self {
        self.mode.order = Some(order);
        self
    }

    /// Has every member get every message, on the terms of [`Self::ordered`]. A member's position
    /// is forgotten when it closes, unless it has a [name](Self::member).
    pub fn broadcast(mut self) -> Self {
        self.mode.sharing = Some(Sharing::Broadcasting);
        self
    }

    /// Has the member that has been connected longest get every message, and the others stand by
    /// until it closes or dies, on the terms of [`Self::ordered`]. Each topic must be on one broker
    /// set, as one that this creates is. Deliveries have a
    /// [fencing token](crate::StoredMessage::fencing_token).
    pub fn exclusive(mut self) -> Self {
        self.mode.exclusive = Some(true);
        self
    }

    /// Names this member, in 1 to 255 bytes. In a broadcasting group, a later consumer of that name
    /// goes on where this one was. One that is still open then ends with
    /// [`Conflict`](crate::RefusalCode::Conflict).
    ///
    /// The default is new for each consumer: the host's name, the process id and a random part.
    pub fn member(mut self, name: impl Into<String>) -> Self {
        self.member = Some(name.into());
        self
    }

    /// How many messages this consumer may hold of each topic from each broker set: from 1 to
    /// 65,536. One counts from when the broker sends it, while it is prefetched too, until the broker
    /// has its settlement. The default is 1,024. Less shares slow work more evenly.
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
        Ok(Consumer { feed: self.join(close, false).await?, _client: self.client })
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
        H: Fn(Received) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Verdict, HandlerError>> + Send + 'static,
    {
        let feed = self.join_to_listen(concurrency, 1).await?;
        Ok(Listener::spawn(self.client, feed, concurrency, Singles, handler))
    }

    /// Like [`Self::listen`], with batches as [`Consumer::next_batch`] takes them. The handler's
    /// verdict is for the whole batch.
    pub async fn listen_in_batches<H, F>(
        mut self,
        concurrency: usize,
        most: usize,
        wait: Duration,
        handler: H,
    ) -> Result<Listener, Error>
    where
        H: Fn(Vec<Received>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Verdict, HandlerError>> + Send + 'static,
    {
        let feed = self.join_to_listen(concurrency, most).await?;
        Ok(Listener::spawn(self.client, feed, concurrency, Batches { most, wait }, handler))
    }

    async fn join_to_listen(&mut self, concurrency: usize, batch: usize) -> Result<Feed, Error> {
        if concurrency == 0 {
            return Err(Error::invalid("a listener's concurrency is zero"));
        }
        if batch == 0 {
            return Err(Error::invalid("a batch's size is zero"));
        }
        if self.ack_mode == AckMode::Cumulative {
            let fault =
                "a listener cannot have `AckMode::Cumulative`, since its handler's verdicts settle";
            return Err(Error::invalid(fault));
        }
        let enough = concurrency.saturating_mul(batch).min(MAX_CREDIT_MESSAGES as usize) as u32;
        self.max_in_flight.get_or_insert(enough.max(DEFAULT_MAX_IN_FLIGHT));
        // The client's shutdown must not close this consumer before its handlers have finished.
        self.join(CancellationToken::new(), true).await
    }
}
