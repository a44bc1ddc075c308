//! Transacted sessions.
//!
//! A session collects its sends and acks in a [`Work`], and nothing reaches a broker before the
//! commit. That is one request, which a broker logs as one record, so it is confined to one set.

mod commit;
mod error;
mod numbers;
mod site;
mod work;

use std::fmt;
use std::sync::Arc;

use apogeemq_protocol::names::NameKind;
pub use error::CommitError;
use tokio::sync::oneshot;

use self::numbers::Numbers;
use self::work::Work;
use crate::cluster::Route;
use crate::consumer::Enlisted;
use crate::meter::{ByTopic, SendMeter, Sent};
use crate::producer::Parcel;
use crate::{Client, Compression, Delivery, Error, Message, Receipt};

/// What the sessions of one client share.
#[derive(Default)]
pub(crate) struct Sessions {
    numbers: Numbers,
    meters: ByTopic<SendMeter>,
}

/// A transacted session: the sends and acks since its last commit take effect together or not at
/// all. So each message that is consumed this way has its outputs sent exactly once.
///
/// ```no_run
/// # use apogeemq_client::{Client, Message};
/// # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let mut orders = client.consumer("billing").topic("orders").subscribe().await?;
/// let mut session = client.session();
/// while let Some(order) = orders.try_next().await? {
///     session.send("invoices", Message::new(order.shared_body().clone())).await?;
///     session.ack(order)?;
///     match session.commit().await {
///         // Either it is committed, or the order is delivered again.
///         Err(error) if error.is_transient() => eprintln!("{error}"),
///         result => drop(result?),
///     }
/// }
/// # Ok(()) }
/// ```
///
/// A transaction is confined to one broker set. Once a send or an ack has been refused, for that or
/// any other reason, it can only be rolled back, which a commit then does. So does dropping it.
///
/// To keep a message in step with a database, see [`TransactionalProducer`](crate::TransactionalProducer).
pub struct Session {
    work: Work,
    compression: Compression,
    client: Client,
}

impl Client {
    /// Starts a transacted session. It is cheap, and may commit any number of times.
    pub fn session(&self) -> Session {
        Session { work: Work::default(), compression: Compression::None, client: self.clone() }
    }
}

impl Session {
    /// Splits a batch into the parts that one transaction can ack: one for each broker set, in the
    /// batch's order.
    pub fn split(batch: Vec<Delivery>) -> Vec<Vec<Delivery>> {
        split_by(batch, |one, other| one.broker() == other.broker())
    }

    /// Like [`Producer::compression`](crate::Producer::compression).
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Whether the deliveries of a transaction that fails or is rolled back stay leased, rather than
    /// come again at once as a further attempt. It is off by default.
    ///
    /// [Close](crate::Consumer::close) their consumer after such a transaction, which gives them back
    /// with no attempt counted. So a fault that is not theirs makes no dead letters of them.
    #[must_use]
    pub fn keep_leases(mut self, keep: bool) -> Self {
        self.work.keeps_leases = keep;
        self
    }

    /// Adds a message to the transaction. It waits only for the route of a topic that is new to the
    /// client. A delay counts from the commit.
    ///
    /// It is refused if `topic` has no queues on the transaction's set, if the message's order key
    /// leads to another set, or if the transaction would not fit in a frame.
    ///
    /// # Cancel safety
    /// If its future is dropped, the message is not part of the transaction.
    pub async fn send(&mut self, topic: &str, message: Message) -> Result<(), Error> {
        let core = &self.client.core;
        let message = core.tracing.stamp(message);
        let added = self.route(topic).await.and_then(|route| {
            // Compressing a huge body would only delay its refusal.
            route.limits.check(message.body().len(), 0)?;
            self.work.send(route, Parcel::new(message, self.compression), &core.context)
        });
        added.inspect_err(|error| {
            core.sessions.meters.get(topic, SendMeter::new).count(Sent::NotStored, 1);
            self.work.spoil(error);
        })
    }

    /// Adds the ack of `delivery` to the transaction, which confines that to the delivery's set. A
    /// delivery that is refused is delivered again.
    ///
    /// Its lease must last until the commit. In an ordered group, the messages that it follows must
    /// be acked before it or with it. Its consumer cannot have [`AckMode::Auto`](crate::AckMode::Auto)
    /// or [`Lazy`](crate::AckMode::Lazy).
    pub fn ack(&mut self, delivery: Delivery) -> Result<(), Error> {
        let context = &self.client.core.context;
        let added = Enlisted::new(delivery).and_then(|it| self.work.ack(it, context));
        added.inspect_err(|error| self.work.spoil(error))
    }

    /// The broker set to which the transaction is confined, once an ack or an order key has decided.
    pub fn broker(&self) -> Option<&str> {
        self.work.site.fixed()
    }

    /// Stores the sends and the acks, and waits until every in-sync replica has them. Returns a
    /// receipt for each send, in their order. Whatever the result, the next transaction begins.
    ///
    /// A commit whose answer is lost is repeated within the client's time-out, on a new master too,
    /// and takes effect once.
    ///
    /// # Cancel safety
    /// Once polled, it goes on if its future is dropped.
    pub async fn commit(&mut self) -> Result<Vec<Receipt>, CommitError> {
        let (work, core) = (self.work.take(), self.client.core.clone());
        if core.context.stop.is_cancelled() {
            return Err(CommitError::NotCommitted { cause: Error::Closed });
        }
        let ((sender, result), awaited) = (oneshot::channel(), core.consuming.token());
        self.client.core.context.spawn(async move {
            _ = sender.send(commit::commit(&core, work).await);
            drop(awaited);
        });
        result.await.unwrap_or(Err(CommitError::Unknown { cause: Error::Closed }))
    }

    /// Forgets the sends, and has the deliveries delivered again at once, as a further attempt. The
    /// next transaction begins.
    pub fn rollback(&mut self) {
        drop(self.work.take());
    }

    async fn route(&self, topic: &str) -> Result<Arc<Route>, Error> {
        let core = &self.client.core;
        if core.context.stop.is_cancelled() {
            return Err(Error::Closed);
        }
        self.work.check()?;
        NameKind::Topic.check(topic)?;
        core.routes.cached_or_fetched(topic, true, core.context.deadline()).await
    }
}

pub(crate) fn split_by<T>(items: Vec<T>, belong_together: impl Fn(&T, &T) -> bool) -> Vec<Vec<T>> {
    let mut parts = Vec::<Vec<T>>::new();
    for item in items {
        match parts.iter_mut().find(|part| belong_together(&part[0], &item)) {
            Some(part) => part.push(item),
            None => parts.push(vec![item]),
        }
    }
    parts
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("sends", &self.work.places.len())
            .field("acks", &self.work.deliveries.len())
            .field("broker", &self.broker())
            .finish_non_exhaustive()
    }
}
