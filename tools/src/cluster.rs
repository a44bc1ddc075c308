//! `apogee cluster`.

use std::fmt;

use apogeemq_client::admin::{BrokerInfo, NameserverInfo, SetInfo};
use serde::Serialize;

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Table, note};

#[derive(Debug, clap::Subcommand)]
pub enum Cluster {
    /// Show each nameserver and broker, and who leads
    #[command(after_help = "Example:\n  apogee cluster status -n ns1:9876,ns2:9876")]
    Status,
}

impl Cluster {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let Self::Status = self;
        let cluster = global.admin().await?.cluster().await?;
        let status = Status {
            name: cluster.name,
            nameservers: cluster.nameservers.into_iter().map(Nameserver::from).collect(),
            sets: cluster.sets.into_iter().map(Set::from).collect(),
        };
        global.print(&status)?;
        status.warnings().for_each(|warning| note(format_args!("warning: {warning}")));
        Ok(())
    }
}

#[derive(Serialize)]
struct Status {
    name: String,
    nameservers: Vec<Nameserver>,
    sets: Vec<Set>,
}

#[derive(Serialize)]
struct Nameserver {
    id: u64,
    address: String,
    alive: bool,
    leader: bool,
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
    brokers: Vec<Broker>,
}

#[derive(Serialize)]
struct Broker {
    id: u32,
    address: String,
    alive: bool,
    in_sync: bool,
}

impl From<NameserverInfo> for Nameserver {
    fn from(info: NameserverInfo) -> Self {
        let NameserverInfo { id, address, answers, failure, is_leader, .. } = info;
        Self { id, address, alive: answers, leader: is_leader, error: failure }
    }
}

impl From<SetInfo> for Set {
    fn from(SetInfo { name, epoch, master, sync_flush, brokers, .. }: SetInfo) -> Self {
        let in_sync = brokers.iter().filter(|b| b.in_sync).map(|b| b.address.clone()).collect();
        let brokers =
            brokers.into_iter().map(|BrokerInfo { id, address, alive, in_sync, .. }| Broker {
                id,
                address,
                alive,
                in_sync,
            });
        let flush = if sync_flush { "SYNC_FLUSH" } else { "ASYNC_FLUSH" };
        Self { name, epoch, master, in_sync, flush, brokers: brokers.collect() }
    }
}

impl Status {
    fn warnings(&self) -> impl Iterator<Item = String> {
        let silent = self.nameservers.iter().filter_map(|Nameserver { id, error, .. }| {
            Some(format!("nameserver {id} does not answer: {}", error.as_ref()?))
        });
        let leaderless = (!self.nameservers.iter().any(|nameserver| nameserver.leader))
            .then(|| "no nameserver leads, so topics, groups and masters cannot change".into());
        let empty = self.sets.is_empty().then(|| "no broker has registered".into());
        let masterless = self.sets.iter().filter(|set| set.master.is_none());
        let masterless = masterless.map(|set| format!("{} has no master", set.name));
        silent.chain(leaderless).chain(empty).chain(masterless)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nameservers = self.nameservers.iter().map(|nameserver| {
            let state = state(nameserver.alive, nameserver.leader, ["leader", "follower"]);
            [nameserver.id.into(), (&nameserver.address).into(), state.into()]
        });
        let nameservers = Table::new(["NAMESERVER", "ADDRESS", "STATE"], nameservers);

        let brokers = self.sets.iter().flat_map(|set| {
            set.brokers.iter().map(move |broker| {
                let is_master = set.master.as_ref() == Some(&broker.address);
                [
                    (&set.name).into(),
                    broker.id.into(),
                    (&broker.address).into(),
                    state(broker.alive, is_master, ["master", "slave"]).into(),
                    if broker.in_sync { "yes" } else { "no" }.into(),
                    set.epoch.into(),
                    set.flush.into(),
                ]
            })
        });
        let header = ["SET", "BROKER", "ADDRESS", "STATE", "IN_SYNC", "EPOCH", "FLUSH"];
        write!(f, "Cluster {}\n\n{nameservers}\n{}", self.name, Table::new(header, brokers))
    }
}

fn state(is_alive: bool, leads: bool, [leading, following]: [&str; 2]) -> &str {
    match (is_alive, leads) {
        (false, _) => "down",
        (true, true) => leading,
        (true, false) => following,
    }
}
