//! ApogeeMQ inside your own process or test, with no server to run.
//!
//! ```
//! use apogeemq_client::Message;
//! use apogeemq_embedded::Embedded;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Embedded::start().await?;
//! let client = broker.client().await?;
//! client.producer("orders").send(Message::new("17 paid")).await?;
//! # Ok(()) }
//! ```
//!
//! An [`Embedded`] is the real nameserver and the real broker, on a thread and a runtime of their
//! own, so it does not matter which runtime its owner has or whether that is blocked. It installs
//! no logger, recorder, allocator or signal handler. [`blocking`] has it without `async`.
//!
//! # Stability
//!
//! A program that uses what this reference shows keeps compiling with later releases. That covers
//! the re-exported types, but nothing else of the servers' crates. Of the errors inside
//! [`Error::Broker`] and [`Error::Nameserver`], rely only on their being [`std::error::Error`]s.

pub mod blocking;

mod builder;
mod error;
mod host;

use std::path::Path;
use std::time::{Duration, SystemTime};

pub use apogeemq_broker::controls::{AdvanceError, SendFault};
pub use apogeemq_broker::{Config, Flush, Role};
use apogeemq_client::{Client, ClientBuilder};
pub use apogeemq_node::{AuthMode, AuthSettings, TlsMode, TlsSettings};

pub use self::builder::Builder;
pub use self::error::Error;
use self::host::{Host, Order, Site};

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedded.md")]
struct Manual;

/// A running nameserver and broker.
///
/// Dropping it stops them, and blocks until their ports are free and a temporary folder is gone.
#[derive(Debug)]
pub struct Embedded {
    host: Host,
    site: Site,
}

impl Embedded {
    /// Starts on free ports of `127.0.0.1`, with a temporary folder. It is ready for sends at once.
    pub async fn start() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// Starts on one with a lasting folder, a fixed port or other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The nameserver's `HOST:PORT`, for [`Client::connect`] or `apogee -n`.
    pub fn address(&self) -> &str {
        &self.site.address
    }

    /// Where it keeps its data.
    pub fn data_dir(&self) -> &Path {
        &self.site.data_dir
    }

    /// A new client, whose wall clock moves with the broker's.
    pub async fn client(&self) -> Result<Client, apogeemq_client::Error> {
        self.client_builder().connect().await
    }

    /// Starts on such a client with other settings.
    pub fn client_builder(&self) -> ClientBuilder {
        let controls = self.site.controls.clone();
        Client::builder(self.address()).wall_clock(move || SystemTime::now() + controls.lead())
    }

    /// The time on the broker's clock.
    pub fn now(&self) -> SystemTime {
        SystemTime::now() + self.site.controls.lead()
    }

    /// Moves the broker's clock on, and returns once what fell due has taken effect: delays,
    /// retries, consume time-outs, times to live, check-backs and retention.
    ///
    /// It is one jump, so a wait that follows from any of those is counted from the new time.
    /// The jump is made even if this future is dropped after its first poll.
    pub async fn advance(&self, by: Duration) -> Result<(), Error> {
        self.host.ask(Order::Advance(by)).await.unwrap_or(Err(Error::Stopped))
    }

    /// Has every send end with `fault`, until [`Self::stop_provoking`] or another fault.
    pub fn provoke(&self, fault: SendFault) {
        self.site.controls.provoke(fault, None);
    }

    /// Has the next `messages` end with `fault`, and any others that share a batch with them.
    pub fn provoke_next(&self, messages: u64, fault: SendFault) {
        self.site.controls.provoke(fault, Some(messages));
    }

    /// Lets sends end as they really do.
    pub fn stop_provoking(&self) {
        self.site.controls.stop_provoking();
    }

    /// Stops the broker cleanly and starts it again from its folder. The address stays, and
    /// clients reconnect by themselves.
    pub async fn restart(&self) -> Result<(), Error> {
        self.host.ask(Order::Restart).await.unwrap_or(Err(Error::Stopped))
    }

    /// Answers the requests that it has read, syncs the log, and frees its ports and its folder.
    /// Shut its clients down first, so that their last sends and acks arrive.
    ///
    /// It fails if the broker has stopped by itself, and says why.
    pub async fn shutdown(self) -> Result<(), Error> {
        self.host.ask(Order::Stop).await.unwrap_or(Err(Error::Stopped))
    }
}
