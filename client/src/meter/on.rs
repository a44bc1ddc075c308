//! Instruments that report to the `metrics` crate's recorder.

use std::collections::{BTreeSet, HashMap};
pub(crate) use std::sync::Arc as Shared;
use std::time::Duration;

use metrics::Label;
pub(super) use metrics::{Counter, Gauge, Histogram};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Metric;

pub(crate) const IS_ON: bool = true;

/// A recorder never forgets a series, so a program that makes up names would fill its memory.
const MAX_NAMES: usize = 1000;
/// No topic, group or set can have this name.
const OTHER: &str = "(other)";

/// Shared by all clients, as their series are.
static NAMES: Mutex<BTreeSet<Vec<Label>>> = Mutex::new(BTreeSet::new());

pub(super) struct Labels(Vec<Label>);

impl Labels {
    /// Labels whose values the user has chosen. An empty value stands for one that is not known.
    pub fn new(names: &[(&'static str, &str)]) -> Self {
        Self::admit(names, &mut NAMES.lock())
    }

    pub fn fixed(key: &'static str, value: &'static str) -> Self {
        Self(vec![Label::new(key, value)])
    }

    pub fn with(&self, key: &'static str, value: &'static str) -> Self {
        Self(self.0.iter().cloned().chain([Label::new(key, value)]).collect())
    }

    pub fn counter(&self, Metric(name, help): Metric) -> Counter {
        metrics::describe_counter!(name, help);
        metrics::counter!(name, self.0.clone())
    }

    pub fn gauge(&self, Metric(name, help): Metric) -> Gauge {
        metrics::describe_gauge!(name, help);
        metrics::gauge!(name, self.0.clone())
    }

    pub fn histogram(&self, Metric(name, help): Metric) -> Histogram {
        metrics::describe_histogram!(name, help);
        metrics::histogram!(name, self.0.clone())
    }

    fn admit(names: &[(&'static str, &str)], known: &mut BTreeSet<Vec<Label>>) -> Self {
        let labels: Vec<_> =
            names.iter().map(|&(key, it)| Label::new(key, it.to_owned())).collect();
        let has_room = known.len() < MAX_NAMES || known.contains(&labels);
        if !has_room || names.iter().any(|(_, value)| value.is_empty()) {
            return Self(names.iter().map(|&(key, _)| Label::new(key, OTHER)).collect());
        }
        known.insert(labels.clone());
        Self(labels)
    }
}

/// A count that is kept under some other lock, until its batch is done.
#[derive(Default)]
pub(super) struct Tally(u64);

impl Tally {
    pub fn add_one(&mut self) {
        self.0 += 1;
    }

    pub fn get(&self) -> u64 {
        self.0
    }
}

pub(super) struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }
}

/// Meters for those who have nowhere else to keep them.
pub(crate) struct ByTopic<M>(Mutex<HashMap<String, Shared<M>>>);

impl<M> Default for ByTopic<M> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<M> ByTopic<M> {
    pub fn get(&self, topic: &str, make: impl FnOnce(&str) -> M) -> Shared<M> {
        let mut meters = self.0.lock();
        if let Some(meter) = meters.get(topic) {
            return meter.clone();
        }
        let meter = Shared::new(make(topic));
        if meters.len() < MAX_NAMES {
            meters.insert(topic.into(), meter.clone());
        }
        meter
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_beyond_the_limit_share_a_label_and_earlier_ones_keep_theirs() {
        let mut known = BTreeSet::new();
        let mut label = |n: usize| {
            Labels::admit(&[("topic", &n.to_string())], &mut known).0[0].value().to_owned()
        };
        (0..MAX_NAMES).for_each(|n| assert_eq!(label(n), n.to_string()));
        assert_eq!([label(MAX_NAMES), label(MAX_NAMES + 1), label(7)], [OTHER, OTHER, "7"]);
        assert_eq!(known.len(), MAX_NAMES);
    }
}
