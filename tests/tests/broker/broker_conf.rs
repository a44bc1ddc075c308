//! Brokers that are started from RocketMQ's files. The translation's details have unit tests.

use std::net::TcpListener;
use std::path::Path;

use apogeemq_protocol::wire::{FlushMode, RefusalCode, ReplicationMode, response};
use apogeemq_tests::{Cluster, Port, Program, Server};
use tempfile::TempDir;

use crate::support::{Raw, TOPIC, batch_of, connect, files, send, take};

fn write_conf(dir: &Path, name: &str, contents: impl AsRef<[u8]>) -> String {
    std::fs::write(dir.join(name), contents).unwrap();
    dir.join(name).to_str().unwrap().into()
}

/// RocketMQ's two-master two-slave samples have these keys, and no addresses.
async fn two_masters_and_two_slaves_outlive_a_master(role: &str, mode: ReplicationMode) {
    let (cluster, dir) = (Cluster::builder().sets(0).start(), TempDir::new().unwrap());
    let places = [("a", 0, role), ("a", 1, "SLAVE"), ("b", 0, role), ("b", 1, "SLAVE")];
    let brokers = places.map(|(set, id, role)| {
        let conf = format!(
            "brokerName=broker-{set}\nbrokerId={id}\nbrokerRole={role}\nflushDiskType=ASYNC_FLUSH\n\
             brokerClusterName=DefaultCluster\nfileReservedTime=48\ndeleteWhen=04\n"
        );
        let conf = write_conf(dir.path(), &format!("{set}{id}.properties"), conf);
        let (port, vip) = Port::reserve_with_vip();
        (Server::broker(port, ["-c", &conf, "-n", &cluster.addresses()]), vip)
    });
    brokers.iter().for_each(|(broker, _)| broker.launch());
    brokers.iter().for_each(|(broker, _)| broker.wait_ready());
    for set in 0..2 {
        let view = cluster.wait_for_set(set, "two in sync", |view| {
            view.brokers.iter().filter(|broker| broker.in_sync).count() == 2
        });
        let settings = view.settings.unwrap();
        assert_eq!((settings.replication(), settings.flush()), (mode, FlushMode::Async));
    }
    assert_eq!(brokers[0].0.log().matches("no meaning here: deleteWhen\n").count(), 1);

    let client = connect(&cluster).await;
    send(&client, 0..200).await;
    // What a consumer has seen is committed, under ASYNC_MASTER too.
    take(&client, "before", 200).await;
    brokers[0].0.kill();
    cluster.wait_for_set(0, "the slave as master", |view| view.master == Some(1));
    let mut numbers = take(&client, "after", 200).await;
    numbers.sort_unstable();
    assert_eq!(numbers, (0..200).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_synchronous_samples_form_replicated_sets() {
    two_masters_and_two_slaves_outlive_a_master("SYNC_MASTER", ReplicationMode::Sync).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_asynchronous_samples_form_replicated_sets() {
    two_masters_and_two_slaves_outlive_a_master("ASYNC_MASTER", ReplicationMode::Async).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_from_windows_runs_a_broker_that_serves_its_vip_port_too() {
    let (cluster, dir) = (Cluster::builder().sets(0).start(), TempDir::new().unwrap());
    let (port, vip) = Port::reserve_with_vip();
    let keys = format!(
        "brokerName = broker-a \r\nbindAddress = 127.0.0.1\r\nlistenPort = {}\r\n\
         storePathRootDir = store\r\nflushDiskType = SYNC_FLUSH\r\nobjectStoreSecretKey = hunter22\r\n",
        port.number()
    );
    let conf = write_conf(
        dir.path(),
        "broker.conf",
        [b"# \xC5\xE4\xD6\xC3\r\n", keys.as_bytes()].concat(),
    );
    let program = Program::broker().args(["-c", &conf, "--log-level", "trace"]).current_dir(&dir);
    let broker = program.env("NAMESRV_ADDR", cluster.addresses()).spawn();
    broker.wait_for_stderr("ready to serve");

    let request = Raw::send_request(&cluster).await;
    for address in [vip.address(), port.address()] {
        let batch = batch_of(&Default::default(), b"7");
        let answer = Raw::open(&address).await.ask(&request, batch).await;
        assert!(!matches!(answer, response::Kind::Refusal(_)), "{answer:?}");
    }
    assert_eq!(take(&connect(&cluster).await, "billing", 2).await, [7, 7]);
    assert!(!files(&dir.path().join("store/log"), "log").is_empty());
    let log = broker.stderr();
    assert!(log.contains("SYNC_FLUSH: every") && !log.contains("hunter22"), "{log}");
}

#[test]
fn a_vip_port_that_is_taken_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let number = taken.local_addr().unwrap().port().to_string();
    let cluster = Cluster::builder().broker_flags(["--vip-port", &number]).build();
    cluster.broker(0).program().run().assert_exit(1).assert_stderr("`--vip-port off`");
}

#[tokio::test(flavor = "multi_thread")]
async fn acl_enable_needs_the_clusters_secret_and_then_keeps_strangers_out() {
    let dir = TempDir::new().unwrap();
    let secret = write_conf(dir.path(), "secret", "sixteen characters or more");
    let cluster = Cluster::builder().nameserver_flags(["--cluster-secret-file", &secret]).build();
    let (broker, vip) = (cluster.broker(0), Port::reserve());
    broker.set_flag("--vip-port", &vip.number().to_string());
    broker.set_flag("-c", &write_conf(dir.path(), "broker.conf", "\naclEnable=true"));
    let refused = broker.program().run();
    refused.assert_exit(2).assert_stderr("broker.conf, line 2: `aclEnable` cannot be honoured");

    write_conf(dir.path(), "broker.conf", format!("aclEnable=true\ncluster_secret_file={secret}"));
    cluster.nameserver(0).start();
    broker.start();
    let login = ["--user", "cluster", "--secret-file", &secret];
    cluster.apogee(["send", TOPIC, "paid"]).args(login).run().assert_success();
    for address in [broker.address(), vip.address()] {
        assert_eq!(Raw::open(&address).await.farewell().await.code(), RefusalCode::Unauthenticated);
    }
}

#[test]
fn rocketmqs_own_store_is_left_alone() {
    let (cluster, dir) = (Cluster::builder().sets(0).start(), TempDir::new().unwrap());
    let (store, port) = (dir.path().join("store"), Port::reserve());
    std::fs::create_dir_all(store.join("commitlog")).unwrap();
    let segment = write_conf(&store, "commitlog/00000000000000000000", "messages");
    write_conf(dir.path(), "broker.conf", "brokerName=broker-a\nstorePathRootDir=store");
    let program = || {
        let flags = ["-c", "broker.conf", "--vip-port", "off", "--listen", &port.address()];
        Program::broker().args(flags).args(["-n", &cluster.addresses()]).current_dir(&dir)
    };
    let refused = program().run();
    refused.assert_exit(2).assert_stderr("holds a RocketMQ store");
    refused.assert_stderr("`storePathRootDir` (broker.conf, line 2)");
    assert_eq!(store.read_dir().unwrap().count(), 1);

    // An empty folder that was only prepared for RocketMQ will do.
    std::fs::remove_file(segment).unwrap();
    program().spawn().wait_for_stderr("ready to serve");
}
