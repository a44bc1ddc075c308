//! A cursor that seeks, and a look-up by key. Run it with `cargo run --example replay`.

use apogeemq_client::{Client, Message, Seek};

const TOPIC: &str = "example-history";

/// Writes an order's history to the cluster at `APOGEE_NAMESERVERS`, and reads it from the middle.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::connect(addresses).await?;
    let steps = ["created", "paid", "shipped"].map(|step| Message::new(step).key("order-17"));
    let receipts = client.producer(TOPIC).send_batch(steps).await?;

    let (broker, queue, offset) = (receipts[1].broker(), receipts[1].queue(), receipts[1].offset());
    let mut reader = client.reader(TOPIC).queue(broker, queue).open().await?;
    reader.seek(Seek::Offset { broker: broker.into(), queue, offset }).await?;
    for _ in 0..2 {
        let message = reader.try_next().await?.ok_or("the reader has ended")?;
        println!("replayed {}", String::from_utf8_lossy(message.body()));
    }

    for newest in client.admin().find_by_key(TOPIC, "order-17", 1).await?.messages {
        println!("order-17 is {}", String::from_utf8_lossy(newest.body()));
    }
    Ok(client.shutdown().await?)
}
