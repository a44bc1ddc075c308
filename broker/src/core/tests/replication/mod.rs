//! Several cores as one set. The test is the network, and says what the nameservers decide.

mod failover;
mod in_sync;
mod random;
mod statuses;

use apogeemq_protocol::limits::MessageLimits;

use super::*;

const STEP: Duration = Duration::from_millis(50);

struct Set {
    nodes: Vec<Node>,
    view: View,
    /// Whether the nameservers commit proposals and say that they have a quorum.
    has_quorum: bool,
    /// Every proposal that took effect.
    accepted: Vec<ViewChange>,
    next_link: u64,
}

struct Node {
    rig: Rig,
    /// Its traffic with other brokers waits, as on a silent network.
    is_cut_off: bool,
    hears_nameservers: bool,
    is_running: bool,
    link: Option<Link>,
}

#[derive(Clone, Copy, PartialEq)]
struct Link {
    /// Also its session on the master.
    number: u64,
    epoch: Epoch,
    master: usize,
}

fn policy(flush: Flush, wait_for_slaves: bool) -> Policy {
    Policy {
        flush,
        wait_for_slaves,
        min_in_sync: 2,
        auto_failover: true,
        limits: MessageLimits::default(),
    }
}

impl Set {
    /// Broker 0 is master, and the others have come to be in sync.
    fn new(replicas: u32, policy: Policy) -> Self {
        let node = |id| {
            let rig = Rig::unregistered(
                SimulatedFileSystem::default(),
                Config { id, ..Config::new("/data") },
                0,
            );
            Node { rig, is_cut_off: false, hears_nameservers: true, is_running: true, link: None }
        };
        let members = (0..replicas).map(|id| Member {
            id,
            alive: true,
            in_sync: id == 0,
            ..Member::default()
        });
        let view = View {
            delay_levels: Vec::new(),
            revision: 1,
            epoch: Epoch(1),
            lossy_epoch: Epoch(1),
            master: Some(0),
            members: members.collect(),
            policy: Some(policy),
            drain: Drain::Off,
        };
        let mut set = Self {
            nodes: (0..replicas).map(node).collect(),
            view,
            has_quorum: true,
            accepted: Vec::new(),
            next_link: 1000,
        };
        set.pass(1000);
        assert_eq!(set.in_sync(), Vec::from_iter(0..replicas));
        set.accepted.clear();
        set
    }

    fn rig(&mut self, node: usize) -> &mut Rig {
        &mut self.nodes[node].rig
    }

    fn in_sync(&self) -> Vec<u32> {
        self.view.in_sync().map(|member| member.id).collect()
    }

    /// The bodies in a node's log, committed or not.
    fn log(&self, node: usize) -> String {
        let runs = self
            .records(node)
            .iter()
            .flat_map(|record| Found::all_in(record).collect::<Vec<_>>())
            .collect::<Vec<_>>();
        runs.iter().flat_map(|found| messages_of(found, 0)).map(|(_, _, body, _)| body).collect()
    }

    fn records(&self, node: usize) -> Vec<Record> {
        let (store, mut records) = (&self.nodes[node].rig.store, Vec::<Record>::new());
        loop {
            let more = store
                .read_log(records.last().map_or(store.start(), |last| last.tip().next), usize::MAX)
                .unwrap();
            if more.is_empty() {
                return records;
            }
            records.extend(more);
        }
    }

    /// The bodies that a cursor gets from a node's first queue.
    fn visible(&mut self, node: usize) -> String {
        let positions = vec![Position { queue: 0, offset: QueueOffset(0), epoch: None }];
        let read = Read {
            topic: TOPIC,
            positions,
            limit: Amount { messages: 1000, bytes: 1 << 20 },
            wait: Duration::ZERO,
            expired: Expired::Skip(None),
        };
        let Ok(Outcome::Messages { runs, .. }) =
            self.rig(node).ask(PRODUCER, Operation::Read(read))
        else {
            return "refused".into();
        };
        runs.iter().flat_map(|found| messages_of(found, 0)).map(|(_, _, body, _)| body).collect()
    }

    fn begin(&mut self, node: usize, operation: Operation) -> Ticket {
        let ticket = self.rig(node).begin(PRODUCER, operation);
        self.settle();
        ticket
    }

    fn send(&mut self, node: usize, body: &str) -> Ticket {
        self.begin(node, append(0, &[body]))
    }

    fn status(&mut self, node: usize, ticket: Ticket) -> Option<Status> {
        status(self.rig(node).answer(ticket)).map(|(status, _)| status)
    }

    fn send_ok(&mut self, node: usize, body: &str) {
        let ticket = self.send(node, body);
        assert_eq!(self.status(node, ticket), Some(Status::Ok));
    }

    fn refusal(&mut self, node: usize, operation: Operation) -> Cause {
        let ticket = self.begin(node, operation);
        cause(self.rig(node).answer(ticket))
    }

    fn pass(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds / STEP.as_millis() as u64 {
            for node in self.nodes.iter_mut().filter(|node| node.is_running) {
                node.rig.pass(STEP);
                if self.has_quorum && node.hears_nameservers {
                    node.rig.input(Input::Quorum);
                }
            }
            self.settle();
        }
    }

    fn change_view(&mut self, change: impl FnOnce(&mut View)) {
        change(&mut self.view);
        self.view.revision += 1;
        self.settle();
    }

    fn elect(&mut self, node: u32) {
        self.change_view(|view| (view.epoch, view.master) = (Epoch(view.epoch.0 + 1), Some(node)));
    }

    fn force(&mut self, node: u32) {
        self.view.members.iter_mut().for_each(|member| member.in_sync = member.id == node);
        self.view.lossy_epoch = Epoch(self.view.epoch.0 + 1);
        self.elect(node);
    }

    fn isolate(&mut self, node: usize, isolated: bool) {
        (self.nodes[node].is_cut_off, self.nodes[node].hears_nameservers) = (isolated, !isolated);
    }

    /// Ends a process, which closes its connections.
    fn kill(&mut self, node: usize) {
        self.nodes[node].is_running = false;
        for slave in 0..self.nodes.len() {
            if slave == node || self.nodes[slave].link.is_some_and(|link| link.master == node) {
                self.hang_up(slave);
            }
        }
    }

    /// Starts a killed process again. The nameservers note its new incarnation.
    fn restart(&mut self, node: usize, lose_power: bool) {
        let Rig { fs, config, .. } = &self.nodes[node].rig;
        let fs =
            if lose_power { fs.after_power_loss(self.view.revision, 0.0) } else { fs.after_kill() };
        let incarnation = self.view.members[node].incarnation + 1;
        (self.nodes[node].rig, self.nodes[node].is_running) =
            (Rig::unregistered(fs, config.clone(), incarnation), true);
        self.change_view(|view| {
            view.master.take_if(|master| *master as usize == node);
            let member = &mut view.members[node];
            (member.incarnation, member.alive, member.suspect) =
                (incarnation, true, member.suspect || lose_power);
        });
    }

    fn hang_up(&mut self, slave: usize) {
        if let Some(link) =
            self.nodes[slave].link.take().filter(|link| self.nodes[link.master].is_running)
        {
            self.rig(link.master)
                .input(Input::SessionEnded { session: SessionId(link.number), blameless: false });
        }
    }

    /// Delivers messages until none is left that can be.
    fn settle(&mut self) {
        while (0..self.nodes.len()).any(|node| {
            self.nodes[node].is_running && (self.with_nameservers(node) || self.with_master(node))
        }) {}
    }

    fn with_nameservers(&mut self, node: usize) -> bool {
        let (outlook, revision) = (self.nodes[node].rig.core.outlook(), self.view.revision);
        if !self.nodes[node].hears_nameservers {
            return false;
        }
        if outlook.seen_version < revision {
            let catalog = whole_catalog(revision, self.view.clone(), rules());
            self.rig(node).input(catalog);
            return true;
        }
        let Some(proposal) =
            outlook.proposal.filter(|proposal| self.has_quorum && proposal.revision == revision)
        else {
            return false;
        };
        match &proposal.change {
            ViewChange::InSync { members, vouched } => {
                self.view.members.iter_mut().for_each(|member| {
                    (member.in_sync, member.suspect) = (
                        members.contains(&member.id),
                        member.suspect && !vouched.contains(&member.id),
                    );
                })
            }
            &ViewChange::Resign { successor, leaving } => {
                (self.view.epoch, self.view.master) =
                    (Epoch(self.view.epoch.0 + 1), Some(successor));
                self.view.members[node].in_sync = !leaving;
            }
        }
        self.view.revision += 1;
        self.accepted.push(proposal.change.clone());
        true
    }

    fn with_master(&mut self, slave: usize) -> bool {
        let Duty::Follow { epoch, master } = self.nodes[slave].rig.core.outlook().duty else {
            self.hang_up(slave);
            return false;
        };
        let master = master as usize;
        if self.nodes[slave].is_cut_off
            || self.nodes[master].is_cut_off
            || !self.nodes[master].is_running
        {
            return false;
        }
        let Some(Link { number, .. }) = self.nodes[slave].link.filter(|link| link.epoch == epoch)
        else {
            self.hang_up(slave);
            // A real slave would be refused and try again until this holds.
            let core = &self.nodes[master].rig.core;
            if !matches!(core.role, Role::Master(_))
                || core.view.epoch != epoch
                || core.view.members[slave].incarnation != self.nodes[slave].rig.core.me.incarnation
            {
                return false;
            }
            self.next_link += 1;
            let link = self.next_link;
            self.nodes[slave].link = Some(Link { number: link, epoch, master });
            self.rig(slave).input(Input::FromMaster { link, epoch, event: MasterEvent::Connected });
            return true;
        };

        let jobs = &mut self.nodes[slave].rig.jobs;
        let upward = jobs
            .iter()
            .position(|effect| matches!(effect, Effect::ToMaster(..)))
            .and_then(|at| jobs.remove(at));
        if let Some(Effect::ToMaster(link, message)) = upward {
            let operation = match message {
                _ if link != number => return true,
                SlaveMessage::Follow(follow) => {
                    PeerOperation::Follow(Peer::clone(&self.nodes[slave].rig.core.me), follow)
                }
                SlaveMessage::Progress(progress) => PeerOperation::Progress(progress),
                SlaveMessage::HangUp(reason) => panic!("slave {slave} hung up: {reason}"),
            };
            self.rig(master).begin(SessionId(number), Operation::Peer(operation));
            return true;
        }
        let outputs = &mut self.nodes[master].rig.outputs;
        let Some((_, output)) =
            outputs.iter().position(|(to, _)| to.0 == number).map(|at| outputs.remove(at))
        else {
            return false;
        };
        let event = match output {
            Output::Shipment(shipment) => MasterEvent::Shipment(shipment),
            Output::Answer(_, Ok(Outcome::Diverged(at))) => MasterEvent::Diverged(at),
            Output::Answer(_, Ok(Outcome::Snapshot(snapshot))) => MasterEvent::Snapshot(snapshot),
            Output::Answer(_, Ok(_)) => return true,
            // A real slave would pause before it asks again.
            Output::Answer(_, Err(_))
                if self.nodes[master]
                    .rig
                    .jobs
                    .iter()
                    .any(|job| matches!(job, Effect::Rebuild(_))) =>
            {
                return false;
            }
            _ => {
                self.hang_up(slave);
                return true;
            }
        };
        self.rig(slave).input(Input::FromMaster { link: number, epoch, event });
        true
    }

    /// The rebuild that a node has asked for.
    fn rebuild(&mut self, node: usize) -> Option<Rebuild> {
        self.rig(node).jobs.drain(..).find_map(|effect| {
            if let Effect::Rebuild(rebuild) = effect { Some(rebuild) } else { None }
        })
    }
}
