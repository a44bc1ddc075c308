//! Starting and stopping a broker.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::{Env, SteadyClock};
use apogeemq_store::StoreError;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

use crate::controls::Controls;
use crate::core::{Rebuild, Snapshot};
use crate::error::Failure;
use crate::life::Life;
use crate::state::State;
use crate::{BrokerError, Config, Flush, Role, monitoring};

/// How often a rebuild is tried on a full disk.
const ROOM_INTERVAL: Duration = Duration::from_secs(1);

/// A running broker. Dropping it stops it, but only [`Broker::shutdown`] waits for that.
#[derive(Debug)]
pub struct Broker {
    address: String,
    ready: watch::Receiver<bool>,
    failure: Failure,
    supervisor: JoinHandle<()>,
    stop: DropGuard,
}

impl Broker {
    /// Recovers the log and listens. The broker serves once a nameserver has given it its role, for
    /// which it waits as long as it takes.
    pub async fn start(config: Config, env: Env) -> Result<Self, BrokerError> {
        Self::launch(config, env, None).await
    }

    /// The same, for a broker that obeys `controls`.
    pub async fn start_with(
        config: Config,
        env: Env,
        controls: Controls,
    ) -> Result<Self, BrokerError> {
        Self::launch(config, env, Some(controls)).await
    }

    async fn launch(
        mut config: Config,
        mut env: Env,
        controls: Option<Controls>,
    ) -> Result<Self, BrokerError> {
        env.clock = Arc::new(SteadyClock::new(env.clock));
        if let Some(controls) = &controls {
            // Outside the steady clock, which would distrust the jumps.
            env.clock = controls.clock(env.clock);
        }
        config.check().map_err(BrokerError::Config)?;
        env = env.with_tls(&config.tls).await.map_err(BrokerError::Config)?;
        env = env.with_auth(&config.auth).await.map_err(BrokerError::Config)?;
        env.monitor = monitoring::enrol(&env.monitor, &config);
        let (failure, stop) = (Failure::default(), CancellationToken::new());
        let life = Life::begin(&config, &env, controls.as_ref(), &failure).await?;
        announce_durability(&config);

        // A later life keeps the port that the first was given.
        let address;
        (config.listen, address) = life.addresses.clone();
        let (announce, ready) = watch::channel(false);
        let supervisor = Supervisor {
            config,
            env,
            controls,
            failure: failure.clone(),
            ready: announce,
            stop: stop.clone(),
        };
        Ok(Self {
            address,
            ready,
            failure,
            supervisor: tokio::spawn(supervisor.run(life)),
            stop: stop.drop_guard(),
        })
    }

    /// The address that clients are given.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits until the broker has first taken sends as master, or been in sync as a slave.
    pub async fn ready(&self) -> Result<(), BrokerError> {
        let mut ready = self.ready.clone();
        tokio::select! {
            biased;
            failure = self.failure.wait() => Err(failure),
            true = async { ready.wait_for(|ready| *ready).await.is_ok() } => Ok(()),
        }
    }

    /// Waits until the broker has to stop by itself, and returns why.
    pub async fn failed(&self) -> BrokerError {
        self.failure.wait().await
    }

    /// Hands over to a slave if it is a master that can, answers the requests that it has read,
    /// syncs the log and frees its folder.
    pub async fn shutdown(self) -> Result<(), BrokerError> {
        drop(self.stop);
        self.supervisor.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
        self.failure.get().map_or(Ok(()), Err).inspect(|()| info!("stopped cleanly"))
    }
}

struct Supervisor {
    config: Config,
    env: Env,
    controls: Option<Controls>,
    failure: Failure,
    ready: watch::Sender<bool>,
    stop: CancellationToken,
}

impl Supervisor {
    async fn run(self, mut life: Life) {
        loop {
            let rebuild = self.watch(&mut life).await;
            if rebuild.is_some() {
                self.env.monitor.excuse("it is rebuilding its log to follow its master");
            }
            let store = life.end().await;
            let Some(rebuild) = rebuild.filter(|_| self.failure.get().is_none()) else { return };
            let is_distrust = matches!(rebuild, Rebuild::Distrust);
            let rebuilt = self.env.blocking(move || match rebuild {
                Rebuild::Distrust => store.distrust(),
                Rebuild::Rewind(end) => store.rewind(end),
                Rebuild::Replace(Snapshot { start, tip, state }) => {
                    let pins = State::restore(&state, tip).expect("the slave has read it").pins;
                    store.replace(start, tip, state, &pins)
                }
            });
            let next = match rebuilt.await {
                // Nobody would ask for that again, and the log would pass for whole.
                Err(error) if is_distrust => Err(error.into()),
                rebuilt => self.begin_again(rebuilt).await,
            };
            match next {
                Ok(Some(next)) => life = next,
                Ok(None) => return,
                Err(error) => return self.failure.report(error),
            }
        }
    }

    /// Waits for room if the disk is full, or until it is stopped. A rebuild that has failed leaves
    /// the store as a crash would, and the master asks the next life for it again.
    async fn begin_again(
        &self,
        rebuilt: Result<(), StoreError>,
    ) -> Result<Option<Life>, BrokerError> {
        let begin = || Life::begin(&self.config, &self.env, self.controls.as_ref(), &self.failure);
        let mut next = match rebuilt {
            Ok(()) => begin().await,
            Err(error) => Err(error.into()),
        };
        while let Err(BrokerError::Store(error)) = &next
            && error.is_disk_full()
        {
            warn!("{error}; it follows its master again when there is room");
            self.env.monitor.excuse("its disk is full, so it cannot rebuild its log");
            if self.stop.run_until_cancelled(sleep(ROOM_INTERVAL)).await.is_none() {
                return Ok(None);
            }
            next = begin().await;
        }
        next.map(Some)
    }

    /// Returns when `life` has to end, with what to do to the store if another is to follow.
    async fn watch(&self, life: &mut Life) -> Option<Rebuild> {
        let announce = async {
            if life.outlook.wait_for(|outlook| outlook.ready).await.is_ok()
                && !self.ready.send_replace(true)
            {
                info!(set = %self.config.name, id = self.config.id, "ready to serve");
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            _ = self.failure.wait() => return None,
            () = self.stop.cancelled() => {}
            Ok(rebuild) = &mut life.rebuild => return Some(rebuild),
            () = announce => {}
        }
        self.env.monitor.excuse("it is stopping");
        let retire = async || {
            if life.outlook.borrow().view.in_sync().count() > 1 {
                life.entrance.retire().await;
            }
        };
        retire().await;
        tokio::select! {
            biased;
            _ = self.failure.wait() => {}
            _ = &mut life.rebuild => {}
            // Its successor may have failed meanwhile.
            has_waited = life.remoting.linger() => if has_waited { retire().await },
        }
        None
    }
}

fn announce_durability(config: &Config) {
    match config.role() {
        Role::Slave => {
            return info!("SLAVE: the flush and replication modes are those of the set's broker 0");
        }
        Role::AsyncMaster => info!(
            "ASYNC_MASTER: sends do not wait for slaves, so a failover can lose the latest \
             acknowledged messages; --role SYNC_MASTER prevents that"
        ),
        Role::SyncMaster => info!(
            "SYNC_MASTER: every SEND_OK message is on at least {} replicas",
            config.min_in_sync
        ),
    }
    match config.flush.unwrap_or_default() {
        Flush::Async => info!(
            "ASYNC_FLUSH: a crash of this process loses nothing, but a power cut can lose the \
             messages acknowledged in the last {:?} or so; --flush SYNC_FLUSH prevents that",
            config.flush_interval
        ),
        Flush::Sync => info!("SYNC_FLUSH: every acknowledged message is on this machine's disk"),
    }
}
