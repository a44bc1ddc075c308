//! Groups that keep the order of each queue or key.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_client::admin::GroupOptions;
use apogeemq_client::{Listener, Order, RefusalCode, Verdict};
use parking_lot::Mutex;

use super::*;

fn ordered(order: Order) -> GroupOptions {
    GroupOptions::new().order(order).retry_delays([Duration::from_millis(20)])
}

/// Sends each number as a body, with its remainder by `keys` as the order key.
async fn send_keyed(client: &Client, numbers: impl Iterator<Item = u32>, keys: u32) {
    let producer = client.producer(TOPIC);
    let message = |n: u32| Message::new(n.to_string()).order_key((n % keys).to_string());
    let mut sends = Vec::new();
    for n in numbers {
        sends.push(producer.enqueue(message(n)).await);
    }
    try_join_all(sends).await.unwrap();
}

/// What the members have finished, in that order, and the lines that they are working in.
#[derive(Default)]
struct Ledger {
    finished: Vec<u32>,
    busy: BTreeSet<String>,
    faults: Vec<String>,
    last: BTreeMap<String, u64>,
    tokens: BTreeMap<(String, u32), u64>,
}

impl Ledger {
    fn begin(&mut self, line: &str, message: &StoredMessage) {
        let token = message.fencing_token().unwrap_or_default();
        let older = self.tokens.insert((message.broker().into(), message.queue()), token);
        let is_alone = self.busy.insert(line.into());
        let is_next = self.last.get(line).is_none_or(|&last| last < message.offset());
        if !is_alone || !is_next || token < older.unwrap_or(1) {
            self.faults
                .push(format!("{message:?}: {is_alone}, {is_next}, {token} after {older:?}"));
        }
    }
}

/// A member that fails the messages which `fails` picks.
async fn member(
    client: &Client,
    order: Order,
    ledger: &Arc<Mutex<Ledger>>,
    fails: fn(&StoredMessage) -> bool,
) -> Listener {
    let ledger = ledger.clone();
    let builder = client.consumer(GROUP).topic(TOPIC).max_in_flight(50);
    let listener = builder.listen(8, move |message| {
        let ledger = ledger.clone();
        async move {
            let line = match order {
                Order::Key => message.order_key().unwrap().into(),
                _ => format!("{} {}", message.broker(), message.queue()),
            };
            ledger.lock().begin(&line, &message);
            tokio::time::sleep(Duration::from_millis(1)).await;
            let mut ledger = ledger.lock();
            ledger.busy.remove(&line);
            if fails(&message) {
                return Err("the bank is busy".into());
            }
            ledger.finished.push(number(&message));
            ledger.last.insert(line, message.offset());
            Ok(Verdict::Success)
        }
    });
    listener.await.unwrap()
}

async fn until_finished(ledger: &Mutex<Ledger>, count: usize) {
    wait_until_async("messages are finished", async || ledger.lock().finished.len() >= count).await;
}

#[track_caller]
fn assert_finished(ledger: &Mutex<Ledger>, expected: impl Iterator<Item = u32>) {
    let mut ledger = ledger.lock();
    assert_eq!(ledger.faults, [""; 0]);
    ledger.finished.sort();
    assert_eq!(ledger.finished, Vec::from_iter(expected));
}

#[tokio::test]
async fn the_order_holds_and_nothing_repeats_while_members_fail_join_and_leave() {
    for order in [Order::Queue, Order::Key] {
        let (_cluster, client) = start_sets(2).await;
        create_group(&client, ordered(order)).await;
        let (ledger, mut members) = (Arc::default(), Vec::new());
        let fails =
            |message: &StoredMessage| number(message).is_multiple_of(53) && message.attempt() < 3;
        for round in 0..6 {
            send_keyed(&client, round * 300..(round + 1) * 300, 23).await;
            members.push(member(&client, order, &ledger, fails).await);
            until_finished(&ledger, round as usize * 300 + 100).await;
            if round >= 2 {
                members.remove(0).shutdown().await.unwrap();
            }
        }
        wait_until_async("all are acked", async || lag(&client).await == Some(0)).await;
        assert_finished(&ledger, 0..1800);
    }
}

#[tokio::test]
async fn a_failing_key_holds_up_only_itself_until_a_retry_limit_lets_it_go_on() {
    let (_cluster, client) = start().await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    create_group(&client, ordered(Order::Key)).await;
    send_keyed(&client, 0..300, 3).await;
    let ledger = Arc::default();
    let _member = member(&client, Order::Key, &ledger, |message| number(message) == 3).await;
    until_finished(&ledger, 201).await;
    wait_until_async("the key shows as stuck, past the limit of other groups", async || {
        let lag = client.admin().lag(Some(GROUP), None).await.unwrap();
        lag.subscriptions[0].stuck.iter().any(|stuck| {
            let shown = (stuck.order_key.as_deref(), stuck.offset, &*stuck.reason);
            shown == (Some("0"), 3, "the bank is busy") && stuck.attempts > 17
        })
    })
    .await;
    assert_finished(&ledger, (0..300).filter(|n| *n == 0 || n % 3 != 0));

    client.admin().update_group(GROUP, &GroupOptions::new().max_retries(2)).await.unwrap();
    wait_until_async("all are settled", async || lag(&client).await == Some(0)).await;
    assert_finished(&ledger, (0..300).filter(|&n| n != 3));
    let [letter] = dead_letters(&client).await;
    assert_eq!((number(&letter), letter.failure_reason()), (3, Some("the bank is busy")));
}

#[tokio::test]
async fn a_failure_in_a_batch_brings_back_what_follows_it_and_a_rejection_does_not_stop_the_queue()
{
    let (_cluster, client) = start().await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let messages = (0..4).map(|n| Message::new(n.to_string()));
    client.producer(TOPIC).send_batch(messages).await.unwrap();
    let builder = client.consumer(GROUP).topic(TOPIC);
    let mut consumer = builder.clone().ordered(Order::Queue).subscribe().await.unwrap();
    let batch = within_deadline("a batch", consumer.next_batch(4, Duration::ZERO)).await;
    let [a, b, c, d] = batch.unwrap().unwrap().try_into().unwrap();
    drop((d.ack(), c.ack(), a.ack()));
    b.retry_after(Duration::ZERO).await.unwrap();

    let again = next(&mut consumer).await.unwrap();
    assert_eq!((number(&again), again.attempt()), (1, 2));
    again.reject("bad").await.unwrap();
    let rest = consume(&mut consumer, 2).await;
    assert_eq!(Vec::from_iter(rest.iter().map(|m| (number(m), m.attempt()))), [(2, 1), (3, 1)]);

    let error = builder.ordered(Order::Key).subscribe().await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::Conflict));
}

#[tokio::test]
async fn the_order_holds_across_a_change_of_master() {
    let cluster = replicated(2);
    let client = connect(&cluster).await;
    create_group(&client, ordered(Order::Key)).await;
    cluster.wait_in_sync(0, &[0, 1]);
    send_keyed(&client, 0..600, 5).await;
    let mut consumer = subscribe(&client).await;
    let mut messages = consume(&mut consumer, 200).await;
    cluster.broker(0).kill();

    let mut distinct: BTreeSet<_> = messages.iter().map(number).collect();
    while distinct.len() < 600 {
        messages.extend(consume(&mut consumer, 1).await);
        distinct.extend(messages.last().map(number));
    }
    // A key may step back to repeat what was not confirmed, but never skips.
    let mut expected = [0, 1, 2, 3, 4];
    for n in messages.iter().map(number) {
        assert!(n <= std::mem::replace(&mut expected[n as usize % 5], n + 5), "{n} came early");
    }
}
