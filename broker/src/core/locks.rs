//! Queue locks, with which members that keep cursors consume in order.
//!
//! A change of holder is logged, so a new master knows who held each lock, and keeps it from others
//! for as long as that member may still trust it. A renewal waits for an empty record, which a
//! master that has been replaced without knowing it cannot commit.

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_protocol::limits::MAX_MEMBER_BYTES;
use apogeemq_protocol::{GroupId, QueueId, TopicId};
use apogeemq_store::Draft;
use tokio::time::Instant;

use super::leases::FeedKey;
use super::{Cause, Core, Lock, Now, Outcome, Refused, Ticket, queries};
use crate::state::stored;
use crate::state::stored::change::Kind;

/// From the last renewal.
const LIFETIME: Duration = Duration::from_secs(60);
/// How long a member goes on without one.
const TRUST: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Locks {
    /// Of the locks from before this master's time.
    inherited_until: Instant,
    /// Each with when it lapses. The member is empty if it has been given up.
    latest: BTreeMap<(GroupId, QueueId), (String, Instant)>,
}

impl Locks {
    /// For an epoch that begins `now`.
    pub fn new(now: Instant) -> Self {
        Self { inherited_until: now + TRUST, latest: BTreeMap::new() }
    }

    pub fn forget_lapsed(&mut self, now: Instant) {
        self.latest.retain(|_, (_, until)| now < *until);
    }

    pub fn has_any(&self, group: GroupId) -> bool {
        let locks = self.latest.range((group, QueueId::default())..);
        locks.take_while(|((of, _), _)| *of == group).any(|(_, (member, _))| !member.is_empty())
    }
}

impl Core {
    pub(super) fn lock(&mut self, now: Now, ticket: Ticket, lock: Lock) -> Result<(), Refused> {
        let Lock { group, member, queues, release } = lock;
        if !(1..=MAX_MEMBER_BYTES).contains(&member.len()) {
            let reason = format_args!("a member's name has 1 to {MAX_MEMBER_BYTES} bytes");
            return Err(Cause::Invalid.because(reason));
        }
        let next_holder = if release { "" } else { &member };
        let (mut granted, mut changes) = (Vec::new(), BTreeMap::<TopicId, Vec<u32>>::new());
        for id in queues.into_iter().filter(|id| queries::queue(&self.state, *id).is_ok()) {
            let Some((topic, number)) = queries::subscribed_as(&self.state, group, id) else {
                continue;
            };
            let inherited = self.state.subscription(group, topic).and_then(|subscription| {
                Some((&*subscription.owners.get(&number)?.member, self.locks.inherited_until))
            });
            let latest = self.locks.latest.get(&(group, id)).map(|(it, until)| (&**it, *until));
            let (holder, until) = latest.or(inherited).unwrap_or(("", now.instant));
            let is_free = (holder.is_empty() || until <= now.instant)
                && !self.leases.has_consumers(&FeedKey { topic, group, member: String::new() });
            if holder != member && (release || !is_free) {
                continue;
            }
            if holder != next_holder {
                changes.entry(topic).or_default().push(number);
            }
            self.locks.latest.insert((group, id), (next_holder.into(), now.instant + LIFETIME));
            granted.extend((!release).then_some(id));
        }
        if changes.is_empty() && !granted.is_empty() && self.view.members.len() > 1 {
            self.write(now, Draft::default(), None);
        }
        for (topic, queues) in changes {
            let (group_id, topic_id, member) = (group.0, topic.0, next_holder.into());
            self.log(
                now,
                Kind::Ownership(stored::Ownership { group_id, topic_id, queues, member }),
                None,
            );
        }
        self.answer_once_committed(now, ticket, Outcome::Locked(granted));
        Ok(())
    }
}
