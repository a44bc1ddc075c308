//! Topics, groups and subscriptions coming, changing and going.

use std::collections::BTreeSet;

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::{GroupId, TopicId};

use super::{Position, Queue, State, Subscription, stored};

impl State {
    pub(super) fn change_catalog(&mut self, change: &stored::CatalogChange) {
        for wanted in &change.topics {
            let topic = self.topics.entry(TopicId(wanted.id)).or_default();
            topic.name.clone_from(&wanted.name);
            topic.entry.clone_from(&wanted.entry);
            topic.rules = wanted.rules.unwrap_or_default();
            topic.group = (wanted.group_id != 0).then_some(GroupId(wanted.group_id));
            let queues = wanted.queues.min(MAX_QUEUES_PER_SET) as usize;
            topic.queues.resize_with(queues.max(topic.queues.len()), Queue::default);
        }
        change.groups.iter().for_each(|wanted| self.change_group(wanted));

        let mut removed_topics: BTreeSet<_> =
            change.removed_topics.iter().map(|&id| TopicId(id)).collect();
        change.removed_groups.iter().for_each(|&id| _ = self.groups.remove(&GroupId(id)));
        if let Some(survivors) = &change.survivors {
            let (topics, groups) =
                (BTreeSet::from_iter(&survivors.topics), BTreeSet::from_iter(&survivors.groups));
            removed_topics.extend(self.topics.keys().filter(|id| !topics.contains(&id.0)));
            self.groups.retain(|id, _| groups.contains(&id.0));
        }
        if !removed_topics.is_empty() {
            self.topics.retain(|id, _| !removed_topics.contains(id));
            self.groups
                .values_mut()
                .for_each(|group| group.subscriptions.retain(|id, _| !removed_topics.contains(id)));
        }
        let mut pins = std::mem::take(&mut self.pins);
        pins.retain(|queue| self.queue(queue).is_some() && !self.is_orphaned(queue));
        self.pins = pins;
        self.release_all_spared();
        self.transactions.retain(|lane| self.topics.contains_key(&lane.topic));
        self.catalog_version = self.catalog_version.max(change.version);
    }

    fn change_group(&mut self, wanted: &stored::Group) {
        let mut group = self.groups.remove(&GroupId(wanted.id)).unwrap_or_default();
        group.name.clone_from(&wanted.name);
        group.entry.clone_from(&wanted.entry);
        (group.paused, group.rules) = (wanted.paused, wanted.rules.clone().unwrap_or_default());
        let mut earlier = std::mem::take(&mut group.subscriptions);
        for wanted in &wanted.subscriptions {
            let topic = TopicId(wanted.topic_id);
            let subscription = earlier.remove(&topic).unwrap_or_else(|| {
                let floors = self.starting_floors(topic, wanted.start_at_end);
                let position = Position {
                    queues: self.progress_from(topic, &floors).collect(),
                    ..Position::default()
                };
                Subscription { position, ..Subscription::default() }
            });
            let (filter, retry_queue, open) =
                (wanted.filter.clone().unwrap_or_default(), wanted.retry_queue, wanted.open);
            let subscription = Subscription { filter, retry_queue, open, ..subscription };
            group.subscriptions.insert(topic, subscription);
        }
        self.groups.insert(GroupId(wanted.id), group);
    }
}
