//! `apogee doctor`, with each finding from its real cause.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apogeemq_broker::{Broker, Config};
use apogeemq_client::{CheckAnswer, Client, Message, blocking};
use apogeemq_node::{Clock, Env};
use apogeemq_protocol::Timestamp;
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_tests::{Cluster, Port, wait_for, within_deadline};

use crate::{apogee, cluster_with, numbered_lines, succeed};

/// Waits for a finding, given as its severity, check and subject, and returns its problem.
fn finding(cluster: &Cluster, wanted: &str) -> String {
    wait_for(wanted, || {
        let output = apogee(cluster, "doctor --stalled-after 1ms --json").run();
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
