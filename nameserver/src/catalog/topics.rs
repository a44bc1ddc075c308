//! Creating and deleting topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::remoting::standard::{CLUSTER_TOPIC_QUEUES, TRACE_TOPIC};
use apogeemq_protocol::wire::{
    BrokerSet, CreateTopic, Drain, Group, Refusal, RefusalCode, Topic, TopicShare,
};
use prost::Message;

use super::group_topics::{check_own_topic, check_topic_name, owner_of};
use super::shares::keyed_queues;
use super::{Catalog, Change, Limits, Plan, check_name, conflict, topic_settings, unavailable};

pub fn unknown_topic(name: &str) -> Refusal {
    let reason = match owner_of(name) {
        Some(group) => format!(
            "there is no topic {name:?}; it is made only when group {group:?} first subscribes"
        ),
        None => format!("there is no topic {name:?}; `apogee topic create` makes one"),
    };
    Refusal::new(RefusalCode::UnknownTopic, reason)
}

pub(super) fn check_queues(queues: u32) -> Result<(), Refusal> {
    if queues <= MAX_QUEUES_PER_SET {
        return Ok(());
    }
    let reason =
        format!("{queues} queues per set are asked for but the limit is {MAX_QUEUES_PER_SET}");
    Err(Refusal::new(RefusalCode::OverLimit, reason))
}

impl Catalog {
    pub(super) fn create_topic(&self, request: &CreateTopic, limits: &Limits) -> Plan {
        let CreateTopic { name, queues, sets, settings } = request;
        check_own_topic(name, "created")?;
        check_queues(*queues)?;
        sets.iter().try_for_each(|set| check_name(NameKind::BrokerSet, set))?;
        settings.iter().try_for_each(topic_settings::check)?;
        let named: BTreeSet<&String> = sets.iter().collect();
        if let Some(topic) = self.topic(name) {
            settings.iter().try_for_each(|wanted| topic_settings::check_same(topic, wanted))?;
            return check_same(topic, *queues, &named).map(|()| Vec::new());
        }
        let mut sets = self.sets_for_new_topic(name)?;
        named.iter().try_for_each(|set| self.check_takes_queues(set))?;
        sets.retain(|set| named.is_empty() || named.contains(&set.name));
        let mut topic = self.new_topic(name, *queues, &sets, limits)?;
        Arc::make_mut(&mut topic).settings = settings.and_then(topic_settings::unless_default);
        Ok(vec![Change::Topic(topic)])
    }

    /// The topic of this name, and the change that creates it if this is its first use, with no
    /// more than `max_queues` on a set unless that is zero.
    pub(super) fn use_topic(
        &self,
        name: &str,
        max_queues: u32,
        limits: &Limits,
    ) -> Result<(Arc<Topic>, Vec<Change>), Refusal> {
        check_topic_name(name)?;
        if let Some(topic) = self.topics.get(name) {
            return Ok((topic.clone(), Vec::new()));
        }
        if owner_of(name).is_some() {
            return Err(unknown_topic(name));
        }
        let mut sets = self.sets_for_new_topic(name)?;
        sets.retain(|set| {
            set.settings.as_ref().is_some_and(|settings| settings.auto_create_topics)
        });
        if sets.is_empty() {
            return Err(unknown_topic(name));
        }
        let mut topic = self.new_topic(name, 0, &sets, limits)?;
        for share in Arc::make_mut(&mut topic).shares.iter_mut().filter(|_| max_queues > 0) {
            share.queues = share.queues.min(max_queues);
        }
        Ok((topic.clone(), vec![Change::Topic(topic)]))
    }

    pub(super) fn use_standard_topic(&self, name: &str, limits: &Limits) -> Plan {
        if self.topic(name).is_some() {
            return Ok(Vec::new());
        }
        let sets = Vec::from_iter(self.sets.contains_key(name).then(|| name.to_owned()));
        // The catalog does not know the cluster's name, which is the only other that comes here.
        let queues = if sets.is_empty() && name != TRACE_TOPIC { CLUSTER_TOPIC_QUEUES } else { 1 };
        self.create_topic(&CreateTopic { name: name.into(), queues, sets, settings: None }, limits)
    }

    pub(super) fn delete_topic(&self, name: &str) -> Plan {
        check_own_topic(name, "deleted")?;
        Ok(self.remove_topics(&[self.topics.get(name).ok_or_else(|| unknown_topic(name))?]))
    }

    /// Removes `topics`, the subscriptions to them, and the sets that were kept for them alone.
    pub(super) fn remove_topics(&self, topics: &[&Arc<Topic>]) -> Vec<Change> {
        let subscribers = topics.iter().flat_map(|topic| self.subscribers(topic.id));
        let groups = subscribers.map(|group| {
            let mut group = Group::clone(group);
            group.subscriptions.retain(|s| topics.iter().all(|topic| topic.id != s.topic_id));
            Change::Group(group.into())
        });
        let mut leaving = BTreeMap::<&String, usize>::new();
        for set in topics.iter().flat_map(|topic| self.sets_of(topic)) {
            *leaving.entry(&set.name).or_default() += usize::from(set.brokers.is_empty());
        }
        let abandoned = leaving
            .into_iter()
            .filter(|(set, count)| self.topics_per_set.get(*set) == Some(count))
            .map(|(set, _)| Change::SetRemoved(set.clone()));
        let removed = topics.iter().map(|topic| Change::TopicRemoved(Arc::clone(topic)));
        groups.chain(removed).chain(abandoned).collect()
    }

    pub(super) fn put_topic(&mut self, topic: Arc<Topic>) {
        self.take_topic(&topic.name);
        self.last_id = self.last_id.max(topic.id);
        self.bytes += topic.encoded_len();
        self.group_topics += usize::from(topic.group_id != 0);
        for share in &topic.shares {
            *self.topics_per_set.entry(share.set.clone()).or_default() += 1;
        }
        self.queue_counts.replace_topic(topic.id, Some(topic.clone()));
        self.topics.insert(topic.name.clone(), topic);
    }

    pub(super) fn take_topic(&mut self, name: &str) {
        let Some(topic) = self.topics.remove(name) else { return };
        self.queue_counts.replace_topic(topic.id, None);
        self.bytes -= topic.encoded_len();
        self.group_topics -= usize::from(topic.group_id != 0);
        for share in &topic.shares {
            match self.topics_per_set.get_mut(&share.set) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.topics_per_set.remove(&share.set)),
            }
        }
    }

    pub(super) fn check_takes_queues(&self, set: &str) -> Result<(), Refusal> {
        match self.sets.get(set).map(|set| &set.view) {
            Some(view) if view.drain() != Drain::Off => Err(conflict(format_args!(
                "set {set:?} is draining, and gets no new queues until `apogee broker undrain {set}`"
            ))),
            Some(view) if takes_queues(view) => Ok(()),
            _ => Err(conflict(format_args!(
                "no broker of set {set:?} is registered, or its broker 0 never was; `apogee \
                 cluster status` lists the sets"
            ))),
        }
    }

    fn sets_for_new_topic(&self, topic: &str) -> Result<Vec<&BrokerSet>, Refusal> {
        let mut sets: Vec<_> = self.sets().filter(|set| takes_queues(set)).collect();
        if sets.is_empty() {
            return Err(unavailable(format_args!(
                "topic {topic:?} cannot be created because no broker has registered yet as broker \
                 0 of a set; start one with `apogee-broker`"
            )));
        }
        sets.retain(|set| set.drain() == Drain::Off);
        if sets.is_empty() {
            return Err(unavailable(format_args!(
                "topic {topic:?} cannot be created because every set is draining; add one, or run \
                 `apogee broker undrain`"
            )));
        }
        Ok(sets)
    }

    pub(super) fn new_topic(
        &self,
        name: &str,
        queues: u32,
        sets: &[&BrokerSet],
        limits: &Limits,
    ) -> Result<Arc<Topic>, Refusal> {
        self.check_room("topics", self.topics.len() - self.group_topics, limits.topics)?;
        let shares = sets.iter().map(|set| TopicShare {
            set: set.name.clone(),
            queues: if queues > 0 {
                queues
            } else {
                set.settings.as_ref().map_or(0, |settings| settings.default_queues)
            },
            ..TopicShare::default()
        });
        Ok(Arc::new(Topic {
            id: self.last_id + 1,
            name: name.into(),
            shares: shares.collect(),
            ..Topic::default()
        }))
    }
}

/// Dead brokers count, or a topic's spread would depend on the moment of its creation. Slaves that
/// have come before their configured master do not.
fn takes_queues(set: &BrokerSet) -> bool {
    !set.brokers.is_empty() && set.settings.is_some()
}

/// What a request leaves open matches anything, so that it stays harmless to repeat after a set has
/// joined or a default has changed. After the topic has grown it may also name what the topic had
/// before, which is the queues that take order keys.
fn check_same(topic: &Topic, queues: u32, sets: &BTreeSet<&String>) -> Result<(), Refusal> {
    let keyed = topic.shares.iter().filter(|share| keyed_queues(share) > 0);
    let before = keyed.map(|share| TopicShare { queues: keyed_queues(share), ..share.clone() });
    check_shares(&topic.name, &Vec::from_iter(before), queues, sets)
        .or_else(|_| check_shares(&topic.name, &topic.shares, queues, sets))
}

fn check_shares(
    name: &str,
    shares: &[TopicShare],
    queues: u32,
    sets: &BTreeSet<&String>,
) -> Result<(), Refusal> {
    if let Some(share) = shares.iter().find(|share| queues > 0 && share.queues != queues) {
        return Err(conflict(format_args!(
            "topic {name:?} exists with {} queues on set {:?}, not {queues}",
            share.queues, share.set
        )));
    }
    let actual: BTreeSet<_> = shares.iter().map(|share| &share.set).collect();
    if !sets.is_empty() && actual != *sets {
        let actual = actual.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        return Err(conflict(format_args!("topic {name:?} exists on other sets: {actual}")));
    }
    Ok(())
}
