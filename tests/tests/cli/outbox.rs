use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use apogeemq_tests::{Cluster, Program, Signal};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{apogee, column, numbered_lines, succeed};

fn send(cluster: &Cluster, folder: &Path, line: &str) -> Program {
    apogee(cluster, &format!("send {line}")).arg("--outbox").arg(folder)
}

fn bring_up(cluster: &Cluster) {
    cluster.nameserver(0).start();
    cluster.broker(0).start();
}

/// The bodies of the topic `t`, each queue's in order.
fn bodies(cluster: &Cluster) -> Vec<String> {
    let count = &succeed(cluster, "topic show t --json").json()["messages"];
    let mut rows =
        succeed(cluster, &format!("consume t --group g --count {count} --json")).json_lines();
    rows.sort_by_key(|row| row["offset"].as_u64());
    rows.iter().map(|row| row["body"].as_str().unwrap().into()).collect()
}

#[test]
fn kept_messages_have_their_own_status_and_go_first_next_time() {
    let (cluster, folder) = (Cluster::builder().build(), tempdir().unwrap());
    let send = |line| send(&cluster, &folder.path().join("new/outbox"), line);
    send("--drain").run().assert_exit(1).assert_stderr("there is no outbox");
    let one = send("t first --order-key k").run();
    assert!(one.assert_exit(1).stdout_text().starts_with("KEPT"), "{one:?}");
    one.assert_stderr("do not send KEPT messages again");
    let many = send("t --order-key k --json").stdin(numbered_lines(3)).run();
    let rows = many.assert_exit(1).assert_stderr("3 KEPT").json_lines();
    assert_eq!(column(&rows, "status"), json!(["KEPT", "KEPT", "KEPT"]));
    assert!(rows[0]["message_id"].is_string() && rows[0]["offset"].is_null());
    let stuck = send("--drain --json --timeout 300ms").run();
    assert_eq!(stuck.assert_exit(1).assert_stderr("still holds 4 messages").json()["waiting"], 4);

    bring_up(&cluster);
    let last = send("t last --order-key k --json --timeout 60s").run().assert_success().json();
    assert_eq!((&last["status"], &last["offset"]), (&json!("SEND_OK"), &json!(4)));
    assert_eq!(bodies(&cluster), ["first", "line 0", "line 1", "line 2", "last"]);
    let left = send("--drain --json").run().assert_success().json();
    assert_eq!(left, json!({"waiting": 0, "set_aside": 0, "bytes": 0, "refused": []}));
}

#[test]
fn a_full_locked_or_damaged_outbox_is_a_clear_error() {
    let (cluster, folder) = (Cluster::builder().build(), tempdir().unwrap());
    let send = |line| send(&cluster, folder.path(), line);
    let full = send("t --outbox-size 1KB --json").stdin(numbered_lines(50)).run();
    let rows = full.assert_exit(1).assert_stderr("is full").json_lines();
    assert_eq!((&rows[0]["status"], &rows[49]["status"]), (&json!("KEPT"), &json!("NOT_STORED")));
    send("t x --guarantee at-most-once").run().assert_exit(2);
    send("t --drain").run().assert_exit(2);

    let (input, mut feed) = std::io::pipe().unwrap();
    let holder = send("t --json").stdin_from(input).spawn();
    feed.write_all(b"held\n").unwrap();
    holder.wait_for_stdout_lines(1);
    let name = format!("{:?} is in use by process {}", folder.path(), holder.pid());
    send("t x").run().assert_exit(1).assert_stderr(&name);
    holder.signal(Signal::KILL);
    holder.wait();

    let file = folder.path().join(format!("{:020}.spool", 1));
    let mut bytes = std::fs::read(&file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(file, bytes).unwrap();
    send("t x").run().assert_exit(1).assert_stderr("is damaged at byte").assert_stderr("--salvage");
    let salvaged = send("--drain --salvage --json --timeout 100ms").run();
    let kept = rows.iter().filter(|row| row["status"] == "KEPT").count();
    assert_eq!(salvaged.assert_stderr("warning: the outbox's file").json()["waiting"], kept);
}

#[test]
fn refused_messages_are_shown_and_can_be_retried_or_discarded() {
    let cluster = Cluster::builder().broker_flags(["--auto-create-topics", "false"]).build();
    let folder = tempdir().unwrap();
    let send = |line| send(&cluster, folder.path(), line).args(["--timeout", "60s"]).run();
    send("t wanted").assert_exit(1);
    send("typo unwanted").assert_exit(1);
    bring_up(&cluster);
    let left = send("--drain --json").assert_exit(1).assert_stderr("set aside 2 messages").json();
    assert_eq!(column(left["refused"].as_array().unwrap(), "body"), json!(["wanted", "unwanted"]));

    succeed(&cluster, "topic create t --queues 1");
    assert!(send("--drain --set-aside retry").assert_exit(1).stdout_text().contains("typo"));
    send("--drain --set-aside discard").assert_success().assert_stderr("Discarded 1 message");
    assert_eq!(bodies(&cluster), ["wanted"]);
}

#[test]
fn killed_at_random_while_the_broker_comes_and_goes_it_loses_and_repeats_nothing() {
    const LINES: usize = 400;
    let (cluster, folder) = (Cluster::start(), tempdir().unwrap());
    succeed(&cluster, "topic create t --queues 2");
    let (broker, mut rng) = (cluster.broker(0), fastrand::Rng::with_seed(6));
    let toggle_broker = || if broker.is_running() { broker.kill() } else { broker.start() };
    let mut reported = BTreeMap::<String, Vec<String>>::new();
    for run in 0..60 {
        let key = ["a", "b", "none"][rng.usize(..3)];
        let flags = if key == "none" { String::new() } else { format!(" --order-key {key}") };
        let body = |line: usize| format!("{key} {run:02} {line:03}");
        let (input, mut feed) = std::io::pipe().unwrap();
        // The size makes for small files, so that some kills hit their coming and going.
        let line = format!("t --json --timeout 300ms --outbox-size 2MB{flags}");
        let service = send(&cluster, folder.path(), &line).stdin_from(input).spawn();

        // With no lines, it is killed while it opens the outbox or delivers the backlog.
        let lines = if rng.u8(..3) == 0 { 0 } else { rng.usize(..LINES) };
        let toggle_at = rng.usize(..2 * LINES);
        for line in 0..lines {
            writeln!(feed, "{}", body(line)).unwrap();
            if line == toggle_at {
                toggle_broker();
            } else if rng.u8(..100) == 0 {
                service.wait_for_stdout_lines(rng.usize(..=line));
            }
        }
        service.wait_for_stdout_lines(rng.usize(..=lines));
        std::thread::sleep(Duration::from_micros(
            rng.u64(..if lines == 0 { 60_000 } else { 3000 }),
        ));
        service.signal(Signal::KILL);
        let output = service.finish();
        assert_eq!(output.status.code(), None, "{output:?}");
        let whole_lines =
            output.stdout_text().split_inclusive('\n').filter(|it| it.ends_with('\n'));
        for (line, row) in whole_lines.enumerate() {
            let row: Value = serde_json::from_str(row).unwrap();
            reported.entry(row["status"].as_str().unwrap().into()).or_default().push(body(line));
        }
        if rng.u8(..4) == 0 {
            toggle_broker();
        }
    }
    if !broker.is_running() {
        broker.start();
    }
    send(&cluster, folder.path(), "--drain --timeout 60s").run().assert_success();

    assert_eq!(Vec::from_iter(reported.keys()), ["KEPT", "SEND_OK"]);
    let stored = bodies(&cluster);
    let distinct = BTreeSet::from_iter(&stored);
    assert_eq!(distinct.len(), stored.len(), "some are stored twice");
    let lost: Vec<_> =
        reported.values().flatten().filter(|body| !distinct.contains(body)).collect();
    assert!(lost.is_empty(), "{lost:?}");
    for key in ["a ", "b "] {
        assert!(stored.iter().filter(|body| body.starts_with(key)).is_sorted(), "key {key}");
    }
}
