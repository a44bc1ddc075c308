//! `apogee cluster status`.

use std::fmt;

use apogeemq_client::admin::{BrokerInfo, Drain, NameserverInfo, SetInfo};
use serde::{Serialize, Serializer};

use crate::arguments::Global;
use crate::broker::master_of;
use crate::failure::Failure;
use crate::output::{Table, note};

pub(super) async fn show(global: &Global) -> Result<(), Failure> {
    let cluster = global.admin().await?.cluster().await?;
    let (format_level, latest) = (cluster.format_level, cluster.latest_format_level());
    let status = Status {
        name: cluster.name,
        format_level,
        nameservers: cluster.nameservers.into_iter().map(Nameserver::from).collect(),
        sets: cluster.sets.iter().map(Set::from).collect(),
    };
    global.print(&status)?;
    status.warnings().for_each(|warning| note(format_args!("warning: {warning}")));
    if latest > format_level {
        note(format_args!(
            "the cluster is at format level {format_level}; once every server understands level \
             {latest}, `apogee cluster upgrade` raises it"
        ));
    }
    Ok(())
}

#[derive(Serialize)]
struct Status {
    name: String,
    format_level: u32,
    nameservers: Vec<Nameserver>,
    sets: Vec<Set>,
}

#[derive(Serialize)]
struct Nameserver {
    id: u64,
    address: String,
    alive: bool,
    leader: bool,
    knows_leader: bool,
    format_level: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct Set {
    name: String,
    epoch: u64,
    master: Option<String>,
    in_sync: Vec<String>,
    flush: &'static str,
    replication: &'static str,
    min_in_sync: u32,
    auto_failover: bool,
    short_of_copies: bool,
    #[serde(serialize_with = "drain_name")]
    drain: Drain,
    brokers: Vec<Broker>,
}

#[derive(Serialize)]
struct Broker {
    id: u32,
    address: String,
    role: &'static str,
    alive: bool,
    in_sync: bool,
    suspect: bool,
    /// Messages and other entries of the log, going by the last heartbeats.
    behind: Option<u64>,
    format_level: u32,
}

fn drain_name<S: Serializer>(drain: &Drain, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(drain.as_str())
}

impl From<NameserverInfo> for Nameserver {
    fn from(info: NameserverInfo) -> Self {
        let NameserverInfo {
            id,
            address,
            answers,
            failure,
            is_leader,
            knows_leader,
            format_level,
            ..
        } = info;
        Self {
            id,
            address,
            alive: answers,
            leader: is_leader,
            knows_leader,
            format_level,
            error: failure,
        }
    }
}

impl From<&SetInfo> for Set {
    fn from(set: &SetInfo) -> Self {
        let master = master_of(set);
        let logs = set.brokers.iter().filter_map(|broker| broker.log);
        let newest = logs.max_by_key(|log| (log.epoch, log.end));
        let describe = |broker: &BrokerInfo| {
            let is_master = master == Some(broker);
            let behind =
                newest.zip(broker.log).map(|(newest, own)| newest.end.saturating_sub(own.end));
            Broker {
                id: broker.id,
                address: broker.address.clone(),
                role: if is_master { "master" } else { "slave" },
                alive: broker.alive,
                in_sync: broker.in_sync,
                suspect: broker.suspect,
                // A slave's heartbeat may be the more recent one.
                behind: if is_master { Some(0) } else { behind },
                format_level: broker.format_level,
            }
        };
        let in_sync = set.brokers.iter().filter(|broker| broker.in_sync);
        Self {
            name: set.name.clone(),
            epoch: set.epoch,
            master: set.master.clone(),
            in_sync: in_sync.map(|broker| broker.address.clone()).collect(),
            flush: if set.sync_flush { "SYNC_FLUSH" } else { "ASYNC_FLUSH" },
            replication: if set.sync_replication { "SYNC_MASTER" } else { "ASYNC_MASTER" },
            min_in_sync: set.min_in_sync,
            auto_failover: set.auto_failover,
            short_of_copies: set.short_of_copies,
            drain: set.drain,
            brokers: set.brokers.iter().map(describe).collect(),
        }
    }
}

impl Set {
    fn state(&self) -> String {
        let state = match self {
            Self { master: None, .. } => "no-master",
            Self { short_of_copies: true, .. } => "short-of-copies",
            _ if self.in_sync.len() < self.brokers.len() => "degraded",
            _ => "ok",
        };
        match self.drain {
            Drain::Off => state.into(),
            Drain::Unkeyed => format!("{state},draining-unkeyed"),
            _ => format!("{state},draining"),
        }
    }

    fn warning(&self) -> Option<String> {
        let Self { name, min_in_sync, .. } = self;
        let copies = self.in_sync.len();
        match self {
            Self { master: None, .. } => Some(format!("{name} has no master")),
            Self { short_of_copies: true, .. } => Some(format!(
                "{name} is short of copies, with {copies} in sync of the {min_in_sync} that it \
                 needs, so its sends get SLAVE_NOT_AVAILABLE"
            )),
            _ => None,
        }
    }
}

impl Broker {
    fn state(&self) -> &'static str {
        match self {
            Self { alive: false, in_sync: true, .. } => "down,in-sync",
            Self { alive: false, .. } => "down",
            Self { in_sync: false, .. } => "catching-up",
            Self { suspect: true, .. } => "suspect",
            _ => "in-sync",
        }
    }
}

impl Status {
    fn warnings(&self) -> impl Iterator<Item = String> {
        let silent = self.nameservers.iter().filter_map(|Nameserver { id, error, .. }| {
            Some(format!("nameserver {id} does not answer: {}", error.as_ref()?))
        });
        let has_leader = self.nameservers.iter().any(|nameserver| nameserver.leader);
        let cut_off =
            self.nameservers.iter().filter(move |it| has_leader && it.alive && !it.knows_leader);
        let cut_off = cut_off.map(|Nameserver { id, .. }| {
            format!("nameserver {id} knows of no leader, so it counts for no quorum and its routes may be old")
        });
        let leaderless = (!has_leader)
            .then(|| "no nameserver leads, so topics, groups and masters cannot change".into());
        let empty = self.sets.is_empty().then(|| "no broker has registered".into());
        let sets = self.sets.iter().filter_map(Set::warning);
        silent.chain(cut_off).chain(leaderless).chain(empty).chain(sets)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nameservers = self.nameservers.iter().map(|nameserver| {
            let state = match nameserver {
                Nameserver { alive: false, .. } => "down",
                Nameserver { leader: true, .. } => "leader",
                Nameserver { knows_leader: false, .. } => "no-leader",
                _ => "follower",
            };
            [
                nameserver.id.into(),
                (&nameserver.address).into(),
                state.into(),
                nameserver.format_level.into(),
            ]
        });
        let nameservers = Table::new(["NAMESERVER", "ADDRESS", "STATE", "LEVEL"], nameservers);

        let sets = self.sets.iter().map(|set| {
            [
                (&set.name).into(),
                set.state().into(),
                set.epoch.into(),
                set.replication.into(),
                set.flush.into(),
                format!("{}/{}", set.in_sync.len(), set.brokers.len()).into(),
                if set.auto_failover { "automatic" } else { "manual" }.into(),
            ]
        });
        let header = ["SET", "STATE", "EPOCH", "REPLICATION", "FLUSH", "IN_SYNC", "FAILOVER"];
        let sets = Table::new(header, sets);

        let brokers = self.sets.iter().flat_map(|set| {
            set.brokers.iter().map(move |broker| {
                [
                    (&set.name).into(),
                    broker.id.into(),
                    (&broker.address).into(),
                    broker.role.into(),
                    broker.state().into(),
                    broker.behind.map_or("".into(), Into::into),
                    broker.format_level.into(),
                ]
            })
        });
        let brokers =
            Table::new(["SET", "BROKER", "ADDRESS", "ROLE", "STATE", "BEHIND", "LEVEL"], brokers);
        write!(f, "Cluster {}\n\n{nameservers}\n{sets}\n{brokers}", self.name)
    }
}
