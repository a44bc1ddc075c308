//! Waiting for a send to end.

use std::fmt;
use std::pin::Pin;
use std::task::{self, Poll};

use apogeemq_protocol::MessageId;

use super::receipt::{Fate, Receipt, SendError, message_id};
use crate::Error;
use crate::outcome::{Outcome, Watcher};

/// The result of an enqueued message. It borrows nothing, and dropping it does not stop the send.
pub struct PendingSend {
    id: u128,
    run: Watcher<Fate>,
    /// The message's place in its run.
    index: u32,
}

/// The results of messages that were sent together.
pub(super) enum Results {
    /// That of the first. The others follow it in its run.
    Consecutive(PendingSend),
    Each(Vec<PendingSend>),
}

impl PendingSend {
    pub(super) fn new(id: u128, run: Watcher<Fate>, index: u32) -> Self {
        Self { id, run, index }
    }

    /// The id that the message was given.
    pub fn message_id(&self) -> MessageId {
        message_id(self.id)
    }

    /// Whether the result is known, so that awaiting it would not wait.
    pub fn is_finished(&self) -> bool {
        self.run.get().is_some()
    }

    pub(super) fn renamed(self, id: u128) -> Self {
        Self { id, ..self }
    }

    pub(super) fn then(self, callback: impl FnOnce(Result<Receipt, SendError>) + Send + 'static) {
        let Self { id, run, index } = self;
        run.then(move |fate| callback(fate.result(id, index)));
    }

    pub(super) fn into_refusal(self) -> Option<SendError> {
        let fate = self.run.get().filter(|fate| matches!(fate, Fate::Refused(_)))?;
        fate.result(self.id, self.index).err()
    }
}

impl Results {
    pub fn refused(id: u128, cause: Error) -> Self {
        let outcome = Outcome::new();
        outcome.set(Fate::Refused(cause));
        Self::Consecutive(PendingSend::new(id, outcome.watch(), 0))
    }

    pub fn into_first(self) -> PendingSend {
        match self {
            Self::Consecutive(first) => first,
            Self::Each(mut each) => each.swap_remove(0),
        }
    }

    /// The receipts of all `count` messages, or the first one's error, which stands for them all.
    pub async fn receipts(self, count: usize) -> Result<Vec<Receipt>, SendError> {
        let mut receipts = Vec::with_capacity(count);
        match self {
            Self::Consecutive(first) => {
                let first = first.await?;
                receipts.extend((0..count as u64).map(|index| first.later(index)));
            }
            Self::Each(each) => {
                for pending in each {
                    receipts.push(pending.await?);
                }
            }
        }
        Ok(receipts)
    }
}

impl Future for PendingSend {
    type Output = Result<Receipt, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let (id, index) = (self.id, self.index);
        self.run.poll(cx).map(|fate| fate.result(id, index))
    }
}

impl fmt::Debug for PendingSend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingSend")
            .field("message_id", &self.message_id())
            .finish_non_exhaustive()
    }
}
