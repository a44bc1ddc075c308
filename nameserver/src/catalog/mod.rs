//! The replicated state: nameservers, broker sets, topics, groups and users.
//!
//! [`Catalog::plan`] decides what a command would change, or refuses it, and alters nothing.
//! [`Catalog::run`] makes those changes. So one piece of code tells a nameserver that a request
//! needs no quorum, and decides the request once it is committed. Neither reads anything but the
//! catalog and the command.

mod auto_delete;
mod bindings;
mod brokers;
mod command;
mod exclusive;
mod group_settings;
mod group_topics;
mod groups;
mod image;
mod levels;
mod nameservers;
mod per_set;
mod queue_counts;
mod recovery;
mod retirement;
mod roles;
mod set;
mod shares;
#[cfg(test)]
pub mod tests;
mod topic_settings;
mod topics;
mod users;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::transport::split_address;
use apogeemq_protocol::wire::{
    BrokerSet, Group, Groups, Nameserver, Refusal, RefusalCode, Route, Tenancy, Topic, Topics, User,
};
use prost::Message;

pub use brokers::Rivals;
pub use command::{
    Action, Command, Found, Limits, MemberChange, Motion, Petition, Process, Registration,
    UsageReport, UserUpdate, Verdict,
};
pub use nameservers::MAX_NAMESERVERS;
pub use recovery::{Evidence, Unheard};
pub use set::SetRecord;
pub use topics::unknown_topic;

/// A page of a list or of the catalog ends with the item that takes it past this.
pub const PAGE_BYTES: usize = 256 << 10;
/// The topics, groups and users together, so that a snapshot always fits in a frame.
const MAX_BYTES: usize = 128 << 20;
/// How many replaced or removed broker processes are remembered.
const MAX_RETIRED: usize = 1024;
/// No honest counter gets here, and none below it overflows.
pub const COUNTER_CEILING: u64 = 1 << 62;

/// What a command would change: nothing, if the list is empty.
pub type Plan = Result<Vec<Change>, Refusal>;

/// Each replaces what the catalog has under that name or id.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    ClusterId(u64),
    Founders(Vec<u64>),
    Nameserver(Nameserver),
    NameserverRemoved(u64),
    /// A nameserver's id, and the format level that it understands.
    NameserverLevel(u64, u32),
    FormatLevel(u32),
    Set(Arc<SetRecord>),
    SetRemoved(String),
    /// The name and the last epoch of a set that an operator has removed.
    SetRetired(String, u64),
    Topic(Arc<Topic>),
    TopicRemoved(Arc<Topic>),
    Group(Arc<Group>),
    GroupRemoved(Arc<Group>),
    User(Arc<User>),
    UserRemoved(String),
    Retired(Process),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    version: u64,
    cluster_id: u64,
    /// Of topics and groups alike.
    last_id: u64,
    nameservers: BTreeMap<u64, String>,
    founders: Vec<u64>,
    removed_nameservers: BTreeSet<u64>,
    sets: BTreeMap<String, Arc<SetRecord>>,
    topics: BTreeMap<String, Arc<Topic>>,
    groups: BTreeMap<String, Arc<Group>>,
    users: BTreeMap<String, Arc<User>>,
    /// Oldest first.
    retired: VecDeque<Process>,
    /// The version with which it was last recovered, or zero. Earlier ones were another Raft log's.
    recovered_at: u64,
    /// The last epoch of each set that an operator has removed. No log up to that may return.
    retired_sets: BTreeMap<String, u64>,
    /// Zero is the first.
    format_level: u32,
    nameserver_levels: BTreeMap<u64, u32>,

    // The rest is derived, so that no command has to walk through the topics or the groups.
    /// A topic's id and a group's name.
    subscriptions: BTreeSet<(u64, String)>,
    topics_per_set: BTreeMap<String, usize>,
    queue_counts: queue_counts::QueueCounts,
    /// How many of the topics belong to groups. The limit on groups bounds those.
    group_topics: usize,
    binding_weight: usize,
    bytes: usize,
}

impl Catalog {
    /// The catalog of a cluster that has not been founded.
    pub fn new(nameservers: BTreeMap<u64, String>) -> Self {
        Self { founders: nameservers.keys().copied().collect(), nameservers, ..Self::default() }
    }

    /// How many commands have changed something.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Zero until the cluster is founded.
    pub fn cluster_id(&self) -> u64 {
        self.cluster_id
    }

    /// How many topics, groups and subscriptions count towards their limits.
    pub fn counts(&self) -> (usize, usize, usize) {
        (self.topics.len() - self.group_topics, self.groups.len(), self.subscriptions.len())
    }

    pub fn sets(&self) -> impl Iterator<Item = &BrokerSet> {
        self.sets.values().map(|set| &set.view)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values().map(Arc::as_ref)
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name).map(Arc::as_ref)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name).map(Arc::as_ref)
    }

    pub fn route(&self, topic: &str) -> Option<Route> {
        let topic = self.topic(topic)?;
        let sets = self.sets_of(topic).cloned().collect();
        Some(Route { catalog_version: self.version, topic: Some(topic.clone()), sets })
    }

    pub fn topics_after(&self, after: &str) -> Topics {
        let (topics, more) = page(&self.topics, after);
        Topics { catalog_version: self.version, topics, more }
    }

    pub fn groups_after(&self, after: &str) -> Groups {
        let (groups, more) = page(&self.groups, after);
        Groups { catalog_version: self.version, groups, more }
    }

    /// The format level, sets, topics, groups and users, as the changes that would make them.
    pub fn contents(&self) -> Vec<Change> {
        let sets = self.sets.values().cloned().map(Change::Set);
        let topics = self.topics.values().cloned().map(Change::Topic);
        let groups = self.groups.values().cloned().map(Change::Group);
        let level = (self.format_level > 0).then_some(Change::FormatLevel(self.format_level));
        (level.into_iter().chain(sets).chain(topics))
            .chain(groups)
            .chain(self.users.values().cloned().map(Change::User))
            .collect()
    }

    pub fn plan(&self, command: &Command) -> Plan {
        let changes = self.plan_action(command)?;
        self.check_queue_counts(&changes, command.limits.queues).map(|()| changes)
    }

    fn plan_action(&self, command: &Command) -> Plan {
        let limits = &command.limits;
        match &command.action {
            Some(Action::Found(found)) => self.found(found),
            Some(Action::MoveNameserver(nameserver)) => self.move_nameserver(nameserver),
            Some(Action::ChangeMembers(change)) => self.change_members(change),
            Some(Action::NoteLevel(nameserver)) => self.note_level(nameserver),
            Some(Action::Upgrade(level)) => self.upgrade(*level),
            Some(Action::CreateTopic(request)) => self.create_topic(request, limits),
            Some(Action::UseTopic(name)) => {
                self.use_topic(name, 0, limits).map(|(_, changes)| changes)
            }
            Some(Action::UseTopicUpTo(request)) => self
                .use_topic(&request.name, request.max_queues, limits)
                .map(|(_, changes)| changes),
            Some(Action::UseStandardTopic(name)) => self.use_standard_topic(name, limits),
            Some(Action::GrowTopic(request)) => self.grow_topic(request),
            Some(Action::UpdateTopic(request)) => self.update_topic(request),
            Some(Action::Bind(request)) => self.bind(request, limits),
            Some(Action::Unbind(request)) => self.unbind(request),
            Some(Action::CreateUnnamedGroup(request)) => self.create_unnamed_group(request, limits),
            Some(Action::NoteUsage(report)) => self.note_usage(report),
            Some(Action::PutShare(request)) => self.put_share(request, limits),
            Some(Action::WithdrawShare(request)) => self.withdraw_share(request),
            Some(Action::WithdrawGroup(request)) => self.withdraw_group(request),
            Some(Action::UpdateSet(request)) => self.update_set(request),
            Some(Action::DeleteTopic(name)) => self.delete_topic(name),
            Some(Action::Subscribe(request)) => self.subscribe(request, limits),
            Some(Action::CreateGroup(request)) => self.create_group(request, limits),
            Some(Action::UpdateGroup(request)) => self.update_group(request),
            Some(Action::DeleteGroup(name)) => self.delete_group(name),
            Some(Action::SetFilter(request)) => self.set_filter(request, limits),
            Some(Action::PauseGroup(request)) => self.pause_group(request),
            Some(Action::Register(registration)) => self.register(registration, limits),
            Some(Action::RemoveBroker(request)) => self.remove_broker(request),
            Some(Action::DrainSet(request)) => self.drain_set(request),
            Some(Action::RemoveSet(request)) => self.remove_set(request),
            Some(Action::Judge(verdict)) => self.judge(verdict),
            Some(Action::Decide(Petition { process, motion: Some(motion) })) => {
                self.decide(process, motion)
            }
            Some(Action::ElectMaster(request)) => self.elect_master(request),
            Some(Action::CreateUser(user)) => self.create_user(user),
            Some(Action::UpdateUser(update)) => self.update_user(update),
            Some(Action::DeleteUser(name)) => self.delete_user(name),
            Some(Action::Decide(_)) | None => {
                Err(Refusal::new(RefusalCode::Unsupported, "the command is of an unknown kind"))
            }
        }
    }

    /// Makes the changes of the command's plan, and returns them.
    pub fn run(&mut self, command: &Command) -> Plan {
        let changes = self.plan(command)?;
        self.version += u64::from(!changes.is_empty());
        changes.iter().for_each(|change| self.make(change.clone()));
        Ok(changes)
    }

    fn make(&mut self, change: Change) {
        match change {
            Change::ClusterId(id) => self.cluster_id = id,
            Change::Nameserver(Nameserver { id, address }) => {
                drop(self.nameservers.insert(id, address))
            }
            Change::NameserverRemoved(id) => {
                self.nameservers.remove(&id);
                self.nameserver_levels.remove(&id);
                self.removed_nameservers.insert(id);
            }
            Change::NameserverLevel(id, level) => _ = self.nameserver_levels.insert(id, level),
            Change::FormatLevel(level) => self.format_level = level,
            Change::Founders(ids) => self.founders = ids,
            Change::Set(set) => drop(self.sets.insert(set.view.name.clone(), set)),
            Change::SetRemoved(name) => drop(self.sets.remove(&name)),
            Change::SetRetired(name, epoch) => drop(self.retired_sets.insert(name, epoch)),
            Change::Topic(topic) => self.put_topic(topic),
            Change::TopicRemoved(topic) => self.take_topic(&topic.name),
            Change::Group(group) => self.replace_group(&group.name, Some(group.clone())),
            Change::GroupRemoved(group) => self.replace_group(&group.name, None),
            Change::User(user) => self.replace_user(&user.name, Some(user.clone())),
            Change::UserRemoved(name) => self.replace_user(&name, None),
            Change::Retired(process) => {
                if self.retired.len() >= MAX_RETIRED {
                    self.retired.pop_front();
                }
                self.retired.push_back(process);
            }
        }
    }

    pub fn sets_of(&self, topic: &Topic) -> impl Iterator<Item = &BrokerSet> {
        topic.shares.iter().filter_map(|share| Some(&self.sets.get(&share.set)?.view))
    }

    /// Refuses one more of `things` if there are `count` already. Their setting is `max_<things>`.
    fn check_room(&self, things: &str, count: usize, limit: u64) -> Result<(), Refusal> {
        if count as u64 >= limit {
            return Err(over_limit(format_args!(
                "this would make {} {things} but the limit is {limit}; remove some or raise the \
                 nameservers' `max_{things}`",
                count + 1
            )));
        }
        self.check_bytes(1)
    }

    /// Refuses to let the topics and groups grow by `more` bytes if they would be too large.
    fn check_bytes(&self, more: usize) -> Result<(), Refusal> {
        if more == 0 || self.bytes + more <= MAX_BYTES {
            return Ok(());
        }
        Err(over_limit(format_args!(
            "the topics, groups and users would take {} bytes but the limit is {MAX_BYTES}; remove some",
            self.bytes + more
        )))
    }
}

fn page<T: Message + Clone>(items: &BTreeMap<String, Arc<T>>, after: &str) -> (Vec<T>, bool) {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for (_, item) in items.range::<str, _>((Bound::Excluded(after), Bound::Unbounded)) {
        if bytes >= PAGE_BYTES {
            return (page, true);
        }
        bytes += item.encoded_len();
        page.push(T::clone(item));
    }
    (page, false)
}

/// The ids and counters in these, to which commands add.
fn counters<'a>(
    topics: impl Iterator<Item = &'a Topic>,
    groups: impl Iterator<Item = &'a Group>,
) -> impl Iterator<Item = u64> {
    let revision = |tenancy: &Option<Tenancy>| tenancy.as_ref().map_or(0, |it| it.revision);
    let of_groups = groups.flat_map(move |it| {
        let subscriptions = it.subscriptions.iter().flat_map(|it| [it.topic_id, it.filter_version]);
        subscriptions.chain([it.id, it.retry_topic_id, it.dead_topic_id, revision(&it.tenancy)])
    });
    topics.flat_map(move |it| [it.id, revision(&it.tenancy)]).chain(of_groups)
}

pub fn check_name(kind: NameKind, name: &str) -> Result<(), Refusal> {
    kind.check(name).map_err(invalid)
}

pub fn check_address(address: &str) -> Result<(), Refusal> {
    /// The longest host name, a colon and a port. Only zeros before the port could make more.
    const MAX_LENGTH: usize = 259;

    match address.len() {
        ..=MAX_LENGTH => split_address(address).map(drop).map_err(invalid),
        length => Err(invalid(format_args!(
            "the address has {length} bytes but the limit is {MAX_LENGTH}"
        ))),
    }
}

fn invalid(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalCode::Invalid, reason)
}

fn over_limit(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalCode::OverLimit, reason)
}

pub fn conflict(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalCode::Conflict, reason)
}

/// The first of some described settings that differs, as "this, not that".
fn difference<const N: usize>(actual: [String; N], wanted: [String; N]) -> Option<String> {
    let mut pairs = actual.into_iter().zip(wanted);
    pairs.find(|(a, b)| a != b).map(|(actual, wanted)| format!("{actual}, not {wanted}"))
}

pub fn unavailable(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalCode::Unavailable, reason)
}
