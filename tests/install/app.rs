//! A service outside the checkout: sends orders through the SDK, and consumes every one.

use std::collections::BTreeSet;

use apogeemq_client::{Client, Compression, Message};

const ORDERS: usize = 1000;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::args().nth(1).ok_or("name a nameserver")?).await?;
    let mut unseen: BTreeSet<_> = (0..ORDERS).map(|n| format!("order {n}").repeat(20)).collect();

    let producer = client.producer("orders").compression(Compression::Zstd);
    let mut sends = Vec::new();
    for body in &unseen {
        sends.push(producer.enqueue(Message::new(body.clone())).await);
    }
    for send in sends {
        send.await?;
    }

    let mut deliveries = client.consumer("billing").topic("orders").subscribe().await?;
    while !unseen.is_empty() {
        let delivery = deliveries.try_next().await?.ok_or("the stream ended")?;
        assert!(unseen.remove(std::str::from_utf8(delivery.body())?), "{delivery:?} was not sent");
        delivery.ack();
    }
    client.shutdown().await?;
    println!("Sent and consumed {ORDERS} orders.");
    Ok(())
}
