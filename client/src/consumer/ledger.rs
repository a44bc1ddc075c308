//! The modes of acknowledgement, and the claims that a stream keeps so as to settle them together.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::claim::{Claim, Grip};
use crate::Error;

/// Who acks a consumer's messages, and when.
///
/// A listener acks a message when its handler returns [`Success`](crate::Verdict::Success), and the
/// mode says only whether it waits for the confirmation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AckMode {
    /// The application settles each [`Delivery`](crate::Delivery). One that it drops is delivered
    /// again at once.
    #[default]
    Client,
    /// JMS's `CLIENT_ACKNOWLEDGE`: a delivery stays unsettled, dropped or not, until
    /// [`ack_all`](crate::Consumer::ack_all) or [`recover`](crate::Consumer::recover). A listener
    /// cannot have it.
    Cumulative,
    /// JMS's `AUTO_ACKNOWLEDGE`: asking a stream for more, or [closing](crate::Consumer::close) it,
    /// acks what it has handed out, and nothing more is handed out until that is confirmed. So a
    /// crash repeats the last message or batch at most, or the last of each of a listener's tasks.
    Auto,
    /// JMS's `DUPS_OK_ACKNOWLEDGE`: as `Auto` without the wait, so acks leave in batches, and a
    /// crash repeats the messages whose acks were on their way.
    Lazy,
}

/// What a stream has handed out and nobody has settled, oldest first.
pub(super) struct Ledger {
    mode: AckMode,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    claims: BTreeMap<u64, Claim>,
    next: u64,
}

/// A delivery's way to its claim.
pub(super) enum Hold {
    Own(Claim),
    /// Dropping this settles nothing.
    Entered {
        grip: Grip,
        ledger: Arc<Ledger>,
        number: u64,
    },
}

impl Ledger {
    pub fn new(mode: AckMode) -> Arc<Self> {
        Arc::new(Self { mode, entries: Mutex::default() })
    }

    pub fn enter(self: &Arc<Self>, claim: Claim) -> Hold {
        let (grip, mut entries) = (claim.grip.clone(), self.entries.lock());
        let number = entries.next;
        entries.next += 1;
        entries.claims.insert(number, claim);
        Hold::Entered { grip, ledger: self.clone(), number }
    }

    pub fn take_all(&self) -> impl Iterator<Item = Claim> + use<> {
        std::mem::take(&mut self.entries.lock().claims).into_values()
    }
}

impl Hold {
    pub fn grip(&self) -> &Grip {
        match self {
            Self::Own(claim) => &claim.grip,
            Self::Entered { grip, .. } => grip,
        }
    }

    /// Whether its consumer acks it unasked.
    pub fn is_automatic(&self) -> bool {
        let Self::Entered { ledger, .. } = self else { return false };
        matches!(ledger.mode, AckMode::Auto | AckMode::Lazy)
    }

    #[inline]
    pub fn into_claim(self) -> Result<Claim, Error> {
        match self {
            Self::Own(claim) => Ok(claim),
            Self::Entered { ledger, number, .. } => {
                ledger.entries.lock().claims.remove(&number).ok_or_else(|| {
                    Error::invalid("the consumer has already acked the delivery or given it back")
                })
            }
        }
    }
}
