//! `apogee lag` over time, and `apogee message tail`.

use std::time::Duration;

use apogeemq_client::Client;
use apogeemq_tests::{Cluster, Process, Signal, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{apogee, closed_pipe, cluster_with, column, numbered_lines, rows, succeed};

/// Waits for a report of `lag --watch --json` whose first group is as `wanted`.
fn reported(watch: &Process, wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for("such a report", || {
        let text = String::from_utf8(watch.stdout()).unwrap();
        let reports = text.lines().flat_map(serde_json::from_str::<Value>);
        reports.map(|report| report["groups"][0].clone()).find(&wanted)
    })
}

#[test]
fn max_age_fails_only_while_an_older_message_waits() {
    let cluster = cluster_with("one\n");
    succeed(&cluster, "consume t --group g --count 0");
    succeed(&cluster, "lag --max-age 1h");
    let late = || apogee(&cluster, "lag --max 5 --max-age 1ms").run();
    wait_until("the message to age", || !late().status.success());
    late().assert_exit(1).assert_stderr("for g on t").assert_stderr("above --max-age 1ms");
    succeed(&cluster, "consume t --group g --count 1");
    late().assert_success();
}

#[tokio::test(flavor = "multi_thread")]
async fn max_age_counts_a_message_that_is_held_and_a_retry_once_it_is_due() {
    let cluster = cluster_with("one\n");
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let mut consumer = client.consumer("g").topic("t").member("hung").subscribe().await.unwrap();
    let late = || apogee(&cluster, "lag --max-age 1ms").run();
    let delivery = consumer.try_next().await.unwrap().unwrap();
    late().assert_exit(1).assert_stderr("that hung holds for g on t");

    succeed(&cluster, "group pause g");
    delivery.retry_after(Duration::from_millis(50)).await.unwrap();
    wait_until("the retry to be overdue", || late().stderr.contains("retry that is due for g"));
    let lag = succeed(&cluster, "lag --max-age 1h --json").json()["groups"][0].take();
    assert!(lag["due_retries"] == 1 && lag["oldest_retry_age_ms"].is_u64(), "{lag}");

    succeed(&cluster, "group resume g");
    let retry = consumer.try_next().await.unwrap().unwrap();
    assert_eq!(succeed(&cluster, "lag --json").json()["groups"][0]["due_retries"], 0);
    retry.retry_after(Duration::from_secs(3600)).await.unwrap();
    late().assert_success();
}

#[test]
fn the_lag_can_be_shown_by_queue() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "topic create t --queues 1");
    succeed(&cluster, "consume t --group g --count 0");
    apogee(&cluster, "send t --order-key k").stdin("a\nb\nc\n").run().assert_success();
    succeed(&cluster, "consume t --group g --count 1");
    let table = rows(&succeed(&cluster, "lag --queues"));
    let queues = table.iter().filter_map(|row| row.strip_prefix("g t broker-"));
    let mut queues: Vec<_> = queues.map(|row| &row[2..15]).collect();
    queues.sort();
    assert_eq!(queues, ["0 0 0 0 0 0 0", "0 1 3 2 2 0 0"], "{table:?}");
}

#[test]
fn rates_need_two_samples_and_a_stalled_group_is_not_catching_up() {
    let cluster = cluster_with("one\n");
    succeed(&cluster, "consume t --group g --count 0");
    assert_eq!(succeed(&cluster, "lag --json").json()["groups"][0].get("send_rate"), None);
    let table = || rows(&succeed(&cluster, "lag --rates --interval 10ms"));
    assert!(table().contains(&"g t 0.0 0.0 not catching up".into()));
    succeed(&cluster, "consume t --group g --count 1");
    assert!(table().contains(&"g t 0.0 0.0 caught up".into()));
    apogee(&cluster, "lag --interval 1s").run().assert_exit(2).assert_stderr("--watch");
}

#[test]
fn a_watch_follows_sends_acks_and_an_outage_and_ends_with_its_latest_verdict() {
    let cluster = cluster_with("one\n");
    succeed(&cluster, "consume t --group g --count 0");
    let watch = apogee(&cluster, "lag --watch --interval 20ms --max 0 --json").spawn();
    watch.wait_for_stderr("above --max 0");
    apogee(&cluster, "send t").stdin(numbered_lines(9)).run().assert_success();
    let behind = reported(&watch, |lag| lag["send_rate"].as_f64() > Some(0.0));
    assert_eq!((&behind["catching_up"], &behind["catch_up_ms"]), (&json!(false), &Value::Null));
    succeed(&cluster, "consume t --group g --count 4");
    let gaining = reported(&watch, |lag| lag["ack_rate"].as_f64() > Some(0.0));
    assert!(gaining["catch_up_ms"].as_u64() > Some(0));

    cluster.broker(0).terminate();
    watch.wait_for_stderr("the total lag is unknown");
    cluster.broker(0).start();
    succeed(&cluster, "consume t --group g --count 6");
    reported(&watch, |lag| lag["total"] == 0);
    watch.signal(Signal::INT);
    watch.finish().assert_success();

    succeed(&cluster, "send t more");
    apogee(&cluster, "lag --watch --max 0").stdout_to(closed_pipe()).run().assert_exit(1);
}

#[test]
fn a_tail_shows_only_new_messages_that_pass_its_filter_and_makes_no_group() {
    let cluster = cluster_with("old\n");
    let all = apogee(&cluster, "message tail t").spawn();
    let some =
        apogee(&cluster, "message tail t --count 1 --json --tag paid --selector n>1").spawn();
    [&all, &some].iter().for_each(|tail| tail.wait_for_stderr("Following t"));
    succeed(&cluster, "send t a --tag paid --property n=1");
    succeed(&cluster, "send t b --tag sent --property n=2");
    cluster.broker(0).restart();
    succeed(&cluster, "send t c --tag paid --property n=2");
    assert_eq!(column(&some.finish().assert_success().json_lines(), "body"), json!(["c"]));
    all.wait_for_stdout_lines(3);
    all.signal(Signal::INT);
    assert_eq!(all.finish().assert_success().stdout_text(), "a\nb\nc\n");
    assert_eq!(succeed(&cluster, "group list --json").json()["groups"], json!([]));

    apogee(&cluster, "message tail t --last 1").stdout_to(closed_pipe()).run().assert_success();
    apogee(&cluster, "message tail nope").run().assert_exit(1).assert_stderr("topic list");
    apogee(&cluster, "message tail t --selector n>").run().assert_exit(2);
    apogee(&cluster, "message tail %DLQ%g --last 1").run().assert_exit(2).assert_stderr("dlq list");
}

#[test]
fn a_tail_starts_with_the_newest_of_all_queues_and_goes_on_without_a_gap() {
    let cluster = Cluster::builder().sets(2).start();
    succeed(&cluster, "topic create t --queues 3");
    apogee(&cluster, "send t").stdin(numbered_lines(500)).run().assert_success();
    for body in ["a", "b", "c", "d"] {
        succeed(&cluster, &format!("send t {body} --order-key {body}"));
    }
    let tail = apogee(&cluster, "message tail t --last 3 --count 4").spawn();
    tail.wait_for_stdout_lines(3);
    succeed(&cluster, "send t e");
    assert_eq!(tail.finish().assert_success().stdout_text(), "b\nc\nd\ne\n");
    let all = succeed(&cluster, "message tail t --last 10000 --count 505");
    assert_eq!(std::collections::BTreeSet::from_iter(all.stdout_text().lines()).len(), 505);
}
