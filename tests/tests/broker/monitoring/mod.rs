//! `/metrics`, `/healthz`, `/readyz` and JSON logs.

mod endpoints;
mod figures;

use apogeemq_tests::{Metrics, Server, wait_for};

/// Waits for one scrape in which every figure is as given, and returns it.
#[track_caller]
fn wait_for_figures(server: &Server, labels: &[(&str, &str)], figures: &[(&str, u32)]) -> Metrics {
    wait_for(&format!("{figures:?} for {labels:?}"), || {
        let metrics = server.metrics();
        let is_so = |&(name, value): &(&str, u32)| metrics.sum(name, labels) == Some(value.into());
        figures.iter().all(is_so).then_some(metrics)
    })
}
