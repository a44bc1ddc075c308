//! Carrying out clients' operations.

use std::time::Duration;

use apogeemq_node::Principal;
use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::limits::MAX_DELAY;
use apogeemq_protocol::{Epoch, GroupId, QueueId, Sequence, Timestamp, TopicId};
use apogeemq_store::{Draft, DueKey, DueQuery};

use super::leases::{Ending, Settled};
use super::moves::Work;
use super::roles::{Role, not_master};
use super::timers::due_after;
use super::waiters::{Promise, Waiter};
use super::{
    Cause, ConsumerId, Core, Delay, Effect, Hunt, Listing, Now, Open, Operation, Outcome, Refused,
    Reservation, Search, Selection, Settle, Target, Ticket, lag, queries,
};
use crate::state::stored::change::Kind;
use crate::state::{Numbering, Receipt, Topic, half_lane, pending_lane, stored, temporary_group};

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
                // A half message's sender is about to commit a local transaction on this answer.
                let is_persistent = is_persistent(&batch) || targets.iter().any(|it| it.half);
                let runs = mandatory.then(|| batch.runs().to_vec());
                let receipt =
                    self.append(now, principal, &targets, batch, numbering, reservation)?;
                let sequence = receipt.sequence;
                let waiter = |promise| Waiter { ticket, since: now.instant, sequence, promise };
                match runs {
                    Some(runs) => {
                        // For a repeat, today's bindings are the best that is known.
                        let runs = targets.iter().map(|target| target.queue.topic).zip(&runs);
                        let unrouted =
                            (sequence < self.state.tip.next).then(|| self.state.unrouted(runs));
                        self.waiters.add(waiter(Promise::Mandatory(receipt, unrouted)), true);
                    }
                    None if is_persistent => {
                        let waits = self.serving_master().is_some_and(|it| it.waits_for_slaves());
                        self.waiters.add(waiter(Promise::Send(receipt)), waits);
                    }
                    None => self.waiters.add_until_written(waiter(Promise::Send(receipt))),
                }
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
                self.log(now, change, None);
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

    fn append(
        &mut self,
        now: Now,
        principal: &Principal,
        targets: &[Target],
        batch: Batch,
        numbering: Option<Numbering>,
        reservation: Reservation,
    ) -> Result<Receipt, Refused> {
        if let Some(numbering) = numbering
            && let Some(receipt) =
                self.admission.first_copy(&self.state, numbering, Some(&batch))?
        {
            return Ok(receipt);
        }
        self.check_not_draining(&batch)?;
        let draft = self.admit(now, principal, targets, batch)?;
        Ok(self.write_numbered(now, draft, numbering, Vec::new(), reservation))
    }

    /// Refuses a new batch and changes nothing, or gives it offsets, after which it must be written.
    pub(super) fn admit(
        &mut self,
        now: Now,
        principal: &Principal,
        targets: &[Target],
        batch: Batch,
    ) -> Result<Draft, Refused> {
        self.serving_master().ok_or_else(not_master)?.check_connected(now.instant)?;
        self.disk.admit(batch.bytes().len())?;
        if targets.len() != batch.runs().len() {
            return Err(Cause::Invalid.because(format_args!(
                "{} runs for {} queues",
                batch.runs().len(),
                targets.len()
            )));
        }
        let targets = targets.iter().map(|target| self.resolve(now.wall, target));
        let targets = targets.collect::<Result<Vec<_>, _>>()?;
        self.throttle.admit(now.instant, principal, batch.message_count(), batch.bytes().len())?;
        let placements = self.admission.place(&self.state, &targets, batch.runs());
        Ok(Draft { batch: Some(batch), placements, ..Draft::default() })
    }

    /// Writes `draft` with `changes` in its note, and remembers it under `numbering`.
    pub(super) fn write_numbered(
        &mut self,
        now: Now,
        draft: Draft,
        numbering: Option<Numbering>,
        changes: Vec<Kind>,
        reservation: Reservation,
    ) -> Receipt {
        let number = numbering.map(|numbering| Kind::Numbering(numbering.to_stored()));
        let note = stored::note_of(number.into_iter().chain(changes));
        let record = self.write(now, Draft { note, ..draft }, reservation);
        let receipt = Receipt::of(&record, numbering);
        if let Some(numbering) = numbering {
            self.admission.remember(numbering.producer, receipt.clone());
        }
        receipt
    }

    /// The queue or lane that a run goes to, and when it is due.
    fn resolve(
        &self,
        now: Timestamp,
        target: &Target,
    ) -> Result<(QueueId, Option<Timestamp>), Refused> {
        let Target { queue, delay, half } = *target;
        if half {
            self.checks.admit()?;
        }
        queries::queue(&self.state, queue)?;
        if self.state.is_kept(queue) {
            let name = &queries::topic(&self.state, queue.topic)?.name;
            return Err(Cause::Invalid.because(format_args!(
                "topic {name:?} belongs to a group, and only brokers write to it"
            )));
        }
        let due = delay.map(|delay| self.due(now, delay)).transpose()?;
        let waiting = if due.is_some() { pending_lane(queue) } else { queue };
        Ok((if half { half_lane(queue) } else { waiting }, due))
    }

    pub(super) fn due(&self, now: Timestamp, delay: Delay) -> Result<Timestamp, Refused> {
        let levels = &self.view.delay_levels;
        let wait = match delay {
            Delay::For(wait) => wait,
            Delay::Until(time) => Duration::from_millis(time.0.saturating_sub(now.0)),
            Delay::Level(level) => {
                *levels.get((level as usize).wrapping_sub(1)).ok_or_else(|| {
                    Cause::Invalid.because(format_args!(
                        "there is no delay level {level}; this set has 1 to {}",
                        levels.len()
                    ))
                })?
            }
        };
        if wait > MAX_DELAY {
            return Err(Cause::OverLimit.because(format_args!(
                "the message is due in {} s but the limit is {} s, or 366 days",
                wait.as_secs(),
                MAX_DELAY.as_secs()
            )));
        }
        Ok(if matches!(delay, Delay::Until(_)) { now.plus(wait) } else { due_after(now, wait) })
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

/// Whether any of its messages is.
fn is_persistent(batch: &Batch) -> bool {
    let mut runs = batch.runs().iter();
    runs.any(|run| !run.may_have_terms() || run.entries().any(|entry| entry.terms().persistent))
}
