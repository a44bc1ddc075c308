//! Awaiting many results that come roughly in order, without an allocation for each.

use std::collections::VecDeque;
use std::future::pending;

use futures_util::FutureExt;

/// Futures that run without being polled, such as sends and acks, each with a label. Only the oldest
/// is ever looked at.
pub struct InOrder<Label, F>(VecDeque<(Label, F)>);

impl<Label, F: Future + Unpin> InOrder<Label, F> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn push(&mut self, label: Label, future: F) {
        self.0.push_back((label, future));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn newest_label(&mut self) -> Option<&mut Label> {
        self.0.back_mut().map(|(label, _)| label)
    }

    /// Waits for the oldest, or for ever if there is none. Cancel safe.
    pub async fn next(&mut self) -> (Label, F::Output) {
        let Some((_, oldest)) = self.0.front_mut() else { return pending().await };
        let output = oldest.await;
        (self.0.pop_front().expect("it was just awaited").0, output)
    }

    /// Takes the oldest if it has finished.
    pub fn try_next(&mut self) -> Option<(Label, F::Output)> {
        // Tokio would otherwise pretend now and then that it has not, to make this task yield.
        tokio::task::unconstrained(self.next()).now_or_never()
    }
}
