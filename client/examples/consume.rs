//! A consumer as a stream. Run it with `cargo run --example consume`.

use std::time::Duration;

use apogeemq_client::{Client, Message, Start};

/// Sends three messages to the cluster at `APOGEE_NAMESERVERS`, and consumes them.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::connect(addresses).await?;
    let billing = client.consumer("example-billing").topic("example-payments");
    let mut deliveries = billing.start(Start::Last).max_in_flight(64).subscribe().await?;

    let payments = ["12.50", "flaky", "7.00"].map(Message::new);
    let mut unpaid = client.producer("example-payments").send_batch(payments).await?.len();

    while unpaid > 0
        && let Some(delivery) = deliveries.try_next().await?
    {
        let body = String::from_utf8_lossy(delivery.body());
        if body == "flaky" && delivery.attempt() == 1 {
            delivery.retry_after(Duration::from_millis(100)).await?;
        } else {
            println!("charged {body} on attempt {}", delivery.attempt());
            delivery.ack().await?;
            unpaid -= 1;
        }
    }
    Ok(client.shutdown().await?)
}
