//! A message that may have crashed a consumer runs alone.

use std::time::Duration;

use tokio::time::Instant;

use crate::idle;
use crate::leasing::*;

const PATIENCE: Duration = Duration::from_secs(2);

#[tokio::test(start_paused = true)]
async fn it_is_begun_after_every_set_knows_of_the_rest_and_nothing_follows_before_its_end() {
    let (_rig, [mut a, mut b], mut consumer, [on_a, on_b]) = consumer_of_two_sets().await;
    deliver(&on_b, 1);
    idle().await;
    Push::new(0, 7..8).suspect().to(&on_a);
    Push::new(1, 0..2).to(&on_a);
    let [earlier] = batch(&mut consumer, 9).await.try_into().unwrap();
    assert!(is_quiet(&mut consumer).await);
    earlier.ack();
    assert!(is_quiet(&mut consumer).await && a.asked_until_idle().await.is_empty());
    confirm(&mut b, "ack 0..1").await;

    assert!(is_quiet(&mut consumer).await);
    confirm(&mut a, "begin 7..8, extend 7..8 by 0").await;
    let [suspect] = batch(&mut consumer, 9).await.try_into().unwrap();
    assert_eq!(suspect.offset(), 7);
    assert!(is_quiet(&mut consumer).await);
    suspect.ack();
    assert!(is_quiet(&mut consumer).await);
    confirm(&mut a, "ack 7..8").await;
    assert_eq!(places(&batch(&mut consumer, 9).await), [(1, 0), (1, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_long_delivery_is_waited_for_once() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    deliver(&open, 1);
    Push::new(0, 1..5).suspect().to(&open);
    tokio::spawn(async move {
        while let Some(asked) = broker.next().await {
            asked.answer(SETTLED);
        }
    });
    let _long = next(&mut consumer).await;
    let started = Instant::now();
    next(&mut consumer).await.ack();
    let _long_suspect = next(&mut consumer).await;
    assert_eq!(started.elapsed(), PATIENCE);
    next(&mut consumer).await.ack();
    assert_eq!(next(&mut consumer).await.offset(), 4);
    assert_eq!(started.elapsed(), 2 * PATIENCE);
}

#[tokio::test(start_paused = true)]
async fn one_that_the_broker_has_taken_back_is_not_handed_out() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    Push::new(0, 0..3).ordered().suspect().to(&open);
    Push::new(0, 5..7).suspect().to(&open);
    let (delivery, ()) = tokio::join!(next(&mut consumer), async {
        lapse(&broker.asked().await, 0);
        lapse(&broker.asked().await, 5);
        confirm(&mut broker, "begin 6..7, extend 6..7 by 0").await;
    });
    assert_eq!(delivery.offset(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_lost_before_it_answers_does_not_hold_up_the_others() {
    let (_rig, [mut a, _b], mut consumer, [on_a, on_b]) = consumer_of_two_sets().await;
    Push::new(0, 0..1).suspect().to(&on_a);
    assert!(is_quiet(&mut consumer).await);
    a.asked().await.hang_up();
    deliver(&on_b, 1);
    let started = Instant::now();
    assert_eq!((next(&mut consumer).await.broker(), started.elapsed()), ("set-1", Duration::ZERO));
}
