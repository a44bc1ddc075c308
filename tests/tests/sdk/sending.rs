//! Each kind of send, order and compression.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use apogeemq_client::{Compression, SendStatus};

use super::*;

#[tokio::test]
async fn a_message_comes_back_whole_from_where_its_receipt_says() {
    let (_cluster, client) = start().await;
    let before = SystemTime::now() - Duration::from_millis(1);
    let message = Message::new(&b"\xff\x00 not text"[..]).tag("paid").key("order-17").key("订单");
    let message = message.property("region", "us").property("region", "eu").property("note", "");
    let receipt = client.producer(TOPIC).send(message.order_key("customer-3")).await.unwrap();
    assert_eq!((receipt.status(), &*receipt.status().to_string()), (SendStatus::SendOk, "SEND_OK"));

    let got = next(&mut subscribe(&client).await).await.unwrap();
    assert_eq!((got.topic(), got.id(), got.attempt()), (TOPIC, receipt.message_id(), 1));
    assert_eq!((got.broker(), got.queue(), got.offset()), ("broker-a", receipt.queue(), 0));
    assert_eq!(got.body(), b"\xff\x00 not text");
    assert_eq!((got.tag(), got.order_key()), (Some("paid"), Some("customer-3")));
    assert_eq!(Vec::from_iter(got.keys()), ["order-17", "订单"]);
    assert_eq!(Vec::from_iter(got.properties()), [("region", "eu"), ("note", "")]);
    assert_eq!((got.property("region"), got.property("absent")), (Some("eu"), None));
    assert!([before, got.born_at(), got.stored_at(), SystemTime::now()].is_sorted());
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelined_sends_from_many_tasks_each_get_their_own_receipt() {
    let (_cluster, client) = start_sets(2).await;
    let tasks = (0..4).map(|task| {
        let producer = client.producer(TOPIC);
        tokio::spawn(async move {
            let mut pending = Vec::new();
            for n in task * 5000..(task + 1) * 5000 {
                pending.push(producer.enqueue(Message::new(n.to_string())).await);
            }
            try_join_all(pending).await.unwrap()
        })
    });
    let receipts = try_join_all(tasks).await.unwrap().concat();

    let messages = consume(&mut subscribe(&client).await, 20_000).await;
    assert_numbers(&messages, 0..20_000);
    assert_eq!(BTreeSet::from_iter(messages.iter().map(StoredMessage::id)).len(), 20_000);
    for message in &messages {
        let receipt = &receipts[number(message) as usize];
        assert_eq!(
            (message.id(), message.broker(), message.queue(), message.offset()),
            (receipt.message_id(), receipt.broker(), receipt.queue(), receipt.offset())
        );
    }
}

#[tokio::test]
async fn sends_without_an_order_key_take_turns_over_every_queue_of_every_set() {
    let (_cluster, client) = start_sets(2).await;
    client.admin().create_topic(TOPIC, 3, &[]).await.unwrap();
    let mut places = BTreeSet::new();
    for _ in 0..6 {
        let receipt = send(&client, "").await;
        places.insert((receipt.broker().to_owned(), receipt.queue()));
    }
    assert_eq!(places.len(), 6, "{places:?}");
}

#[tokio::test]
async fn flush_waits_for_callbacks_and_one_way_sends() {
    let (_cluster, client) = start().await;
    let (producer, (report, reports)) = (client.producer(TOPIC), mpsc::channel());
    producer.send_with_callback(Message::new("x"), |_| panic!("on purpose")).await;
    for _ in 0..500 {
        let report = report.clone();
        let callback = move |result| report.send(result).unwrap();
        producer.send_with_callback(Message::new("x"), callback).await;
        producer.send_one_way(Message::new("y")).await.unwrap();
    }
    producer.flush().await;
    assert_eq!(reports.try_iter().filter(Result::is_ok).count(), 500);
    assert_eq!(stored_count(&client).await, 1001);
}

#[tokio::test]
async fn a_batch_is_stored_side_by_side_or_not_at_all() {
    let (_cluster, client) = start().await;
    let producer = client.producer(TOPIC);
    let numbers = (0..3000).map(|n| Message::new(n.to_string()));
    let receipts = producer.send_batch(numbers).await.unwrap();
    let messages = take(&mut client.reader(TOPIC).open().await.unwrap(), 3000).await;
    for ((n, receipt), message) in (0..).zip(&receipts).zip(&messages) {
        assert_eq!((receipt.queue(), receipt.offset()), (receipts[0].queue(), n.into()));
        assert_eq!((number(message), message.id()), (n, receipt.message_id()));
    }

    let keys = (0..20).map(|n| Message::new("x").order_key(n.to_string()));
    let error = producer.send_batch(keys).await.unwrap_err();
    assert!(error.to_string().contains("not stored: a batch goes to one queue"), "{error}");
    producer.send_batch([Message::new("fine"), Message::new("x").key("")]).await.unwrap_err();
    assert!(producer.send_batch([]).await.unwrap().is_empty());
    assert_eq!(stored_count(&client).await, 3000);
}

#[tokio::test]
async fn an_order_key_keeps_its_queue_and_its_order_through_a_small_window() {
    let cluster = Cluster::builder().sets(2).start();
    let client = Client::builder(cluster.addresses()).timeout(DEADLINE).send_window(100, 1 << 20);
    let client = client.connect().await.unwrap();
    let producer = client.producer(TOPIC);
    let sends = (0..5000).map(|n| {
        let message = Message::new(n.to_string());
        producer.send(if n % 7 == 0 {
            message
        } else {
            message.order_key(format!("key-{}", n % 30))
        })
    });
    assert_eq!(brokers(&try_join_all(sends).await.unwrap()), ["broker-a", "broker-b"]);

    let messages = take(&mut client.reader(TOPIC).open().await.unwrap(), 5000).await;
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for message in &messages {
        by_key.entry(message.order_key()).or_default().push(message);
    }
    by_key.remove(&None);
    assert_eq!(by_key.len(), 30);
    for messages in by_key.values() {
        assert_eq!(BTreeSet::from_iter(messages.iter().map(|m| (m.broker(), m.queue()))).len(), 1);
        assert!(messages.iter().map(|message| number(message)).is_sorted());
    }
}

#[tokio::test]
async fn a_selector_chooses_among_the_queues_of_all_sets() {
    let (_cluster, client) = start_sets(2).await;
    client.admin().create_topic(TOPIC, 2, &[]).await.unwrap();
    let producer = client.producer(TOPIC).queue_selector(|message, queues| {
        assert_eq!(queues, 4);
        message.get_property("shard").unwrap().parse().unwrap()
    });
    let to_shard = async |shard| producer.send(Message::new("x").property("shard", shard)).await;
    for (shard, place) in [("0", ("broker-a", 0)), ("1", ("broker-a", 1)), ("3", ("broker-b", 1))] {
        let receipt = to_shard(shard).await.unwrap();
        assert_eq!((receipt.broker(), receipt.queue()), place);
    }
    for (shard, fault) in [("4", "chose index 4, but the topic has 4 queues"), ("?", "panicked")] {
        assert!(to_shard(shard).await.unwrap_err().to_string().ends_with(fault));
    }
}

#[tokio::test]
async fn both_codecs_shrink_what_is_sent_and_return_what_was_given() {
    let (_cluster, client) = start().await;
    let (large, mut noise) = (b"order 17 paid; ".repeat(250_000), vec![0; 2000]);
    fastrand::Rng::with_seed(1).fill(&mut noise);
    // Five of the large bodies fit in one frame only if they are compressed.
    let bodies = [vec![large; 5], vec![noise, vec![]]].concat();
    let mut consumer = subscribe(&client).await;
    for codec in [Compression::Lz4, Compression::Zstd] {
        let producer = client.producer(TOPIC).compression(codec);
        producer.send_batch(bodies.iter().cloned().map(Message::new)).await.unwrap();
        let messages = consume(&mut consumer, bodies.len()).await;
        assert!(messages.iter().map(StoredMessage::body).eq(&bodies), "{codec:?}");
    }
}
