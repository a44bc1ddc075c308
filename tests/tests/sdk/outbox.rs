//! Sends through an outbox, while the cluster comes and goes.

use std::collections::BTreeMap;
use std::time::SystemTime;

use apogeemq_client::outbox::{Accepted, Outbox, OutboxError};
use apogeemq_client::{Compression, SendError, blocking};
use futures_util::future::join_all;
use tempfile::{TempDir, tempdir};

use super::lossy::Lossy;
use super::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Its time-out is so long that a send which waited it out would fail the test.
async fn patient(cluster: &Cluster) -> Client {
    let builder = Client::builder(cluster.addresses()).timeout(2 * DEADLINE);
    builder.connect_in_background().await.unwrap()
}

async fn open(client: &Client) -> (TempDir, Outbox) {
    let folder = tempdir().unwrap();
    let outbox = client.outbox(folder.path()).open().await.unwrap();
    (folder, outbox)
}

fn bring_up(cluster: &Cluster) {
    cluster.nameserver(0).start();
    cluster.broker(0).start();
}

/// Every eighth has no key.
fn numbered(n: u32) -> Message {
    let message = Message::new(n.to_string());
    if n.is_multiple_of(8) { message } else { message.order_key(format!("key {}", n % 8)) }
}

/// Sends them all at once, and returns their statuses.
async fn send_all(outbox: &Outbox, numbers: impl Iterator<Item = u32>) -> BTreeSet<&'static str> {
    let producer = outbox.producer(TOPIC);
    let mut pending = Vec::new();
    for n in numbers {
        pending.push(producer.enqueue(numbered(n)).await);
    }
    let results = within_deadline("the results", join_all(pending)).await;
    results.into_iter().map(|result| result.unwrap().status_name()).collect()
}

async fn keep(outbox: &Outbox, message: Message) -> Accepted {
    let accepted = within_deadline("a result", outbox.producer(TOPIC).send(message)).await.unwrap();
    assert_eq!(accepted.status_name(), "KEPT");
    accepted
}

async fn drain(outbox: &Outbox) {
    within_deadline("the outbox to drain", outbox.drained()).await.unwrap();
}

async fn stored(cluster: &Cluster) -> Vec<StoredMessage> {
    let client = connect(cluster).await;
    let mut count = 0;
    // The nameserver may not have heard yet that a broker is back.
    wait_until_async("every set answers", async || {
        let topic = client.admin().topic(TOPIC).await.unwrap();
        count = topic.queues.iter().map(|queue| queue.end as usize).sum();
        topic.unreachable.is_empty()
    })
    .await;
    take(&mut client.reader(TOPIC).open().await.unwrap(), count).await
}

/// Checks that the topic has each of the numbers below `end` once, in order for each key.
async fn assert_delivered(cluster: &Cluster, end: u32) {
    let messages = stored(cluster).await;
    assert_numbers(&messages, 0..end);
    let mut last = BTreeMap::new();
    for message in messages.iter().filter(|message| message.order_key().is_some()) {
        assert!(last.insert(message.order_key(), number(message)) < Some(number(message)));
    }
}

#[tokio::test]
async fn with_the_cluster_up_it_sends_as_a_producer_does_and_keeps_nothing() {
    let (_cluster, client) = start_sets(2).await;
    let (_folder, outbox) = open(&client).await;
    for n in 1..8 {
        let plain = client.producer(TOPIC).send(numbered(n)).await.unwrap();
        let accepted = outbox.producer(TOPIC).send(numbered(n)).await.unwrap();
        let it = accepted.receipt().unwrap();
        assert_eq!(
            (it.broker(), it.queue(), it.offset(), it.attempts()),
            (plain.broker(), plain.queue(), plain.offset() + 1, 1)
        );
    }
    let delayed = outbox.producer(TOPIC).send(numbered(0).delay(HOUR)).await.unwrap();
    assert!(client.admin().cancel_timer(delayed.receipt().unwrap()).await.unwrap());

    let pending = outbox.producer(TOPIC).enqueue(numbered(0)).await;
    client.shutdown().await.unwrap();
    assert_eq!(pending.await.unwrap().status_name(), "SEND_OK");
    assert_eq!(outbox.backlog().bytes, 0);
    let late = outbox.producer(TOPIC).send(numbered(0)).await.unwrap_err();
    assert_eq!(late.status_name(), "NOT_STORED");
}

#[tokio::test]
async fn what_is_sent_before_there_is_a_cluster_outlives_a_restart_and_arrives_in_order() {
    let cluster = Cluster::builder().build();
    let client = patient(&cluster).await;
    let (folder, outbox) = open(&client).await;
    assert_eq!(send_all(&outbox, 0..6000).await, ["KEPT"].into());
    assert!(matches!(outbox.try_drain().await, Err(Error::CannotConnect { .. })));
    client.shutdown().await.unwrap();

    let outbox = patient(&cluster).await.outbox(folder.path()).open().await.unwrap();
    assert_eq!(outbox.backlog().waiting, 6000);
    keep(&outbox, numbered(6000)).await;
    bring_up(&cluster);
    send_all(&outbox, 6001..7000).await;
    drain(&outbox).await;
    assert_eq!(send_all(&outbox, 7000..7010).await, ["SEND_OK"].into());
    assert_delivered(&cluster, 7010).await;
    let files = std::fs::read_dir(folder.path()).unwrap();
    assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn kept_messages_stay_kept_until_they_get_send_ok() {
    let cluster = Cluster::builder().replicas(2).master_flags(["--role", "SYNC_MASTER"]).build();
    let (_folder, outbox) = open(&patient(&cluster).await).await;
    assert_eq!(send_all(&outbox, 0..3).await, ["KEPT"].into());
    bring_up(&cluster);
    let is_short =
        async || outbox.try_drain().await.unwrap_err().to_string().contains("SLAVE_NOT_AVAILABLE");
    wait_until_async("a shortfall", is_short).await;
    assert_eq!(outbox.backlog().waiting, 3);

    cluster.replica(0, 1).start();
    drain(&outbox).await;
    assert_delivered(&cluster, 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_keep_their_order_when_brokers_die_under_pipelined_sends() {
    let cluster = Cluster::builder().sets(2).start();
    let (_folder, outbox) = open(&patient(&cluster).await).await;
    assert_eq!(send_all(&outbox, 0..8).await, ["SEND_OK"].into());
    let mut pending = Vec::new();
    for n in 8..9000 {
        pending.push(outbox.producer(TOPIC).enqueue(numbered(n)).await);
        match n {
            2000 => cluster.broker(0).kill(),
            4000 => cluster.broker(1).kill(),
            6000 => {
                keep(&outbox, Message::new("9000")).await;
                (0..2).for_each(|set| cluster.broker(set).start());
            }
            _ => {}
        }
    }
    within_deadline("the results", try_join_all(pending)).await.unwrap();
    drain(&outbox).await;
    assert_delivered(&cluster, 9001).await;
}

#[tokio::test]
async fn only_the_keys_of_a_dead_set_are_kept() {
    let (cluster, client) = start_sets(2).await;
    let (_folder, outbox) = open(&client).await;
    let producer = outbox.producer(TOPIC);
    let mut homes = Vec::new();
    for n in 0..8 {
        let accepted = producer.send(numbered(n)).await.unwrap();
        homes.push(accepted.receipt().unwrap().broker().to_owned());
    }
    assert_eq!(BTreeSet::from_iter(&homes[1..]).len(), 2);
    take_down(&cluster, &client, 0).await;
    for (n, home) in (8..32).zip(homes.iter().cycle()) {
        let is_stuck = n % 8 != 0 && home == "broker-a";
        let status = producer.send(numbered(n)).await.unwrap().status_name();
        assert_eq!(status, if is_stuck { "KEPT" } else { "SEND_OK" }, "message {n}");
    }
    cluster.broker(0).start();
    drain(&outbox).await;
    assert_delivered(&cluster, 32).await;
}

#[tokio::test]
async fn a_batch_whose_answer_was_lost_is_kept_and_not_stored_again() {
    let (cluster, watcher) = start().await;
    let (lossy, client) = Lossy::connect(&cluster).await;
    let folder = tempdir().unwrap();
    let outbox = client.outbox(folder.path()).retries(0).open().await.unwrap();
    assert_eq!(send_all(&outbox, 0..1).await, ["SEND_OK"].into());

    let loss = lossy.lose_answers();
    let doubtful = outbox.producer(TOPIC).enqueue(numbered(1)).await;
    wait_until_async("it is stored", async || stored_count(&watcher).await == 2).await;
    let behind = outbox.producer(TOPIC).enqueue(numbered(9)).await;
    drop(loss);
    assert_eq!(doubtful.await.unwrap().status_name(), "KEPT");
    // More batches than a set remembers of one producer.
    for n in (2..100).filter(|&n| n != 9) {
        send_all(&outbox, n..n + 1).await;
    }
    behind.await.unwrap();
    drain(&outbox).await;
    assert_delivered(&cluster, 100).await;
}

#[tokio::test]
async fn a_batch_in_doubt_is_recognised_after_restarts_of_both_sides() {
    let (cluster, watcher) = start().await;
    let (lossy, client) = Lossy::connect(&cluster).await;
    let (folder, outbox) = open(&client).await;
    assert_eq!(send_all(&outbox, 0..1).await, ["SEND_OK"].into());
    let loss = lossy.lose_answers();
    let doubtful = outbox.producer(TOPIC).enqueue(numbered(1)).await;
    wait_until_async("it is stored", async || stored_count(&watcher).await == 2).await;
    cluster.broker(0).kill();
    drop(loss);
    assert_eq!(doubtful.await.unwrap().status_name(), "KEPT");
    assert_eq!(send_all(&outbox, 2..20).await, ["KEPT"].into());
    outbox.close().await.unwrap();

    cluster.broker(0).start();
    drain(&watcher.outbox(folder.path()).open().await.unwrap()).await;
    assert_delivered(&cluster, 20).await;
}

#[tokio::test]
async fn a_delivery_that_was_stored_but_not_marked_is_not_stored_again() {
    let cluster = Cluster::builder().build();
    let (folder, outbox) = open(&patient(&cluster).await).await;
    assert_eq!(send_all(&outbox, 0..50).await, ["KEPT"].into());
    outbox.close().await.unwrap();

    bring_up(&cluster);
    let (watcher, (lossy, client)) = (connect(&cluster).await, Lossy::connect(&cluster).await);
    client.producer(TOPIC).send(Message::new("50")).await.unwrap();
    let _loss = lossy.lose_answers();
    let outbox = client.outbox(folder.path()).open().await.unwrap();
    wait_until_async("they are stored", async || stored_count(&watcher).await > 1).await;
    outbox.close().await.unwrap();

    drain(&watcher.outbox(folder.path()).open().await.unwrap()).await;
    assert_delivered(&cluster, 51).await;
}

#[tokio::test]
async fn a_delay_counts_from_the_first_send() {
    let cluster = Cluster::builder().build();
    let builder = Client::builder(cluster.addresses()).wall_clock(|| SystemTime::now() - 2 * HOUR);
    let (folder, outbox) = open(&builder.connect_in_background().await.unwrap()).await;
    keep(&outbox, Message::new("9").delay(3 * HOUR)).await;
    keep(&outbox, Message::new("0").delay(HOUR)).await;
    keep(&outbox, Message::new("1").delay_level(17)).await;
    outbox.close().await.unwrap();

    bring_up(&cluster);
    let client = connect(&cluster).await;
    drain(&client.outbox(folder.path()).open().await.unwrap()).await;
    let fired = consume(&mut subscribe(&client).await, 2).await;
    assert_numbers(&fired, 0..2);
    assert_eq!(stored_count(&client).await, 2);
}

#[tokio::test]
async fn a_full_outbox_refuses_and_has_room_again_once_drained() {
    let cluster = Cluster::builder().build();
    let folder = tempdir().unwrap();
    let outbox =
        patient(&cluster).await.outbox(folder.path()).max_bytes(2000).open().await.unwrap();
    let mut kept = 0;
    let error = loop {
        match outbox.producer(TOPIC).send(numbered(kept)).await {
            Ok(_) => kept += 1,
            Err(error) => break error,
        }
    };
    let SendError::NotStored {
        cause: Error::Outbox(OutboxError::Full { limit: 2000, .. }), ..
    } = error
    else {
        panic!("{error}");
    };
    assert!(kept > 10 && outbox.backlog().bytes <= 2000);
    bring_up(&cluster);
    drain(&outbox).await;
    cluster.broker(0).kill();
    keep(&outbox, numbered(kept)).await;
    cluster.broker(0).start();
    drain(&outbox).await;
    assert_delivered(&cluster, kept + 1).await;
}

#[tokio::test]
async fn what_no_retry_could_store_is_not_kept() {
    let cluster = Cluster::builder().broker_flags(["--max-body-size", "1KB"]).build();
    let client = patient(&cluster).await;
    let (_folder, outbox) = open(&client).await;
    let refusal = async |topic: &str, message: Message| {
        let error = outbox.producer(topic).send(message).await.unwrap_err();
        assert_eq!((error.status_name(), outbox.backlog().bytes), ("NOT_STORED", 0));
        error.cause().unwrap().clone()
    };
    assert!(matches!(refusal(TOPIC, Message::new(vec![0; 5 << 20])).await, Error::TooLarge(_)));
    assert!(matches!(refusal("../up", numbered(0)).await, Error::InvalidName(_)));
    assert!(matches!(refusal(TOPIC, numbered(0).key("")).await, Error::InvalidArgument(_)));
    assert!(refusal(TOPIC, numbered(0).delay(9000 * HOUR)).await.to_string().contains("limit"));

    bring_up(&cluster);
    send(&client, "0").await;
    let _consumer = subscribe(&client).await;
    assert!(matches!(refusal(TOPIC, Message::new(vec![0; 2000])).await, Error::TooLarge(_)));
    assert!(refusal(DEAD, numbered(0)).await.refusal_code().is_some());
    cluster.broker(0).kill();
    assert!(matches!(refusal(TOPIC, Message::new(vec![0; 2000])).await, Error::TooLarge(_)));
}

#[tokio::test]
async fn kept_messages_that_are_refused_are_set_aside_and_hold_up_nothing() {
    let flags = ["--max-body-size", "1KB", "--auto-create-topics", "false"];
    let cluster = Cluster::builder().broker_flags(flags).build();
    let client = patient(&cluster).await;
    let (folder, outbox) = open(&client).await;
    let large =
        Message::new(vec![b'x'; 2000]).order_key("key 1").tag("t").key("k").property("p", "v");
    let large = large.priority(7).ttl(std::time::Duration::from_secs(90)).persistent(false);
    let producer = outbox.producer(TOPIC).compression(Compression::Zstd);
    let large_id = producer.send(large.clone()).await.unwrap().message_id();
    assert_eq!(send_all(&outbox, 0..10).await, ["KEPT"].into());

    let mut events = client.events();
    bring_up(&cluster);
    drain(&outbox).await;
    let is_it =
        |event| matches!(event, Event::SetAside { message_id, .. } if message_id == large_id);
    within_deadline("the event", async { while !is_it(events.next().await.unwrap()) {} }).await;
    outbox.close().await.unwrap();

    let outbox = client.outbox(folder.path()).open().await.unwrap();
    let aside = outbox.set_aside(100).await.unwrap();
    assert_eq!((aside.len(), &aside[0].message, aside[0].may_be_stored), (11, &large, false));
    assert!(aside[0].cause.contains(TOPIC), "{aside:?}");

    client.admin().create_topic(TOPIC, 4, &[]).await.unwrap();
    assert_eq!(outbox.retry(&aside).await.unwrap(), 11);
    drain(&outbox).await;
    assert_delivered(&cluster, 10).await;
    let left = outbox.set_aside(100).await.unwrap();
    assert!(left.len() == 1 && left[0].cause.contains("2000"), "{left:?}");
    assert_eq!(outbox.discard(&aside).await.unwrap(), 1);
    assert_eq!(outbox.backlog().bytes, 0);
}

#[tokio::test]
async fn a_forbidden_batch_and_one_in_doubt_for_a_deleted_topic_are_set_aside() {
    let (cluster, watcher) = start().await;
    let _consumer = subscribe(&watcher).await;
    let (lossy, client) = Lossy::connect(&cluster).await;
    let (folder, outbox) = open(&client).await;
    assert_eq!(send_all(&outbox, 0..1).await, ["SEND_OK"].into());
    let loss = lossy.lose_answers();
    let doubtful = outbox.producer(TOPIC).enqueue(numbered(1)).await;
    wait_until_async("it is stored", async || stored_count(&watcher).await == 2).await;
    cluster.broker(0).kill();
    drop(loss);
    assert_eq!(doubtful.await.unwrap().status_name(), "KEPT");
    keep(&outbox, Message::new("0").order_key("key 1")).await;
    for n in 0..3 {
        assert_eq!(outbox.producer(DEAD).send(numbered(n)).await.unwrap().status_name(), "KEPT");
    }
    outbox.close().await.unwrap();

    cluster.broker(0).start();
    watcher.admin().delete_topic(TOPIC).await.unwrap();
    let outbox = connect(&cluster).await.outbox(folder.path()).open().await.unwrap();
    drain(&outbox).await;
    let aside = outbox.set_aside(100).await.unwrap();
    let seen: Vec<_> = aside.iter().map(|it| (it.topic.as_str(), it.may_be_stored)).collect();
    assert_eq!(seen, [(TOPIC, true), (DEAD, false), (DEAD, false), (DEAD, false)]);
    assert_delivered(&cluster, 1).await;
}

#[tokio::test]
async fn a_silent_broker_costs_one_time_out() {
    let cluster = Cluster::start();
    let client = impatient_client(&cluster).await;
    let (_folder, outbox) = open(&client).await;
    cluster.broker(0).pause();
    // Were each to wait for the time-out, they would take longer than the deadline.
    within_deadline("sends in an outage", async {
        for n in 0..60 {
            keep(&outbox, numbered(n)).await;
        }
    })
    .await;
    cluster.broker(0).resume();
    drain(&outbox).await;
    let mut messages = stored(&cluster).await;
    messages.retain(|message| text(message) != "first");
    assert_numbers(&messages, 0..60);
}

#[tokio::test]
async fn a_disk_that_fails_stops_the_outbox_and_says_so() {
    let cluster = Cluster::builder().build();
    let client = patient(&cluster).await;
    let ((folder, outbox), mut events) = (open(&client).await, client.events());
    keep(&outbox, numbered(1)).await;
    let file = folder.path().join(format!("{:020}.spool", 1));
    let mut bytes = std::fs::read(&file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(file, bytes).unwrap();

    bring_up(&cluster);
    let drained = within_deadline("the failure", outbox.drained()).await;
    assert!(matches!(drained, Err(Error::Outbox(OutboxError::Damaged { .. }))), "{drained:?}");
    while !matches!(events.next().await.unwrap(), Event::OutboxFailed { .. }) {}
    let error = outbox.producer(TOPIC).send(numbered(9)).await.unwrap_err();
    assert!(error.to_string().contains("is damaged"), "{error}");
}

#[test]
fn until_a_nameserver_has_answered_the_assumed_limit_holds() {
    let (cluster, folder) = (Cluster::builder().build(), tempdir().unwrap());
    let client =
        blocking::Client::connect_in_background(Client::builder(cluster.addresses())).unwrap();
    let outbox = client.outbox(folder.path(), |it| it.assume_max_body_bytes(100)).unwrap();
    assert_eq!(outbox.send(TOPIC, Message::new(vec![0; 100])).unwrap().status_name(), "KEPT");
    let error = outbox.send(TOPIC, Message::new(vec![0; 101])).unwrap_err();
    assert!(error.to_string().contains("101"), "{error}");
}

#[test]
fn a_blocking_client_has_an_outbox_too() {
    let (cluster, folder) = (Cluster::builder().build(), tempdir().unwrap());
    let client =
        blocking::Client::connect_in_background(Client::builder(cluster.addresses())).unwrap();
    let outbox = client.outbox(folder.path(), |outbox| outbox).unwrap();
    assert_eq!(outbox.send(TOPIC, numbered(1)).unwrap().status_name(), "KEPT");
    assert!(!outbox.drained_within(Duration::from_millis(1)).unwrap());
    bring_up(&cluster);
    assert!(outbox.drained_within(DEADLINE).unwrap());
    assert_eq!(outbox.send(TOPIC, numbered(9)).unwrap().receipt().unwrap().offset(), 1);
}
