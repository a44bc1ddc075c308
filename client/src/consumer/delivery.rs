//! A leased message, as a stream and as a listener hand it out.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use apogeemq_protocol::limits::MAX_DELAY;

use super::claim::{Claim, Confirmation, Grip};
use super::ledger::Hold;
use super::settlement::Fate;
use crate::{Error, StoredMessage};

/// A message that is leased to this consumer. It derefs to [`StoredMessage`].
///
/// Dropping it unsettled has it delivered again at once, as a further attempt. In an ordered group
/// its successors wait until it is acked.
///
/// Under another [`AckMode`](crate::AckMode) than the default, dropping it does nothing. It can
/// still be settled by itself until the consumer has done so; after that, the result is an error.
pub struct Delivery {
    message: StoredMessage,
    pub(super) hold: Hold,
    backlog: u64,
    reason: String,
}

/// A message in the hands of a listener's handler, whose verdict settles it. It derefs to
/// [`StoredMessage`].
pub struct Received {
    message: StoredMessage,
    grip: Grip,
    backlog: u64,
}

impl Delivery {
    pub(super) fn new(message: StoredMessage, hold: Hold, backlog: u64) -> Self {
        Self { message, hold, backlog, reason: String::new() }
    }

    /// About how many messages wait behind this one: those that this consumer has prefetched, and
    /// those that each broker set had for the group when it last delivered.
    pub fn backlog(&self) -> u64 {
        self.backlog
    }

    /// Finishes the message for this group. The ack is queued at once, and leaves in a batch with
    /// its neighbours. Await the result to know that it is stored, or drop it for speed.
    ///
    /// In a batch of an ordered group, it leaves only once the messages that this one follows are
    /// acked, so settle those before awaiting it. If one of them fails, or an ordered message's
    /// lease is over, the result is [`Error::LeaseLapsed`].
    pub fn ack(self) -> Confirmation {
        self.hold.into_claim().map_or_else(Confirmation::refused, Claim::ack)
    }

    /// Gives the reason for the retry that follows. Its first 1,024 bytes stay with the message.
    ///
    /// ```no_run
    /// # async fn run(delivery: apogeemq_client::Delivery) -> Result<(), apogeemq_client::Error> {
    /// delivery.because("the database is away").retry().await
    /// # }
    /// ```
    #[must_use = "dropping a delivery has it delivered again at once"]
    pub fn because(self, reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string(), ..self }
    }

    /// Reports the message as failed. It is delivered again when the group's schedule says, or
    /// becomes a dead letter if the group's retries are used up.
    pub fn retry(self) -> Confirmation {
        self.fail(Fate::Scheduled)
    }

    /// Like [`Self::retry`], after `delay` rather than on the schedule. Zero means at once. More
    /// than 366 days is an error, and leaves the message to the schedule.
    pub fn retry_after(self, delay: Duration) -> Confirmation {
        if delay > MAX_DELAY {
            drop(self.retry());
            let fault = format!("a retry can wait 366 days at most, not {delay:?}");
            return Confirmation::refused(Error::invalid(fault));
        }
        self.fail(Fate::After(delay))
    }

    /// Makes the message a dead letter at once. After [`Error::LeaseLapsed`] it may not be one.
    pub fn reject(self, reason: impl fmt::Display) -> Confirmation {
        self.because(reason).fail(Fate::Dead)
    }

    /// Has the lease end `length` from now: up to a day, or zero for the group's consume time-out.
    /// In an ordered group, the prefetched messages that follow this one are extended with it.
    ///
    /// [`Error::LeaseLapsed`] means that it is too late, and that another member may have the message.
    pub async fn extend(&self, length: Duration) -> Result<(), Error> {
        self.hold.grip().extend(length).await.map(drop)
    }

    fn fail(self, fate: Fate) -> Confirmation {
        let Self { hold, reason, .. } = self;
        hold.into_claim().map_or_else(Confirmation::refused, |claim| claim.fail(fate, reason))
    }

    pub(super) fn into_parts(self) -> (Received, Claim) {
        let Self { message, hold, backlog, .. } = self;
        let claim = hold.into_claim().expect("a listener keeps no ledger");
        (Received { message, grip: claim.grip.clone(), backlog }, claim)
    }
}

impl Received {
    /// Like [`Delivery::backlog`].
    pub fn backlog(&self) -> u64 {
        self.backlog
    }

    /// Like [`Delivery::extend`]. It also puts off the cancelling of the handler.
    pub async fn extend(&self, length: Duration) -> Result<(), Error> {
        self.grip.extend(length).await.map(drop)
    }
}

impl Deref for Delivery {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.message
    }
}

impl Deref for Received {
    type Target = StoredMessage;

    fn deref(&self) -> &StoredMessage {
        &self.message
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Delivery", &self.message, f)
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Received", &self.message, f)
    }
}

fn describe(name: &str, message: &StoredMessage, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.debug_struct(name).field("attempt", &message.attempt()).field("message", message).finish()
}
