//! Smoothing a flash-sale peak: a prefetch limit, and a time to live.
//!
//! The broker takes a burst of purchases at once, and the checkouts work at their own pace. A
//! purchase that has waited too long expires, so nobody is charged after giving up.
//! Run it with `cargo run --example flash_sale`.

mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_client::admin::Letters;
use apogeemq_client::{Message, Verdict};
use tokio::time::sleep;

const PURCHASES: &str = "example-purchases";
const CHECKOUTS: &str = "example-checkouts";

/// Has 500 buyers meet two checkouts, which can serve 50 a second each.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (client, _broker) = support::connect().await?;

    let (served, mut checkouts) = (Arc::new(AtomicU32::new(0)), Vec::new());
    for _ in 0..2 {
        // Each holds one purchase at a time. The rest wait at the broker, for whichever is free.
        let checkout = client.consumer(CHECKOUTS).topic(PURCHASES).max_in_flight(1);
        let served = served.clone();
        let listening = checkout.listen(1, move |_purchase| {
            let served = served.clone();
            async move {
                sleep(Duration::from_millis(20)).await; // The slow database.
                served.fetch_add(1, Relaxed);
                Ok(Verdict::Success)
            }
        });
        checkouts.push(listening.await?);
    }

    // The peak. `enqueue` does not wait for the broker, so the purchases leave in batches.
    let (shop, mut sends) = (client.producer(PURCHASES), Vec::new());
    for buyer in 0..500 {
        let purchase = Message::text(format!("buyer {buyer}")).ttl(Duration::from_secs(1));
        sends.push(shop.enqueue(purchase).await);
    }
    for send in sends {
        send.await?;
    }
    println!("shop: 500 purchases are queued");

    let admin = client.admin();
    while admin.lag(Some(CHECKOUTS), None).await?.total() != Some(0) {
        sleep(Duration::from_millis(100)).await;
    }
    println!("checkouts: {} served", served.load(Relaxed));

    // Expired purchases are the group's dead letters. A real shop would read them and apologise.
    let expired = admin.purge_dead_letters(CHECKOUTS, &Letters::All).await?;
    println!("checkouts: {expired} expired");

    Ok(client.shutdown().await?)
}
