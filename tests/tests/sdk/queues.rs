//! Point-to-point topics, priorities, times to live and non-persistent messages.

use std::time::SystemTime;

use apogeemq_client::admin::{Letters, TopicOptions};
use apogeemq_client::{Binding, Compression, Seek};
use apogeemq_tests::wait_until;

use super::*;

const MOMENT: Duration = Duration::from_millis(1);

async fn create(client: &Client, options: TopicOptions) {
    client.admin().create_topic_with(TOPIC, &options).await.unwrap();
}

async fn one_at_a_time(client: &Client) -> Consumer {
    client.consumer(GROUP).topic(TOPIC).max_in_flight(1).subscribe().await.unwrap()
}

async fn wait_for_letters(client: &Client, count: u64) {
    let dead = async || client.admin().lag(Some(GROUP), None).await.unwrap().subscriptions[0].dead;
    wait_until_async("the dead letters", async || dead().await == count).await;
}

fn texts(messages: &[StoredMessage]) -> Vec<&str> {
    messages.iter().map(text).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_point_to_point_topic_outlasts_retention_and_its_master_with_no_consumer() {
    let shape = Cluster::builder().replicas(2).broker_flags(["--retention", "1s"]);
    let cluster = shape.master_flags(["--role", "SYNC_MASTER"]).start();
    let client = connect(&cluster).await;
    create(&client, TopicOptions::new().point_to_point(true)).await;
    send_numbers(&client, 0..200).await;
    client.producer(TOPIC).send(Message::new("200").priority(9)).await.unwrap();
    client.producer("plain").send(Message::new("gone")).await.unwrap();
    let held = async |topic| -> u64 {
        client.admin().topic(topic).await.unwrap().queues.iter().map(|it| it.end - it.start).sum()
    };
    wait_until_async("retention", async || held("plain").await == 0).await;
    wait_until("the slave's snapshot", || {
        cluster.replica(0, 1).data_dir().join("log/snapshot").exists()
    });
    cluster.broker(0).kill();
    cluster.wait_for_new_master(0, 0);

    let mut first = one_at_a_time(&client).await;
    let mut taken = consume(&mut first, 50).await;
    first.close().await.unwrap();
    assert_eq!(number(&taken[0]), 200);
    cluster.replica(0, 1).restart();
    let mut second = subscribe(&client).await;
    taken.extend(consume(&mut second, 151).await);
    second.close().await.unwrap();
    assert_numbers(&taken, 0..201);
    assert_eq!((lag(&client).await, held(TOPIC).await), (Some(0), 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_higher_priority_goes_before_a_backlog_of_a_million_also_under_the_next_master() {
    let cluster = replicated(2);
    let client = connect(&cluster).await;
    let producer = client.producer(TOPIC);
    producer.send(Message::new("low").priority(0)).await.unwrap();
    for _ in 0..100 {
        producer.send_batch(vec![Message::new(""); 10_000]).await.unwrap();
    }
    for (body, priority) in [("high", 5), ("top", 9)] {
        producer.send(Message::new(body).priority(priority)).await.unwrap();
    }
    cluster.broker(0).kill();
    cluster.wait_for_new_master(0, 0);
    let taken = consume(&mut one_at_a_time(&client).await, 3).await;
    assert_eq!(texts(&taken), ["top", "high", ""]);
    assert_eq!(Vec::from_iter(taken.iter().map(StoredMessage::priority)), [9, 5, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn expired_messages_are_dead_letters_with_no_consumer_and_can_be_replayed() {
    let (_cluster, client) = start().await;
    subscribe(&client).await.close().await.unwrap();
    let producer = client.producer(TOPIC);
    producer.send(Message::new("lasting").ttl(Duration::from_secs(3600))).await.unwrap();
    producer.send(Message::new("own").ttl(MOMENT)).await.unwrap();
    wait_for_letters(&client, 1).await;
    assert_eq!(texts(&consume(&mut subscribe(&client).await, 1).await), ["lasting"]);
    wait_until_async("the ack", async || lag(&client).await == Some(0)).await;

    client.admin().pause_group(GROUP).await.unwrap();
    client.admin().update_topic(TOPIC, &TopicOptions::new().ttl(MOMENT)).await.unwrap();
    send(&client, "topic's").await;
    wait_for_letters(&client, 2).await;
    let letters = dead_letters::<2>(&client).await;
    assert_eq!(texts(&letters), ["own", "topic's"]);
    assert!(letters.iter().all(|it| it.failure_reason().unwrap().starts_with("expired")));

    assert_eq!(
        client.admin().replay_dead_letters(GROUP, &Letters::All, None, |_| ()).await.unwrap(),
        2
    );
    client.admin().resume_group(GROUP).await.unwrap();
    assert_eq!(texts(&consume(&mut subscribe(&client).await, 2).await), ["own", "topic's"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_non_persistent_send_does_not_wait_for_a_silent_slave() {
    let shape = Cluster::builder().replicas(2).broker_flags(["--failover-timeout", "1h"]);
    let cluster =
        shape.master_flags(["--role", "SYNC_MASTER", "--replication-timeout", "200ms"]).start();
    let client = connect(&cluster).await;
    send(&client, "first").await;
    cluster.replica(0, 1).pause();
    let producer = client.producer(TOPIC);
    assert!(producer.send(Message::new("persistent")).await.is_err());
    producer.send(Message::new("fleeting").persistent(false)).await.unwrap();
    cluster.replica(0, 1).resume();
    let taken = consume(&mut subscribe(&client).await, 3).await;
    assert_eq!(Vec::from_iter(taken.iter().map(StoredMessage::is_persistent)), [true, true, false]);
}

#[tokio::test(flavor = "multi_thread")]
async fn compressed_batches_on_mixed_terms_are_routed_and_can_be_replayed_from_any_place() {
    let (_cluster, client) = start().await;
    create(&client, TopicOptions::new().queues(1).keep_until_taken(true)).await;
    let admin = client.admin();
    admin.bind(GROUP, TOPIC, [Binding::topic("eu.#")]).await.unwrap();
    admin.pause_group(GROUP).await.unwrap();
    let message = |n: u32| {
        let message = Message::new(format!("{n:0>500}"))
            .priority((n % 10) as u8)
            .persistent(!n.is_multiple_of(7));
        message.tag(["eu.de", "us"][(n % 2) as usize]).ttl(if n.is_multiple_of(3) {
            MOMENT
        } else {
            Duration::ZERO
        })
    };
    let producer = client.producer(TOPIC).compression(Compression::Zstd);
    producer.send_batch((0..30).map(message)).await.unwrap();
    wait_for_letters(&client, 5).await;
    let between = SystemTime::now();
    producer.compression(Compression::Lz4).send_batch((30..60).map(message)).await.unwrap();
    wait_for_letters(&client, 10).await;
    admin.resume_group(GROUP).await.unwrap();

    let numbers = |messages: Vec<StoredMessage>| Vec::from_iter(messages.iter().map(number));
    let living = |from: u32| (from..60).filter(|n| n % 3 > 0);
    let by_priority = |from| {
        let mut routed = Vec::from_iter(living(from).filter(|n| n % 2 == 0));
        routed.sort_by_key(|n| std::cmp::Reverse(n % 10));
        routed
    };
    let mut consumer = one_at_a_time(&client).await;
    assert_eq!(numbers(consume(&mut consumer, 20).await), by_priority(0));
    consumer.close().await.unwrap();

    let mut reader = client.reader(TOPIC).open().await.unwrap();
    let offset = Seek::Offset { broker: "broker-a".into(), queue: 0, offset: 12 };
    for (place, from) in [(Seek::First, 0), (offset, 12), (Seek::Time(between), 30)] {
        reader.seek(place).await.unwrap();
        assert_eq!(
            numbers(take(&mut reader, living(from).count()).await),
            Vec::from_iter(living(from))
        );
    }
    admin.reset_group(GROUP, TOPIC, &Seek::Time(between)).await.unwrap();
    assert_eq!(numbers(consume(&mut one_at_a_time(&client).await, 10).await), by_priority(30));
}

#[tokio::test(flavor = "multi_thread")]
async fn patterns_that_would_slow_a_topics_routing_are_refused() {
    let (_cluster, client) = start().await;
    let heavy = || (0..30).map(|n| Binding::topic(format!("{n}.#{}", ".*".repeat(100))));
    client.admin().bind("one", TOPIC, heavy()).await.unwrap();
    let refusal = client.admin().bind("two", TOPIC, heavy()).await.unwrap_err();
    assert!(
        refusal.to_string().contains("the topic's patterns and headers would weigh"),
        "{refusal}"
    );
    client.admin().unbind("one", TOPIC, heavy()).await.unwrap();
    client.admin().bind("two", TOPIC, heavy()).await.unwrap();
}
