//! Listing, replaying and purging dead letters.

use std::num::NonZeroU32;
use std::time::Instant;

use apogeemq_client::admin::Letters;
use apogeemq_client::{RefusalCode, SendError};
use futures_util::FutureExt;

use super::*;

async fn reject(consumer: &mut Consumer, count: usize) {
    let mut confirmations = Vec::new();
    for _ in 0..count {
        confirmations.push(next(consumer).await.unwrap().reject("no such account"));
    }
    try_join_all(confirmations.into_iter().map(IntoFuture::into_future)).await.unwrap();
}

async fn letters(client: &Client, which: Letters) -> Vec<StoredMessage> {
    let mut listing = client.admin().dead_letters(GROUP, &which).await.unwrap();
    let mut letters = Vec::new();
    while let Some(letter) = listing.try_next().await.unwrap() {
        letters.push(letter);
    }
    assert_eq!(listing.total(), Some(letters.len() as u64));
    letters
}

#[tokio::test]
async fn letters_are_listed_across_gaps_and_sets_and_replayed_once() {
    const COUNT: u32 = 9000;
    let (_cluster, client) = start_sets(2).await;
    let (admin, mut consumer) = (client.admin(), subscribe(&client).await);
    let receipts = send_numbers(&client, 0..COUNT).await;
    reject(&mut consumer, COUNT as usize).await;
    let id = |n: u32| Letters::Id(receipts[n as usize].message_id());
    let [letter] = &letters(&client, id(5)).await[..] else { panic!("not one letter") };
    let origin = letter.origin().unwrap();
    assert_eq!(
        (origin.topic, origin.queue, origin.offset, origin.attempts, origin.reason),
        (TOPIC, receipts[5].queue(), receipts[5].offset(), 1, "no such account")
    );

    for n in (0..COUNT).step_by(1000) {
        assert_eq!(admin.purge_dead_letters(GROUP, &id(n)).await.unwrap(), 1);
    }
    assert_eq!(admin.purge_dead_letters(GROUP, &id(0)).await.unwrap(), 0);
    let left = || (0..COUNT).filter(|n| n % 1000 > 0);
    let listed = letters(&client, Letters::All).await;
    assert_numbers(&listed, left());
    assert!(listed.iter().map(StoredMessage::stored_at).is_sorted());

    let replayed = admin.replay_dead_letters(GROUP, &Letters::All, None, drop).await.unwrap();
    assert_eq!(replayed, left().count() as u64);
    let again = consume(&mut consumer, replayed as usize).await;
    assert_numbers(&again, left());
    assert!(again.iter().all(|message| message.attempt() == 1 && message.topic() == TOPIC));
    assert!(letters(&client, Letters::All).await.is_empty());
}

#[tokio::test]
async fn a_replay_keeps_to_its_rate_and_leaves_those_that_die_again() {
    let (_cluster, client) = start().await;
    let (admin, mut consumer) = (client.admin(), subscribe(&client).await);
    send_numbers(&client, 0..42).await;
    reject(&mut consumer, 42).await;

    let (began, mut counts) = (Instant::now(), Vec::new());
    let replay =
        admin.replay_dead_letters(GROUP, &Letters::All, NonZeroU32::new(40), |n| counts.push(n));
    let (replayed, ()) = tokio::join!(replay, reject(&mut consumer, 42));
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!((replayed.unwrap(), counts), (42, Vec::from_iter((2..=42).step_by(2))));
    assert_numbers(&letters(&client, Letters::All).await, 0..42);
    assert!(consumer.next().now_or_never().is_none());
}

#[tokio::test]
async fn letters_are_chosen_by_the_topic_that_they_came_from() {
    let (_cluster, client) = start().await;
    let admin = client.admin();
    admin.create_group(GROUP).await.unwrap();
    assert!(letters(&client, Letters::All).await.is_empty());
    let unknown = admin.dead_letters("typo", &Letters::All).await.unwrap_err();
    assert_eq!(unknown.refusal_code(), Some(RefusalCode::UnknownGroup));

    for (topic, body) in [(TOPIC, "1"), ("refunds", "2"), ("refunds", "3")] {
        client.producer(topic).send(Message::new(body)).await.unwrap();
        reject(&mut client.consumer(GROUP).topic(topic).subscribe().await.unwrap(), 1).await;
    }
    let refunds = || Letters::Topic("refunds".into());
    assert_numbers(&letters(&client, refunds()).await, 2..4);
    admin.delete_topic("refunds").await.unwrap();
    assert_eq!(admin.purge_dead_letters(GROUP, &refunds()).await.unwrap(), 2);
    assert_numbers(&letters(&client, Letters::All).await, 1..2);
}

#[tokio::test]
async fn nobody_may_send_to_a_groups_own_topics() {
    let (_cluster, client) = start().await;
    subscribe(&client).await.close().await.unwrap();
    for topic in ["%RETRY%billing", "%DLQ%billing", "%DLQ%nobody"] {
        let error = client.producer(topic).send(Message::new("x")).await.unwrap_err();
        assert!(matches!(error, SendError::NotStored { .. }), "{error}");
        assert!(
            error.cause().unwrap().refusal_code().is_some() && error.to_string().contains(topic),
            "{error}"
        );
    }
}
