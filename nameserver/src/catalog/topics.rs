//! Creating and deleting topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{
    BrokerSet, CreateTopic, Group, Refusal, RefusalCode, Topic, TopicShare,
};
use prost::Message;

use super::{Catalog, Change, Limits, Plan, check_name, conflict, unavailable};

pub fn unknown_topic(name: &str) -> Refusal {
    let reason = format!("there is no topic {name:?}; `apogee topic create` makes one");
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
        let CreateTopic { name, queues, sets } = request;
        check_name(NameKind::Topic, name)?;
        check_queues(*queues)?;
        sets.iter().try_for_each(|set| check_name(NameKind::BrokerSet, set))?;
        let named: BTreeSet<&String> = sets.iter().collect();
        if let Some(topic) = self.topic(name) {
            return check_same(topic, *queues, &named).map(|()| Vec::new());
        }
        let mut sets = self.sets_with_brokers(name)?;
        if let Some(missing) = named.iter().find(|name| !sets.iter().any(|set| set.name == ***name))
        {
            return Err(conflict(format_args!(
                "no broker of set {missing:?} is registered, or its broker 0 never was; `apogee \
                 cluster status` lists the sets"
            )));
        }
        sets.retain(|set| named.is_empty() || named.contains(&set.name));
        Ok(vec![Change::Topic(self.new_topic(name, *queues, &sets, limits)?)])
    }

    /// The topic of this name, and the change that creates it if this is its first use.
    pub(super) fn use_topic(
        &self,
        name: &str,
        limits: &Limits,
    ) -> Result<(Arc<Topic>, Vec<Change>), Refusal> {
        check_name(NameKind::Topic, name)?;
        if let Some(topic) = self.topics.get(name) {
            return Ok((topic.clone(), Vec::new()));
        }
        let mut sets = self.sets_with_brokers(name)?;
        sets.retain(|set| set.settings.is_some_and(|settings| settings.auto_create_topics));
        if sets.is_empty() {
            return Err(unknown_topic(name));
        }
        let topic = self.new_topic(name, 0, &sets, limits)?;
        Ok((topic.clone(), vec![Change::Topic(topic)]))
    }

    pub(super) fn delete_topic(&self, name: &str) -> Plan {
        check_name(NameKind::Topic, name)?;
        let topic = self.topics.get(name).ok_or_else(|| unknown_topic(name))?;
        let subscriptions =
            self.subscriptions.range((topic.id, String::new())..(topic.id + 1, String::new()));
        let groups = subscriptions.filter_map(|(_, group)| self.group(group)).map(|group| {
            let mut group = Group::clone(group);
            group.subscriptions.retain(|subscription| subscription.topic_id != topic.id);
            Change::Group(group.into())
        });
        let abandoned = self
            .sets_of(topic)
            .filter(|set| set.brokers.is_empty() && self.topics_per_set.get(&set.name) == Some(&1))
            .map(|set| Change::SetRemoved(set.name.clone()));
        Ok(groups.chain([Change::TopicRemoved(topic.clone())]).chain(abandoned).collect())
    }

    pub(super) fn remove_set(&self, name: &str) -> Plan {
        check_name(NameKind::BrokerSet, name)?;
        let set = self
            .sets
            .get(name)
            .ok_or_else(|| conflict(format_args!("there is no set {name:?}")))?;
        if let Some(broker) = set.view.brokers.first() {
            return Err(conflict(format_args!(
                "set {name:?} still has brokers; stop them and run `apogee broker remove {name} {}`",
                broker.id
            )));
        }
        let topics =
            self.topics.values().filter(|topic| topic.shares.iter().any(|share| share.set == name));
        let shrunk = topics.map(|topic| {
            let mut topic = Topic::clone(topic);
            topic.shares.retain(|share| share.set != name);
            if topic.shares.is_empty() {
                return Err(conflict(format_args!(
                    "topic {:?} has queues on set {name:?} alone; delete it first",
                    topic.name
                )));
            }
            Ok(Change::Topic(topic.into()))
        });
        shrunk.chain([Ok(Change::SetRemoved(name.into()))]).collect()
    }

    pub(super) fn put_topic(&mut self, topic: Arc<Topic>) {
        self.take_topic(&topic.name);
        self.last_id = self.last_id.max(topic.id);
        self.bytes += topic.encoded_len();
        for share in &topic.shares {
            *self.topics_per_set.entry(share.set.clone()).or_default() += 1;
        }
        self.topics.insert(topic.name.clone(), topic);
    }

    pub(super) fn take_topic(&mut self, name: &str) {
        let Some(topic) = self.topics.remove(name) else { return };
        self.bytes -= topic.encoded_len();
        for share in &topic.shares {
            match self.topics_per_set.get_mut(&share.set) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.topics_per_set.remove(&share.set)),
            }
        }
    }

    /// Dead brokers count, or a topic's spread would depend on the moment of its creation. Slaves
    /// that have come before their configured master do not.
    fn sets_with_brokers(&self, topic: &str) -> Result<Vec<&BrokerSet>, Refusal> {
        let sets: Vec<_> =
            self.sets().filter(|set| !set.brokers.is_empty() && set.settings.is_some()).collect();
        if sets.is_empty() {
            return Err(unavailable(format_args!(
                "topic {topic:?} cannot be created because no broker has registered yet as broker \
                 0 of a set; start one with `apogee-broker`"
            )));
        }
        Ok(sets)
    }

    fn new_topic(
        &self,
        name: &str,
        queues: u32,
        sets: &[&BrokerSet],
        limits: &Limits,
    ) -> Result<Arc<Topic>, Refusal> {
        self.check_room("topics", self.topics.len(), limits.topics)?;
        let shares = sets.iter().map(|set| TopicShare {
            set: set.name.clone(),
            queues: if queues > 0 {
                queues
            } else {
                set.settings.unwrap_or_default().default_queues
            },
        });
        Ok(Arc::new(Topic { id: self.last_id + 1, name: name.into(), shares: shares.collect() }))
    }
}

/// What a request leaves open matches anything, so that it stays harmless to repeat after a set has
/// joined or a default has changed.
fn check_same(topic: &Topic, queues: u32, sets: &BTreeSet<&String>) -> Result<(), Refusal> {
    let Topic { name, shares, .. } = topic;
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
