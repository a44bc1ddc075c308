//! The tasks of a broker from opening its store to closing it.
//!
//! A process usually has one life. A slave begins another after changing its log in a way that its
//! state cannot follow, which spares every part the question of what it still may rely on.

use std::sync::Arc;

use apogeemq_node::{Accepted, Endpoint, Env};
use apogeemq_store::{OnDamage, Options, Store, StoreError};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::controls::Controls;
use crate::core::{Core, Opened, Outlook, Peer, Rebuild};
use crate::driver::{self, Driver};
use crate::error::Failure;
use crate::gateway::Entrance;
use crate::gateway::native::NativeGateway;
use crate::gateway::remoting::RemotingGateway;
use crate::janitor::Janitor;
use crate::membership::{Membership, has_in_sync_peer, stay_linked};
use crate::monitoring::Vitals;
use crate::peers::{Peers, do_duties};
use crate::state::Replayed;
use crate::{BrokerError, Config};

/// The rest of an incarnation is its time, so that a nameserver can tell which of two is the later.
const RANDOM_BITS: u32 = 20;

pub(crate) struct Life {
    /// The address that it has bound, and the one that clients are given.
    pub addresses: (String, String),
    pub outlook: watch::Receiver<Outlook>,
    pub rebuild: oneshot::Receiver<Rebuild>,
    pub entrance: Arc<Entrance>,
    pub remoting: Arc<RemotingGateway>,
    vitals: Arc<Vitals>,
    store: Arc<Store>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Life {
    pub async fn begin(
        config: &Config,
        env: &Env,
        controls: Option<&Controls>,
        failure: &Failure,
    ) -> Result<Self, BrokerError> {
        let monitor = &env.monitor;
        monitor.excuse("it is recovering its log");
        let (store, replayed) = open_store(config, env).await?;
        let identity = replayed.identity().unwrap_or_default();
        let endpoint = match bind_as(&identity.set, config, env).await {
            Ok(endpoint) => endpoint,
            Err(error) => {
                // Or a reboot would make the log suspect.
                _ = env.blocking(move || store.finish()).await;
                return Err(error);
            }
        };
        let addresses = (endpoint.bound().to_owned(), endpoint.address().to_owned());

        let me = Peer {
            cluster_id: identity.cluster_id,
            set: config.name.clone(),
            id: config.id,
            incarnation: env.now().0 << RANDOM_BITS | env.random_u64() >> (u64::BITS - RANDOM_BITS),
        };
        let start = store.segment_start(replayed.state.expired_before);
        let logged_version = replayed.catalog_version();
        let opened = Opened { replayed, start, tip: store.tip(), space: store.space()? };
        let core = monitor.enter(|| Core::new(config, me.clone(), opened, driver::now(env)));
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let (driver, core, rebuild) = monitor.enter(|| {
            Driver::new(env.clone(), store.clone(), core, controls.cloned(), stop.clone())
        });
        let (mender, outlook, report) = (driver.mender(), core.outlook.clone(), failure.clone());
        let driving = monitor.clone().around(driver.run());
        let vitals =
            Arc::new(Vitals::new(config, env.clone(), core.clone(), store.clone(), mender.clone()));
        tasks.spawn(async move { driving.await.unwrap_or_else(|error| report.report(error)) });

        let membership = Membership::new(
            config,
            env.clone(),
            core.clone(),
            store.clone(),
            (&me, &addresses.1),
            logged_version,
        );
        let entrance = Arc::new(monitor.enter(|| Entrance::new(config, core.clone())));
        let remoting = Arc::new(RemotingGateway::new(
            config,
            (env.clone(), &addresses.1),
            (entrance.clone(), store.clone()),
            &membership,
            stop.clone(),
        ));
        let native = Arc::new(NativeGateway::new(
            entrance.clone(),
            vitals.clone(),
            membership.enrolment(),
            remoting.clone(),
            stop.clone(),
        ));
        tasks.spawn(stop.clone().run_until_cancelled_owned(remoting.clone().watch_role()));
        let (links, report) =
            (stay_linked(membership, config.nameservers.clone()), failure.clone());
        tasks.spawn(
            stop.clone().run_until_cancelled_owned(async move { report.report(links.await) }),
        );

        let peers = Peers { env: env.clone(), store: store.clone(), outlook: outlook.clone() };
        tasks.spawn(stop.clone().run_until_cancelled_owned(do_duties(
            peers,
            core.clone(),
            mender.clone(),
        )));

        let (env, retention, failure) = (env.clone(), config.retention(), failure.clone());
        let janitor = Arc::new(Janitor {
            env,
            store: store.clone(),
            core: core.clone(),
            retention,
            trimming: Default::default(),
            mender,
            failure,
            stop: stop.clone(),
        });
        controls.inspect(|controls| controls.attach(&janitor));
        tasks.spawn(janitor.run());

        let gateways = (native, remoting.clone());
        let connections = endpoint.serve(config.max_connections, stop.clone(), move |accepted| {
            let (native, remoting) = gateways.clone();
            async move {
                match accepted {
                    Accepted::Native(stream, caller) => native.serve(stream, caller).await,
                    Accepted::Remoting(connection) => Box::pin(remoting.serve(connection)).await,
                }
            }
        });
        tasks.spawn(async move { connections.await.wait().await });
        tasks.close();
        monitor.show(&vitals);
        Ok(Self { addresses, outlook, rebuild, entrance, remoting, vitals, store, tasks, stop })
    }

    /// Stops every task, and returns the store once nothing else has it.
    pub async fn end(self) -> Store {
        self.stop.cancel();
        drop((self.entrance, self.remoting, self.vitals));
        self.tasks.wait().await;
        let mut shared = self.store;
        loop {
            // A cancelled task's job runs to its end.
            match Arc::try_unwrap(shared) {
                Ok(store) => return store,
                Err(still_shared) => shared = still_shared,
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }
}

/// Binds the broker's ports, unless its log is that of another `set`.
async fn bind_as(set: &str, config: &Config, env: &Env) -> Result<Endpoint, BrokerError> {
    if !set.is_empty() && set != config.name {
        return Err(BrokerError::WrongSet {
            dir: config.data_dir.clone(),
            found: set.into(),
            expected: config.name.clone(),
        });
    }
    let mut endpoint = Endpoint::bind(env, &config.listen, config.advertise.as_deref()).await?;
    if let Some(port) = config.vip_port {
        endpoint = endpoint.with_vip_port(port).await?;
    }
    Ok(endpoint)
}

async fn open_store(config: &Config, env: &Env) -> Result<(Arc<Store>, Replayed), BrokerError> {
    let (fs, dir) = (env.fs.clone(), config.data_dir.clone());
    if env.blocking(move || fs.open(&dir.join("catalog.raft")).is_ok()).await {
        return Err(BrokerError::NameserverFolder(config.data_dir.clone()));
    }
    let (fs, dir) = (env.fs.clone(), config.data_dir.clone());
    if env.blocking(move || fs.open(&dir.join(crate::restore::UNFINISHED)).is_ok()).await {
        return Err(BrokerError::UnfinishedRestore(config.data_dir.clone()));
    }
    let open = |on_damage| {
        let holder = format!("broker {} (process {})", config.name, std::process::id());
        let options = Options {
            segment_bytes: config.effective_segment_bytes(),
            holder,
            new_id: env.random_u64(),
            on_damage,
        };
        let (fs, dir) = (env.fs.clone(), config.data_dir.clone());
        env.blocking(move || Store::open::<Replayed>(fs, &dir, &options))
    };
    let (store, replayed) =
        match open(if config.cut_damaged_log { OnDamage::Cut } else { OnDamage::Refuse }).await {
            Err(error @ StoreError::Damaged { .. }) if has_in_sync_peer(config, env).await => {
                warn!(
                    "{error}; another replica is in sync, so the log is fetched again from there on"
                );
                open(OnDamage::CutOrDiscard).await?
            }
            opened => opened?,
        };
    info!(dir = ?config.data_dir, start = %store.start(), end = %store.tip().next, standing = ?store.standing(), "opened the log");
    Ok((Arc::new(store), replayed))
}
