//! What a member of an ordered group begins, and in which order it settles.

use std::time::Duration;

use apogeemq_client::{Delivery, Error};
use tokio::time::sleep;

use crate::leasing::*;
use crate::network::Mode;

#[tokio::test(start_paused = true)]
async fn a_message_waits_for_the_ack_before_it_while_other_spans_go_on() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    Push::new(0, 10..13).ordered().to(&open);
    Push::new(0, 20..22).ordered().to(&open);
    let (slow, other) = (next(&mut consumer).await, next(&mut consumer).await);
    assert_eq!((slow.offset(), other.offset(), slow.fencing_token()), (10, 20, Some(9)));
    assert!(is_quiet(&mut consumer).await);

    other.ack();
    confirm(&mut broker, "ack 20..21").await;
    next(&mut consumer).await.ack();
    confirm(&mut broker, "ack 20..22").await;
    assert!(is_quiet(&mut consumer).await);
    slow.ack();
    assert_eq!(next(&mut consumer).await.offset(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_failure_a_rejection_and_a_drop_each_drop_the_rest_of_the_span() {
    let ways: [(fn(Delivery), _); 3] = [
        (|delivery| drop(delivery.retry()), "retry 0..1"),
        (|delivery| drop(delivery.reject("bad")), "reject 0..1"),
        (drop, "retry 0..1 after 0"),
    ];
    for (fail, expected) in ways {
        let (_rig, mut broker, mut consumer, open) = consumer().await;
        Push::new(0, 0..3).ordered().to(&open);
        fail(next(&mut consumer).await);
        confirm(&mut broker, expected).await;
        assert!(is_quiet(&mut consumer).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_settled_in_its_order_and_no_ack_passes_a_failure() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    Push::new(0, 0..9).ordered().to(&open);
    let [a, b] = batch(&mut consumer, 2).await.try_into().unwrap();
    let early = b.ack();
    assert!(is_quiet(&mut consumer).await && broker.asked_until_idle().await.is_empty());
    a.ack();
    confirm(&mut broker, "ack 0..2").await;
    early.await.unwrap();

    let [c, d, e, f] = batch(&mut consumer, 4).await.try_into().unwrap();
    let (before_failure, failure) = (e.ack(), d.retry());
    assert!(broker.asked_until_idle().await.is_empty());
    c.ack();
    confirm(&mut broker, "ack 0..3, retry 3..4").await;
    failure.await.unwrap();
    assert!(matches!(before_failure.await, Err(Error::LeaseLapsed)));
    assert!(matches!(f.extend(LEASE).await, Err(Error::LeaseLapsed)));
    assert!(matches!(f.ack().await, Err(Error::LeaseLapsed)));
    assert!(is_quiet(&mut consumer).await && broker.asked_until_idle().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_rest_of_a_span_is_extended_with_its_head_and_is_neither_begun_nor_acked_after_the_lease()
 {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    Push::new(0, 0..4).ordered().to(&open);
    next(&mut consumer).await.ack();
    confirm(&mut broker, "ack 0..1").await;
    let slow = next(&mut consumer).await;
    tokio::join!(slow.extend(3 * LEASE), confirm(&mut broker, "extend 1..4 by 180000")).0.unwrap();
    sleep(2 * LEASE).await;
    slow.ack();
    confirm(&mut broker, "ack 0..2").await;

    let slower = next(&mut consumer).await;
    sleep(LEASE).await;
    assert!(matches!(slower.ack().await, Err(apogeemq_client::Error::LeaseLapsed)));
    assert!(is_quiet(&mut consumer).await);
}

#[tokio::test(start_paused = true)]
async fn a_span_that_makes_progress_outlasts_its_first_lease() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    Push::new(0, 0..9).ordered().to(&open);
    for acked in 1..=5 {
        let slow = next(&mut consumer).await;
        sleep(LEASE / 2).await;
        slow.ack();
        confirm(&mut broker, &format!("ack 0..{acked}, extend {acked}..9 by 0")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_begun_while_the_broker_is_silent() {
    let (_rig, broker, mut consumer, open) = consumer().await;
    Push::new(0, 0..3).ordered().to(&open);
    let first = next(&mut consumer).await;
    broker.set(Mode::Frozen);
    sleep(Duration::from_millis(2100)).await;
    first.ack();
    assert!(is_quiet(&mut consumer).await);
    broker.set(Mode::Serving);
    assert_eq!(next(&mut consumer).await.offset(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_reconnection_a_span_waits_for_the_work_that_is_still_running() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    Push::new(0, 0..3).ordered().to(&open);
    let running = next(&mut consumer).await;
    open.hang_up();
    let reopened = accept(&mut broker).await;
    Push::new(0, 0..2).ordered().to(&reopened);
    Push::new(1, 0..1).ordered().to(&reopened);
    let unrelated = next(&mut consumer).await;
    assert_eq!(unrelated.queue(), 1);
    assert!(is_quiet(&mut consumer).await);

    running.ack();
    confirm(&mut broker, "ack 0..1").await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(places(&batch(&mut consumer, 9).await), [(0, 0), (0, 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_exclusive_member_begins_nothing_while_the_broker_is_silent() {
    let (_rig, broker, mut consumer, open) = consumer().await;
    let mut push = Push::new(0, 0..3);
    push.span.fencing_token = 9;
    push.to(&open);
    let _begun = next(&mut consumer).await;
    broker.set(Mode::Frozen);
    sleep(Duration::from_millis(2100)).await;
    assert!(is_quiet(&mut consumer).await);
    broker.set(Mode::Serving);
    assert_eq!(next(&mut consumer).await.offset(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_has_been_long_on_its_way_does_not_show_that_a_member_is_still_the_owner() {
    let (_rig, broker, mut consumer, open) = consumer().await;
    broker.set(Mode::Frozen);
    let mut push = Push::new(0, 0..3);
    push.span.fencing_token = 9;
    push.to(&open);
    sleep(Duration::from_millis(2100)).await;
    // As when the member thaws, and reads what lay in its socket.
    broker.set(Mode::NotReading);
    assert!(is_quiet(&mut consumer).await);
    broker.set(Mode::Serving);
    assert_eq!(next(&mut consumer).await.offset(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_may_have_run_out_on_its_way_is_not_begun() {
    let (_rig, broker, mut consumer, open) = consumer().await;
    broker.set(Mode::Frozen);
    let mut push = Push::new(0, 0..3).ordered();
    push.delivery.lease_ms = 2000;
    push.to(&open);
    sleep(Duration::from_millis(3500)).await;
    broker.set(Mode::Serving);
    sleep(Duration::from_millis(600)).await;
    Push::new(1, 0..1).ordered().to(&open);
    assert_eq!(next(&mut consumer).await.queue(), 1);
}
