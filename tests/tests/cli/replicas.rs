//! `broker`, `nameserver` and `cluster status` on replicated sets.

use std::io::Write;

use apogeemq_tests::{Cluster, Output, wait_until};
use serde_json::{Value, json};

use crate::{apogee, column, numbered_lines, rows, succeed};

/// A SYNC_MASTER set whose topic `t` has one queue and ten lines.
fn set_of(replicas: u32, nameservers: usize, flags: &[&str]) -> Cluster {
    let shape = Cluster::builder().nameservers(nameservers).replicas(replicas);
    let cluster =
        shape.master_flags(["--role", "SYNC_MASTER"]).master_flags(flags.to_vec()).start();
    succeed(&cluster, "topic create t --queues 1");
    apogee(&cluster, "send t").stdin(numbered_lines(10)).run().assert_success();
    cluster
}

fn status(cluster: &Cluster) -> Value {
    succeed(cluster, "cluster status --json").json()
}

fn brokers(cluster: &Cluster, field: &str) -> Value {
    column(status(cluster)["sets"][0]["brokers"].as_array().unwrap(), field)
}

fn kill_and_miss(cluster: &Cluster, id: u32) {
    cluster.replica(0, id).kill();
    cluster.wait_for_set(0, "the broker to be missed", |view| !view.brokers[id as usize].alive);
}

#[track_caller]
fn refuse(cluster: &Cluster, line: &str, reason: &str) -> Output {
    let output = apogee(cluster, line).run();
    assert_eq!(output.assert_exit(1).assert_stderr(reason).stdout_text(), "");
    output
}

#[track_caller]
fn assert_holds(cluster: &Cluster, expected: &str) {
    let count = expected.lines().count();
    assert_eq!(
        succeed(cluster, &format!("consume t -g check --count {count}")).stdout_text(),
        expected
    );
    succeed(cluster, "lag --group check --max 0");
}

#[test]
fn status_shows_the_modes_and_who_is_behind_and_what_is_short_of_copies() {
    let cluster = set_of(2, 1, &["--flush", "SYNC_FLUSH"]);
    let [master, slave] = [0, 1].map(|id| cluster.replica(0, id).address());
    let broker = |id, address, role| {
        json!({"id": id, "address": address, "role": role, "alive": true, "in_sync": true,
               "suspect": false, "behind": 0, "format_level": 1})
    };
    wait_until("a whole set to be shown", || {
        status(&cluster)["sets"]
            == json!([{
                "name": "broker-a", "epoch": 1, "master": master, "in_sync": [master, slave],
                "flush": "SYNC_FLUSH", "replication": "SYNC_MASTER", "min_in_sync": 2,
                "auto_failover": true, "short_of_copies": false, "drain": "off",
                "brokers": [broker(0, &master, "master"), broker(1, &slave, "slave")],
            }])
    });
    let table = succeed(&cluster, "cluster status");
    assert!(rows(&table).contains(&"broker-a ok 1 SYNC_MASTER SYNC_FLUSH 2/2 automatic".into()));
    assert_eq!(table.stderr, "");

    kill_and_miss(&cluster, 1);
    cluster.wait_in_sync(0, &[0]);
    let sent = apogee(&cluster, "send t --json").stdin(numbered_lines(100)).run();
    assert_eq!(sent.assert_exit(1).json_lines()[99]["status"], "SLAVE_NOT_AVAILABLE");
    let sent = apogee(&cluster, "send t").stdin(numbered_lines(5)).run();
    let summary = sent.assert_exit(1).assert_stderr("5 SLAVE_NOT_AVAILABLE").stdout_text();
    assert!(summary.starts_with("Sent 5 messages to t in "), "{sent:?}");
    assert!(summary.contains(" s, 5 stored with a shortfall"), "{sent:?}");
    wait_until("the slave to be behind", || brokers(&cluster, "behind")[1].as_u64() >= Some(100));
    assert_eq!(status(&cluster)["sets"][0]["short_of_copies"], true);
    let table = succeed(&cluster, "cluster status");
    let shown = rows(table.assert_stderr("broker-a is short of copies")).join("\n");
    assert!(shown.contains("broker-a short-of-copies 1 SYNC_MASTER SYNC_FLUSH 1/2"), "{shown}");
    assert!(shown.contains(&format!("broker-a 0 {master} master in-sync 0 1")), "{shown}");
    assert!(shown.contains(&format!("broker-a 1 {slave} slave down 1")), "{shown}");
    assert!(!shown.ends_with("down 1"), "only the level is shown: {shown}");
}

#[test]
fn switch_hands_over_to_the_slave_named_or_to_the_first() {
    let cluster = set_of(3, 1, &[]);
    assert_eq!(
        succeed(&cluster, "broker switch broker-a --to 2 --json").json(),
        json!({"set": "broker-a", "epoch": 2, "id": 2, "master": cluster.replica(0, 2).address()})
    );
    succeed(&cluster, "send t last");
    let back = succeed(&cluster, "broker switch broker-a");
    let address = cluster.broker(0).address();
    assert_eq!(
        rows(&back),
        [format!("Broker 0 at {address} is the master of broker-a, in epoch 3")]
    );

    kill_and_miss(&cluster, 1);
    cluster.wait_in_sync(0, &[0, 2]);
    refuse(&cluster, "broker switch broker-a --to 1", "sync");
    refuse(&cluster, "broker switch broker-a --to 7", "7");
    refuse(&cluster, "broker switch nowhere", "there is no broker set nowhere");
    refuse(
        &cluster,
        "broker elect broker-a 2 --force --yes",
        "apogee broker switch broker-a --to 2",
    );
    assert_eq!(cluster.view(0).unwrap().epoch, 3);
    assert_holds(&cluster, &(numbered_lines(10) + "last\n"));
}

#[test]
fn elect_promotes_an_in_sync_slave_where_failover_is_manual() {
    let cluster = set_of(3, 1, &["--auto-failover", "false"]);
    kill_and_miss(&cluster, 0);
    refuse(&cluster, "broker switch broker-a", "apogee broker elect broker-a");
    refuse(&cluster, "broker elect broker-a 0 --yes", "is down");
    refuse(&cluster, "broker elect broker-a 7 --yes", "no broker 7");
    let elected = succeed(&cluster, "broker elect broker-a 2 --yes --json");
    assert_eq!(elected.assert_stderr("loses no SEND_OK message").json()["id"], 2);
    assert_holds(&cluster, &numbered_lines(10));
}

#[test]
fn a_forced_election_says_what_is_lost_and_asks_first() {
    let cluster = set_of(2, 1, &["--min-in-sync", "1"]);
    assert!(cluster.replica(0, 1).terminate().success());
    cluster.wait_in_sync(0, &[0]);
    apogee(&cluster, "send t").stdin("lost\n".repeat(500)).run().assert_success();
    wait_until("the master to report", || brokers(&cluster, "behind")[1].as_u64() >= Some(500));
    kill_and_miss(&cluster, 0);
    cluster.replica(0, 1).launch();
    wait_until("the slave to be back", || brokers(&cluster, "alive") == json!([false, true]));
    wait_until("it to report", || brokers(&cluster, "behind")[1].as_u64() >= Some(500));

    let refusal = refuse(&cluster, "broker elect broker-a 1 --yes", "--force");
    refusal.assert_stderr("Broker 0 is down and in sync").assert_stderr("loses at least 5");
    let unasked = apogee(&cluster, "broker elect broker-a 1 --force").run();
    unasked.assert_exit(2).assert_stderr("loses at least 5").assert_stderr("--yes");
    let unasked = apogee(&cluster, "broker remove broker-a 0").run();
    unasked.assert_exit(2).assert_stderr("the last in-sync copy").assert_stderr("--yes");
    assert_eq!(cluster.view(0).unwrap().master, None);

    succeed(&cluster, "broker elect broker-a 1 --force --yes");
    succeed(&cluster, "send t after");
    cluster.broker(0).launch();
    cluster.wait_in_sync(0, &[0, 1]);
    assert_holds(&cluster, &(numbered_lines(10) + "after\n"));
    cluster.stop_and_compare(0);
}

#[test]
fn a_lost_broker_is_replaced_by_one_that_can_then_carry_the_set_alone() {
    let mut cluster = set_of(2, 1, &[]);
    kill_and_miss(&cluster, 0);
    cluster.wait_in_sync(0, &[1]);
    let removed = succeed(&cluster, "broker remove broker-a 0 --yes --json");
    assert_eq!(
        removed.json(),
        json!({"result": "removed", "kind": "broker", "name": "broker-a/0"})
    );
    assert_eq!(removed.stderr, "");

    cluster.add_replica(0, ["--role", "SLAVE"]).start();
    assert_eq!(brokers(&cluster, "id"), json!([1, 2]));
    succeed(&cluster, "send t last");
    cluster.replica(0, 1).kill();
    cluster.wait_in_sync(0, &[2]);
    assert_holds(&cluster, &(numbered_lines(10) + "last\n"));
}

#[test]
fn a_lost_nameserver_is_replaced_by_one_that_then_counts_towards_a_failover() {
    let mut cluster = set_of(3, 3, &[]);
    let nameservers =
        |cluster: &Cluster| column(status(cluster)["nameservers"].as_array().unwrap(), "id");
    cluster.nameserver(0).kill();
    cluster.wait_for_leader();
    apogee(&cluster, "nameserver remove 1").run().assert_exit(2).assert_stderr("--yes");
    assert_eq!(
        succeed(&cluster, "nameserver remove 1 --yes --json").json(),
        json!({"result": "removed", "kind": "nameserver", "name": "1"})
    );
    let newcomer = cluster.add_nameserver();
    newcomer.start();
    let add = format!("nameserver add 4 {}", newcomer.address());
    assert_eq!(rows(&succeed(&cluster, &add)), ["The nameserver 4 is added"]);
    wait_until("the new group to be known", || nameservers(&cluster) == json!([2, 3, 4]));
    refuse(&cluster, &format!("nameserver add 5 {}", cluster.nameserver(1).address()), "already");

    // The brokers were never told of it, and now no quorum is without it.
    let registered = format!("nameserver={}", cluster.nameserver(3).address());
    cluster.replicas(0).iter().for_each(|broker| broker.wait_for_log(&registered));
    cluster.nameserver(1).kill();
    cluster.broker(0).kill();
    cluster.wait_for_new_master(0, 0);
    succeed(&cluster, "send t last");
    assert_holds(&cluster, &(numbered_lines(10) + "last\n"));
}

#[test]
fn a_send_that_a_frozen_master_swallows_is_retried_as_the_flags_say() {
    let cluster = set_of(3, 1, &[]);
    let flags = ["--guarantee exactly-once", "--guarantee at-most-once", "--retries 0"];
    let mut sends = flags.map(|flags| {
        let (reader, writer) = std::io::pipe().unwrap();
        let send = apogee(&cluster, &format!("send t --json --timeout 60s {flags}"));
        (send.stdin_from(reader).spawn(), writer)
    });
    for (send, writer) in &mut sends {
        writer.write_all(b"before\n").unwrap();
        send.wait_for_stdout_lines(1);
    }
    cluster.broker(0).pause();
    sends.iter_mut().for_each(|(_, writer)| writer.write_all(b"during\n").unwrap());

    let results = sends.map(|(send, writer)| {
        drop(writer);
        send.finish().json_lines().remove(1)
    });
    assert_eq!(column(&results, "status"), json!(["SEND_OK", "UNKNOWN", "UNKNOWN"]));
    assert_eq!(results[0]["attempts"], 2);
    assert_holds(&cluster, &(numbered_lines(10) + "before\nbefore\nbefore\nduring\n"));
}
