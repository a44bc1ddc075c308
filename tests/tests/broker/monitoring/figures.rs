use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use apogeemq_client::Message;
use apogeemq_protocol::wire::response;
use apogeemq_tests::{Cluster, Metrics, wait_for, wait_until, within_deadline};
use bytes::Bytes;

use super::wait_for_figures;
use crate::support::{Raw, TOPIC, connect, files, numbered, send, take};

const BILLING: &[(&str, &str)] = &[("group", "billing"), ("topic", TOPIC)];

#[tokio::test(flavor = "multi_thread")]
async fn the_manual_names_exactly_the_metrics_that_the_servers_describe() {
    let cluster = Cluster::builder().replicas(2).monitored().start();
    let client = connect(&cluster).await;
    send(&client, 0..10).await;
    take(&client, "billing", 1).await;

    let text: String = cluster.servers().map(|server| server.metrics().text().to_owned()).collect();
    let names = |prefix| -> BTreeSet<_> {
        text.lines().filter_map(|line| line.strip_prefix(prefix)?.split(' ').next()).collect()
    };
    assert_eq!(names("# TYPE "), names("# HELP "), "each metric needs a description");
    let manual = include_str!("../../../../docs/monitoring.md");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let listed: BTreeSet<_> = rows.filter(|name| name.starts_with("apogee_")).collect();
    let words = manual.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mentioned = words.filter(|word| word.starts_with("apogee_")).collect();
    for documented in [listed, mentioned] {
        let differing: Vec<_> = (&documented ^ &names("# TYPE ")).into_iter().collect();
        assert!(differing.is_empty(), "only in the manual, or only served: {differing:?}");
    }
    for line in text.lines().filter(|line| line.starts_with("# TYPE ")) {
        assert_eq!(line.ends_with(" counter"), line.contains("_total "), "{line}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_figures_are_true_after_some_traffic() {
    let flags = ["--flush", "SYNC_FLUSH", "--retention", "2h", "--disk-reserve", "1MiB"];
    let cluster = Cluster::builder().broker_flags(flags).monitored().start();
    let (client, broker, began) = (connect(&cluster).await, cluster.broker(0), Instant::now());
    send(&client, 0..30).await;
    let later = numbered(30).delay(Duration::from_secs(3600));
    client.producer(TOPIC).send(later).await.unwrap();
    let request = Raw::send_request(&cluster).await;
    let answer = Raw::open(&broker.address()).await.ask(&request, Bytes::from("no batch")).await;
    assert!(matches!(answer, response::Kind::Refusal(_)), "{answer:?}");

    let mut consumer = client.consumer("billing").topic(TOPIC).subscribe().await.unwrap();
    let mut held = Vec::new();
    for _ in 0..30 {
        held.push(within_deadline("a delivery", consumer.next()).await.unwrap().unwrap());
    }
    held.pop().unwrap().reject("poison").await.unwrap();
    for delivery in held.drain(..2) {
        delivery.retry_after(Duration::from_secs(3600)).await.unwrap();
    }
    for delivery in held.drain(..20) {
        delivery.ack().await.unwrap();
    }
    send_while_paused(&cluster, 5).await;

    let group = [
        ("apogee_group_waiting", 5),
        ("apogee_group_in_flight", 7),
        ("apogee_group_retrying", 2),
        ("apogee_group_dead", 1),
        ("apogee_group_expired", 0),
        ("apogee_group_consumers", 1),
    ];
    wait_for_figures(broker, BILLING, &group);
    let whole = [
        ("apogee_sends_total", 5),
        ("apogee_send_seconds_count", 5),
        ("apogee_sends_refused_total", 1),
        ("apogee_messages_stored_total", 30 + 1 + 3 + 5),
        ("apogee_messages_delivered_total", 30),
        ("apogee_retries_total", 2),
        ("apogee_dead_letters_total", 1),
        ("apogee_timers_pending", 3),
        ("apogee_master", 1),
        ("apogee_retention_seconds", 7200),
        ("apogee_effective_retention_seconds", 7200),
        ("apogee_disk_reserve_bytes", 1 << 20),
        ("apogee_damaged_reads_total", 0),
        ("apogee_subscriptions_omitted", 0),
    ];
    let metrics = wait_for_figures(broker, &[("set", "broker-a"), ("broker", "0")], &whole);
    assert_eq!(metrics.sum("apogee_sends_total", &[("status", "SEND_OK")]), Some(5.0));
    assert_eq!(metrics.sum("apogee_sends_refused_total", &[("cause", "INVALID")]), Some(1.0));
    let figure = |name| metrics.sum(name, &[]).unwrap();
    assert!((6_000.0..12_000.0).contains(&figure("apogee_delivered_bytes_total")));
    assert!(figure("apogee_stored_bytes_total") > figure("apogee_delivered_bytes_total"));
    assert!(figure("apogee_log_bytes") >= figure("apogee_stored_bytes_total"));
    assert!(figure("apogee_sync_seconds_count") >= 5.0 && figure("apogee_connections") >= 1.0);
    let age = wait_for("the waiting messages to age", || {
        broker.metrics().sum("apogee_group_oldest_waiting_seconds", BILLING).filter(|&s| s > 0.05)
    });
    assert!(age <= began.elapsed().as_secs_f64(), "{age}");
    let catalog = [("apogee_topics", 1), ("apogee_groups", 1), ("apogee_subscriptions", 1)];
    wait_for_figures(cluster.nameserver(0), &[], &catalog);
}

async fn send_while_paused(cluster: &Cluster, count: u32) {
    // A new client's route is as new as the pause, so the broker knows of that first.
    connect(cluster).await.admin().pause_group("billing").await.unwrap();
    send(&connect(cluster).await, 100..100 + count).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn series_are_capped_and_go_with_their_groups_and_topics() {
    let flags = ["--max-monitored-subscriptions", "2"];
    let cluster = Cluster::builder().broker_flags(flags).monitored().start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    send(&client, 0..1).await;
    for group in ["billing", "50%|off", "audit"] {
        take(&client, group, 1).await;
    }
    let shown = |metrics: Metrics| {
        ["billing", "50%|off", "audit"]
            .map(|group| metrics.sum("apogee_group_waiting", &[("group", group)]).is_some())
    };
    let omitting =
        |count| wait_for_figures(broker, &[], &[("apogee_subscriptions_omitted", count)]);
    assert_eq!(shown(omitting(1)), [true, true, false]);
    client.admin().delete_group("billing").await.unwrap();
    assert_eq!(shown(omitting(0)), [false, true, true]);
    client.admin().delete_topic(TOPIC).await.unwrap();
    wait_until("the topic's series to go", || !broker.metrics().text().contains(TOPIC));
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_expire_unread_are_counted() {
    let cluster = Cluster::builder().broker_flags(["--retention", "1s"]).monitored().start();
    let client = connect(&cluster).await;
    let consumer = client.consumer("billing").topic(TOPIC).subscribe().await.unwrap();
    consumer.close().await.unwrap();
    send(&client, 0..20).await;
    let gone = [
        ("apogee_group_expired", 20),
        ("apogee_group_waiting", 0),
        ("apogee_group_oldest_waiting_seconds", 0),
    ];
    wait_for_figures(cluster.broker(0), BILLING, &gone);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_nears_its_size_limit_shows_that_unread_messages_are_about_to_go() {
    let cluster = Cluster::builder().broker_flags(["--retention-size", "1MiB"]).monitored().start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    let consumer = client.consumer("billing").topic(TOPIC).subscribe().await.unwrap();
    consumer.close().await.unwrap();
    let fill = async |kib| {
        for _ in 0..kib / 16 {
            client.producer(TOPIC).send(Message::new(vec![0; 16 << 10])).await.unwrap();
        }
    };
    let share_of_lifetime = || {
        let metrics = broker.metrics();
        let lifetime = metrics.sum("apogee_effective_retention_seconds", &[])?;
        Some(metrics.sum("apogee_group_oldest_waiting_seconds", BILLING)? / lifetime)
    };
    fill(400).await;
    wait_until("room to show", || share_of_lifetime().is_some_and(|share| share < 0.5));
    fill(560).await;
    wait_until("the danger to show", || share_of_lifetime() > Some(0.8));
    assert_eq!(broker.metrics().sum("apogee_group_expired", BILLING), Some(0.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_with_no_peer_counts_the_damage_that_it_meets() {
    let cluster = Cluster::builder().monitored().start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    send(&client, 0..30).await;
    // A look-up reads the disk, where a consumer could be served from the cache.
    client.admin().find_by_key(TOPIC, "key-15", 1).await.unwrap();
    let segment = &files(&broker.data_dir().join("log"), "log")[0];
    std::fs::File::options().write(true).open(segment).unwrap().write_all_at(b"rot", 4000).unwrap();
    let _ = client.admin().find_by_key(TOPIC, "key-15", 1).await;
    let metrics = broker.metrics();
    assert!(metrics.sum("apogee_damaged_reads_total", &[]) >= Some(1.0));
    assert!(metrics.sum("apogee_requests_refused_total", &[("cause", "DAMAGED")]) >= Some(1.0));
    assert_eq!(metrics.sum("apogee_messages_read_total", &[]), Some(1.0));
}
