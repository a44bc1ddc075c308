//! The metrics that are recorded as things happen.
//!
//! Those of the hot path have handles, so recording one is an atomic addition for each batch.

use apogeemq_node::Metric;
use apogeemq_store::Record;
use metrics::{Counter, Histogram, counter, gauge, histogram};

use crate::core::{Outcome, Output, Pulled};

/// Those that the core records by name, away from the hot path.
#[rustfmt::skip]
const COUNTERS: &[Metric] = &[
    Metric::counter("apogee_timers_fired_total", "Delayed messages and retries whose time has come"),
    Metric::counter("apogee_retries_total", "Failed messages moved to a retry topic"),
    Metric::counter("apogee_dead_letters_total", "Failed messages moved to a dead-letter topic"),
    Metric::counter("apogee_transactions_committed_total", "Half messages that were committed"),
    Metric::counter("apogee_transactions_rolled_back_total", "Half messages that were rolled back"),
    Metric::counter("apogee_transaction_checks_total", "Times that a producer was asked about one"),
];

/// A master sets them, and they are zero on other replicas.
#[rustfmt::skip]
const GAUGES: &[Metric] = &[
    Metric::gauge("apogee_transactions_open", "Undecided transactions that are not parked"),
    Metric::gauge("apogee_transactions_parked", "Undecided transactions that have run out of checks"),
    Metric::gauge("apogee_transaction_oldest_seconds", "The age of the oldest open transaction"),
];

/// Also starts each counter at zero, so that a rate sees its first event.
pub(super) fn describe() {
    COUNTERS.iter().for_each(|metric| counter!(metric.describe()).increment(0));
    GAUGES.iter().for_each(|metric| gauge!(metric.describe()).set(0));
}

pub(crate) fn sync_time() -> Histogram {
    histogram!(
        Metric::histogram("apogee_sync_seconds", "How long a sync of the log took").describe()
    )
}

pub(crate) fn damaged_reads() -> Counter {
    let help = "Reads of the log that met damage, mended or not";
    counter!(Metric::counter("apogee_damaged_reads_total", help).describe())
}

/// Messages and their bytes.
#[derive(Debug)]
pub(crate) struct Traffic {
    messages: Counter,
    bytes: Counter,
}

impl Traffic {
    pub fn stored() -> Self {
        Self::new(
            Metric::counter("apogee_messages_stored_total", "Messages committed to this log"),
            Metric::counter("apogee_stored_bytes_total", "Bytes of the records that hold them"),
        )
    }

    fn new(messages: Metric, bytes: Metric) -> Self {
        Self { messages: counter!(messages.describe()), bytes: counter!(bytes.describe()) }
    }

    pub fn add_record(&self, record: &Record) {
        let counts = record.placements().iter().map(|run| u64::from(run.count));
        self.add(counts.sum(), record.size());
    }

    fn add(&self, messages: u64, bytes: usize) {
        if messages > 0 {
            self.messages.increment(messages);
            self.bytes.increment(bytes as u64);
        }
    }
}

/// What leaves the core for clients, through any gateway.
#[derive(Debug)]
pub(crate) struct Outflow {
    delivered: Traffic,
    read: Traffic,
}

impl Outflow {
    pub fn new() -> Self {
        Self {
            delivered: Traffic::new(
                Metric::counter("apogee_messages_delivered_total", "Messages leased to consumers"),
                Metric::counter("apogee_delivered_bytes_total", "Bytes leased to consumers"),
            ),
            read: Traffic::new(
                Metric::counter("apogee_messages_read_total", "Messages read or looked up"),
                Metric::counter("apogee_read_bytes_total", "Bytes read or looked up"),
            ),
        }
    }

    pub fn add(&self, output: &Output) {
        match output {
            Output::Delivery(delivery) => {
                let counts = delivery.runs.iter().map(|run| u64::from(run.found.run.count()));
                self.delivered.add(counts.sum(), output.message_bytes());
            }
            Output::Answer(
                _,
                Ok(Outcome::Messages { runs, .. } | Outcome::Pulled(Pulled { runs, .. })),
            ) => {
                let counts = runs.iter().map(|found| u64::from(found.run.count()));
                self.read.add(counts.sum(), output.message_bytes());
            }
            _ => {}
        }
    }
}
