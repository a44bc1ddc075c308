//! Pending timers, waiting retries and dead letters, once retention has removed their segments.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use apogeemq_client::admin::{Letters, Listing, Timers};
use apogeemq_client::{Client, Order};
use apogeemq_tests::{Cluster, ClusterBuilder, Server, wait_for, wait_until, within_deadline};

use crate::support::{TOPIC, connect, files, lag, numbered, send, take};

const DEAD: Range<u32> = 0..3;
const RETRIED: Range<u32> = 3..6;
const SOON: Range<u32> = 6..10;
/// More than a segment of them.
const LATE: Range<u32> = 100..220;
/// Longer than it takes to fill the log, which would expire whatever had fired meanwhile.
const DELAY: Duration = Duration::from_secs(10);

fn small() -> ClusterBuilder {
    Cluster::builder().broker_flags(["--retention-size", "64KiB"])
}

fn number_of(body: &[u8]) -> u32 {
    str::from_utf8(body).unwrap().parse().unwrap()
}

fn first_segment(broker: &Server) -> PathBuf {
    broker.data_dir().join("log/00000000000000000000.log")
}

fn compacted(broker: &Server) -> Vec<PathBuf> {
    files(&broker.data_dir().join("log"), "kept")
}

/// Sends several times what retention keeps, to another topic.
async fn fill(client: &Client) {
    let producer = client.producer("filler");
    for _ in 0..10 {
        producer.send_batch((0..60).map(numbered)).await.unwrap();
    }
}

/// Leaves each kind of live message for the group `g`, with all their segments expired.
async fn pin_and_expire(client: &Client, brokers: &[&Server], delay: Duration) {
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let mut consumer = client.consumer("g").topic(TOPIC).subscribe().await.unwrap();
    send(client, DEAD.start..RETRIED.end).await;
    for _ in DEAD.chain(RETRIED) {
        let delivery = within_deadline("a delivery", consumer.next()).await.unwrap().unwrap();
        let is_dead = DEAD.contains(&number_of(delivery.body()));
        if is_dead { delivery.reject("no") } else { delivery.retry_after(delay) }.await.unwrap();
    }
    consumer.close().await.unwrap();
    let producer = client.producer(TOPIC);
    producer.send_batch(SOON.map(|number| numbered(number).delay(delay))).await.unwrap();
    fill(client).await;
    for number in LATE {
        producer.send(numbered(number).delay(Duration::from_secs(3600))).await.unwrap();
    }
    fill(client).await;
    for broker in brokers {
        // What is pinned and what retention keeps, but none of the first filling.
        wait_until("retention and compaction", || {
            !first_segment(broker).exists() && log_bytes(broker) < 140 << 10
        });
    }
}

fn log_bytes(broker: &Server) -> u64 {
    let paths = files(&broker.data_dir().join("log"), "log").into_iter().chain(compacted(broker));
    paths.filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

async fn numbers_in(mut listing: Listing) -> Vec<u32> {
    let mut numbers = Vec::new();
    while let Some(message) = listing.try_next().await.unwrap() {
        numbers.push(number_of(message.body()));
    }
    numbers.sort_unstable();
    numbers
}

async fn assert_listed(client: &Client, timers: impl Iterator<Item = u32>) {
    let admin = client.admin();
    assert_eq!(numbers_in(admin.timers(TOPIC).await.unwrap()).await, Vec::from_iter(timers));
    let dead = admin.dead_letters("g", &Letters::All).await.unwrap();
    assert_eq!(numbers_in(dead).await, Vec::from_iter(DEAD));
}

/// Waits for what is due, and checks that it comes once and that the rest is still there.
async fn assert_survivors(client: &Client) {
    let mut delivered = take(client, "g", RETRIED.len() + SOON.len()).await;
    delivered.sort_unstable();
    assert_eq!(delivered, Vec::from_iter(RETRIED.chain(SOON)));
    assert_listed(client, LATE).await;
    assert_eq!(lag(client, "g").await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn they_survive_a_kill_and_their_space_comes_back_when_they_are_gone() {
    let cluster = small().start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    pin_and_expire(&client, &[broker], DELAY).await;
    broker.kill();
    std::fs::remove_dir_all(broker.data_dir().join("index")).unwrap();
    broker.start();
    assert_survivors(&client).await;

    let admin = client.admin();
    assert_eq!(admin.cancel_timers(TOPIC, &Timers::All).await.unwrap(), LATE.len() as u64);
    assert_eq!(admin.purge_dead_letters("g", &Letters::All).await.unwrap(), DEAD.len() as u64);
    wait_until("the space", || compacted(broker).is_empty() && log_bytes(broker) <= 80 << 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slave_that_joins_later_has_them_and_fires_them_once_it_is_promoted() {
    let cluster = small().replicas(2).build();
    let (master, slave) = (cluster.broker(0), cluster.replica(0, 1));
    [cluster.nameserver(0), master].iter().for_each(|server| server.start());
    let client = connect(&cluster).await;
    pin_and_expire(&client, &[master], DELAY).await;

    slave.start();
    master.kill();
    assert!(slave.log().contains("starting from its snapshot"));
    assert_eq!(cluster.wait_for_new_master(0, 0), 1);
    assert_survivors(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slave_stays_out_of_sync_until_it_has_them_even_across_a_restart() {
    let cluster = small().replicas(2).build();
    let (master, slave) = (cluster.broker(0), cluster.replica(0, 1));
    [cluster.nameserver(0), master].iter().for_each(|server| server.start());
    let client = connect(&cluster).await;
    pin_and_expire(&client, &[master], Duration::from_secs(3600)).await;
    master.kill();
    let (lost, aside) = (compacted(master), master.data_dir().join("aside"));
    std::fs::create_dir(&aside).unwrap();
    let aside = |path: &PathBuf| aside.join(path.file_name().unwrap());
    lost.iter().for_each(|path| std::fs::rename(path, aside(path)).unwrap());
    master.start();
    master.wait_for_log("a file of pinned messages is missing");
    let mut timers = client.admin().timers(TOPIC).await.unwrap();
    let refusal = timers.try_next().await.unwrap_err().to_string();
    assert!(refusal.contains(".kept"), "{refusal}");

    for _ in 0..2 {
        slave.launch();
        slave.wait_for_log("cannot fetch pinned messages");
        assert!(!cluster.view(0).unwrap().brokers[1].in_sync);
        slave.kill();
    }
    master.kill();
    lost.iter().for_each(|path| std::fs::rename(aside(path), path).unwrap());
    master.start();
    slave.start();
    master.kill();
    cluster.wait_for_new_master(0, 0);
    assert_listed(&client, SOON.chain(LATE)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_and_a_missing_kept_file_are_fetched_from_a_peer() {
    let cluster = small().replicas(2).start();
    let (client, master, slave) =
        (connect(&cluster).await, cluster.broker(0), cluster.replica(0, 1));
    pin_and_expire(&client, &[master, slave], Duration::from_secs(3600)).await;

    // A compaction may remove the file first, and then another is tried.
    let rotten = wait_for("a file to damage", || {
        let path = compacted(master).into_iter().next()?;
        // It has an index once it is complete.
        let index = path.with_extension("kept-index");
        master.data_dir().join("index").join(index.file_name()?).metadata().ok()?;
        let file = std::fs::File::options().write(true).open(&path).ok()?;
        // Its last message is a timer, which listing reads.
        file.write_all_at(b"rot", file.metadata().ok()?.len().checked_sub(3)?).ok().map(|()| path)
    });
    assert_listed(&client, SOON.chain(LATE)).await;
    wait_until("the damaged file to be replaced", || !rotten.exists());

    slave.kill();
    cluster.wait_in_sync(0, &[0]);
    compacted(slave).iter().for_each(|path| std::fs::remove_file(path).unwrap());
    slave.launch();
    slave.wait_for_log("fetched pinned messages from a peer");
    cluster.wait_in_sync(0, &[0, 1]);
    master.kill();
    cluster.wait_for_new_master(0, 0);
    assert_listed(&client, SOON.chain(LATE)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_is_retried_in_place_outlives_retention_and_a_kill() {
    let cluster = small().start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let ordered = client.consumer("ordered").topic(TOPIC).ordered(Order::Key);
    let broadcast = client.consumer("broadcast").topic(TOPIC).broadcast().member("m");
    client.producer(TOPIC).send(numbered(0).order_key("k")).await.unwrap();
    for (group, name) in [(&ordered, "ordered"), (&broadcast, "broadcast")] {
        let mut consumer = group.clone().subscribe().await.unwrap();
        let delivery = within_deadline("a delivery", consumer.next()).await.unwrap().unwrap();
        client.admin().pause_group(name).await.unwrap();
        delivery.retry_after(Duration::from_secs(1)).await.unwrap();
        consumer.close().await.unwrap();
    }
    fill(&client).await;
    wait_until("retention and compaction", || !first_segment(broker).exists());
    broker.kill();
    broker.start();

    client.producer(TOPIC).send(numbered(1).order_key("k")).await.unwrap();
    for (group, name) in [(ordered, "ordered"), (broadcast, "broadcast")] {
        client.admin().resume_group(name).await.unwrap();
        let (mut consumer, mut seen) = (group.subscribe().await.unwrap(), Vec::new());
        for _ in 0..2 {
            let delivery = within_deadline("a delivery", consumer.next()).await.unwrap().unwrap();
            seen.push((number_of(delivery.body()), delivery.attempt()));
            delivery.ack().await.unwrap();
        }
        if name == "broadcast" {
            seen.sort_unstable();
        }
        assert_eq!(seen, [(0, 2), (1, 1)], "{name}");
    }
}
