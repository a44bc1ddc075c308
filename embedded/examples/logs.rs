//! Collecting logs: topic bindings, non-persistent sends, compression and retention.
//!
//! Services write to one topic, with the tag `SERVICE.LEVEL`. Each reader binds to what it wants,
//! and a line is stored once however many take it. Run it with `cargo run --example logs`.

mod support;

use std::time::Duration;

use apogeemq_client::admin::{Routing, TopicOptions};
use apogeemq_client::{Binding, Compression, Message};

const LOGS: &str = "example-logs";

/// Writes four lines, and shows which of them each of three groups gets.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (client, _broker) = support::connect().await?;
    let admin = client.admin();

    // Lines go after a day, or sooner once they take 1 GiB.
    let options =
        TopicOptions::new().retention(Duration::from_secs(86_400)).retention_size(1 << 30);
    admin.create_topic_with(LOGS, &options.routing(Routing::Topic)).await?;

    // In a pattern, `*` is one word and `#` is any number of them.
    admin.bind("example-pager", LOGS, [Binding::topic("*.error")]).await?;
    admin.bind("example-db-team", LOGS, [Binding::topic("db.*")]).await?;
    admin.bind("example-archive", LOGS, [Binding::topic("#")]).await?;

    // Each body is compressed by itself, which pays for long ones such as this trace.
    let logger = client.producer(LOGS).compression(Compression::Zstd);
    let trace = format!("stack overflow{}", "\n  at render_menu".repeat(200));
    let lines = [
        ("web.info", "served the front page"),
        ("web.error", &trace),
        ("db.info", "vacuum finished"),
        ("db.error", "disk full"),
    ];
    for (tag, line) in lines {
        // A log line is not worth a wait for the disk or for a replica.
        logger.send_one_way(Message::text(line).tag(tag).persistent(false)).await?;
    }
    logger.flush().await;

    for (group, count) in [("example-pager", 2), ("example-db-team", 2), ("example-archive", 4)] {
        let mut lines = client.consumer(group).topic(LOGS).subscribe().await?;
        for _ in 0..count {
            let line = lines.try_next().await?.ok_or("the consumer has ended")?;
            let headline = line.text()?.lines().next().unwrap_or_default();
            println!("{group}: [{}] {headline}", line.tag().unwrap_or_default());
            line.ack().await?;
        }
    }

    Ok(client.shutdown().await?)
}
