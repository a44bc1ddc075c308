//! Topics, groups and subscriptions coming, changing and going.

use std::collections::BTreeSet;

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::{GroupId, TopicId};

use super::{Position, Queue, State, Subscription, stored};

/// No id of the nameservers' has it.
const TEMPORARY_BIT: u64 = 1 << 63;

/// The id of the temporary group that the record with this sequence number brings.
pub(crate) fn temporary_group(at: apogeemq_protocol::Sequence) -> GroupId {
    GroupId(TEMPORARY_BIT | at.0)
}

pub(crate) fn is_temporary(group: GroupId) -> bool {
    group.0 & TEMPORARY_BIT != 0
}

/// The subscriptions whose topics' audiences have to be gathered again.
type Changed = Vec<(TopicId, GroupId)>;

impl State {
    /// The groups that the nameservers know.
    pub fn durable_groups(&self) -> impl Iterator<Item = (&GroupId, &super::Group)> {
        self.groups.range(..GroupId(TEMPORARY_BIT))
    }

    pub(super) fn change_catalog(&mut self, change: &stored::CatalogChange) {
        self.format_level = self.format_level.max(change.format_level);
        let mut changed = Changed::new();
        for wanted in &change.topics {
            let id = TopicId(wanted.id);
            let topic = self.topics.entry(id).or_default();
            topic.name.clone_from(&wanted.name);
            topic.entry.clone_from(&wanted.entry);
            topic.rules = wanted.rules.unwrap_or_default();
            topic.group = (wanted.group_id != 0).then_some(GroupId(wanted.group_id));
            let queues = wanted.queues.min(MAX_QUEUES_PER_SET) as usize;
            if queues > topic.queues.len() {
                topic.queues.resize_with(queues, Queue::default);
                changed.extend(self.subscribers(id).map(|(group, _)| (id, group)));
            }
        }
        change.groups.iter().for_each(|wanted| self.change_group(wanted, &mut changed));
        let mut removed_topics =
            BTreeSet::from_iter(change.removed_topics.iter().map(|&id| TopicId(id)));
        let mut removed_groups =
            Vec::from_iter(change.removed_groups.iter().map(|&id| GroupId(id)));
        if let Some(survivors) = &change.survivors {
            let (topics, groups) =
                (BTreeSet::from_iter(&survivors.topics), BTreeSet::from_iter(&survivors.groups));
            removed_topics.extend(self.topics.keys().filter(|id| !topics.contains(&id.0)));
            removed_groups
                .extend(self.durable_groups().map(|it| it.0).filter(|id| !groups.contains(&id.0)));
        }
        removed_groups.into_iter().for_each(|id| self.remove_group(id, &mut changed));
        if !removed_topics.is_empty() {
            for id in &removed_topics {
                self.topics.remove(id);
                self.audiences.remove(id);
            }
            self.priorities.0.retain(|queue| !removed_topics.contains(&queue.topic));
            self.groups
                .values_mut()
                .for_each(|group| group.subscriptions.retain(|id, _| !removed_topics.contains(id)));
        }
        self.gather_audiences(changed);
        let mut pins = std::mem::take(&mut self.pins);
        pins.retain(|queue| self.queue(queue).is_some() && !self.is_orphaned(queue));
        self.pins = pins;
        self.release_all_spared();
        self.transactions.retain(|lane| self.topics.contains_key(&lane.topic));
        self.catalog_version = self.catalog_version.max(change.version);
    }

    /// Nothing is pinned for a temporary group's sake, so nothing is released here.
    pub(super) fn change_temporary(&mut self, change: &stored::Temporary) {
        let mut changed = Changed::new();
        let wanted = change.group.iter().filter(|group| is_temporary(GroupId(group.id)));
        wanted.for_each(|wanted| self.change_group(wanted, &mut changed));
        let ended = change.ended.iter().map(|&id| GroupId(id)).filter(|&id| is_temporary(id));
        ended.for_each(|id| self.remove_group(id, &mut changed));
        self.gather_audiences(changed);
    }

    /// Their connections were to an earlier master.
    pub(super) fn end_temporaries(&mut self) {
        let ended = self.groups.range(GroupId(TEMPORARY_BIT)..).map(|(id, _)| id.0).collect();
        self.change_temporary(&stored::Temporary { group: None, ended });
    }

    fn change_group(&mut self, wanted: &stored::Group, changed: &mut Changed) {
        let id = GroupId(wanted.id);
        let mut group = self.groups.remove(&id).unwrap_or_default();
        group.name.clone_from(&wanted.name);
        group.entry.clone_from(&wanted.entry);
        (group.paused, group.rules) = (wanted.paused, wanted.rules.clone().unwrap_or_default());
        let mut earlier = std::mem::take(&mut group.subscriptions);
        for wanted in &wanted.subscriptions {
            let topic = TopicId(wanted.topic_id);
            let known = earlier.remove(&topic);
            if known.as_ref().is_none_or(|known| known.bindings != wanted.bindings) {
                changed.push((topic, id));
            }
            let subscription = known.unwrap_or_else(|| {
                let floors = self.starting_floors(topic, wanted.start_at_end);
                let position = Position {
                    queues: self.progress_from(topic, &floors).collect(),
                    ..Position::default()
                };
                Subscription { position, ..Subscription::default() }
            });
            let subscription = Subscription {
                filter: wanted.filter.clone().unwrap_or_default(),
                bindings: wanted.bindings.clone(),
                retry_queue: wanted.retry_queue,
                open: wanted.open,
                ..subscription
            };
            group.subscriptions.insert(topic, subscription);
        }
        changed.extend(earlier.into_keys().map(|topic| (topic, id)));
        self.groups.insert(id, group);
    }

    fn remove_group(&mut self, id: GroupId, changed: &mut Changed) {
        for (topic, subscription) in self.groups.remove(&id).unwrap_or_default().subscriptions {
            changed.push((topic, id));
            if !is_temporary(id) {
                self.keep_only_untaken(topic, &subscription.position);
            }
        }
    }
}
