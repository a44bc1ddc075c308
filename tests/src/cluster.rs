//! Nameservers and broker sets that know of each other.

use std::ffi::OsStr;
use std::sync::Arc;

use crate::{Bridge, Network, Port, Program, Server};

const NO_FLAGS: [&str; 0] = [];

/// Nameservers and broker sets, each server a process of its own. They die on drop.
pub struct Cluster {
    /// The brokers of each set, by id.
    sets: Vec<Vec<Server>>,
    nameservers: Vec<Server>,
    network: Option<Network>,
    shape: ClusterBuilder,
}

/// The shape of a [`Cluster`]: one nameserver and one set of one broker unless told otherwise.
#[must_use]
pub struct ClusterBuilder {
    nameservers: usize,
    sets: usize,
    replicas: u32,
    is_partitionable: bool,
    bridge: Option<Arc<Bridge>>,
    is_monitored: bool,
    nameserver_flags: Vec<String>,
    broker_flags: Vec<String>,
    master_flags: Vec<String>,
}

/// Set 0 is `broker-a`, set 1 is `broker-b`, and so on.
pub(crate) fn set_name(set: usize) -> String {
    format!("broker-{}", ('a'..='z').nth(set).expect("at most 26 sets"))
}

impl Cluster {
    /// Starts one nameserver and one broker, and waits until they take sends.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Describes another shape of cluster.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder {
            nameservers: 1,
            sets: 1,
            replicas: 1,
            is_partitionable: false,
            bridge: None,
            is_monitored: false,
            nameserver_flags: vec![],
            broker_flags: vec![],
            master_flags: vec![],
        }
    }

    /// The nameservers' addresses, with commas between them.
    pub fn addresses(&self) -> String {
        self.nameservers.iter().map(Server::address).collect::<Vec<_>>().join(",")
    }

    /// A nameserver, counting from 0. Its Raft id is one more.
    pub fn nameserver(&self, index: usize) -> &Server {
        &self.nameservers[index]
    }

    /// Every nameserver.
    pub fn nameservers(&self) -> &[Server] {
        &self.nameservers
    }

    /// The broker with id 0 of a set. Set 0 is `broker-a`, set 1 is `broker-b`, and so on.
    pub fn broker(&self, set: usize) -> &Server {
        self.replica(set, 0)
    }

    /// Any broker of a set.
    pub fn replica(&self, set: usize, id: u32) -> &Server {
        &self.sets[set][id as usize]
    }

    /// The brokers of a set, by id.
    pub fn replicas(&self, set: usize) -> &[Server] {
        &self.sets[set]
    }

    /// Every nameserver, then every broker.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.nameservers.iter().chain(self.sets.iter().flatten())
    }

    /// The links between its servers, and from clients to them.
    #[track_caller]
    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the cluster was not built partitionable")
    }

    /// Adds the next set, and returns its broker, not yet started. It has only these flags.
    pub fn add_set(&mut self, flags: impl IntoIterator<Item: Into<String>>) -> &Server {
        self.sets.push(vec![]);
        self.add_broker(self.sets.len() - 1, flags.into_iter().map(Into::into).collect())
    }

    /// Adds a broker with a set's next id, and returns it, not yet started. It has these flags
    /// besides the builder's [`broker_flags`](ClusterBuilder::broker_flags).
    pub fn add_replica(
        &mut self,
        set: usize,
        flags: impl IntoIterator<Item: Into<String>>,
    ) -> &Server {
        let shared = self.shape.broker_flags.iter().cloned();
        self.add_broker(set, shared.chain(flags.into_iter().map(Into::into)).collect())
    }

    /// Adds a nameserver with the next id that will `--join` the others, and returns it, not yet
    /// started. Brokers are given its address from their next start on.
    pub fn add_nameserver(&mut self) -> &Server {
        let server = Server::nameserver(Port::reserve(), &self.shape.nameserver_flags);
        server.set_flag("--id", &(self.nameservers.len() + 1).to_string());
        server.set_flag("--join", &self.addresses());
        self.nameservers
            .push(server.on(self.shape.bridge.as_deref()).behind(self.network.as_ref()));
        for broker in self.sets.iter().flatten() {
            broker.set_flag("--nameservers", &self.addresses());
        }
        self.nameservers.last().expect("it was just added")
    }

    /// An `apogee` command line that points at this cluster.
    pub fn apogee(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Program {
        Program::apogee().args(["-n", &self.addresses()]).args(arguments)
    }

    fn add_broker(&mut self, set: usize, flags: Vec<String>) -> &Server {
        let (name, id) = (set_name(set), self.sets[set].len());
        let identity =
            ["--nameservers", &self.addresses(), "--name", &name, "--id", &id.to_string()];
        let flags = identity.map(String::from).into_iter().chain(flags);
        let server = Server::broker(Port::reserve(), flags).on(self.shape.bridge.as_deref());
        self.sets[set].push(server.behind(self.network.as_ref()));
        &self.sets[set][id]
    }
}

impl ClusterBuilder {
    /// How many nameservers form the Raft group.
    pub fn nameservers(mut self, count: usize) -> Self {
        self.nameservers = count;
        self
    }

    /// How many broker sets there are.
    pub fn sets(mut self, count: usize) -> Self {
        self.sets = count;
        self
    }

    /// How many brokers each set has, its master included.
    pub fn replicas(mut self, count: u32) -> Self {
        self.replicas = count;
        self
    }

    /// Puts a proxy in front of each server, so that [`Cluster::network`] can cut links.
    pub fn partitionable(mut self) -> Self {
        self.is_partitionable = true;
        self
    }

    /// Gives each server a [host](Server::host) of its own on `bridge`.
    pub fn on(mut self, bridge: Arc<Bridge>) -> Self {
        self.bridge = Some(bridge);
        self
    }

    /// Has each of these servers [serve HTTP](Server::serve_http).
    pub fn monitored(mut self) -> Self {
        self.is_monitored = true;
        self
    }

    /// Adds flags for every nameserver.
    pub fn nameserver_flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.nameserver_flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Adds flags for every broker.
    pub fn broker_flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.broker_flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Adds flags for broker 0 of each set, such as its role.
    pub fn master_flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.master_flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Gives each server its address and folder, and leaves starting them to the test.
    pub fn build(self) -> Cluster {
        let network = self.is_partitionable.then(Network::default);
        let nameserver = |_| {
            let server = Server::nameserver(Port::reserve(), &self.nameserver_flags);
            server.on(self.bridge.as_deref()).behind(network.as_ref())
        };
        let nameservers: Vec<_> = (0..self.nameservers).map(nameserver).collect();
        if self.nameservers > 1 {
            let numbered = || nameservers.iter().zip(1..);
            let peers: Vec<_> = numbered().map(|(n, id)| format!("{id}={}", n.address())).collect();
            for (nameserver, id) in numbered() {
                nameserver.set_flag("--id", &format!("{id}"));
                nameserver.set_flag("--peers", &peers.join(","));
            }
        }
        let master_flags = [&self.broker_flags[..], &self.master_flags].concat();
        let mut cluster = Cluster { sets: vec![], nameservers, network, shape: self };
        for set in 0..cluster.shape.sets {
            cluster.add_set(&master_flags);
            for _ in 1..cluster.shape.replicas {
                cluster.add_replica(set, NO_FLAGS);
            }
        }
        if cluster.shape.is_monitored {
            cluster.servers().for_each(Server::serve_http);
        }
        cluster
    }

    /// Starts every server, and waits until every master takes sends and every slave is in sync.
    pub fn start(self) -> Cluster {
        let cluster = self.build();
        // Any order would work, but this one spares the brokers a failed first attempt to register.
        cluster.nameservers.iter().for_each(Server::launch);
        cluster.nameservers.iter().for_each(Server::wait_ready);
        cluster.sets.iter().flatten().for_each(Server::launch);
        cluster.sets.iter().flatten().for_each(Server::wait_ready);
        cluster
    }
}
