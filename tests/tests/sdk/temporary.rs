//! Consumers without a group.

use apogeemq_client::admin::{Routing, TopicOptions};
use apogeemq_client::{Binding, Verdict};
use tokio::sync::mpsc;

use super::*;

async fn temporary(client: &Client) -> Consumer {
    client.temporary_consumer().topic(TOPIC).subscribe().await.unwrap()
}

/// Sends each as tag and body. They share a queue, so a later one proves that an earlier was left out.
async fn send_tags(client: &Client, tags: &[&'static str]) {
    for &tag in tags {
        client.producer(TOPIC).send(Message::new(tag).tag(tag).order_key("k")).await.unwrap();
    }
}

async fn assert_next(consumer: &mut Consumer, expected: &[&str]) {
    let messages = consume(consumer, expected.len()).await;
    assert_eq!(Vec::from_iter(messages.iter().map(text)), expected);
}

async fn interruption(events: &mut Events) {
    let is_it = |event| matches!(event, Event::Interrupted { topic, .. } if &*topic == TOPIC);
    within_deadline("an interruption", async { while !is_it(events.next().await.unwrap()) {} })
        .await;
}

#[tokio::test]
async fn only_a_durable_subscriber_gets_what_was_sent_while_it_was_away() {
    let (_cluster, client) = start_sets(2).await;
    let mut both = [temporary(&client).await, subscribe(&client).await];
    send_numbers(&client, 0..20).await;
    for consumer in &mut both {
        assert_numbers(&consume(consumer, 20).await, 0..20);
    }
    for consumer in both {
        consumer.close().await.unwrap();
    }

    send_tags(&client, &["away"]).await;
    let (mut temporary, mut durable) = (temporary(&client).await, subscribe(&client).await);
    send_tags(&client, &["back"]).await;
    assert_next(&mut temporary, &["back"]).await;
    assert_next(&mut durable, &["away", "back"]).await;
    assert_eq!(client.admin().groups().await.unwrap().len(), 1);
}

#[tokio::test]
async fn it_needs_no_quorum_and_has_filters_and_retries() {
    let cluster = Cluster::builder().nameservers(3).start();
    let client = connect(&cluster).await;
    send_tags(&client, &["paid"]).await;
    wait_until_async("the nameserver that is to be left knows the topic", async || {
        let of_one = Client::connect(cluster.nameserver(0).address()).await.unwrap();
        of_one.admin().topic(TOPIC).await.is_ok()
    })
    .await;
    cluster.nameservers()[1..].iter().for_each(|nameserver| nameserver.kill());

    let other = connect(&cluster).await;
    let mut consumer =
        other.temporary_consumer().topic(TOPIC).tags("paid").subscribe().await.unwrap();
    send_tags(&client, &["open", "paid"]).await;
    let first = next(&mut consumer).await.unwrap();
    assert_eq!((text(&first), first.offset(), first.redelivered()), ("paid", 2, false));
    first.retry_after(Duration::ZERO).await.unwrap();
    let again = next(&mut consumer).await.unwrap();
    assert_eq!((again.offset(), again.attempt(), again.redelivered()), (2, 2, true));
}

#[tokio::test]
async fn its_bindings_change_while_it_runs() {
    let (_cluster, client) = start_sets(2).await;
    let consumer = client.temporary_consumer().topic(TOPIC).bind(Binding::topic("*.error"));
    let mut consumer = consumer.topic("whole").subscribe().await.unwrap();
    send_tags(&client, &["db.info", "db.error"]).await;
    consumer.bind(TOPIC, Binding::direct("db.info")).await.unwrap();
    send_tags(&client, &["db.info", "web.error"]).await;
    consumer.unbind(TOPIC, Binding::topic("*.error")).await.unwrap();
    send_tags(&client, &["db.error", "db.info"]).await;
    assert_next(&mut consumer, &["db.error", "db.info", "web.error", "db.info"]).await;
    client.producer("whole").send(Message::new("any")).await.unwrap();
    assert_next(&mut consumer, &["any"]).await;

    for (topic, fault) in [("whole", "takes all of"), ("other", "has no topic")] {
        let error = consumer.bind(topic, Binding::Fanout).await.unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
}

#[tokio::test]
async fn a_listener_may_start_without_a_binding_and_outlasts_one_of_the_wrong_kind() {
    let (_cluster, client) = start().await;
    let direct = TopicOptions::new().routing(Routing::Direct);
    client.admin().create_topic_with(TOPIC, &direct).await.unwrap();
    let (calls, mut handled) = mpsc::unbounded_channel();
    let listener =
        client.temporary_consumer().topic(TOPIC).bindings([]).listen(1, move |message| {
            calls.send(message.offset()).unwrap();
            async { Ok(Verdict::Success) }
        });
    let listener = listener.await.unwrap();
    send_tags(&client, &["room"]).await;
    let error = listener.bind(TOPIC, Binding::Fanout).await.unwrap_err();
    assert!(error.to_string().contains("takes no fanout binding"), "{error}");
    listener.bind(TOPIC, Binding::direct("room")).await.unwrap();
    send_tags(&client, &["room"]).await;
    assert_eq!(within_deadline("a call", handled.recv()).await, Some(1));
    listener.shutdown().await.unwrap();
}

#[tokio::test]
async fn it_starts_afresh_with_its_bindings_on_a_new_master_and_after_a_restart() {
    let cluster = replicated(2);
    let client = connect(&cluster).await;
    let consumer = client.temporary_consumer().topic(TOPIC).bindings([]).subscribe();
    let (mut consumer, mut events) = (consumer.await.unwrap(), client.events());
    consumer.bind(TOPIC, Binding::direct("mine")).await.unwrap();
    send_tags(&client, &["mine"]).await;
    let held = next(&mut consumer).await.unwrap();

    client.admin().switch_master("broker-a", Some(1)).await.unwrap();
    interruption(&mut events).await;
    held.ack().await.unwrap();
    send_tags(&client, &["other", "mine"]).await;
    assert_eq!(consume(&mut consumer, 1).await[0].offset(), 2);

    cluster.replicas(0).iter().for_each(|broker| broker.kill());
    cluster.replicas(0).iter().for_each(|broker| broker.launch());
    interruption(&mut events).await;
    // The slave may not be back in sync yet, which is a shortfall.
    for tag in ["other", "mine"] {
        let sent = client.producer(TOPIC).send(Message::new(tag).tag(tag).order_key("k")).await;
        assert!(sent.as_ref().map_or_else(|error| error.receipt(), Some).is_some(), "{sent:?}");
    }
    assert_eq!(consume(&mut consumer, 1).await[0].offset(), 4);
    consumer.close().await.unwrap();
}
