//! The two services.

mod billing;
mod books;
mod service;

use apogeemq_client::{Client, HandlerError};

const TOPIC: &str = "example-shop";

/// Runs one of them against the cluster at `APOGEE_NAMESERVERS`. `log` is told
/// of each step that an order takes.
pub async fn run(arguments: &[&str], log: fn(&str, &str)) -> Result<(), HandlerError> {
    let addresses = std::env::var("APOGEE_NAMESERVERS").unwrap_or("127.0.0.1:9876".into());
    let client = Client::connect(addresses).await?;
    match arguments {
        ["serve", path, orders] => service::serve(&client, path, orders.parse()?, log).await?,
        ["bill", path] => billing::bill(&client, path, log).await?,
        _ => return Err("usage: orders serve DATABASE ORDERS | orders bill DATABASE".into()),
    }
    Ok(client.shutdown().await?)
}
