//! What an outbox holds.

use std::path::Path;

use super::Metric;
use super::instruments::{Gauge, Labels};
use crate::outbox::Backlog;

const WAITING: Metric =
    Metric("apogeemq_client_outbox_waiting", "Kept messages that are yet to be delivered");
const SET_ASIDE: Metric =
    Metric("apogeemq_client_outbox_set_aside", "Kept messages that the cluster has refused");
const BYTES: Metric = Metric("apogeemq_client_outbox_bytes", "The size of the kept messages");
const MAX_BYTES: Metric = Metric("apogeemq_client_outbox_max_bytes", "The limit on that size");

pub(crate) struct OutboxMeter {
    waiting: Gauge,
    set_aside: Gauge,
    bytes: Gauge,
}

impl OutboxMeter {
    pub fn new(folder: &Path, max_bytes: u64) -> Self {
        let labels = Labels::new(&[("folder", &folder.to_string_lossy())]);
        labels.gauge(MAX_BYTES).set(max_bytes as f64);
        let [waiting, set_aside, bytes] = [WAITING, SET_ASIDE, BYTES].map(|it| labels.gauge(it));
        Self { waiting, set_aside, bytes }
    }

    pub fn set(&self, backlog: Backlog) {
        self.waiting.set(backlog.waiting as f64);
        self.set_aside.set(backlog.set_aside as f64);
        self.bytes.set(backlog.bytes as f64);
    }
}
