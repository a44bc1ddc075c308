//! The cluster's members.

use std::time::Duration;

use apogeemq_protocol::format::FIRST_LEVEL;
use apogeemq_protocol::limits::MessageLimits;
use apogeemq_protocol::wire::{self, request};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::{Admin, Drain};
use crate::Error;
use crate::cluster::is_short_of_copies;
use crate::link::{Rebuff, ask_once};

/// A cluster as one of its nameservers sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterInfo {
    /// Its name.
    pub name: String,
    /// Its nameservers.
    pub nameservers: Vec<NameserverInfo>,
    /// Its broker sets.
    pub sets: Vec<SetInfo>,
    /// What its servers may store and say to each other. Only [`Admin::upgrade_cluster`] raises it.
    pub format_level: u32,
}

impl ClusterInfo {
    /// The highest format level that any of its servers understands.
    pub fn latest_format_level(&self) -> u32 {
        let brokers = self.sets.iter().flat_map(|set| &set.brokers).map(|it| it.format_level);
        let levels = self.nameservers.iter().map(|it| it.format_level).chain(brokers);
        levels.fold(self.format_level, u32::max)
    }
}

/// A nameserver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NameserverInfo {
    /// Its id in the Raft group.
    pub id: u64,
    /// `HOST:PORT`.
    pub address: String,
    /// Whether it answered this client.
    pub answers: bool,
    /// Why not, if it did not.
    pub failure: Option<String>,
    /// Whether it says that it leads the Raft group.
    pub is_leader: bool,
    /// Whether it says that any does. One that is cut off from the others knows of no leader.
    pub knows_leader: bool,
    /// The highest format level that it understood when it last started.
    pub format_level: u32,
}

/// The brokers that share a name and hold one log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetInfo {
    /// Its name.
    pub name: String,
    /// Rises whenever a broker is made its master.
    pub epoch: u64,
    /// The address of its live master, if it has one.
    pub master: Option<String>,
    /// Whether it syncs a message to disk before it answers: `SYNC_FLUSH`.
    pub sync_flush: bool,
    /// Whether it waits for its in-sync slaves before it answers: `SYNC_MASTER`.
    pub sync_replication: bool,
    /// Under `SYNC_MASTER`, the fewest copies, the master's included, that earn a `SEND_OK`.
    pub min_in_sync: u32,
    /// Whether the nameservers promote a slave by themselves.
    pub auto_failover: bool,
    /// Whether it is a `SYNC_MASTER` set with fewer than `min_in_sync` brokers in sync, so that its
    /// sends get `SLAVE_NOT_AVAILABLE`.
    pub short_of_copies: bool,
    /// Which new sends it refuses.
    pub drain: Drain,
    /// The largest body that it accepts.
    pub max_body_bytes: u64,
    /// What each delay level means, from level 1.
    pub delay_levels: Vec<Duration>,
    /// Its brokers.
    pub brokers: Vec<BrokerInfo>,
}

/// A broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerInfo {
    /// Its id within its set.
    pub id: u32,
    /// `HOST:PORT`, as it advertises it.
    pub address: String,
    /// Whether the nameservers hear from it.
    pub alive: bool,
    /// Whether it holds every committed record of its set.
    pub in_sync: bool,
    /// Whether it may have lost unsynced records, and no master has vouched for it since.
    pub suspect: bool,
    /// How far its log had come when the answering nameserver last heard from it, if it has.
    pub log: Option<LogPosition>,
    /// The highest format level that it understood when it last started.
    pub format_level: u32,
}

/// How far a broker's log had come at one of its heartbeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogPosition {
    /// The epoch of its last record.
    pub epoch: u64,
    /// The sequence number after its last record.
    pub end: u64,
    /// The sequence number after the last record that it knew to be committed.
    pub committed: u64,
    /// How long ago that was.
    pub age: Duration,
}

const GET_CLUSTER: request::Kind = request::Kind::GetCluster(wire::GetCluster {});

impl Admin {
    /// The nameservers, each of which is asked whether it is there, and the broker sets as the one
    /// with the latest catalog has them.
    pub async fn cluster(&self) -> Result<ClusterInfo, Error> {
        let (context, deadline) = (&self.client.core.context, self.deadline());
        let first = &self.get_cluster(deadline).await?;
        let views = first.nameservers.iter().map(|wire::Nameserver { id, address }| async move {
            if *id == first.answered_by {
                return Ok(first.clone());
            }
            let answer = ask_once::<wire::Cluster>(context, address, GET_CLUSTER);
            let answer = timeout_at(deadline, answer).await;
            let answer = answer.unwrap_or(Err(Rebuff::Failed("no answer in time".into())));
            answer.map_err(Rebuff::into_cause)
        });
        let views = join_all(views).await;
        // The first to answer may be cut off, and know of no failover since.
        let ours = views.iter().flatten().filter(|view| view.name == first.name);
        let later = ours.filter(|view| view.catalog_version > first.catalog_version);
        let latest = later.max_by_key(|view| view.catalog_version).unwrap_or(first);
        let nameservers = first.nameservers.iter().zip(&views).map(|(nameserver, view)| {
            let wire::Nameserver { id, address } = nameserver.clone();
            let leader = view.as_ref().ok().and_then(|view| view.leader);
            let (answers, failure) = (view.is_ok(), view.as_ref().err().cloned());
            let (is_leader, knows_leader) = (leader == Some(id), leader.is_some());
            let format_level = level_of(latest, "", id);
            NameserverInfo { id, address, answers, failure, is_leader, knows_leader, format_level }
        });
        let sets = latest.sets.iter().map(|set| describe(set, latest)).collect();
        let (name, format_level) = (first.name.clone(), latest.format_level);
        Ok(ClusterInfo { name, nameservers: nameservers.collect(), sets, format_level })
    }

    /// Raises the cluster's format level for good, after which no earlier release can run in it.
    ///
    /// It is refused unless every server understands that level, even one that is down. A level that
    /// the cluster has reached is harmless.
    pub async fn upgrade_cluster(&self, format_level: u32) -> Result<(), Error> {
        let request = request::Kind::UpgradeCluster(wire::UpgradeCluster { format_level });
        self.nameservers().ask::<wire::Done>(request, self.deadline()).await.map(drop)
    }

    pub(super) async fn get_cluster(&self, deadline: Instant) -> Result<wire::Cluster, Error> {
        let cluster: wire::Cluster = self.nameservers().ask(GET_CLUSTER, deadline).await?;
        self.nameservers().saw_version(cluster.catalog_version);
        self.nameservers().learn_members(&cluster);
        Ok(cluster)
    }
}

/// `set` is empty for a nameserver.
fn level_of(cluster: &wire::Cluster, set: &str, id: u64) -> u32 {
    let known = cluster.server_levels.iter().find(|server| server.set == set && server.id == id);
    known.map_or(FIRST_LEVEL, |server| server.level)
}

fn describe(set: &wire::BrokerSet, cluster: &wire::Cluster) -> SetInfo {
    let brokers = set.brokers.iter().cloned().map(|broker| {
        let wire::Broker { id, address, alive, in_sync, suspect, .. } = broker;
        let report = cluster.logs.iter().find(|log| log.set == set.name && log.broker_id == id);
        let log = report.and_then(|report| {
            let wire::LogPosition { epoch, end, committed } = report.position?;
            Some(LogPosition { epoch, end, committed, age: Duration::from_millis(report.age_ms) })
        });
        let format_level = level_of(cluster, &set.name, id.into());
        BrokerInfo { id, address, alive, in_sync, suspect, log, format_level }
    });
    let settings = set.settings.clone().unwrap_or(wire::SetSettings {
        max_body_bytes: MessageLimits::default().max_body_bytes as u64,
        ..Default::default()
    });
    SetInfo {
        name: set.name.clone(),
        epoch: set.epoch,
        master: set.master_address().map(String::from),
        sync_flush: settings.flush() == wire::FlushMode::Sync,
        sync_replication: settings.replication() == wire::ReplicationMode::Sync,
        min_in_sync: settings.min_in_sync,
        auto_failover: settings.auto_failover,
        short_of_copies: is_short_of_copies(set),
        drain: Drain::from_wire(set.drain()),
        max_body_bytes: settings.max_body_bytes,
        delay_levels: settings.delay_levels_ms.into_iter().map(Duration::from_millis).collect(),
        brokers: brokers.collect(),
    }
}
