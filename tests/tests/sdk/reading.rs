//! Cursors.

use std::time::{Duration, SystemTime};

use apogeemq_client::{RefusalCode, Seek, Start};
use futures_util::FutureExt;

use super::*;

fn offset(queue: u32, offset: u64) -> Seek {
    Seek::Offset { broker: "broker-a".into(), queue, offset }
}

#[tokio::test]
async fn a_reader_gets_the_backlog_of_all_sets_and_then_waits_for_more() {
    let (_cluster, client) = start_sets(2).await;
    send_numbers(&client, 0..10_000).await;
    let mut reader = client.reader(TOPIC).open().await.unwrap();
    assert_numbers(&take(&mut reader, 10_000).await, 0..10_000);
    assert!(reader.next().now_or_never().is_none());
    send_numbers(&client, 10_000..10_020).await;
    assert_numbers(&take(&mut reader, 20).await, 10_000..10_020);
}

#[tokio::test]
async fn a_reader_seeks_to_the_ends_and_to_a_time() {
    let (_cluster, client) = start_sets(2).await;
    send_numbers(&client, 0..40).await;
    let between = SystemTime::now() + Duration::from_millis(2);
    wait_until_async("the clock moves on", async || SystemTime::now() > between).await;
    send_numbers(&client, 40..80).await;

    let mut reader = client.reader(TOPIC).start(Start::Last).open().await.unwrap();
    send_numbers(&client, 80..90).await;
    assert_numbers(&take(&mut reader, 10).await, 80..90);
    reader.seek(Seek::First).await.unwrap();
    take(&mut reader, 1).await;
    reader.seek(Seek::Time(between)).await.unwrap();
    assert_numbers(&take(&mut reader, 50).await, 40..90);
    reader.seek(Seek::First).await.unwrap();
    assert_numbers(&take(&mut reader, 90).await, 0..90);
    send_numbers(&client, 90..100).await;
    reader.seek(Seek::Last).await.unwrap();
    send_numbers(&client, 100..110).await;
    assert_numbers(&take(&mut reader, 10).await, 100..110);
}

#[tokio::test]
async fn seeking_in_one_queue_leaves_the_others_where_they_were() {
    let (_cluster, client) = start().await;
    let by_tens = |message: &Message, _| usize::from(message.body()[0] - b'0');
    let producer = client.producer(TOPIC).queue_selector(by_tens);
    try_join_all((10..40).map(|n| producer.send(Message::new(n.to_string())))).await.unwrap();

    let reader = client.reader(TOPIC).queue("broker-a", 1).queue("broker-a", 3);
    let mut reader = reader.open().await.unwrap();
    assert_numbers(&take(&mut reader, 4).await, 10..14);
    reader.seek(offset(3, 7)).await.unwrap();
    assert_numbers(&take(&mut reader, 9).await, (14..20).chain(37..40));

    reader.seek(offset(1, 500)).await.unwrap();
    let moved = next(&mut reader).await.unwrap_err();
    assert!(matches!(moved, Error::PositionMoved { queue: 1, from: 500, to: 10, .. }), "{moved}");
    producer.send(Message::new("100")).await.unwrap();
    assert_numbers(&take(&mut reader, 1).await, 100..101);

    assert!(matches!(reader.seek(offset(2, 0)).await, Err(Error::InvalidArgument(_))));
    assert!(client.reader(TOPIC).queue("broker-a", 8).open().await.is_err());
}

#[tokio::test]
async fn a_commit_covers_what_was_handed_out_and_not_what_was_prefetched() {
    let (_cluster, client) = start_sets(2).await;
    send_numbers(&client, 0..100).await;
    let open = async || client.reader(TOPIC).group(GROUP).open().await.unwrap();
    let mut first = open().await;
    let mut messages = take(&mut first, 30).await;
    first.commit().await.unwrap();
    take(&mut first, 5).await;
    assert_eq!(lag(&client).await, Some(70));

    let mut second = open().await;
    messages.extend(take(&mut second, 70).await);
    assert_numbers(&messages, 0..100);
    second.commit().await.unwrap();
    second.seek(Seek::First).await.unwrap();
    second.commit().await.unwrap();
    assert_eq!(lag(&client).await, Some(0));

    let error = client.reader(TOPIC).open().await.unwrap().commit().await.unwrap_err();
    assert_eq!(error.to_string(), "a reader without a group cannot commit");
}

#[tokio::test]
async fn a_reader_needs_its_topic() {
    let (_cluster, client) = start().await;
    let error = client.reader(TOPIC).open().await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::UnknownTopic));

    client.admin().create_topic(TOPIC, 0, &[]).await.unwrap();
    let mut reader = client.reader(TOPIC).open().await.unwrap();
    client.admin().delete_topic(TOPIC).await.unwrap();
    let error = next(&mut reader).await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::UnknownTopic));
    assert!(reader.next().await.is_none());
}

#[tokio::test]
async fn a_reader_is_told_how_far_retention_has_moved_it() {
    let flags = ["--segment-size", "1MiB", "--retention-size", "2MiB"];
    let cluster = Cluster::builder().broker_flags(flags).start();
    let client = connect(&cluster).await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let mut reader = client.reader(TOPIC).open().await.unwrap();
    for _ in 0..12 {
        client.producer(TOPIC).send(Message::new(vec![0; 600_000])).await.unwrap();
    }
    let oldest = async || client.admin().topic(TOPIC).await.unwrap().queues[0].start;
    wait_until_async("retention removes messages", async || oldest().await > 0).await;

    let moved = next(&mut reader).await.unwrap_err();
    let Error::PositionMoved { from: 0, to: mut expected @ 1.., .. } = moved else {
        panic!("{moved}")
    };
    while expected < 12 {
        let (at, after) = match next(&mut reader).await {
            Err(Error::PositionMoved { from, to, .. }) => (from, to),
            message => message.map(|m| (m.offset(), m.offset() + 1)).unwrap(),
        };
        assert_eq!(at, expected);
        expected = after;
    }
}
