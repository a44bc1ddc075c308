//! What is refused, and how.

use apogeemq_client::{Compression, RefusalCode, SendError};

use super::*;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, SendError>, fault: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, SendError::NotStored { .. }), "{error}");
    assert!(error.to_string().contains(fault), "{error}");
}

#[tokio::test]
async fn the_default_limits_are_exact_and_spare_the_neighbours() {
    let (_cluster, client) = start().await;
    let producer = client.producer(TOPIC);
    let sized = |body, tag| Message::new(vec![7; body]).tag("t".repeat(tag));
    let (before, body, attributes, largest, after) = tokio::join!(
        producer.send(sized(1, 1)),
        producer.send(sized((4 << 20) + 1, 1)),
        producer.send(sized(1, 32 << 10).key("k")),
        producer.send(sized(4 << 20, 32 << 10)),
        producer.send(sized(1, 1)),
    );
    assert_refused(body, "the body is 4194305 bytes but the limit is 4194304");
    assert_refused(attributes, "are 32769 bytes but the limit is 32768");
    assert!(before.is_ok() && largest.is_ok() && after.is_ok());

    let compressing = producer.clone().compression(Compression::Zstd);
    assert_refused(compressing.send(sized(5 << 20, 1)).await, "the body is 5242880 bytes");
    assert_refused(producer.send_one_way(sized(5 << 20, 1)).await, "the body is 5242880 bytes");
    assert_refused(producer.send_batch(vec![sized(4 << 20, 1); 4]).await, "limit is 16777216");

    let messages = consume(&mut subscribe(&client).await, 3).await;
    assert_eq!(messages.iter().map(|message| message.body().len()).sum::<usize>(), (4 << 20) + 2);
    assert_eq!(stored_count(&client).await, 3);
}

#[tokio::test]
async fn the_brokers_own_limits_reach_the_producer_and_size_its_batches() {
    let flags =
        ["--max-body-size", "1000", "--max-attribute-size", "100", "--max-frame-size", "65536"];
    let cluster = Cluster::builder().broker_flags(flags).start();
    let client = connect(&cluster).await;
    let producer = client.producer(TOPIC);
    let sized = |size| producer.send(Message::new(vec![0; size]));
    assert_refused(sized(1001).await, "the body is 1001 bytes but the limit is 1000");
    try_join_all((0..2000).map(|_| sized(1000))).await.unwrap();
    assert_eq!(stored_count(&client).await, 2000);
}

#[tokio::test]
async fn bad_names_and_arguments_are_refused_without_a_server() {
    let (cluster, client) = start().await;
    cluster.servers().for_each(|server| server.kill());
    let (producer, message) = (client.producer(TOPIC), || Message::new("x"));
    assert_refused(client.producer("a b").send(message()).await, "contains ' '");
    assert_refused(client.producer("t".repeat(128)).send(message()).await, "limit is 127");
    assert_refused(producer.send(message().key("")).await, "a key is empty");
    assert_refused(producer.send(message().order_key("")).await, "the order key is empty");
    assert_refused(producer.send(message().property("", "v")).await, "a property name is empty");

    let consumers = [
        (client.consumer("").topic(TOPIC), "the group name is empty"),
        (client.consumer(GROUP).tags("paid"), "names no topic takes the group's filters"),
        (client.consumer(GROUP).topic("a").topic("b c"), "contains ' '"),
        (client.consumer(GROUP).topic(TOPIC).max_in_flight(0), "must be from 1 to 65536"),
    ];
    for (consumer, fault) in consumers {
        assert!(consumer.subscribe().await.unwrap_err().to_string().contains(fault), "{fault}");
    }
    assert!(matches!(client.reader("../x").open().await, Err(Error::InvalidName(_))));
    assert!(matches!(Client::connect("localhost").await, Err(Error::InvalidAddress(_))));
}

#[tokio::test]
async fn without_creation_on_first_use_unknown_names_are_refused() {
    let flags = ["--auto-create-topics", "false", "--auto-create-groups", "false"];
    let cluster = Cluster::builder().broker_flags(flags).start();
    let client = connect(&cluster).await;
    let error = client.producer(TOPIC).send(Message::new("x")).await.unwrap_err();
    assert_eq!(error.cause().unwrap().refusal_code(), Some(RefusalCode::UnknownTopic), "{error}");

    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    send(&client, "x").await;
    let error = client.consumer(GROUP).topic(TOPIC).subscribe().await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::UnknownGroup), "{error}");
    client.admin().create_group(GROUP).await.unwrap();
    consume(&mut subscribe(&client).await, 1).await;
}
