//! Adding queues and sets to a topic, and taking a set out of all topics.

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{GrowTopic, KeyGap, Topic, TopicShare};
use prost::Message;

use super::group_topics::check_own_topic;
use super::topics::check_queues;
use super::{Catalog, Change, Plan, check_name, conflict, unknown_topic};

/// How many of a share's queues take order keys.
pub(super) fn keyed_queues(share: &TopicShare) -> u32 {
    share.queues.saturating_sub(share.keyless_queues)
}

impl Catalog {
    pub(super) fn grow_topic(&self, request: &GrowTopic) -> Plan {
        let GrowTopic { name, queues, add_sets, move_keys } = request;
        check_own_topic(name, "grown")?;
        check_queues(*queues)?;
        add_sets.iter().try_for_each(|set| check_name(NameKind::BrokerSet, set))?;
        let old = self.topic(name).ok_or_else(|| unknown_topic(name))?;
        let mut topic = old.clone();
        for share in topic.shares.iter_mut().filter(|_| *queues > 0) {
            if share.queues > *queues {
                return Err(conflict(format_args!(
                    "topic {name:?} has {} queues on set {:?}, and cannot shrink to {queues}",
                    share.queues, share.set
                )));
            }
            (share.keyless_queues, share.queues) = (queues - keyed_queues(share), *queues);
        }
        let queues = topic.shares.first().map_or(*queues, |first| first.queues);
        for set in add_sets {
            if topic.shares.iter().all(|share| share.set != *set) {
                self.check_takes_queues(set)?;
                topic.shares.push(TopicShare {
                    set: set.clone(),
                    queues,
                    keyless_queues: queues,
                    stock_terms: None,
                });
            }
        }
        if *move_keys {
            spread_keys(&mut topic);
        }
        self.reshape(old, topic)
    }

    /// Replaces a topic by one that has at least its queues.
    pub(super) fn reshape(&self, old: &Topic, topic: Topic) -> Plan {
        if topic == *old {
            return Ok(Vec::new());
        }
        self.check_may_spread(&topic)?;
        self.check_bytes(topic.encoded_len().saturating_sub(old.encoded_len()))?;
        // The groups' topics come first, so that a new set has them before it delivers.
        let mut changes = self.follow_topic(&topic)?;
        changes.push(Change::Topic(topic.into()));
        Ok(changes)
    }

    /// Takes the queues of the set `name` out of every topic.
    pub(super) fn remove_shares(&self, name: &str) -> Plan {
        let places = self.topics.values().filter_map(|topic| {
            Some((topic, topic.shares.iter().position(|share| share.set == name)?))
        });
        let shrunk = places.map(|(topic, place)| {
            let mut topic = Topic::clone(topic);
            let count = keyed_queues(&topic.shares.remove(place));
            // A group's topic may be left on no set, until the group subscribes again.
            if topic.shares.is_empty() && topic.group_id == 0 {
                self.check_may_move(&topic)?;
                return Err(conflict(format_args!(
                    "topic {:?} has queues on set {name:?} alone; give it another set with \
                     `apogee topic grow`, or delete it first",
                    topic.name
                )));
            }
            if topic.shares.iter().all(|share| keyed_queues(share) == 0) {
                spread_keys(&mut topic);
            } else if count > 0 && topic.group_id == 0 {
                let before = topic.shares[..place].iter().map(keyed_queues);
                topic.key_gaps.push(KeyGap { first: before.fold(0, u32::saturating_add), count });
            }
            Ok(Change::Topic(topic.into()))
        });
        shrunk.collect()
    }
}

fn spread_keys(topic: &mut Topic) {
    topic.key_gaps.clear();
    topic.shares.iter_mut().for_each(|share| share.keyless_queues = 0);
}
