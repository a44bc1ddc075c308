//! Storing the copy that a member with a cursor sends back.

use apogeemq_protocol::batch::Batch;
use apogeemq_store::Draft;

use super::waiters::{Promise, Waiter};
use super::{
    Cause, Core, Destination, Now, Outcome, Refused, Reservation, SendBack, Ticket, queries,
};
use crate::state::{Receipt, pending_lane};

impl Core {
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
