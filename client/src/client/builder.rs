//! The settings of a client, and connecting with them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apogeemq_protocol::transport::{Dialer, parse_address_list};

use super::Client;
use crate::context::{Context, WallClock};
use crate::link::TcpDialer;
use crate::producer::Load;
use crate::trace::Tracing;
use crate::{Credentials, Error};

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

impl ClientBuilder {
    pub(super) fn new(addresses: String) -> Self {
        Self {
            addresses,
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
        Ok(Client::start(context, addresses, self.window, self.tracing))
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
