//! The duty to settle one message, and the answer to having done so.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use apogeemq_protocol::limits::MAX_LEASE;
use tokio::time::Instant;

use super::hands::Round;
use super::lease::{Lease, Term, lapsed};
use super::ranges::covers;
use super::settlement::{Answer, Failure, Fate, Settlement};
use crate::Error;
use crate::outcome::{Outcome, Watcher};
use crate::producer::rounded_up_ms;

/// Resolves once the broker has stored an ack, a retry or a rejection. Dropping it does not take
/// that back.
///
/// It is sent again, to a new master too, until the client's time-out has passed. After an error
/// the message may be delivered again.
pub struct Confirmation {
    answer: Watcher<Answer>,
    /// The message's queue and offset, if a lapsed lease defeats what was asked.
    needs_lease: Option<(u32, u64)>,
}

impl Confirmation {
    pub(super) fn refused(error: Error) -> Self {
        let outcome = Outcome::new();
        outcome.set(Err(error));
        Self { answer: outcome.watch(), needs_lease: None }
    }
}

impl Future for Confirmation {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let needs_lease = self.needs_lease;
        self.answer.poll(cx).map(|answer| {
            let lapsed = answer.as_ref().map_err(Clone::clone)?;
            let has_lapsed = needs_lease.is_some_and(|(queue, at)| covers(lapsed, queue, at));
            if has_lapsed { Err(Error::LeaseLapsed) } else { Ok(()) }
        })
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_answered = self.answer.get().is_some();
        f.debug_struct("Confirmation").field("is_answered", &is_answered).finish_non_exhaustive()
    }
}

/// Waits for them all, and returns the first failure.
pub(super) async fn confirm_all(confirmations: Vec<Confirmation>) -> Result<(), Error> {
    let mut result = Ok(());
    for confirmation in confirmations {
        result = result.and(confirmation.await);
    }
    result
}

/// One message under its lease, by the queue and offset that it was delivered from.
#[derive(Clone)]
pub(super) struct Grip {
    pub lease: Arc<Lease>,
    pub queue: u32,
    pub offset: u64,
}

impl Grip {
    pub fn end(&self) -> Instant {
        self.lease.end(self.queue, self.offset)
    }

    /// Has the lease end `length` from now, with the rest of an ordered span.
    pub async fn extend(&self, length: Duration) -> Result<Term, Error> {
        if length > MAX_LEASE {
            let fault = format!("a lease can be extended by a day at most, not by {length:?}");
            return Err(Error::invalid(fault));
        }
        let Self { lease, queue, offset } = self;
        let offsets = match &lease.chain {
            Some(chain) => chain.unsettled(),
            None => Some(*offset..offset + 1),
        };
        let offsets = offsets.filter(|offsets| offsets.contains(offset));
        let offsets = offsets.filter(|_| lease.holds(*queue, *offset)).ok_or(Error::LeaseLapsed)?;
        let extension = Settlement::Extended(rounded_up_ms(length));
        let length = if length.is_zero() { lease.term.length } else { length };
        let (term, old_end) = (Term { since: Instant::now(), length }, self.end());

        // Until the answer comes, the message may be held for the longer term, and its successors
        // may be begun only within the shorter.
        let answer = lease.send_if_held(extension, *queue, offsets);
        lease.set_end(*queue, *offset, old_end.max(term.end()));
        if let Some(chain) = &lease.chain {
            chain.set_begin_by(chain.begin_by().min(term.begin_by()));
        }
        let result = self.confirmation(answer, true).await;
        let term = match result {
            Ok(()) => term,
            Err(Error::LeaseLapsed) => Term { length: Duration::ZERO, ..term },
            Err(error) => return Err(error),
        };
        lease.set_end(*queue, *offset, term.end());
        lease.chain.iter().for_each(|chain| chain.set_begin_by(term.begin_by()));
        result.map(|()| term)
    }

    /// Tells the broker that work on a suspect begins. It gets a whole new lease, or the time that
    /// it has waited in the inbox could be held against it.
    pub async fn begin(&self) -> Result<Term, Error> {
        let offsets = self.offset..self.offset + 1;
        let begun = self.lease.send_if_held(Settlement::Begun, self.queue, offsets);
        let term = self.extend(Duration::ZERO).await?;
        self.confirmation(begun, true).await.map(|()| term)
    }

    fn confirmation(&self, answer: Watcher<Answer>, needs_lease: bool) -> Confirmation {
        Confirmation { answer, needs_lease: needs_lease.then_some((self.queue, self.offset)) }
    }
}

/// The duty to settle one message. Dropped unsettled, it has the message delivered again at once.
pub(super) struct Claim {
    pub grip: Grip,
    /// `None` once it is settled.
    round: Option<Round>,
}

impl Claim {
    pub fn new(grip: Grip) -> Self {
        grip.lease.chain.iter().for_each(|chain| chain.note_handed_out());
        Self { round: Some(grip.lease.tenure.inbox.hands.take()), grip }
    }

    pub fn ack(mut self) -> Confirmation {
        // A broker takes an ack whoever holds the message, but a chain may not pass it on.
        let answer = self.settle(Settlement::Acked);
        self.grip.confirmation(answer, self.grip.lease.chain.is_some())
    }

    pub fn fail(mut self, fate: Fate, reason: String) -> Confirmation {
        // A message whose lease has lapsed is retried anyway.
        let answer = self.settle(Settlement::Failed(Failure::new(fate, reason)));
        self.grip.confirmation(answer, fate == Fate::Dead)
    }

    /// Leaves the message to go back when the consumer closes, which does not count as an attempt.
    pub fn abandon(mut self) {
        self.round = None;
    }

    pub fn settle(&mut self, settlement: Settlement) -> Watcher<Answer> {
        let Grip { lease, queue, offset } = &self.grip;
        let offsets = *offset..offset + 1;
        let answer = match (&lease.chain, settlement) {
            (Some(chain), settlement) => chain.settle(lease, *offset, settlement),
            (None, acked @ Settlement::Acked) => {
                lease.tenure.settler.settle(lease.holder, acked, *queue, offsets)
            }
            (None, Settlement::Committed) => lapsed(*queue, offsets),
            (None, failed) => lease.send_if_held(failed, *queue, offsets),
        };
        self.round.take().into_iter().for_each(|round| lease.tenure.inbox.hands.release(round));
        answer
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.round.is_some() {
            let reason = "the consumer dropped it without settling it".into();
            self.settle(Settlement::Failed(Failure::new(Fate::After(Duration::ZERO), reason)));
        }
    }
}
