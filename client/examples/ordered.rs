//! Consuming in the order of each key. Run it with `cargo run --example ordered`.

use apogeemq_client::{Client, Message, Order, Start, Verdict};
use tokio::sync::mpsc;

/// Shows that a refund waits for its failing payment while another order goes on, in the cluster at
/// `APOGEE_NAMESERVERS`.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::connect(addresses).await?;

    let (done, mut booked) = mpsc::unbounded_channel();
    let ledger = client.consumer("example-ledger").topic("example-orders").start(Start::Last);
    let listener = ledger.ordered(Order::Key).listen(4, move |event| {
        let done = done.clone();
        async move {
            let text = String::from_utf8(event.body().to_vec())?;
            if text == "17 paid" && event.attempt() == 1 {
                return Err("the bank is busy".into());
            }
            done.send(text)?;
            Ok(Verdict::Success)
        }
    });
    let listener = listener.await?;

    let events = [("17", "paid"), ("17", "refunded"), ("18", "paid")];
    for (order, what) in events {
        let event = Message::new(format!("{order} {what}")).order_key(order);
        client.producer("example-orders").send(event).await?;
    }
    for _ in events {
        println!("booked {}", booked.recv().await.ok_or("the listener has stopped")?);
    }

    listener.shutdown().await?;
    Ok(client.shutdown().await?)
}
