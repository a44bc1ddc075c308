//! The Raft group, from the side of those who use it.
//!
//! [`Consensus`] is a handle to the [`Driver`] task, which alone touches the Raft node. The group
//! uses pre-vote and check-quorum, so a nameserver that was cut off does not unseat the leader when
//! it returns, and a leader that is cut off steps down.

mod admission;
mod driver;
mod guard;
mod link;
mod links;
mod members;
mod startup;
#[cfg(test)]
mod tests;
mod waiters;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::wire::{Nameserver, RaftMessage, Refusal, RefusalCode, Testimony};
use raft::eraftpb::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::catalog::{Catalog, Command, unavailable};
use crate::registry::Registry;
pub use driver::Driver;
use link::Parcel;
pub use link::Reply;
pub use startup::{Recovered, committed_catalog};
pub use waiters::Fate;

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
    pub term: u64,
    /// In how many terms it has known a leader since it started, and the last of those.
    pub elections: u64,
    led_term: u64,
    /// Whether it has applied an entry of the current term, and so all that came before.
    pub has_caught_up: bool,
    /// Zero until the cluster is founded.
    pub cluster_id: u64,
    /// The version with which the catalog was last recovered, or zero.
    recovered_at: u64,
    format_level: u32,
    /// The ids of the nameservers, rising.
    pub members: Vec<u64>,
    /// Those that the cluster started with.
    founders: Vec<u64>,
    /// When the leader was last heard or, if this nameserver leads, a majority.
    pub in_touch_at: Option<Instant>,
}

impl Status {
    fn of(catalog: &Catalog) -> Self {
        let (members, founders) = (catalog.nameserver_ids(), catalog.founders().into());
        Self {
            cluster_id: catalog.cluster_id(),
            recovered_at: catalog.recovered_at(),
            format_level: catalog.format_level(),
            members,
            founders,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Identity {
    id: u64,
    cluster: String,
    address: String,
}

impl Identity {
    fn header(&self, status: &Status) -> RaftMessage {
        RaftMessage {
            cluster: self.cluster.clone(),
            cluster_id: status.cluster_id,
            recovered_at: status.recovered_at,
            format_level: status.format_level,
            members: status.founders.clone(),
            address: self.address.clone(),
            ..RaftMessage::default()
        }
    }
}

pub enum Input {
    Peer {
        message: Box<Message>,
        address: String,
        _memory: OwnedSemaphorePermit,
    },
    /// The connection on which this peer was sending has closed.
    PeerLeft(u64),
    CatchUp(oneshot::Sender<()>),
    Propose {
        command: Box<Command>,
        term: Option<u64>,
        waiter: oneshot::Sender<Fate>,
    },
}

#[derive(Debug)]
pub struct Consensus {
    env: Env,
    identity: Identity,
    registry: Arc<Registry>,
    inputs: mpsc::Sender<Input>,
    queued_bytes: Arc<Semaphore>,
    status: watch::Receiver<Status>,
    testimony: watch::Sender<Testimony>,
    /// Set once a peer has said that the cluster was upgraded past this release.
    left_behind: OnceLock<String>,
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
        self.status.borrow().members == [self.identity.id]
    }

    /// Whether it is waiting to be added, and so knows nothing yet.
    pub fn is_joining(&self) -> bool {
        self.status.borrow().members.is_empty()
    }

    /// Finds out whether `peer` is running, and would take this cluster's messages.
    pub async fn call_on(&self, peer: &Nameserver) -> Reply {
        if peer.id == self.identity.id {
            return Reply::Welcome;
        }
        let knock = link::knock(self.identity.id, peer.id);
        let parcel = Parcel::pack(self.identity.header(&self.status()), knock);
        link::call(&self.env, &peer.address, parcel).await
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
        self.submit(Input::Propose { command: command.clone().into(), term, waiter }, deadline)
            .await?;
        timeout_at(deadline, fate).await.ok().and_then(Result::ok).ok_or_else(|| {
            let reason =
                format!("the change was proposed and may yet take effect, but {}", self.trouble());
            Refusal::new(RefusalCode::OutcomeUnknown, reason)
        })
    }

    async fn submit(&self, input: Input, deadline: Instant) -> Result<(), Refusal> {
        match timeout_at(deadline, self.inputs.send(input)).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(self.no_quorum()),
        }
    }

    /// Why the driver has not answered.
    fn trouble(&self) -> String {
        let (Identity { id, address, .. }, members) = (&self.identity, self.status().members);
        if let Some(reason) = self.left_behind.get() {
            return reason.clone();
        }
        match members.len() {
            _ if self.inputs.is_closed() => "the nameserver is stopping".into(),
            0 => format!("nameserver {id} is waiting for `apogee nameserver add {id} {address}`"),
            _ if !members.contains(id) => format!("nameserver {id} has been removed"),
            1 => "the nameserver's disk has not answered in time".into(),
            count => format!(
                "nameserver {id} has no quorum: {} of the {count} nameservers must be running and \
                 reach each other",
                count / 2 + 1
            ),
        }
    }
}
