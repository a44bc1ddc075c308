//! Losing the quorum, and losing every nameserver's disk, while the brokers keep their data.

use apogeemq_tests::{Cluster, Output, Port, Server, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    apogee, assert_left, back_up, fail, restore, restore_whole, send, succeed, take, text,
};

/// Runs `nameserver recover` once the brokers have noticed that their quorum is gone.
#[track_caller]
fn recover(cluster: &Cluster, flags: &str, into: &Server) -> Output {
    let line = format!("nameserver recover {flags} --into {} --json", text(into.data_dir()));
    wait_for("the brokers to miss their nameservers", || {
        Some(apogee(cluster, &line).run()).filter(|output| !output.stderr.contains("with a quorum"))
    })
}

fn lose_nameservers(cluster: &Cluster) {
    for nameserver in cluster.nameservers() {
        nameserver.kill();
        nameserver.wipe();
    }
}

/// Starts a broker that no nameserver will answer.
fn launch_alone(broker: &Server) {
    broker.launch();
    broker.wait_for_log("waiting for a nameserver");
}

fn catalog(cluster: &Cluster) -> [Value; 2] {
    ["topic list --json", "group list --json"].map(|line| succeed(cluster, line).json())
}

#[test]
fn a_survivor_that_was_behind_goes_on_alone_and_grows_to_three_without_the_old_two() {
    let shape = Cluster::builder().nameservers(3).replicas(3);
    let mut cluster = shape.master_flags(["--role", "SYNC_MASTER"]).start();
    send(&cluster, "t", 0..20);
    // The survivor misses a topic, a group and a failover.
    cluster.nameserver(0).kill();
    send(&cluster, "newer", 0..20);
    let done = take(&cluster, "newer", "g", 5);
    cluster.broker(0).kill();
    let master = cluster.wait_for_new_master(0, 0);
    cluster.wait_in_sync(0, &[1, 2]);
    send(&cluster, "t", 20..40);
    let before = catalog(&cluster);
    cluster.nameservers()[1..].iter().for_each(Server::kill);
    launch_alone(cluster.broker(0));

    let survivor = TempDir::new().unwrap();
    let file = |dir: &std::path::Path| dir.join("catalog.raft");
    std::fs::copy(file(cluster.nameserver(0).data_dir()), file(survivor.path())).unwrap();
    cluster.nameserver(0).wipe();
    let from = format!("--from-folder {}", text(survivor.path()));
    let report = recover(&cluster, &from, cluster.nameserver(0)).assert_success().json();
    assert_eq!(
        report["sets"],
        json!([{"name": "broker-a", "master": master, "brokers": [0, 1, 2], "drain": "off"}])
    );
    // With the flags that it has always had.
    cluster.nameserver(0).start();
    assert_eq!(cluster.wait_in_sync(0, &[0, 1, 2]).master, Some(master));
    assert_eq!(catalog(&cluster), before);
    send(&cluster, "t", 40..50);

    // The old two would be a quorum of their own.
    cluster.nameservers()[1..].iter().for_each(Server::launch);
    for old in &cluster.nameservers()[1..] {
        assert_eq!(old.wait_for_exit().code(), Some(1));
        old.wait_for_log("has been removed");
    }
    for id in [4, 5] {
        let new = cluster.add_nameserver();
        new.start();
        let address = new.address();
        succeed(&cluster, &format!("nameserver add {id} {address}"));
        // Brokers hear of it only from the first, which is about to go.
        let registered = format!("registered nameserver={address}");
        cluster.replicas(0).iter().for_each(|broker| broker.wait_for_log(&registered));
    }
    cluster.nameserver(0).kill();
    cluster.replica(0, master).kill();
    cluster.wait_for_new_master(0, master);
    send(&cluster, "newest", 0..5);
    assert_left(&cluster, "t", "g", 0..50);
    assert_left(&cluster, "newer", "g", (0..20).filter(|number| !done.contains(number)));
}

#[test]
fn an_old_backup_and_restarted_brokers_give_back_all_that_came_after_it() {
    let mut cluster = Cluster::builder().replicas(2).start();
    send(&cluster, "t", 0..10);
    send(&cluster, "again", 100..110);
    succeed(&cluster, "topic create gone");
    succeed(&cluster, "group create former");
    let backup = back_up(&cluster, "--metadata");

    // The backup's master falls behind, and a set and all kinds of changes come after it.
    cluster.broker(0).kill();
    cluster.wait_for_new_master(0, 0);
    cluster.wait_in_sync(0, &[1]);
    cluster.add_set(["--flush", "SYNC_FLUSH"]).start();
    for line in [
        "topic delete gone --yes",
        "topic delete again --yes",
        "group delete former --yes",
        "topic grow t --queues 12 --add-set broker-b",
        "topic create only-b --set broker-b",
        "group create picky --max-retries 3",
    ] {
        succeed(&cluster, line);
    }
    for topic in ["t", "again", "only-b"] {
        send(&cluster, topic, 10..60);
    }
    let done = take(&cluster, "t", "picky", 25);
    let keyed = || {
        let sent =
            |key| succeed(&cluster, &format!("send keyed 1 --order-key {key} --json")).json();
        (0..6).map(sent).map(|it| [it["broker"].clone(), it["queue"].clone()]).collect::<Vec<_>>()
    };
    succeed(&cluster, "topic create keyed --queues 3 --set broker-b");
    succeed(&cluster, "topic grow keyed --queues 5 --add-set broker-a");
    let (places, before) = (keyed(), catalog(&cluster));

    lose_nameservers(&cluster);
    [cluster.replica(0, 1), cluster.broker(1)].into_iter().for_each(Server::kill);
    let (from, into) = (format!("--from-backup {}", text(backup.path())), cluster.nameserver(0));
    launch_alone(cluster.broker(0));
    recover(&cluster, &from, into).assert_exit(1).assert_stderr("broker-a/1: ");
    launch_alone(cluster.replica(0, 1));
    recover(&cluster, &from, into).assert_exit(1).assert_stderr("broker-b: topics have queues");
    let from = format!("{from} --brokers {}", cluster.broker(1).address());
    recover(&cluster, &from, into).assert_exit(1).assert_stderr("was not heard");
    launch_alone(cluster.broker(1));
    recover(&cluster, &from, into).assert_exit(2).assert_stderr("again, gone");
    let report = recover(&cluster, &format!("{from} --yes"), into).assert_success().json();
    assert_eq!(report["sets"][0]["master"], 1);

    into.start();
    cluster.wait_in_sync(0, &[0, 1]);
    cluster.wait_in_sync(1, &[0]);
    assert_eq!(catalog(&cluster), before);
    assert_eq!(keyed(), places);
    assert_left(&cluster, "t", "picky", (0..60).filter(|number| !done.contains(number)));
    assert_left(&cluster, "again", "g", 10..60);
    assert_left(&cluster, "only-b", "g", 10..60);
    // The recovered catalog outlasts restarts, and its new ids are no old ones.
    cluster.servers().for_each(Server::restart);
    send(&cluster, "gone", 0..5);
    assert_left(&cluster, "gone", "former", 0..5);
}

#[test]
fn with_no_backup_a_forgotten_set_is_kept_out_until_a_second_recovery_hears_it() {
    let cluster = Cluster::builder().sets(2).replicas(2).start();
    succeed(&cluster, "topic create a --set broker-a");
    succeed(&cluster, "topic create b --set broker-b");
    ["a", "b"].into_iter().for_each(|topic| send(&cluster, topic, 0..30));
    let done = take(&cluster, "a", "g", 10);
    lose_nameservers(&cluster);

    // One address leads to the rest of its set.
    let nameserver = cluster.nameserver(0);
    let from = format!("--brokers {}", cluster.replica(0, 1).address());
    let report = recover(&cluster, &from, nameserver).assert_success().json();
    assert_eq!(
        report["sets"],
        json!([{"name": "broker-a", "master": 0, "brokers": [0, 1], "drain": "off"}])
    );
    nameserver.start();
    for broker in cluster.replicas(1) {
        assert_eq!(broker.wait_for_exit().code(), Some(1));
        broker.wait_for_log("recovered without broker");
    }
    cluster.wait_in_sync(0, &[0, 1]);
    send(&cluster, "a", 30..40);

    let backup = back_up(&cluster, "--metadata");
    lose_nameservers(&cluster);
    cluster.replicas(1).iter().for_each(launch_alone);
    let brokers = format!("{},{}", cluster.broker(1).address(), cluster.replica(1, 1).address());
    let from = format!("--from-backup {} --brokers {brokers}", text(backup.path()));
    recover(&cluster, &from, nameserver).assert_success();
    nameserver.start();
    (0..2).for_each(|set| _ = cluster.wait_in_sync(set, &[0, 1]));
    assert_left(&cluster, "a", "g", (0..40).filter(|number| !done.contains(number)));
    assert_left(&cluster, "b", "g", 0..30);
}

#[test]
fn a_set_that_was_lost_with_the_nameservers_is_given_up_and_then_restored() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "topic create a --set broker-a");
    succeed(&cluster, "topic create b --set broker-b");
    ["a", "b"].into_iter().for_each(|topic| send(&cluster, topic, 0..10));
    let backup = back_up(&cluster, "");
    send(&cluster, "a", 10..20);
    let (nameserver, old) =
        (cluster.nameserver(0), Server::nameserver(Port::reserve(), ["--id", "1"]));
    nameserver.kill();
    let file = |server: &Server| server.data_dir().join("catalog.raft");
    std::fs::rename(file(nameserver), file(&old)).unwrap();
    nameserver.wipe();
    cluster.broker(1).kill();
    cluster.broker(1).wipe();

    let from = format!("--from-backup {} --without broker-b", text(backup.path()));
    recover(&cluster, &from, nameserver).assert_exit(2).assert_stderr("only on broker-b/0");
    recover(&cluster, &format!("{from} --yes"), nameserver).assert_success();
    nameserver.start();
    restore(&cluster, backup.path(), "--set broker-b", cluster.broker(1).data_dir());
    cluster.broker(1).start();
    assert_left(&cluster, "a", "g", 0..20);
    assert_left(&cluster, "b", "g", 0..10);

    // The old nameserver's disk turns up, and has a quorum by itself, but gets no broker back.
    old.start();
    cluster.broker(0).kill();
    cluster.broker(0).set_flag("--nameservers", &old.address());
    cluster.broker(0).program().run().assert_exit(1).assert_stderr("restored from an older copy");
}

#[test]
fn a_drain_comes_from_a_running_broker_or_else_from_the_copy_and_is_reported() {
    let cluster = Cluster::builder().sets(3).start();
    for name in ["a", "b", "c"] {
        succeed(&cluster, &format!("topic create {name} --set broker-{name}"));
    }
    succeed(&cluster, "broker drain broker-b");
    succeed(&cluster, "broker drain broker-c");
    let backup = back_up(&cluster, "--metadata");
    succeed(&cluster, "broker undrain broker-b");
    succeed(&cluster, "broker undrain broker-c");
    succeed(&cluster, "broker drain broker-a");
    // Its master has all of that once it has taken a send to a later topic.
    succeed(&cluster, "topic create later --set broker-b");
    send(&cluster, "later", 0..1);
    wait_for("the drain", || {
        apogee(&cluster, "send a 0").run().stderr.contains("draining").then_some(())
    });
    lose_nameservers(&cluster);
    cluster.broker(2).kill();
    launch_alone(cluster.broker(2));

    let from = format!("--from-backup {}", text(backup.path()));
    let output = recover(&cluster, &from, cluster.nameserver(0));
    output.assert_success().assert_stderr("undrain broker-a").assert_stderr("undrain broker-c");
    cluster.nameserver(0).start();
    (0..3).for_each(|set| _ = cluster.wait_in_sync(set, &[0]));
    for report in [output.json(), succeed(&cluster, "cluster status --json").json()] {
        let drains = report["sets"].as_array().unwrap().iter().map(|set| set["drain"].clone());
        assert_eq!(drains.collect::<Value>(), json!(["all", "off", "all"]));
    }
    fail(&cluster, "send a 1", "draining");
    send(&cluster, "b", 0..1);
    succeed(&cluster, "broker undrain broker-c");
    wait_for("a send", || apogee(&cluster, "send c 0").run().status.success().then_some(()));
}

#[test]
fn a_set_that_was_removed_after_the_backup_gets_no_queues_back_and_is_removed_again() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "topic create t");
    let backup = back_up(&cluster, "--metadata");
    succeed(&cluster, "broker drain broker-b");
    succeed(&cluster, "set remove broker-b --yes");
    cluster.broker(1).wait_for_exit();
    send(&cluster, "later", 0..1);
    send(&cluster, "t", 0..20);
    let before = catalog(&cluster);
    lose_nameservers(&cluster);

    let from = format!("--from-backup {} --without broker-b --yes", text(backup.path()));
    recover(&cluster, &from, cluster.nameserver(0)).assert_success();
    cluster.nameserver(0).start();
    cluster.wait_in_sync(0, &[0]);
    assert_eq!(catalog(&cluster), before);
    succeed(&cluster, "set remove broker-b --force --yes");
    assert_eq!(succeed(&cluster, "cluster status --json").json()["sets"][1], Value::Null);
    assert_left(&cluster, "t", "g", 0..20);
}

#[test]
fn a_broker_of_another_cluster_is_not_heard() {
    let (ours, theirs) = (Cluster::start(), Cluster::start());
    let backup = back_up(&ours, "--metadata");
    [&ours, &theirs].into_iter().for_each(lose_nameservers);
    let from =
        format!("--from-backup {} --brokers {}", text(backup.path()), theirs.broker(0).address());
    recover(&ours, &from, ours.nameserver(0)).assert_exit(1).assert_stderr("the cluster with id");
}

#[test]
fn topic_settings_and_bindings_come_back_from_the_brokers_and_from_a_backup() {
    let cluster = Cluster::start();
    succeed(&cluster, "topic create t --ttl 1d --routing direct");
    succeed(&cluster, "group create g --exclusive");
    succeed(&cluster, "group bind g t --direct k");
    ["1 --tag k", "2"].iter().for_each(|it| _ = succeed(&cluster, &format!("send t {it}")));
    let described = |cluster| (catalog(cluster), succeed(cluster, "group show g --json").json());
    let (before, backup) = (described(&cluster), back_up(&cluster, ""));

    lose_nameservers(&cluster);
    let from = format!("--brokers {}", cluster.broker(0).address());
    recover(&cluster, &from, cluster.nameserver(0)).assert_success();
    cluster.nameserver(0).start();
    cluster.wait_in_sync(0, &[0]);
    let restored = Cluster::builder().build();
    restore_whole(backup.path(), &restored, &["broker-a"]);
    for cluster in [&cluster, &restored] {
        ["3 --tag k", "4"].iter().for_each(|it| _ = succeed(cluster, &format!("send t {it}")));
        assert_eq!(described(cluster), before);
        assert_left(cluster, "t", "g", [1, 3].into_iter());
    }
}
