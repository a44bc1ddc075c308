//! The handle that everything starts from, and the order in which a client shuts down.

mod builder;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use apogeemq_protocol::names::NameKind;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use self::builder::ClientBuilder;
use crate::cluster::Routes;
use crate::context::Context;
use crate::link::ROUTE_SINK;
use crate::producer::{Load, Pipeline};
use crate::reply::{Mailbox, Outlets};
use crate::trace::Tracing;
use crate::transaction::{Deciders, Running};
use crate::{
    Admin, ConsumerBuilder, Error, Events, Producer, ReaderBuilder, TransactionalProducerBuilder,
};

/// A connection to a cluster. Clones are cheap and share everything.
///
/// When the last clone is dropped, along with the producers, consumers and readers made from it, the
/// client shuts down in the background. A program that is about to exit awaits [`Self::shutdown`].
#[derive(Clone)]
pub struct Client {
    pub(crate) core: Arc<Core>,
    _close_on_drop: Arc<DropGuard>,
}

/// What the handles and the tasks of a client share. Tasks hold this and never a [`Client`], or the
/// last handle would never be dropped.
pub(crate) struct Core {
    pub context: Arc<Context>,
    pub routes: Arc<Routes>,
    /// The first step of a shutdown.
    pub closing: CancellationToken,
    /// Consumers, listeners, transactions and unconfirmed acks, which a shutdown waits for.
    pub consuming: TaskTracker,
    pub deciders: Deciders,
    pub running_transactions: Running,
    pub sessions: crate::session::Sessions,
    pub tracing: Tracing,
    pub outlets: Outlets,
    mailbox: OnceLock<Result<Arc<Mailbox>, Error>>,
    window: Load,
    /// By topic. `None` once a shutdown has reached the producers.
    pipelines: Mutex<Option<BTreeMap<String, Arc<Pipeline>>>>,
    last_consumer_id: AtomicU64,
    shutdown_error: Mutex<Option<Error>>,
    /// Closes when the shutdown is over.
    running: watch::Receiver<()>,
}

impl Client {
    /// Connects with the default settings to one of the nameservers in `addresses`, a list of
    /// `HOST:PORT` that is separated by `,` or `;`.
    pub async fn connect(addresses: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(addresses).connect().await
    }

    /// Starts on a client with other settings.
    ///
    /// ```no_run
    /// # use {apogeemq_client::{Client, Error}, std::time::Duration};
    /// # async fn run() -> Result<(), Error> {
    /// let client = Client::builder("ns1:9876").timeout(Duration::from_secs(3)).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder(addresses: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::new(addresses.as_ref().into())
    }

    /// Starts the tasks of a client, and the one that shuts it down.
    fn start(
        context: Arc<Context>,
        addresses: Vec<String>,
        window: Load,
        tracing: Tracing,
    ) -> Self {
        let routes = Routes::spawn(&context, addresses);

        let (is_running, running) = watch::channel(());
        let core = Arc::new(Core {
            context,
            routes,
            closing: CancellationToken::new(),
            consuming: TaskTracker::new(),
            deciders: Deciders::default(),
            running_transactions: Running::default(),
            sessions: Default::default(),
            tracing,
            outlets: Outlets::new(),
            mailbox: OnceLock::new(),
            window,
            pipelines: Mutex::new(Some(BTreeMap::new())),
            last_consumer_id: AtomicU64::new(ROUTE_SINK),
            shutdown_error: Mutex::default(),
            running,
        });
        let client = Self {
            core: core.clone(),
            _close_on_drop: Arc::new(core.closing.clone().drop_guard()),
        };
        tokio::spawn(async move {
            core.closing.cancelled().await;
            core.shut_down().await;
            drop(is_running);
        });
        client
    }

    /// A producer for `topic`, which is created by the first send if the cluster allows that.
    ///
    /// This is cheap. The producers of one client and topic share their batches and their order.
    pub fn producer(&self, topic: impl AsRef<str>) -> Producer {
        Producer::new(self.clone(), self.core.pipeline(topic.as_ref()))
    }

    /// Starts on a producer of transactions for `topic`. The producers of one producer `group` can
    /// each answer for the others' transactions. It needs no creating, and is no consumer group.
    pub fn transactional_producer(
        &self,
        group: impl Into<String>,
        topic: impl Into<String>,
    ) -> TransactionalProducerBuilder {
        TransactionalProducerBuilder::new(self.clone(), group.into(), topic.into())
    }

    /// Starts on a member of the consumer group `group`.
    pub fn consumer(&self, group: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone(), Some(group.into()))
    }

    /// Starts on a consumer without a group, which gets only what is sent while it is connected and
    /// leaves nothing behind. [`Event::Interrupted`](crate::Event::Interrupted) tells of each gap.
    ///
    /// ```no_run
    /// # use apogeemq_client::{Binding, Client, Error};
    /// # async fn run(client: Client) -> Result<(), Error> {
    /// let errors = client.temporary_consumer().topic("logs").bind(Binding::topic("*.error"));
    /// let errors = errors.subscribe().await?;
    /// errors.bind("logs", Binding::topic("kernel.*")).await?;
    /// # Ok(()) }
    /// ```
    pub fn temporary_consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone(), None)
    }

    /// Starts on a cursor over the queues of `topic`.
    pub fn reader(&self, topic: impl Into<String>) -> ReaderBuilder {
        ReaderBuilder::new(self.clone(), topic.into())
    }

    /// Topics, groups, lag, the cluster's members, and look-ups.
    pub fn admin(&self) -> Admin {
        Admin::new(self.clone())
    }

    /// Subscribes to what happens from now on: connections that open or end, and expired messages.
    pub fn events(&self) -> Events {
        let context = &self.core.context;
        Events { receiver: context.events.subscribe(), stop: context.stop.clone() }
    }

    /// Shuts down this client and all its clones: lets listeners' handlers finish, confirms acks,
    /// closes consumers, waits for open transactions and pending sends, and ends every task.
    ///
    /// It fails if anything that it waited for did; the client is shut down all the same. A send
    /// that is stored with a shortfall does not fail it: only that send's own result tells.
    /// The shutdown goes on if this future is dropped.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.core.closing.cancel();
        _ = self.core.running.clone().changed().await;
        self.core.shutdown_error.lock().clone().map_or(Ok(()), Err)
    }
}

impl Core {
    pub fn new_consumer_id(&self) -> u64 {
        self.last_consumer_id.fetch_add(1, Relaxed) + 1
    }

    /// Where replies arrive. The first request makes it.
    pub fn mailbox(&self) -> Result<&Arc<Mailbox>, Error> {
        self.mailbox.get_or_init(Mailbox::new).as_ref().map_err(Error::clone)
    }

    /// Has the shutdown fail with `error`, if one is under way.
    pub fn report_to_shutdown(&self, error: &Error) {
        if self.closing.is_cancelled() {
            self.shutdown_error.lock().get_or_insert_with(|| error.clone());
        }
    }

    pub fn new_pipeline(&self, topic: &str) -> Arc<Pipeline> {
        Pipeline::spawn(&self.context, &self.routes, topic, self.window)
    }

    fn pipeline(&self, topic: &str) -> Result<Arc<Pipeline>, Error> {
        let mut pipelines = self.pipelines.lock();
        let pipelines = pipelines.as_mut().ok_or(Error::Closed)?;
        if let Some(pipeline) = pipelines.get(topic) {
            return Ok(pipeline.clone());
        }
        NameKind::Topic.check(topic)?;
        let pipeline = self.new_pipeline(topic);
        pipelines.insert(topic.into(), pipeline.clone());
        Ok(pipeline)
    }

    /// Consumers go first, because their handlers may still send.
    async fn shut_down(&self) {
        self.consuming.close();
        self.consuming.wait().await;

        let pipelines = self.pipelines.lock().take().unwrap_or_default();
        let pipelines: Vec<_> = pipelines.into_values().chain(self.outlets.close()).collect();
        let drained = join_all(pipelines.iter().map(|pipeline| pipeline.drain())).await;
        drained.iter().filter_map(|r| r.as_ref().err()).for_each(|e| self.report_to_shutdown(e));

        self.context.stop.cancel();
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("timeout", &self.core.context.timeout)
            .finish_non_exhaustive()
    }
}
