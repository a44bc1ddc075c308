//! Retries on one set: the numbers, the budget, and what a send is told in the end.

use std::time::Duration;

use apogeemq_client::{Error, Guarantee, Message, PendingSend, Producer, SendError};
use apogeemq_protocol::wire::{RefusalCode::*, SendStatus::*};
use tokio::time::{Instant, sleep};

use crate::network::{Asked, Host, Mode};
use crate::{Rig, idle, route};

async fn one_set() -> (Rig, Host, Producer, Asked) {
    let mut rig = Rig::new().await;
    let broker = rig.network.host("a:1");
    let (producer, pushes) = rig.producer(&["a:1"]).await;
    (rig, broker, producer, pushes)
}

/// Enqueues a message that fills a batch, so that it does not wait for earlier ones.
async fn enqueue_full(producer: &Producer) -> PendingSend {
    producer.enqueue(Message::new(vec![0; 256 << 10]).order_key("k")).await
}

#[tokio::test(start_paused = true)]
async fn batches_are_numbered_by_their_messages_and_repeated_unchanged_and_in_order() {
    let (_rig, mut broker, producer, _) = one_set().await;
    let mut pending = Vec::new();
    let mut written = Vec::new();
    for bodies in [&["a", "b"][..], &["c"]] {
        for &body in bodies {
            pending.push(producer.enqueue(Message::new(body)).await);
        }
        written.push(broker.asked().await);
    }
    assert_eq!(Vec::from_iter(written.iter().map(Asked::numbers)), [(0, 0), (2, 0)]);
    let later = producer.enqueue(Message::new("d")).await;
    written[0].hang_up();

    for first in &written {
        let again = broker.asked().await;
        assert_eq!((again.send(), again.batch()), (first.send(), first.batch()));
        again.store(SendOk);
    }
    let last = broker.asked().await;
    assert_eq!(last.numbers(), (3, 3));
    last.store(SendOk);
    for pending in pending {
        assert_eq!(pending.await.unwrap().attempts(), 2);
    }
    assert_eq!(later.await.unwrap().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn there_are_two_retries_unless_the_producer_says_otherwise() {
    let (_rig, mut broker, producer, _) = one_set().await;
    let cases = [(producer.clone(), 3), (producer.clone().retries(0), 1), (producer.retries(4), 5)];
    for (producer, attempts) in cases {
        let pending = producer.enqueue(Message::new("x")).await;
        for _ in 0..attempts {
            broker.asked().await.refuse(Unavailable, "not now");
        }
        let error = pending.await.unwrap_err();
        assert!(error.to_string().ends_with("was not stored: broker set set-0: not now"));
        assert!(broker.asked_until_idle().await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_master_spends_no_retry_and_neither_spins_nor_outlasts_the_time_out() {
    let (_rig, mut broker, producer, _) = one_set().await;
    let producer = producer.retries(0);
    let started = Instant::now();
    let pending = producer.enqueue(Message::new("x")).await;
    for _ in 0..5 {
        broker.asked().await.refuse(NotMaster, "handing over");
    }
    broker.asked().await.store(SendOk);
    assert_eq!(pending.await.unwrap().attempts(), 1);
    assert!(started.elapsed() < Duration::from_millis(20));

    let (started, mut asks) = (Instant::now(), 0);
    let mut pending = producer.enqueue(Message::new("x")).await;
    let error = loop {
        tokio::select! {
            result = &mut pending => break result.unwrap_err(),
            send = broker.asked() => send.refuse(NotMaster, "a slave"),
        }
        asks += 1;
    };
    assert!(
        error.to_string().ends_with("not stored: gave up after 10s: broker set set-0: a slave")
    );
    assert!(started.elapsed().as_secs() == 10 && (50..200).contains(&asks), "{asks}");
    sleep(Duration::from_secs(60)).await;
    assert!(broker.asked_until_idle().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_live_broker_gets_the_time_for_its_own_time_outs() {
    let (_rig, mut broker, producer, _) = one_set().await;
    for status in [FlushDiskTimeout, FlushSlaveTimeout] {
        let pending = producer.enqueue(Message::new("x")).await;
        let send = broker.asked().await;
        sleep(Duration::from_millis(5500)).await;
        send.store(status);
        let error = pending.await.unwrap_err();
        assert_eq!(error.receipt().unwrap().attempts(), 1, "{error}");
        assert!(broker.asked_until_idle().await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_with_a_new_master_ends_the_wait_for_a_silent_one_at_once() {
    let (rig, old, producer, pushes) = one_set().await;
    let mut new = rig.network.host("a:2");
    old.set(Mode::Frozen);
    let pending = producer.enqueue(Message::new("x")).await;
    sleep(Duration::from_secs(2)).await;
    let started = Instant::now();
    pushes.push_route(route(11, &["a:2"]));
    new.asked().await.store(SendOk);
    assert_eq!((pending.await.unwrap().attempts(), started.elapsed()), (2, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn an_outgoing_master_may_still_answer_a_send_that_cannot_be_repeated() {
    let (rig, mut old, producer, pushes) = one_set().await;
    let mut new = rig.network.host("a:2");
    let pending = producer.guarantee(Guarantee::AtMostOnce).enqueue(Message::new("x")).await;
    let send = old.asked().await;
    pushes.push_route(route(11, &["a:2"]));
    sleep(Duration::from_millis(5)).await;
    send.refuse(NotMaster, "handing over");
    new.asked().await.store(SendOk);
    assert_eq!(pending.await.unwrap().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_stays_unknown_after_a_refusal_or_the_time_out() {
    let (_rig, mut broker, producer, _) = one_set().await;
    let pending = producer.enqueue(Message::new("x")).await;
    broker.asked().await.refuse(OutcomeUnknown, "deposed");
    broker.asked().await.refuse(DiskFull, "full");
    assert_eq!(pending.await.unwrap_err().status_name(), "UNKNOWN");

    let pending = producer.enqueue(Message::new("x")).await;
    broker.asked().await;
    broker.set(Mode::Down);
    assert!(matches!(pending.await, Err(SendError::Unknown { cause: Error::Timeout { .. }, .. })));
}

#[tokio::test(start_paused = true)]
async fn producers_with_different_guarantees_keep_them_and_share_one_order() {
    let (_rig, mut broker, producer, _) = one_set().await;
    let once = producer.clone().guarantee(Guarantee::AtMostOnce);
    let mut pending = Vec::new();
    for (producer, body) in [(&producer, "a"), (&once, "b"), (&producer, "c"), (&once, "d")] {
        pending.push(producer.enqueue(Message::new(body).order_key("k")).await);
    }
    let written = broker.asked_until_idle().await;
    assert_eq!(Vec::from_iter(written.iter().map(Asked::bodies)), [["a"], ["b"], ["c"]]);
    written[0].hang_up();

    let (a, c) = (broker.asked().await, broker.asked().await);
    assert_eq!([a.bodies(), c.bodies()], [["a"], ["c"]]);
    [a, c].iter().for_each(|send| send.store(SendOk));
    broker.asked().await.refuse(Unavailable, "certainly not stored");
    broker.asked().await.store(SendOk);
    let mut results = Vec::new();
    for pending in pending {
        results.push(pending.await.map(|r| r.attempts()).map_err(|error| error.status_name()));
    }
    assert_eq!(results, [Ok(2), Err("UNKNOWN"), Ok(2), Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn batches_behind_a_refused_one_pass_its_hole_without_spending_a_retry() {
    let (_rig, mut broker, producer, _) = one_set().await;
    let producer = producer.retries(0);
    let (mut pending, mut written) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        pending.push(enqueue_full(&producer).await);
        written.push(broker.asked().await);
    }
    written[1].refuse(OverLimit, "too large");
    written[2..].iter().for_each(|send| send.refuse(OutOfOrder, "1 is next"));
    assert!(broker.asked_until_idle().await.is_empty(), "the hole cannot be declared yet");

    let started = Instant::now();
    written[0].store(SendOk);
    for first in [2, 3] {
        let send = broker.asked().await;
        assert_eq!(send.numbers(), (first, 2));
        send.store(SendOk);
    }
    let stored = futures_util::future::join_all(pending).await;
    assert_eq!(Vec::from_iter(stored.iter().map(Result::is_ok)), [true, false, true, true]);
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn no_batch_is_written_that_would_make_the_set_forget_an_unsettled_one() {
    let (_rig, mut broker, producer, _) = one_set().await;
    let send_one = async || producer.send_one_way(Message::new("x")).await.unwrap();
    send_one().await;
    let oldest = broker.asked().await;
    for _ in 1..64 {
        send_one().await;
        broker.asked().await.store(SendOk);
        idle().await;
    }
    send_one().await;
    assert!(broker.asked_until_idle().await.is_empty());
    oldest.store(SendOk);
    assert_eq!(broker.asked().await.numbers(), (64, 64));
}
