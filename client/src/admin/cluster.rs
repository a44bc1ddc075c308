//! The cluster's members.

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::Admin;
use crate::Error;
use crate::link::ask_once;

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
}

/// The brokers that share a name and hold one log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetInfo {
    /// Its name.
    pub name: String,
    /// Rises whenever a broker starts as its master.
    pub epoch: u64,
    /// The address of its live master, if it has one.
    pub master: Option<String>,
    /// Whether it syncs a message to disk before it answers: `SYNC_FLUSH`.
    pub sync_flush: bool,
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
}

const GET_CLUSTER: request::Kind = request::Kind::GetCluster(wire::GetCluster {});

impl Admin {
    /// The nameservers, each of which is asked whether it is there, and the broker sets.
    pub async fn cluster(&self) -> Result<ClusterInfo, Error> {
        let (context, deadline) = (&self.client.core.context, self.deadline());
        let cluster = self.get_cluster(deadline).await?;
        let cluster = &cluster;
        let nameservers = cluster.nameservers.iter().map(|nameserver| async move {
            let wire::Nameserver { id, address } = nameserver.clone();
            let leader = if id == cluster.answered_by {
                Ok(cluster.leader)
            } else {
                let answer = ask_once::<wire::Cluster>(context, &address, GET_CLUSTER);
                let answer = timeout_at(deadline, answer).await;
                answer.unwrap_or_else(|_| Err("no answer in time".into())).map(|view| view.leader)
            };
            let (answers, is_leader) = (leader.is_ok(), leader == Ok(Some(id)));
            NameserverInfo { id, address, answers, failure: leader.err(), is_leader }
        });
        let nameservers = join_all(nameservers).await;
        let sets = cluster.sets.iter().map(describe).collect();
        Ok(ClusterInfo { name: cluster.name.clone(), nameservers, sets })
    }

    /// Forgets a broker that is not alive, so that one with another data folder may take its place.
    pub async fn remove_broker(&self, set: &str, broker_id: u32) -> Result<(), Error> {
        NameKind::BrokerSet.check(set)?;
        let remove = request::Kind::RemoveBroker(wire::RemoveBroker { set: set.into(), broker_id });
        self.nameservers().ask::<wire::Done>(remove, self.deadline()).await.map(drop)
    }

    pub(super) async fn get_cluster(&self, deadline: Instant) -> Result<wire::Cluster, Error> {
        let cluster: wire::Cluster = self.nameservers().ask(GET_CLUSTER, deadline).await?;
        self.nameservers().saw_version(cluster.catalog_version);
        Ok(cluster)
    }
}

fn describe(set: &wire::BrokerSet) -> SetInfo {
    let brokers = set.brokers.iter().cloned().map(|broker| {
        let wire::Broker { id, address, alive, in_sync } = broker;
        BrokerInfo { id, address, alive, in_sync }
    });
    SetInfo {
        name: set.name.clone(),
        epoch: set.epoch,
        master: set.master_address().map(String::from),
        sync_flush: set.settings.is_some_and(|settings| settings.flush() == wire::FlushMode::Sync),
        brokers: brokers.collect(),
    }
}
