//! What an operator can order: resetting a group, cancelling pending messages, and replaying or
//! purging dead letters.

use apogeemq_protocol::limits::MAX_REPLAYED_MESSAGES;
use apogeemq_protocol::{Epoch, GroupId, QueueId, QueueOffset, TopicId};

use super::moves::Work;
use super::transfer::Transfer;
use super::{Cause, Core, Now, Offsets, Outcome, Refused, Reset, Ticket, queries};
use crate::state::stored::change::Kind;
use crate::state::{count, pending_lane, stored};

impl Core {
    pub(super) fn reset(&mut self, now: Now, ticket: Ticket, reset: Reset) -> Result<(), Refused> {
        let Reset { group, topic, positions, drop_retries } = reset;
        positions.iter().try_for_each(|position| self.check_epoch(position.epoch))?;
        let (_, subscriber, subscription) = queries::subscribed(&self.state, group, topic)?;
        let mut floors = std::collections::BTreeMap::new();
        for position in positions {
            let queue = queries::queue(&self.state, QueueId { topic, number: position.queue })?;
            floors.insert(
                position.queue,
                position.offset.min(queue.end_as_of(position.epoch.unwrap_or(self.view.epoch))).0,
            );
        }
        let floors: Vec<_> =
            floors.into_iter().map(|(queue, offset)| stored::Floor { queue, offset }).collect();

        let (mut transfer, waiting) =
            (Transfer::default(), pending_lane(subscriber.retry_queue(subscription)));
        if drop_retries {
            // Those that are logged and not committed too, since this record follows them.
            self.leaving.release(
                &mut transfer,
                waiting,
                0..self.admission.end(&self.state, waiting).0,
            );
        }
        transfer.changes.push(Kind::Reset(stored::Reset {
            group_id: group.0,
            topic_id: topic.0,
            floors: floors.clone(),
            drop_retries,
        }));
        self.log_owed(now);
        self.leases.begin_reset(topic, group, &mut self.outbox);
        self.log_transfer(now, transfer);
        for stored::Floor { queue: number, offset } in floors {
            let queue = QueueId { topic, number };
            self.commits.rewind(group, queue, QueueOffset(offset), self.journal.end());
        }
        self.stirred.insert(topic);
        self.answer_once_committed(now, ticket, Outcome::Done);
        Ok(())
    }

    pub(super) fn cancel(
        &mut self,
        now: Now,
        ticket: Ticket,
        topic: TopicId,
        offsets: Vec<Offsets>,
        epoch: Option<Epoch>,
    ) -> Result<(), Refused> {
        let offsets = self.existing(topic, offsets, epoch, pending_lane)?;
        self.release(now, ticket, topic, offsets);
        Ok(())
    }

    pub(super) fn release_dead(
        &mut self,
        now: Now,
        ticket: Ticket,
        (id, replay): (GroupId, bool),
        offsets: Vec<Offsets>,
        epoch: Option<Epoch>,
    ) -> Result<(), Refused> {
        let unknown = || {
            Cause::UnknownGroup.because(format_args!(
                "this broker set has no group with id {id}; it may have been deleted"
            ))
        };
        let group = self.state.groups.get(&id).ok_or_else(unknown)?;
        let (dead, retries) =
            (TopicId(group.rules.dead_topic_id), TopicId(group.rules.retry_topic_id));
        let offsets = self.existing(dead, offsets, epoch, |queue| queue)?;
        if !replay {
            self.release(now, ticket, dead, offsets);
            return Ok(());
        }
        if group.rules.broadcasting {
            return Err(Cause::Conflict.because(format_args!(
                "group {:?} broadcasts, so a replay would also reach the members that handled the messages; send them again or purge them", group.name
            )));
        }
        let mut letters = 0;
        for (number, range) in &offsets {
            let here = count(self.leaving.live(
                &self.state,
                QueueId { topic: dead, number: *number },
                range,
            ));
            if here > 0 && self.state.is_orphaned(QueueId { topic: retries, number: *number }) {
                return Err(Cause::Conflict.because("some of these letters are of a topic that has been deleted, and can only be read or purged"));
            }
            letters += here;
            if letters > MAX_REPLAYED_MESSAGES {
                return Err(Cause::OverLimit.because(format_args!(
                    "the request replays {letters} letters or more but the limit is {MAX_REPLAYED_MESSAGES}"
                )));
            }
        }
        self.moves
            .add(Some(ticket), Work::Replay { dead, retries, offsets: offsets.into(), count: 0 });
        Ok(())
    }

    fn release(&mut self, now: Now, ticket: Ticket, topic: TopicId, offsets: Vec<Offsets>) {
        let (mut transfer, mut released) = (Transfer::default(), 0);
        for (number, range) in offsets {
            let queue = QueueId { topic, number };
            released += count(self.leaving.live(&self.state, queue, &range));
            self.leaving.release(&mut transfer, queue, range);
        }
        self.log_transfer(now, transfer);
        self.answer_once_committed(now, ticket, Outcome::Counted(released));
    }

    /// What there is of `offsets` in a `lane` of their queues, and was there during `epoch`.
    pub(super) fn existing(
        &self,
        topic: TopicId,
        offsets: Vec<Offsets>,
        epoch: Option<Epoch>,
        lane: fn(QueueId) -> QueueId,
    ) -> Result<Vec<Offsets>, Refused> {
        self.check_epoch(epoch)?;
        let mut existing = Vec::new();
        for (number, range) in offsets {
            queries::queue(&self.state, QueueId { topic, number })?;
            let id = lane(QueueId { topic, number });
            let end = self
                .state
                .queue(id)
                .map_or(0, |queue| queue.end_as_of(epoch.unwrap_or(self.view.epoch)).0);
            existing.extend(
                Some((id.number, range.start..range.end.min(end)))
                    .filter(|(_, range)| !range.is_empty()),
            );
        }
        Ok(super::mentions::Mentions::default().first(existing))
    }
}
