//! A nameserver's settings.

use std::collections::BTreeSet;
use std::path::PathBuf;

use apogeemq_node::{
    AuthSettings, Common, DEFAULT_CLUSTER, DEFAULT_MAX_CONNECTIONS, Kind, Settings, TlsSettings,
};
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::transport::split_address;

use crate::catalog::MAX_NAMESERVERS;

/// How a nameserver runs. `docs/nameserver.md` has the defaults.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The address to bind.
    pub listen: String,
    /// The address to give to others, if not the bound one or its own in `peers`.
    pub advertise: Option<String>,
    /// The data folder.
    pub data_dir: PathBuf,
    /// The name of the cluster.
    pub cluster: String,
    /// The limit on open connections.
    pub max_connections: usize,
    /// Its certificates, and what it insists on.
    pub tls: TlsSettings,
    /// Whom it lets in.
    pub auth: AuthSettings,
    /// Which of `peers` this is. A lone nameserver needs none.
    pub id: Option<u64>,
    /// The nameservers that found the cluster, this one included. Empty for a lone one.
    pub peers: Vec<Peer>,
    /// The addresses of any members of a cluster that exists already. With these it never founds
    /// one, and `peers` only says where nameservers are.
    pub join: Vec<String>,
    /// The limit on topics.
    pub max_topics: u64,
    /// The limit on one broker set's queues. Each counts again for every group that subscribes to it.
    pub max_queues: u64,
    /// The limit on groups.
    pub max_groups: u64,
    /// The limit on subscriptions, over all groups.
    pub max_subscriptions: u64,
    /// The limit on registered brokers.
    pub max_brokers: u64,
    /// The limit on the topics whose routes are pushed to one connection.
    pub max_watched_topics: usize,
    /// How many Raft entries gather before a snapshot replaces them.
    pub snapshot_entries: u64,
}

/// One nameserver of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its id, from 1.
    pub id: u64,
    /// Where the others reach it.
    pub address: String,
}

impl Config {
    /// A lone nameserver on `127.0.0.1:9876`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            listen: "127.0.0.1:9876".into(),
            advertise: None,
            data_dir: data_dir.into(),
            cluster: DEFAULT_CLUSTER.into(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
            tls: TlsSettings::default(),
            auth: AuthSettings::default(),
            id: None,
            peers: Vec::new(),
            join: Vec::new(),
            max_topics: 100_000,
            max_queues: 2_000_000,
            max_groups: 100_000,
            max_subscriptions: 500_000,
            max_brokers: 1024,
            max_watched_topics: 32_768,
            snapshot_entries: 10_000,
        }
    }

    /// The flags, variables and file keys of `apogee-nameserver`.
    pub fn settings() -> Settings<Self> {
        let about = "Keeps an ApogeeMQ cluster's topics, groups and brokers, and hands out routes.";
        let peers =
            "The nameservers that found the cluster, this one too; leave out for a lone one";
        let join =
            "Members of a running cluster, for a nameserver that `apogee nameserver add` adds";
        let member = Kind::new("HOST:PORT", parse_address, String::clone);
        let watched = "The most topics whose routes are pushed to one connection";
        let snapshot = "How many Raft entries gather before a snapshot replaces them";
        let peer = Kind::new("ID=HOST:PORT", Peer::parse, |peer| peer.address.clone());
        let limit = || Kind::number(1..=1_000_000);
        Settings::new("apogee-nameserver", about, Self::new("apogee-data/nameserver"))
            // Before the common check, which would find nothing to advertise for a wildcard.
            .check(|config| {
                config.advertise = config.advertised().map(Into::into);
                Ok(())
            })
            .common(
                |Self {
                     listen, advertise, data_dir, cluster, max_connections, tls, auth, ..
                 }| Common {
                    tls,
                    auth,
                    listen,
                    advertise,
                    data_dir,
                    cluster,
                    max_connections,
                },
            )
            .add("id", "This nameserver's id", Kind::number(1..).optional(), |c| &mut c.id)
            .add("peers", peers, peer.list(), |c| &mut c.peers)
            .add("join", join, member.list(), |c| &mut c.join)
            .add("max_topics", "The most topics", limit(), |c| &mut c.max_topics)
            .add(
                "max_queues",
                "The most queues on one set, counting each again for every subscriber",
                Kind::number(1..),
                |c| &mut c.max_queues,
            )
            .add("max_groups", "The most groups", limit(), |c| &mut c.max_groups)
            .add("max_subscriptions", "The most subscriptions", limit(), |c| {
                &mut c.max_subscriptions
            })
            .add("max_brokers", "The most brokers", Kind::number(1..=16_384), |c| {
                &mut c.max_brokers
            })
            .add("max_watched_topics", watched, Kind::number(1..), |c| &mut c.max_watched_topics)
            .add("snapshot_entries", snapshot, limit(), |c| &mut c.snapshot_entries)
            .check(|config| config.check())
    }

    pub(crate) fn own_id(&self) -> u64 {
        self.id.unwrap_or(1)
    }

    /// The address to give to others, if not the bound one.
    pub(crate) fn advertised(&self) -> Option<&str> {
        let own_entry = self.peers.iter().find(|peer| peer.id == self.own_id());
        self.advertise.as_deref().or(own_entry.map(|peer| peer.address.as_str()))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        NameKind::Cluster.check(&self.cluster).map_err(|error| error.to_string())?;
        let ids: BTreeSet<_> = self.peers.iter().map(|peer| peer.id).collect();
        let addresses: BTreeSet<_> = self.peers.iter().map(|peer| &peer.address).collect();
        let count = self.peers.len();
        Err(match self.id {
            _ if self.id == Some(0) || ids.contains(&0) => "nameserver ids start at 1".into(),
            None if !self.join.is_empty() => {
                "--join needs --id, with an id that the cluster has never used".into()
            }
            _ if count == 0 => return Ok(()),
            _ if count > MAX_NAMESERVERS => {
                format!("--peers lists {count} nameservers but the limit is {MAX_NAMESERVERS}")
            }
            _ if ids.len() < count => "--peers lists an id twice".into(),
            _ if addresses.len() < count => "--peers lists an address twice".into(),
            Some(id) if ids.contains(&id) || !self.join.is_empty() => return Ok(()),
            Some(id) => format!("--id is {id}, which is not among the ids {ids:?} of --peers"),
            None => format!("--peers needs --id, to say which of {ids:?} this nameserver is"),
        })
    }
}

fn parse_address(text: &str) -> Result<String, String> {
    match split_address(text.trim()) {
        Ok((_, 1..)) => Ok(text.trim().into()),
        _ => Err(format!("{text:?} is not HOST:PORT, such as 10.0.0.1:9876")),
    }
}

impl Peer {
    fn parse(text: &str) -> Result<Self, String> {
        let peer = text.split_once('=').and_then(|(id, address)| {
            Some(Self { id: id.trim().parse().ok()?, address: parse_address(address).ok()? })
        });
        peer.ok_or_else(|| format!("{text:?} is not ID=HOST:PORT, such as 1=10.0.0.1:9876"))
    }
}
