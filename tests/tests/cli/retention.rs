//! A topic's own retention, `topic purge` and `group purge`.

use apogeemq_tests::{Cluster, wait_for, wait_until};
use serde_json::json;

use crate::{apogee, cluster_with, column, numbered_lines, succeed, total_lag};

fn replicated() -> Cluster {
    Cluster::builder().replicas(3).master_flags(["--role", "SYNC_MASTER"]).start()
}

/// Kills the master, and returns once it is back as a slave of another.
fn fail_over(cluster: &Cluster) {
    let old = cluster.wait_for_master(0);
    cluster.replica(0, old).kill();
    cluster.wait_for_new_master(0, old);
    cluster.replica(0, old).launch();
    cluster.wait_in_sync(0, &[0, 1, 2]);
}

fn send(cluster: &Cluster, topic: &str, lines: &str) {
    apogee(cluster, &format!("send {topic}")).stdin(lines).run().assert_success();
}

fn held(cluster: &Cluster, topic: &str) -> u64 {
    wait_for("the topic's size", || {
        let output = apogee(cluster, &format!("topic show {topic} --json")).run();
        output.status.success().then(|| output.json()["messages"].as_u64())?
    })
}

/// The waiting and the expired messages of a group with one topic.
fn standing(cluster: &Cluster, group: &str) -> [u64; 2] {
    let report = succeed(cluster, &format!("lag --group {group} --json")).json();
    ["waiting", "expired"].map(|field| report["groups"][0][field].as_u64().unwrap())
}

/// Lines of 1,000 bytes, of which ten fill 10 kB.
fn large_lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("{number:01000}\n")).collect()
}

#[test]
fn by_size_each_master_keeps_the_newest_of_all_queues_and_spares_other_topics() {
    let cluster = replicated();
    succeed(&cluster, "topic create t --queues 4 --retention-size 10kB");
    succeed(&cluster, "consume t --group g --idle 10ms");
    send(&cluster, "other", &large_lines(0..50));
    for first in (0..30).step_by(5) {
        send(&cluster, "t", &large_lines(first..first + 5));
    }
    wait_until("the oldest to go", || held(&cluster, "t") == 10);

    fail_over(&cluster);
    assert_eq!(standing(&cluster, "g"), [10, 20]);
    send(&cluster, "t", &large_lines(30..33));
    wait_until("the new master to go on", || standing(&cluster, "g") == [10, 23]);
    let output = succeed(&cluster, "consume t --group g --count 10");
    output.assert_stderr("23 messages");
    assert_eq!(crate::sorted(output.stdout_text()), crate::sorted(&large_lines(23..33)));
    assert_eq!(held(&cluster, "other"), 50);
    cluster.stop_and_compare(0);
}

#[test]
fn by_age_a_topic_empties_and_stays_so_through_a_crash_and_a_raised_limit() {
    let cluster = cluster_with(numbered_lines(20));
    succeed(&cluster, "consume t --group g --count 5");
    succeed(&cluster, "topic update t --retention 1s");
    wait_until("the messages to expire", || held(&cluster, "t") == 0);
    succeed(&cluster, "topic update t --retention 1h");
    cluster.broker(0).kill();
    cluster.broker(0).start();
    assert_eq!(standing(&cluster, "g"), [0, 15]);

    send(&cluster, "t", "new\n");
    for place in ["--ago 1h", "--to first", "--set broker-a --queue 0 --offset 3"] {
        succeed(&cluster, &format!("group reset g --topic t {place} --yes"));
        let lines = succeed(&cluster, "consume t --group g --count 1 --json").json_lines();
        assert_eq!(column(&lines, "offset"), json!([20]), "{place}");
    }
}

#[test]
fn doctor_finds_a_topic_that_asks_for_more_than_its_set_keeps() {
    let cluster = Cluster::builder().broker_flags(["--retention-size", "1GB"]).start();
    succeed(&cluster, "topic create modest --retention 72h --retention-size 1GB");
    succeed(&cluster, "topic create long --retention 7d");
    succeed(&cluster, "topic create wide --retention-size 2GB");
    let report = apogee(&cluster, "doctor --json").run().assert_exit(1).json();
    let findings = report["findings"].as_array().unwrap();
    let findings = Vec::from_iter(findings.iter().filter(|it| it["check"] == "retention"));
    assert_eq!(column(findings.clone(), "subject"), json!(["long", "wide"]));
    assert_eq!(findings[0]["problem"], "it asks to keep 7d, but broker-a/0 keeps only 3d");
}

#[test]
fn a_purge_holds_through_a_failover_and_no_replay_reaches_behind_it() {
    let cluster = replicated();
    succeed(&cluster, "topic create t --queues 2");
    send(&cluster, "t", &numbered_lines(30));
    succeed(&cluster, "consume t --group g --count 5");
    apogee(&cluster, "topic purge t").run().assert_stderr("--yes");
    assert_eq!(held(&cluster, "t"), 30);
    let purged = succeed(&cluster, "topic purge t --yes");
    assert_eq!(purged.stdout_text(), "Purged 30 messages from the topic t\n");
    cluster.broker(0).wait_for_log("purge the topic");

    fail_over(&cluster);
    assert_eq!((held(&cluster, "t"), standing(&cluster, "g")), (0, [0, 0]));
    send(&cluster, "t", "new\n");
    succeed(&cluster, "group reset g --topic t --ago 1h --yes");
    assert_eq!(standing(&cluster, "g"), [1, 0]);
    assert_eq!(succeed(&cluster, "consume t --group late --count 1").stdout_text(), "new\n");
    cluster.stop_and_compare(0);
}

#[test]
fn a_purge_changes_nothing_while_a_set_is_out_of_reach() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "topic create t --queues 1");
    succeed(&cluster, "consume t --group g --idle 10ms");
    (0..8).for_each(|key| _ = succeed(&cluster, &format!("send t x --order-key {key}")));
    cluster.broker(1).kill();
    for what in ["topic purge t", "group purge g"] {
        apogee(&cluster, &format!("{what} --yes --timeout 3s"))
            .run()
            .assert_exit(1)
            .assert_stderr("broker-b");
    }
    cluster.broker(1).start();
    assert_eq!(total_lag(&cluster), 8);
    let purged = succeed(&cluster, "topic purge t --yes --json").json();
    assert_eq!((purged, total_lag(&cluster)), (json!({"topic": "t", "purged": 8}), 0));
}

#[test]
fn a_group_is_purged_in_all_its_topics_and_no_other_group_is() {
    let cluster = cluster_with(numbered_lines(10));
    send(&cluster, "u", &numbered_lines(4));
    for line in ["t --group g", "u --group g", "t --group other"] {
        succeed(&cluster, &format!("consume {line} --count 1"));
    }
    let purged = succeed(&cluster, "group purge g --yes --json").json();
    assert_eq!(purged, json!({"group": "g", "purged": 12}));
    cluster.broker(0).restart();
    assert_eq!(
        (total_lag(&cluster), standing(&cluster, "other"), held(&cluster, "t")),
        (9, [9, 0], 10)
    );
    apogee(&cluster, "group purge nobody --yes").run().assert_exit(1).assert_stderr("nobody");
}
