//! Retries, rejections, extensions and leases that run out.

use std::time::Duration;

use apogeemq_client::Error;
use apogeemq_protocol::batch::{Origin, RunBuilder};
use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::wire::RefusalCode;
use tokio::time::{Instant, sleep};

use crate::idle;
use crate::leasing::*;
use crate::network::DONE;

#[tokio::test(start_paused = true)]
async fn each_way_of_failing_reaches_the_broker_with_its_reason() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    deliver(&open, 5);
    let [a, b, c, d, e] = batch(&mut consumer, 5).await.try_into().unwrap();
    let scheduled = a.because("busy").retry();
    b.retry_after(Duration::from_micros(1500));
    c.reject(format!("x{}", "é".repeat(1000)));
    drop(d);
    let too_late = e.retry_after(Duration::MAX);

    let expected = "retry 0..1, retry 1..2 after 2, reject 2..3, retry 3..4 after 0, retry 4..5";
    let asked = confirm(&mut broker, expected).await;
    let sent = settle(&asked);
    assert_eq!((sent.generation, &*sent.member), (5, consumer.member()));
    assert_eq!((&*sent.failed[0].reason, sent.failed[2].reason.len()), ("busy", 1023));
    scheduled.await.unwrap();
    assert!(too_late.await.unwrap_err().to_string().contains("366 days"));
}

#[tokio::test(start_paused = true)]
async fn a_retry_shows_where_it_came_from_and_is_settled_where_it_is() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    let origin = Origin { topic: "orders", queue: 2, offset: 70, attempts: 3, reason: "busy" };
    let (mut push, mut copy) = (Push::new(RETRY_QUEUE, 8..9), RunBuilder::default());
    copy.push_copy(&push.run.first().0, &origin, b"x");
    (push.run, push.span.attempt) = (copy.finish().unwrap(), 2);
    push.to(&open);

    let retry = next(&mut consumer).await;
    assert_eq!((retry.topic(), retry.queue(), retry.offset()), ("orders", 2, 70));
    assert_eq!((retry.attempt(), retry.failure_reason()), (5, Some("busy")));
    retry.ack();
    confirm(&mut broker, "ack 4294967295:8..9").await;
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_lease_fails_an_extension_and_a_rejection_but_not_their_neighbours() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    deliver(&open, 3);
    let [a, b, c] = batch(&mut consumer, 3).await.try_into().unwrap();
    let (lost, kept, ()) = tokio::join!(a.extend(2 * LEASE), b.extend(2 * LEASE), async {
        let asked = broker.asked().await;
        assert_eq!(said(&asked), "extend 0..2 by 120000");
        lapse(&asked, 0);
    });
    assert!(matches!((lost, kept), (Err(Error::LeaseLapsed), Ok(()))));
    assert!(b.extend(Duration::MAX).await.unwrap_err().to_string().contains("a day at most"));

    let rejected = c.reject("bad");
    lapse(&broker.asked().await, 2);
    assert!(matches!(rejected.await, Err(Error::LeaseLapsed)));

    sleep(LEASE + LEASE / 2).await;
    drop((a.retry(), b.retry()));
    confirm(&mut broker, "retry 1..2").await;
}

#[tokio::test(start_paused = true)]
async fn after_the_lease_only_an_ack_is_sent_and_nothing_is_handed_out() {
    let (_rig, mut broker, mut consumer, open) = consumer().await;
    deliver(&open, 5);
    Push::new(1, 0..5).to(&open);
    let [a, b] = batch(&mut consumer, 2).await.try_into().unwrap();
    sleep(LEASE).await;
    assert!(is_quiet(&mut consumer).await);
    assert!(matches!(a.extend(LEASE).await, Err(Error::LeaseLapsed)));
    a.retry().await.unwrap();
    b.ack();
    confirm(&mut broker, "ack 1..2").await;
}

#[tokio::test(start_paused = true)]
async fn redeliveries_do_not_pile_up_in_a_consumer_that_is_not_read() {
    let (_rig, _broker, mut consumer, open) = consumer().await;
    let mut lasting = Push::new(1, 0..1);
    lasting.delivery.lease_ms *= 100;
    lasting.to(&open);
    for _ in 0..20 {
        sleep(LEASE).await;
        deliver(&open, 10);
    }
    idle().await;
    assert_eq!(next(&mut consumer).await.backlog(), 10, "what is kept behind it");
}

#[tokio::test(start_paused = true)]
async fn the_backlog_is_summed_over_sets_and_what_is_prefetched() {
    let (_rig, _brokers, mut consumer, [a, b]) = consumer_of_two_sets().await;
    Push::new(0, 0..2).backlog(500).to(&a);
    Push::new(0, 2..3).backlog(100).to(&a);
    Push::new(0, 0..1).backlog(20).to(&b);
    let backlogs = Vec::from_iter(batch(&mut consumer, 9).await.iter().map(|d| d.backlog()));
    assert_eq!(backlogs, [123, 122, 121, 120]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_until_it_is_full_or_its_time_is_up_and_loses_nothing_if_cancelled() {
    let (_rig, _broker, mut consumer, open) = consumer().await;
    let wait = Duration::from_secs(3);
    deliver(&open, 2);
    assert!(tokio::time::timeout(wait / 2, consumer.next_batch(4, wait)).await.is_err());
    let started = Instant::now();
    let (full, ()) = tokio::join!(consumer.next_batch(4, wait), async {
        sleep(wait / 3).await;
        Push::new(1, 0..3).to(&open);
    });
    let full = full.unwrap().unwrap();
    assert_eq!(
        (places(&full), started.elapsed()),
        (vec![(0, 0), (0, 1), (1, 0), (1, 1)], wait / 3)
    );

    let rest = consumer.next_batch(4, wait).await.unwrap().unwrap();
    assert_eq!((places(&rest), started.elapsed()), (vec![(1, 2)], wait / 3 + wait));
    Push::new(2, 0..1).to(&open);
    let patient = consumer.next_batch(4, Duration::MAX).await.unwrap().unwrap();
    assert_eq!(places(&patient), [(2, 0)], "the wait ends within the lease");
    assert!(consumer.next_batch(0, wait).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_reset_drops_what_is_prefetched_and_is_no_error() {
    for is_pushed in [true, false] {
        let (_rig, mut broker, mut consumer, open) = consumer().await;
        deliver(&open, 5);
        let acked = next(&mut consumer).await.ack();
        let overtaken = broker.asked().await;
        if is_pushed {
            end(&open, RefusalCode::Reset);
        }
        overtaken.refuse(RefusalCode::Reset, "reset");
        acked.await.unwrap();

        broker.asked().await.answer(DONE);
        broker.asked().await.refuse(RefusalCode::Reset, "once more");
        broker.asked().await.answer(DONE);
        let reopened = accept(&mut broker).await;
        assert_eq!(opening(&reopened).member, opening(&open).member);
        assert!(is_quiet(&mut consumer).await);
        Push::new(0, 40..41).to(&reopened);
        next(&mut consumer).await.ack();
        confirm(&mut broker, "ack 40..41").await;
        tokio::join!(consumer.close(), async { broker.asked().await.answer(DONE) }).0.unwrap();
    }
}
