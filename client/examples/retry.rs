//! Retries and dead letters. Run it with `cargo run --example retry`.

use std::time::Duration;

use apogeemq_client::admin::{GroupOptions, Letters};
use apogeemq_client::{Client, Message, Start};

/// Fails a message until it is a dead letter, in the cluster at `APOGEE_NAMESERVERS`.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::connect(addresses).await?;
    let (admin, group) = (client.admin(), "example-mailer");
    let options = GroupOptions::new().max_retries(2).retry_delays([Duration::from_millis(100)]);
    admin.create_group_with(group, &options).await?;

    let mailer = client.consumer(group).topic("example-mail");
    let mut deliveries = mailer.start(Start::Last).subscribe().await?;
    client.producer("example-mail").send(Message::new("to nobody")).await?;
    for _ in 0..3 {
        let delivery = deliveries.try_next().await?.ok_or("the consumer has ended")?;
        println!("attempt {}, after {:?}", delivery.attempt(), delivery.failure_reason());
        delivery.because("no such mailbox").retry().await?;
    }

    let mut letters = admin.dead_letters(group, &Letters::All).await?;
    while let Some(letter) = letters.try_next().await? {
        let origin = letter.origin().ok_or("a dead letter has no origin")?;
        println!("dead after {} attempts: {}", origin.attempts, origin.reason);
    }
    admin.purge_dead_letters(group, &Letters::All).await?;
    Ok(client.shutdown().await?)
}
