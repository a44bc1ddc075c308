//! `apogee send` with a priority, a time to live, no persistence, or `--mandatory`.

use std::time::Duration;

use apogeemq_protocol::batch::{Lifetime, Terms};
use apogeemq_tests::{Cluster, Program, read_records};

use crate::{apogee, cluster_with};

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
