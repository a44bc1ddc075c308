//! Rates and the time to catch up, from two samples.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::output::{Cell, age, millis};

/// Where one group stands on one topic.
pub struct Standing<'a> {
    /// By set and queue.
    pub ends: BTreeMap<(&'a str, u32), u64>,
    pub lag: u64,
    pub expired: u64,
}

/// Each figure is `None` where the samples do not give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Trend {
    send_rate: Option<f64>,
    ack_rate: Option<f64>,
    catching_up: Option<bool>,
    catch_up_ms: Option<u64>,
}

impl Trend {
    pub fn between(before: &Standing<'_>, now: &Standing<'_>, elapsed: Duration) -> Self {
        // A queue that has gone or gone back is not the one that was sampled.
        let is_same = |(queue, end)| now.ends.get(queue).is_some_and(|now: &u64| now >= end);
        if elapsed.is_zero() || !before.ends.iter().all(is_same) {
            return Self::default();
        }
        let ends = |standing: &Standing<'_>| standing.ends.values().map(|&end| end as i128).sum();
        let (ends_before, ends_now): (i128, i128) = (ends(before), ends(now));
        let sent = ends_now - ends_before;
        // What retention took is no work of the consumers'.
        let gained = i128::from(before.lag)
            - i128::from(now.lag)
            - i128::from(now.expired.saturating_sub(before.expired));
        let rate = |count: i128| count as f64 / elapsed.as_secs_f64();
        let catch_up_ms = match now.lag {
            0 => Some(0),
            lag => {
                (gained > 0).then(|| (lag as f64 / gained as f64 * millis(elapsed) as f64) as u64)
            }
        };
        Self {
            send_rate: Some(rate(sent)),
            // A reset or a replay has added to the lag, and so hides the acks.
            ack_rate: (sent + gained >= 0).then(|| rate(sent + gained)),
            catching_up: Some(catch_up_ms.is_some()),
            catch_up_ms,
        }
    }

    /// The send rate, the ack rate and the time to catch up.
    pub fn cells(&self, has_caught_up: bool) -> [Cell; 3] {
        let rate = |rate: Option<f64>| match rate {
            Some(rate) if rate > 0.0 && rate < 0.1 => "<0.1".into(),
            Some(rate) => format!("{rate:.1}").into(),
            None => "unknown".into(),
        };
        let catch_up = match (self.catching_up, self.catch_up_ms) {
            (None, _) => "unknown".into(),
            (_, None) => "not catching up".into(),
            _ if has_caught_up => "caught up".into(),
            (_, Some(ms)) => age(Duration::from_secs(ms.div_ceil(1000).max(1))).into(),
        };
        [rate(self.send_rate), rate(self.ack_rate), catch_up]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From an end of 1,000 with a lag of 500, over two seconds.
    fn trend(ends: &[u64], lag: u64, expired: u64) -> (Option<f64>, Option<f64>, Option<u64>) {
        let standing = |ends: &[u64], lag, expired| {
            let ends = (0..).zip(ends).map(|(queue, &end)| (("a", queue), end)).collect();
            Standing { ends, lag, expired }
        };
        let (before, now) = (standing(&[1000], 500, 0), standing(ends, lag, expired));
        let trend = Trend::between(&before, &now, Duration::from_secs(2));
        (trend.send_rate, trend.ack_rate, trend.catch_up_ms)
    }

    #[test]
    fn the_time_to_catch_up_comes_from_what_acks_gain_on_sends() {
        assert_eq!(trend(&[1100], 400, 0), (Some(50.0), Some(100.0), Some(8000)));
        assert_eq!(trend(&[1060, 40], 400, 0), (Some(50.0), Some(100.0), Some(8000)));
        assert_eq!(trend(&[1000], 0, 0), (Some(0.0), Some(250.0), Some(0)));
        assert_eq!(trend(&[1100], 500, 0), (Some(50.0), Some(50.0), None));
    }

    #[test]
    fn expiry_a_reset_and_a_new_topic_yield_no_false_figure() {
        assert_eq!(trend(&[1000], 200, 300), (Some(0.0), Some(0.0), None));
        assert_eq!(trend(&[1000], 1000, 0), (Some(0.0), None, None));
        assert_eq!(trend(&[10], 10, 0), (None, None, None));
        assert_eq!(trend(&[], 0, 0), (None, None, None));
    }
}
