//! The ApogeeMQ nameserver: cluster metadata on Raft, and routes.
//!
//! The library's API may change in any release. `apogeemq-embedded` has one that is stable.
//!
//! ```text
//! connection ─▶ service ── proposes ──▶ consensus ◀──▶ log (disk), other nameservers
//!     ▲           │ reads                   │ applies
//!     │           ▼                         ▼
//!     └─ pushes ─ registry: the catalog, and who watches what
//! ```
//!
//! `catalog`, `liveness` and `watchers` do no I/O. Only the consensus task waits for the disk or for
//! a quorum, and no lock is held while it does, so reads are answered whatever becomes of either.
//!
//! What holds throughout:
//!
//! - A change is applied only once it is committed and this nameserver's disk says so. A restart
//!   therefore never shows an older catalog, even without a quorum.
//! - The catalog depends on nothing but the committed commands, so a version means the same on
//!   every nameserver.
//! - No change is refused on the word of a catalog that may be behind.
//!
//! ```no_run
//! # async fn example() -> Result<(), apogeemq_nameserver::Error> {
//! use apogeemq_nameserver::{Config, Nameserver};
//!
//! let mut config = Config::new("apogee-data/nameserver");
//! config.listen = "127.0.0.1:0".into();
//! let nameserver = Nameserver::start(config, apogeemq_node::Env::system()).await?;
//! println!("ready at {}", nameserver.address());
//! nameserver.shutdown().await;
//! # Ok(())
//! # }
//! ```

#[doc(hidden)]
pub mod probe;
pub mod recovery;

mod catalog;
mod config;
mod connection;
mod consensus;
mod error;
mod liveness;
mod log;
mod registry;
mod remoting;
mod server;
mod service;
mod watchers;

pub use config::{Config, Peer};
pub use error::Error;
pub use server::Nameserver;

/// The whole of `apogee-nameserver`'s `main`.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    apogeemq_node::run(Config::settings(), async |config, env, stop| -> Result<(), Error> {
        let nameserver = Nameserver::start(config, env).await?;
        let failure = stop.run_until_cancelled(nameserver.failed()).await;
        nameserver.shutdown().await;
        failure.map_or(Ok(()), Err)
    })
}
