//! RocketMQ's protocol against real servers, frame by frame. `tests/rocketmq` has its real clients.

mod admin;
mod bad_input;
mod failover;
mod filters;
mod positions;
mod replies;
mod retries;
mod rights;
mod routing;
mod sends;
mod stock;
mod terms;
mod transactions;

use apogeemq_tests::{Cluster, ClusterBuilder};
use serde_json::Value;

const TOPIC: &str = "orders";
const GROUP: &str = "billing";

/// A started cluster in which [`TOPIC`] has one queue on each set.
fn start(shape: ClusterBuilder) -> Cluster {
    let cluster = shape.start();
    apogee(&cluster, "topic create orders --queues 1");
    cluster
}

/// What a command prints as JSON.
#[track_caller]
fn apogee(cluster: &Cluster, line: &str) -> Value {
    cluster.apogee(line.split(' ')).arg("--json").run().assert_success().json()
}
