//! Delayed messages, retries and dead letters: what brokers keep aside and later move.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use apogeemq_client::admin::{Letters, Listing};
use apogeemq_tests::wait_until_async;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::SET;
use crate::scene::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn listed(mut listing: Listing) -> Vec<u32> {
    let mut numbers = Vec::new();
    while let Some(message) = listing.try_next().await.unwrap() {
        numbers.push(number(&message));
    }
    sorted(numbers)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_timer_fires_once_and_never_early_unless_it_was_cancelled() {
    const PER_CRASH: u32 = 1000;
    let (scene, mut rng) = (Scene::start().await, fastrand::Rng::with_seed(1));
    let admin = scene.client.admin();
    let distant = scene.send((0..2).map(|n| numbered(n).delay(HOUR))).await;
    assert!(admin.cancel_timer(&distant[0]).await.unwrap());

    let (mut due, seen) = (BTreeMap::new(), Arc::new(Mutex::new(Vec::new())));
    let (mut reader, notes) = (scene.client.reader(TOPIC).open().await.unwrap(), seen.clone());
    let _reading = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(message) = reader.try_next().await.unwrap() {
            notes.lock().push((number(&message), SystemTime::now()));
        }
    }));
    for (round, crash) in (1..).zip(CRASHES) {
        // They fall due before the crash, during it and after it.
        let (numbers, now) = (round * PER_CRASH..(round + 1) * PER_CRASH, SystemTime::now());
        due.extend(numbers.clone().map(|n| (n, now + Duration::from_millis(rng.u64(..4000)))));
        let receipts = scene.send(numbers.clone().map(|n| numbered(n).deliver_at(due[&n]))).await;
        let cancelled = try_join_all(receipts.iter().step_by(10).map(|r| admin.cancel_timer(r)));
        for (n, cancelled) in numbers.step_by(10).zip(cancelled.await.unwrap()) {
            if cancelled {
                due.remove(&n);
            }
        }
        let fired = || seen.lock().iter().filter(|(n, _)| n / PER_CRASH == round).count();
        wait_until_async("some to fire", async || fired() > 100).await;
        scene.suffer(crash).await;
    }

    let pending = async || admin.timers(TOPIC).await.unwrap();
    wait_until_async("the rest to fire", async || pending().await.total() == Some(1)).await;
    assert_eq!(listed(pending().await).await, [1]);
    let stored: u64 = admin.topic(TOPIC).await.unwrap().queues.iter().map(|queue| queue.end).sum();
    wait_until_async("all to be read", async || seen.lock().len() as u64 >= stored).await;
    let seen = seen.lock();
    assert_eq!(sorted(seen.iter().map(|(n, _)| *n)), Vec::from_iter(due.keys().copied()));
    assert_eq!(seen.iter().find(|(n, at)| *at < due[n]), None, "it came early");
    scene.cluster.stop_and_compare(SET);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_confirmed_retry_keeps_its_delay_its_attempt_and_its_reason() {
    const COUNT: u32 = 20;
    const DELAY: Duration = Duration::from_secs(3);
    let scene = Scene::start().await;
    let mut consumer = scene.subscribe().await;
    scene.send([numbered(COUNT)].into_iter()).await;
    next(&mut consumer).await.retry_after(HOUR).await.unwrap();

    scene.send((0..COUNT).map(numbered)).await;
    let mut held = Vec::new();
    for _ in 0..COUNT {
        held.push(next(&mut consumer).await);
    }
    for (attempt, crash) in (2..).zip(CRASHES) {
        let (reason, failed_at) = (format!("{crash:?}"), Instant::now());
        let retries = held.drain(..).map(|delivery| delivery.because(&reason).retry_after(DELAY));
        try_join_all(retries.map(IntoFuture::into_future)).await.unwrap();
        // On a slow machine it could hold the retries at the crash, which would be a further attempt.
        consumer.close().await.unwrap();
        scene.suffer(crash).await;

        consumer = scene.subscribe().await;
        for _ in 0..COUNT {
            let retry = next(&mut consumer).await;
            // The broker counts in whole milliseconds.
            assert!(failed_at.elapsed() + Duration::from_millis(1) >= DELAY, "it came early");
            assert_eq!((retry.attempt(), retry.failure_reason()), (attempt, Some(&*reason)));
            held.push(retry);
        }
        assert_eq!(sorted(held.iter().map(|retry| number(retry))), Vec::from_iter(0..COUNT));
        let lag = scene.lag().await.unwrap();
        assert_eq!((lag.waiting, lag.in_flight, lag.retrying), (0, COUNT.into(), 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_dies_once_and_is_replayed_once() {
    const COUNT: u32 = 1500;
    let scene = Scene::start().await;
    let (admin, mut consumer) = (scene.client.admin(), scene.subscribe().await);
    scene.send((0..COUNT).map(numbered)).await;
    for crash in CRASHES {
        // The last rejections are still on their way at the crash.
        for _ in 0..COUNT / 3 {
            next(&mut consumer).await.reject("no such account");
        }
        scene.suffer(crash).await;
    }
    let all_dead = async || scene.unfinished().await == Some(0);
    tokio::select! {
        () = wait_until_async("all to be dead", all_dead) => {}
        () = async { loop { next(&mut consumer).await.reject("no such account"); } } => {}
    }
    consumer.close().await.unwrap();
    let letters = async || listed(admin.dead_letters(GROUP, &Letters::All).await.unwrap()).await;
    assert_eq!(letters().await, Vec::from_iter(0..COUNT));

    let replayed = admin.replay_dead_letters(GROUP, &Letters::All, None, drop).await.unwrap();
    scene.suffer(Crash::Master).await;
    assert_eq!((replayed, letters().await), (COUNT.into(), vec![]));
    assert_eq!(sorted(finish(scene.subscribe().await, COUNT).await), Vec::from_iter(0..COUNT));
    assert_eq!(scene.unfinished().await, Some(0));
    scene.cluster.stop_and_compare(SET);
}
