//! `broker drain` and `set remove`.

use std::time::Duration;

use apogeemq_client::{CheckAnswer, Client, Message};
use apogeemq_tests::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::{apogee, column, numbered_lines, rows, succeed, total_lag};

fn sets(cluster: &Cluster, field: &str) -> Value {
    column(succeed(cluster, "cluster status --json").json()["sets"].as_array().unwrap(), field)
}

/// The rows with which the removal of `broker-b` is refused.
fn holdings(cluster: &Cluster) -> Vec<String> {
    let output = apogee(cluster, "set remove broker-b --yes").run();
    rows(output.assert_exit(1).assert_stderr("broker-b is not empty")).split_off(1)
}

#[test]
fn a_drain_outlasts_its_master_and_the_nameserver_and_shows_everywhere() {
    let cluster = Cluster::builder().sets(2).replicas(2).start();
    succeed(&cluster, "topic create both");
    succeed(&cluster, "topic create solo --set broker-b");
    succeed(&cluster, "broker drain broker-b").assert_stderr("every set of solo is draining");
    cluster.broker(1).kill();
    cluster.wait_for_new_master(1, 0);
    cluster.nameserver(0).restart();
    cluster.wait_for_master(1);

    let refused = apogee(&cluster, "send solo x --order-key k --json").run();
    assert_eq!(refused.assert_exit(1).json()["status"], "NOT_STORED");
    for topic in ["both", "new"] {
        let sent = apogee(&cluster, &format!("send {topic} --json")).stdin(numbered_lines(50));
        let sent = sent.run().assert_success().json_lines();
        assert_eq!(column(&sent, "broker"), json!(vec!["broker-a"; 50]));
    }
    assert!(!succeed(&cluster, "topic show new").stdout_text().contains("broker-b"));

    assert_eq!(sets(&cluster, "drain"), json!(["off", "all"]));
    assert!(succeed(&cluster, "cluster status").stdout_text().contains("degraded,draining"));
    let report = apogee(&cluster, "send-status --probe --json").run().assert_exit(1).json();
    assert_eq!(report["problems"], json!(["solo: every set of the topic is draining"]));
    assert_eq!(report["draining"], json!(["broker-b"]));
    assert_eq!(column(report["probes"].as_array().unwrap(), "broker"), json!(["broker-a"]));
    assert!(report["sends"].to_string().contains("DRAINING"), "{report}");
    succeed(&cluster, "send-status --topic both");
    let report = apogee(&cluster, "doctor --json").run().assert_exit(1).json();
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = findings.filter(|finding| finding["check"] == "draining");
    assert_eq!(column(findings, "subject"), json!(["solo", "broker-b"]));

    succeed(&cluster, "broker drain broker-b --keep-keys");
    succeed(&cluster, "send solo x --order-key k");
    apogee(&cluster, "send solo x").run().assert_exit(1).assert_stderr("only messages with order");
    succeed(&cluster, "broker undrain broker-b");
    succeed(&cluster, "send solo x");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_set_is_removed_only_once_all_that_it_holds_is_dealt_with() {
    let cluster = Cluster::builder().sets(2).broker_flags(["--transaction-check-after", "1h"]);
    let cluster = cluster.start();
    let client = Client::connect(cluster.addresses()).await.unwrap();
    succeed(&cluster, "send-status --probe");
    for topic in ["t", "unread"] {
        succeed(&cluster, &format!("topic create {topic} --queues 1 --set broker-b"));
        apogee(&cluster, &format!("send {topic}")).stdin("a\nb\nc\n").run().assert_success();
    }
    succeed(&cluster, "send t later --delay 1h");
    let undecided = |_| async { Ok(CheckAnswer::Unknown) };
    let producer = client.transactional_producer("p", "t").build(undecided).await.unwrap();
    let transaction = producer.begin(Message::new("half")).await.unwrap();
    let mut consumer = client.consumer("g").topic("t").subscribe().await.unwrap();
    let [first, second] = [consumer.try_next().await, consumer.try_next().await];
    succeed(&cluster, "broker drain broker-b");
    first.unwrap().unwrap().retry_after(Duration::from_secs(3600)).await.unwrap();
    second.unwrap().unwrap().reject("bad").await.unwrap();
    consumer.close().await.unwrap();

    let all = ["unacked t g 1", "retries t g 1", "dead-letters t g 1", "timers t - 1"];
    let all = [&all[..], &["half-messages t - 1", "unsubscribed unread - 3"]].concat();
    assert_eq!(holdings(&cluster), all);
    let report = apogee(&cluster, "set remove broker-b --json").run().assert_exit(1).json();
    let timers = json!({"kind": "timers", "topic": "t", "group": null, "messages": 1});
    assert_eq!((&report["total"], &report["holdings"][3]), (&json!(8), &timers));
    let unasked = apogee(&cluster, "set remove broker-b --force").run();
    unasked.assert_exit(2).assert_stderr("half-messages").assert_stderr("all of that is lost");
    assert!(client.admin().remove_set("broker-b", false).await.is_err());

    transaction.commit().await.unwrap();
    succeed(&cluster, "timer cancel t --all --yes");
    succeed(&cluster, "topic delete unread --yes");
    succeed(&cluster, "consume t --group g --count 2");
    assert_eq!(holdings(&cluster), ["retries t g 1", "dead-letters t g 1"]);
    succeed(&cluster, "dlq purge g --yes");
    succeed(&cluster, "group reset g --topic t --to last --yes");

    let refuse = |reason| {
        let output = apogee(&cluster, "set remove broker-b --yes").run();
        output.assert_exit(1).assert_stderr(reason);
    };
    refuse("\"t\" has queues on set \"broker-b\" alone");
    succeed(&cluster, "topic grow t --add-set broker-a");
    succeed(&cluster, "broker drain broker-b --keep-keys");
    refuse("still takes sends");
    succeed(&cluster, "broker drain broker-b");
    apogee(&cluster, "set remove broker-b").run().assert_exit(2).assert_stderr("--yes");
    succeed(&cluster, "set remove broker-b --yes");

    assert_eq!(cluster.broker(1).wait_for_exit().code(), Some(1));
    cluster.broker(1).launch();
    assert_eq!(cluster.broker(1).wait_for_exit().code(), Some(1));
    assert!(cluster.broker(1).log().contains("was removed from the cluster"));
    assert_eq!(sets(&cluster, "name"), json!(["broker-a"]));
    succeed(&cluster, "send t after --order-key k");
    assert_eq!(total_lag(&cluster), 1);

    cluster.broker(1).wipe();
    cluster.broker(1).start();
    succeed(&cluster, "topic create again --set broker-b");
    succeed(&cluster, "send again x");
}

#[test]
fn a_set_without_a_master_is_never_taken_for_empty() {
    let cluster = Cluster::builder().sets(2).start();
    let run = |line: &str| apogee(&cluster, line).run();
    run("consume orders --group g --count 0").assert_success();
    run("broker drain broker-b").assert_success();
    cluster.broker(1).kill();
    wait_until("the master to be missed", || sets(&cluster, "master")[1].is_null());
    run("set remove broker-b --yes").assert_exit(1).assert_stderr("holds is unknown");

    run("broker remove broker-b 0 --yes").assert_exit(1).assert_stderr("--force");
    run("broker remove broker-b 0 --force --yes").assert_success().assert_stderr("is lost");
    run("lag").assert_exit(1);
    run("set remove broker-b --yes").assert_exit(1).assert_stderr("holds is unknown");
    run("set remove broker-b --force --yes").assert_success().assert_stderr("is lost");

    (0..8).for_each(|key| _ = run(&format!("send orders m --order-key {key}")).assert_success());
    assert_eq!(total_lag(&cluster), 8);
}

#[test]
fn the_topic_of_an_exclusive_group_moves_as_the_refusal_says() {
    let cluster = Cluster::builder().sets(2).start();
    let pass = |line: &str| {
        succeed(&cluster, &format!("send t {line}"));
        let consumed = succeed(&cluster, "consume t -g g --exclusive --count 1");
        assert_eq!(consumed.stdout_text(), format!("{line}\n"));
    };
    succeed(&cluster, "topic create t --set broker-b");
    pass("before");
    succeed(&cluster, "broker drain broker-b");
    for line in ["set remove broker-b --yes", "topic grow t --add-set broker-a"] {
        let steps = "`apogee topic delete t` and `apogee topic create t --set SET`";
        apogee(&cluster, line).run().assert_exit(1).assert_stderr(steps);
    }
    succeed(&cluster, "topic delete t --yes");
    succeed(&cluster, "topic create t --set broker-a");
    succeed(&cluster, "set remove broker-b --yes");
    pass("after");
}
