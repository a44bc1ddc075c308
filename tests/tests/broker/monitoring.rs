//! `/metrics`, `/healthz`, `/readyz` and JSON logs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use apogeemq_broker::{Broker, Config};
use apogeemq_node::{Env, Monitor};
use apogeemq_protocol::wire::response;
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_tests::{
    Cluster, Metrics, Port, Program, Server, http_get, wait_for, wait_until, within_deadline,
};
use bytes::Bytes;
use serde_json::Value;

use crate::disk::Stall;
use crate::support::{Raw, TOPIC, connect, numbered, send, take};

const BILLING: &[(&str, &str)] = &[("group", "billing"), ("topic", TOPIC)];

/// Waits for one scrape in which every figure is as given, and returns it.
#[track_caller]
fn wait_for_figures(server: &Server, labels: &[(&str, &str)], figures: &[(&str, u32)]) -> Metrics {
    wait_for(&format!("{figures:?} for {labels:?}"), || {
        let metrics = server.metrics();
        let is_so = |&(name, value): &(&str, u32)| metrics.sum(name, labels) == Some(value.into());
        figures.iter().all(is_so).then_some(metrics)
    })
}

#[track_caller]
fn wait_unready(server: &Server, reason: &str) {
    wait_until(reason, || matches!(server.get("/readyz"), (503, text) if text.contains(reason)));
    assert_eq!(server.get("/healthz").0, 200);
}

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
    let manual = include_str!("../../../docs/monitoring.md");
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

#[test]
fn readiness_follows_a_slave_that_leaves_and_rejoins() {
    let shape = Cluster::builder().replicas(2).master_flags(["--role", "SYNC_MASTER"]);
    let cluster = shape.partitionable().monitored().start();
    let (master, slave) = (cluster.replica(0, 0), cluster.replica(0, 1));
    let (nameserver, of_slave) = (cluster.nameserver(0), &[("slave", "1")]);
    cluster.apogee(["send", TOPIC, "first"]).run().assert_success();
    cluster.servers().for_each(|server| assert_eq!(server.get("/readyz"), (200, "ready\n".into())));

    cluster.network().cut(master, slave);
    wait_unready(slave, "not in sync with its master, broker 0");
    wait_for_figures(master, &[], &[("apogee_in_sync_replicas", 1), ("apogee_min_in_sync", 2)]);
    wait_for_figures(nameserver, &[], &[("apogee_set_copies_short", 1)]);
    cluster.apogee(["send", TOPIC, "second"]).run().assert_exit(1);
    let metrics = master.metrics();
    assert!(metrics.sum("apogee_sends_total", &[("status", "SLAVE_NOT_AVAILABLE")]) >= Some(1.0));
    assert!(metrics.sum("apogee_slave_lag_records", of_slave) >= Some(1.0));
    assert!(metrics.sum("apogee_slave_lag_seconds", of_slave) > Some(0.0));
    assert_eq!(master.get("/readyz").0, 200);

    cluster.network().heal();
    wait_until("the slave to be ready", || slave.get("/readyz").0 == 200);
    let level = [("apogee_slave_in_sync", 1), ("apogee_slave_lag_records", 0)];
    wait_for_figures(master, of_slave, &level);
    let copy = [("apogee_master", 0), ("apogee_messages_stored_total", 2)];
    assert_eq!(wait_for_figures(slave, &[], &copy).sum("apogee_timers_pending", &[]), None);

    // Nobody can tell it that it has been removed.
    cluster.network().isolate(slave);
    wait_unready(slave, "not connected to its master");
    wait_for_figures(master, &[], &[("apogee_in_sync_replicas", 1)]);
    cluster.network().heal();
    wait_for_figures(master, &[], &[("apogee_in_sync_replicas", 2)]);
    wait_until("the slave to be ready", || slave.get("/readyz").0 == 200);

    cluster.network().isolate(master);
    wait_unready(master, "can neither reach an in-sync slave");
    wait_for_figures(slave, &[], &[("apogee_master", 1), ("apogee_timers_pending", 0)]);
    slave.kill();
    wait_for_figures(nameserver, &[], &[("apogee_set_has_master", 0)]);
}

#[test]
fn health_does_not_depend_on_the_nameservers() {
    let cluster = Cluster::builder().monitored().build();
    let (broker, nameserver) = (cluster.broker(0), cluster.nameserver(0));
    broker.launch();
    wait_unready(broker, "no nameserver has given it its role");
    assert_eq!(broker.metrics().sum("apogee_epoch", &[]), None);
    nameserver.start();
    broker.wait_ready();
    nameserver.kill();
    broker.wait_for_log("waiting for");
    assert_eq!((broker.get("/healthz").0, broker.get("/readyz").0), (200, 200));
    assert!(broker.terminate().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn health_and_metrics_answer_while_recovery_waits_for_the_disk() {
    let (port, fs, mut env) = (Port::reserve(), SimulatedFileSystem::default(), Env::system());
    let (cluster, address) = (Cluster::builder().sets(0).start(), port.address());
    let mut config = Config::new("/data");
    (config.listen, config.nameservers) = ("127.0.0.1:0".into(), vec![cluster.addresses()]);
    env.fs = Arc::new(fs.clone());
    env.monitor = Monitor::listen(&env, &address).await.unwrap();
    let stall = Stall::begin(&fs);
    let starting = tokio::spawn(Broker::start(config, env));
    wait_until("recovery", || http_get(&address, "/readyz").1.contains("recovering its log"));
    assert_eq!(http_get(&address, "/healthz").0, 200);
    assert_eq!(Metrics::scrape(&address).sum("apogee_build_info", &[]), Some(1.0));
    assert!(!starting.is_finished());

    drop(stall);
    let broker = starting.await.unwrap().unwrap();
    within_deadline("the broker", broker.ready()).await.unwrap();
    assert_eq!(http_get(&address, "/readyz").0, 200);
    broker.shutdown().await.unwrap();
    assert_eq!(http_get(&address, "/readyz").0, 503);
}

#[test]
fn dev_shows_each_of_its_servers() {
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let flags = ["--listen", "127.0.0.1:0", "--sets", "2", "--replicas", "2", "--http"];
    let _dev =
        Program::apogee().arg("dev").args(flags).arg(port.address()).current_dir(&folder).spawn();
    wait_until("readiness", || http_get(&port.address(), "/readyz").0 == 200);
    let metrics = Metrics::scrape(&port.address());
    assert_eq!(metrics.sum("apogee_ready", &[]), Some(5.0));
    assert_eq!(metrics.sum("apogee_master", &[("set", "broker-b")]), Some(1.0));
    let types: Vec<_> = metrics.text().lines().filter(|line| line.starts_with("# TYPE")).collect();
    assert_eq!(types.len(), types.iter().collect::<BTreeSet<_>>().len(), "{types:?}");
}

#[test]
fn a_taken_port_stops_the_start() {
    let (cluster, folder) = (Cluster::builder().build(), tempfile::tempdir().unwrap());
    let holder = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    let dev = Program::apogee().args(["dev", "--listen", "127.0.0.1:0"]).current_dir(&folder);
    for program in cluster.servers().map(Server::program).chain([dev]) {
        let output = program.args(["--http", &taken]).run();
        output.assert_exit(1).assert_stderr(&taken).assert_stderr("another address with --http");
    }
}

#[test]
fn every_line_of_a_json_log_is_an_object() {
    let json = ["--log-format", "json", "--log-level", "debug"];
    let cluster = Cluster::builder().nameserver_flags(json).broker_flags(json).start();
    cluster.apogee(["send", TOPIC, "first"]).run().assert_success();
    let events = |log: String| -> Vec<Value> {
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    };
    let second = cluster.broker(0).program().env("APOGEE_FLUSHH\n", "1").spawn();
    assert_eq!(second.wait().code(), Some(1));
    assert_eq!(events(second.stderr()).last().unwrap()["level"], "ERROR");

    assert!(cluster.broker(0).terminate().success() && cluster.nameserver(0).terminate().success());
    let is_ready =
        |event: &Value| event["message"] == "ready to serve" && event["set"] == "broker-a";
    assert!(events(cluster.broker(0).log()).iter().any(is_ready));
    assert!(events(cluster.nameserver(0).log()).iter().any(|event| event["topic"] == TOPIC));
}
