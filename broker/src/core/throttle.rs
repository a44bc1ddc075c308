//! Users' limits on the rate of their sends.
//!
//! A send is refused and not held, since that would hold up the acks behind it on its connection and
//! leave its outcome in doubt. Senders repeat it, and so are slowed to the limit.

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_node::Principal;
use apogeemq_protocol::wire::UserLimits;
use tokio::time::Instant;

use super::{Cause, Refused};

/// How far a user may be ahead of its rate.
const BURST: Duration = Duration::from_secs(1);

/// When each user that is ahead of its rate will no longer be, and the limits that led to that.
#[derive(Debug, Default)]
pub(super) struct Throttle(BTreeMap<String, (Instant, UserLimits)>);

impl Throttle {
    /// Takes a batch of any size unless the user is too far ahead already, and counts it.
    pub fn admit(
        &mut self,
        now: Instant,
        principal: &Principal,
        messages: u32,
        bytes: usize,
    ) -> Result<(), Refused> {
        let limits @ UserLimits { messages_per_second, bytes_per_second, .. } = principal.limits();
        let rates = [(messages.into(), messages_per_second), (bytes as f64, bytes_per_second)];
        let limited = rates.into_iter().filter(|(_, rate)| *rate > 0);
        let Some(cost) = limited.map(|(n, rate)| Duration::from_secs_f64(n / rate as f64)).max()
        else {
            return Ok(());
        };
        let owed = self.0.get(principal.name()).filter(|(_, under)| *under == limits);
        let even_at = owed.map_or(now, |(at, _)| now.max(*at));
        if even_at >= now + BURST {
            let units = [(messages_per_second, "messages"), (bytes_per_second, "bytes")];
            let limits = units.iter().filter(|(rate, _)| *rate > 0);
            let limits: Vec<_> = limits.map(|(rate, unit)| format!("{rate} {unit}")).collect();
            return Err(Cause::Throttled.because(format_args!(
                "the user {:?} may send {} a second to this set",
                principal.name(),
                limits.join(" and ")
            )));
        }
        self.0.insert(principal.name().into(), (even_at + cost, limits));
        Ok(())
    }

    pub fn tick(&mut self, now: Instant) {
        self.0.retain(|_, (even_at, _)| *even_at > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: &str, messages_per_second: u64, bytes_per_second: u64) -> Principal {
        let limits = UserLimits { messages_per_second, bytes_per_second, connections: 0 };
        Principal::new(name, Vec::new(), limits)
    }

    /// How many of ten-message, 1,000-byte batches get through, offered each millisecond for 10 s.
    fn admitted(principal: &Principal) -> usize {
        let (start, mut throttle) = (Instant::now(), Throttle::default());
        let moments = (0..10_000).map(|ms| start + Duration::from_millis(ms));
        moments.filter(|&now| throttle.admit(now, principal, 10, 1000).is_ok()).count()
    }

    #[test]
    fn a_user_gets_the_lower_of_its_rates_and_one_second_more() {
        assert_eq!(admitted(&user("a", 100, 0)), 110);
        assert_eq!(admitted(&user("a", 100, 2000)), 22);
        assert_eq!(admitted(&user("a", 0, 0)), 10_000);
    }

    #[test]
    fn a_debt_binds_only_its_user_and_ends_when_the_limit_changes() {
        let (now, mut throttle) = (Instant::now(), Throttle::default());
        let mut admit = |user| throttle.admit(now, &user, 5000, 1).map_err(|refused| refused.cause);
        assert_eq!(admit(user("a", 1, 0)), Ok(()));
        assert_eq!(admit(user("a", 1, 0)), Err(Cause::Throttled));
        assert_eq!(admit(user("b", 1, 0)), Ok(()));
        assert_eq!(admit(user("a", 1000, 0)), Ok(()));
    }
}
