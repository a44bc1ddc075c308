//! What each mode of acknowledgement repeats, and the redelivered flag.

use std::env;

use apogeemq_client::AckMode;
use apogeemq_tests::Program;

use super::*;

const ADDRESSES: &str = "AUTOMATIC_CONSUMER_NAMESERVERS";

async fn subscribe_in(client: &Client, mode: AckMode) -> Consumer {
    client.consumer(GROUP).topic(TOPIC).ack_mode(mode).subscribe().await.unwrap()
}

/// A topic of one queue that has the numbers below `count`.
async fn start_with(count: u32) -> (Cluster, Client) {
    let (cluster, client) = start().await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let messages = (0..count).map(|number| Message::new(number.to_string()));
    client.producer(TOPIC).send_batch(messages).await.unwrap();
    (cluster, client)
}

#[tokio::test]
async fn after_a_crash_the_automatic_mode_repeats_only_the_last_message() {
    if let Ok(addresses) = env::var(ADDRESSES) {
        let client = Client::builder(addresses).timeout(DEADLINE).connect().await.unwrap();
        let mut consumer = subscribe_in(&client, AckMode::Auto).await;
        while number(&next(&mut consumer).await.unwrap()) < 20 {}
        // No destructor runs, and the runtime gets no further turn.
        std::process::exit(7);
    }
    let (cluster, client) = start_with(50).await;
    Program::this_test().env(ADDRESSES, cluster.addresses()).run().assert_exit(7);

    assert_eq!(lag(&client).await, Some(30));
    let rest = consume(&mut subscribe(&client).await, 30).await;
    assert_numbers(&rest, 20..50);
    let last = rest.iter().find(|message| number(message) == 20).unwrap();
    assert_eq!((last.redelivered(), last.attempt()), (true, 2));
}

#[tokio::test]
async fn a_clean_close_repeats_nothing_in_either_mode_that_acks_by_itself() {
    let (_cluster, client) = start_with(60).await;
    for (mode, numbers) in [(AckMode::Auto, 0..20), (AckMode::Lazy, 20..50)] {
        let mut consumer = subscribe_in(&client, mode).await;
        for expected in numbers.clone() {
            assert_eq!(number(&next(&mut consumer).await.unwrap()), expected);
        }
        consumer.close().await.unwrap();
        assert_eq!(lag(&client).await, Some((60 - numbers.end).into()));
    }
}

#[tokio::test]
async fn recover_brings_back_what_ack_all_has_not_covered() {
    let (_cluster, client) = start_with(5).await;
    let mut consumer = subscribe_in(&client, AckMode::Cumulative).await;
    drop(take(&mut consumer, 2).await);
    assert_eq!(lag(&client).await, Some(5));
    consumer.ack_all().await.unwrap();
    assert_eq!(lag(&client).await, Some(3));

    assert!(take(&mut consumer, 3).await.iter().all(|delivery| !delivery.redelivered()));
    consumer.recover().await.unwrap();
    let again: Vec<StoredMessage> =
        take(&mut consumer, 3).await.iter().map(|it| (*it).clone()).collect();
    assert_numbers(&again, 2..5);
    assert!(again.iter().all(|message| message.redelivered() && message.attempt() == 2));
    consumer.ack_all().await.unwrap();
    assert_eq!(lag(&client).await, Some(0));
}

#[test]
fn a_blocking_consumer_has_the_modes_too() {
    let cluster = Cluster::start();
    let builder = Client::builder(cluster.addresses()).timeout(DEADLINE);
    let client = apogeemq_client::blocking::Client::connect_with(builder).unwrap();
    client.producer(TOPIC).send(Message::new("x")).unwrap();
    let cumulative =
        client.subscribe_with(GROUP, |it| it.topic(TOPIC).ack_mode(AckMode::Cumulative));
    let mut consumer = cumulative.unwrap();
    assert!(!consumer.receive(DEADLINE).unwrap().unwrap().redelivered());
    consumer.recover().unwrap();
    assert!(consumer.receive(DEADLINE).unwrap().unwrap().redelivered());
    consumer.ack_all().unwrap();
    assert_eq!(cluster.apogee(["lag", "--json"]).run().json()["total"], 0);
}

#[tokio::test]
async fn the_flag_is_set_after_a_close_and_a_restart_though_no_attempt_is_counted() {
    let (cluster, client) = start_with(1).await;
    let seen = |delivery: &Delivery| (number(delivery), delivery.redelivered(), delivery.attempt());
    let mut consumer = subscribe(&client).await;
    let held = next(&mut consumer).await.unwrap();
    assert_eq!(seen(&held), (0, false, 1));
    consumer.close().await.unwrap();

    let mut consumer = subscribe(&client).await;
    let again = next(&mut consumer).await.unwrap();
    assert_eq!(seen(&again), (0, true, 1));
    again.ack().await.unwrap();
    send(&client, "1").await;
    let held = next(&mut consumer).await.unwrap();
    assert_eq!(seen(&held), (1, false, 1));

    cluster.broker(0).kill();
    cluster.broker(0).start();
    let again = next(&mut consumer).await.unwrap();
    assert_eq!(seen(&again), (1, true, 1));
    send(&client, "2").await;
    assert_eq!(seen(&next(&mut consumer).await.unwrap()), (2, false, 1));
}
