//! The SDK's metrics and traces, against real servers.
//!
//! Each test runs its clients on its own thread, with a recorder or a subscriber for that thread.

#[path = "../../../client/examples/traced/main.rs"]
mod example;
mod figures;
#[path = "../sdk/lossy.rs"]
mod lossy;
mod traces;

use std::time::Duration;

use apogeemq_client::admin::GroupOptions;
use apogeemq_client::{CheckAnswer, Client, Consumer, Delivery, Message, Verdict};
use apogeemq_tests::{Cluster, DEADLINE, wait_until_async, within_deadline};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";

/// Its brokers check transactions soon, and for as long as a test may take.
fn start() -> Cluster {
    Cluster::builder()
        .broker_flags(["--transaction-check-after", "100ms"])
        .broker_flags(["--transaction-check-interval", "100ms"])
        .broker_flags(["--transaction-max-checks", "10000"])
        .start()
}

async fn create_group(client: &Client, options: GroupOptions) {
    let options = options.retry_delays([Duration::from_millis(10)]);
    client.admin().create_group_with(GROUP, &options).await.unwrap();
}

async fn subscribe(client: &Client) -> Consumer {
    client.consumer(GROUP).topic(TOPIC).subscribe().await.unwrap()
}

async fn next(consumer: &mut Consumer) -> Delivery {
    within_deadline("a message", consumer.try_next()).await.unwrap().unwrap()
}
