//! Messages whose time to live ends while they are prefetched.

use std::time::{Duration, UNIX_EPOCH};

use apogeemq_client::MessageId;
use apogeemq_protocol::batch::{Attributes, Lifetime, RunBuilder, Terms};
use apogeemq_protocol::retries::RETRY_QUEUE;
use tokio::time::sleep;

use crate::leasing::*;

/// The broker's clock is decades behind this machine's, which must not matter.
const STORED_AT_MS: u64 = 1_000_000;
const SECOND: Duration = Duration::from_secs(1);

/// Messages with these lifetimes in seconds, zero being none, delivered a second after they were stored.
fn living(queue: u32, lifetimes: &[u32]) -> Push {
    let (mut push, mut run) = (Push::new(queue, 0..1), RunBuilder::default());
    for &seconds in lifetimes {
        let lifetime = (seconds > 0).then_some(Lifetime::For(seconds * SECOND));
        let attributes =
            Attributes { terms: Terms { lifetime, ..Default::default() }, ..Default::default() };
        run.push(&MessageId::from_bytes([1; 16]), &attributes, b"x");
    }
    (push.span.stored_at_ms, push.delivery.now_ms) = (STORED_AT_MS, STORED_AT_MS + 1000);
    Push { run: run.finish().unwrap(), ..push }
}

#[tokio::test(start_paused = true)]
async fn they_are_given_up_one_by_one_and_within_a_batch() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    living(0, &[3, 3, 0, 3, 3, 9, 3]).to(&open);
    let first = next(&mut consumer).await;
    assert_eq!(first.expires_at(), Some(UNIX_EPOCH + 1003 * SECOND));
    sleep(2 * SECOND + Duration::from_millis(5)).await;
    let rest = batch(&mut consumer, 9).await;
    assert_eq!(places(&rest), [(0, 2), (0, 5)]);
    assert_eq!(rest[0].expires_at(), None);
    confirm(&mut broker, "expire 1..2 3..5 6..7").await;
}

#[tokio::test(start_paused = true)]
async fn a_message_lives_through_its_last_millisecond() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    living(0, &[1, 1]).to(&open);
    let _first = next(&mut consumer).await;
    crate::idle().await;
    assert!(is_quiet(&mut consumer).await);
    confirm(&mut broker, "expire 1..2").await;
}

#[tokio::test(start_paused = true)]
async fn the_topics_time_to_live_applies_to_all_but_retries() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    for queue in [0, RETRY_QUEUE] {
        let mut push = living(queue, &[0, 0]);
        push.delivery.topic_ttl_ms = 2000;
        push.to(&open);
    }
    sleep(2 * SECOND).await;
    let retries = batch(&mut consumer, 9).await;
    assert!(retries.len() == 2 && retries.iter().all(|retry| retry.redelivered()));
    confirm(&mut broker, "expire 0..2").await;
}

#[tokio::test(start_paused = true)]
async fn one_that_expires_while_a_batch_fills_is_left_out() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    living(0, &[2, 0]).to(&open);
    let batch = consumer.next_batch(9, 5 * SECOND).await.unwrap().unwrap();
    assert_eq!(places(&batch), [(0, 1)]);
    confirm(&mut broker, "expire 0..1").await;
}

#[tokio::test(start_paused = true)]
async fn in_an_ordered_span_it_waits_its_turn_and_ends_the_span() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    living(0, &[0, 1, 0]).ordered().to(&open);
    sleep(SECOND).await;
    let [first] = batch(&mut consumer, 9).await.try_into().unwrap();
    assert!(broker.asked_until_idle().await.is_empty());
    first.ack();
    confirm(&mut broker, "ack 0..1, expire 1..2").await;
    assert!(is_quiet(&mut consumer).await);
}

#[tokio::test(start_paused = true)]
async fn a_suspect_may_expire_before_or_while_it_is_announced() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    living(0, &[1, 3, 0]).suspect().to(&open);
    sleep(SECOND).await;
    assert!(is_quiet(&mut consumer).await);
    confirm(&mut broker, "expire 0..1").await;
    assert!(is_quiet(&mut consumer).await);
    sleep(SECOND).await;
    confirm(&mut broker, "begin 1..2, extend 1..2 by 0").await;

    assert!(is_quiet(&mut consumer).await);
    confirm(&mut broker, "expire 1..2").await;
    assert!(is_quiet(&mut consumer).await);
    confirm(&mut broker, "begin 2..3, extend 2..3 by 0").await;
    assert_eq!(next(&mut consumer).await.offset(), 2);
}
