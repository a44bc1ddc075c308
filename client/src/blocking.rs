//! The SDK for programs without `async`. Each client runs its I/O on a thread of its own.
//!
//! ```no_run
//! use std::time::Duration;
//! use apogeemq_client::{Message, blocking::Client};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("127.0.0.1:9876")?;
//! client.producer("orders").send(Message::new("17 paid"))?;
//!
//! let mut consumer = client.subscribe("billing", "orders")?;
//! while let Some(delivery) = consumer.receive(Duration::from_secs(2))? {
//!     println!("{:?}", delivery.body());
//!     delivery.ack()?;
//! }
//! client.shutdown()?;
//! # Ok(()) }
//! ```
//!
//! # Panics
//! Its calls panic on a thread that is running async code, and so does dropping its last handle.

mod reply;
mod session;
mod transaction;

use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

pub use self::session::Session;
pub use self::transaction::{Transaction, TransactionalProducer};
#[cfg(feature = "outbox")]
pub use crate::outbox::blocking::Outbox;
use crate::{
    Binding, ClientBuilder, Compression, ConsumerBuilder, Error, Guarantee, Message, Receipt,
    SendError, StoredMessage,
};

/// A blocking [`Client`](crate::Client). Dropping the last handle shuts it down and waits for that.
#[derive(Clone, Debug)]
pub struct Client(Arc<Running>);

#[derive(Debug)]
struct Running {
    client: crate::Client,
    runtime: Runtime,
}

/// A blocking [`Producer`](crate::Producer). Sends from several threads share batches.
#[derive(Clone, Debug)]
pub struct Producer {
    producer: crate::Producer,
    client: Client,
}

/// A blocking [`Consumer`](crate::Consumer).
#[derive(Debug)]
pub struct Consumer {
    consumer: crate::Consumer,
    client: Client,
}

/// A blocking [`Delivery`](crate::Delivery). Dropping it has it delivered again at once.
#[derive(Debug)]
pub struct Delivery {
    delivery: crate::Delivery,
    client: Client,
}

impl Client {
    /// Connects with the default settings, like [`Client::connect`](crate::Client::connect).
    pub fn connect(addresses: impl AsRef<str>) -> Result<Self, Error> {
        Self::connect_with(crate::Client::builder(addresses))
    }

    /// Connects with the settings of `builder`.
    pub fn connect_with(builder: ClientBuilder) -> Result<Self, Error> {
        Self::start(builder.connect())
    }

    /// Like [`ClientBuilder::connect_in_background`].
    pub fn connect_in_background(builder: ClientBuilder) -> Result<Self, Error> {
        Self::start(builder.connect_in_background())
    }

    fn start(connect: impl Future<Output = Result<crate::Client, Error>>) -> Result<Self, Error> {
        let mut runtime = Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).thread_name("apogeemq").enable_all().build();
        let runtime = runtime.map_err(|error| Error::Runtime(error.to_string()))?;
        let client = runtime.block_on(connect)?;
        Ok(Self(Arc::new(Running { client, runtime })))
    }

    /// A producer for `topic`.
    pub fn producer(&self, topic: impl AsRef<str>) -> Producer {
        Producer { producer: self.0.client.producer(topic), client: self.clone() }
    }

    /// Joins `group` on `topic` with the default settings.
    pub fn subscribe(&self, group: &str, topic: &str) -> Result<Consumer, Error> {
        self.subscribe_with(group, |consumer| consumer.topic(topic))
    }

    /// Joins `group` with the topic and the settings that `configure` chooses.
    pub fn subscribe_with(
        &self,
        group: &str,
        configure: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder,
    ) -> Result<Consumer, Error> {
        let consumer = self.wait(configure(self.0.client.consumer(group)).subscribe())?;
        Ok(Consumer { consumer, client: self.clone() })
    }

    /// Starts a [temporary consumer](crate::Client::temporary_consumer) with the topic and the
    /// settings that `configure` chooses.
    pub fn subscribe_temporary(
        &self,
        configure: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder,
    ) -> Result<Consumer, Error> {
        let consumer = self.wait(configure(self.0.client.temporary_consumer()).subscribe())?;
        Ok(Consumer { consumer, client: self.clone() })
    }

    /// Like [`Client::shutdown`](crate::Client::shutdown).
    pub fn shutdown(&self) -> Result<(), Error> {
        self.wait(self.0.client.shutdown())
    }

    #[cfg(feature = "outbox")]
    pub(crate) fn inner(&self) -> &crate::Client {
        &self.0.client
    }

    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.runtime.block_on(future)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Its failures have been logged, and there is nobody to return them to.
        _ = self.runtime.block_on(self.client.shutdown());
    }
}

impl Producer {
    /// Like [`Producer::compression`](crate::Producer::compression).
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { producer: self.producer.compression(compression), ..self }
    }

    /// Like [`Producer::guarantee`](crate::Producer::guarantee).
    #[must_use]
    pub fn guarantee(self, guarantee: Guarantee) -> Self {
        Self { producer: self.producer.guarantee(guarantee), ..self }
    }

    /// Like [`Producer::retries`](crate::Producer::retries).
    #[must_use]
    pub fn retries(self, retries: u32) -> Self {
        Self { producer: self.producer.retries(retries), ..self }
    }

    /// Like [`Producer::retry_shortfalls`](crate::Producer::retry_shortfalls).
    #[must_use]
    pub fn retry_shortfalls(self, retry: bool) -> Self {
        Self { producer: self.producer.retry_shortfalls(retry), ..self }
    }

    /// Like [`Producer::mandatory`](crate::Producer::mandatory).
    #[must_use]
    pub fn mandatory(self, mandatory: bool) -> Self {
        Self { producer: self.producer.mandatory(mandatory), ..self }
    }

    /// Sends a message and waits until it is stored.
    pub fn send(&self, message: Message) -> Result<Receipt, SendError> {
        self.client.wait(self.producer.send(message))
    }

    /// Like [`Producer::send_batch`](crate::Producer::send_batch).
    pub fn send_batch(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Receipt>, SendError> {
        self.client.wait(self.producer.send_batch(messages))
    }
}

impl Consumer {
    /// The next delivery, or `None` if there is none within `timeout`. Once the consumer has ended,
    /// it returns [`Error::Closed`].
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Delivery>, Error> {
        let next = async { tokio::time::timeout(timeout, self.consumer.next()).await };
        let Ok(next) = self.client.wait(next) else { return Ok(None) };
        Ok(Some(Delivery { delivery: next.ok_or(Error::Closed)??, client: self.client.clone() }))
    }

    /// Up to `most` deliveries that have arrived, or none if none does within `timeout`.
    pub fn receive_batch(
        &mut self,
        most: usize,
        timeout: Duration,
    ) -> Result<Vec<Delivery>, Error> {
        let next = self.consumer.next_batch(most, Duration::ZERO);
        let Ok(batch) = self.client.wait(async { tokio::time::timeout(timeout, next).await })
        else {
            return Ok(Vec::new());
        };
        let wrap = |delivery| Delivery { delivery, client: self.client.clone() };
        Ok(batch?.ok_or(Error::Closed)?.into_iter().map(wrap).collect())
    }

    /// Like [`Consumer::ack_all`](crate::Consumer::ack_all), and waits until the acks are stored.
    pub fn ack_all(&self) -> Result<(), Error> {
        self.client.wait(self.consumer.ack_all())
    }

    /// Like [`Consumer::recover`](crate::Consumer::recover).
    pub fn recover(&self) -> Result<(), Error> {
        self.client.wait(self.consumer.recover())
    }

    /// Like [`Consumer::bind`](crate::Consumer::bind).
    pub fn bind(&self, topic: &str, binding: Binding) -> Result<(), Error> {
        self.client.wait(self.consumer.bind(topic, binding))
    }

    /// Like [`Consumer::unbind`](crate::Consumer::unbind).
    pub fn unbind(&self, topic: &str, binding: Binding) -> Result<(), Error> {
        self.client.wait(self.consumer.unbind(topic, binding))
    }

    /// Like [`Consumer::topics`](crate::Consumer::topics).
    pub fn topics(&self) -> Vec<String> {
        self.consumer.topics()
    }

    /// Like [`Consumer::close`](crate::Consumer::close).
    pub fn close(self) -> Result<(), Error> {
        self.client.wait(self.consumer.close())
    }
}

impl Delivery {
    /// Finishes the message for this group, and waits until that is stored. In an ordered group,
    /// settle a batch in its order, or this waits for ever.
    pub fn ack(self) -> Result<(), Error> {
        self.client.wait(self.delivery.ack())
    }

    /// Like [`Delivery::because`](crate::Delivery::because).
    #[must_use = "dropping a delivery has it delivered again at once"]
    pub fn because(self, reason: impl Display) -> Self {
        Self { delivery: self.delivery.because(reason), ..self }
    }

    /// Like [`Delivery::retry`](crate::Delivery::retry).
    pub fn retry(self) -> Result<(), Error> {
        self.client.wait(self.delivery.retry())
    }

    /// Like [`Delivery::retry_after`](crate::Delivery::retry_after).
    pub fn retry_after(self, delay: Duration) -> Result<(), Error> {
        self.client.wait(self.delivery.retry_after(delay))
    }

    /// Like [`Delivery::reject`](crate::Delivery::reject).
    pub fn reject(self, reason: impl Display) -> Result<(), Error> {
        self.client.wait(self.delivery.reject(reason))
    }

    /// Like [`Delivery::extend`](crate::Delivery::extend).
    pub fn extend(&self, length: Duration) -> Result<(), Error> {
        self.client.wait(self.delivery.extend(length))
    }

    /// Like [`Delivery::backlog`](crate::Delivery::backlog).
    pub fn backlog(&self) -> u64 {
        self.delivery.backlog()
    }
}

impl Deref for Delivery {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.delivery
    }
}
