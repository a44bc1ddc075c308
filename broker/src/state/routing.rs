//! Which groups a topic's messages go to.
//!
//! A message is tested against all of a topic's bindings once, when it joins its queue, and its
//! offset is noted for each bound group that it matches. So a binding counts from its record to the
//! record that removes it, and a group costs nothing for the messages that are not its own.

use std::collections::BTreeSet;
use std::ops::Range;

use apogeemq_protocol::batch::Run;
use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::routing::Router;
use apogeemq_protocol::{GroupId, QueueId, TopicId};
use apogeemq_store::Placement;

use super::{Progress, Routed, State, Subscription};

/// The subscribers of one topic. It follows from the groups, and is not saved.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Audience {
    groups: BTreeSet<GroupId>,
    router: Router<GroupId>,
}

impl State {
    /// The groups that subscribe to a topic.
    pub fn subscribers(&self, topic: TopicId) -> impl Iterator<Item = (GroupId, &Subscription)> {
        let groups = self.audiences.get(&topic).into_iter().flat_map(|audience| &audience.groups);
        groups.filter_map(move |&group| Some((group, self.subscription(group, topic)?)))
    }

    /// How far each clustering group, and each member of a broadcasting one, has come in a queue.
    pub(super) fn progress_in(&self, id: QueueId) -> impl Iterator<Item = &Progress> {
        static UNTOUCHED: std::sync::LazyLock<Progress> =
            std::sync::LazyLock::new(Progress::default);
        let positions = self.subscribers(id.topic).flat_map(|(group, subscription)| {
            let shared =
                (!self.groups[&group].rules.broadcasting).then_some(&subscription.position);
            subscription.members.values().chain(shared)
        });
        positions.map(move |position| position.queues.get(&id.number).unwrap_or(&UNTOUCHED))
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
        reached: &mut Vec<(TopicId, GroupId)>,
    ) {
        let (QueueId { topic, number }, end) = (placement.queue, placement.end().0);
        let Some(Audience { router, .. }) = self.audiences.get(&topic) else { return };
        let mut give = |targets: &[GroupId], offsets: Range<u64>| {
            for id in targets {
                let subscription =
                    self.groups.get_mut(id).and_then(|it| it.subscriptions.get_mut(&topic));
                let Some(subscription) = subscription else { continue };
                let progress =
                    subscription.positions_mut().filter_map(|it| it.queues.get_mut(&number));
                progress
                    .flat_map(|it| &mut it.routed)
                    .for_each(|it| it.offsets.insert(offsets.clone()));
                reached.push((topic, *id));
            }
        };
        give(router.fanout(), placement.offset.0..end);
        if router.selects() {
            let (mut since, mut targets, mut next) = (placement.offset.0, Vec::new(), Vec::new());
            for (offset, entry) in (since..).zip(run.entries()) {
                next.clear();
                router.select(&entry, &mut next);
                if next != targets {
                    give(&targets, since..offset);
                    std::mem::swap(&mut targets, &mut next);
                    since = offset;
                }
            }
            give(&targets, since..end);
        }
    }

    /// Catches up with subscriptions that have come, changed or gone.
    pub(super) fn gather_audiences(&mut self, mut changed: Vec<(TopicId, GroupId)>) {
        changed.sort_unstable();
        for changed in changed.chunk_by(|one, other| one.0 == other.0) {
            let topic = changed[0].0;
            let mut groups = self.audiences.remove(&topic).unwrap_or_default().groups;
            groups.extend(changed.iter().map(|(_, group)| *group));
            let mut router = Router::default();
            groups.retain(|&group| {
                let subscription = self.subscription(group, topic);
                let bindings = subscription.into_iter().flat_map(|it| &it.bindings);
                bindings.flat_map(|it| it.decoded()).for_each(|it| router.add(&it, group));
                subscription.is_some()
            });
            if !groups.is_empty() {
                self.audiences.insert(topic, Audience { groups, router });
            }
            changed.iter().for_each(|&(topic, group)| self.route_from_here(group, topic));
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
