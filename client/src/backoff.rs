//! Pauses between attempts.

use std::time::Duration;

use crate::context::Context;

const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_secs(1);

/// Pauses that double up to a second. Each is shortened at random by up to a half, so that the
/// clients of a restarted server do not all return at once.
pub(crate) struct Backoff {
    next: Duration,
    rng: fastrand::Rng,
}

impl Backoff {
    pub fn new(context: &Context) -> Self {
        Self { next: SHORTEST, rng: fastrand::Rng::with_seed(context.random()) }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(1.0 - self.rng.f64() / 2.0);
        self.next = (self.next * 2).min(LONGEST);
        pause
    }

    /// Starts over after a success that lasted. One that did not, such as a connection that is
    /// accepted and closed at once, must not turn into a hot loop.
    pub fn succeeded_for(&mut self, span: Duration) {
        if span >= LONGEST {
            self.next = SHORTEST;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_limit_and_start_over_only_after_a_lasting_success() {
        let mut backoff = Backoff { next: SHORTEST, rng: fastrand::Rng::with_seed(1) };
        let pauses: Vec<_> = (0..20).map(|_| backoff.pause()).collect();
        assert!(pauses[0] <= SHORTEST && pauses[..6].is_sorted());
        assert!(pauses[6..].iter().all(|pause| (LONGEST / 2..=LONGEST).contains(pause)));
        backoff.succeeded_for(SHORTEST);
        assert!(backoff.pause() >= LONGEST / 2);
        backoff.succeeded_for(LONGEST);
        assert!(backoff.pause() <= SHORTEST);
    }
}
