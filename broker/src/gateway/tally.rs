//! Counting the answers that the gateways give.

use std::collections::BTreeMap;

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

/// The wire's codes lie below this, with gaps.
const CODE_CEILING: i32 = 256;

/// Each map has a counter for each of the wire's codes.
#[derive(Debug)]
pub(super) struct Tally {
    pub recent: RecentSends,
    sends: BTreeMap<i32, Counter>,
    send_time: Histogram,
    refused_sends: BTreeMap<i32, Counter>,
    refused_others: BTreeMap<i32, Counter>,
}

impl Tally {
    pub fn new() -> Self {
        let statuses = (1..).map_while(|code| SendStatus::try_from(code).ok());
        let sends = statuses.map(|status| {
            let name = status.as_str_name().trim_start_matches("SEND_STATUS_");
            (status.into(), counter!(SENDS.describe(), "status" => name))
        });
        let by_cause = |metric: Metric| {
            let causes = (1..CODE_CEILING).filter_map(|code| RefusalCode::try_from(code).ok());
            let counters = causes.map(|cause| {
                let name = cause.as_str_name().trim_start_matches("REFUSAL_CODE_");
                (cause.into(), counter!(metric.describe(), "cause" => name))
            });
            counters.collect()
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
        if let Some(counter) = counters.get(&code) {
            counter.increment(1);
        }
    }
}
