//! A recorder that adds one server's labels, and passes everything on.

use std::collections::HashMap;
use std::sync::Arc;

use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Label, Metadata, Recorder, SharedString, Unit,
};
use metrics_exporter_prometheus::PrometheusRecorder;
use parking_lot::Mutex;

pub(super) struct Labelled {
    inner: Arc<PrometheusRecorder>,
    labels: Vec<Label>,
    /// Adding labels allocates, which a `counter!` that keeps no handle must not do each time.
    counters: Mutex<HashMap<Key, Counter>>,
}

impl Labelled {
    pub fn new(inner: Arc<PrometheusRecorder>, labels: Vec<Label>) -> Self {
        Self { inner, labels, counters: Mutex::default() }
    }

    /// The same labels for another recorder.
    pub fn onto(&self, inner: Arc<PrometheusRecorder>) -> Self {
        Self::new(inner, self.labels.clone())
    }

    fn key(&self, key: &Key) -> Key {
        let labels = self.labels.iter().chain(key.labels()).cloned();
        Key::from_parts(key.name().to_owned(), labels.collect::<Vec<_>>())
    }
}

impl Recorder for Labelled {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.inner.describe_counter(name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.inner.describe_gauge(name, unit, help);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.inner.describe_histogram(name, unit, help);
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        let mut counters = self.counters.lock();
        if let Some(counter) = counters.get(key) {
            return counter.clone();
        }
        let counter = self.inner.register_counter(&self.key(key), metadata);
        counters.insert(key.clone(), counter.clone());
        counter
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        self.inner.register_gauge(&self.key(key), metadata)
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        self.inner.register_histogram(&self.key(key), metadata)
    }
}
