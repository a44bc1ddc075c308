//! `apogee send` with a priority, a time to live, no persistence, or `--mandatory`.

use std::time::Duration;

use apogeemq_protocol::batch::{Lifetime, Terms};
use apogeemq_tests::{Cluster, Program, read_records};
use serde_json::json;

use crate::{apogee, cluster_with, column, succeed};

const FLAGS: &str = "--priority 9 --ttl 1h --non-persistent";

#[test]
fn terms_reach_the_log_directly_and_from_an_outbox() {
    let (cluster, folder) = (cluster_with(""), tempfile::tempdir().unwrap());
    let outbox = format!("--outbox {}", folder.path().display());
    let send = |cluster: &Cluster, rest: &str| {
        apogee(cluster, &format!("send t {FLAGS} {rest}")).stdin("x".repeat(500)).run()
    };
    send(&cluster, "one").assert_success();
    send(&cluster, "--compress lz4").assert_success();
    send(&cluster, &outbox).assert_success();
    cluster.broker(0).terminate();
    let kept = send(&cluster, &format!("{outbox} --json"));
    assert_eq!(kept.assert_exit(1).json()["status"], "KEPT");
    cluster.broker(0).start();
    apogee(&cluster, &format!("send {outbox} --drain")).run().assert_success();

    cluster.broker(0).terminate();
    let records = read_records(cluster.broker(0));
    let runs = records.iter().flat_map(|record| record.runs()).map(|(run, ..)| run);
    let stored: Vec<_> = runs.flat_map(|run| run.entries()).map(|entry| entry.terms()).collect();
    let lifetime = Some(Lifetime::For(Duration::from_secs(3600)));
    assert_eq!(stored, [Terms { priority: 9, persistent: false, lifetime }; 4]);
}

#[test]
fn a_mandatory_message_that_no_group_takes_is_stored_and_fails_the_command() {
    let cluster = cluster_with("");
    let alone = apogee(&cluster, "send t x --mandatory --json").run();
    let receipt = alone.assert_exit(1).assert_stderr("is stored, but no group takes it").json();
    assert_eq!([&receipt["status"], &receipt["routed"]], [&json!("SEND_OK"), &json!(false)]);

    succeed(&cluster, "consume t --group g --tag paid --count 0");
    assert_eq!(succeed(&cluster, "send t x --tag paid --mandatory --json").json()["routed"], true);
    for (tag, status, routed) in [("paid", 0, true), ("other", 1, false)] {
        let line = format!("send t --tag {tag} --mandatory --json");
        let lines = apogee(&cluster, &line).stdin("a\nb\n").run();
        assert_eq!(
            column(&lines.assert_exit(status).json_lines(), "routed"),
            json!(vec![routed; 2])
        );
        assert_eq!(lines.stderr.contains("2 of 2 messages reached no group"), !routed);
    }
}

#[test]
fn terms_that_cannot_be_had_are_wrong_usage() {
    for (flags, fault) in [
        ("--priority 10", "0..=9"),
        ("--ttl 0s", "above zero"),
        ("--mandatory --outbox unused", "cannot be --mandatory"),
    ] {
        let output = Program::apogee().args(["send", "t", "x"]).args(flags.split(' ')).run();
        output.assert_exit(2).assert_stderr(fault);
    }
}
