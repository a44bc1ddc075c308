//! Partitions between real processes, made by a proxy on loopback in front of each server.
//!
//! A cut holds everything back, closes included, and healing lets it through: what TCP over a
//! broken link looks like to both ends. One difference remains. A proxy accepts at once, so a call
//! across a cut hangs in the handshake rather than in `connect`, and a call to a dead server is
//! reset rather than refused.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

use crate::background::RUNTIME;
use crate::server::Runs;
use crate::{Port, Process, Program, Server};

/// One end of a connection. A `&Server` converts into one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// Whatever is no server of the cluster: the test's SDK clients, and `apogee`.
    Clients,
    /// The one process that [`Network::set_apart`] was given.
    Outsider,
    /// The server with this address.
    Server(String),
}

impl From<&Server> for Party {
    fn from(server: &Server) -> Self {
        Self::Server(server.address())
    }
}

/// The links of a cluster that was built [`partitionable`](crate::ClusterBuilder::partitionable).
/// It needs Linux, whose `/proc` tells which process is calling.
#[derive(Clone, Default)]
pub struct Network {
    /// Each pair is there in both orders.
    cuts: watch::Sender<BTreeSet<(Party, Party)>>,
    servers: Arc<Mutex<Vec<Member>>>,
    outsider: Arc<Mutex<Option<u32>>>,
}

#[derive(Clone)]
struct Member {
    party: Party,
    runs: Weak<Runs>,
}

/// Forwards a port to a server until it is dropped.
pub(crate) struct Proxy {
    _task: AbortOnDropHandle<()>,
    pub port: Port,
}

impl Network {
    /// Silences the link between two parties, in both directions.
    pub fn cut(&self, one: impl Into<Party>, other: impl Into<Party>) {
        let (one, other) = (one.into(), other.into());
        self.cuts.send_modify(|cuts| cuts.extend([(one.clone(), other.clone()), (other, one)]));
    }

    /// Silences every link between these parties and the other servers. Clients that are not among
    /// them still reach both sides.
    pub fn split_off(&self, side: impl IntoIterator<Item: Into<Party>>) {
        let side: Vec<Party> = side.into_iter().map(Into::into).collect();
        let servers = self.servers.lock().clone();
        for other in servers.iter().filter(|member| !side.contains(&member.party)) {
            side.iter().for_each(|party| self.cut(party.clone(), other.party.clone()));
        }
    }

    /// Silences every link of a server, those to clients too.
    pub fn isolate(&self, server: &Server) {
        self.split_off([server]);
        self.cut(server, Party::Clients);
    }

    /// Starts a client whose links are not those of [`Party::Clients`].
    pub fn set_apart(&self, program: Program) -> Process {
        // Its first call waits here until it can be recognised.
        let mut outsider = self.outsider.lock();
        let process = program.spawn();
        *outsider = Some(process.pid());
        process
    }

    /// Restores every link. What was held back arrives now.
    pub fn heal(&self) {
        self.cuts.send_modify(BTreeSet::clear);
    }

    /// Listens on `port` for the server that listens on `target` and whose processes are `runs`.
    pub(crate) fn proxy(&self, port: Port, target: String, runs: &Arc<Runs>) -> Proxy {
        let callee = Party::Server(port.address());
        self.servers.lock().push(Member { party: callee.clone(), runs: Arc::downgrade(runs) });
        let _runtime = RUNTIME.enter();
        let listener = std::net::TcpListener::bind(port.address())
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .and_then(TcpListener::from_std)
            .expect("listen on a reserved port");
        let network = self.clone();
        let task = RUNTIME.spawn(async move {
            let mut calls = JoinSet::new();
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    calls.spawn(network.clone().relay(stream, callee.clone(), target.clone()));
                }
                while calls.try_join_next().is_some() {}
            }
        });
        Proxy { _task: AbortOnDropHandle::new(task), port }
    }

    async fn relay(self, mut front: TcpStream, callee: Party, target: String) -> Option<()> {
        let (from, to) = (front.peer_addr().ok()?, front.local_addr().ok()?);
        let network = self.clone();
        let link = (spawn_blocking(move || network.caller(from, to)).await.ok()??, callee);
        self.passable(&link).await;
        let Ok(mut back) = TcpStream::connect(target).await else {
            return rustix::net::sockopt::set_socket_linger(&front, Some(Duration::ZERO)).ok();
        };
        front.set_nodelay(true).and(back.set_nodelay(true)).ok()?;
        let ((front_in, front_out), (back_in, back_out)) = (front.split(), back.split());
        tokio::join!(self.pump(front_in, back_out, &link), self.pump(back_in, front_out, &link));
        Some(())
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, link: &(Party, Party)) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = from.read(&mut buffer).await.unwrap_or(0);
            self.passable(link).await;
            if count == 0 || to.write_all(&buffer[..count]).await.is_err() {
                let _ = to.shutdown().await;
                return;
            }
        }
    }

    async fn passable(&self, link: &(Party, Party)) {
        let mut cuts = self.cuts.subscribe();
        cuts.wait_for(|cuts| !cuts.contains(link)).await.expect("the network holds the sender");
    }

    /// Who holds the socket that connects `from` to `to`. Nobody, if it has been closed already.
    fn caller(&self, from: SocketAddr, to: SocketAddr) -> Option<Party> {
        // A row may be skipped if the table changes while it is read.
        let socket = format!("socket:[{}]", (0..3).find_map(|_| inode(from, to))?);
        let holds = |pid: u32| {
            let files = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
            let mut files = files.filter_map(|file| file.ok()?.path().read_link().ok());
            files.any(|file| file.as_os_str() == socket.as_str())
        };
        let outsider = *self.outsider.lock();
        if outsider.is_some_and(holds) {
            return Some(Party::Outsider);
        }
        let servers = self.servers.lock().clone();
        let server = servers.into_iter().find(|member| {
            let latest = member.runs.upgrade().and_then(|runs| runs.lock().last().cloned());
            latest.is_some_and(|process| holds(process.pid()))
        });
        // A server that closed the socket during the search must not pass for a client.
        server
            .map(|member| member.party)
            .or_else(|| (0..3).find_map(|_| inode(from, to)).map(|_| Party::Clients))
    }
}

/// The number of the open socket that connects `from` to `to`, both on loopback.
fn inode(from: SocketAddr, to: SocketAddr) -> Option<u64> {
    let table = std::fs::read_to_string("/proc/net/tcp").expect("partitions need Linux's /proc");
    let host = u32::from_ne_bytes([127, 0, 0, 1]);
    let ends = format!("{host:08X}:{:04X} {host:08X}:{:04X}", from.port(), to.port());
    let rows = table.lines().filter(|row| row.contains(&ends));
    rows.filter_map(|row| row.split_whitespace().nth(9)?.parse().ok()).find(|&inode| inode != 0)
}
