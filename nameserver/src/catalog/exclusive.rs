//! Keeping the topics of exclusive groups on one set each.
//!
//! A master chooses the active member by itself, so two sets might choose two.

use std::sync::Arc;

use apogeemq_protocol::wire::{GroupSettings, Refusal, Topic, TopicShare};

use super::{Catalog, Change, Limits, conflict};

/// Refuses to let the exclusive group `name` subscribe to a topic that is, or may get, on more sets.
pub(super) fn check_on_one_set(topic: &Topic, name: &str) -> Result<(), Refusal> {
    match (topic.group_id, topic.shares.len()) {
        (0, 1) => Ok(()),
        (0, sets) => Err(conflict(format_args!(
            "group {name:?} is exclusive, which needs a topic on one broker set, but {:?} is on \
             {sets}; `apogee topic create --set` makes such a topic",
            topic.name
        ))),
        _ => Err(conflict(format_args!(
            "group {name:?} is exclusive, which needs a topic on one broker set, but {:?} follows \
             its group onto others",
            topic.name
        ))),
    }
}

impl Catalog {
    /// As [`Self::use_topic`], for a group with these settings. An exclusive one has a new topic put
    /// on the set with the fewest, of those with a master if there is one.
    pub(super) fn use_topic_for(
        &self,
        name: &str,
        settings: &GroupSettings,
        limits: &Limits,
    ) -> Result<(Arc<Topic>, Vec<Change>), Refusal> {
        let (topic, changes) = self.use_topic(name, 0, limits)?;
        if !settings.exclusive || changes.is_empty() {
            return Ok((topic, changes));
        }
        let burden = |share: &&TopicShare| {
            let is_down = self.sets.get(&share.set).is_none_or(|set| set.view.master.is_none());
            (is_down, self.topics_per_set.get(&share.set))
        };
        let shares = Vec::from_iter(topic.shares.iter().min_by_key(burden).cloned());
        let topic = Arc::new(Topic { shares, ..Topic::clone(&topic) });
        Ok((topic.clone(), vec![Change::Topic(topic)]))
    }

    /// Refuses a topic in this shape if an exclusive group subscribes to it.
    pub(super) fn check_may_spread(&self, topic: &Topic) -> Result<(), Refusal> {
        if topic.shares.len() > 1 { self.check_may_move(topic) } else { Ok(()) }
    }

    /// Refuses if an exclusive group keeps `topic` from other sets, and says how to get it there.
    pub(super) fn check_may_move(&self, topic: &Topic) -> Result<(), Refusal> {
        let (mut subscribers, name) = (self.subscribers(topic.id), &topic.name);
        match subscribers.find(|group| group.settings.as_ref().is_some_and(|it| it.exclusive)) {
            Some(group) => Err(conflict(format_args!(
                "topic {name:?} must stay on one broker set while the exclusive group {:?} \
                 subscribes to it; to move it, stop its producers, let its groups finish, run \
                 `apogee topic delete {name}` and `apogee topic create {name} --set SET`, and \
                 subscribe or bind its groups again",
                group.name
            ))),
            None => Ok(()),
        }
    }
}
