//! Finding a message by its handle, and storing the copy that a member with a cursor sends back.

use apogeemq_node::{Need, Principal};
use apogeemq_protocol::Handle;
use apogeemq_protocol::batch::Batch;
use apogeemq_store::{Draft, Found, Pins};

use super::roles::not_master;
use super::waiters::{Promise, Waiter};
use super::{
    Cause, Core, Destination, Effect, Locate, Now, Outcome, Refused, Reservation, SendBack, Ticket,
    queries,
};
use crate::state::{Receipt, is_half, pending_lane};

impl Core {
    pub(super) fn locate(&mut self, ticket: Ticket, principal: &Principal, handle: Handle) {
        let principal = principal.clone();
        if handle.sequence() < self.state.tip.next && self.has_whole_log() {
            // While a copy of the pins is out, each change of them copies a bitmap.
            let is_in_log = handle.sequence() >= self.log_start.next;
            let pins = if is_in_log { Pins::default() } else { self.state.pins.clone() };
            self.outbox.effect(Effect::Locate(Locate { ticket, principal, handle }, pins));
        } else {
            self.on_located(Locate { ticket, principal, handle }, Ok(None));
        }
    }

    /// Only now is it known which right the question needs.
    pub(super) fn on_located(&mut self, locate: Locate, found: Result<Option<Found>, Refused>) {
        let outcome = found.and_then(|found| {
            let named = found.and_then(|it| Some((self.topic_name(it.queue.topic)?, it)));
            match &named {
                Some((topic, found)) => {
                    let is_own = is_half(found.queue) && locate.principal.may(Need::Publish(topic));
                    let need = if is_own { Need::Any } else { Need::Consume(topic) };
                    locate.principal.check(need).map_err(|reason| Cause::Denied.because(reason))?
                }
                None => _ = self.serving_master().ok_or_else(not_master)?,
            }
            let runs = named.into_iter().map(|(_, found)| found).collect();
            Ok(Outcome::found(self.state.tip.epoch, runs))
        });
        self.outbox.answer(locate.ticket, outcome);
    }

    /// It is answered only once it is committed, since the member then commits past the original.
    pub(super) fn send_back(
        &mut self,
        now: Now,
        ticket: Ticket,
        SendBack { group: id, topic, run, to }: SendBack,
        reservation: Reservation,
    ) -> Result<(), Refused> {
        let (_, group, subscription) = queries::subscribed(&self.state, id, topic)?;
        if run.entries().any(|entry| entry.origin().is_none()) {
            return Err(Cause::Invalid.because("a message that is sent back has no origin"));
        }
        let (queue, delay, metric) = match to {
            Destination::RetryUnlessLocked(_) if self.locks.has_any(id) => None,
            Destination::Retry(delay) | Destination::RetryUnlessLocked(delay) => {
                Some((group.retry_queue(subscription), delay, "apogee_retries_total"))
            }
            Destination::Dead => None,
        }
        .unwrap_or((group.dead_queue(subscription), None, "apogee_dead_letters_total"));
        queries::queue(&self.state, queue)?;
        self.disk.admit(run.size())?;
        let due = delay.map(|delay| self.due(now.wall, delay)).transpose()?;
        metrics::counter!(metric).increment(run.count().into());

        let (target, runs) =
            ((if due.is_some() { pending_lane(queue) } else { queue }, due), [run]);
        let placements = self.admission.place(&self.state, &[target], &runs);
        let draft = Draft { batch: Some(Batch::from_runs(&runs)), placements, ..Draft::default() };
        let Receipt { offsets, epoch, sequence, .. } =
            Receipt::of(&self.write(now, draft, reservation), None);
        let stored =
            Outcome::Stored { status: super::Status::Ok, offsets, epoch, sequence, unrouted: None };
        let promise = Promise::Other(stored);
        self.waiters.add(Waiter { ticket, since: now.instant, sequence, promise }, true);
        Ok(())
    }
}
