//! What becomes of sends.

use apogeemq_protocol::names::NameKind;
use tokio::time::Instant;

use super::instruments::{Counter, Histogram, Labels};
use super::{IS_ON, Metric};
use crate::SendStatus;

const SENT: Metric = Metric("apogeemq_client_sent_total", "Messages sent, by their results");
const SEND_SECONDS: Metric =
    Metric("apogeemq_client_send_seconds", "From a batch's first send to its result");
const RETRIES: Metric =
    Metric("apogeemq_client_send_retries_total", "Attempts at a message after its first");

/// A send's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sent {
    Stored(SendStatus),
    NotStored,
    Unknown,
    Kept,
}

const RESULTS: [Sent; 7] = [
    Sent::Stored(SendStatus::SendOk),
    Sent::Stored(SendStatus::FlushDiskTimeout),
    Sent::Stored(SendStatus::FlushSlaveTimeout),
    Sent::Stored(SendStatus::SlaveNotAvailable),
    Sent::NotStored,
    Sent::Unknown,
    Sent::Kept,
];

pub(crate) struct SendMeter {
    /// All begin at zero, because a rate misses the event that creates a series.
    sent: [Counter; RESULTS.len()],
    seconds: Histogram,
    retries: Counter,
}

impl Sent {
    fn name(self) -> &'static str {
        match self {
            Self::Stored(status) => status.as_str(),
            Self::NotStored => "NOT_STORED",
            Self::Unknown => "UNKNOWN",
            Self::Kept => "KEPT",
        }
    }
}

impl SendMeter {
    pub fn new(topic: &str) -> Self {
        let is_valid = IS_ON && NameKind::Topic.check(topic).is_ok();
        let labels = Labels::new(&[("topic", if is_valid { topic } else { "" })]);
        Self {
            sent: RESULTS.map(|result| labels.with("status", result.name()).counter(SENT)),
            seconds: labels.histogram(SEND_SECONDS),
            retries: labels.counter(RETRIES),
        }
    }

    pub fn count(&self, result: Sent, messages: usize) {
        let found = RESULTS.iter().zip(&self.sent).find(|(known, _)| **known == result);
        found.into_iter().for_each(|(_, counter)| counter.increment(messages as u64));
    }

    /// Counts and times a batch whose first message was sent at `since`.
    pub fn batch(&self, result: Sent, messages: usize, since: Instant) {
        self.count(result, messages);
        self.seconds.record(since.elapsed());
    }

    pub fn retried(&self, messages: u64) {
        self.retries.increment(messages);
    }
}
