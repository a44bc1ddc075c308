//! The answers to one connection's requests.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Caller;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::remoting::standard::Standard;
use apogeemq_protocol::wire::request::Kind as Ask;
use apogeemq_protocol::wire::response::Kind as Answer;
use apogeemq_protocol::wire::{
    CatalogImage, Cluster, Done, GetRoute, Heartbeat, LogPosition, Pulse, RaftMessage, Refusal,
    RefusalCode, Register, Request, Route, Subscribe, Subscribed,
};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::audit::AuditEntry;
use super::{QUORUM_WAIT, Service, rights};
use crate::catalog::{
    Action, Catalog, Motion, Petition, Process, check_name, unavailable, unknown_topic,
};
use crate::registry::State;
use crate::watchers::WatcherId;

/// How long a request waits for the catalog version that it relies on.
const VERSION_WAIT: Duration = Duration::from_secs(3);
const DONE: Answer = Answer::Done(Done {});

/// What a nameserver knows about one connection.
#[derive(Debug)]
pub struct Session<'a> {
    service: &'a Service,
    caller: &'a Caller,
    watcher: WatcherId,
    wake: Arc<Notify>,
    party: Mutex<Party>,
    /// The revision of the master's motion that is on its way through Raft.
    deciding: Mutex<Option<u64>>,
    /// Held while a master's reports of usage are on their way through Raft.
    reporting: tokio::sync::Mutex<()>,
}

#[derive(Clone, Debug, PartialEq)]
enum Party {
    Anonymous,
    Broker(Process),
    Nameserver(u64),
    Gone,
}

impl<'a> Session<'a> {
    pub fn new(service: &'a Service, caller: &'a Caller) -> Self {
        let wake = Arc::<Notify>::default();
        let watcher = service.registry.lock().watchers.add(wake.clone());
        Self {
            service,
            caller,
            watcher,
            wake,
            party: Mutex::new(Party::Anonymous),
            deciding: Mutex::default(),
            reporting: Default::default(),
        }
    }

    /// Whether the requests behind this one have to wait for its answer.
    pub fn holds_up_others(&self, request: &Request) -> bool {
        matches!(request.kind, Some(Ask::Register(_) | Ask::GetCatalogImage(_)))
            || request.catalog_version > self.service.registry.version()
    }

    pub async fn answer(&self, request: Request) -> Answer {
        let change = request.kind.as_ref().and_then(rights::describe);
        let entry = change.map(|change| AuditEntry::open(self.caller.principal(), change));
        let answer = self.try_answer(request).await;
        entry.into_iter().for_each(|entry| entry.close(answer.as_ref().err()));
        answer.unwrap_or_else(Answer::Refusal)
    }

    /// Takes another nameserver's message. A refusal means that the connection should end.
    pub async fn hear_peer(&self, header: RaftMessage, attachment: Bytes) -> Result<(), Refusal> {
        rights::authorize(&self.caller.principal(), &Ask::RaftMessage(RaftMessage::default()))?;
        let Some(peer) = self.service.consensus.receive(&header, attachment).await? else {
            return Ok(());
        };
        if *self.party.lock() != Party::Nameserver(peer) {
            self.become_party(Party::Nameserver(peer));
        }
        if let Some(testimony) = header.testimony {
            self.service.liveness.lock().told(peer, testimony, Instant::now());
        }
        Ok(())
    }

    pub fn next_push(&self) -> Option<Answer> {
        let State { catalog, watchers } = &mut *self.service.registry.lock();
        watchers.next_push(self.watcher, catalog)
    }

    /// Waits until [`Self::next_push`] may have something new.
    pub async fn push_due(&self) {
        self.wake.notified().await;
    }

    /// No more requests will come.
    pub fn hang_up(&self) {
        self.become_party(Party::Gone);
    }

    async fn try_answer(&self, request: Request) -> Result<Answer, Refusal> {
        let Service { registry, .. } = self.service;
        timeout(VERSION_WAIT, registry.reach(request.catalog_version)).await.map_err(|_| {
            unavailable(format_args!(
                "the request needs catalog version {} but this nameserver has {}",
                request.catalog_version,
                registry.version()
            ))
        })?;
        let principal = self.caller.principal();
        request.kind.iter().try_for_each(|kind| rights::authorize(&principal, kind))?;
        let change = async |action| self.service.change(action).await.map(|()| DONE);
        match request.kind {
            Some(Ask::Ping(_)) => Ok(DONE),
            Some(Ask::GetRoute(request)) => self.get_route(request).await.map(Answer::Route),
            Some(Ask::CreateTopic(mut request)) => {
                // Repeats would only swell the log.
                request.sets.sort();
                request.sets.dedup();
                self.shape_topic(request.name.clone(), Action::CreateTopic(request)).await
            }
            Some(Ask::GrowTopic(mut request)) => {
                request.add_sets.sort();
                request.add_sets.dedup();
                self.shape_topic(request.name.clone(), Action::GrowTopic(request)).await
            }
            Some(Ask::UpdateTopic(request)) => {
                self.shape_topic(request.name.clone(), Action::UpdateTopic(request)).await
            }
            Some(Ask::Bind(request)) => {
                self.shape_topic(request.topic.clone(), Action::Bind(request)).await
            }
            Some(Ask::Unbind(request)) => {
                self.shape_topic(request.topic.clone(), Action::Unbind(request)).await
            }
            Some(Ask::CreateUnnamedGroup(request)) => {
                self.service.create_unnamed_group(request).await.map(Answer::Groups)
            }
            Some(Ask::ReportUsage(request)) => {
                // Repeats are refused at once, so that they never fill the room that heartbeats need.
                let busy = |_| unavailable("earlier reports are under way");
                let _turn = self.reporting.try_lock().map_err(busy)?;
                self.service.note_usage(self.broker()?, request).await.map(|()| DONE)
            }
            Some(Ask::UseTopic(request)) => {
                let is_set =
                    |name: &str| registry.lock().catalog.sets().any(|set| set.name == name);
                let name = request.name.clone();
                let action = match Standard::of(&name, self.service.cluster_name(), is_set) {
                    Some(standard) if standard.takes_messages() => {
                        Action::UseStandardTopic(request.name)
                    }
                    _ => Action::UseTopicUpTo(request),
                };
                self.shape_topic(name, action).await
            }
            Some(Ask::PutShare(request)) => {
                self.shape_topic(request.topic.clone(), Action::PutShare(request)).await
            }
            Some(Ask::WithdrawShare(request)) => change(Action::WithdrawShare(request)).await,
            Some(Ask::WithdrawGroup(request)) => change(Action::WithdrawGroup(request)).await,
            Some(Ask::UpdateSet(request)) => change(Action::UpdateSet(request)).await,
            Some(Ask::DeleteTopic(request)) => change(Action::DeleteTopic(request.name)).await,
            Some(Ask::ListTopics(page)) => {
                Ok(Answer::Topics(self.service.read(|c| c.topics_after(&page.after)).await?))
            }
            Some(Ask::Subscribe(request)) => self.subscribe(request).await.map(Answer::Subscribed),
            Some(Ask::CreateGroup(request)) => change(Action::CreateGroup(request)).await,
            Some(Ask::UpdateGroup(request)) => change(Action::UpdateGroup(request)).await,
            Some(Ask::DeleteGroup(request)) => change(Action::DeleteGroup(request.name)).await,
            Some(Ask::SetFilter(request)) => change(Action::SetFilter(request)).await,
            Some(Ask::PauseGroup(request)) => change(Action::PauseGroup(request)).await,
            Some(Ask::ListGroups(page)) => {
                Ok(Answer::Groups(self.service.read(|c| c.groups_after(&page.after)).await?))
            }
            Some(Ask::GetGroupTopics(request)) => {
                let look = |catalog: &Catalog| catalog.subscribed_topics(&request);
                let topics = match request.local && !self.service.consensus.is_joining() {
                    true => look(&registry.lock().catalog),
                    false => self.service.read(look).await?,
                };
                topics.map(Answer::GroupTopics)
            }
            Some(Ask::GetCluster(_)) => {
                Ok(Answer::Cluster(self.service.read(|c| self.cluster(c)).await?))
            }
            Some(Ask::GetCatalogImage(_)) => self.image().await.map(Answer::CatalogImage),
            Some(Ask::UpgradeCluster(to)) => change(Action::Upgrade(to.format_level)).await,
            Some(Ask::DrainSet(request)) => change(Action::DrainSet(request)).await,
            Some(Ask::RemoveSet(request)) => change(Action::RemoveSet(request)).await,
            Some(Ask::RemoveBroker(request)) => change(Action::RemoveBroker(request)).await,
            Some(Ask::Register(request)) => self.register(request).await,
            Some(Ask::ElectMaster(request)) => change(Action::ElectMaster(request)).await,
            Some(Ask::AddNameserver(new)) => {
                self.service.change_members(new.id, Some(new.address)).await.map(|()| DONE)
            }
            Some(Ask::RemoveNameserver(old)) => {
                self.service.change_members(old.id, None).await.map(|()| DONE)
            }
            Some(Ask::CreateUser(request)) => {
                self.service.create_user(request).await.map(|()| DONE)
            }
            Some(Ask::UpdateUser(request)) => {
                self.service.update_user(request).await.map(|()| DONE)
            }
            Some(Ask::DeleteUser(request)) => change(Action::DeleteUser(request.name)).await,
            Some(Ask::ListUsers(page)) => {
                Ok(Answer::Users(self.service.read(|c| c.users_after(&page.after)).await?))
            }
            Some(Ask::Heartbeat(heartbeat)) => self.heartbeat(heartbeat),
            Some(Ask::ChangeInSync(mut change)) => {
                for ids in [&mut change.in_sync, &mut change.vouched] {
                    ids.sort_unstable();
                    ids.dedup();
                }
                self.decide(Motion::ChangeInSync(change)).await
            }
            Some(Ask::Resign(resign)) => self.decide(Motion::Resign(resign)).await,
            Some(Ask::WatchCatalog(_)) => {
                registry.lock().watchers.watch_catalog(self.watcher);
                Ok(DONE)
            }
            Some(_) => Err(unsupported("this is a nameserver, and the request is for a broker")),
            None => Err(unsupported("the request is of a kind that this nameserver does not know")),
        }
    }

    fn cluster(&self, catalog: &Catalog) -> Cluster {
        let (liveness, now) = (self.service.liveness.lock(), Instant::now());
        Cluster {
            logs: catalog.brokers().filter_map(|(_, process)| liveness.log(process, now)).collect(),
            catalog_version: catalog.version(),
            name: self.service.config.cluster.clone(),
            answered_by: self.service.config.own_id(),
            leader: self.service.consensus.status().leader,
            nameservers: catalog.nameservers().collect(),
            sets: catalog.sets().cloned().collect(),
            format_level: catalog.format_level(),
            server_levels: catalog.server_levels().collect(),
        }
    }

    async fn image(&self) -> Result<CatalogImage, Refusal> {
        let cluster = self.service.config.cluster.clone();
        let image = |catalog: &Catalog| {
            let (catalog_version, image) = (catalog.version(), catalog.to_image());
            (catalog.cluster_id() != 0).then_some(CatalogImage { cluster, catalog_version, image })
        };
        self.service.read(image).await?.ok_or_else(|| self.service.consensus.no_quorum())
    }

    async fn shape_topic(&self, name: String, action: Action) -> Result<Answer, Refusal> {
        self.service.change(action).await?;
        let route = self.service.registry.lock().catalog.route(&name);
        route.map(Answer::Route).ok_or_else(|| unknown_topic(&name))
    }

    async fn get_route(&self, request: GetRoute) -> Result<Route, Refusal> {
        let (GetRoute { topic, create }, Service { consensus, registry, .. }) =
            (request, self.service);
        let deadline = Instant::now() + QUORUM_WAIT;
        self.check_watch(&registry.lock(), &topic)?;
        if create {
            self.service.change(Action::UseTopic(topic.clone())).await?;
        } else if !consensus.refresh().await && registry.lock().catalog.topic(&topic).is_none() {
            // An election may be all that is missing. If not, what is here is the best there is,
            // unless nothing has ever been here.
            match consensus.catch_up(deadline).await {
                Err(refusal) if consensus.status().cluster_id == 0 => return Err(refusal),
                _ => {}
            }
        }
        self.watch(&mut registry.lock(), &topic)
    }

    async fn subscribe(&self, request: Subscribe) -> Result<Subscribed, Refusal> {
        self.check_watch(&self.service.registry.lock(), &request.topic)?;
        let action = Action::Subscribe(request.clone());
        self.service.change(action.clone()).await?;
        let state = &mut *self.service.registry.lock();
        let holds = state.catalog.plan(&self.service.command(action)).is_ok_and(|c| c.is_empty());
        let group = state.catalog.group(&request.group).filter(|_| holds);
        let group =
            group.ok_or_else(|| unavailable("the topic or the group was deleted meanwhile"))?;
        Ok(Subscribed {
            group_id: group.id,
            settings: group.settings.clone(),
            filter_version: state.catalog.agreed_filter(&request)?,
            route: Some(self.watch(state, &request.topic)?),
        })
    }

    fn check_watch(&self, state: &State, topic: &str) -> Result<(), Refusal> {
        check_name(NameKind::Topic, topic)?;
        let count = state.watchers.count_with(self.watcher, topic);
        let limit = self.service.config.max_watched_topics;
        if count <= limit {
            return Ok(());
        }
        let reason = format!(
            "this connection would watch {count} topics but the limit is {limit}; use another \
             connection or raise the nameservers' `max_watched_topics`"
        );
        Err(Refusal::new(RefusalCode::OverLimit, reason))
    }

    fn watch(&self, state: &mut State, topic: &str) -> Result<Route, Refusal> {
        self.check_watch(state, topic)?;
        let route = state.catalog.route(topic).ok_or_else(|| unknown_topic(topic))?;
        state.watchers.watch_topic(self.watcher, topic);
        Ok(route)
    }

    async fn register(&self, request: Register) -> Result<Answer, Refusal> {
        let (process, is_connected) =
            (Process::from(&request), || *self.party.lock() != Party::Gone);
        let position = LogPosition { epoch: request.log_epoch, end: request.log_end, committed: 0 };
        let registered = self.service.register(request, is_connected).await?;
        if is_connected() {
            self.become_party(Party::Broker(process.clone()));
            self.service.liveness.lock().started_at(&process, position, Instant::now());
        }
        Ok(Answer::Registered(registered))
    }

    fn broker(&self) -> Result<Process, Refusal> {
        let Party::Broker(process) = self.party.lock().clone() else {
            let reason = "no broker has registered on this connection; send Register first";
            return Err(Refusal::new(RefusalCode::Invalid, reason));
        };
        Ok(process)
    }

    fn heartbeat(&self, heartbeat: Heartbeat) -> Result<Answer, Refusal> {
        let (process, catalog) = (self.broker()?, &self.service.registry.lock().catalog);
        catalog.epoch_of(&process)?;
        self.service.liveness.lock().heard(&process, heartbeat.position, Instant::now());
        let quorum = self.service.consensus.has_quorum();
        Ok(Answer::Pulse(Pulse { quorum, nameservers: catalog.nameservers().collect() }))
    }

    /// Repeats are refused at once, so that they never fill the room that heartbeats need.
    async fn decide(&self, motion: Motion) -> Result<Answer, Refusal> {
        let revision = motion.revision();
        let petition = Petition { process: self.broker()?, motion: Some(motion) };
        if self.service.plan(&self.service.command(Action::Decide(petition.clone())))?.is_empty() {
            return Ok(DONE);
        }
        if self.deciding.lock().replace(revision) == Some(revision) {
            return Err(unavailable("a change at this revision is under way"));
        }
        let outcome = self.service.decide(petition).await;
        self.deciding.lock().take_if(|latest| *latest == revision);
        outcome.map(|()| DONE)
    }

    fn become_party(&self, new: Party) {
        let (mut liveness, now) = (self.service.liveness.lock(), Instant::now());
        if let Party::Broker(process) = &new {
            liveness.connected(process.clone(), now);
        }
        match std::mem::replace(&mut *self.party.lock(), new) {
            Party::Broker(process) => liveness.disconnected(&process, now),
            Party::Nameserver(peer) => {
                liveness.witness_left(peer);
                self.service.consensus.peer_left(peer);
            }
            Party::Anonymous | Party::Gone => {}
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.hang_up();
        self.service.registry.lock().watchers.remove(self.watcher);
    }
}

fn unsupported(reason: &str) -> Refusal {
    Refusal::new(RefusalCode::Unsupported, reason)
}
