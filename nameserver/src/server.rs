//! Starting and stopping a nameserver.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use apogeemq_node::{Accepted, Endpoint, Env, Need, ReadLimits};
use apogeemq_protocol::limits::{FRAME_CEILING_BYTES, MAX_REQUEST_HEADER_BYTES};
use futures_util::FutureExt;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

use crate::consensus::Recovered;
use crate::service::Service;
use crate::{Config, Error, connection, remoting};

/// The limit on a frame from anyone but a peer, which may send a snapshot.
const LONE_FRAME_BYTES: usize = 2 * MAX_REQUEST_HEADER_BYTES;
const LONE_READ_BUDGET_BYTES: usize = 16 * LONE_FRAME_BYTES;

/// A running nameserver. Dropping it stops it without waiting.
#[derive(Debug)]
pub struct Nameserver {
    address: String,
    tasks: TaskTracker,
    stop: CancellationToken,
    failure: Arc<SetOnce<Error>>,
}

impl Nameserver {
    /// Takes the data folder, reads it and listens. It does not wait for peers.
    pub async fn start(config: Config, mut env: Env) -> Result<Self, Error> {
        config.check().map_err(Error::Config)?;
        env = env.with_tls(&config.tls).await.map_err(Error::Config)?;
        env = env.with_auth(&config.auth).await.map_err(Error::Config)?;
        let id = config.own_id();
        env.monitor =
            env.monitor.enrol(format!("nameserver {id}"), &[("nameserver", id.to_string())]);
        env.monitor.excuse("it is reading its catalog");
        let surroundings = (env.clone(), config.clone());
        let recovered =
            env.blocking(move || Recovered::open(&surroundings.0, &surroundings.1)).await?;
        let endpoint = Endpoint::bind(&env, &config.listen, config.advertised()).await;
        let endpoint = endpoint.map_err(|error| Error::Bind(error.into()))?;
        let nameserver = Self {
            address: endpoint.address().into(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            failure: Arc::default(),
        };

        let (consensus, driver, dialer) = recovered.into_parts(&env, &config, &nameserver.address);
        if consensus.is_joining() {
            info!("{}", consensus.no_quorum());
        }
        let max_connections = config.max_connections;
        let service = Arc::new(Service::new(consensus, driver.registry.clone(), config));
        nameserver.spawn(driver.run(nameserver.stop.clone()));
        let dialing = nameserver.stop.clone().run_until_cancelled_owned(dialer.run());
        nameserver.spawn(dialing.map(|outcome| outcome.unwrap_or(Ok(()))));
        let judge = service.clone();
        nameserver.spawn_until_stop(async move { judge.judge_brokers().await });

        let (announcer, address) = (service.clone(), nameserver.address.clone());
        let announce = async move { announcer.announce(address).await };
        if !service.consensus.is_lone() {
            nameserver.spawn_until_stop(announce);
        } else if nameserver.stop.run_until_cancelled(announce).await.is_none() {
            let failure = nameserver.failed().await;
            nameserver.shutdown().await;
            return Err(failure);
        }
        let sealer = service.clone();
        nameserver.spawn_until_stop(async move { sealer.reseal_users().await });
        env.monitor.show(&service);
        nameserver
            .spawn(accept(endpoint, max_connections, service, nameserver.stop.clone()).map(Ok));
        Ok(nameserver)
    }

    /// The address that it gives to others.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits until it has had to stop by itself, which may be never. Cancel safe.
    pub async fn failed(&self) -> Error {
        self.failure.wait().await.clone()
    }

    /// Stops it, and waits until its connections are closed and its address and folder are free.
    pub async fn shutdown(self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Runs a task whose failure stops the nameserver.
    fn spawn(&self, task: impl Future<Output = Result<(), Error>> + Send + 'static) {
        let (failure, stop) = (self.failure.clone(), self.stop.clone());
        self.tasks.spawn(async move {
            if let Err(error) =
                AssertUnwindSafe(task).catch_unwind().await.unwrap_or(Err(Error::Panicked))
            {
                let _ = failure.set(error);
                stop.cancel();
            }
        });
    }

    fn spawn_until_stop(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.stop.clone().run_until_cancelled_owned(task).map(|_| Ok(())));
    }
}

impl Drop for Nameserver {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn accept(
    endpoint: Endpoint,
    max_connections: usize,
    service: Arc<Service>,
    stop: CancellationToken,
) {
    let lone = ReadLimits::new(LONE_FRAME_BYTES, LONE_READ_BUDGET_BYTES);
    let with_peers = ReadLimits::new(FRAME_CEILING_BYTES, FRAME_CEILING_BYTES);
    let connections = endpoint.serve(max_connections, stop.clone(), move |accepted| {
        // A peer that connected before the cluster grew connects again if a frame is refused.
        let may_be_peer = !service.consensus.is_lone()
            && matches!(&accepted, Accepted::Native(_, caller) if caller.principal().may(Need::Node));
        let limits = if may_be_peer { &with_peers } else { &lone };
        let (service, limits, stop) = (service.clone(), limits.clone(), stop.child_token());
        async move {
            match accepted {
                Accepted::Native(stream, caller) => connection::serve(&service, stream, caller, &limits, &stop).await,
                Accepted::Remoting(client) => _ = stop.run_until_cancelled(remoting::serve(&service, client, &limits)).await,
            }
        }
    });
    connections.await.wait().await;
}
