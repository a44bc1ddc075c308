//! Takes orders, and publishes an event for each one that is placed.

use std::time::Duration;

use apogeemq_client::admin::Undecided;
use apogeemq_client::{Check, CheckAnswer, Client, Decision, HandlerError, Message};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::TOPIC;
use super::books::Books;

const GROUP: &str = "example-order-service";
const CUSTOMERS_AT_ONCE: usize = 8;

/// Takes those of the orders 1 to `orders` that an earlier run has not placed.
pub async fn serve(
    client: &Client,
    path: &str,
    orders: u32,
    log: fn(&str, &str),
) -> Result<(), HandlerError> {
    let books = Books::open(path)?;
    let for_checks = books.clone();
    let checker = move |check: Check| {
        let books = for_checks.clone();
        async move {
            let order = check.keys().next().unwrap_or_default();
            log(order, "being checked");
            // By message id, since an order that was tried twice has two half messages.
            let is_placed = books.settle(check.id()).await?;
            log(order, "checked");
            Ok(if is_placed { CheckAnswer::Commit } else { CheckAnswer::RollBack })
        }
    };
    let producer = client.transactional_producer(GROUP, TOPIC).build(checker).await?;

    let take = async |number: u32| {
        if books.has_order(number).await? {
            return Ok(());
        }
        let (order, cents) = (number.to_string(), number % 100 * 3700 % 10_000);
        log(&order, "received");
        let transaction = producer.begin(Message::new(cents.to_string()).key(&order)).await?;
        log(&order, "half message stored");
        if books.place(number, cents, transaction.message_id()).await? == Decision::Commit {
            log(&order, "row committed");
            transaction.commit().await?;
            log(&order, "event committed");
        } else {
            log(&order, "refused");
            transaction.rollback().await?;
        }
        Ok::<_, HandlerError>(())
    };
    stream::iter(1..=orders).map(Ok).try_for_each_concurrent(CUSTOMERS_AT_ONCE, take).await?;

    // A real service stays up. This one stays until it has answered for what earlier runs left.
    let ours = Undecided::all().topic(TOPIC);
    while client.admin().transactions(&ours).await?.open() != Some(0) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(producer.shutdown().await?)
}
