//! The ApogeeMQ broker: the `apogee-broker` program, and a [`Broker`] to run in a process of your own.
//!
//! The library's API may change in any release. `apogeemq-embedded` has one that is stable.
//! What that crate re-exports from here is stable too, apart from its hidden methods.
//!
//! ```text
//!  clients ──▶ gateway ──operations──▶ ┌────────┐ ──effects──▶ store: write, sync, read
//!          ◀──         ◀──outcomes──── │  core  │ ◀──inputs───
//!  nameservers ◀──▶ membership ──────▶ └────────┘ ◀──────────▶ janitor: index, checkpoint, expire
//! ```
//!
//! - `state` is what the log's committed records add up to. It reads nothing but records.
//! - `core` decides everything and does nothing: it takes inputs and the time, and returns effects.
//! - `driver` is the one task that owns the core and carries out its effects.
//! - A `gateway` translates a wire protocol into the core's operations, and keeps nothing durable.
//! - `membership` registers with the nameservers and follows their catalog.
//! - `peers` follows the set's master, and fetches records from the other replicas.
//! - `janitor` does the store's background work.
//! - `restore` writes a data folder from a backup.
//! - `controls` lets the process around an embedded broker move its clock and spoil its answers.
//! - `monitoring` counts events, and answers for the broker at `/metrics` and `/readyz`.

pub mod controls;
pub mod notes;
#[doc(hidden)]
pub mod probe;
pub mod restore;

mod allowance;
mod broker_conf;
mod config;
mod core;
mod driver;
mod error;
mod gateway;
mod janitor;
mod life;
mod line;
mod membership;
mod monitoring;
mod peers;
mod server;
mod state;

pub use config::{Config, Flush, Role};
pub use error::BrokerError;
pub use server::Broker;

/// The whole of `apogee-broker`'s `main`.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    apogeemq_node::run(Config::settings(), async |config, env, stop| {
        let broker = Broker::start(config, env).await?;
        match stop.run_until_cancelled(broker.failed()).await {
            Some(failure) => Err(failure),
            None => broker.shutdown().await,
        }
    })
}
