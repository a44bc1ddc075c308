//! The task that owns the Raft node and its file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::wire::{RaftMessage, Testimony};
use parking_lot::Mutex;
use prost::Message as _;
use raft::eraftpb::{self, Message, MessageType};
use raft::{RawNode, Ready, SnapshotStatus, StateRole, Storage};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info};

use super::link::{MAX_APPEND_BYTES, Parcel};
use super::links::Links;
use super::members::Membership;
use super::startup::check_understood;
use super::waiters::{Fate, Ticket, Waiters};
use super::{Identity, Input, Status, guard};
use crate::Error;
use crate::catalog::{Action, Catalog, Command, Found};
use crate::log::{Base, Contents, Entry, LogFile, Record};
use crate::registry::Registry;

const TICK: Duration = Duration::from_millis(50);
const HEARTBEAT_TICKS: usize = 2;
/// A follower campaigns after one to two times this.
const ELECTION_TICKS: usize = 14;
/// How long a peer counts as reachable after it was heard: the shortest election time-out.
pub const TOUCH_LIMIT: Duration = TICK.saturating_mul(ELECTION_TICKS as u32);
/// How many inputs may share one sync.
const INPUTS_PER_TURN: usize = 256;

pub struct Driver {
    pub env: Env,
    pub node: RawNode<Contents>,
    /// Shared only with the blocking job of the moment.
    pub file: Arc<Mutex<LogFile>>,
    pub registry: Arc<Registry>,
    pub links: Links,
    pub membership: Membership,
    /// What this nameserver tells its peers about itself.
    pub identity: Identity,
    pub inputs: mpsc::Receiver<Input>,
    pub status: watch::Sender<Status>,
    pub waiters: Waiters,
    pub data_dir: PathBuf,
    pub snapshot_entries: u64,
    pub election_ticks: usize,
    /// When each peer last sent something.
    pub heard: BTreeMap<u64, Instant>,
    pub testimony: watch::Receiver<Testimony>,
}

/// A node that has applied all that `contents` knows to be committed.
pub fn new_node(contents: Contents) -> raft::Result<RawNode<Contents>> {
    let config = raft::Config {
        id: contents.base.nameserver_id,
        applied: contents.hard_state.commit,
        heartbeat_tick: HEARTBEAT_TICKS,
        election_tick: ELECTION_TICKS,
        pre_vote: true,
        check_quorum: true,
        max_size_per_msg: MAX_APPEND_BYTES as u64,
        max_inflight_msgs: 64,
        max_uncommitted_size: 64 << 20,
        ..raft::Config::default()
    };
    RawNode::new(&config, contents, &slog::Logger::root(slog::Discard, slog::o!()))
}

/// The ticket of an entry that is to take effect.
pub fn valid_ticket(entry: &Entry) -> Option<Ticket> {
    Ticket::parse(&entry.context).filter(|ticket| ticket.term == entry.term)
}

impl Driver {
    /// Runs until `stop`, which never interrupts a write, or until the disk fails.
    pub async fn run(mut self, stop: CancellationToken) -> Result<(), Error> {
        if self.voters() == [self.node.raft.id] {
            self.node.campaign().expect("a lone node may always campaign");
        }
        let (mut ticks, mut inputs) = (interval(TICK), Vec::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.work_off().await?;
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                _ = ticks.tick() => {
                    self.tick();
                    self.knock_if_outside()?;
                }
                1.. = self.inputs.recv_many(&mut inputs, INPUTS_PER_TURN) => {
                    let new_reader = inputs.iter().any(|input| matches!(input, Input::CatchUp(_)));
                    inputs.drain(..).for_each(|input| self.take(input));
                    if new_reader {
                        self.ask_leader();
                    }
                }
            }
        }
    }

    /// Does all that Raft has for the disk, the peers and the catalog.
    pub(super) async fn work_off(&mut self) -> Result<(), Error> {
        while self.node.has_ready() {
            self.handle_ready().await?;
        }
        self.publish();
        self.compact().await
    }

    pub(super) fn tick(&mut self) {
        // `raft` draws its own timeout from a global generator, which no seed would replay.
        if self.node.raft.election_elapsed == 0 || self.election_ticks == 0 {
            self.election_ticks = ELECTION_TICKS + self.env.random_u64() as usize % ELECTION_TICKS;
        }
        self.node.raft.set_randomized_election_timeout(self.election_ticks);
        self.node.tick();
        self.waiters.prune();
        self.heard.retain(|_, at| at.elapsed() < TOUCH_LIMIT);
        // The last question may have been lost, or have found no leader.
        if self.waiters.has_readers_asking() {
            self.ask_leader();
        }
    }

    /// Campaigns soon, and lets others win a vote here. The followers take turns, to avoid a split
    /// vote. If the leader lives after all, its next message undoes this, and a follower that still
    /// hears it grants no pre-vote.
    pub(super) fn doubt_leader(&mut self) {
        let (members, raft) = (self.voters(), &mut self.node.raft);
        let turn = members.iter().filter(|&&id| id != raft.leader_id && id < raft.id).count();
        raft.election_elapsed = ELECTION_TICKS;
        self.election_ticks = (ELECTION_TICKS + 2 + 3 * turn).min(2 * ELECTION_TICKS - 1);
    }

    fn in_touch_at(&self) -> Option<Instant> {
        let (raft, members) = (&self.node.raft, self.voters());
        if raft.state != StateRole::Leader {
            return self.heard.get(&raft.leader_id).copied();
        }
        let heard =
            |id| if id == raft.id { Some(Instant::now()) } else { self.heard.get(&id).copied() };
        let mut times: Vec<_> = members.iter().copied().map(heard).collect();
        times.sort_unstable();
        times.into_iter().nth_back(members.len() / 2).flatten()
    }

    fn ask_leader(&mut self) {
        self.node.read_index(self.waiters.ticket(self.node.raft.term).to_bytes());
    }

    pub(super) fn take(&mut self, input: Input) {
        match input {
            Input::Peer { message, address, _memory } => {
                let (kind, from) = (message.msg_type, message.from);
                self.links.direct(from, &address);
                match guard::step(&mut self.node, *message) {
                    Ok(()) => drop(self.heard.insert(from, Instant::now())),
                    Err(problem) => debug!("dropped a {kind:?} from nameserver {from}: {problem}"),
                }
            }
            Input::PeerLeft(peer) => {
                self.heard.remove(&peer);
                if peer == self.node.raft.leader_id && peer != self.node.raft.id {
                    self.doubt_leader();
                }
            }
            Input::CatchUp(waiter) => self.waiters.add_reader(waiter),
            Input::Propose { command, term, waiter } => {
                let current = term.is_none_or(|term| term == self.node.raft.term);
                match current.then(|| self.propose(&command)).flatten() {
                    Some(ticket) => self.waiters.add_proposal(ticket, waiter),
                    None => drop(waiter.send(Fate::Lost)),
                }
            }
        }
    }

    fn propose(&mut self, command: &Command) -> Option<Ticket> {
        let (ticket, data) = (self.waiters.ticket(self.node.raft.term), command.encode_to_vec());
        let proposed = if matches!(command.action, Some(Action::ChangeMembers(_))) {
            self.node.propose_conf_change(ticket.to_bytes(), Entry::conf_change(data.into()))
        } else {
            self.node.propose(ticket.to_bytes(), data)
        };
        proposed.ok().map(|()| ticket)
    }

    async fn handle_ready(&mut self) -> Result<(), Error> {
        let mut ready = self.node.ready();
        self.send(ready.take_messages());
        if let Some(record) = self.record_of(&ready) {
            let image = record.base.as_ref().map(|base| base.image.clone());
            self.write(record).await?;
            if let Some(image) = image {
                let catalog = Catalog::from_image(&image).expect("the guard has checked it");
                info!(catalog_version = catalog.version(), "installed a snapshot from the leader");
                self.registry.replace(catalog);
                self.waiters.forget_proposals();
                self.follow_members();
            }
        }
        for answer in ready.take_read_states() {
            if let Some(ticket) = Ticket::parse(&answer.request_ctx) {
                self.waiters.leader_answered(ticket, answer.index);
            }
        }
        self.apply(ready.take_committed_entries())?;
        let persisted_messages = ready.take_persisted_messages();

        let mut rest = self.node.advance_append(ready);
        self.send(persisted_messages);
        self.send(rest.take_messages());
        // Raft does not need the commit index on disk. A restart without a quorum does.
        if rest.commit_index().is_some() {
            self.write(self.record(None, Vec::new())).await?;
        }
        self.apply(rest.take_committed_entries())?;
        self.node.advance_apply();
        self.publish();
        Ok(())
    }

    fn record_of(&self, ready: &Ready) -> Option<Record> {
        let (snapshot, metadata) = (ready.snapshot(), ready.snapshot().get_metadata());
        let base = (!snapshot.is_empty()).then(|| Base {
            index: metadata.index,
            term: metadata.term,
            voters: metadata.get_conf_state().voters.clone(),
            image: snapshot.data.clone(),
            ..self.node.store().base.clone()
        });
        let changed = base.is_some() || !ready.entries().is_empty() || ready.hs().is_some();
        changed.then(|| self.record(base, ready.entries().iter().map(Entry::from).collect()))
    }

    fn record(&self, base: Option<Base>, entries: Vec<Entry>) -> Record {
        let eraftpb::HardState { term, vote, commit, .. } = self.node.raft.hard_state();
        Record { base, entries, term, vote, commit }
    }

    async fn write(&mut self, record: Record) -> Result<(), Error> {
        let file = self.file.clone();
        let record = self.env.blocking(move || file.lock().write(&record).map(|()| record)).await?;
        self.node.mut_store().add(record).expect("Raft's records follow from each other");
        Ok(())
    }

    fn apply(&mut self, entries: Vec<eraftpb::Entry>) -> Result<(), Error> {
        for entry in entries.iter().map(Entry::from) {
            self.waiters.term_reached(entry.term);
            if let Some(ticket) = valid_ticket(&entry) {
                self.waiters.settle(ticket, Fate::Applied(self.registry.apply(&entry.data)));
                self.follow_members();
                let level = self.registry.lock().catalog.format_level();
                check_understood(&self.data_dir, level)?;
            }
        }
        Ok(())
    }

    /// Replaces the committed entries with a snapshot once there are enough of them, or the members
    /// have changed: a new member ignores a snapshot that does not list it.
    async fn compact(&mut self) -> Result<(), Error> {
        let contents = self.node.store();
        let (committed, rest) = contents.split_at_commit();
        let voters = self.voters();
        if (committed.len() as u64) < self.snapshot_entries.max(1) && voters == contents.base.voters
        {
            return Ok(());
        }
        let index = contents.hard_state.commit;
        assert_eq!(index, self.node.raft.raft_log.applied, "what is committed has been applied");
        let term = contents.term(index).expect("a committed entry is in the log");
        let image = self.registry.lock().catalog.to_image().into();
        let base = Base { index, term, voters, image, ..contents.base.clone() };
        self.write(self.record(Some(base), rest.to_vec())).await
    }

    pub(super) fn send(&mut self, messages: Vec<Message>) {
        for message in messages {
            let (to, is_snapshot) = (message.to, message.msg_type == MessageType::MsgSnapshot);
            let testifies = matches!(
                message.msg_type,
                MessageType::MsgHeartbeatResponse | MessageType::MsgRequestVoteResponse
            );
            let header = RaftMessage {
                testimony: testifies.then(|| self.testimony.borrow().clone()),
                ..self.identity.header(&self.status.borrow())
            };
            let parcel = Parcel::pack(header, message);
            let queued = self.links.send(to, parcel);
            // The link keeps order, so if the snapshot is lost after all, the append that follows
            // is rejected and Raft sends another.
            if is_snapshot {
                let status = if queued { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
                self.node.report_snapshot(to, status);
            }
        }
    }

    fn publish(&mut self) {
        let raft = &self.node.raft;
        let leads = raft.state == StateRole::Leader && raft.apply_to_current_term();
        let (elections, led_term) = match &*self.status.borrow() {
            old if raft.leader_id != raft::INVALID_ID && raft.term > old.led_term => {
                (old.elections + 1, raft.term)
            }
            old => (old.elections, old.led_term),
        };
        let new = Status {
            term: raft.term,
            elections,
            led_term,
            has_caught_up: raft.apply_to_current_term(),
            leader: Some(raft.leader_id).filter(|&id| id != raft::INVALID_ID),
            leading: leads.then_some(raft.term),
            in_touch_at: self.in_touch_at(),
            ..Status::of(&self.registry.lock().catalog)
        };
        let old = self.status.send_replace(new.clone());
        match new.leader {
            _ if new.leader == old.leader || new.members == [raft.id] => {}
            Some(leader) => info!(term = raft.term, "nameserver {leader} leads"),
            None => info!(term = raft.term, "no nameserver is known to lead"),
        }
        if new.cluster_id != 0 {
            self.waiters.release_readers(raft.raft_log.applied);
        } else if leads && new.leading != old.leading {
            let nameservers = self.registry.lock().catalog.nameservers().collect();
            let cluster_id = self.env.random_u64().max(1);
            let found = Found {
                cluster_id,
                nameservers,
                format_level: apogeemq_protocol::format::own_level(),
            };
            let command = Command { action: Some(Action::Found(found)), ..Command::default() };
            self.propose(&command);
        }
    }
}
