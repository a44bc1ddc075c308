//! Rebuilding a catalog from an old copy, if there is one, and from what the brokers know.
//!
//! Each **witness** knows one version: the copy all of it, and a broker its groups and the topics of
//! its own set.
//!
//! | Of | The result has |
//! |---|---|
//! | a topic | its latest description, unless a later witness lacks it that would have it |
//! | the groups | those of the latest witness |
//! | the users | those of the copy, or of a broker that has run on since a later version |
//! | a set | the brokers that were heard, and as master the one with the latest, longest log |
//! | the format level | the highest |
//! | whatever else | what the copy has |
//!
//! The old nameservers may have gone further than any witness knows, so every counter leaps. That
//! also shuts them out: no broker or client that has seen a new version takes an old one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{
    BrokerSet, Group, Inventory, Refusal, Register, ReplicationMode, Standing, Topic,
};

use super::brokers::check_request;
use super::set::{CONFIGURED_MASTER, LogEnd};
use super::{COUNTER_CEILING, Catalog, Change, SetRecord, check_name, conflict, counters, invalid};

/// Further than versions, ids or revisions can have gone unseen.
const LEAP: u64 = 1 << 32;
/// Smaller, since a message's handle has only 13 bits of its epoch.
const EPOCH_LEAP: u64 = 1000;

/// What a recovery has to go on.
#[derive(Debug, Default)]
pub struct Evidence {
    /// Empty if there is none.
    copy: Catalog,
    brokers: BTreeMap<(String, u32), Witness>,
}

#[derive(Debug)]
struct Witness {
    registration: Register,
    inventory: Inventory,
}

/// A broker that is known to exist, or a set of which no broker is known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unheard {
    /// The name of the set.
    pub set: String,
    /// The broker's id and its last known address.
    pub broker: Option<(u32, String)>,
}

impl Witness {
    fn log(&self) -> LogEnd {
        LogEnd { epoch: self.registration.log_epoch, end: self.registration.log_end }
    }
}

impl Evidence {
    pub fn new(copy: Catalog) -> Self {
        Self { copy, brokers: BTreeMap::new() }
    }

    pub fn hear(&mut self, mut inventory: Inventory) -> Result<(), Refusal> {
        let registration = inventory.registration.take().unwrap_or_default();
        check_request(&registration)?;
        let (topics, groups) = (&inventory.topics, &inventory.groups);
        let view = inventory.set.iter().flat_map(|set| [set.epoch, set.revision]);
        let ids = counters(topics.iter(), groups.iter());
        if ids.chain(view).chain([inventory.catalog_version]).any(|n| n >= COUNTER_CEILING / 2) {
            return Err(invalid("its numbers are out of range"));
        }
        let mut shares = topics.iter().flat_map(|topic| &topic.shares);
        shares.try_for_each(|share| check_name(NameKind::BrokerSet, &share.set))?;
        if inventory.has_quorum {
            return Err(conflict(
                "it has nameservers with a quorum, so there is nothing to recover; if those are to \
                 be replaced, stop them and try again 2 s later",
            ));
        }
        let (ours, theirs) = (self.cluster_id(), registration.cluster_id);
        if ours != 0 && theirs != 0 && ours != theirs {
            return Err(conflict(format_args!(
                "it belongs to the cluster with id {theirs:016x}, not {ours:016x}"
            )));
        }
        let (set, id) = (registration.set.clone(), registration.broker_id);
        if let Some(Witness { registration: other, .. }) = self.brokers.get(&(set.clone(), id))
            && other.store_id != registration.store_id
        {
            return Err(conflict(format_args!(
                "it is broker {id} of set {set:?}, and so is the one at {}; stop one of them",
                other.address
            )));
        }
        self.brokers.insert((set, id), Witness { registration, inventory });
        Ok(())
    }

    /// Zero if no witness has joined a cluster.
    pub fn cluster_id(&self) -> u64 {
        let ids = self.brokers.values().map(|witness| witness.registration.cluster_id);
        ids.fold(self.copy.cluster_id, u64::max)
    }

    pub fn unheard(&self) -> Vec<Unheard> {
        let mut unheard = Vec::new();
        for set in self.set_names() {
            let Some(view) = self.latest_view(set) else {
                if self.brokers_of(set).next().is_none() {
                    unheard.push(Unheard { set: set.into(), broker: None });
                }
                continue;
            };
            let absent =
                view.brokers.iter().filter(|it| !self.brokers.contains_key(&(set.into(), it.id)));
            unheard.extend(absent.map(|broker| Unheard {
                set: set.into(),
                broker: Some((broker.id, broker.address.clone())),
            }));
        }
        unheard
    }

    /// The names of the topics that some broker has and `catalog` does not, as they were deleted.
    pub fn topics_missing_from(&self, catalog: &Catalog) -> BTreeSet<String> {
        let held = self.brokers.values().flat_map(|witness| &witness.inventory.topics);
        held.filter(|held| catalog.topic(&held.name).is_none_or(|kept| kept.id != held.id))
            .map(|held| held.name.clone())
            .collect()
    }

    /// The catalog of a lone nameserver. Its version is at least `floor`.
    pub fn rebuild(&self, nameserver: u64, floor: u64) -> Result<Catalog, Refusal> {
        let mut catalog = self.copy.clone();
        let inventories = || self.brokers.values().map(|witness| &witness.inventory);
        let seen = inventories().map(|it| it.catalog_version).fold(catalog.version, u64::max);
        catalog.version = floor.max(seen + LEAP);
        (catalog.recovered_at, catalog.cluster_id) = (catalog.version, self.cluster_id());
        // A lone nameserver replaces its address when it starts.
        catalog.nameservers = [(nameserver, "127.0.0.1:9876".into())].into();
        (catalog.founders, catalog.removed_nameservers) = (vec![nameserver], BTreeSet::new());
        catalog.nameserver_levels.clear();
        catalog.format_level =
            inventories().map(|it| it.format_level).fold(catalog.format_level, u32::max);

        self.copy.groups.keys().for_each(|name| catalog.replace_group(name, None));
        self.copy.topics.keys().for_each(|name| catalog.take_topic(name));
        for name in self.set_names() {
            catalog.make(Change::Set(self.rebuild_set(name).into()));
        }
        let groups = self.groups();
        let retry_queues: BTreeMap<_, _> =
            groups.iter().map(|it| (it.id, it.retry_queues)).collect();
        let mut topics = self.topics();
        topics.retain(|topic| topic.group_id == 0 || retry_queues.contains_key(&topic.group_id));
        // In the order of their ids, so a name that was used again goes to its latest holder.
        for mut topic in topics.into_iter().cloned() {
            if let Some(&queues) = retry_queues.get(&topic.group_id) {
                topic.shares.iter_mut().for_each(|share| share.queues = queues);
            }
            catalog.put_topic(topic.into());
        }
        catalog.add_groups(&groups)?;
        if let Some(later) = self.later_users() {
            self.copy.users.keys().for_each(|name| catalog.replace_user(name, None));
            later.users.iter().for_each(|user| catalog.make(Change::User(user.clone().into())));
        }

        // Past every id that was ever given out, also by another recovery from the same copy.
        catalog.last_id = catalog.last_id.max(catalog.version) + LEAP;
        Ok(catalog)
    }

    /// Whether users may have changed since the latest version of them that is known.
    pub fn has_old_users(&self) -> bool {
        let (version, count) = match self.later_users() {
            Some(later) => (later.users_version, later.users.len()),
            None => (self.copy.version, self.copy.users.len()),
        };
        count > 0 && self.brokers.values().any(|it| it.inventory.catalog_version > version)
    }

    fn later_users(&self) -> Option<&Inventory> {
        let inventories = self.brokers.values().map(|witness| &witness.inventory);
        inventories
            .max_by_key(|it| it.users_version)
            .filter(|it| it.users_version > self.copy.version)
    }

    /// Those of the copy, of the brokers, and of the topics.
    fn set_names(&self) -> BTreeSet<&str> {
        let shares = self.topics().into_iter().flat_map(|topic| &topic.shares);
        let names = self.copy.sets.keys().chain(self.brokers.keys().map(|(set, _)| set));
        names.chain(shares.map(|share| &share.set)).map(String::as_str).collect()
    }

    fn brokers_of(&self, set: &str) -> impl Iterator<Item = &Witness> + use<'_> {
        self.brokers.range((set.into(), 0)..=(set.into(), u32::MAX)).map(|(_, witness)| witness)
    }

    fn latest_view(&self, set: &str) -> Option<&BrokerSet> {
        let seen = self.brokers_of(set).filter_map(|witness| witness.inventory.set.as_ref());
        let copied = self.copy.sets.get(set).map(|record| &record.view);
        seen.chain(copied).max_by_key(|view| view.revision)
    }

    /// The topics that have not been deleted, in the order of their ids.
    fn topics(&self) -> Vec<&Topic> {
        // For each: the version, the description, and whether the copy would have it.
        let mut latest: BTreeMap<u64, (u64, &Topic, bool)> = BTreeMap::new();
        let copied = self.copy.topics.values();
        latest.extend(copied.map(|topic| (topic.id, (self.copy.version, &**topic, true))));
        let mut sets = BTreeMap::<&str, (u64, BTreeSet<u64>)>::new();
        for ((set, _), Witness { inventory, .. }) in &self.brokers {
            let version = inventory.catalog_version;
            let is_covered = !self.copy.has_missed(set, version);
            for topic in &inventory.topics {
                if latest.get(&topic.id).is_none_or(|&(known, ..)| known < version) {
                    latest.insert(topic.id, (version, topic, is_covered));
                }
            }
            if sets.get(&**set).is_none_or(|(known, _)| *known < version) {
                sets.insert(set, (version, inventory.topics.iter().map(|it| it.id).collect()));
            }
        }
        let is_deleted = |&(version, topic, is_covered): &(u64, &Topic, bool)| {
            let mut sets = topic.shares.iter().filter_map(|share| sets.get(&*share.set));
            is_covered && self.copy.version > version
                || sets.any(|(later, ids)| *later > version && !ids.contains(&topic.id))
        };
        latest.into_values().filter(|it| !is_deleted(it)).map(|(_, topic, _)| topic).collect()
    }

    fn groups(&self) -> Vec<&Group> {
        let inventories = || self.brokers.iter().map(|((set, _), it)| (set, &it.inventory));
        let latest = inventories().map(|(_, it)| it).max_by_key(|it| it.catalog_version);
        let mut groups: Vec<&Group> =
            match latest.filter(|latest| latest.catalog_version > self.copy.version) {
                Some(latest) => latest.groups.iter().collect(),
                None => self.copy.groups.values().map(Arc::as_ref).collect(),
            };
        // What an earlier recovery never learnt of, nobody has deleted since.
        let mut names: BTreeSet<_> = groups.iter().map(|group| &group.name).collect();
        let missed =
            inventories().filter(|(set, it)| self.copy.has_missed(set, it.catalog_version));
        groups.extend(missed.flat_map(|(_, it)| &it.groups).filter(|it| names.insert(&it.name)));
        groups
    }

    fn rebuild_set(&self, name: &str) -> SetRecord {
        let copied = self.copy.sets.get(name);
        let mut set = copied.map_or_else(|| SetRecord::new(name), |set| (**set).clone());
        if let Some(view) = self.latest_view(name) {
            set.view = BrokerSet { name: name.into(), ..view.clone() };
        }
        // A set that was left out of the last recovery, and has had no master since, is no better
        // known than it was then.
        let is_still_absent = self.copy.recovered_at > 0 && set.holder.is_none();
        let known = if is_still_absent { set.recovered_version } else { self.copy.version };
        (set.view.brokers, set.view.master, set.holder) = Default::default();
        (set.processes, set.logs, set.levels, set.recovered_log) = Default::default();
        set.awaits_founder = true;
        let versions = self.brokers_of(name).map(|witness| witness.inventory.catalog_version);
        set.recovered_version = versions.fold(known, u64::max);
        set.view.revision += LEAP;

        // Broker 0 comes last, so that it keeps the modes which its flags leave open.
        let mut heard: Vec<_> = self.brokers_of(name).collect();
        heard.reverse();
        let settings = set.view.settings.clone();
        heard.iter().for_each(|witness| set.admit(&witness.registration));
        let is_current = heard.iter().any(|witness| witness.inventory.set.is_some());
        if is_current || heard.iter().all(|it| it.registration.broker_id != CONFIGURED_MASTER) {
            set.view.settings = settings;
        }
        set.view.epoch = set.view.epoch.max(set.highest_log_epoch) + EPOCH_LEAP;

        // A master that is running has outgrown whatever its slaves answered after it.
        let best = heard.iter().max_by_key(|witness| {
            let Inventory { copying, leading, lacks_files, .. } = witness.inventory;
            let (log, id) = (witness.log(), witness.registration.broker_id);
            (!copying, log.epoch, leading, log.end, !lacks_files, Reverse(id))
        });
        let Some(best) = best else { return set };
        let settings = set.view.settings.take().or_else(|| best.registration.settings.clone());
        let is_sync = settings.as_ref().is_some_and(|it| it.replication() == ReplicationMode::Sync);
        (set.view.settings, set.holder) = (settings, None);
        for (broker, witness) in set.view.brokers.iter_mut().zip(self.brokers_of(name)) {
            let is_awaited = || {
                let mut slaves = best.inventory.set.iter().flat_map(|view| &view.brokers);
                slaves.any(|slave| {
                    (slave.id, slave.incarnation) == (broker.id, broker.incarnation)
                        && slave.in_sync
                        && !slave.suspect
                })
            };
            // Under ASYNC_MASTER, a running master alone has all that it has acknowledged.
            let has_all = match best.inventory.leading {
                true => is_sync && is_awaited(),
                false => witness.log() == best.log(),
            };
            broker.in_sync = broker.id == best.registration.broker_id
                || has_all && !witness.inventory.copying && !witness.inventory.lacks_files;
            broker.suspect = false;
        }
        set.recovered_log = Some(best.log());
        set.promote(set.place_of(best.registration.broker_id).expect("it was admitted"));
        set
    }
}

impl Catalog {
    /// The version with which it was last recovered, or zero.
    pub fn recovered_at(&self) -> u64 {
        self.recovered_at
    }

    /// Refuses a folder from before the last recovery that may hold what the recovery did not see.
    pub(super) fn check_was_recovered(&self, request: &Register) -> Result<(), Refusal> {
        let Register { set: name, broker_id: id, catalog_version: version, .. } = request;
        if !(1..self.recovered_at).contains(version) {
            return Ok(());
        }
        let set = self.sets.get(name);
        let mut folders = set.iter().flat_map(|set| &set.processes);
        let was_heard = folders.any(|known| known.store_id == request.store_id);
        let log = LogEnd { epoch: request.log_epoch, end: request.log_end };
        let is_behind = set.and_then(|set| set.recovered_log).is_some_and(|best| log <= best);
        if !self.has_missed(name, *version)
            && (was_heard || is_behind || request.standing() == Standing::Restored)
        {
            return Ok(());
        }
        if was_heard {
            return Err(conflict(format_args!(
                "broker {id} of set {name:?} has followed the old nameservers since this catalog \
                 was recovered; go on with those, or stop them and run `apogee nameserver \
                 recover` again"
            )));
        }
        Err(conflict(format_args!(
            "the catalog was recovered without broker {id} of set {name:?}, whose data folder may \
             hold topics or messages that joining would delete; to keep them, run `apogee \
             nameserver recover` again with this broker, and to give them up, start it with an \
             empty folder"
        )))
    }

    /// Whether `version` is from before the last recovery, and later than what that knew of `set`.
    fn has_missed(&self, set: &str, version: u64) -> bool {
        let known = self.sets.get(set).map_or(0, |set| set.recovered_version);
        known < version && version < self.recovered_at
    }

    /// Adds groups whose topics may be from other versions than they are.
    fn add_groups(&mut self, groups: &[&Group]) -> Result<(), Refusal> {
        let topics: BTreeMap<_, _> = self.topics.values().map(|it| (it.id, it.clone())).collect();
        for &group in groups {
            let mut group = group.clone();
            group.subscriptions.retain(|subscription| topics.contains_key(&subscription.topic_id));
            self.make(Change::Group(group.into()));
        }
        for topic in topics.values() {
            let current = &self.topics[&topic.name];
            self.follow_topic(current)?.into_iter().for_each(|change| self.make(change));
        }
        Ok(())
    }
}
