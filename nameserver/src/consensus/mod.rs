//! The Raft group, from the side of those who use it.
//!
//! [`Consensus`] is a handle to the [`Driver`] task, which alone touches the Raft node. The group
//! uses pre-vote and check-quorum, so a nameserver that was cut off does not unseat the leader when
//! it returns, and a leader that is cut off steps down.

mod driver;
mod guard;
mod link;
#[cfg(test)]
mod tests;
mod waiters;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{RaftMessage, Refusal, RefusalCode, Testimony};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message as _;
use raft::eraftpb::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::catalog::{Catalog, Command, check_name, conflict, unavailable};
use crate::log::{Base, Contents, LogFile};
use crate::registry::Registry;
use crate::{Config, Error};
pub use driver::Driver;
pub use link::Link;
pub use waiters::Fate;
use waiters::Waiters;

const MAX_QUEUED_INPUTS: usize = 1024;
/// The limit on peers' messages that wait for the driver. A larger one waits alone.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// How long a read waits for a leader that may be gone before it settles for what is here.
const REFRESH_LIMIT: Duration = Duration::from_millis(500);

/// What this nameserver knows of the group.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub leader: Option<u64>,
    /// The term, if this nameserver leads and has applied all that earlier leaders committed.
    pub leading: Option<u64>,
    /// Zero until the cluster is founded.
    pub cluster_id: u64,
    /// The ids of the nameservers, rising.
    pub members: Vec<u64>,
    /// When the leader was last heard or, if this nameserver leads, a majority.
    pub in_touch_at: Option<Instant>,
}

pub enum Input {
    Peer(Box<Message>, OwnedSemaphorePermit),
    /// The connection on which this peer was sending has closed.
    PeerLeft(u64),
    CatchUp(oneshot::Sender<()>),
    Propose {
        command: Vec<u8>,
        term: Option<u64>,
        waiter: oneshot::Sender<Fate>,
    },
}

#[derive(Debug)]
pub struct Consensus {
    id: u64,
    cluster: String,
    inputs: mpsc::Sender<Input>,
    queued_bytes: Arc<Semaphore>,
    status: watch::Receiver<Status>,
    testimony: watch::Sender<Testimony>,
}

/// A data folder that has been locked and read.
pub struct Recovered {
    file: LogFile,
    contents: Contents,
    catalog: Catalog,
}

impl Recovered {
    /// Blocks.
    pub fn open(env: &Env, config: &Config) -> Result<Self, Error> {
        let mut members: BTreeMap<_, _> =
            config.peers.iter().map(|peer| (peer.id, peer.address.clone())).collect();
        members.entry(config.own_id()).or_insert_with(|| config.listen.clone());
        let fresh = Base {
            cluster: config.cluster.clone(),
            nameserver_id: config.own_id(),
            voters: members.keys().copied().collect(),
            image: Catalog::new(members).to_image().into(),
            ..Base::default()
        };
        let (file, contents) = LogFile::open(env.fs.clone(), &config.data_dir, fresh)?;
        let mut catalog =
            Catalog::from_image(&contents.base.image).ok_or_else(|| file.bad_snapshot())?;
        for entry in contents.split_at_commit().0 {
            if driver::valid_ticket(entry).is_some() {
                // A command that is refused now was refused when it was first applied.
                let _ = catalog.run(&Command::from_entry(&entry.data));
            }
        }
        Ok(Self { file, contents, catalog })
    }

    /// The group's parts. The driver and each link are to be run as tasks.
    pub fn into_parts(self, env: &Env, config: &Config) -> (Consensus, Driver, Vec<Link>) {
        let Self { file, contents, catalog } = self;
        let Base { nameserver_id: id, cluster, voters: members, .. } = contents.base.clone();
        let (links, senders) = (config.peers.iter().filter(|peer| peer.id != id))
            .map(|peer| {
                let (link, sender) = Link::new(env.clone(), peer.id, peer.address.clone());
                (link, (peer.id, sender))
            })
            .unzip();
        let (sender, inputs) = mpsc::channel(MAX_QUEUED_INPUTS);
        let testimony = watch::Sender::new(Testimony::default());
        let driver = Driver {
            env: env.clone(),
            node: driver::new_node(contents).expect("the ids have been checked"),
            file: Arc::new(Mutex::new(file)),
            status: watch::Sender::new(Status {
                cluster_id: catalog.cluster_id(),
                members,
                ..Status::default()
            }),
            registry: Arc::new(Registry::new(catalog)),
            links: senders,
            inputs,
            waiters: Waiters::new(env.random_u64()),
            snapshot_entries: config.snapshot_entries,
            election_ticks: 0,
            heard: BTreeMap::new(),
            testimony: testimony.subscribe(),
        };
        let (queued_bytes, status) =
            (Semaphore::new(MAX_QUEUED_BYTES).into(), driver.status.subscribe());
        (Consensus { id, cluster, inputs: sender, queued_bytes, status, testimony }, driver, links)
    }
}

impl Consensus {
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Whether a change could be committed now, as far as can be told without trying.
    pub fn has_quorum(&self) -> bool {
        self.status.borrow().in_touch_at.is_some_and(|at| at.elapsed() < driver::TOUCH_LIMIT)
    }

    pub fn no_quorum(&self) -> Refusal {
        unavailable(self.trouble())
    }

    /// Sets what this nameserver tells the leader about the brokers.
    pub fn testify(&self, testimony: Testimony) {
        self.testimony.send_replace(testimony);
    }

    /// A hint that `peer` has stopped, which spares the wait for its silence if it was the leader.
    pub fn peer_left(&self, peer: u64) {
        let _ = self.inputs.try_send(Input::PeerLeft(peer));
    }

    pub fn is_lone(&self) -> bool {
        self.status().members.len() == 1
    }

    /// Waits until all that was committed before this call has been applied here, and the cluster
    /// has been founded. That takes a quorum.
    pub async fn catch_up(&self, deadline: Instant) -> Result<(), Refusal> {
        let (waiter, caught_up) = oneshot::channel();
        self.submit(Input::CatchUp(waiter), deadline).await?;
        match timeout_at(deadline, caught_up).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(self.no_quorum()),
        }
    }

    /// Catches up if that can be done at once, and says whether it was.
    pub async fn refresh(&self) -> bool {
        self.status().leader.is_some()
            && self.catch_up(Instant::now() + REFRESH_LIMIT).await.is_ok()
    }

    /// Proposes a command, in `term` or not at all if that is given, and waits for its fate.
    pub async fn propose(
        &self,
        command: &Command,
        term: Option<u64>,
        deadline: Instant,
    ) -> Result<Fate, Refusal> {
        let (waiter, fate) = oneshot::channel();
        self.submit(Input::Propose { command: command.encode_to_vec(), term, waiter }, deadline)
            .await?;
        timeout_at(deadline, fate).await.ok().and_then(Result::ok).ok_or_else(|| {
            let reason =
                format!("the change was proposed and may yet take effect, but {}", self.trouble());
            Refusal::new(RefusalCode::OutcomeUnknown, reason)
        })
    }

    /// Takes a peer's message, and returns the peer's id if it is a member. A refusal means that
    /// the connection should end.
    pub async fn receive(
        &self,
        header: &RaftMessage,
        attachment: Bytes,
    ) -> Result<Option<u64>, Refusal> {
        self.check_sender(header)?;
        let bytes = attachment.len().min(MAX_QUEUED_BYTES) as u32;
        let memory =
            self.queued_bytes.clone().acquire_many_owned(bytes).await.expect("never closed");
        let message = link::unpack(header, attachment)?;
        if message.to != self.id {
            let (id, to) = (self.id, message.to);
            return Err(conflict(format_args!("this is nameserver {id}, not {to}; check --peers")));
        }
        let member = Some(message.from).filter(|id| self.status.borrow().members.contains(id));
        let sent = self.inputs.send(Input::Peer(message.into(), memory)).await;
        sent.map(|()| member).map_err(|_| self.no_quorum())
    }

    /// Refuses those who are configured for another cluster.
    pub fn check_cluster_name(&self, name: &str) -> Result<(), Refusal> {
        check_name(NameKind::Cluster, name)?;
        if name == self.cluster {
            return Ok(());
        }
        Err(conflict(format_args!(
            "this nameserver belongs to cluster {:?}, not {name:?}; check --cluster and the address",
            self.cluster
        )))
    }

    fn check_sender(&self, header: &RaftMessage) -> Result<(), Refusal> {
        self.check_cluster_name(&header.cluster)?;
        let Status { cluster_id, members, .. } = self.status();
        match (cluster_id, header.cluster_id) {
            (0, _) | (_, 0) if header.members != members => Err(conflict(format_args!(
                "this nameserver's --peers has the ids {members:?}; give every nameserver the same ones"
            ))),
            (ours @ 1.., theirs @ 1..) if ours != theirs => Err(conflict(format_args!(
                "this nameserver keeps the cluster with id {ours:016x}, not {theirs:016x}; one of \
                 the two has the data folder of another cluster"
            ))),
            _ => Ok(()),
        }
    }

    async fn submit(&self, input: Input, deadline: Instant) -> Result<(), Refusal> {
        match timeout_at(deadline, self.inputs.send(input)).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(self.no_quorum()),
        }
    }

    /// Why the driver has not answered.
    fn trouble(&self) -> String {
        match self.status().members.len() {
            _ if self.inputs.is_closed() => "the nameserver is stopping".into(),
            1 => "the nameserver's disk has not answered in time".into(),
            count => format!(
                "nameserver {} has no quorum: {} of the {count} nameservers must be running and \
                 reach each other",
                self.id,
                count / 2 + 1
            ),
        }
    }
}
