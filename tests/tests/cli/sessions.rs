//! `apogee send --atomic` and `apogee forward`.

use std::io::Write;

use apogeemq_tests::{Cluster, Program, Signal};
use serde_json::json;

use crate::{apogee, cluster_with, column, numbered_lines, sorted, succeed, total_lag};

fn contents(cluster: &Cluster, topic: &str) -> String {
    succeed(cluster, &format!("consume {topic} --group check --idle 100ms")).stdout_text().into()
}

#[test]
fn an_atomic_send_stores_all_its_lines_in_order_or_none() {
    let cluster = Cluster::builder().sets(2).broker_flags(["--max-body-size", "1KB"]).start();
    let spoilt = format!("one\n{}\nthree\n", "x".repeat(2000));
    let refused = apogee(&cluster, "send t --atomic --json").stdin(&spoilt).run();
    refused.assert_exit(1).assert_stderr("nothing was sent: line 2: the body is 2000 bytes");
    assert_eq!(column(&refused.json_lines(), "status"), json!(vec!["NOT_STORED"; 3]));
    apogee(&cluster, "send t --atomic").stdin(&spoilt).run().assert_exit(1);

    let lines = numbered_lines(3000);
    let sent = apogee(&cluster, "send t --atomic --compress zstd --json").stdin(&lines).run();
    assert_eq!(
        column(&sent.assert_success().json_lines(), "offset"),
        json!(Vec::from_iter(0..3000))
    );
    assert_eq!(contents(&cluster, "t"), lines);
    assert!(succeed(&cluster, "send t lone --atomic").stdout_text().starts_with("Sent 1 message"));
    assert!(
        apogee(&cluster, "send t --atomic")
            .stdin("")
            .run()
            .assert_success()
            .stdout_text()
            .starts_with("Sent 0")
    );
}

#[test]
fn an_atomic_send_that_is_interrupted_sends_nothing() {
    let (cluster, (reader, mut writer)) = (cluster_with(""), std::io::pipe().unwrap());
    let sender = apogee(&cluster, "send t --atomic").stdin_from(reader).spawn();
    // More than a pipe holds, so it is reading by the time that this returns.
    writer.write_all(numbered_lines(30_000).as_bytes()).unwrap();
    sender.signal(Signal::INT);
    sender.finish().assert_exit(1).assert_stderr("nothing was sent: interrupted");
    assert_eq!(contents(&cluster, "t"), "");
}

#[test]
fn an_atomic_send_tells_a_shortfall_for_each_line() {
    let cluster = Cluster::builder().master_flags(["--role", "SYNC_MASTER"]).start();
    let sent = apogee(&cluster, "send t --atomic --json").stdin("a\nb\n").run();
    let lines = sent.assert_exit(1).assert_stderr("committed with a shortfall").json_lines();
    assert_eq!(column(&lines, "status"), json!(vec!["SLAVE_NOT_AVAILABLE"; 2]));
    assert_eq!(column(&lines, "offset"), json!([0, 1]));
}

#[test]
fn forward_copies_what_its_filter_takes_with_everything_that_was_sent() {
    let cluster = cluster_with("untagged\n");
    let flags = "--tag paid --key k --property region=eu --order-key o --priority 8 --ttl 1h";
    succeed(&cluster, &format!("send t one {flags}"));
    let done = succeed(&cluster, "forward t u --group f --tag paid --idle 100ms --json").json();
    assert_eq!(
        done,
        json!({"forwarded": 1, "shortfall": 0, "unknown": 0, "undecodable": 0,
            "not_committed": 0, "dead_letters": 0})
    );
    assert_eq!(total_lag(&cluster), 0);

    let [original, copy] = ["t", "u"].map(|topic| {
        let line = format!("consume {topic} --group {topic} --tag paid --count 1 --json");
        let mut message = succeed(&cluster, &line).json();
        let own = ["topic", "message_id", "queue", "offset", "stored_at"];
        message.as_object_mut().unwrap().retain(|field, _| !own.contains(&&**field));
        message
    });
    assert_eq!(original, copy);
}

#[test]
fn forward_goes_on_where_it_ended_and_splits_what_is_too_large_for_one_transaction() {
    let cluster = Cluster::builder().sets(2).start();
    let large: String = (0..20).map(|n| format!("{n}{}\n", "x".repeat(1 << 20))).collect();
    let lines = numbered_lines(3000) + &large;
    apogee(&cluster, "send t").stdin(&lines).run().assert_success();
    let first = succeed(&cluster, "forward t u --group f --count 1500");
    assert_eq!(first.stdout_text(), "Forwarded 1,500 messages\n");
    succeed(&cluster, "forward t u --group f --count 1520 --compress lz4");
    assert_eq!(total_lag(&cluster), 0);
    assert!(sorted(&contents(&cluster, "u")) == sorted(&lines));
}

#[test]
fn forward_refuses_a_key_that_leads_to_another_set_unless_keys_are_dropped() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "topic create t --queues 1");
    succeed(&cluster, "topic create u --queues 3");
    succeed(&cluster, "group create f --max-retries 0");
    (0..12).for_each(|key| _ = succeed(&cluster, &format!("send t {key} --order-key {key}")));
    let refused = apogee(&cluster, "forward t u --group f --idle 100ms").run();
    refused
        .assert_exit(1)
        .assert_stderr("confined to one broker set")
        .assert_stderr("--drop-order-keys");
    succeed(&cluster, "forward t u --group f --idle 500ms --drop-order-keys");
    let expected: String = (0..12).map(|key| format!("{key}\n")).collect();
    assert_eq!(sorted(&contents(&cluster, "u")), sorted(&expected));
}

#[test]
fn forward_fails_while_its_group_has_dead_letters_and_refuses_one_that_broadcasts() {
    let cluster = cluster_with("fresh\n");
    succeed(&cluster, "forward t u --group f --count 1");
    succeed(&cluster, "send t stale --ttl 1ms");
    apogeemq_tests::wait_until("a dead letter", || {
        succeed(&cluster, "dlq list f").stdout_text().contains("expired")
    });
    let failed = apogee(&cluster, "forward t u --group f --idle 100ms --json").run();
    failed.assert_exit(1).assert_stderr("apogee dlq replay f");
    assert_eq!(failed.json()["dead_letters"], 1);
    succeed(&cluster, "dlq replay f");
    succeed(&cluster, "forward t u --group f --count 1");
    assert_eq!(sorted(&contents(&cluster, "u")), ["fresh", "stale"]);

    succeed(&cluster, "group create all --broadcast");
    let refused = apogee(&cluster, "forward t u --group all --count 1").run();
    refused.assert_exit(1).assert_stderr("broadcasts");
}

#[test]
fn what_cannot_be_atomic_is_wrong_usage() {
    for line in [
        "forward t t --group g",
        "send t --atomic --outbox unused",
        "send --atomic --drain",
        "send t --atomic --mandatory",
    ] {
        Program::apogee().args(line.split(' ')).run().assert_exit(2);
    }
}
