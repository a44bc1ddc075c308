//! The ApogeeMQ broker: the `apogee-broker` program, and a [`Broker`] to run in a process of your own.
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
