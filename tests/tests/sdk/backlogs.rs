//! What helps a slow consumer, and what changes under a live one.

use apogeemq_client::admin::OrderKeys;
use apogeemq_client::{RefusalCode, Seek, Start, Verdict};
use tokio::sync::mpsc;

use super::*;

#[tokio::test]
async fn a_batch_listener_gets_full_batches_and_sees_the_backlog_of_every_set() {
    let (_cluster, client) = start_sets(2).await;
    send_numbers(&client, 0..1000).await;
    let (sender, mut batches) = mpsc::unbounded_channel();
    // Neither set can fill a batch alone, so the first has heard from both.
    let builder = client.consumer(GROUP).topic(TOPIC).max_in_flight(30);
    let listener = builder.listen_in_batches(1, 50, Duration::from_secs(1), move |batch| {
        let messages = Vec::from_iter(batch.iter().map(|message| StoredMessage::clone(message)));
        sender.send((batch[batch.len() - 1].backlog(), messages)).unwrap();
        async { Ok(Verdict::Success) }
    });
    let listener = listener.await.unwrap();
    let (mut messages, mut shapes) = (Vec::new(), Vec::new());
    while messages.len() < 1000 {
        let (backlog, batch) = within_deadline("a batch", batches.recv()).await.unwrap();
        shapes.push((batch.len(), backlog));
        messages.extend(batch);
    }
    listener.shutdown().await.unwrap();
    assert_numbers(&messages, 0..1000);
    assert!(shapes.iter().all(|&(size, _)| size <= 50));
    assert!(shapes.iter().any(|&(size, backlog)| size == 50 && backlog > 700), "{shapes:?}");
    assert_eq!((shapes[shapes.len() - 1].1, lag(&client).await), (0, Some(0)));
}

#[tokio::test]
async fn a_live_consumer_follows_a_reset_and_a_late_ack_does_not_undo_it() {
    let (_cluster, client) = start_sets(2).await;
    send_numbers(&client, 0..100).await;
    let mut consumer = subscribe(&client).await;
    let mut held = take(&mut consumer, 100).await;
    let late = held.split_off(50);
    try_join_all(held.into_iter().map(Delivery::ack)).await.unwrap();
    client.admin().reset_group(GROUP, TOPIC, &Seek::First).await.unwrap();
    try_join_all(late.into_iter().map(Delivery::ack)).await.unwrap();
    let messages = consume(&mut consumer, 100).await;
    assert_numbers(&messages, 0..100);
    assert!(messages.iter().all(|message| message.attempt() == 1));

    send_numbers(&client, 100..3000).await;
    let skipped = next(&mut consumer).await.unwrap();
    client.admin().reset_group(GROUP, TOPIC, &Seek::Last).await.unwrap();
    // Each set answers this behind its word of the reset, on the same connection.
    assert_eq!(lag(&client).await, Some(0));
    drop(skipped);
    send_numbers(&client, 3000..3020).await;
    assert_numbers(&consume(&mut consumer, 20).await, 3000..3020);
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_reader_is_told_of_a_reset_and_goes_on_from_there() {
    let (_cluster, client) = start_sets(2).await;
    send_numbers(&client, 0..100).await;
    let mut reader = client.reader(TOPIC).group(GROUP).open().await.unwrap();
    take(&mut reader, 40).await;
    reader.commit().await.unwrap();
    take(&mut reader, 20).await;
    client.admin().reset_group(GROUP, TOPIC, &Seek::First).await.unwrap();
    assert_eq!(reader.commit().await.unwrap_err().refusal_code(), Some(RefusalCode::Reset));
    assert_eq!(lag(&client).await, Some(100));
    assert_numbers(&take(&mut reader, 100).await, 0..100);
    reader.commit().await.unwrap();
    assert_eq!(lag(&client).await, Some(0));
}

#[tokio::test]
async fn a_consumer_is_told_how_many_messages_retention_took() {
    let cluster = Cluster::builder().broker_flags(["--retention", "1s"]).start();
    let client = connect(&cluster).await;
    subscribe(&client).await.close().await.unwrap();
    send_numbers(&client, 0..20).await;
    wait_until_async("the messages expire", async || lag(&client).await == Some(0)).await;

    let (mut events, mut told) = (client.events(), 0);
    let _consumer = subscribe(&client).await;
    while told < 20 {
        let event = within_deadline("word of the loss", events.next()).await.unwrap();
        if let Event::Expired { group, topic, messages, .. } = event {
            assert_eq!((&*group, &*topic), (GROUP, TOPIC));
            told += messages;
        }
    }
    assert_eq!(told, 20);
}

#[tokio::test]
async fn nothing_is_skipped_in_queues_and_sets_that_are_added_to_a_live_topic() {
    let (_cluster, client) = start_sets(2).await;
    client.admin().create_topic(TOPIC, 1, &["broker-a"]).await.unwrap();
    send_numbers(&client, 0..10).await;
    let from_last = |group| client.consumer(group).topic(TOPIC).start(Start::Last);
    let mut consumers = Vec::new();
    for builder in [from_last(GROUP), from_last("caches").broadcast()] {
        consumers.push(builder.subscribe().await.unwrap());
    }
    let reader = client.reader(TOPIC).start(Start::Last);
    let mut readers = Vec::new();
    for builder in [reader.clone(), reader.group("export")] {
        readers.push(builder.open().await.unwrap());
    }

    client.admin().grow_topic(TOPIC, 3, &["broker-b"], OrderKeys::Spread).await.unwrap();
    let receipts = send_numbers(&client, 10..200).await;
    assert_eq!(BTreeSet::from_iter(receipts.iter().map(|r| (r.broker(), r.queue()))).len(), 6);
    for mut consumer in consumers {
        assert_numbers(&consume(&mut consumer, 190).await, 10..200);
    }
    for mut reader in readers {
        assert_numbers(&take(&mut reader, 190).await, 10..200);
    }
}
