//! Declaring metrics, and writing down the levels of one scrape.

use metrics::{
    Label, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    with_local_recorder,
};

use super::labelled::Labelled;

/// A metric's name, type and meaning. `docs/monitoring.md` lists every one.
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    name: &'static str,
    help: &'static str,
    kind: Type,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Type {
    Counter,
    Gauge,
    Histogram,
}

impl Metric {
    /// One that only rises.
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: Type::Counter }
    }

    /// One that rises and falls.
    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: Type::Gauge }
    }

    /// One that sorts durations, in seconds.
    pub const fn histogram(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: Type::Histogram }
    }

    /// Its name, for the `metrics` macros.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// Tells the current recorder what it means, and returns its name.
    pub fn describe(self) -> &'static str {
        match self.kind {
            Type::Counter => describe_counter!(self.name, self.help),
            Type::Gauge => describe_gauge!(self.name, self.help),
            Type::Histogram => describe_histogram!(self.name, self.help),
        }
        self.name
    }
}

/// One server's levels in one scrape.
pub struct Levels(Labelled);

impl Levels {
    pub(super) fn new(recorder: Labelled) -> Self {
        Self(recorder)
    }

    /// Writes a level that has no labels of its own.
    pub fn set(&self, metric: Metric, value: f64) {
        self.set_for(metric, &[], value);
    }

    /// Writes one series of a gauge, or of a counter whose total is kept elsewhere.
    pub fn set_for(&self, metric: Metric, labels: &[(&'static str, &str)], value: f64) {
        let labels = labels.iter().map(|&(key, value)| Label::new(key, value.to_owned()));
        let labels: Vec<_> = labels.collect();
        with_local_recorder(&self.0, || match metric.kind {
            Type::Counter => counter!(metric.describe(), labels).absolute(value as u64),
            _ => gauge!(metric.describe(), labels).set(value),
        });
    }
}
