//! Moving the clock. What follows an `advance` is asserted at once, with no waiting.

use apogeemq_client::admin::{GroupOptions, TransactionState};
use apogeemq_client::{CheckAnswer, Order};
use apogeemq_embedded::Flush;

use super::*;

#[tokio::test]
async fn delayed_messages_fire_when_their_time_has_come_and_no_sooner() {
    let (broker, client) = embed().await;
    let producer = client.producer(TOPIC);
    let delayed = |n: u32| producer.send(Message::new("x").delay(HOUR * (1 + n % 2)));
    try_join_all((0..10_000).map(delayed)).await.unwrap();
    for (by, fired) in [(HOUR / 2, 0), (HOUR / 2, 5000), (HOUR, 10_000)] {
        broker.advance(by).await.unwrap();
        assert_eq!(held(&client).await, fired);
    }
}

#[tokio::test]
async fn retries_follow_the_clock_through_the_retry_topic_and_in_place() {
    for options in [GroupOptions::new(), GroupOptions::new().order(Order::Queue)] {
        let (broker, client) = embed().await;
        create_group(&client, options.retry_delays([HOUR]).consume_timeout(HOUR * 10)).await;
        send(&client, "x").await;
        let mut consumer = subscribe(&client).await;
        for attempt in 1..=3 {
            let delivery = next(&mut consumer).await.unwrap();
            assert_eq!(delivery.attempt(), attempt);
            delivery.retry().await.unwrap();
            broker.advance(HOUR / 2).await.unwrap();
            assert_eq!(lag(&client).await.in_flight, 0);
            broker.advance(HOUR / 2).await.unwrap();
            assert_eq!(lag(&client).await.in_flight, 1);
        }
    }
}

#[tokio::test]
async fn a_message_that_is_held_past_the_consume_time_out_comes_again() {
    let (broker, client) = embed().await;
    create_group(&client, GroupOptions::new().consume_timeout(HOUR)).await;
    let receipt = send(&client, "x").await;
    let mut consumer = subscribe(&client).await;
    let _held = next(&mut consumer).await.unwrap();
    broker.advance(HOUR).await.unwrap();
    let again = next(&mut consumer).await.unwrap();
    assert_eq!(again.id(), receipt.message_id());
}

#[tokio::test]
async fn expired_messages_become_dead_letters_before_retention_can_take_them() {
    let (broker, client) = embed().await;
    let producer = client.producer(TOPIC);
    send(&client, "immortal").await;
    subscribe(&client).await.close().await.unwrap();
    let mortal = |n: u32| producer.send(Message::new("x").ttl(HOUR * (1 + n % 2)));
    try_join_all((0..6000).map(mortal)).await.unwrap();
    for (by, dead, expired) in [(HOUR / 2, 0, 0), (HOUR / 2, 3000, 0), (HOUR * 100, 6000, 1)] {
        broker.advance(by).await.unwrap();
        let lag = lag(&client).await;
        assert_eq!((lag.dead, lag.expired), (dead, expired));
    }
}

#[tokio::test]
async fn each_jump_brings_a_check_back_until_the_transaction_is_parked() {
    let builder = Embedded::builder().configure(|it| {
        (it.transaction_check_after, it.transaction_check_interval) = (HOUR, HOUR);
        it.transaction_max_checks = 2;
    });
    let broker = builder.start().await.unwrap();
    let client = client_of(&broker).await;
    let producer = client.transactional_producer(GROUP, TOPIC);
    let producer = producer.build(async |_| Ok(CheckAnswer::Unknown)).await.unwrap();
    let id = producer.begin(Message::new("x")).await.unwrap().id();
    let info = async || client.admin().transaction(&id).await.unwrap();
    for (by, checks) in [(HOUR / 2, 0), (HOUR / 2, 1), (HOUR, 2)] {
        broker.advance(by).await.unwrap();
        assert_eq!(info().await.checks, checks);
    }
    broker.advance(HOUR).await.unwrap();
    assert_eq!(info().await.state, TransactionState::Parked);
}

#[tokio::test]
async fn retention_takes_the_old_messages_and_not_one_that_has_just_fired() {
    let (broker, client) = embed().await;
    send_numbers(&client, 0..10).await;
    client.producer(TOPIC).send(Message::new("late").delay(HOUR * 73)).await.unwrap();
    broker.advance(HOUR * 8).await.unwrap();
    assert_eq!(held(&client).await, 10);
    broker.advance(HOUR * 80).await.unwrap();
    assert_eq!(held(&client).await, 1);
    assert_eq!(next(&mut subscribe(&client).await).await.unwrap().body(), "late".as_bytes());
}

#[tokio::test]
async fn jumps_fail_no_send_that_waits_for_the_disk_and_change_no_master() {
    let builder = Embedded::builder().configure(|it| {
        (it.flush, it.flush_timeout) = (Some(Flush::Sync), DEADLINE);
    });
    let broker = builder.start().await.unwrap();
    let client = client_of(&broker).await;
    let epoch = async || client.admin().cluster().await.unwrap().sets[0].epoch;
    let (before, mut sent) = (epoch().await, 0);
    tokio::select! {
        () = async { for _ in 0..50 { broker.advance(HOUR).await.unwrap() } } => {}
        () = async { loop { assert_eq!(send(&client, "x").await.attempts(), 1); sent += 1 } } => {}
    }
    assert!(held(&client).await >= sent);
    assert_eq!(epoch().await, before);
}
