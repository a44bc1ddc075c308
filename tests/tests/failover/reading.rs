//! What consumers and readers find after a master has gone.

use std::time::Duration;

use apogeemq_client::admin::LogPosition;
use apogeemq_client::{Client, Message, Reader};
use apogeemq_tests::{Cluster, wait_until_async, within_deadline};

use crate::{ALL, SET, shape};

/// A client of a cluster whose topic `t` has one queue, with ten messages.
async fn fill(cluster: &Cluster) -> Client {
    let client = Client::connect(cluster.addresses()).await.unwrap();
    client.admin().create_topic("t", 1, &[]).await.unwrap();
    let messages = (0..10).map(|number| Message::new(format!("{number}")));
    client.producer("t").send_batch(messages).await.unwrap();
    client
}

/// The bodies of the next messages, joined.
async fn take(reader: &mut Reader, count: usize) -> String {
    let mut bodies = String::new();
    for _ in 0..count {
        let message = within_deadline("a message", reader.try_next()).await.unwrap().unwrap();
        bodies += str::from_utf8(message.body()).unwrap();
    }
    bodies
}

#[tokio::test(flavor = "multi_thread")]
async fn positions_fail_over_with_the_messages_even_under_async_master() {
    let cluster = shape("ASYNC_MASTER").start();
    let client = fill(&cluster).await;
    let mut reader = client.reader("t").group("cursor").open().await.unwrap();
    assert_eq!(take(&mut reader, 4).await, "0123");
    reader.commit().await.unwrap();
    let mut consumer = client.consumer("leases").topic("t").subscribe().await.unwrap();
    let mut unacked = Vec::new();
    for _ in 0..10 {
        let delivery = within_deadline("a delivery", consumer.try_next()).await.unwrap().unwrap();
        match delivery.offset() {
            2 | 7 => unacked.push(delivery),
            _ => delivery.ack().await.unwrap(),
        }
    }
    cluster.broker(SET).kill();
    drop((unacked, consumer, reader, client));
    cluster.wait_for_new_master(SET, 0);

    let rest = ["consume", "t", "--group", "leases", "--count", "2"];
    let rest = cluster.apogee(rest).run();
    assert_eq!(rest.assert_success().stdout_text(), "2\n7\n");
    cluster.apogee(["lag", "--group", "leases", "--max", "0"]).run().assert_success();
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let mut reader = client.reader("t").group("cursor").open().await.unwrap();
    assert_eq!(take(&mut reader, 6).await, "456789");
}

#[tokio::test(flavor = "multi_thread")]
async fn slaves_serve_cursor_readers_while_there_is_no_master() {
    let cluster = shape("SYNC_MASTER").master_flags(["--auto-failover", "false"]).start();
    let client = fill(&cluster).await;
    // Slaves serve what they know to be committed, and learn that a moment after the master.
    wait_until_async("every replica to know what is committed", async || {
        let sets = client.admin().cluster().await.unwrap().sets;
        let is_known = |log: LogPosition| log.end > 10 && log.committed == log.end;
        sets[SET].brokers.iter().all(|broker| broker.log.is_some_and(is_known))
    })
    .await;
    cluster.broker(SET).kill();
    cluster.wait_for_set(SET, "the master to be missed", |view| view.master.is_none());

    let newcomer = Client::connect(cluster.addresses()).await.unwrap();
    let mut reader = newcomer.reader("t").open().await.unwrap();
    assert_eq!(take(&mut reader, 10).await, "0123456789");
    // A slave's floors may be behind, so a group's reader finds its place only with the master.
    let mut grouped = newcomer.reader("t").group("g").open().await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(300), grouped.next()).await.is_err());
    cluster.replica(SET, 1).kill();
    assert_eq!(take(&mut client.reader("t").open().await.unwrap(), 10).await, "0123456789");
    assert_eq!(cluster.view(SET).unwrap().master, None);

    cluster.replica(SET, 1).launch();
    cluster.broker(SET).start();
    cluster.wait_in_sync(SET, ALL);
    client.producer("t").send(Message::new("new")).await.unwrap();
    assert_eq!(take(&mut reader, 1).await, "new");
    assert_eq!(take(&mut grouped, 11).await, "0123456789new");
}
