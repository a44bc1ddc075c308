//! Storing a send: whether it is taken, where its runs go, and what its answer waits for.

use std::time::Duration;

use apogeemq_node::Principal;
use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::limits::MAX_DELAY;
use apogeemq_protocol::{QueueId, Timestamp};
use apogeemq_store::Draft;

use super::roles::not_master;
use super::timers::due_after;
use super::waiters::{Promise, Waiter};
use super::{Cause, Core, Delay, Now, Refused, Reservation, Target, Ticket, queries};
use crate::state::stored::change::Kind;
use crate::state::{Numbering, Receipt, half_lane, pending_lane, stored};

impl Core {
    /// Stores a batch unless it is a repeat, and leaves `ticket` to wait for its record.
    pub(super) fn take_send(
        &mut self,
        now: Now,
        ticket: Ticket,
        principal: &Principal,
        (targets, batch): (&[Target], Batch),
        (numbering, mandatory): (Option<Numbering>, bool),
        reservation: Reservation,
    ) -> Result<(), Refused> {
        // A half message's sender is about to commit a local transaction on this answer.
        let is_persistent = is_persistent(&batch) || targets.iter().any(|it| it.half);
        let runs = mandatory.then(|| batch.runs().to_vec());
        let receipt = self.append(now, principal, targets, batch, numbering, reservation)?;
        let sequence = receipt.sequence;
        let waiter = |promise| Waiter { ticket, since: now.instant, sequence, promise };
        match runs {
            Some(runs) => {
                // For a repeat, today's bindings are the best that is known.
                let runs = targets.iter().map(|target| target.queue.topic).zip(&runs);
                let unrouted = (sequence < self.state.tip.next).then(|| self.state.unrouted(runs));
                self.waiters.add(waiter(Promise::Mandatory(receipt, unrouted)), true);
            }
            None if is_persistent => {
                let waits = self.serving_master().is_some_and(|it| it.waits_for_slaves());
                self.waiters.add(waiter(Promise::Send(receipt)), waits);
            }
            None => self.waiters.add_until_written(waiter(Promise::Send(receipt))),
        }
        Ok(())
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
}

/// Whether any of its messages is.
fn is_persistent(batch: &Batch) -> bool {
    let mut runs = batch.runs().iter();
    runs.any(|run| !run.may_have_terms() || run.entries().any(|entry| entry.terms().persistent))
}
