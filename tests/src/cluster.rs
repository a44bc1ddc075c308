//! Nameservers and broker sets that know of each other.

use std::ffi::OsStr;

use crate::{Port, Program, Server};

/// Nameservers and broker sets, each server a process of its own. They die on drop.
pub struct Cluster {
    /// The brokers of each set, by id.
    sets: Vec<Vec<Server>>,
    nameservers: Vec<Server>,
}

/// The shape of a [`Cluster`]: one nameserver and one set unless told otherwise.
#[must_use]
pub struct ClusterBuilder {
    nameservers: usize,
    sets: usize,
    nameserver_flags: Vec<String>,
    broker_flags: Vec<String>,
}

impl Cluster {
    /// Starts one nameserver and one broker, and waits until they take sends.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Describes another shape of cluster.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder { nameservers: 1, sets: 1, nameserver_flags: vec![], broker_flags: vec![] }
    }

    /// The nameservers' addresses, with commas between them.
    pub fn addresses(&self) -> String {
        self.nameservers.iter().map(Server::address).collect::<Vec<_>>().join(",")
    }

    /// A nameserver, counting from 0. Its Raft id is one more.
    pub fn nameserver(&self, index: usize) -> &Server {
        &self.nameservers[index]
    }

    /// The broker with id 0 of a set. Set 0 is `broker-a`, set 1 is `broker-b`, and so on.
    pub fn broker(&self, set: usize) -> &Server {
        &self.sets[set][0]
    }

    /// Every nameserver, then every broker.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.nameservers.iter().chain(self.sets.iter().flatten())
    }

    /// Adds the next set, and returns its broker, not yet started.
    pub fn add_set(&mut self, flags: impl IntoIterator<Item: Into<String>>) -> &Server {
        let set = self.sets.len();
        let letter = ('a'..='z').nth(set).expect("at most 26 sets");
        let name = format!("broker-{letter}");
        let identity = ["--nameservers", &self.addresses(), "--name", &name, "--id", "0"];
        let flags = identity.map(String::from).into_iter().chain(flags.into_iter().map(Into::into));
        self.sets.push(vec![Server::broker(Port::reserve(), flags)]);
        self.broker(set)
    }

    /// An `apogee` command line that points at this cluster.
    pub fn apogee(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Program {
        Program::apogee().args(["-n", &self.addresses()]).args(arguments)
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

    /// Gives each server its address and folder, and leaves starting them to the test.
    pub fn build(self) -> Cluster {
        let ports: Vec<_> = (0..self.nameservers).map(|_| Port::reserve()).collect();
        let peers: Vec<_> =
            ports.iter().zip(1..).map(|(port, id)| format!("{id}={}", port.address())).collect();
        let nameservers = ports.into_iter().zip(1..).map(|(port, id)| {
            let mut flags = self.nameserver_flags.clone();
            if self.nameservers > 1 {
                flags.extend(["--id".into(), format!("{id}"), "--peers".into(), peers.join(",")]);
            }
            Server::nameserver(port, flags)
        });
        let mut cluster = Cluster { sets: vec![], nameservers: nameservers.collect() };
        for _ in 0..self.sets {
            cluster.add_set(&self.broker_flags);
        }
        cluster
    }

    /// Starts every server, and waits until every broker takes sends.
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
