//! The check-back, parking and rechecking.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use apogeemq_client::admin::OrderKeys;
use tokio::sync::Semaphore;

use super::*;

#[tokio::test]
async fn rounds_with_no_producer_do_not_count() {
    let cluster = eager(3).start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::Unknown).await;
    let patient = producer.clone().check_after(HOUR).begin(numbered(0)).await.unwrap().id();
    let soon = producer.clone().check_after(Duration::from_secs(1));
    let id = soon.begin(numbered(1)).await.unwrap().id();
    producer.shutdown().await.unwrap();
    let checks = info(&client, &id).await.checks;

    // Another group's transaction, begun later, goes through all its rounds meanwhile.
    let other = client.transactional_producer("other", TOPIC);
    let other = other.build(async |_| Ok(CheckAnswer::Unknown)).await.unwrap();
    let other = other.check_after(Duration::from_secs(1));
    let clock = other.begin(numbered(2)).await.unwrap().id();
    wait_for_state(&client, &clock, TransactionState::Parked).await;
    assert_eq!(info(&client, &id).await.checks, checks);

    let _successor = answering(&client, CheckAnswer::Commit).await;
    wait_for_state(&client, &id, TransactionState::Committed).await;
    assert_eq!(info(&client, &patient).await.checks, 0);
    assert_eq!(stored_numbers(&client).await, [1]);
}

#[tokio::test]
async fn a_check_names_its_transaction() {
    let cluster = eager(3).start();
    let (client, (tell, mut told)) = (connect(&cluster).await, tokio::sync::mpsc::channel(1));
    let checker = move |check: apogeemq_client::Check| {
        _ = tell.try_send(check.transaction_id().clone());
        async { Ok(CheckAnswer::Commit) }
    };
    let producer = client.transactional_producer(GROUP, TOPIC).build(checker).await.unwrap();
    let producer = producer.check_after(Duration::from_secs(1));
    let id = producer.begin(numbered(0)).await.unwrap().id();
    wait_for_state(&client, &id, TransactionState::Committed).await;
    assert_eq!(told.recv().await, Some(id));
}

#[tokio::test]
async fn an_error_a_panic_and_a_time_out_count_as_unknown_until_it_is_parked() {
    let cluster = eager(4).start();
    let (client, calls) = (connect(&cluster).await, Arc::new(AtomicU32::new(0)));
    let (admin, counter) = (client.admin(), calls.clone());
    let checker = move |_| {
        let call = counter.fetch_add(1, SeqCst);
        async move {
            match call {
                0 => Err("the database is down".into()),
                1 => panic!("on purpose"),
                2 => std::future::pending().await,
                3 => Ok(CheckAnswer::Unknown),
                _ => Ok(CheckAnswer::Commit),
            }
        }
    };
    let builder = client.transactional_producer(GROUP, TOPIC).concurrent_checks(1);
    let producer = builder.check_timeout(Duration::from_millis(50)).build(checker).await.unwrap();
    let producer = producer.check_after(Duration::from_secs(1));
    let id = producer.begin(numbered(0)).await.unwrap().id();
    wait_for_totals(&client, 0, 1).await;
    wait_until_async("four calls", async || calls.load(SeqCst) == 4).await;
    assert_eq!(info(&client, &id).await.checks, 4);

    assert!(admin.recheck(&id).await.unwrap());
    wait_for_state(&client, &id, TransactionState::Committed).await;
    assert!(!admin.recheck(&id).await.unwrap());
    assert_eq!(stored_numbers(&client).await, [0]);
}

#[tokio::test]
async fn the_checker_is_not_called_for_a_transaction_that_is_still_running_in_its_client() {
    let cluster = eager(3).start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::RollBack).await;
    let _sibling = answering(&client, CheckAnswer::RollBack).await;
    let slow = producer.begin(numbered(0)).await.unwrap();
    wait_for_state(&client, &slow.id(), TransactionState::Parked).await;
    slow.commit().await.unwrap();
    assert_eq!(stored_numbers(&client).await, [0]);
}

#[tokio::test]
async fn checks_of_all_sets_together_keep_to_the_bound() {
    let cluster = tireless().sets(2).start();
    let client = connect(&cluster).await;
    let first = answering(&client, CheckAnswer::Unknown).await;
    let first = first.queue_selector(|message, queues| message.body().len() % 2 * (queues - 1));
    for n in 0..60 {
        let id = first.begin(numbered(n)).await.unwrap().id();
        assert_eq!(id.broker(), if n < 10 { "broker-b" } else { "broker-a" });
    }
    first.shutdown().await.unwrap();
    let (room, most) = (Arc::new(Semaphore::new(100)), Arc::new(AtomicU32::new(0)));
    let noted = most.clone();
    let checker = move |_| {
        let (room, most) = (room.clone(), noted.clone());
        async move {
            let _inside = room.acquire().await?;
            most.fetch_max(100 - room.available_permits() as u32, SeqCst);
            tokio::time::sleep(Duration::from_millis(10)).await;
            Ok(CheckAnswer::Commit)
        }
    };
    let builder = client.transactional_producer(GROUP, TOPIC).concurrent_checks(3);
    let _producer = builder.build(checker).await.unwrap();
    wait_for_totals(&client, 0, 0).await;
    assert!(most.load(SeqCst) <= 3, "{most:?}");
    assert_eq!(stored_numbers(&client).await, Vec::from_iter(0..60));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_that_never_sends_is_asked_after_growth_a_restart_and_a_new_topic() {
    let cluster = tireless().sets(2).start();
    let (client, idle) = (connect(&cluster).await, connect(&cluster).await);
    let admin = client.admin();
    admin.create_topic(TOPIC, 1, &["broker-a"]).await.unwrap();
    let _idle = answering(&idle, CheckAnswer::Commit).await;
    let is_asked_on = async |set: &str| {
        wait_until_async("a half on that set", async || {
            abandon(&client, 0..1).await[0].broker() == set
        })
        .await;
        wait_for_totals(&client, 0, 0).await;
    };
    is_asked_on("broker-a").await;
    admin.grow_topic(TOPIC, 1, &["broker-b"], OrderKeys::Stay).await.unwrap();
    is_asked_on("broker-b").await;
    cluster.broker(1).restart();
    is_asked_on("broker-b").await;

    admin.delete_topic(TOPIC).await.unwrap();
    admin.create_topic(TOPIC, 1, &["broker-a"]).await.unwrap();
    let id = &abandon(&connect(&cluster).await, 0..1).await[0];
    wait_for_state(&client, id, TransactionState::Committed).await;
}

#[tokio::test]
async fn more_than_a_page_is_listed_by_group_and_rechecked() {
    let cluster = eager(1).start();
    let client = connect(&cluster).await;
    let (admin, unsure) = (client.admin(), answering(&client, CheckAnswer::Unknown).await);
    let other = client.transactional_producer("other", "refunds");
    let other = other.build(async |_| Ok(CheckAnswer::Unknown)).await.unwrap();
    drop(other.begin(numbered(0)).await.unwrap());
    abandon(&client, 0..1200).await;
    wait_for_totals(&client, 0, 1201).await;
    unsure.shutdown().await.unwrap();

    let ours = Undecided::all().producer_group(GROUP).parked();
    let (mut listing, mut listed) = (admin.transactions(&ours).await.unwrap(), Vec::new());
    while let Some(transaction) = listing.try_next().await.unwrap() {
        listed.push(number(&transaction.message.unwrap()));
    }
    listed.sort_unstable();
    assert_eq!((listing.parked(), listed), (Some(1200), Vec::from_iter(0..1200)));

    let _sure = answering(&client, CheckAnswer::Commit).await;
    assert_eq!(admin.recheck_all(&ours).await.unwrap(), 1200);
    wait_for_totals(&client, 0, 1).await;
    assert_eq!(stored_numbers(&client).await, Vec::from_iter(0..1200));
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_the_open_and_the_parked_and_give_the_oldest_age() {
    let cluster = eager(2).monitored().start();
    let client = connect(&cluster).await;
    let figure = |name: &str| {
        cluster.broker(0).metrics().sum(&format!("apogee_transaction{name}"), &[]).unwrap()
    };
    let ids = abandon(&client, 0..3).await;
    client.admin().decide(&ids[0], Decision::Commit).await.unwrap();
    let is_seen = || figure("s_open") == 2.0 && figure("_oldest_seconds") > 0.5;
    wait_until_async("two open ones", async || is_seen()).await;

    let _producer = answering(&client, CheckAnswer::Unknown).await;
    wait_until_async("two parked ones", async || figure("s_parked") == 2.0).await;
    assert_eq!(["s_open", "_oldest_seconds", "s_committed_total"].map(figure), [0.0, 0.0, 1.0]);
    assert!(figure("_checks_total") >= 4.0);
}
