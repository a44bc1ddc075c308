//! Emptying a topic at an operator's word.
//!
//! Its groups are reset in the same record. Otherwise consumers would go on with what they have
//! prefetched, and a failure would bring a purged message back as a retry.

use apogeemq_protocol::{GroupId, QueueId, TopicId};

use super::transfer::Transfer;
use super::{Cause, Core, Now, Outcome, Refused, Ticket, queries};
use crate::state::stored::change::Kind;
use crate::state::{is_temporary, pending_lane, stored};

impl Core {
    pub(super) fn purge(&mut self, now: Now, ticket: Ticket, id: TopicId) -> Result<(), Refused> {
        let topic = queries::topic(&self.state, id)?;
        if topic.group.is_some() {
            return Err(Cause::Invalid.because(format_args!(
                "topic {:?} belongs to a group; purge that group, or its dead letters",
                topic.name
            )));
        }
        let mut messages = 0;
        for (number, queue) in (0..).zip(&topic.queues) {
            let id = QueueId { topic: id, number };
            // Those that are logged and not committed too, since this record follows them.
            messages += self.admission.end(&self.state, id).0 - queue.start.0;
            messages += self.state.pins.count(id);
        }

        let (mut transfer, mut groups) = (Transfer::default(), Vec::new());
        // A temporary group would not outlive its consumer's end.
        for (group, it) in self.state.subscribers(id).filter(|(group, _)| !is_temporary(*group)) {
            let waiting = pending_lane(self.state.groups[&group].retry_queue(it));
            let end = self.admission.end(&self.state, waiting);
            self.leaving.release(&mut transfer, waiting, 0..end.0);
            groups.push(group.0);
        }
        self.log_owed(now);
        groups.iter().for_each(|&it| self.leases.begin_reset(id, GroupId(it), &mut self.outbox));
        transfer.changes.push(Kind::Purge(stored::Purge { topic_id: id.0, groups }));
        self.log_transfer(now, transfer);
        self.answer_once_committed(now, ticket, Outcome::Counted(messages));
        Ok(())
    }

    pub(super) fn on_purge(&mut self, now: Now, purge: &stored::Purge) {
        let topic = TopicId(purge.topic_id);
        purge.groups.iter().for_each(|&it| self.leases.end_reset(now.instant, topic, GroupId(it)));
        self.leases.follow(&self.state, &mut self.outbox, &mut self.stirred);
        self.stirred.insert(topic);
    }
}
