//! Shutting down, dropping, and the blocking facade.

use std::time::Duration;

use apogeemq_client::{SendError, Verdict, blocking};

use super::*;

fn tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

#[tokio::test]
async fn shutdown_flushes_sends_and_acks_and_then_refuses_everything() {
    let (cluster, client) = start().await;
    send_numbers(&client, 0..100).await;
    let (mut consumer, producer) = (subscribe(&client).await, client.producer(TOPIC));
    let mut reader = client.reader(TOPIC).open().await.unwrap();
    let mut messages = consume(&mut consumer, 40).await;
    for n in 100..5000 {
        producer.send_one_way(Message::new(n.to_string())).await.unwrap();
    }
    client.shutdown().await.unwrap();

    assert!(consumer.next().await.is_none() && reader.next().await.is_none());
    for producer in [producer, client.producer("other")] {
        let refused = producer.send(Message::new("x")).await;
        assert!(matches!(refused, Err(SendError::NotStored { cause: Error::Closed, .. })));
    }
    assert!(matches!(client.admin().topics().await, Err(Error::Closed)));
    client.shutdown().await.unwrap();
    wait_until_async("no task is left", async || tasks() == 0).await;

    let client = connect(&cluster).await;
    assert_eq!(lag(&client).await, Some(4960));
    messages.extend(consume(&mut subscribe(&client).await, 4960).await);
    assert_numbers(&messages, 0..5000);
    assert!(messages.iter().all(|message| message.attempt() == 1));
}

#[tokio::test]
async fn shutdown_and_close_fail_if_what_they_wait_for_does() {
    let (cluster, patient) = start().await;
    send(&patient, "x").await;
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let sender = Client::connect(cluster.addresses()).await.unwrap();
    send(&sender, "y").await;
    let mut consumer = subscribe(&client).await;
    let delivery = next(&mut consumer).await.unwrap();

    cluster.broker(0).pause();
    delivery.ack();
    sender.producer(TOPIC).send_one_way(Message::new("z")).await.unwrap();
    let (closed, shut_down) = tokio::join!(consumer.close(), sender.shutdown());
    assert!(matches!(closed, Err(Error::Timeout { .. })), "{closed:?}");
    assert!(matches!(shut_down, Err(Error::Timeout { .. })), "{shut_down:?}");
}

#[tokio::test]
async fn dropping_every_handle_finishes_pending_sends_and_leaves_no_task() {
    let (_cluster, client) = start_sets(2).await;
    let consumer = subscribe(&client).await;
    let listener =
        client.consumer("audit").topic(TOPIC).listen(1, |_| async { Ok(Verdict::Success) });
    let listener = listener.await.unwrap();
    let (reader, producer) = (client.reader(TOPIC).open().await.unwrap(), client.producer(TOPIC));
    drop(client);
    producer.send(Message::new("a handle keeps the client alive")).await.unwrap();
    let pending = producer.enqueue(Message::new("last")).await;
    drop((consumer, listener, reader, producer));
    pending.await.unwrap();
    wait_until_async("no task is left", async || tasks() == 0).await;
}

#[test]
fn the_blocking_facade_does_the_main_job() {
    let cluster = Cluster::start();
    let connect =
        || blocking::Client::connect_with(Client::builder(cluster.addresses()).timeout(DEADLINE));
    let client = connect().unwrap();
    let mut consumer = client.subscribe(GROUP, TOPIC).unwrap();
    assert!(consumer.receive(Duration::from_millis(20)).unwrap().is_none());

    let receipt = client.producer(TOPIC).send(Message::new("one")).unwrap();
    consumer
        .receive(DEADLINE)
        .unwrap()
        .unwrap()
        .because("busy")
        .retry_after(Duration::ZERO)
        .unwrap();
    let delivery = consumer.receive_batch(5, DEADLINE).unwrap().remove(0);
    delivery.extend(DEADLINE).unwrap();
    assert_eq!(delivery.failure_reason(), Some("busy"));
    assert_eq!((delivery.id(), delivery.attempt()), (receipt.message_id(), 2));
    delivery.ack().unwrap();
    client.producer(TOPIC).send_batch([Message::new("two")]).unwrap();
    client.shutdown().unwrap();
    assert!(matches!(consumer.receive(DEADLINE), Err(Error::Closed)));

    let delivery = connect().unwrap().subscribe(GROUP, TOPIC).unwrap().receive(DEADLINE).unwrap();
    assert_eq!(delivery.map(|d| (text(&d).to_owned(), d.attempt())), Some(("two".into(), 1)));
}

#[test]
fn a_blocking_temporary_consumer_gets_only_what_comes_after_it() {
    let cluster = Cluster::start();
    let builder = Client::builder(cluster.addresses()).timeout(DEADLINE);
    let client = blocking::Client::connect_with(builder).unwrap();
    client.producer(TOPIC).send(Message::new("before")).unwrap();
    let mut consumer = client.subscribe_temporary(|it| it.topic(TOPIC)).unwrap();
    client.producer(TOPIC).send(Message::new("after")).unwrap();
    assert_eq!(text(&consumer.receive(DEADLINE).unwrap().unwrap()), "after");
}
