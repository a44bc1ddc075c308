//! Writes an invoice for each order that was placed.

use std::time::Duration;

use apogeemq_client::{Client, HandlerError};
use rusqlite::Connection;
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::TOPIC;

const GROUP: &str = "example-order-billing";
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS invoices (
        message_id TEXT PRIMARY KEY, number INTEGER NOT NULL, cents INTEGER NOT NULL);";

/// Ends once the group has no lag.
pub async fn bill(client: &Client, path: &str, log: fn(&str, &str)) -> Result<(), HandlerError> {
    let db = Connection::open(path)?;
    db.execute_batch(SCHEMA)?;
    let mut events = client.consumer(GROUP).topic(TOPIC).subscribe().await?;
    loop {
        let Ok(event) = timeout(Duration::from_millis(200), events.try_next()).await else {
            match client.admin().lag(Some(GROUP), Some(TOPIC)).await?.total() {
                Some(0) => return Ok(()),
                _ => continue,
            }
        };
        let event = event?.ok_or("the consumer has ended")?;
        let order = event.keys().next().ok_or("an event has no key")?;
        let row = (event.id().to_string(), order, str::from_utf8(event.body())?);
        // A crash before the ack has the event delivered again, and the primary key absorbs that.
        block_in_place(|| db.execute("INSERT OR IGNORE INTO invoices VALUES (?1, ?2, ?3)", row))?;
        log(order, "billed");
        event.ack().await?;
    }
}
