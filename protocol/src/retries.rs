//! Delay levels, and when a group retries a message or gives up on it.

use std::time::Duration;

use crate::wire::{GroupSettings, Order};

/// In a delivery and its settlement, the subscription's queue of the group's retry topic.
pub const RETRY_QUEUE: u32 = u32::MAX;

/// The reason of a dead letter whose time to live had ended.
pub const EXPIRED_REASON: &str = "expired: its time to live ended before it was delivered";

/// What delay levels 1 to 18 mean unless a set says otherwise. They are RocketMQ's.
pub const DEFAULT_DELAY_LEVELS: [Duration; 18] = {
    const fn s(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }
    const fn m(minutes: u64) -> Duration {
        s(60 * minutes)
    }
    #[rustfmt::skip]
    let levels = [s(1), s(5), s(10), s(30), m(1), m(2), m(3), m(4), m(5), m(6), m(7), m(8), m(9), m(10), m(20), m(30), m(60), m(120)];
    levels
};

const DEFAULT_MAX_RETRIES: u32 = 16;
const ORDERED_RETRY_DELAY: Duration = Duration::from_secs(1);

/// A group's retry settings, with the defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// `None` retries for ever.
    pub max_retries: Option<u32>,
    /// The wait before each retry. The last one repeats.
    pub delays: Vec<Duration>,
}

impl RetryPolicy {
    /// What `settings` come to.
    pub fn of(settings: &GroupSettings) -> Self {
        let is_ordered = settings.order() != Order::None;
        let delays = match &settings.retry_delays_ms[..] {
            [] if is_ordered => vec![ORDERED_RETRY_DELAY],
            [] => DEFAULT_DELAY_LEVELS[2..].to_vec(),
            own => own.iter().copied().map(Duration::from_millis).collect(),
        };
        Self {
            max_retries: settings.max_retries.or((!is_ordered).then_some(DEFAULT_MAX_RETRIES)),
            delays,
        }
    }

    /// The wait after attempt number `attempt` has failed, or `None` if that was the last.
    pub fn after(&self, attempt: u32) -> Option<Duration> {
        let delay = self.delays.get(attempt.saturating_sub(1) as usize).or(self.delays.last());
        self.max_retries
            .is_none_or(|limit| attempt <= limit)
            .then(|| delay.copied().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_sixteen_retries_from_ten_seconds_to_two_hours() {
        let policy = RetryPolicy::of(&GroupSettings::default());
        let seconds =
            [1, 2, 3, 16, 17].map(|attempt| policy.after(attempt).map(|wait| wait.as_secs()));
        assert_eq!(seconds, [Some(10), Some(30), Some(60), Some(7200), None]);
    }

    #[test]
    fn an_ordered_group_never_gives_up_unless_told_to() {
        let ordered = GroupSettings { order: Order::Key.into(), ..GroupSettings::default() };
        assert_eq!(RetryPolicy::of(&ordered).after(u32::MAX), Some(ORDERED_RETRY_DELAY));
        assert_eq!(
            RetryPolicy::of(&GroupSettings { max_retries: Some(0), ..ordered }).after(1),
            None
        );
    }
}
