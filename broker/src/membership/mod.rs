//! Being a member of a cluster: a link to each nameserver, for as long as the broker runs.
//!
//! Every link registers, sends heartbeats and the master's proposals, and follows the catalog, so it
//! does not matter which nameserver leads or is down. The core takes each version from whichever is
//! first.

mod catalog;
mod directory;
mod enrolment;
mod errands;
mod link;
mod usage;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::wire::{
    self, FlushMode, GetCluster, Register, ReplicationMode, SetSettings, request, response,
};
use apogeemq_store::{Standing, Store};
use futures_util::future::select_ok;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub(crate) use self::directory::{Directory, Listed};
pub(crate) use self::enrolment::Enrolment;
pub(crate) use self::errands::Errands;
pub(crate) use self::link::stay_linked;
use crate::core::Peer;
use crate::driver::CoreHandle;
use crate::line::{Broken, Line};
use crate::{Config, Flush, Role};

/// What the links share.
#[derive(Debug)]
pub(crate) struct Membership {
    env: Env,
    core: CoreHandle,
    store: Arc<Store>,
    /// As the registration gives it.
    standing: Standing,
    enrolment: Arc<Enrolment>,
    directory: Arc<Directory>,
    /// From the log, or else from the first nameserver that answers.
    cluster_id: OnceLock<u64>,
    /// Their addresses, as they give them.
    nameservers: watch::Sender<Vec<String>>,
    /// Each registered link holds a clone.
    registered: Arc<()>,
}

impl Membership {
    pub fn new(
        config: &Config,
        env: Env,
        core: CoreHandle,
        store: Arc<Store>,
        (me, address): (&Peer, &str),
        logged_version: u64,
    ) -> Self {
        let (standing, tip) = (store.standing(), store.tip());
        let reported = match standing {
            Standing::Whole => wire::Standing::Whole,
            Standing::Suspect => wire::Standing::Suspect,
            Standing::Cut => wire::Standing::Cut,
            Standing::Restored => wire::Standing::Restored,
        };
        let registration = Register {
            cluster: config.cluster.clone(),
            cluster_id: 0,
            set: me.set.clone(),
            broker_id: me.id,
            address: address.into(),
            store_id: store.id(),
            incarnation: me.incarnation,
            log_epoch: tip.epoch.0,
            log_end: tip.next.0,
            catalog_version: logged_version,
            standing: reported.into(),
            default_flush: config.flush.is_none(),
            default_role: config.role.is_none(),
            settings: Some(settings(config)),
            format_level: apogeemq_protocol::format::own_level(),
        };
        let cluster_id = if me.cluster_id == 0 { OnceLock::new() } else { me.cluster_id.into() };
        Self {
            enrolment: Arc::new(Enrolment::new(registration, store.clone(), env.access.clone())),
            env,
            core,
            store,
            standing,
            cluster_id,
            directory: Arc::default(),
            nameservers: watch::Sender::default(),
            registered: Arc::default(),
        }
    }

    pub fn enrolment(&self) -> Arc<Enrolment> {
        self.enrolment.clone()
    }

    pub fn directory(&self) -> Arc<Directory> {
        self.directory.clone()
    }

    pub fn errands(&self, configured: &[String]) -> Errands {
        let (env, outlook) = (self.env.clone(), self.core.outlook.clone());
        Errands::new(env, outlook, configured.into(), self.nameservers.subscribe())
    }

    /// Zero until it is known.
    fn cluster_id(&self) -> u64 {
        self.cluster_id.get().copied().unwrap_or(0)
    }
}

/// Whether a nameserver says, within a few seconds, that another broker of the set is in sync.
pub(crate) async fn has_in_sync_peer(config: &Config, env: &Env) -> bool {
    const PATIENCE: Duration = Duration::from_secs(3);

    let ask = async |address: &String| {
        let mut line = Line::open(env, address, PATIENCE).await?;
        line.ask(0, request::Kind::GetCluster(GetCluster {})).await?;
        let (response::Kind::Cluster(cluster), _) = line.receive().await? else {
            return Err(Broken::from("no cluster"));
        };
        let sets = cluster
            .sets
            .into_iter()
            .filter(|set| set.name == config.name && cluster.name == config.cluster);
        Ok(sets.flat_map(|set| set.brokers).any(|broker| broker.in_sync && broker.id != config.id))
    };
    let until_answered = async {
        loop {
            if let Ok((answer, _)) =
                select_ok(config.nameservers.iter().map(|address| Box::pin(ask(address)))).await
            {
                return answer;
            }
            sleep(PATIENCE / 10).await;
        }
    };
    timeout(PATIENCE, until_answered).await.unwrap_or(false)
}

fn settings(config: &Config) -> SetSettings {
    let flush = if config.flush == Some(Flush::Sync) { FlushMode::Sync } else { FlushMode::Async };
    let replication = if config.role() == Role::SyncMaster {
        ReplicationMode::Sync
    } else {
        ReplicationMode::Async
    };
    SetSettings {
        flush: flush.into(),
        max_body_bytes: config.max_body_bytes as u64,
        max_attribute_bytes: config.max_attribute_bytes as u64,
        max_frame_bytes: config.frame_limit() as u64,
        auto_create_topics: config.auto_create_topics,
        auto_create_groups: config.auto_create_groups,
        default_queues: config.default_queues,
        replication: replication.into(),
        min_in_sync: config.min_in_sync,
        auto_failover: config.auto_failover,
        delay_levels_ms: config.delay_levels.iter().map(|level| level.as_millis() as u64).collect(),
    }
}
