//! This release beside the next, which understands one more format level.

use std::sync::Arc;

use apogeemq_protocol::format::LATEST_LEVEL;
use apogeemq_store::fs::OsFileSystem;
use apogeemq_store::{Draft, OnDamage, Options, Record, Store};
use apogeemq_tests::{Cluster, Release, Server, wait_until};
use apogeemq_trial::Promise;
use serde_json::{Value, json};

use crate::workload::Workload;
use crate::{ALL, SET, shape};

const NEXT_LEVEL: u32 = LATEST_LEVEL + 1;

fn status(cluster: &Cluster) -> Value {
    cluster.apogee(["cluster", "status", "--json"]).run().assert_success().json()
}

/// What the nameservers understand, and then the brokers.
fn levels(cluster: &Cluster) -> Vec<u32> {
    let status = status(cluster);
    let lists = [&status["nameservers"], &status["sets"][0]["brokers"]];
    let servers = lists.into_iter().flat_map(|list| list.as_array().unwrap());
    servers.map(|server| server["format_level"].as_u64().unwrap() as u32).collect()
}

fn servers(cluster: &Cluster) -> Vec<&Server> {
    cluster.nameservers().iter().chain(cluster.replicas(SET)).collect()
}

/// Restarts one of [`servers`] as an operator would, and waits until the cluster knows its release.
fn change_to(release: Release, cluster: &Cluster, number: usize) {
    let server = servers(cluster)[number];
    assert!(server.terminate().success());
    server.set_release(release);
    server.start();
    let level = if release == Release::Next { NEXT_LEVEL } else { LATEST_LEVEL };
    wait_until("its level to be known", || levels(cluster)[number] == level);
}

fn upgrade(cluster: &Cluster) -> Value {
    cluster.apogee(["cluster", "upgrade", "--yes", "--json"]).run().assert_success().json()
}

fn refusal() -> String {
    format!(
        "is at format level {NEXT_LEVEL}, but this release understands only up to level {LATEST_LEVEL}"
    )
}

#[test]
fn servers_go_forward_and_back_under_load_until_the_cluster_is_upgraded() {
    let cluster = shape("SYNC_MASTER").start();
    let mut load = Workload::start(&cluster);
    let mut change = |release, numbers: &[usize]| {
        for &number in numbers {
            change_to(release, &cluster, number);
            cluster.wait_in_sync(SET, ALL);
            load.wait_for_progress();
        }
    };
    // Each broker is master when its turn comes, so both releases lead and follow each other.
    change(Release::Next, &[0, 1, 2, 3, 4, 5]);
    cluster.apogee(["cluster", "status"]).run().assert_stderr("`apogee cluster upgrade` raises it");
    cluster.apogee(["cluster", "upgrade"]).run().assert_exit(2).assert_stderr("pass --yes");
    change(Release::This, &[1, 3]);
    let refused = cluster.apogee(["cluster", "upgrade", "--yes"]).run();
    refused
        .assert_exit(1)
        .assert_stderr(r#"not understood by nameserver 2, broker 0 of set "broker-a";"#);
    assert_eq!(status(&cluster)["format_level"], LATEST_LEVEL);

    change(Release::Next, &[1, 3]);
    assert_eq!(
        upgrade(&cluster),
        json!({"previous_level": LATEST_LEVEL, "format_level": NEXT_LEVEL})
    );
    assert_eq!(
        upgrade(&cluster),
        json!({"previous_level": NEXT_LEVEL, "format_level": NEXT_LEVEL})
    );
    load.verify(Promise::NoSendFails);
}

#[test]
fn after_an_upgrade_this_release_refuses_each_folder_by_name_and_harms_none() {
    // With a checkpoint and a snapshot of the catalog, and without.
    for (segment, entries) in [("4KiB", "1"), ("1MiB", "10000")] {
        let cluster = Cluster::builder().broker_flags(["--segment-size", segment]).build();
        cluster.nameserver(0).set_flag("--snapshot-entries", entries);
        cluster.servers().for_each(Server::start);
        assert_eq!(upgrade(&cluster)["format_level"], LATEST_LEVEL);
        (0..2).for_each(|number| change_to(Release::Next, &cluster, number));
        upgrade(&cluster);
        let body = "x".repeat(3000);
        (0..4).for_each(|_| _ = cluster.apogee(["send", "t", &body]).run().assert_success());

        for server in servers(&cluster) {
            assert!(server.terminate().success());
            server.set_release(Release::This);
            let refused = server.program().run();
            refused.assert_exit(1).assert_stderr(server.data_dir().to_str().unwrap());
            refused.assert_stderr(&refusal());
            server.set_release(Release::Next);
        }
        servers(&cluster).into_iter().for_each(Server::start);
        let read = cluster.apogee(["consume", "t", "--group", "g", "--count", "4"]).run();
        assert_eq!(read.assert_success().stdout_text(), format!("{body}\n").repeat(4));
    }
}

#[test]
fn a_record_of_a_later_kind_is_refused_by_its_level_and_so_is_a_backup() {
    let (cluster, backup) = (Cluster::builder().build(), tempfile::tempdir().unwrap());
    cluster.servers().for_each(|server| server.set_release(Release::Next));
    cluster.servers().for_each(Server::start);
    let (broker, saved) = (cluster.broker(SET), backup.path().join("saved"));
    cluster.apogee(["backup", "create"]).arg(&saved).run().assert_success();
    assert!(broker.terminate().success());

    let (holder, on_damage) = ("the test".into(), OnDamage::Refuse);
    let options = Options { segment_bytes: 1 << 20, holder, new_id: 0, on_damage };
    let (store, ()) = Store::open(Arc::new(OsFileSystem), broker.data_dir(), &options).unwrap();
    // A change whose kind has the number 100. Nothing says that the level's record is committed.
    let (tip, note) = (store.tip(), vec![10, 3, 0xA0, 6, 0]);
    let draft = Draft { epoch: tip.epoch, note, ..Draft::default() };
    store.append(&[Arc::new(Record::new(tip, draft))]).unwrap();
    store.finish().unwrap();
    drop(store);

    broker.set_release(Release::This);
    let files = || {
        let names = ["custody", "synced", "log/00000000000000000000.log"];
        names.map(|name| std::fs::read(broker.data_dir().join(name)).unwrap())
    };
    let before = files();
    broker.program().run().assert_exit(1).assert_stderr(&refusal());
    assert!(files() == before, "the refused start changed a file");
    for verb in ["verify", "dump"] {
        let refused = cluster.apogee(["store", verb]).arg(broker.data_dir()).run();
        refused.assert_exit(1).assert_stderr(&refusal());
    }
    let verify = cluster.apogee(["backup", "verify"]).arg(&saved).run();
    assert!(!verify.assert_exit(1).assert_stderr(&refusal()).stderr.contains("damaged"));
}

#[test]
fn a_new_cluster_is_at_its_releases_level_and_keeps_out_older_servers_with_empty_folders() {
    let cluster = Cluster::builder().nameservers(3).replicas(2).build();
    cluster.servers().for_each(|server| server.set_release(Release::Next));
    let (nameserver, broker) = (cluster.nameserver(2), cluster.replica(SET, 1));
    [cluster.nameserver(0), cluster.nameserver(1), cluster.broker(SET)]
        .into_iter()
        .for_each(Server::start);
    assert_eq!(status(&cluster)["format_level"], NEXT_LEVEL);

    broker.set_release(Release::This);
    broker.program().run().assert_exit(1).assert_stderr(&refusal());
    nameserver.set_release(Release::This);
    nameserver.serve_http();
    nameserver.start();
    nameserver.wait_for_log(&refusal());
    let (code, reason) = nameserver.get("/readyz");
    assert!(code == 503 && reason.contains(&refusal()), "{code} {reason}");
}

#[test]
fn this_release_does_not_recover_the_nameservers_of_an_upgraded_cluster() {
    let cluster = Cluster::builder().build();
    cluster.servers().for_each(|server| server.set_release(Release::Next));
    cluster.servers().for_each(Server::start);
    cluster.nameserver(0).kill();
    let folder = tempfile::tempdir().unwrap();
    let (old, broker) =
        (cluster.nameserver(0).data_dir().to_str().unwrap(), cluster.broker(SET).address());
    for source in [["--from-folder", old], ["--brokers", &broker]] {
        let recover = cluster.apogee(["nameserver", "recover", "--yes", "--into"]);
        recover.arg(folder.path()).args(source).run().assert_exit(1).assert_stderr(&refusal());
    }
}
