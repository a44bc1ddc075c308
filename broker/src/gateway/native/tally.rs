//! Counting the answers that the gateway gives.

use apogeemq_node::Metric;
use apogeemq_protocol::wire::response::Kind;
use apogeemq_protocol::wire::{RefusalCode, SendStatus};
use metrics::{Counter, Histogram, counter, histogram};
use tokio::time::Instant;

use super::recent::RecentSends;
use crate::core::Ticket;

const SENDS: Metric = Metric::counter("apogee_sends_total", "Batches stored, by their status");
const SEND_TIME: Metric =
    Metric::histogram("apogee_send_seconds", "From reading a batch to giving it a status");
const REFUSED_SENDS: Metric =
    Metric::counter("apogee_sends_refused_total", "Batches that got no status, by cause");
const REFUSED_OTHERS: Metric =
    Metric::counter("apogee_requests_refused_total", "Other requests that were refused, by cause");

/// Each list has a counter for each of the wire's codes, from 1.
#[derive(Debug)]
pub(super) struct Tally {
    pub recent: RecentSends,
    sends: Vec<Counter>,
    send_time: Histogram,
    refused_sends: Vec<Counter>,
    refused_others: Vec<Counter>,
}

impl Tally {
    pub fn new() -> Self {
        let statuses = (1..).map_while(|code| SendStatus::try_from(code).ok());
        let sends = statuses.map(|status| {
            let status = status.as_str_name().trim_start_matches("SEND_STATUS_");
            counter!(SENDS.describe(), "status" => status)
        });
        let by_cause = |metric: Metric| {
            let causes = (1..).map_while(|code| RefusalCode::try_from(code).ok());
            let causes = causes.map(|code| code.as_str_name().trim_start_matches("REFUSAL_CODE_"));
            causes.map(|cause| counter!(metric.describe(), "cause" => cause)).collect()
        };
        Self {
            recent: RecentSends::new(Instant::now()),
            sends: sends.collect(),
            send_time: histogram!(SEND_TIME.describe()),
            refused_sends: by_cause(REFUSED_SENDS),
            refused_others: by_cause(REFUSED_OTHERS),
        }
    }

    pub fn add(&self, ticket: Ticket, answer: &Kind) {
        let took = ticket.send.map(|send| {
            let now = Instant::now();
            self.recent.add(now, send, answer);
            now - send.since
        });
        let (counters, code) = match (answer, took) {
            (Kind::Sent(sent), Some(took)) => {
                self.send_time.record(took);
                (&self.sends, sent.status)
            }
            (Kind::Refusal(refusal), Some(_)) => (&self.refused_sends, refusal.code),
            (Kind::Refusal(refusal), None) => (&self.refused_others, refusal.code),
            _ => return,
        };
        if let Some(counter) = counters.get((code as usize).wrapping_sub(1)) {
            counter.increment(1);
        }
    }
}
