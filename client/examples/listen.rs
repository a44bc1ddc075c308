//! A consumer as a handler on several tasks. Run it with `cargo run --example listen`.

use apogeemq_client::{Client, Message, Verdict};
use tokio::sync::mpsc;

/// Has a listener square ten numbers, through the cluster at `APOGEE_NAMESERVERS`.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::connect(addresses).await?;

    let (results, mut squares) = mpsc::unbounded_channel();
    let workers = client.consumer("example-workers").topic("example-jobs");
    let listener = workers.listen(4, move |job| {
        let results = results.clone();
        async move {
            // An error here has the job retried on the group's schedule.
            let number: u64 = std::str::from_utf8(job.body())?.parse()?;
            results.send(number * number)?;
            Ok(Verdict::Success)
        }
    });
    let listener = listener.await?;

    let jobs = (1..=10).map(|number| Message::new(format!("{number}")));
    client.producer("example-jobs").send_batch(jobs).await?;
    let mut sum = 0;
    for _ in 1..=10 {
        sum += squares.recv().await.ok_or("the listener has stopped")?;
    }
    println!("the squares add up to {sum}");

    listener.shutdown().await?;
    Ok(client.shutdown().await?)
}
