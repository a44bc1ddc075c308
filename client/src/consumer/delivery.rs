//! A leased message, and the duty to settle it.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use super::settler::{Holder, Settlement, Settler};
use crate::outcome::Watcher;
use crate::{Error, StoredMessage};

/// A message that is leased to this consumer. It derefs to [`StoredMessage`].
///
/// Dropping it without [`Self::ack`] reports it as failed, like [`Self::retry`].
pub struct Delivery {
    message: StoredMessage,
    claim: Claim,
}

/// Resolves once the broker has stored an ack or a retry. Dropping it does not take that back.
///
/// It is sent again, to a new master too, until the client's time-out has passed. After an error
/// the message may be delivered again.
pub struct Confirmation(Watcher<Result<(), Error>>);

impl Delivery {
    pub(super) fn new(message: StoredMessage, claim: Claim) -> Self {
        Self { message, claim }
    }

    /// Which delivery of the message to this group this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.message.attempt()
    }

    /// Finishes the message for this group. The ack is queued at once, and leaves in a batch with
    /// its neighbours. Await the result to know that it is stored, or drop it for speed.
    pub fn ack(self) -> Confirmation {
        self.claim.ack()
    }

    /// Reports the message as failed. The broker delivers it again at once, as a further attempt.
    pub fn retry(mut self) -> Confirmation {
        self.claim.settle(Settlement::Failed)
    }

    pub(super) fn into_parts(self) -> (StoredMessage, Claim) {
        (self.message, self.claim)
    }
}

impl Deref for Delivery {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.message
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("attempt", &self.attempt())
            .field("message", &self.message)
            .finish()
    }
}

impl Future for Confirmation {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(cx).map(Clone::clone)
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Confirmation").field(&self.0.get()).finish()
    }
}

/// What the messages of one pushed frame are held under.
pub(super) struct Lease {
    pub settler: Arc<Settler>,
    pub holder: Holder,
    /// Cleared when the attachment ends, and the broker has taken the messages back.
    pub is_live: Arc<AtomicBool>,
}

impl Lease {
    pub fn is_live(&self) -> bool {
        self.is_live.load(Relaxed)
    }
}

/// The duty to settle one message. Dropped unsettled, it reports a failure.
pub(super) struct Claim {
    lease: Arc<Lease>,
    queue: u32,
    offset: u64,
    is_settled: bool,
}

impl Claim {
    pub fn new(lease: Arc<Lease>, queue: u32, offset: u64) -> Self {
        Self { lease, queue, offset, is_settled: false }
    }

    pub fn is_for(&self, set: &str, queue: u32, offset: u64) -> bool {
        (&*self.lease.settler.share.set, self.queue, self.offset) == (set, queue, offset)
    }

    pub fn ack(mut self) -> Confirmation {
        self.settle(Settlement::Acked)
    }

    fn settle(&mut self, settlement: Settlement) -> Confirmation {
        self.is_settled = true;
        let Lease { settler, holder, .. } = &*self.lease;
        Confirmation(settler.settle(*holder, settlement, self.queue, self.offset))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_settled && self.lease.is_live() {
            self.settle(Settlement::Failed);
        }
    }
}
