//! Starting and stopping a broker's tasks.

use std::sync::Arc;

use apogeemq_node::{Endpoint, Env};
use apogeemq_store::{Options, Store};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::info;

use crate::core::{Core, Readiness};
use crate::driver::{self, Driver};
use crate::error::Failure;
use crate::gateway::Entrance;
use crate::gateway::native::NativeGateway;
use crate::janitor::Janitor;
use crate::membership::{Credentials, Membership, keep_linked};
use crate::state::Replayed;
use crate::{BrokerError, Config, Flush};

/// A running broker. Dropping it stops it, but only [`Broker::shutdown`] waits for that.
#[derive(Debug)]
pub struct Broker {
    address: String,
    readiness: watch::Receiver<Readiness>,
    failure: Failure,
    tasks: TaskTracker,
    stop: DropGuard,
}

impl Broker {
    /// Recovers the log and listens. The broker serves once a nameserver has registered it, for
    /// which it waits as long as it takes.
    pub async fn start(config: Config, env: Env) -> Result<Self, BrokerError> {
        config.check().map_err(BrokerError::Config)?;
        let (store, log) = open_store(&config, &env).await?;
        let identity = log.identity();
        if let Some(found) =
            identity.as_ref().map(|identity| &identity.set).filter(|&set| *set != config.name)
        {
            return Err(BrokerError::WrongSet {
                dir: config.data_dir,
                found: found.clone(),
                expected: config.name,
            });
        }
        let cluster_id = identity.map(|identity| identity.cluster_id);
        let credentials =
            Credentials { store_id: store.id(), cluster_id, log_epoch: store.tip().epoch };
        let endpoint = Endpoint::bind(&env, &config.listen, config.advertise.as_deref()).await?;
        announce_durability(&config);

        let core = Core::new(&config, log, store.space()?, driver::now(&env));
        let (driver, core) = Driver::new(env.clone(), store.clone(), core);
        let (tasks, stop, failure) =
            (TaskTracker::new(), CancellationToken::new(), Failure::default());
        let (address, readiness) = (endpoint.address().to_owned(), core.readiness.clone());

        let report = failure.clone();
        tasks.spawn(async move { driver.run().await.unwrap_or_else(|error| report.report(error)) });

        let membership =
            Arc::new(Membership::new(&config, env.clone(), core.clone(), &address, credentials));
        for nameserver in &config.nameservers {
            let (link, report) =
                (keep_linked(membership.clone(), nameserver.clone()), failure.clone());
            tasks.spawn(
                stop.clone().run_until_cancelled_owned(async move { report.report(link.await) }),
            );
        }

        let retention = config.retention();
        tasks.spawn(
            Janitor {
                env,
                store,
                core: core.clone(),
                retention,
                failure: failure.clone(),
                stop: stop.clone(),
            }
            .run(),
        );

        let gateway =
            Arc::new(NativeGateway::new(&config, Arc::new(Entrance::new(core)), stop.clone()));
        let connections =
            endpoint.serve(config.max_connections, stop.clone(), move |stream, peer| {
                gateway.clone().serve(stream, peer)
            });
        tasks.spawn(async move { connections.await.wait().await });

        tasks.spawn(supervise(config.name, readiness.clone(), failure.clone(), stop.clone()));
        tasks.close();
        Ok(Self { address, readiness, failure, tasks, stop: stop.drop_guard() })
    }

    /// The address that clients are given.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits until the broker takes sends.
    pub async fn ready(&self) -> Result<(), BrokerError> {
        let mut readiness = self.readiness.clone();
        tokio::select! {
            biased;
            failure = self.failure.wait() => Err(failure),
            true = async { readiness.wait_for(|readiness| readiness.serving).await.is_ok() } => Ok(()),
        }
    }

    /// Waits until the broker has to stop by itself, and returns why.
    pub async fn failed(&self) -> BrokerError {
        self.failure.wait().await
    }

    /// Stops reading requests, answers those that it has read, syncs the log and frees its folder.
    pub async fn shutdown(self) -> Result<(), BrokerError> {
        drop(self.stop);
        self.tasks.wait().await;
        self.failure.get().map_or(Ok(()), Err).inspect(|()| info!("stopped cleanly"))
    }
}

async fn open_store(config: &Config, env: &Env) -> Result<(Arc<Store>, Replayed), BrokerError> {
    let options = Options {
        segment_bytes: config.effective_segment_bytes(),
        holder: format!("broker {} (process {})", config.name, std::process::id()),
        new_id: env.random_u64(),
        cut_damage: config.cut_damaged_log,
    };
    let (fs, dir) = (env.fs.clone(), config.data_dir.clone());
    let (store, log) = env.blocking(move || Store::open::<Replayed>(fs, &dir, &options)).await?;
    info!(dir = ?config.data_dir, start = %store.start(), end = %store.tip().next, "opened the log");
    Ok((Arc::new(store), log))
}

fn announce_durability(config: &Config) {
    match config.flush {
        Flush::Async => info!(
            "ASYNC_FLUSH: a crash of this process loses nothing, but a power cut can lose the \
             messages acknowledged in the last {:?} or so; --flush SYNC_FLUSH prevents that",
            config.flush_interval
        ),
        Flush::Sync => info!("SYNC_FLUSH: every acknowledged message is on this machine's disk"),
    }
}

/// Says when the broker is ready, and stops every task when one fails.
async fn supervise(
    set: String,
    mut readiness: watch::Receiver<Readiness>,
    failure: Failure,
    stop: CancellationToken,
) {
    let announce = async {
        if readiness.wait_for(|readiness| readiness.serving).await.is_ok() {
            info!(%set, "ready to serve");
        }
        std::future::pending::<()>().await
    };
    tokio::select! {
        biased;
        () = stop.cancelled() => {}
        _ = failure.wait() => stop.cancel(),
        () = announce => {}
    }
}
