//! The positions of groups whose members keep cursors, and commit only their floors.
//!
//! The last commit wins, even if it is lower. But after an operator's reset a member does not know
//! that its cursor is void, so commits count for nothing until a pull has been told.

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{GroupId, QueueId, QueueOffset, Sequence};

use super::leases::FeedKey;
use super::roles::not_master;
use super::{Cause, Core, Now, Outcome, Refused, Ticket, queries};
use crate::state::stored::change::Kind;
use crate::state::{State, stored};

/// What a master knows beyond the committed state.
#[derive(Debug, Default)]
pub(super) struct Commits {
    /// The floors that are logged, each with the end of the log that commits it.
    logged: BTreeMap<(GroupId, QueueId), (QueueOffset, Sequence)>,
    rewound: BTreeSet<(GroupId, QueueId)>,
}

impl Commits {
    /// Notes an operator's reset, which the log up to `end` holds.
    pub fn rewind(&mut self, group: GroupId, queue: QueueId, floor: QueueOffset, end: Sequence) {
        self.logged.insert((group, queue), (floor, end));
        self.rewound.insert((group, queue));
    }

    /// Where the group stands, if no pull has been told since it was reset.
    pub fn untold_floor(&self, state: &State, group: GroupId, id: QueueId) -> Option<QueueOffset> {
        self.rewound.contains(&(group, id)).then(|| self.floor(state, group, id))?
    }

    pub fn on_told(&mut self, group: GroupId, id: QueueId) {
        self.rewound.remove(&(group, id));
    }

    pub fn forget_committed(&mut self, committed: Sequence) {
        self.logged.retain(|_, (_, end)| *end > committed);
    }

    pub fn on_catalog(&mut self, state: &State) {
        self.rewound.retain(|(group, queue)| state.subscription(*group, queue.topic).is_some());
    }

    /// None if the group has yet to choose its start there.
    fn floor(&self, state: &State, group: GroupId, id: QueueId) -> Option<QueueOffset> {
        let (topic, number) = queries::subscribed_as(state, group, id)?;
        let subscription = state.subscription(group, topic)?;
        let end = state.queue(id)?.end;
        let committed = || subscription.position.queues.get(&number).map(|it| it.floor(end));
        match self.logged.get(&(group, id)) {
            Some(&(floor, end)) if end > state.tip.next => Some(floor),
            _ if number == RETRY_QUEUE || subscription.is_placed(number) => {
                Some(committed().unwrap_or_default())
            }
            _ => None,
        }
    }
}

impl Core {
    pub(super) fn commit_cursor(
        &mut self,
        now: Now,
        ticket: Ticket,
        (group, id): (GroupId, QueueId),
        offset: QueueOffset,
    ) -> Result<(), Refused> {
        let end = queries::queue(&self.state, id)?.end;
        // Such a cursor is of messages that are gone, and those that have their offsets are unread.
        if offset > self.admission.end(&self.state, id) {
            let reason = format_args!("offset {offset} is past the queue's end, which is {end}");
            return Err(Cause::Invalid.because(reason));
        }
        let offset = offset.min(end);
        let Some((topic, number)) = queries::subscribed_as(&self.state, group, id) else {
            // A retry queue stays when its subscription has gone.
            if !self.state.is_orphaned(id) {
                queries::subscribed(&self.state, group, id.topic)?;
            }
            self.outbox.answer(ticket, Ok(Outcome::Done));
            return Ok(());
        };
        let key = FeedKey { topic, group, member: String::new() };
        let next_held = |from| self.state.stretch(id, from, 1).start;
        let change = match self.commits.floor(&self.state, group, id) {
            _ if self.commits.rewound.contains(&(group, id)) => None,
            Some(floor) if offset <= floor => {
                // Members with leases move the floor without the others knowing, and so does expiry.
                let goes_back = next_held(offset) < floor
                    && number != RETRY_QUEUE
                    && !self.state.may_expire(id, offset.0..floor.0)
                    && !self.leases.has_consumers(&key);
                goes_back.then(|| {
                    self.log_owed(now);
                    self.leases.begin_reset(topic, group, &mut self.outbox);
                    let floors = vec![stored::Floor { queue: number, offset: offset.0 }];
                    let (group_id, topic_id) = (group.0, topic.0);
                    Kind::Reset(stored::Reset { group_id, topic_id, floors, drop_retries: false })
                })
            }
            _ => {
                self.leases.ack_below(&key, number, offset);
                let acked = vec![stored::Range::new(number, 0..offset.0)];
                Some(Kind::Settlement(stored::Settlement { acked, ..key.settlement() }))
            }
        };
        if let Some(change) = change {
            self.log(now, change, None);
            self.commits.logged.insert((group, id), (offset, self.journal.end()));
        }
        self.answer_once_committed(now, ticket, Outcome::Done);
        Ok(())
    }

    /// It does not wait for a floor to be committed. That floor is true all the same, and a client
    /// that times out here may go on from the queue's end.
    pub(super) fn cursor(&self, group: Option<GroupId>, id: QueueId) -> Result<Outcome, Refused> {
        let span = queries::span(&self.state, id)?;
        let committed = group.and_then(|group| self.commits.floor(&self.state, group, id));
        // A slave that knows of no commit may just be behind, and a reader would skip to the end.
        if committed.is_none() && self.serving_master().is_none() {
            return Err(not_master());
        }
        Ok(Outcome::Cursor { committed, span })
    }
}
