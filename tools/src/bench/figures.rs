//! What a benchmark reports.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::Kind;
use super::load::Load;
use crate::guarantee::Guarantee;
use crate::output::{counted, grouped};

/// Every message's latency, to three significant digits.
pub struct Latencies(Histogram<u64>);

impl Latencies {
    pub fn new() -> Self {
        const HOUR_NANOS: u64 = 3_600_000_000_000;
        Self(Histogram::new_with_max(HOUR_NANOS, 3).expect("the bounds are valid"))
    }

    pub fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos() as u64);
    }

    fn milliseconds(&self, quantile: f64) -> f64 {
        round(self.0.value_at_quantile(quantile) as f64 / 1e6, 3)
    }
}

#[derive(Serialize)]
pub struct Figures {
    benchmark: Kind,
    guarantee: Guarantee,
    messages: u64,
    size: usize,
    in_flight: usize,
    rate: Option<u64>,
    seconds: f64,
    messages_per_second: f64,
    megabytes_per_second: f64,
    p50_ms: f64,
    p99_ms: f64,
    p999_ms: f64,
    max_ms: f64,
}

impl Figures {
    pub fn new(benchmark: Kind, load: &Load, elapsed: Duration, latencies: &Latencies) -> Self {
        let per_second = load.messages as f64 / elapsed.as_secs_f64();
        Self {
            benchmark,
            guarantee: load.guarantee,
            messages: load.messages,
            size: load.size,
            in_flight: load.in_flight,
            rate: load.rate,
            seconds: round(elapsed.as_secs_f64(), 6),
            messages_per_second: round(per_second, 1),
            megabytes_per_second: round(per_second * load.size as f64 / 1e6, 1),
            p50_ms: latencies.milliseconds(0.5),
            p99_ms: latencies.milliseconds(0.99),
            p999_ms: latencies.milliseconds(0.999),
            max_ms: latencies.milliseconds(1.0),
        }
    }
}

fn round(number: f64, decimals: i32) -> f64 {
    (number * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, megabytes_per_second, p50_ms, p99_ms, p999_ms, max_ms, .. } = self;
        let (verb, span) = match self.benchmark {
            Kind::Send => ("Sent", "send to SEND_OK"),
            Kind::Txn => ("Committed", "half message to confirmed commit"),
            Kind::Consume => ("Consumed", "delivery to confirmed ack"),
            Kind::Read => ("Read", "one message to the next"),
            Kind::E2e => ("Sent and consumed", "send to delivery"),
        };
        let (messages, size) =
            (counted(self.messages, "message"), counted(self.size as u64, "byte"));
        writeln!(f, "{verb} {messages} of {size} in {seconds:.2} s")?;
        let rate = grouped(self.messages_per_second.round() as u64);
        writeln!(f, "Throughput  {rate} messages/s, {megabytes_per_second} MB/s")?;
        write!(f, "Latency     p50 {p50_ms} ms, p99 {p99_ms} ms, p99.9 {p999_ms} ms, ")?;
        write!(f, "max {max_ms} ms ({span})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_come_from_every_sample() {
        let mut latencies = Latencies::new();
        (1..=1000).for_each(|millis| latencies.record(Duration::from_millis(millis)));
        for (quantile, expected) in [(0.5, 500.0), (0.99, 990.0), (1.0, 1000.0)] {
            assert!((latencies.milliseconds(quantile) / expected - 1.0).abs() < 0.001);
        }
    }
}
