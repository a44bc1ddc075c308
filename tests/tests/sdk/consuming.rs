//! Consumers as streams.

use apogeemq_client::admin::GroupOptions;
use apogeemq_client::{MessageId, RefusalCode, Start};
use apogeemq_protocol::batch::{Attributes, Batch, Codec, Compressed, RunBuilder};
use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake::greet;
use apogeemq_protocol::wire::{self, request, response};
use tokio_util::codec::FramedRead;

use super::*;

#[tokio::test]
async fn a_group_goes_on_where_it_was_and_other_groups_are_unaffected() {
    let (_cluster, client) = start_sets(2).await;
    send_numbers(&client, 0..3000).await;
    let mut first = subscribe(&client).await;
    let mut messages = consume(&mut first, 1000).await;
    first.close().await.unwrap();
    assert_eq!(lag(&client).await, Some(2000));

    let mut second = subscribe(&client).await;
    messages.extend(consume(&mut second, 2000).await);
    second.close().await.unwrap();
    assert_numbers(&messages, 0..3000);
    assert!(messages.iter().all(|m| m.attempt() == 1), "prefetching is not an attempt");
    assert_eq!(lag(&client).await, Some(0));

    let mut other = client.consumer("audit").topic(TOPIC).subscribe().await.unwrap();
    assert_numbers(&consume(&mut other, 3000).await, 0..3000);
}

#[tokio::test]
async fn a_retried_or_dropped_delivery_returns_as_a_further_attempt() {
    let (_cluster, client) = start().await;
    let id = send(&client, "x").await.message_id();
    let mut consumer = subscribe(&client).await;
    next(&mut consumer).await.unwrap().retry_after(Duration::ZERO).await.unwrap();
    assert_eq!(next(&mut consumer).await.unwrap().attempt(), 2);
    let third = next(&mut consumer).await.unwrap();
    assert_eq!((third.id(), third.attempt()), (id, 3));
    third.ack().await.unwrap();
    assert_eq!(lag(&client).await, Some(0));
}

#[tokio::test]
async fn members_share_one_queue_each_within_its_credit() {
    let (cluster, client) = start().await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    send_numbers(&client, 0..100).await;
    let (mut members, mut held) = (Vec::new(), Vec::new());
    for client in [client.clone(), client.clone(), connect(&cluster).await] {
        let member = client.consumer(GROUP).topic(TOPIC).max_in_flight(10);
        let mut member = member.subscribe().await.unwrap();
        held.extend(take(&mut member, 10).await);
        members.push(member);
    }
    let row = client.admin().lag(Some(GROUP), None).await.unwrap().queues.remove(0);
    assert_eq!((row.in_flight, row.waiting), (30, 70));

    let mut messages: Vec<_> = held.iter().map(|delivery| StoredMessage::clone(delivery)).collect();
    held.into_iter().for_each(|delivery| drop(delivery.ack()));
    let mut all = futures_util::stream::select_all(members);
    for _ in 0..70 {
        let delivery = next(&mut all).await.unwrap();
        messages.push(delivery.clone());
        delivery.ack();
    }
    assert_numbers(&messages, 0..100);
}

#[tokio::test]
async fn a_dead_consumers_messages_go_to_another() {
    let (cluster, client) = start().await;
    send_numbers(&client, 0..20).await;
    let addresses = cluster.addresses();
    // Its runtime ends under it, which closes its sockets with no goodbye, as a crash would.
    let crash = move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let doomed = Client::builder(addresses).timeout(DEADLINE).connect().await.unwrap();
            let mut consumer = subscribe(&doomed).await;
            (take(&mut consumer, 20).await, consumer)
        })
    };
    let _remains = tokio::task::spawn_blocking(crash).await.unwrap();

    let messages = consume(&mut subscribe(&client).await, 20).await;
    assert_numbers(&messages, 0..20);
    assert!(messages.iter().all(|message| message.attempt() == 2));
}

#[tokio::test]
async fn starting_at_the_end_gets_exactly_what_is_sent_afterwards() {
    let (_cluster, client) = start_sets(2).await;
    for round in 0..10 {
        send_numbers(&client, 0..50).await;
        let group = format!("late-{round}");
        let late = client.consumer(&group).topic(TOPIC).start(Start::Last);
        let mut consumer = late.clone().subscribe().await.unwrap();
        send_numbers(&client, 50..100).await;
        assert_numbers(&consume(&mut consumer, 50).await, 50..100);
        consumer.close().await.unwrap();
        assert_eq!(client.admin().lag(Some(&group), None).await.unwrap().total(), Some(0));

        send_numbers(&client, 100..101).await;
        assert_numbers(&consume(&mut late.subscribe().await.unwrap(), 1).await, 100..101);
    }
}

#[tokio::test]
async fn deleting_the_group_or_the_topic_ends_the_stream_with_the_cause() {
    let (_cluster, client) = start().await;
    for code in [RefusalCode::UnknownGroup, RefusalCode::UnknownTopic] {
        let mut consumer = subscribe(&client).await;
        match code {
            RefusalCode::UnknownGroup => client.admin().delete_group(GROUP).await.unwrap(),
            _ => client.admin().delete_topic(TOPIC).await.unwrap(),
        }
        assert_eq!(next(&mut consumer).await.unwrap_err().refusal_code(), Some(code));
        assert!(consumer.next().await.is_none());
    }
}

#[tokio::test]
async fn a_body_that_cannot_be_decompressed_is_reported_and_retried_until_it_is_a_dead_letter() {
    let (cluster, client) = start().await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let id = send_corrupt_body(&cluster).await;
    send(&client, "fine").await;

    let mut reader = client.reader(TOPIC).open().await.unwrap();
    assert!(matches!(next(&mut reader).await, Err(Error::Undecodable(_))));
    assert_eq!(text(&next(&mut reader).await.unwrap()), "fine");
    assert_eq!(client.admin().find_by_id(TOPIC, &id).await.unwrap().undecodable.len(), 1);

    create_group(&client, GroupOptions::new().max_retries(1).retry_delays([SHORT / 10])).await;
    let mut consumer = subscribe(&client).await;
    assert!(matches!(next(&mut consumer).await, Err(Error::Undecodable(_))));
    assert_eq!(text(&consume(&mut consumer, 1).await[0]), "fine");
    let again = within_deadline("the retry", consumer.next_batch(5, Duration::ZERO)).await;
    let Err(Error::Undecodable(again)) = again else { panic!("it is gone") };
    assert_eq!((&again.message_id, again.queue, again.offset), (&id, 0, 0));
    consumer.close().await.unwrap();
    assert_eq!(client.admin().lag(Some(GROUP), None).await.unwrap().subscriptions[0].dead, 1);
    assert_eq!(lag(&client).await, Some(0));
}

/// Stores what a faulty producer might: a body that is marked as LZ4 and is not.
async fn send_corrupt_body(cluster: &Cluster) -> MessageId {
    let get = request::Kind::GetRoute(wire::GetRoute { topic: TOPIC.into(), create: false });
    let answer = exchange(&cluster.nameserver(0).address(), 0, get, &[]).await;
    let response::Kind::Route(route) = answer else { panic!("{answer:?}") };

    let (id, mut run) = (MessageId::from_bytes([9; 16]), RunBuilder::default());
    let compressed = Some(Compressed { codec: Codec::Lz4, plain_bytes: 100 });
    run.push(&id, &Attributes { compressed, ..Attributes::default() }, b"not a frame");
    let targets = vec![wire::Target { topic_id: route.topic.unwrap().id, ..Default::default() }];
    let (send, batch) = (
        wire::Send { targets, numbering: None, mandatory: false },
        Batch::encode([run.finish().unwrap()].iter()),
    );
    let address = cluster.broker(0).address();
    let answer = exchange(&address, route.catalog_version, request::Kind::Send(send), &batch).await;
    assert!(matches!(answer, response::Kind::Sent(_)), "{answer:?}");
    id
}

async fn exchange(
    address: &str,
    catalog_version: u64,
    kind: request::Kind,
    attachment: &[bytes::Bytes],
) -> response::Kind {
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    greet(&mut stream).await.unwrap();
    let mut out = FrameQueue::default();
    out.push(&wire::Request { id: 1, catalog_version, kind: Some(kind) }, attachment);
    out.write_all(&mut stream).await.unwrap();
    let frame = next(&mut FramedRead::new(stream, FrameDecoder::responses())).await;
    frame.unwrap().header.kind.unwrap()
}
