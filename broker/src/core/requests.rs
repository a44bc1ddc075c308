//! Carrying out clients' operations, most of them by passing them on to the part that they concern.

use apogeemq_node::Principal;
use apogeemq_protocol::{Epoch, GroupId, Sequence, Timestamp, TopicId};
use apogeemq_store::{DueKey, DueQuery};

use super::leases::{Ending, Settled};
use super::moves::Work;
use super::roles::{Role, not_master};
use super::waiters::{Promise, Waiter};
use super::{
    Cause, ConsumerId, Core, Effect, Hunt, Listing, Now, Open, Operation, Outcome, Refused,
    Reservation, Search, Selection, Settle, Ticket, lag, queries,
};
use crate::state::stored::change::Kind;
use crate::state::{Topic, pending_lane, temporary_group};

const MAX_LISTED_MESSAGES: u32 = 1000;
const MAX_LISTED_BYTES: usize = 4 << 20;

/// `None` means that the answer comes later.
type Answer = Result<Option<Outcome>, Refused>;

impl Core {
    pub(super) fn operate(
        &mut self,
        now: Now,
        ticket: Ticket,
        principal: &Principal,
        operation: Operation,
        reservation: Reservation,
    ) -> Answer {
        let consumer_id = |number| ConsumerId(ticket.session, number);
        match operation {
            Operation::Append { targets, batch, numbering, mandatory } => {
                self.check_writable()?;
                self.take_send(
                    now,
                    ticket,
                    principal,
                    (&targets, batch),
                    (numbering, mandatory),
                    reservation,
                )?;
            }
            Operation::OpenTemporary(open, temporary) => {
                self.check_writable().and_then(|()| self.disk.admit(0))?;
                let (id, group) = (consumer_id(open.consumer), temporary_group(self.journal.end()));
                let topic = open.topic;
                let change = self.leases.open_temporary(
                    &self.state,
                    id,
                    Open { group, ..open },
                    temporary,
                )?;
                self.usage.note_consumer(topic.0);
                self.log(now, change, reservation);
                self.answer_once_committed(now, ticket, Outcome::Done);
            }
            Operation::Rebind { consumer, bindings } => {
                self.check_writable().and_then(|()| self.disk.admit(0))?;
                let change = self.leases.rebind(&self.state, consumer_id(consumer), &bindings)?;
                self.log(now, change, reservation);
                self.answer_once_committed(now, ticket, Outcome::Done);
            }
            Operation::Transact(transact) => {
                self.check_writable()?;
                self.transact(now, ticket, principal, transact, reservation)?;
            }
            Operation::Settle(settle) => return self.settle(now, ticket, settle, reservation),
            Operation::OpenConsumer(open) => {
                self.check_writable()?;
                self.stirred.insert(open.topic);
                let (id, group) = (consumer_id(open.consumer), open.group);
                let joining = self.leases.open(&self.state, id, open, &mut self.outbox)?;
                self.usage.note_consumer(group.0);
                let Some(joining) = joining else { return Ok(Some(Outcome::Done)) };
                self.log_owed(now);
                self.log(now, joining, None);
                self.answer_once_committed(now, ticket, Outcome::Done);
            }
            Operation::CloseConsumer { consumer, is_returning } => {
                let ending = if is_returning { Ending::Dismissed } else { Ending::Closed };
                self.stirred.extend(self.leases.close(consumer_id(consumer), ending));
                return Ok(Some(Outcome::Done));
            }
            Operation::Reset(reset) => {
                self.check_writable().and_then(|()| self.reset(now, ticket, reset))?
            }
            Operation::Purge(topic) => {
                self.check_writable().and_then(|()| self.purge(now, ticket, topic))?
            }
            Operation::CancelPending { topic, offsets, epoch } => {
                self.check_writable()?;
                self.cancel(now, ticket, topic, offsets, epoch)?;
            }
            Operation::ReleaseDead { group, offsets, epoch, replay } => {
                self.check_writable()?;
                self.release_dead(now, ticket, (group, replay), offsets, epoch)?;
            }
            Operation::ListPending { topic, after, limit } => {
                self.list_pending(ticket, topic, after, limit)?
            }
            Operation::Decide(decide) => {
                self.check_writable().and_then(|()| self.decide(ticket, decide))?
            }
            Operation::OfferChecks(offer) => {
                self.check_writable()?;
                return self
                    .checks
                    .offer(ticket.session, principal, offer)
                    .map(|()| Some(Outcome::Done));
            }
            Operation::CloseChecker { checker } => {
                self.checks.close(consumer_id(checker));
                return Ok(Some(Outcome::Done));
            }
            Operation::Recheck { topic, offsets, epoch } => {
                self.check_writable()?;
                self.recheck(now, ticket, topic, offsets, epoch)?;
            }
            Operation::Transactions(selection) => {
                self.serving_master().ok_or_else(not_master)?;
                if let Selection::One(_, epoch) = selection {
                    self.check_epoch(epoch)?;
                }
                let listing = Listing::of(&self.state, selection)?;
                self.outbox.effect(Effect::Search(ticket, Search::Halves(listing)));
            }
            Operation::Lag { group, topic } => return self.lag(now, ticket, group, topic),
            Operation::Holdings => {
                self.check_may_report(ticket)?;
                return Ok(Some(Outcome::Holdings(self.holdings())));
            }
            Operation::Read(read) => {
                let last = read.positions.iter().map(|position| position.queue).max();
                self.check_readable_to(read.topic, last.unwrap_or(0))?;
                self.stirred.insert(read.topic);
                self.cursors.open(now, &self.state, ticket, read)?;
            }
            Operation::Pull(pull) => {
                self.check_readable_to(pull.queue.topic, pull.queue.number)?;
                self.stirred.insert(pull.queue.topic);
                self.cursors.pull(now, &self.state, ticket, pull)?;
            }
            Operation::Commit { group, queue, offset } => {
                self.check_writable()?;
                self.commit_cursor(now, ticket, (group, queue), offset)?;
            }
            Operation::Cursor { group, queue } => {
                self.check_readable_to(queue.topic, queue.number)?;
                return self.cursor(group, queue).map(Some);
            }
            Operation::Lock(lock) => {
                self.check_writable()?;
                self.serving_master().ok_or_else(not_master)?.check_connected(now.instant)?;
                self.lock(now, ticket, lock)?;
            }
            Operation::SendBack(send_back) => {
                self.check_writable()?;
                self.send_back(now, ticket, send_back, reservation)?;
            }
            Operation::Locate(handle) => self.locate(ticket, principal, handle),
            Operation::Bounds { topic, group } => {
                self.check_readable(topic)?;
                let may_be_behind = self.serving_master().is_none();
                if may_be_behind
                    && group.is_some_and(|group| self.state.subscription(group, topic).is_none())
                {
                    return Err(not_master());
                }
                return queries::bounds(&self.state, topic, group, may_be_behind).map(Some);
            }
            Operation::OffsetsAt { topic, time } => {
                self.check_readable(topic)?;
                let (epoch, bounds) = (self.state.tip.epoch, queries::spans(&self.state, topic)?);
                self.outbox.effect(Effect::Search(
                    ticket,
                    Search::OffsetsAt { topic, epoch, bounds, time },
                ));
            }
            Operation::Find { topic, needle, limit, among } => {
                self.check_readable(topic)?;
                let scope = queries::scope(&self.state, topic, among)?;
                let (epoch, limit) =
                    (self.state.tip.epoch, limit.min(MAX_LISTED_MESSAGES) as usize);
                self.outbox.effect(Effect::Search(
                    ticket,
                    Search::Find { topic, epoch, needle, limit, scope },
                ));
            }
            Operation::Trace { topic, needle, limit } => {
                let hunt = Hunt::new(&self.state, topic, needle, limit);
                self.outbox.effect(Effect::Search(ticket, Search::Copies(hunt)));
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
            Operation::Backup(set, operation) => return self.serve_backup(ticket, &set, operation),
            Operation::Inventory => return Ok(Some(Outcome::Inventory(self.inventory(now)))),
        }
        Ok(None)
    }

    fn settle(
        &mut self,
        now: Now,
        ticket: Ticket,
        settle: Settle,
        reservation: Reservation,
    ) -> Answer {
        self.check_writable()?;
        self.check_epoch(settle.epoch)?;
        let holder = ConsumerId(ticket.session, settle.consumer);
        let Settled { key, acks, charges, lapsed } =
            self.leases.settle(&self.state, (now.instant, self.view.epoch), holder, settle)?;
        self.stirred.insert(key.topic);
        let is_logged =
            acks.map(|acks| self.log(now, Kind::Settlement(acks), reservation)).is_some();
        if !charges.is_empty() {
            self.moves.add(Some(ticket), Work::Judge { key, charges: charges.into(), lapsed });
        } else if is_logged {
            self.answer_once_committed(now, ticket, Outcome::Settled { lapsed });
        } else {
            return Ok(Some(Outcome::Settled { lapsed }));
        }
        Ok(None)
    }

    /// Answers when everything that has been logged so far is committed.
    pub(super) fn answer_once_committed(&mut self, now: Now, ticket: Ticket, outcome: Outcome) {
        if self.journal.committed() == self.journal.end() {
            return self.outbox.answer(ticket, Ok(outcome));
        }
        let (sequence, promise) = (Sequence(self.journal.end().0 - 1), Promise::Other(outcome));
        self.waiters.add(Waiter { ticket, since: now.instant, sequence, promise }, true);
    }

    fn lag(
        &mut self,
        now: Now,
        ticket: Ticket,
        group: Option<GroupId>,
        topic: Option<TopicId>,
    ) -> Answer {
        self.check_may_report(ticket)?;
        let lag = lag::report((&self.state, &self.leases), now.wall, group, topic)?;
        if lag.queues.iter().all(|row| row.first_waiting.is_none())
            && lag.subscriptions.iter().all(|row| row.held.is_empty() && row.due_retries.is_none())
        {
            return Ok(Some(Outcome::Lag(lag)));
        }
        self.outbox.effect(Effect::Search(ticket, Search::Ages { lag, now: now.wall }));
        Ok(None)
    }

    fn list_pending(
        &mut self,
        ticket: Ticket,
        topic: TopicId,
        after: Option<DueKey>,
        limit: u32,
    ) -> Result<(), Refused> {
        self.check_readable(topic)?;
        queries::topic(&self.state, topic)?;
        let after = after.map(|key| DueKey {
            queue: pending_lane(key.queue),
            offset: key.offset.plus(1),
            ..key
        });
        let query = DueQuery {
            from: after
                .unwrap_or_default()
                .max(DueKey { time: self.state.timer_floor, ..DueKey::default() }),
            until: Timestamp(u64::MAX),
            topic: Some(topic),
            pins: self.state.pending(),
            max_messages: limit.clamp(1, MAX_LISTED_MESSAGES) as usize,
            max_bytes: MAX_LISTED_BYTES,
        };
        self.outbox
            .effect(Effect::Search(ticket, Search::Pending { epoch: self.state.tip.epoch, query }));
        Ok(())
    }

    /// Offsets from a later epoch mean that this master has been replaced, and would misjudge them.
    pub(super) fn check_epoch(&self, epoch: Option<Epoch>) -> Result<(), Refused> {
        let Some(later) = epoch.filter(|&epoch| epoch > self.view.epoch) else { return Ok(()) };
        Err(Cause::NotMaster.because(format_args!(
            "this master is of epoch {}, and the request of epoch {later}",
            self.view.epoch
        )))
    }

    fn check_may_report(&self, ticket: Ticket) -> Result<(), Refused> {
        self.serving_master().ok_or_else(not_master)?;
        if self.outbox.is_full_for(ticket.session) {
            return Err(
                Cause::Unavailable.because("earlier answers on this connection have not been read")
            );
        }
        Ok(())
    }

    fn check_writable(&self) -> Result<(), Refused> {
        if self.serving_master().ok_or_else(not_master)?.is_handing_over() {
            return Err(Cause::NotMaster.because("the master is handing over"));
        }
        Ok(())
    }

    fn check_readable(&self, topic: TopicId) -> Result<(), Refused> {
        self.check_readable_to(topic, u32::MAX)
    }

    /// A slave that lacks a topic, or one of its queues up to `last`, may just be behind. So only a
    /// master says that there is none.
    fn check_readable_to(&self, topic: TopicId, last: u32) -> Result<(), Refused> {
        let needed = || self.catalog.queues_of(topic).min(last.saturating_add(1)) as usize;
        let is_whole = |logged: &Topic| logged.queues.len() >= needed();
        let can_read = self.serving_master().is_some()
            || self.has_whole_log() && self.state.topics.get(&topic).is_some_and(is_whole);
        can_read.then_some(()).ok_or_else(not_master)
    }
}
