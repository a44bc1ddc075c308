//! Draining and removing a set under running clients.

use std::cell::Cell;
use std::collections::BTreeMap;

use apogeemq_client::admin::Drain;
use apogeemq_client::{CheckAnswer, Guarantee, Order, RefusalCode};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn no_send_without_a_key_fails_or_is_doubled_as_sets_are_drained_in_turn() {
    let (cluster, client) = start_sets(2).await;
    let (admin, folder) = (connect(&cluster).await.admin(), tempfile::tempdir().unwrap());
    let outbox = client.outbox(folder.path()).open().await.unwrap();
    let undecided = |_| async { Ok(CheckAnswer::Unknown) };
    let transactions = client.transactional_producer("p", TOPIC).build(undecided).await.unwrap();
    let once = client.producer(TOPIC).guarantee(Guarantee::ExactlyOnce).retries(0);
    let (rounds, is_over) = (Cell::new(0), Cell::new(false));
    let sending = async {
        while !is_over.get() {
            let (message, kept) = (|| Message::new("x"), outbox.producer(TOPIC));
            let enqueued = client.producer(TOPIC).retries(0).enqueue(message()).await;
            let (enqueued, once, kept, half) = tokio::join!(
                enqueued,
                once.send(message()),
                kept.send(message()),
                transactions.begin(message())
            );
            _ = (enqueued.unwrap(), once.unwrap());
            assert_eq!(kept.unwrap().status_name(), "SEND_OK");
            half.unwrap().commit().await.unwrap();
            rounds.set(rounds.get() + 1);
        }
    };
    let draining = async {
        let more_rounds = async || {
            let goal = rounds.get() + 3;
            wait_until_async("more sends", async || rounds.get() >= goal).await;
        };
        more_rounds().await;
        for set in ["broker-a", "broker-b"].repeat(3) {
            admin.drain_set(set, Drain::All).await.unwrap();
            more_rounds().await;
            admin.drain_set(set, Drain::Off).await.unwrap();
            more_rounds().await;
        }
        is_over.set(true);
    };
    tokio::join!(sending, draining);
    assert_eq!(stored_count(&client).await, 4 * rounds.get());
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_keys_of_a_removed_set_move_and_none_is_reordered() {
    let (cluster, client) = start_sets(3).await;
    let (admin, folder) = (client.admin(), tempfile::tempdir().unwrap());
    let outbox = client.outbox(folder.path()).open().await.unwrap();
    let place = |receipt: &Receipt| (receipt.broker().to_owned(), receipt.queue());
    let before: Vec<_> = send_numbers(&client, 0..60).await.iter().map(place).collect();
    let is_moving = |key: u32| before[key as usize].0 == "broker-b";
    let message = |round: u32, key: u32| {
        Message::new((100 * round + key).to_string()).order_key(key.to_string())
    };

    admin.drain_set("broker-b", Drain::All).await.unwrap();
    // The master has the drain once it has answered this.
    let held = admin.holdings("broker-b").await.unwrap().total();
    assert_eq!(held, (0..60).filter(|&key| is_moving(key)).count() as u64);
    let key = (0..60).find(|&key| is_moving(key)).unwrap();
    let error = client.producer(TOPIC).send(message(9, key)).await.unwrap_err();
    let code = error.cause().and_then(Error::refusal_code);
    assert_eq!((error.status_name(), code), ("NOT_STORED", Some(RefusalCode::Draining)));
    let producer = outbox.producer(TOPIC);
    for round in 1..3 {
        let accepted = try_join_all((0..60).map(|key| producer.send(message(round, key))));
        for (key, accepted) in (0..).zip(accepted.await.unwrap()) {
            assert_eq!(accepted.status_name(), if is_moving(key) { "KEPT" } else { "SEND_OK" });
        }
    }

    let consumer = client.consumer(GROUP).topic(TOPIC).ordered(Order::Key);
    let mut consumer = consumer.subscribe().await.unwrap();
    let mut seen = consume(&mut consumer, 180 - 2 * held as usize).await;
    wait_until_async("the removal", async || admin.remove_set("broker-b", false).await.is_ok())
        .await;
    cluster.broker(1).wait_for_exit();
    within_deadline("the outbox to drain", outbox.drained()).await.unwrap();
    let producer = client.producer(TOPIC);
    let after = try_join_all((0..60).map(|key| producer.send(message(3, key)))).await.unwrap();
    for (key, now) in (0..).zip(after.iter().map(place)) {
        assert_eq!(now != before[key as usize], is_moving(key), "key {key}");
    }

    seen.extend(consume(&mut consumer, 60 + 2 * held as usize).await);
    let mut rounds = BTreeMap::<u32, Vec<u32>>::new();
    seen.iter().map(number).for_each(|n| rounds.entry(n % 100).or_default().push(n / 100));
    assert!(rounds.values().all(|rounds| *rounds == [0, 1, 2, 3]), "{rounds:?}");
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_reader_commits_the_other_sets_once_one_has_been_removed() {
    let (cluster, client) = start_sets(2).await;
    let (admin, producer) = (client.admin(), client.producer(TOPIC));
    let keyed = |key: u32| producer.send(Message::new("x").order_key(key.to_string()));
    let receipts = try_join_all((0..40).map(keyed)).await.unwrap();
    assert!(receipts.iter().any(|receipt| receipt.broker() == "broker-b"));
    let mut reader = client.reader(TOPIC).group(GROUP).open().await.unwrap();
    take(&mut reader, 40).await;

    cluster.broker(1).kill();
    let is_removed = async || admin.remove_set("broker-b", true).await.is_ok();
    wait_until_async("the removal", is_removed).await;
    wait_until_async("the new route", async || {
        admin.topic(TOPIC).await.unwrap().unreachable.is_empty()
    })
    .await;
    within_deadline("the commit", reader.commit()).await.unwrap();
    assert_eq!(admin.lag(Some(GROUP), None).await.unwrap().total(), Some(0));
}
