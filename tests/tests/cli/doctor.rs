//! `apogee doctor`, with each finding from its real cause.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apogeemq_broker::{Broker, Config};
use apogeemq_client::{CheckAnswer, Client, Message, Order, blocking};
use apogeemq_node::{Clock, Env};
use apogeemq_protocol::Timestamp;
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_tests::{Cluster, Party, Port, wait_for, within_deadline};

use crate::{apogee, cluster_with, numbered_lines, rows, succeed};

/// Waits for a finding, given as its severity, check and subject, and returns its problem.
fn finding(cluster: &Cluster, wanted: &str) -> String {
    wait_for(wanted, || {
        let output = apogee(cluster, "doctor --stalled-after 1ms --timeout 2s --json").run();
        let report = output.json();
        let found = report["findings"].as_array().unwrap().iter().find(|it| {
            ["severity", "check", "subject"].map(|field| it[field].as_str().unwrap()).join(" ")
                == wanted
        })?;
        output.assert_exit(1);
        Some(found["problem"].as_str().unwrap().into())
    })
}

#[test]
fn lost_servers_are_found() {
    let cluster = Cluster::builder().nameservers(3).replicas(2);
    let cluster = cluster.master_flags(["--role", "SYNC_MASTER"]).start();
    wait_for("a healthy cluster", || {
        (apogee(&cluster, "doctor").run().stdout_text() == "Found nothing wrong\n").then_some(())
    });
    cluster.replica(0, 1).kill();
    assert!(finding(&cluster, "critical copies broker-a").contains("1 in sync of 2"));
    assert!(finding(&cluster, "warning copies broker-a/1").contains("down"));
    cluster.broker(0).kill();
    assert!(finding(&cluster, "critical master broker-a").contains("no master"));
    (0..2).for_each(|index| cluster.nameserver(index).kill());
    assert!(finding(&cluster, "critical quorum nameservers").contains("1 of 3"));
}

#[test]
fn an_advertised_address_that_leads_nowhere_is_found() {
    let (cluster, nowhere) = (Cluster::builder().build(), Port::reserve());
    cluster.broker(0).set_flag("--advertise", &nowhere.address());
    cluster.nameserver(0).start();
    cluster.broker(0).launch();
    assert!(finding(&cluster, "critical address broker-a/0").contains(&nowhere.address()));
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_groups_and_new_dead_letters_are_found() {
    let cluster = cluster_with("a\n");
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let mut consumer = client.consumer("g").topic("t").subscribe().await.unwrap();
    consumer.try_next().await.unwrap().unwrap().reject("bad").await.unwrap();
    consumer.close().await.unwrap();
    assert!(finding(&cluster, "warning dead-letters g").starts_with("1 new dead letter"));
    succeed(&cluster, "send t b");
    assert!(finding(&cluster, "warning stalled g").ends_with("no consumer is connected"));
    succeed(&cluster, "group pause g");
    assert!(finding(&cluster, "warning stalled g").ends_with("it is paused"));
}

#[tokio::test(flavor = "multi_thread")]
async fn retries_that_nobody_is_left_to_take_are_found() {
    let cluster = cluster_with("a\n");
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let mut consumer = client.consumer("g").topic("t").subscribe().await.unwrap();
    let delivery = consumer.try_next().await.unwrap().unwrap();
    delivery.retry_after(Duration::from_millis(500)).await.unwrap();
    consumer.close().await.unwrap();
    let problem = finding(&cluster, "warning stalled g");
    assert!(problem.starts_with("1 message of t waiting"), "{problem}");
    assert!(problem.ends_with("no consumer is connected"), "{problem}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_order_key_is_found() {
    let cluster = cluster_with("");
    succeed(&cluster, "send t a --order-key order-17");
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let consumer = client.consumer("g").topic("t").ordered(Order::Key);
    let mut consumer = consumer.subscribe().await.unwrap();
    let delivery = consumer.try_next().await.unwrap().unwrap();
    delivery.retry_after(Duration::from_secs(3600)).await.unwrap();
    let problem = finding(&cluster, "warning stalled g");
    assert_eq!(
        problem,
        "a message of t with the order key order-17 has failed 1 time and holds up others"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_consumer_is_found_and_named_even_if_it_has_taken_everything() {
    let cluster = cluster_with("a\nb\nc\n");
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let join = |name| client.consumer("g").topic("t").member(name).max_in_flight(2).subscribe();
    let mut hung = join("hung").await.unwrap();
    let (first, second) = (hung.try_next().await, hung.try_next().await);
    assert!(finding(&cluster, "warning stalled g").ends_with("hang or are too slow"));
    let mut other = join("other").await.unwrap();
    let third = other.try_next().await.unwrap().unwrap();
    first.unwrap().unwrap().ack().await.unwrap();
    assert!(finding(&cluster, "warning stalled g").starts_with("member hung holds a message of t"));

    let held = || succeed(&cluster, "lag --json").json()["groups"][0]["oldest_held"].take();
    let oldest = held();
    assert_eq!([&oldest["member"], &oldest["broker"]], ["hung", "broker-a"]);
    assert!(oldest["offset"] == 1 && oldest["age_ms"].is_u64(), "{oldest}");
    let lag = client.admin().lag(Some("g"), Some("t")).await.unwrap();
    let place = lag.subscriptions[0].oldest_held.as_ref().unwrap().place.unwrap();
    assert_eq!((place.queue, place.offset), (0, 1));
    let table = rows(&succeed(&cluster, "lag"));
    assert!(table.iter().any(|row| row.starts_with("hung g t broker-a 0 1 ")), "{table:?}");
    second.unwrap().unwrap().ack().await.unwrap();
    assert_eq!(held()["member"], "other");

    hung.close().await.unwrap();
    third.retry_after(Duration::ZERO).await.unwrap();
    let retry = other.try_next().await.unwrap().unwrap();
    assert!(held()["member"] == "other" && held()["queue"].is_null(), "{}", held());
    retry.ack().await.unwrap();
    assert!(held().is_null());
}

#[cfg(target_os = "linux")]
#[test]
fn a_broker_that_is_cut_off_is_found_and_so_is_from_whom() {
    let cluster = Cluster::builder().replicas(2).partitionable().start();
    succeed(&cluster, "consume t --group g --count 0");
    let (network, slave) = (cluster.network(), cluster.replica(0, 1));
    network.cut(slave, cluster.broker(0));
    let problem = finding(&cluster, "warning copies broker-a/1");
    assert!(problem.contains("sync") || problem.contains("master"), "{problem}");
    network.heal();
    cluster.wait_in_sync(0, &[0, 1]);

    network.cut(slave, cluster.nameserver(0));
    cluster.wait_for_set(0, "the slave to be missed", |set| !set.brokers[1].alive);
    assert!(finding(&cluster, "warning copies broker-a/1").contains("do not hear from it"));
    network.cut(cluster.broker(0), Party::Clients);
    assert!(finding(&cluster, "critical address broker-a/0").contains("fails from here"));
    assert!(finding(&cluster, "warning unchecked broker-a").contains("unknown"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_nameserver_that_is_cut_off_is_found_and_so_is_from_whom() {
    let cluster = Cluster::builder().nameservers(3).partitionable().start();
    let index = (cluster.wait_for_leader() + 1) % 3;
    let (nameserver, wanted) =
        (cluster.nameserver(index), format!("warning quorum nameserver/{}", index + 1));
    cluster.network().cut(nameserver, Party::Clients);
    assert!(finding(&cluster, &wanted).contains("does not answer"));
    cluster.network().heal();
    cluster.network().split_off([nameserver]);
    assert!(finding(&cluster, &wanted).contains("knows of no leader"));
}

#[test]
fn parked_transactions_are_found() {
    let flags = ["--transaction-check-after", "100ms", "--transaction-check-interval", "100ms"];
    let cluster = Cluster::builder().broker_flags(flags).start();
    let client = blocking::Client::connect(cluster.addresses()).unwrap();
    let producer = client.transactional_producer("g", "t", |_| Ok(CheckAnswer::Unknown)).unwrap();
    drop(producer.begin(Message::new("a")).unwrap());
    assert!(finding(&cluster, "warning transactions broker-a/0").contains("1 parked"));
}

#[test]
fn damage_that_a_read_has_met_is_found() {
    let cluster = Cluster::builder().broker_flags(["--segment-size", "16KiB"]).start();
    apogee(&cluster, "send t --key k").stdin(numbered_lines(200)).run().assert_success();
    let files = std::fs::read_dir(cluster.broker(0).data_dir().join("log")).unwrap();
    let first = files.map(|file| file.unwrap().path()).min().unwrap();
    let file = std::fs::File::options().write(true).open(&first).unwrap();
    file.write_all_at(b"rot", 2000).unwrap();
    apogee(&cluster, "message query t --key k --limit 1000").run().assert_exit(1);
    let name = first.file_name().unwrap().to_str().unwrap();
    assert!(finding(&cluster, "critical damage broker-a/0").contains(name));
}

#[derive(Debug)]
struct Fast;

impl Clock for Fast {
    fn now(&self) -> Timestamp {
        (SystemTime::now() + Duration::from_secs(3600)).into()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_clock_and_a_full_disk_are_found() {
    let (cluster, fs) = (Cluster::builder().sets(0).start(), SimulatedFileSystem::default());
    let (mut config, mut env) = (Config::new("/data"), Env::system());
    (config.listen, config.nameservers) = ("127.0.0.1:0".into(), vec![cluster.addresses()]);
    (config.name, config.segment_bytes) = ("odd".into(), 64 << 10);
    (env.fs, env.clock) = (Arc::new(fs.clone()), Arc::new(Fast));
    fs.set_capacity(1 << 20);
    let broker = Broker::start(config, env).await.unwrap();
    within_deadline("the broker", broker.ready()).await.unwrap();
    assert!(finding(&cluster, "warning clock odd/0").contains("ahead"));

    let producer = Client::connect(cluster.addresses()).await.unwrap().producer("t").retries(0);
    while producer.send(Message::new(vec![7; 20_000])).await.is_ok() {}
    let report = apogee(&cluster, "send-status --json").run().assert_exit(1).json();
    assert!(report["problems"].to_string().contains("DISK_FULL"), "{report}");
    let report = apogee(&cluster, "doctor --json").run().assert_exit(1).json();
    assert!(report.to_string().contains(r#""check":"disk""#), "{report}");
}
