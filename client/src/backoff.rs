//! Pauses between attempts.

use std::time::Duration;

use tokio::time::Instant;

use crate::context::Context;
use crate::{Error, RefusalCode};

const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_secs(1);

/// The pause before a broker that is not master is asked again, after `waited` of such refusals.
/// It adds little to a short hand-over, and asks seldom during a long outage.
pub(crate) fn pause_for_master(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(2), Duration::from_millis(100))
}

/// Pauses that double up to a second. Each is shortened at random by up to a half, so that the
/// clients of a restarted server do not all return at once.
pub(crate) struct Backoff {
    next: Duration,
    /// Since when every failure has been a NOT_MASTER.
    masterless_since: Option<Instant>,
    rng: fastrand::Rng,
}

impl Backoff {
    pub fn new(context: &Context) -> Self {
        Self {
            next: SHORTEST,
            masterless_since: None,
            rng: fastrand::Rng::with_seed(context.random()),
        }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(1.0 - self.rng.f64() / 2.0);
        self.next = (self.next * 2).min(LONGEST);
        pause
    }

    /// Like [`Self::pause`], but short while a set is changing its master.
    pub fn pause_after(&mut self, error: &Error) -> Duration {
        if error.refusal_code() == Some(RefusalCode::NotMaster) {
            return pause_for_master(
                self.masterless_since.get_or_insert_with(Instant::now).elapsed(),
            );
        }
        self.masterless_since = None;
        self.pause()
    }

    /// Starts over after a success that lasted. One that did not, such as a connection that is
    /// accepted and closed at once, must not turn into a hot loop.
    pub fn succeeded_for(&mut self, span: Duration) {
        if span >= LONGEST {
            self.start_over();
        }
    }

    pub fn start_over(&mut self) {
        (self.next, self.masterless_since) = (SHORTEST, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_limit_and_start_over_only_after_a_lasting_success() {
        let mut backoff =
            Backoff { next: SHORTEST, masterless_since: None, rng: fastrand::Rng::with_seed(1) };
        let pauses: Vec<_> = (0..20).map(|_| backoff.pause()).collect();
        assert!(pauses[0] <= SHORTEST && pauses[..6].is_sorted());
        assert!(pauses[6..].iter().all(|pause| (LONGEST / 2..=LONGEST).contains(pause)));
        backoff.succeeded_for(SHORTEST);
        assert!(backoff.pause() >= LONGEST / 2);
        backoff.succeeded_for(LONGEST);
        assert!(backoff.pause() <= SHORTEST);
    }
}
