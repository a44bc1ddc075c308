//! A count of the deliveries that are in the application's hands, kept without a lock.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

/// The word has the round in its upper half, then this flag, then the count.
const IS_WATCHED: u64 = 1 << 31;
const COUNT: u64 = IS_WATCHED - 1;

/// Deliveries of an earlier round are no longer counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Round(u32);

impl Round {
    fn of(word: u64) -> Self {
        Self((word >> 32) as u32)
    }
}

#[derive(Default)]
pub(super) struct Hands {
    word: AtomicU64,
    emptied: Notify,
}

impl Hands {
    pub fn take(&self) -> Round {
        Round::of(self.word.fetch_add(1, SeqCst))
    }

    pub fn release(&self, round: Round) {
        let less = |word| (Round::of(word) == round).then(|| word - 1);
        let before = self.word.fetch_update(SeqCst, SeqCst, less);
        if before.is_ok_and(|word| word & (IS_WATCHED | COUNT) == IS_WATCHED | 1) {
            self.emptied.notify_waiters();
        }
    }

    /// Waits until everything of this round is settled. Follow it with [`Self::start_over`].
    pub async fn until_empty(&self) {
        loop {
            let emptied = pin!(self.emptied.notified());
            if self.word.fetch_or(IS_WATCHED, SeqCst) & COUNT == 0 {
                return;
            }
            emptied.await;
        }
    }

    /// Begins a new round, so that nobody waits again for what is in hand now.
    pub fn start_over(&self) {
        let next = |word| Some(u64::from(Round::of(word).0.wrapping_add(1)) << 32);
        _ = self.word.fetch_update(SeqCst, SeqCst, next);
    }
}
