//! Lost answers, shortfalls, crashes and retention.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use apogeemq_client::{SendError, TransactionError};
use apogeemq_tests::wait_until;
use futures_util::future::try_join_all;

use super::*;
use crate::lossy::Lossy;

#[tokio::test(flavor = "multi_thread")]
async fn a_half_and_a_commit_whose_answers_are_lost_are_repeated_on_the_same_set() {
    let cluster = Cluster::builder().sets(2).start();
    let (observer, (lossy, client)) = (connect(&cluster).await, Lossy::connect(&cluster).await);
    let producer = answering(&client, CheckAnswer::Unknown).await;
    for n in 0..2 {
        producer.begin(numbered(n)).await.unwrap().commit().await.unwrap();
    }
    let loss = lossy.lose_answers();
    let (begun, ()) = tokio::join!(producer.begin(numbered(2)), async {
        wait_for_totals(&observer, 1, 0).await;
        drop(loss);
    });
    let transaction = begun.unwrap();
    let found = observer.admin().find_transaction(TOPIC, &transaction.message_id()).await.unwrap();
    assert_eq!(Vec::from_iter(found.transactions.into_iter().map(|it| it.id)), [transaction.id()]);

    let loss = lossy.lose_answers();
    let (committed, ()) = tokio::join!(transaction.commit(), async {
        wait_for_totals(&observer, 0, 0).await;
        drop(loss);
    });
    committed.unwrap();
    assert_eq!(stored_numbers(&observer).await, [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_shortfall_nothing_runs_and_the_half_is_rolled_back() {
    let cluster = Cluster::builder().replicas(2).master_flags(["--role", "SYNC_MASTER"]).start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::Commit).await.check_after(HOUR);
    cluster.replica(0, 1).kill();
    cluster.wait_in_sync(0, &[0]);
    let result = producer.run(numbered(0), async |_| Err("it ran")).await;
    let Err(TransactionError::NotBegun(error @ SendError::Shortfall { .. })) = result else {
        panic!("{result:?}");
    };
    cluster.replica(0, 1).start();
    wait_until_async("the rollback", async || {
        let found = client.admin().find_transaction(TOPIC, &error.message_id()).await.unwrap();
        found.transactions.first().is_some_and(|it| it.state == TransactionState::RolledBack)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_gets_no_answer_is_unknown_and_left_to_the_check() {
    let cluster = tireless().start();
    let client = Client::builder(cluster.addresses()).timeout(Duration::from_secs(3));
    let client = client.connect().await.unwrap();
    let producer = answering(&client, CheckAnswer::Commit).await;
    let transaction = producer.begin(numbered(0)).await.unwrap();
    cluster.broker(0).kill();
    let error = transaction.commit().await.unwrap_err();
    assert!(
        matches!(&error, DecideError::Unknown { cause, .. } if cause.is_transient()),
        "{error}"
    );
    cluster.broker(0).start();
    wait_for_state(&client, error.id(), TransactionState::Committed).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_half_that_a_failover_loses_is_reported_and_its_successor_is_not_hit() {
    let cluster = Cluster::builder().replicas(2).partitionable().start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::Unknown).await.queue_selector(|_, _| 0);
    producer.begin(numbered(0)).await.unwrap().commit().await.unwrap();
    cluster.network().cut(cluster.replica(0, 0), cluster.replica(0, 1));
    let lost = producer.begin(numbered(1)).await.unwrap();
    cluster.replica(0, 0).kill();
    cluster.wait_for_new_master(0, 0);
    let successor = producer.begin(numbered(2)).await.unwrap();
    let shown = info(&client, &lost.id()).await;
    assert_eq!((shown.state, shown.id), (TransactionState::Lost, lost.id()));
    assert!(matches!(lost.commit().await, Err(DecideError::Lost { .. })));
    successor.rollback().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn under_load_every_decision_is_confirmed_across_a_kill_and_a_switch() {
    let cluster = replicated(tireless());
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::RollBack).await;
    let shared = Arc::new((AtomicU32::new(0), AtomicBool::new(false)));
    let work = |_| {
        let (producer, shared) = (producer.clone(), shared.clone());
        tokio::spawn(async move {
            let mut committed = Vec::new();
            while !shared.1.load(SeqCst) {
                let n = shared.0.fetch_add(1, SeqCst);
                // A set that is short of copies for a moment begins nothing.
                let Ok(transaction) = producer.begin(numbered(n)).await else { continue };
                if n % 4 == 0 {
                    transaction.rollback().await.unwrap();
                } else {
                    transaction.commit().await.unwrap();
                    committed.push(n);
                }
            }
            committed
        })
    };
    let workers: Vec<_> = (0..32).map(work).collect();
    let progress = || {
        let goal = shared.0.load(SeqCst) + 500;
        wait_until("progress", || shared.0.load(SeqCst) > goal);
    };
    progress();
    fail_over(&cluster);
    progress();
    cluster.apogee(["broker", "switch", "broker-a"]).run().assert_success();
    progress();
    shared.1.store(true, SeqCst);
    let mut committed = try_join_all(workers).await.unwrap().concat();
    committed.sort_unstable();
    wait_for_totals(&client, 0, 0).await;
    assert_eq!(stored_numbers(&client).await, committed);
}

#[tokio::test(flavor = "multi_thread")]
async fn open_ones_outlive_their_segment_a_failover_and_a_restart() {
    let cluster = replicated(tireless().broker_flags(["--retention-size", "64KiB"]));
    let client = connect(&cluster).await;
    let (admin, ids) = (client.admin(), abandon(&client, 0..20).await);
    admin.decide(&ids[0], Decision::RollBack).await.unwrap();
    let filler = client.producer("filler");
    for _ in 0..20 {
        filler.send_batch((0..60).map(|_| Message::new(vec![0; 200]))).await.unwrap();
    }
    for broker in cluster.replicas(0) {
        let first = broker.data_dir().join("log/00000000000000000000.log");
        wait_until("retention", || !first.exists());
    }
    fail_over(&cluster);
    cluster.servers().for_each(|server| server.pause());
    cluster.servers().for_each(|server| server.kill());
    cluster.servers().for_each(|server| server.launch());
    cluster.wait_in_sync(0, &[0, 1, 2]);

    wait_for_totals(&client, 19, 0).await;
    let message_id = info(&client, &ids[1]).await.message.unwrap().id();
    assert_eq!(admin.find_transaction(TOPIC, &message_id).await.unwrap().transactions.len(), 1);
    let late = admin.decide(&ids[0], Decision::Commit).await;
    assert!(matches!(late, Err(DecideError::Forgotten { .. })), "{late:?}");
    admin.decide(&ids[1], Decision::Commit).await.unwrap();
    let _producer = answering(&client, CheckAnswer::Commit).await;
    wait_for_totals(&client, 0, 0).await;
    assert_eq!(stored_numbers(&client).await, Vec::from_iter(1..20));
}
