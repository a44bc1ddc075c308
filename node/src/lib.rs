//! What ApogeeMQ's two servers share.
//!
//! A server declares its [`Settings`] and hands them to [`run`], which is the whole of its `main`.
//! It reaches the disk, the network, the clock and randomness only through an [`Env`], so that the
//! same code runs under simulation. It binds an [`Endpoint`], and serves each connection with a
//! [`RequestReader`] and a [`ResponseWriter`], which bound what a peer can cost in memory and time.
//! The `Env`'s [`Access`] says who is calling, and what they may do.
//! It shows its health and its metrics through the `Env`'s [`Monitor`].
//!
//! This crate is internal to ApogeeMQ, and its API may change in any release.
//! Only the four types that `apogeemq-embedded` re-exports are stable.

mod access;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod clock;
mod endpoint;
mod env;
mod logging;
mod monitor;
mod network;
mod process;
mod reader;
mod settings;
mod tls;
mod writer;

pub use access::{
    Access, AuthMode, AuthSettings, Caller, Need, Principal, Signer, UserChanges, matches,
    signature,
};
pub use clock::{Clock, SteadyClock};
pub use endpoint::{Accepted, BindError, DEFAULT_MAX_CONNECTIONS, Endpoint, Remoting};
pub use env::{Env, Job, Workers};
pub use logging::{LogFormat, log_to_stderr};
pub use monitor::{Levels, Metric, Monitor, Subject};
pub(crate) use network::Tcp;
pub use network::{Listener, Network};
pub use process::{raise_open_file_limit, run, stop_on_signal};
pub use reader::{ReadError, ReadLimits, RequestReader};
pub use settings::{
    Common, DEFAULT_CLUSTER, Dialect, Kind, Loaded, Property, Settings, SettingsError, Translation,
};
pub use tls::{TlsMode, TlsSettings};
pub use writer::{ResponseWriter, drain};
