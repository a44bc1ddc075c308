//! What consumers get, and what they and their handlers make of it.

use super::Metric;
use super::instruments::{Counter, Histogram, Labels, Stopwatch, Tally};

const RECEIVED: Metric =
    Metric("apogeemq_client_received_total", "Messages that brokers leased to consumers");
const SETTLED: Metric =
    Metric("apogeemq_client_settled_total", "Messages that consumers acked, retried or rejected");
const CALLS: Metric =
    Metric("apogeemq_client_handler_calls_total", "Calls of listeners' handlers that have ended");
const HANDLER_SECONDS: Metric =
    Metric("apogeemq_client_handler_seconds", "How long a call of a handler took");

pub(crate) struct ConsumerMeter {
    received: Counter,
    acked: Counter,
    retried: Counter,
    rejected: Counter,
    expired: Counter,
    unconfirmed: Counter,
}

/// The messages in one batch of settlements.
#[derive(Default)]
pub(crate) struct Settled {
    acked: Tally,
    retried: Tally,
    rejected: Tally,
    expired: Tally,
}

impl ConsumerMeter {
    pub fn new(group: &str, topic: &str) -> Self {
        let labels = Labels::new(&[("group", group), ("topic", topic)]);
        let [acked, retried, rejected, expired, unconfirmed] =
            ["acked", "retried", "rejected", "expired", "unconfirmed"]
                .map(|result| labels.with("result", result).counter(SETTLED));
        Self { received: labels.counter(RECEIVED), acked, retried, rejected, expired, unconfirmed }
    }

    pub fn received(&self, messages: u64) {
        self.received.increment(messages);
    }

    pub fn settled(
        &self,
        Settled { acked, retried, rejected, expired }: &Settled,
        is_confirmed: bool,
    ) {
        let counts = [
            (acked, &self.acked),
            (retried, &self.retried),
            (rejected, &self.rejected),
            (expired, &self.expired),
        ];
        for (tally, counter) in counts {
            if is_confirmed { counter } else { &self.unconfirmed }.increment(tally.get());
        }
    }
}

impl Settled {
    pub fn note_ack(&mut self) {
        self.acked.add_one();
    }

    pub fn note_expiry(&mut self) {
        self.expired.add_one();
    }

    pub fn note_failure(&mut self, is_rejection: bool) {
        if is_rejection { &mut self.rejected } else { &mut self.retried }.add_one();
    }
}

/// How a call of a handler ended.
#[derive(Clone, Copy)]
pub(crate) enum Handled {
    Success,
    Later,
    Error,
    Panic,
    Cancelled,
}

pub(crate) struct HandlerMeter {
    /// In the order of [`Handled`].
    calls: [Counter; 5],
    seconds: Histogram,
}

/// Counts a call when it is dropped, which is all that a cancelled one gets to do.
pub(crate) struct Call<'a> {
    meter: &'a HandlerMeter,
    stopwatch: Stopwatch,
    end: Handled,
}

impl HandlerMeter {
    pub fn new(group: &str, topic: &str) -> Self {
        let labels = Labels::new(&[("group", group), ("topic", topic)]);
        let calls = ["success", "later", "error", "panic", "cancelled"]
            .map(|result| labels.with("result", result).counter(CALLS));
        Self { calls, seconds: labels.histogram(HANDLER_SECONDS) }
    }

    pub fn begin(&self) -> Call<'_> {
        Call { meter: self, stopwatch: Stopwatch::start(), end: Handled::Cancelled }
    }
}

impl Call<'_> {
    pub fn end(mut self, end: Handled) {
        self.end = end;
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.meter.calls[self.end as usize].increment(1);
        self.meter.seconds.record(self.stopwatch.elapsed());
    }
}
