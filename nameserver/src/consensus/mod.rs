//! The Raft group, from the side of those who use it.
//!
//! [`Consensus`] is a handle to the [`Driver`] task, which alone touches the Raft node. The group
//! uses pre-vote and check-quorum, so a nameserver that was cut off does not unseat the leader when
//! it returns, and a leader that is cut off steps down.

mod driver;
mod guard;
mod link;
mod links;
mod members;
#[cfg(test)]
mod tests;
mod waiters;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::format::{check_level, own_level};
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{Nameserver, RaftMessage, Refusal, RefusalCode, Testimony};
use bytes::Bytes;
use parking_lot::Mutex;
use raft::eraftpb::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::catalog::{Catalog, Command, check_address, check_name, conflict, unavailable};
use crate::log::{Base, Contents, LogFile};
use crate::registry::Registry;
use crate::{Config, Error};
pub use driver::Driver;
use link::Parcel;
pub use link::Reply;
use links::{ANYONE, Dialer, Links};
use members::Membership;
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

/// A data folder that has been locked and read.
pub struct Recovered {
    file: LogFile,
    contents: Contents,
    catalog: Catalog,
}

/// What a file's snapshot and committed entries add up to, unless the snapshot is malformed.
pub fn committed_catalog(contents: &Contents) -> Option<Catalog> {
    let mut catalog = Catalog::from_image(&contents.base.image)?;
    for entry in contents.split_at_commit().0 {
        if driver::valid_ticket(entry).is_some() {
            // A command that is refused now was refused when it was first applied.
            let _ = catalog.run(&Command::from_entry(&entry.data));
        }
    }
    Some(catalog)
}

/// To go on would pass over commands that the others carry out, and drop what they have stored.
fn check_understood(dir: &Path, level: u32) -> Result<(), Error> {
    check_level(level, own_level()).map_err(|cause| Error::NewerFormat { dir: dir.into(), cause })
}

impl Recovered {
    /// Blocks.
    pub fn open(env: &Env, config: &Config) -> Result<Self, Error> {
        let mut members = BTreeMap::new();
        if config.join.is_empty() {
            members.extend(config.peers.iter().map(|peer| (peer.id, peer.address.clone())));
            members.entry(config.own_id()).or_insert_with(|| config.listen.clone());
        }
        let founders: Vec<_> = members.keys().copied().collect();
        let fresh = Base {
            cluster: config.cluster.clone(),
            nameserver_id: config.own_id(),
            voters: founders.clone(),
            image: Catalog::new(members).to_image().into(),
            ..Base::default()
        };
        let (file, contents) = LogFile::open(env.fs.clone(), &config.data_dir, fresh)?;
        check_understood(&config.data_dir, Catalog::level_of(&contents.base.image))?;
        let catalog = committed_catalog(&contents).ok_or_else(|| file.bad_snapshot())?;
        check_understood(&config.data_dir, catalog.format_level())?;
        // Flags that name other founders would have those found a second cluster. Once the members
        // have changed, no list is the right one.
        if config.join.is_empty()
            && !catalog.has_changed_members()
            && catalog.founders() != founders
        {
            return Err(Error::ForeignFolder {
                dir: config.data_dir.clone(),
                owner: format!(
                    "a cluster of nameservers {:?}, not {founders:?}",
                    catalog.founders()
                ),
                advice: "check --peers, --join and --data-dir; `apogee nameserver add` and `remove` \
                         change the members",
            });
        }
        Ok(Self { file, contents, catalog })
    }

    /// The parts of the group's member at `address`. The driver and the dialer are to be run as
    /// tasks.
    pub fn into_parts(
        self,
        env: &Env,
        config: &Config,
        address: &str,
    ) -> (Consensus, Driver, Dialer) {
        let Self { file, contents, catalog } = self;
        let identity = Identity {
            id: config.own_id(),
            cluster: config.cluster.clone(),
            address: address.into(),
        };
        let (links, dialer) = Links::new(env, config);
        let (sender, inputs) = mpsc::channel(MAX_QUEUED_INPUTS);
        let (status, testimony) =
            (watch::Sender::new(Status::of(&catalog)), watch::Sender::default());
        let consensus = Consensus {
            env: env.clone(),
            identity: identity.clone(),
            registry: Arc::new(Registry::new(catalog, env.access.clone())),
            inputs: sender,
            queued_bytes: Semaphore::new(MAX_QUEUED_BYTES).into(),
            status: status.subscribe(),
            testimony,
            left_behind: OnceLock::new(),
        };
        let mut driver = Driver {
            env: env.clone(),
            node: driver::new_node(contents).expect("the ids have been checked"),
            file: Arc::new(Mutex::new(file)),
            status,
            registry: consensus.registry.clone(),
            links,
            membership: Membership::default(),
            identity,
            inputs,
            waiters: Waiters::new(env.random_u64()),
            data_dir: config.data_dir.clone(),
            snapshot_entries: config.snapshot_entries,
            election_ticks: 0,
            heard: BTreeMap::new(),
            testimony: consensus.testimony.subscribe(),
        };
        driver.follow_members();
        (consensus, driver, dialer)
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

    /// Takes a peer's message, and returns the peer's id if it is a member. A refusal means that
    /// the connection should end.
    pub async fn receive(
        &self,
        header: &RaftMessage,
        attachment: Bytes,
    ) -> Result<Option<u64>, Refusal> {
        self.check_cluster(header)?;
        self.check_format(header)?;
        let bytes = attachment.len().min(MAX_QUEUED_BYTES) as u32;
        let memory =
            self.queued_bytes.clone().acquire_many_owned(bytes).await.expect("never closed");
        let message = link::unpack(header, attachment)?;
        let (id, from, to) = (self.identity.id, message.from, message.to);
        self.check_recovery(header, from)?;
        if self.registry.lock().catalog.has_removed(from) {
            return Err(link::dismissal(from));
        }
        self.check_founders(header)?;
        if ![id, ANYONE].contains(&to) {
            return Err(conflict(format_args!(
                "this is nameserver {id}, not {to}; check --id and the address"
            )));
        }
        let member = Some(from).filter(|from| self.status.borrow().members.contains(from));
        // A stranger that knows the cluster may have joined it while this nameserver was away.
        if link::is_knock(&message) || to != id || member.is_none() && header.cluster_id == 0 {
            return Ok(None);
        }
        check_address(&header.address)?;
        let (message, address) = (message.into(), header.address.clone());
        let sent = self.inputs.send(Input::Peer { message, address, _memory: memory }).await;
        sent.map(|()| member).map_err(|_| self.no_quorum())
    }

    /// Refuses those who are configured for another cluster.
    pub fn check_cluster_name(&self, name: &str) -> Result<(), Refusal> {
        check_name(NameKind::Cluster, name)?;
        if name == self.identity.cluster {
            return Ok(());
        }
        Err(conflict(format_args!(
            "this nameserver belongs to cluster {:?}, not {name:?}; check --cluster and the address",
            self.identity.cluster
        )))
    }

    /// Until both sides know the cluster, they must agree on who founds it. One that joins has no
    /// part in that.
    fn check_founders(&self, header: &RaftMessage) -> Result<(), Refusal> {
        let Status { cluster_id, founders, .. } = &*self.status.borrow();
        let agree = match (*cluster_id, header.cluster_id) {
            (1.., 1..) => true,
            (0, 1..) if founders.is_empty() => true,
            _ => header.members.is_empty() || header.members == *founders,
        };
        agree.then_some(()).ok_or_else(|| {
            conflict(format_args!(
                "this nameserver's --peers has the ids {founders:?}; give every founder the same \
                 ones, and a later nameserver --join"
            ))
        })
    }

    /// A recovery starts a new Raft log, whose terms and indexes mean nothing in the old one.
    fn check_recovery(&self, header: &RaftMessage, from: u64) -> Result<(), Refusal> {
        let Status { cluster_id, recovered_at, .. } = *self.status.borrow();
        match header.recovered_at.cmp(&recovered_at) {
            _ if cluster_id == 0 || header.cluster_id == 0 => Ok(()),
            Ordering::Equal => Ok(()),
            Ordering::Less => Err(link::dismissal(from)),
            Ordering::Greater => Err(conflict(
                "this nameserver's data folder is from before the catalog was recovered; start it \
                 with an empty one and --join",
            )),
        }
    }

    fn check_format(&self, header: &RaftMessage) -> Result<(), Refusal> {
        check_level(header.format_level, own_level()).map_err(|newer| {
            conflict(self.left_behind.get_or_init(|| {
                let reason = format!(
                    "nameserver {} cannot follow: the cluster is at {newer}",
                    self.identity.id
                );
                tracing::error!("{reason}");
                reason
            }))
        })
    }

    fn check_cluster(&self, header: &RaftMessage) -> Result<(), Refusal> {
        self.check_cluster_name(&header.cluster)?;
        match (self.status.borrow().cluster_id, header.cluster_id) {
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
