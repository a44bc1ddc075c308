use std::collections::BTreeSet;
use std::sync::Arc;

use apogeemq_broker::{Broker, Config};
use apogeemq_node::{Env, Monitor};
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_tests::{
    Cluster, Metrics, Port, Program, Server, http_get, wait_until, within_deadline,
};
use serde_json::Value;

use super::wait_for_figures;
use crate::disk::Stall;
use crate::support::{TOPIC, connect, send};

#[track_caller]
fn wait_unready(server: &Server, reason: &str) {
    wait_until(reason, || matches!(server.get("/readyz"), (503, text) if text.contains(reason)));
    assert_eq!(server.get("/healthz").0, 200);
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
fn a_slave_that_could_not_follow_a_new_master_is_not_ready() {
    let cluster = Cluster::builder().replicas(2).partitionable().monitored().start();
    let (master, slave) = (cluster.replica(0, 0), cluster.replica(0, 1));
    cluster.network().cut(slave, cluster.nameserver(0));
    wait_unready(slave, "reaches no nameserver that has a quorum");
    assert_eq!(master.get("/readyz").0, 200);
    cluster.network().heal();
    wait_until("the slave to be ready", || slave.get("/readyz").0 == 200);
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
async fn health_and_metrics_answer_while_the_disk_hangs_in_recovery_and_after() {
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

    let stall = Stall::begin(&fs);
    send(&connect(&cluster).await, 0..1).await;
    let waited = || Metrics::scrape(&address).sum("apogee_disk_wait_seconds", &[]);
    wait_until("the hanging sync to show", || waited() > Some(0.2));
    drop(stall);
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
