//! One consumer of several topics, named or the group's own.

use apogeemq_client::{Binding, Order, RefusalCode, Verdict};
use tokio::sync::mpsc;

use super::*;

async fn send_to(client: &Client, topic: &str, tag: &str) {
    client.producer(topic).send(Message::new(format!("{topic} {tag}")).tag(tag)).await.unwrap();
}

async fn texts(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let messages = consume(consumer, count).await;
    assert!(messages.iter().all(|message| text(message).starts_with(message.topic())));
    let mut texts: Vec<_> = messages.iter().map(|message| text(message).to_owned()).collect();
    texts.sort();
    texts
}

async fn total_lag(client: &Client) -> Option<u64> {
    client.admin().lag(Some(GROUP), None).await.unwrap().total()
}

async fn gone_topic(events: &mut Events) -> String {
    loop {
        if let Event::TopicGone { topic, .. } =
            within_deadline("an event", events.next()).await.unwrap()
        {
            return topic.to_string();
        }
    }
}

#[tokio::test]
async fn one_stream_has_them_all_and_ends_only_with_the_last() {
    let (cluster, client) = start_sets(2).await;
    let consumer = client.consumer(GROUP).topic("b").topic("a").topic("b").subscribe();
    let (mut consumer, mut events) = (consumer.await.unwrap(), client.events());
    assert_eq!(consumer.topics(), ["a", "b"]);
    (0..2).for_each(|set| cluster.broker(set).restart());
    for (topic, tag) in [("a", "1"), ("b", "2"), ("a", "3")] {
        send_to(&client, topic, tag).await;
    }
    assert_eq!(texts(&mut consumer, 3).await, ["a 1", "a 3", "b 2"]);
    wait_until_async("the acks", async || total_lag(&client).await == Some(0)).await;

    client.admin().delete_topic("a").await.unwrap();
    assert_eq!(gone_topic(&mut events).await, "a");
    send_to(&client, "b", "4").await;
    assert_eq!(texts(&mut consumer, 1).await, ["b 4"]);
    assert_eq!(consumer.topics(), ["b"]);

    client.admin().delete_topic("b").await.unwrap();
    let error = next(&mut consumer).await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::UnknownTopic), "{error}");
    assert!(consumer.next().await.is_none());
}

#[tokio::test]
async fn a_late_ack_for_a_deleted_topic_does_not_spoil_the_close() {
    let (_cluster, client) = start().await;
    let consumer = client.consumer(GROUP).topic("a").topic("b").subscribe();
    let (mut consumer, mut events) = (consumer.await.unwrap(), client.events());
    send_to(&client, "a", "1").await;
    let held = next(&mut consumer).await.unwrap();
    client.admin().delete_topic("a").await.unwrap();
    gone_topic(&mut events).await;
    _ = held.ack().await;
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn the_limit_on_what_is_in_flight_is_for_each_topic() {
    let (_cluster, client) = start().await;
    for (topic, tag) in [("a", "1"), ("a", "2"), ("b", "3"), ("b", "4")] {
        send_to(&client, topic, tag).await;
    }
    let consumer = client.consumer(GROUP).topic("a").topic("b").max_in_flight(1).subscribe();
    let mut consumer = consumer.await.unwrap();
    let _held = take(&mut consumer, 2).await;
    let lag = client.admin().lag(Some(GROUP), None).await.unwrap();
    let counts = lag.subscriptions.iter().map(|it| (it.in_flight, it.waiting));
    assert_eq!(Vec::from_iter(counts), [(1, 1), (1, 1)]);
}

#[tokio::test]
async fn without_a_topic_it_follows_the_group_until_that_is_deleted() {
    let (cluster, client) = start().await;
    let error = client.consumer(GROUP).subscribe().await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::UnknownGroup), "{error}");
    client
        .consumer(GROUP)
        .topic("a")
        .tags("paid")
        .subscribe()
        .await
        .unwrap()
        .close()
        .await
        .unwrap();
    let error = client.consumer(GROUP).ordered(Order::Key).subscribe().await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::Conflict), "{error}");

    let (mut consumer, mut events) =
        (client.consumer(GROUP).subscribe().await.unwrap(), client.events());
    assert_eq!(consumer.topics(), ["a"]);
    // Another client binds, so that this one has to find out.
    let admin = connect(&cluster).await.admin();
    admin.bind(GROUP, "b", [Binding::direct("error")]).await.unwrap();
    for (topic, tag) in [("a", "open"), ("a", "paid"), ("b", "info"), ("b", "error")] {
        send_to(&client, topic, tag).await;
    }
    assert_eq!(texts(&mut consumer, 2).await, ["a paid", "b error"]);
    wait_until_async("the acks", async || total_lag(&client).await == Some(0)).await;

    for topic in ["a", "b"] {
        admin.delete_topic(topic).await.unwrap();
        assert_eq!(gone_topic(&mut events).await, topic);
    }
    admin.bind(GROUP, "a", [Binding::Fanout]).await.unwrap();
    send_to(&client, "a", "anew").await;
    assert_eq!(texts(&mut consumer, 1).await, ["a anew"]);

    admin.delete_group(GROUP).await.unwrap();
    let error = next(&mut consumer).await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::UnknownGroup), "{error}");
}

#[tokio::test]
async fn a_listener_of_a_group_without_topics_outlasts_the_nameserver_and_takes_up_the_first() {
    let (cluster, client) = start().await;
    client.admin().create_group(GROUP).await.unwrap();
    let (calls, mut handled) = mpsc::unbounded_channel();
    let listener = client.consumer(GROUP).listen(4, move |message| {
        calls.send(text(&message).to_owned()).unwrap();
        async { Ok(Verdict::Success) }
    });
    let listener = listener.await.unwrap();
    assert!(listener.topics().is_empty());
    cluster.nameserver(0).restart();

    client.admin().bind(GROUP, "a", [Binding::Fanout]).await.unwrap();
    send_to(&client, "a", "1").await;
    assert_eq!(within_deadline("a call", handled.recv()).await.unwrap(), "a 1");
    listener.shutdown().await.unwrap();
    assert_eq!(total_lag(&client).await, Some(0));
}
