//! The wall clock, and a view of it that rides out jumps.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

/// A larger difference from the time that has passed is a jump, and a smaller one is drift.
const TOLERANCE_MS: u64 = 100;
const PROBATION: Duration = Duration::from_secs(5 * 60);

/// The wall clock. Monotonic time comes from `tokio::time`.
pub trait Clock: Debug + Send + Sync {
    /// The time now. It may jump either way.
    fn now(&self) -> Timestamp;
}

/// Believes a jump of another clock only once it has lasted five minutes, and until then counts
/// monotonic time. A wrong date that is soon put right then fires no timer and expires no message.
#[derive(Debug)]
pub struct SteadyClock {
    source: Arc<dyn Clock>,
    /// The last reading that was believed.
    anchor: Mutex<(Instant, Timestamp)>,
}

impl SteadyClock {
    /// Starts from what `source` says now.
    pub fn new(source: Arc<dyn Clock>) -> Self {
        Self { anchor: Mutex::new((Instant::now(), source.now())), source }
    }
}

impl Clock for SteadyClock {
    fn now(&self) -> Timestamp {
        let mut anchor = self.anchor.lock();
        let (instant, reading) = (Instant::now(), self.source.now());
        let expected = anchor.1.plus(instant - anchor.0);
        if reading.0.abs_diff(expected.0) > TOLERANCE_MS {
            if instant - anchor.0 < PROBATION {
                return expected;
            }
            let by_ms = i128::from(reading.0) - i128::from(expected.0);
            warn!(%by_ms, "the wall clock jumped five minutes ago; timers and retention now follow it");
        }
        *anchor = (instant, reading);
        reading
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    struct Dial(Mutex<u64>);

    impl Clock for Dial {
        fn now(&self) -> Timestamp {
            Timestamp(*self.0.lock())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn drift_is_followed_at_once_and_a_jump_only_when_it_has_lasted() {
        let dial = Arc::new(Dial(Mutex::new(1_000_000)));
        let clock = SteadyClock::new(dial.clone());
        let after = async |seconds, reading| {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            *dial.0.lock() = reading;
            clock.now().0
        };
        assert_eq!(after(1, 1_001_050).await, 1_001_050);
        assert_eq!(after(1, 999_000_000).await, 1_002_050);
        assert_eq!(after(200, 5).await, 1_202_050);
        assert_eq!(after(1, 1_203_050).await, 1_203_050);
        assert_eq!(after(299, 7_000_000).await, 1_502_050);
        assert_eq!(after(1, 7_001_000).await, 7_001_000);
    }
}
