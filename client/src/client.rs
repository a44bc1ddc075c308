//! The handle that everything starts from, and the order in which a client shuts down.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::transport::{Dialer, parse_address_list};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::cluster::Routes;
use crate::context::{Context, WallClock};
use crate::link::{ROUTE_SINK, TcpDialer};
use crate::producer::{Load, Pipeline};
use crate::reply::{Mailbox, Outlets};
use crate::trace::Tracing;
use crate::transaction::{Deciders, Running};
use crate::{
    Admin, ConsumerBuilder, Credentials, Error, Events, Producer, ReaderBuilder,
    TransactionalProducerBuilder,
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

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    addresses: String,
    timeout: Duration,
    window: Load,
    dialer: Arc<dyn Dialer>,
    credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    tls: Option<crate::TlsFiles>,
    wall_clock: WallClock,
    seed: Option<u64>,
    tracing: Tracing,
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
        ClientBuilder {
            addresses: addresses.as_ref().into(),
            timeout: Duration::from_secs(10),
            window: Load { messages: 32_768, bytes: 16 << 20 },
            dialer: Arc::new(TcpDialer),
            credentials: None,
            #[cfg(feature = "tls")]
            tls: None,
            wall_clock: Arc::new(SystemTime::now),
            seed: None,
            tracing: Tracing::default(),
        }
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
    /// It fails if anything that it waited for did; the client is shut down all the same.
    /// The shutdown goes on if this future is dropped.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.core.closing.cancel();
        _ = self.core.running.clone().changed().await;
        self.core.shutdown_error.lock().clone().map_or(Ok(()), Err)
    }
}

impl ClientBuilder {
    /// How long any one call may take. The default is 10 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        /// As good as for ever, and safe to add to an instant.
        const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
        self.timeout = timeout.min(LONGEST);
        self
    }

    /// How many messages and bytes of one topic may await their results before further sends wait.
    /// The default is 32,768 and 16 MiB. One send is let in whatever its size.
    pub fn send_window(mut self, messages: usize, bytes: usize) -> Self {
        self.window = Load { messages, bytes };
        self
    }

    /// Logs in to each server. The secret is never sent, and a server that has no users takes anyone.
    ///
    /// ```no_run
    /// # use apogeemq_client::{Client, Credentials, Secret};
    /// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
    /// let credentials = Credentials::new("billing", Secret::read("billing.secret")?);
    /// let client = Client::builder("ns1:9876").credentials(credentials).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.credentials = Some(credentials);
        self
    }

    /// Encrypts every connection. Each server must have a certificate for the host in its address.
    ///
    /// ```no_run
    /// # use apogeemq_client::{Client, Error, TlsFiles};
    /// # async fn run() -> Result<(), Error> {
    /// let files = TlsFiles::trusting("ca.pem").identity("billing.pem", "billing.key");
    /// let client = Client::builder("ns1:9876").tls(files).connect().await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls(mut self, files: crate::TlsFiles) -> Self {
        self.tls = Some(files);
        self
    }

    /// Opens connections with `dialer` and not with plain TCP.
    pub fn dialer(mut self, dialer: impl Dialer + 'static) -> Self {
        self.dialer = Arc::new(dialer);
        self
    }

    /// Has each message carry the context of the span that sends it, and runs listeners' handlers
    /// and transaction checkers in spans that continue those traces.
    pub fn tracer(mut self, tracer: impl crate::Tracer) -> Self {
        self.tracing = Tracing(Some(Arc::new(tracer)));
        self
    }

    /// Reads the time of day from `clock`, for a simulation. Deadlines follow `tokio::time`.
    pub fn wall_clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.wall_clock = Arc::new(clock);
        self
    }

    /// Fixes every random choice, for a simulation. Clients that share a seed may repeat each
    /// other's message ids and producer ids, and a set would take one's batch for the other's.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Connects to a nameserver. Each address is tried once; if none answers,
    /// [`Error::CannotConnect`] lists them with their causes. If one turns the credentials down, the
    /// error is a [`RefusalCode::Unauthenticated`](crate::RefusalCode::Unauthenticated).
    pub async fn connect(self) -> Result<Client, Error> {
        let client = self.connect_in_background().await?;
        client.core.routes.nameservers.link.reachable().await?;
        Ok(client)
    }

    /// Like [`Self::connect`], but returns at once and fails only for wrong settings. The client
    /// dials until a nameserver answers, and its calls wait for that within their time-out.
    pub async fn connect_in_background(self) -> Result<Client, Error> {
        let addresses = parse_address_list(&self.addresses)?;
        if self.timeout.is_zero() {
            return Err(Error::invalid("the time-out is zero"));
        }
        self.credentials.iter().try_for_each(Credentials::check)?;
        let dialer = self.dialer;
        #[cfg(feature = "tls")]
        let dialer = match self.tls {
            Some(files) => {
                let dialer = crate::link::TlsDialer::new(dialer, files).await;
                Arc::new(dialer.map_err(|error| Error::invalid(error.to_string()))?)
            }
            None => dialer,
        };
        let context =
            Context::new(self.timeout, dialer, self.credentials, self.wall_clock, self.seed);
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
            tracing: self.tracing,
            outlets: Outlets::new(),
            mailbox: OnceLock::new(),
            window: self.window,
            pipelines: Mutex::new(Some(BTreeMap::new())),
            last_consumer_id: AtomicU64::new(ROUTE_SINK),
            shutdown_error: Mutex::default(),
            running,
        });
        let client = Client {
            core: core.clone(),
            _close_on_drop: Arc::new(core.closing.clone().drop_guard()),
        };
        tokio::spawn(async move {
            core.closing.cancelled().await;
            core.shut_down().await;
            drop(is_running);
        });
        Ok(client)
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

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("addresses", &self.addresses)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
