//! Which groups a topic's messages go to.
//!
//! A message is tested against all of a topic's bindings once, when it joins its queue, and its
//! offset is noted for each bound group that it matches. So a binding counts from its record to the
//! record that removes it, and a group costs nothing for the messages that are not its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use apogeemq_protocol::batch::Run;
use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::routing::{MAX_TOPIC_WEIGHT, Router, weight};
use apogeemq_protocol::{GroupId, QueueId, TopicId};
use apogeemq_store::Placement;

use super::{Progress, Routed, State, Subscription, stored};

/// The subscribers of one topic. It follows from the groups, and is not saved.
#[derive(Clone, Debug, Default)]
pub(crate) struct Audience {
    /// Each with the bindings that the router has of it.
    groups: BTreeMap<GroupId, stored::Bindings>,
    router: Router<GroupId>,
    /// The weight of what the router has given up, and may still have the memory of.
    removed: usize,
}

/// The rest follows from the groups, but for how they came about.
impl PartialEq for Audience {
    fn eq(&self, other: &Self) -> bool {
        self.groups == other.groups
    }
}

impl Audience {
    /// With `None`, the group no longer subscribes.
    fn set(&mut self, group: GroupId, bindings: Option<stored::Bindings>) {
        let earlier = Vec::from_iter(self.groups.remove(&group).unwrap_or_default().decoded());
        earlier.iter().for_each(|binding| self.router.remove(binding, group));
        self.removed += weight(&earlier);
        self.groups.extend(bindings.map(|bindings| (group, bindings)));
        let mut new = group..=group;
        if self.removed > MAX_TOPIC_WEIGHT {
            (self.router, self.removed, new) =
                (Router::default(), 0, GroupId(0)..=GroupId(u64::MAX));
        }
        for (&group, bindings) in self.groups.range(new) {
            bindings.decoded().for_each(|binding| self.router.add(&binding, group));
        }
    }
}

impl State {
    /// The groups that subscribe to a topic.
    pub fn subscribers(&self, topic: TopicId) -> impl Iterator<Item = (GroupId, &Subscription)> {
        let groups =
            self.audiences.get(&topic).into_iter().flat_map(|audience| audience.groups.keys());
        groups.filter_map(move |&group| Some((group, self.subscription(group, topic)?)))
    }

    /// How far each clustering group, and each member of a broadcasting one, has come in a queue.
    pub(super) fn progress_in(&self, id: QueueId) -> impl Iterator<Item = &Progress> {
        static UNTOUCHED: std::sync::LazyLock<Progress> =
            std::sync::LazyLock::new(Progress::default);
        let positions = self.subscribers(id.topic).flat_map(|(group, subscription)| {
            subscription.positions(self.groups[&group].rules.broadcasting)
        });
        positions.map(move |(_, position)| position.queues.get(&id.number).unwrap_or(&UNTOUCHED))
    }

    /// The messages of `runs`, counted from the first, that no group would take.
    pub fn unrouted<'a>(&self, runs: impl Iterator<Item = (TopicId, &'a Run)>) -> Vec<u32> {
        let (mut unrouted, mut numbers) = (Vec::new(), 0..);
        let mut filters = (None, Vec::new());
        for (topic, run) in runs {
            if filters.0 != Some(topic) {
                let plain = self.subscribers(topic).filter(|(_, it)| it.bindings.is_none());
                let parsed =
                    plain.flat_map(|(_, it)| Filter::parse(&it.filter.tags, &it.filter.selector));
                filters = (Some(topic), parsed.collect());
            }
            let router = self.audiences.get(&topic).map(|audience| &audience.router);
            for (entry, number) in run.entries().zip(&mut numbers) {
                let is_taken = router.is_some_and(|router| router.matches(&entry))
                    || filters.1.iter().any(|filter| filter.matches(&entry));
                unrouted.extend((!is_taken).then_some(number));
            }
        }
        unrouted
    }

    /// Notes a run that has joined its queue for the groups that it matches, and adds those to `reached`.
    pub(super) fn route(
        &mut self,
        placement: &Placement,
        run: &Run,
        reached: &mut BTreeSet<(TopicId, GroupId)>,
    ) {
        let QueueId { topic, number } = placement.queue;
        let Range { start, end } = placement.offset.0..placement.end().0;
        let Some(Audience { router, .. }) = self.audiences.get(&topic) else { return };
        let mut give = |id: GroupId, offsets: Range<u64>| {
            let subscription =
                self.groups.get_mut(&id).and_then(|it| it.subscriptions.get_mut(&topic));
            let positions = subscription.into_iter().flat_map(Subscription::positions_mut);
            let routed = positions.filter_map(|it| it.queues.get_mut(&number)?.routed.as_mut());
            routed.for_each(|routed| routed.offsets.insert(offsets.clone()));
            reached.insert((topic, id));
        };
        router.fanout().iter().for_each(|&id| give(id, start..end));
        if !router.selects() {
            return;
        }
        // The groups that the last message matched, in order, each with where its stretch began.
        let (mut open, mut next, mut targets) =
            (Vec::<(GroupId, u64)>::new(), Vec::new(), Vec::new());
        for (offset, entry) in (start..).zip(run.entries()) {
            router.select(&entry, &mut targets);
            let mut earlier = open.drain(..).peekable();
            for &target in &targets {
                while let Some((id, since)) = earlier.next_if(|(id, _)| *id < target) {
                    give(id, since..offset);
                }
                next.push(earlier.next_if(|(id, _)| *id == target).unwrap_or((target, offset)));
            }
            earlier.for_each(|(id, since)| give(id, since..offset));
            std::mem::swap(&mut open, &mut next);
        }
        open.into_iter().for_each(|(id, since)| give(id, since..end));
    }

    /// Catches up with subscriptions that have come, changed or gone.
    pub(super) fn gather_audiences(&mut self, changed: Vec<(TopicId, GroupId)>) {
        for (topic, group) in changed {
            let bindings =
                self.subscription(group, topic).map(|it| it.bindings.clone().unwrap_or_default());
            let audience = self.audiences.entry(topic).or_default();
            audience.set(group, bindings);
            if audience.groups.is_empty() {
                self.audiences.remove(&topic);
            }
            self.route_from_here(group, topic);
        }
    }

    /// Begins to route to a bound group in each queue in which one of its positions is new.
    pub(super) fn route_from_here(&mut self, id: GroupId, topic: TopicId) {
        let Some((group, queues)) = self.groups.get_mut(&id).zip(self.topics.get(&topic)) else {
            return;
        };
        let bound = group.subscriptions.get_mut(&topic).filter(|it| it.bindings.is_some());
        let unused = usize::from(group.rules.broadcasting);
        for position in bound.into_iter().flat_map(Subscription::positions_mut).skip(unused) {
            for (number, queue) in (0..).zip(&queues.queues) {
                let fresh = || Routed { from: queue.end.0, offsets: Default::default() };
                position.queue_mut(number).routed.get_or_insert_with(fresh);
            }
        }
    }
}
