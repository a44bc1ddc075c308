//! Whether the topics and groups that delete themselves are in use on this set.
//!
//! A master keeps this in memory, and the nameservers delete once all sets agree. So a new master
//! counts afresh, which gives consumers the whole grace to find it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{GroupId, TopicId};
use tokio::time::Instant;

use super::{Core, Now, Role, lag};
use crate::state::stored::change::Kind;
use crate::state::{Subscription, is_temporary, stored};

/// Several times what a client takes to reconnect.
const GRACE: Duration = Duration::from_secs(10);
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// What a master has to say of a topic or a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occupancy {
    /// It is in use, or was within the grace.
    InUse,
    /// It has not been in this epoch, but the grace has yet to pass.
    Unknown,
    /// It has been in this epoch, but not within the grace.
    Left,
    /// It has not been in this epoch, which has lasted longer than the grace.
    Unseen,
}

#[derive(Debug, Default)]
pub(super) struct Usage {
    /// By the id of a topic or a group.
    stays: BTreeMap<u64, Stay>,
    pub findings: Arc<BTreeMap<u64, Occupancy>>,
    next_review: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Stay {
    was_used: bool,
    unused_since: Option<Instant>,
}

impl Usage {
    /// A review looks at every topic, which creating thousands of plain ones is spared.
    pub fn is_touched_by(&self, change: &Kind) -> bool {
        let Kind::Catalog(change) = change else { return true };
        let is_plain =
            |it: &stored::Topic| it.group_id == 0 && !it.rules.is_some_and(|it| it.auto_delete);
        !(self.stays.is_empty() && change.groups.is_empty() && change.topics.iter().all(is_plain))
    }

    /// Takes the id of its group, or of its topic if it is temporary. It may come and go between two
    /// reviews, and must end a vacancy at once.
    pub fn note_consumer(&mut self, id: u64) {
        let Some(stay) = self.stays.get_mut(&id) else { return };
        *stay = Stay { was_used: true, unused_since: None };
        if self.findings.get(&id) != Some(&Occupancy::InUse) {
            Arc::make_mut(&mut self.findings).insert(id, Occupancy::InUse);
        }
    }
}

impl Core {
    pub(super) fn review_usage_if_due(&mut self, now: Now) {
        if self.usage.next_review.is_none_or(|at| at <= now.instant) {
            self.review_usage(now);
        }
    }

    /// It also follows each change of the catalog, so that no binding goes unseen.
    pub(super) fn review_usage(&mut self, now: Now) {
        let Role::Master(master) = &self.role else { return };
        let state = &self.state;
        let topics = state.topics.iter().filter(|(_, topic)| topic.rules.auto_delete);
        let topics = topics.map(|(&topic, _)| {
            let mut subscribers = state.subscribers(topic);
            (
                topic.0,
                Some(subscribers.any(|(group, it)| self.holds_topic(now, (topic, group), it))),
            )
        });
        let groups = state.durable_groups().filter(|(_, group)| {
            group.rules.auto_delete
                && state.topics.contains_key(&TopicId(group.rules.retry_topic_id))
        });
        let groups = groups.map(|(&id, group)| {
            let is_used = group.subscriptions.keys().any(|&it| self.leases.is_attended(it, id));
            // While a group has no topic, its consumers wait where no broker sees them.
            (id.0, (!group.subscriptions.is_empty()).then_some(is_used))
        });

        let (mut stays, mut findings) = (BTreeMap::new(), BTreeMap::new());
        for (id, is_used) in topics.chain(groups) {
            let earlier = self.usage.stays.get(&id).copied().unwrap_or_default();
            // Consumers may be kept from a master that is cut off.
            let counts = is_used == Some(false) && !master.is_cut_off();
            let unused_since = counts.then(|| earlier.unused_since.unwrap_or(now.instant));
            let stay = Stay { was_used: earlier.was_used || is_used == Some(true), unused_since };
            let is_over = unused_since.is_some_and(|since| now.instant >= since + GRACE);
            let occupancy = match (stay.was_used, is_over) {
                (true, false) => Occupancy::InUse,
                (true, true) => Occupancy::Left,
                (false, true) => Occupancy::Unseen,
                (false, false) => Occupancy::Unknown,
            };
            findings.insert(id, occupancy);
            stays.insert(id, stay);
        }
        (self.usage.stays, self.usage.next_review) = (stays, Some(now.instant + REVIEW_INTERVAL));
        if *self.usage.findings != findings {
            self.usage.findings = findings.into();
        }
    }

    /// A group that has lost its last binding holds the topic until it has taken what was routed.
    fn holds_topic(
        &self,
        now: Now,
        (topic, id): (TopicId, GroupId),
        subscription: &Subscription,
    ) -> bool {
        if is_temporary(id) || subscription.bindings.as_ref().is_none_or(|it| !it.each.is_empty()) {
            return true;
        }
        let (mut rows, group) = (Vec::new(), (id, &self.state.groups[&id]));
        let known = (&self.state, &self.leases);
        let rest =
            lag::count_subscription(known, now.wall, group, (topic, subscription), &mut rows);
        rest.retrying + rest.in_flight > 0 || rows.iter().any(|row| row.waiting + row.in_flight > 0)
    }
}
