//! A server's one address: binding it, advertising it and accepting connections on it.

pub(crate) mod opening;
mod second_port;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::transport::split_address;
use apogeemq_protocol::wire::{Refusal, RefusalCode};
use metrics::{counter, gauge};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{error, info, warn};

use self::opening::Door;
pub use self::opening::{Accepted, Remoting};
use crate::process::open_file_limit;
use crate::{Env, Listener, Metric};

/// The default of the `max_connections` setting.
pub const DEFAULT_MAX_CONNECTIONS: usize = 16_384;

/// How many connections over the limit are told why at one time. Any more are just closed.
const MAX_REFUSALS: usize = 128;
/// Out of descriptors, `accept` fails at once for as long as a connection waits.
pub(crate) const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

const OPEN: Metric = Metric::gauge("apogee_connections", "Open connections, peers' included");
const LIMIT: Metric =
    Metric::gauge("apogee_max_connections", "The most connections that it serves");
const REFUSED: Metric =
    Metric::counter("apogee_connections_refused_total", "Connections beyond that limit");

/// Why a server cannot listen.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The address is taken, not this machine's, or not allowed.
    #[error("cannot listen on {address:?}: {cause}; choose another address with --listen")]
    Listen {
        /// The address asked for.
        address: String,
        /// What failed.
        cause: io::Error,
    },
    /// The same for the VIP port.
    #[error("cannot listen on the VIP port {port}: {cause}; `--vip-port off` does without it")]
    Vip {
        /// The port asked for.
        port: u16,
        /// What failed.
        cause: io::Error,
    },
    /// The same for the HTTP listener.
    #[error("cannot serve HTTP on {address:?}: {cause}; choose another address with --http")]
    Http {
        /// The address asked for.
        address: String,
        /// What failed.
        cause: io::Error,
    },
    /// It listens on every interface, and nothing says which one others should use.
    #[error(
        "listening on {0} means every interface, which is no address to give to others; \
         add --advertise HOST:PORT with an address at which they reach this server"
    )]
    NothingToAdvertise(String),
}

/// A bound address that is not accepting yet. Connections wait in the backlog until it is.
pub struct Endpoint {
    listener: Box<dyn Listener>,
    bound: String,
    advertised: String,
    env: Env,
}

impl Endpoint {
    /// Binds `listen`, and logs the `listening` line that scripts wait for.
    pub async fn bind(env: &Env, listen: &str, advertise: Option<&str>) -> Result<Self, BindError> {
        let failed = |cause| BindError::Listen { address: listen.into(), cause };
        let listener = env.network.listen(listen).await.map_err(failed)?;
        let address = listener.address().map_err(failed)?;
        if is_exposed(env, address.ip()) {
            error!(
                "NO AUTHENTICATION: anyone who can reach {address} can read, send and delete every \
                 message. Set `cluster_secret_file` on every server, with `auth_mode` at `required`"
            );
        }
        let bound = address.to_string();
        let advertised = advertised(&bound, advertise)?.to_owned();
        info!(address = %bound, %advertised, "listening");
        Ok(Self { listener, bound, advertised, env: env.clone() })
    }

    /// The address that is bound, with the port that the system chose if it was left to.
    pub fn bound(&self) -> &str {
        &self.bound
    }

    /// The address to give to others: the advertised one, or else the bound one.
    pub fn address(&self) -> &str {
        &self.advertised
    }

    /// Runs `handler` in a task of its own for each connection that is let in, until
    /// `stop`. Then it frees the address and returns the tasks, for the caller to `wait` on.
    /// Handlers are not interrupted: each decides for itself how to end.
    pub async fn serve<F>(
        mut self,
        max_connections: usize,
        stop: CancellationToken,
        handler: impl Fn(Accepted) -> F + Send + Sync + 'static,
    ) -> TaskTracker
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (tasks, handler) = (TaskTracker::new(), Arc::new(handler));
        let (max_connections, max_refusals) = share_files(max_connections, open_file_limit());
        let places = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        let refusals = Arc::new(Semaphore::new(max_refusals));
        let (connections, refused) = self.env.monitor.enter(|| {
            gauge!(LIMIT.describe()).set(max_connections as f64);
            (gauge!(OPEN.describe()), counter!(REFUSED.describe()))
        });
        let (door, warnings) = (Arc::new(Door::new(self.env, stop.clone())), Warnings::new());
        while let Some(accepted) = stop.run_until_cancelled(self.listener.accept()).await {
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    warnings.give(format_args!("cannot accept a connection: {error}"));
                    sleep(PAUSE_AFTER_FAILURE).await;
                    continue;
                }
            };
            let (door, place) = (door.clone(), places.clone().try_acquire_owned());
            refused.increment(place.is_err().into());
            if let Ok(place) = place {
                let (handler, connections) = (handler.clone(), connections.clone());
                connections.increment(1);
                tasks.spawn(async move {
                    if let Some(accepted) = door.open(stream, peer, None).await {
                        handler(accepted).await;
                    }
                    connections.decrement(1);
                    drop(place);
                });
            } else if let Ok(turn) = refusals.clone().try_acquire_owned() {
                let count = max_connections + max_refusals - refusals.available_permits();
                let reason = format!(
                    "this would make {count} connections but the limit is {max_connections}; \
                     close some or raise the server's `max_connections`"
                );
                warnings.give(format_args!("refused a connection from {peer}: {reason}"));
                tasks.spawn(async move {
                    door.open(stream, peer, Some(Refusal::new(RefusalCode::Unavailable, reason)))
                        .await;
                    drop(turn);
                });
            }
        }
        tasks.close();
        tasks
    }
}

/// Whether strangers on other machines are let in.
fn is_exposed(env: &Env, bound: IpAddr) -> bool {
    !env.access.is_required() && !env.asks_for_certificates() && !bound.to_canonical().is_loopback()
}

/// How many connections to serve and how many to refuse at once, such that the server can always
/// open its own files.
fn share_files(wanted: usize, open_files: usize) -> (usize, usize) {
    let kept = (open_files / 2).min(4 * MAX_REFUSALS);
    let connections = wanted.min(open_files - kept);
    if connections < wanted {
        warn!(
            "serving at most {connections} connections, because only {open_files} files may be open; raise `ulimit -Hn`"
        );
    }
    (connections, kept / 4)
}

/// What a server that listens on `listen` tells others.
pub(crate) fn advertised<'a>(
    listen: &'a str,
    advertise: Option<&'a str>,
) -> Result<&'a str, BindError> {
    match advertise {
        None if is_wildcard(listen) => Err(BindError::NothingToAdvertise(listen.into())),
        _ => Ok(advertise.unwrap_or(listen)),
    }
}

pub(crate) fn is_wildcard(address: &str) -> bool {
    split_address(address).is_ok_and(|(host, _)| {
        host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    })
}

/// Keeps a flood of connections from becoming a flood of log lines. Holds when the next is due.
#[derive(Debug)]
struct Warnings(Mutex<Instant>);

impl Warnings {
    fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    fn give(&self, text: std::fmt::Arguments<'_>) {
        let mut next = self.0.lock();
        if Instant::now() >= *next {
            *next = Instant::now() + WARNING_INTERVAL;
            warn!("{text}");
        }
    }
}

#[cfg(test)]
mod tests;
