//! Carrying out clients' operations.

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::{QueueId, TopicId};
use apogeemq_store::Draft;

use super::roles::{Role, not_master};
use super::waiters::Waiter;
use super::{
    Cause, ConsumerId, Core, Effect, Now, Operation, Outcome, Question, Refused, Reservation,
    Search, Ticket, queries,
};
use crate::state::stored::change::Kind;
use crate::state::{Numbering, Receipt, stored};

/// `None` means that the answer comes later.
type Answer = Result<Option<Outcome>, Refused>;

impl Core {
    pub(super) fn operate(
        &mut self,
        now: Now,
        ticket: Ticket,
        operation: Operation,
        reservation: Reservation,
    ) -> Answer {
        let consumer_id = |number| ConsumerId(ticket.session, number);
        match operation {
            Operation::Append { queues, batch, numbering } => {
                self.check_writable()?;
                let receipt = self.append(now, &queues, batch, numbering, reservation)?;
                let waiter = Waiter {
                    ticket,
                    since: now.instant,
                    sequence: receipt.sequence,
                    receipt: Some(receipt),
                };
                self.waiters.add(
                    waiter,
                    self.serving_master().is_some_and(|master| master.waits_for_slaves()),
                );
            }
            Operation::Settle(settle) => {
                self.check_writable()?;
                let (holder, topic, sequence) =
                    (consumer_id(settle.consumer), settle.topic, self.journal.end());
                let acks = self.leases.settle(&self.state, self.view.epoch, holder, settle)?;
                self.stirred.insert(topic);
                self.log(now, Kind::Settlement(acks), reservation);
                self.waiters
                    .add(Waiter { ticket, since: now.instant, sequence, receipt: None }, true);
            }
            Operation::OpenConsumer { consumer, group, topic, credit, filter_version } => {
                self.check_writable()?;
                self.leases.open(
                    &self.state,
                    consumer_id(consumer),
                    (group, topic),
                    credit,
                    filter_version,
                )?;
                self.stirred.insert(topic);
                return Ok(Some(Outcome::Done));
            }
            Operation::CloseConsumer { consumer } => {
                self.stirred.extend(self.leases.close(consumer_id(consumer), true));
                return Ok(Some(Outcome::Done));
            }
            Operation::Lag { group, topic } => {
                self.serving_master().ok_or_else(not_master)?;
                if self.outbox.is_full_for(ticket.session) {
                    return Err(Cause::Unavailable
                        .because("earlier answers on this connection have not been read"));
                }
                return queries::lag(&self.state, &self.leases, group, topic).map(Some);
            }
            Operation::Read(read) => {
                self.check_readable(read.topic)?;
                self.stirred.insert(read.topic);
                self.cursors.open(now, &self.state, ticket, read)?;
            }
            Operation::Bounds { topic, group } => {
                self.check_readable(topic)?;
                if self.serving_master().is_none()
                    && group.is_some_and(|group| self.state.subscription(group, topic).is_none())
                {
                    return Err(not_master());
                }
                return queries::bounds(&self.state, self.state.tip.epoch, topic, group).map(Some);
            }
            Operation::OffsetsAt { topic, time } => {
                self.search(ticket, topic, Question::OffsetsAt(time))?
            }
            Operation::Find { topic, needle, limit } => {
                self.search(
                    ticket,
                    topic,
                    Question::Find { needle, committed: self.state.tip.next, limit },
                )?;
            }
            Operation::HandOver { successor, leaving } => {
                let Role::Master(master) = &mut self.role else { return Err(not_master()) };
                master.begin_hand_over(
                    now.instant,
                    ticket,
                    successor,
                    leaving,
                    &mut self.outbox,
                )?;
            }
            Operation::Peer(operation) => return self.serve_peer(now, ticket, operation),
        }
        Ok(None)
    }

    fn append(
        &mut self,
        now: Now,
        queues: &[QueueId],
        batch: Batch,
        numbering: Option<Numbering>,
        reservation: Reservation,
    ) -> Result<Receipt, Refused> {
        if let Some(numbering) = numbering
            && let Some(receipt) = self.admission.first_copy(&self.state, numbering, &batch)?
        {
            return Ok(receipt);
        }
        self.serving_master().ok_or_else(not_master)?.check_connected(now.instant)?;
        self.disk.admit(batch.bytes().len())?;
        let placements = self.admission.place(&self.state, queues, &batch)?;
        let note = numbering.map_or_else(Vec::new, |numbering| {
            stored::note(Kind::Numbering(numbering.to_stored()))
        });
        let record = self.write(
            now,
            Draft { batch: Some(batch), placements, note, ..Draft::default() },
            reservation,
        );
        let receipt = Receipt::of(&record, numbering.map_or(0, |numbering| numbering.first));
        if let Some(numbering) = numbering {
            self.admission.remember(numbering.producer, receipt.clone());
        }
        Ok(receipt)
    }

    fn search(
        &mut self,
        ticket: Ticket,
        topic: TopicId,
        question: Question,
    ) -> Result<(), Refused> {
        self.check_readable(topic)?;
        let bounds =
            queries::topic(&self.state, topic)?.queues.iter().map(|queue| (queue.start, queue.end));
        let search =
            Search { topic, epoch: self.state.tip.epoch, bounds: bounds.collect(), question };
        self.outbox.effect(Effect::Search(ticket, search));
        Ok(())
    }

    fn check_writable(&self) -> Result<(), Refused> {
        if self.serving_master().ok_or_else(not_master)?.is_handing_over() {
            return Err(Cause::NotMaster.because("the master is handing over"));
        }
        Ok(())
    }

    /// A slave that lacks a topic may just be behind, so only a master says that there is none.
    fn check_readable(&self, topic: TopicId) -> Result<(), Refused> {
        let can_read = self.serving_master().is_some()
            || self.has_whole_log() && self.state.topics.contains_key(&topic);
        can_read.then_some(()).ok_or_else(not_master)
    }
}
