//! Every kind of send. Run it with `cargo run --example send`.

use apogeemq_client::{Client, Compression, Message};

/// Sends to the cluster at `APOGEE_NAMESERVERS`.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::connect(addresses).await?;
    let producer = client.producer("example-orders").compression(Compression::Lz4);

    // One message: this returns once it is stored.
    let message = Message::new("created").tag("order").key("order-17").property("region", "eu");
    let receipt = producer.send(message).await?;
    println!("{} on {} at offset {}", receipt.status(), receipt.broker(), receipt.offset());

    // Many, pipelined. Those of one customer stay in order.
    let mut pending = Vec::new();
    for n in 0..10_000 {
        let message = Message::new(format!("event {n}")).order_key(format!("customer-{}", n % 50));
        pending.push(producer.enqueue(message).await);
    }
    for send in pending {
        send.await?;
    }

    // All or nothing.
    let receipts = producer.send_batch(["debit", "credit"].map(Message::new)).await?;
    println!("stored {} messages in one record", receipts.len());

    // With a callback, and with no result at all.
    let report = |result| match result {
        Ok(_) => println!("the audit message is stored"),
        Err(error) => eprintln!("{error}"),
    };
    producer.send_with_callback(Message::new("audit"), report).await;
    producer.send_one_way(Message::new("metric")).await?;

    Ok(client.shutdown().await?)
}
