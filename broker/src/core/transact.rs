//! The commit of a transacted session: one record that holds its sends and its acks.
//!
//! Everything that can refuse it comes before anything that changes. A repeat is recognised before
//! the leases are looked at, since the first copy has ended those.

use apogeemq_node::Principal;
use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::{Epoch, GroupId, TopicId};
use apogeemq_store::Draft;

use super::waiters::{Promise, Waiter};
use super::{Core, Now, Offsets, Outcome, Refused, Reservation, Target, Ticket};
use crate::state::stored::change::Kind;
use crate::state::{Numbering, Receipt};

/// About what a record takes that holds only a numbering.
const BARE_RECORD_BYTES: usize = 64;

#[derive(Debug)]
pub(crate) struct Transact {
    pub targets: Vec<Target>,
    /// Its messages have been checked. There is none if nothing is sent, or in a withdrawal.
    pub batch: Option<Batch>,
    /// Each of another consumer.
    pub acks: Vec<Acks>,
    pub numbering: Numbering,
    /// Only finds out whether the set has the transaction, and otherwise keeps it out for good.
    pub withdraw: bool,
}

/// What one consumer of the operation's session acks.
#[derive(Clone, Debug)]
pub(crate) struct Acks {
    pub consumer: u64,
    pub group: GroupId,
    pub topic: TopicId,
    /// These two are of the delivery.
    pub epoch: Epoch,
    pub generation: u64,
    pub offsets: Vec<Offsets>,
}

impl Core {
    pub(super) fn transact(
        &mut self,
        now: Now,
        ticket: Ticket,
        principal: &Principal,
        transact: Transact,
        reservation: Reservation,
    ) -> Result<(), Refused> {
        transact.acks.iter().try_for_each(|acks| self.check_epoch(Some(acks.epoch)))?;
        let receipt = match transact.withdraw {
            true => self.withdraw(now, principal, transact.numbering, reservation)?,
            false => self.store_transaction(now, ticket, principal, transact, reservation)?,
        };
        let sequence = receipt.sequence;
        let promise =
            if receipt.withdrawn { Promise::Other(Outcome::Done) } else { Promise::Send(receipt) };
        self.waiters.add(Waiter { ticket, since: now.instant, sequence, promise }, true);
        Ok(())
    }

    fn store_transaction(
        &mut self,
        now: Now,
        ticket: Ticket,
        principal: &Principal,
        Transact { targets, batch, acks, numbering, .. }: Transact,
        reservation: Reservation,
    ) -> Result<Receipt, Refused> {
        if let Some(receipt) = self.admission.first_copy(&self.state, numbering, batch.as_ref())? {
            return Ok(receipt);
        }
        let held = acks
            .iter()
            .map(|acks| self.leases.check_held(&self.state, self.view.epoch, ticket.session, acks));
        let held = held.collect::<Result<Vec<_>, _>>()?;
        match &batch {
            // A worker's sends can go to no other set, and this one is emptied by its acks.
            Some(_) if held.iter().any(|held| held.is_backlog()) => {}
            Some(batch) => self.check_not_draining(batch)?,
            None if held.iter().all(|held| held.is_empty()) => self.admit_bare(now, principal)?,
            None => {}
        }
        let draft = batch.map(|batch| self.admit(now, principal, &targets, batch)).transpose()?;

        self.stirred.extend(acks.iter().map(|acks| acks.topic));
        let settlements = held.into_iter().map(|held| self.leases.ack_held(held));
        let changes = settlements.map(Kind::Settlement).collect();
        let draft = draft.unwrap_or_default();
        Ok(self.write_numbered(now, draft, Some(numbering), changes, reservation))
    }

    /// It is logged, because only a commit shows that this master has not been replaced by one that
    /// has the transaction, and because the first copy may yet reach a later master.
    fn withdraw(
        &mut self,
        now: Now,
        principal: &Principal,
        numbering: Numbering,
        reservation: Reservation,
    ) -> Result<Receipt, Refused> {
        if let Some(receipt) = self.admission.receipt(&self.state, numbering)? {
            return Ok(receipt);
        }
        self.admit_bare(now, principal)?;
        let given_up = Some(Numbering { settled_below: numbering.first + 1, ..numbering });
        Ok(self.write_numbered(now, Draft::default(), given_up, Vec::new(), reservation))
    }

    /// Nothing else bounds the records that neither send nor ack, so each counts as one message.
    fn admit_bare(&mut self, now: Now, principal: &Principal) -> Result<(), Refused> {
        self.disk.admit(BARE_RECORD_BYTES)?;
        self.throttle.admit(now.instant, principal, 1, BARE_RECORD_BYTES)
    }
}
