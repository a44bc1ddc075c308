//! Sending and consuming without `async`. Run it with `cargo run --example blocking`.

use std::time::Duration;

use apogeemq_client::Message;
use apogeemq_client::blocking::Client;

/// Sends a message to the cluster at `APOGEE_NAMESERVERS`, and receives it.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::connect(addresses)?;
    client.producer("example-greetings").send(Message::new("hello"))?;

    let mut consumer = client.subscribe("example-greeter", "example-greetings")?;
    let delivery = consumer.receive(Duration::from_secs(30))?.ok_or("nothing arrived")?;
    println!("received {}", String::from_utf8_lossy(delivery.body()));
    delivery.ack()?;

    Ok(client.shutdown()?)
}
