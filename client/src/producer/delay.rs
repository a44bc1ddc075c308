//! When a message is due.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use apogeemq_protocol::limits::MAX_DELAY;
use apogeemq_protocol::wire;

use crate::context::Context;
use crate::{Error, RefusalCode};

/// How far the broker's clock may be from the client's without harm to other messages.
const CLOCK_MARGIN: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Delay {
    AfterMs(u64),
    /// Since 1970.
    AtMs(u64),
    Level(u32),
}

impl Delay {
    pub fn after(span: Duration) -> Option<Self> {
        (!span.is_zero()).then(|| Self::AfterMs(rounded_up_ms(span)))
    }

    pub fn at(time: SystemTime) -> Self {
        Self::AtMs(rounded_up_ms(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }

    pub fn level(level: u32) -> Option<Self> {
        (level > 0).then_some(Self::Level(level))
    }

    /// Refuses what a broker with that many delay levels would.
    pub(crate) fn check(self, levels: usize, context: &Context) -> Result<(), Error> {
        let (code, reason) = match (self, self.ahead(context)) {
            (Self::Level(level), _) if level as usize > levels => (
                RefusalCode::Invalid,
                format!("there is no delay level {level}: the topic's brokers have {levels}"),
            ),
            (_, Some(ahead)) if ahead > MAX_DELAY => {
                let [days, limit] = [ahead, MAX_DELAY].map(|span| span.as_secs_f64() / 86_400.0);
                let reason = format!(
                    "the message is due in {days:.1} days, which is over the limit of {limit}"
                );
                (RefusalCode::OverLimit, reason)
            }
            _ => return Ok(()),
        };
        Err(Error::Refused { code, reason })
    }

    /// Whether a broker whose clock is behind might refuse it, and its whole batch with it.
    pub(super) fn is_near_the_limit(self, context: &Context) -> bool {
        matches!(self, Self::AtMs(_)) && self.ahead(context) > Some(MAX_DELAY - CLOCK_MARGIN)
    }

    pub(crate) fn to_wire(self) -> wire::target::Delay {
        match self {
            Self::AfterMs(ms) => wire::target::Delay::DelayMs(ms),
            Self::AtMs(ms) => wire::target::Delay::DeliverAtMs(ms),
            Self::Level(level) => wire::target::Delay::DelayLevel(level),
        }
    }

    fn ahead(self, context: &Context) -> Option<Duration> {
        match self {
            Self::AfterMs(ms) => Some(Duration::from_millis(ms)),
            Self::AtMs(ms) => Some(Duration::from_millis(ms.saturating_sub(context.wall_time().0))),
            Self::Level(_) => None,
        }
    }
}

/// Rounding down would let something happen before its time.
pub(crate) fn rounded_up_ms(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
