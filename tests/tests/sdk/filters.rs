//! Filters through the SDK.

use apogeemq_client::admin::Rollout;
use apogeemq_client::{Client, Error, Filter, Message, RefusalCode};
use apogeemq_tests::{Cluster, wait_until_async, within_deadline};

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_set_by_an_admin_picks_from_a_backlog_on_every_set_after_a_restart() {
    let cluster = Cluster::builder().sets(2).start();
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let (admin, producer) = (client.admin(), client.producer("orders"));
    for hundred in 0..30 {
        let numbered = |n: u32| Message::new(n.to_string()).property("n", n.to_string());
        producer.send_batch((hundred * 100..(hundred + 1) * 100).map(numbered)).await.unwrap();
    }
    admin.create_group("g").await.unwrap();
    let filter = Filter::new("", "n LIKE '%77' AND n > 1000");
    admin.set_filter("g", "orders", &filter, Rollout::AtOnce).await.unwrap();
    assert_eq!(admin.group("g").await.unwrap().subscriptions[0].filter, filter);
    cluster.broker(0).restart();

    let consumer = || client.consumer("g").topic("orders");
    assert!(matches!(consumer().selector("n >").subscribe().await, Err(Error::Filter(_))));
    assert_eq!(
        consumer().subscribe().await.unwrap_err().refusal_code(),
        Some(RefusalCode::Conflict)
    );
    let mut deliveries = consumer().selector("n like '%77' and n>1000").subscribe().await.unwrap();
    let mut numbers = Vec::<u32>::new();
    while numbers.len() < 20 {
        let delivery = within_deadline("a delivery", deliveries.next()).await.unwrap().unwrap();
        numbers.push(delivery.property("n").unwrap().parse().unwrap());
        delivery.ack().await.unwrap();
    }
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter((1077..3000).step_by(100)));
    wait_until_async("no lag", async || {
        admin.lag(Some("g"), None).await.unwrap().total() == Some(0)
    })
    .await;
}
