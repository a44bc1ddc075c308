//! Decoupling orders from stock: a transacted session, and objects as bodies.
//!
//! The shop takes orders whether or not the stock service is up. That service turns each order into
//! exactly one slip for the warehouse, even if it fails halfway.
//! Run it with `cargo run --example stock`.

mod support;

use apogeemq_client::Message;
use serde::{Deserialize, Serialize};

const ORDERS: &str = "example-orders";
const SLIPS: &str = "example-picking-slips";

#[derive(Serialize, Deserialize)]
struct Order {
    number: u32,
    item: String,
}

/// Takes three orders, and has the stock service fail once on the second.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (client, _broker) = support::connect().await?;

    // The shop knows nothing of who reads its orders.
    for (number, item) in [(1, "kettle"), (2, "teapot"), (3, "cup")] {
        let order = Order { number, item: item.into() };
        client.producer(ORDERS).send(Message::object(&order)?).await?;
    }

    // The stock service starts later, and catches up.
    let mut orders = client.consumer("example-stock").topic(ORDERS).subscribe().await?;
    let (mut session, mut handled) = (client.session(), 0);
    while handled < 3 {
        let delivery = orders.try_next().await?.ok_or("the consumer has ended")?;
        let Order { number, item } = delivery.object()?;
        let fails = number == 2 && delivery.attempt() == 1;

        // The slip and the ack take effect together, at the commit.
        session.send(SLIPS, Message::text(format!("pick a {item} for order {number}"))).await?;
        session.ack(delivery)?;
        if fails {
            // As after a crash, no slip is sent and the order comes again.
            session.rollback();
            println!("stock: order {number} failed, and will come again");
        } else {
            session.commit().await?;
            handled += 1;
        }
    }

    // The warehouse has one slip for each order.
    let mut slips = client.consumer("example-warehouse").topic(SLIPS).subscribe().await?;
    for _ in 0..3 {
        let slip = slips.try_next().await?.ok_or("the consumer has ended")?;
        println!("warehouse: {}", slip.text()?);
        slip.ack().await?;
    }

    Ok(client.shutdown().await?)
}
