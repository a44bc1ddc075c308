//! Topics' own retention and purges, where it takes a clock that the test moves.

use apogeemq_client::admin::{GroupOptions, TopicOptions};
use apogeemq_client::{Binding, CheckAnswer, Compression, Order, Seek};

use super::*;

async fn create(client: &Client, topic: &str, options: TopicOptions) {
    client.admin().create_topic_with(topic, &options).await.unwrap();
}

#[tokio::test]
async fn by_age_a_group_is_told_and_replay_begins_with_what_is_left() {
    let (broker, client) = embed().await;
    create(&client, TOPIC, TopicOptions::new().queues(1).retention(HOUR * 2)).await;
    subscribe(&client).await.close().await.unwrap();
    let (began, producer) = (broker.now(), client.producer(TOPIC).compression(Compression::Zstd));
    let body = |n: u32| format!("{n:02000}");
    for hour in 0..3 {
        let sends = (0..10).map(|n| producer.send(Message::new(body(hour * 10 + n))));
        try_join_all(sends).await.unwrap();
        broker.advance(HOUR * 3 / 4).await.unwrap();
    }
    assert_eq!((held(&client).await, lag(&client).await.expired), (20, 10));

    let mut events = client.events();
    assert_eq!(next(&mut subscribe(&client).await).await.unwrap().offset(), 10);
    let is_it = |event| matches!(event, Event::Expired { messages: 10, .. });
    within_deadline("the news", async { while !is_it(events.next().await.unwrap()) {} }).await;

    let mut reader = client.reader(TOPIC).open().await.unwrap();
    let at = |offset| Seek::Offset { broker: "broker-a".into(), queue: 0, offset };
    for (seek, first) in [(Seek::Time(began), 10), (Seek::Time(began + HOUR), 20), (at(17), 17)] {
        reader.seek(seek).await.unwrap();
        assert_eq!(next(&mut reader).await.unwrap().body(), body(first).as_bytes());
    }
    reader.seek(at(3)).await.unwrap();
    assert!(matches!(next(&mut reader).await, Err(Error::PositionMoved { from: 3, to: 10, .. })));
    assert_eq!(next(&mut reader).await.unwrap().offset(), 10);
}

#[tokio::test]
async fn a_size_that_is_set_later_cuts_into_a_batch_and_raising_it_brings_nothing_back() {
    let (broker, client) = embed().await;
    let producer = client.producer(TOPIC).compression(Compression::None);
    let send = || try_join_all((0..100).map(|_| producer.send(Message::new(vec![7; 1000]))));
    send().await.unwrap();
    let limit = async |bytes| {
        let options = TopicOptions::new().retention_size(bytes);
        client.admin().update_topic(TOPIC, &options).await.unwrap();
        // This request waits until the broker has the change.
        held(&client).await;
        broker.advance(Duration::ZERO).await.unwrap();
    };
    limit(10_000).await;
    assert_eq!(held(&client).await, 10);
    limit(0).await;
    send().await.unwrap();
    broker.advance(Duration::ZERO).await.unwrap();
    assert_eq!(held(&client).await, 110);
}

#[tokio::test]
async fn more_queues_than_one_page_of_work_holds_are_all_trimmed() {
    let (broker, client) = embed().await;
    let topics = Vec::from_iter((0..20).map(|n| format!("t{n}")));
    for topic in &topics {
        create(&client, topic, TopicOptions::new().queues(1024).retention(HOUR)).await;
        client.producer(topic).send(Message::new("x")).await.unwrap();
    }
    send(&client, "unlimited").await;
    broker.advance(HOUR * 2).await.unwrap();
    for topic in &topics {
        let queues = client.admin().topic(topic).await.unwrap().queues;
        assert_eq!(queues.iter().map(|queue| queue.start).sum::<u64>(), 1);
    }
    assert_eq!(held(&client).await, 1);
}

#[tokio::test]
async fn a_message_that_is_pinned_long_before_its_segment_goes_outlives_that() {
    let (broker, client) = embed().await;
    create(&client, TOPIC, TopicOptions::new().queues(1).retention(HOUR)).await;
    create_group(&client, GroupOptions::new().order(Order::Queue).retry_delays([HOUR * 100])).await;
    send(&client, "failing").await;
    let mut consumer = subscribe(&client).await;
    next(&mut consumer).await.unwrap().retry().await.unwrap();
    send(&client, "behind it").await;
    broker.advance(HOUR * 2).await.unwrap();
    assert_eq!(lag(&client).await.expired, 1);

    broker.advance(HOUR * 80).await.unwrap();
    let snapshot = broker.data_dir().join("broker-a/log/snapshot");
    wait_until_async("the segment to leave the log", async || snapshot.exists()).await;
    broker.restart().await.unwrap();
    broker.advance(HOUR * 20).await.unwrap();
    assert_eq!(next(&mut consumer).await.unwrap().body(), "failing".as_bytes());
}

#[tokio::test]
async fn a_purge_takes_retries_and_prefetched_messages_and_leaves_what_is_not_in_the_queues() {
    let (broker, client) = embed().await;
    create(&client, TOPIC, TopicOptions::new().queues(1)).await;
    send_numbers(&client, 0..10).await;
    client.producer(TOPIC).send(Message::new("pending").delay(HOUR * 2)).await.unwrap();
    let halves = client.transactional_producer("shop", TOPIC);
    let halves = halves.build(async |_| Ok(CheckAnswer::Unknown)).await.unwrap();
    let half = halves.begin(Message::new("half")).await.unwrap();
    let mut consumer = subscribe(&client).await;
    next(&mut consumer).await.unwrap().retry_after(HOUR).await.unwrap();
    next(&mut consumer).await.unwrap().reject("no").await.unwrap();
    let at_work = next(&mut consumer).await.unwrap();

    assert_eq!(client.admin().purge_topic(TOPIC).await.unwrap(), 10);
    at_work.retry().await.unwrap();
    let after = lag(&client).await;
    assert_eq!((after.total(), after.expired, after.dead, held(&client).await), (0, 0, 1, 0));

    half.commit().await.unwrap();
    let committed = next(&mut consumer).await.unwrap();
    assert_eq!(committed.body(), "half".as_bytes());
    committed.ack().await.unwrap();
    broker.advance(HOUR * 2).await.unwrap();
    assert_eq!(lag(&client).await.total(), 1);
    assert_eq!(next(&mut consumer).await.unwrap().body(), "pending".as_bytes());
    let refusal = client.admin().purge_topic(DEAD).await.unwrap_err().to_string();
    assert!(refusal.contains("belongs to a group"), "{refusal}");
}

#[tokio::test]
async fn what_is_kept_until_taken_outlives_the_topics_limit_but_no_purge() {
    for purges_group in [false, true] {
        let (broker, client) = embed().await;
        create(&client, TOPIC, TopicOptions::new().keep_until_taken(true).retention(HOUR)).await;
        let producer = client.producer(TOPIC);
        for priority in 0..10 {
            producer.send(Message::new("old").priority(priority)).await.unwrap();
        }
        broker.advance(HOUR * 2).await.unwrap();
        let mut consumer = subscribe(&client).await;
        next(&mut consumer).await.unwrap().ack().await.unwrap();
        assert_eq!(held(&client).await, 9);

        let purged = match purges_group {
            true => client.admin().purge_group(GROUP).await,
            false => client.admin().purge_topic(TOPIC).await,
        };
        assert_eq!((purged.unwrap(), held(&client).await), (9, 0));
        broker.restart().await.unwrap();
        send(&client, "new").await;
        assert_eq!(next(&mut consumer).await.unwrap().body(), "new".as_bytes());
        let lag = lag(&client).await;
        assert_eq!((lag.total(), lag.expired), (1, 0));
    }
}

#[tokio::test]
async fn a_bound_group_loses_only_what_was_routed_to_it() {
    let (broker, client) = embed().await;
    create(&client, TOPIC, TopicOptions::new().retention(HOUR)).await;
    client.admin().create_group(GROUP).await.unwrap();
    client.admin().bind(GROUP, TOPIC, [Binding::direct("paid")]).await.unwrap();
    let send_both = async || {
        for tag in ["paid", "other"] {
            client.producer(TOPIC).send(Message::new(tag).tag(tag)).await.unwrap();
        }
    };
    send_both().await;
    broker.advance(HOUR * 2).await.unwrap();
    send_both().await;
    assert_eq!(client.admin().purge_group(GROUP).await.unwrap(), 1);
    send_both().await;
    assert_eq!(client.admin().purge_topic(TOPIC).await.unwrap(), 4);
    send_both().await;
    let lag = lag(&client).await;
    assert_eq!((lag.total(), lag.expired), (1, 1));
}
