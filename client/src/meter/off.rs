//! The instruments of `on.rs`, with no size and no effect.

use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use super::Metric;

pub(crate) const IS_ON: bool = false;

pub(super) struct Labels;
pub(super) struct Counter;
pub(super) struct Gauge;
pub(super) struct Histogram;
#[derive(Default)]
pub(super) struct Tally(());
pub(super) struct Stopwatch;
pub(crate) struct ByTopic<M>(PhantomData<M>);
pub(crate) struct Shared<M>(M);

impl Labels {
    pub fn new(_: &[(&'static str, &str)]) -> Self {
        Self
    }

    pub fn fixed(_: &'static str, _: &'static str) -> Self {
        Self
    }

    pub fn with(&self, _: &'static str, _: &'static str) -> Self {
        Self
    }

    pub fn counter(&self, _: Metric) -> Counter {
        Counter
    }

    pub fn gauge(&self, _: Metric) -> Gauge {
        Gauge
    }

    pub fn histogram(&self, _: Metric) -> Histogram {
        Histogram
    }
}

impl Counter {
    pub fn increment(&self, _: u64) {}
}

impl Gauge {
    pub fn increment(&self, _: f64) {}

    #[cfg(feature = "outbox")]
    pub fn set(&self, _: f64) {}
}

impl Histogram {
    pub fn record(&self, _: Duration) {}
}

impl Tally {
    pub fn add_one(&mut self) {}

    pub fn get(&self) -> u64 {
        0
    }
}

impl Stopwatch {
    pub fn start() -> Self {
        Self
    }

    pub fn elapsed(&self) -> Duration {
        Duration::ZERO
    }
}

impl<M> Default for ByTopic<M> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<M> ByTopic<M> {
    pub fn get(&self, topic: &str, make: impl FnOnce(&str) -> M) -> Shared<M> {
        Shared(make(topic))
    }
}

impl<M> Deref for Shared<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.0
    }
}
