//! `apogee send-status`.

use std::time::Duration;

use apogeemq_client::{CheckAnswer, Client, Message, blocking};
use apogeemq_tests::{Cluster, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{apogee, column, numbered_lines, rows, succeed};

fn sent(cluster: &Cluster, line: &str) -> String {
    let output = apogee(cluster, &format!("send {line} --json")).run();
    output.json()["message_id"].as_str().unwrap().into()
}

fn traced(cluster: &Cluster, what: &str) -> Value {
    let report = succeed(cluster, &format!("send-status {what} --json")).json();
    assert_eq!(report["messages"].as_array().unwrap().len(), 1, "{report}");
    report["messages"][0].clone()
}

fn each(rows: &Value, field: &str) -> Value {
    column(rows.as_array().unwrap(), field)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_group_has_its_own_state() {
    let cluster = Cluster::start();
    let id = sent(&cluster, "t body --key k --tag paid");
    succeed(&cluster, "consume t --group acks --count 1");
    succeed(&cluster, "consume t --group picky --tag other --idle 50ms");
    let (client, mut held) = (Client::connect(cluster.addresses()).await.unwrap(), Vec::new());
    for group in ["holds", "retries", "rejects", "leaves"] {
        let consumer = client.consumer(group).topic("t").member("m1");
        let mut consumer = consumer.subscribe().await.unwrap();
        let delivery = consumer.try_next().await.unwrap().unwrap();
        match group {
            "holds" => held.push((delivery, consumer)),
            "retries" => delivery.retry_after(Duration::from_secs(3600)).await.unwrap(),
            "rejects" => delivery.reject("no stock").await.unwrap(),
            _ => {
                delivery.ack().await.unwrap();
                consumer.close().await.unwrap();
            }
        }
    }
    succeed(&cluster, "group reset leaves --topic t --to first --yes");

    let groups = &traced(&cluster, &id)["groups"];
    let states = json!(["acked", "filtered-out", "in-flight", "retrying", "dead", "waiting"]);
    assert_eq!(each(groups, "state"), states);
    assert_eq!([&groups[2]["member"], &groups[4]["reason"]], ["m1", "no stock"]);
    assert!(groups[3]["due_at"].is_string());
    assert_eq!(&traced(&cluster, "--key k --topic t")["groups"], groups);
    let table = rows(&succeed(&cluster, &format!("send-status {id}")));
    assert!(table.contains(&"rejects dead - 1 - no stock".into()), "{table:?}");

    succeed(&cluster, "dlq purge rejects --yes");
    assert_eq!(traced(&cluster, &id)["groups"][4]["state"], "purged");
    apogee(&cluster, "send-status --key none").run().assert_exit(1).assert_stderr("never stored");
}

#[test]
fn delays_and_transactions_show_as_stages() {
    let cluster = Cluster::builder().broker_flags(["--transaction-check-after", "1h"]).start();
    let stage = |id: &str| traced(&cluster, id)["state"].clone();
    let (later, soon) = (sent(&cluster, "t a --delay 1h"), sent(&cluster, "t b --delay 10ms"));
    assert_eq!(stage(&later), "scheduled");
    succeed(&cluster, &format!("timer cancel t {later} --yes"));
    assert_eq!(stage(&later), "cancelled");
    wait_until("the message to fire", || stage(&soon) == "visible");

    let client = blocking::Client::connect(cluster.addresses()).unwrap();
    let producer = client.transactional_producer("g", "t", |_| Ok(CheckAnswer::Unknown)).unwrap();
    for (decision, expected) in [("commit", "visible"), ("rollback", "rolled-back")] {
        let transaction = producer.begin(Message::new("c")).unwrap();
        let id = transaction.message_id().to_string();
        assert_eq!(stage(&id), "half");
        succeed(&cluster, &format!("txn {decision} {} --yes", transaction.id()));
        assert_eq!(stage(&id), expected);
    }
}

#[test]
fn a_lost_slave_is_named_as_the_cause_of_a_shortfall() {
    let modes = ["--role", "SYNC_MASTER", "--flush", "SYNC_FLUSH"];
    let cluster = Cluster::builder().replicas(2).master_flags(modes).start();
    let id = sent(&cluster, "t a");
    assert_eq!(each(&traced(&cluster, &id)["replicas"], "copy"), json!(["synced", "synced"]));

    cluster.replica(0, 1).kill();
    cluster.wait_in_sync(0, &[0]);
    let id = sent(&cluster, "t b");
    assert_eq!(each(&traced(&cluster, &id)["replicas"], "copy"), json!(["synced", "unknown"]));
    let report = apogee(&cluster, "send-status --probe --json").run().assert_exit(1).json();
    assert_eq!(report["sends"][1]["statuses"], json!({"SEND_OK": 1, "SLAVE_NOT_AVAILABLE": 1}));
    assert_eq!(report["probes"][0]["status"], "SLAVE_NOT_AVAILABLE");
    assert!(report["problems"].to_string().contains("slave 1 is disconnected"), "{report}");
    assert_eq!(report["unreachable"][0]["id"], 1);
}

#[test]
fn every_set_is_probed_and_one_that_is_down_is_named() {
    let mut cluster = Cluster::start();
    apogee(&cluster, "send t").stdin("a\nb\nc\n").run().assert_success();
    let report = succeed(&cluster, "send-status --topic t --json").json();
    assert_eq!(report["sends"][0]["statuses"], json!({"SEND_OK": 3}));
    assert!(report["sends"][0]["p99_ms"].as_f64().unwrap() > 0.0);
    assert_eq!(rows(&succeed(&cluster, "send-status --probe")).pop().unwrap(), "Sends are healthy");

    cluster.add_set(["--flush", "SYNC_FLUSH"]).start();
    let report = succeed(&cluster, "send-status --probe --json").json();
    assert_eq!(each(&report["probes"], "broker"), json!(["broker-a", "broker-b"]));
    assert_eq!(each(&report["sends"], "broker"), json!(["broker-a", "broker-a", "broker-b"]));

    cluster.broker(1).kill();
    let report = apogee(&cluster, "send-status --json").run().assert_exit(1).json();
    assert!(report["problems"][0].as_str().unwrap().starts_with("broker-b: it"), "{report}");
    apogee(&cluster, "send-status --key k").run().assert_exit(1).assert_stderr("of broker-b");
}

#[test]
fn a_message_that_a_paused_slave_holds_up_is_uncommitted() {
    let cluster = Cluster::builder().replicas(2).master_flags(["--role", "SYNC_MASTER"]).start();
    sent(&cluster, "t a");
    cluster.replica(0, 1).pause();
    let _sender = apogee(&cluster, "send t b --key k").spawn();
    let report = wait_for("the master to have it", || {
        let report = apogee(&cluster, "send-status --key k --timeout 500ms --json").run();
        serde_json::from_str::<Value>(report.stdout_text()).ok()?["messages"].get(0).cloned()
    });
    assert_eq!([&report["state"], &report["replicas"][1]["copy"]], ["uncommitted", "unknown"]);
    cluster.replica(0, 1).resume();
    wait_until("the commit", || traced(&cluster, "--key k")["state"] == "visible");
}

#[test]
fn a_slave_says_what_it_can_while_its_set_has_no_master() {
    let cluster = Cluster::builder().replicas(2).master_flags(["--auto-failover", "false"]).start();
    let id = sent(&cluster, "t a");
    succeed(&cluster, "consume t --group g --count 1");
    succeed(&cluster, "group reset g --topic t --to first --yes");
    // Once the slave knows this one to be committed, it knows that of the reset too.
    sent(&cluster, "t b --key later");
    wait_until("the slave to see it", || {
        cluster.broker(0).pause();
        let report = apogee(&cluster, "send-status --key later --timeout 300ms --json").run();
        cluster.broker(0).resume();
        report.stdout_text().contains("visible")
    });
    cluster.broker(0).kill();
    let output = apogee(&cluster, &format!("send-status {id} --json")).run();
    let report = output.assert_exit(1).assert_stderr("no master of broker-a").json();
    assert_eq!(report["messages"][0]["groups"][0]["state"], "waiting-or-in-flight");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_member_of_a_broadcasting_group_has_its_own_state() {
    let cluster = Cluster::start();
    let id = sent(&cluster, "t body");
    let (client, mut consumers) = (Client::connect(cluster.addresses()).await.unwrap(), Vec::new());
    let mut take = async |member: &str| {
        let consumer = client.consumer("g").topic("t").broadcast().member(member);
        let mut consumer = consumer.subscribe().await.unwrap();
        let delivery = consumer.try_next().await.unwrap().unwrap();
        consumers.push(consumer);
        delivery
    };
    take("acks").await.ack().await.unwrap();
    let held = take("holds").await;
    take("retries").await.retry_after(Duration::from_secs(3600)).await.unwrap();
    succeed(&cluster, "consume t --group g --member waits --count 0");
    let groups = &traced(&cluster, &id)["groups"];
    assert_eq!(each(groups, "member"), json!(["acks", "holds", "retries", "waits"]));
    assert_eq!(each(groups, "state"), json!(["acked", "in-flight", "retrying", "waiting"]));

    held.reject("no stock").await.unwrap();
    let states = json!(["acked-or-dead", "acked-or-dead", "retrying", "waiting"]);
    assert_eq!(each(&traced(&cluster, &id)["groups"], "state"), states);
}

#[test]
fn a_parked_transaction_shows_as_that_until_it_is_decided() {
    let flags = ["--transaction-check-after", "100ms", "--transaction-check-interval", "100ms"];
    let cluster = Cluster::builder().broker_flags(flags).start();
    succeed(&cluster, "consume t --group g --count 0");
    let client = blocking::Client::connect(cluster.addresses()).unwrap();
    let producer = client.transactional_producer("p", "t", |_| Ok(CheckAnswer::Unknown)).unwrap();
    let transaction = producer.begin(Message::new("a")).unwrap();
    let (id, decision) = (transaction.message_id().to_string(), transaction.id());
    drop(transaction);
    wait_until("it to be parked", || traced(&cluster, &id)["state"] == "parked");
    assert_eq!(traced(&cluster, &id)["groups"], json!([]));
    succeed(&cluster, &format!("txn commit {decision} --yes"));
    let message = traced(&cluster, &id);
    assert_eq!([&message["state"], &message["groups"][0]["state"]], ["visible", "waiting"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_retention_has_removed_is_known_while_a_copy_is_left() {
    let cluster = Cluster::builder().broker_flags(["--retention-size", "64KiB"]).start();
    succeed(&cluster, "consume t --group idles --count 0");
    let (dead, gone) = (sent(&cluster, "t a --key k"), sent(&cluster, "other b"));
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let mut consumer = client.consumer("rejects").topic("t").subscribe().await.unwrap();
    consumer.try_next().await.unwrap().unwrap().reject("bad").await.unwrap();
    let output = wait_for("retention to delete it", || {
        apogee(&cluster, "send other").stdin(numbered_lines(500)).run().assert_success();
        let output = apogee(&cluster, &format!("send-status {gone}")).run();
        output.stderr.contains("retention has removed it").then_some(output)
    });
    output.assert_exit(1);

    for what in [&*dead, "--key k --topic t"] {
        let message = traced(&cluster, what);
        assert_eq!([&message["state"], &message["topic"]], ["removed", "t"]);
        assert_eq!(each(&message["groups"], "state"), json!(["acked-or-expired", "dead"]));
    }
}

/// The problem that `send-status` reports for a send that gets `status`.
fn problem_of_a_send(cluster: &Cluster, status: &str) -> String {
    assert_eq!(apogee(cluster, "send t b --json").run().json()["status"], status);
    let report = apogee(cluster, "send-status --json --timeout 2s").run().assert_exit(1).json();
    let mut problems = report["problems"].as_array().unwrap().iter().filter_map(Value::as_str);
    let start = format!("broker-a: 1 message to t got {status}: ");
    let cause = problems.find_map(|problem| problem.strip_prefix(&start));
    cause.unwrap_or_else(|| panic!("{report}")).into()
}

#[test]
fn a_slave_that_does_not_confirm_is_named_as_the_cause_of_its_time_out() {
    let modes = ["--role", "SYNC_MASTER", "--replication-timeout", "1s"];
    let cluster = Cluster::builder().replicas(2).master_flags(modes).start();
    succeed(&cluster, "topic create t");
    succeed(&cluster, "topic show t");
    cluster.replica(0, 1).pause();
    let cause = problem_of_a_send(&cluster, "FLUSH_SLAVE_TIMEOUT");
    assert!(cause.contains("slave 1 is ") && cause.contains(" behind, for "), "{cause}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_stalled_disk_is_named_as_the_cause_of_its_time_out() {
    let modes = ["--flush", "SYNC_FLUSH", "--flush-timeout", "1500ms"];
    let cluster = Cluster::builder().broker_flags(modes).build();
    cluster.nameserver(0).start();
    let master = apogeemq_tests::Stallable::launch(cluster.broker(0));
    wait_until("a first send", || {
        apogee(&cluster, "send t a --json").run().json()["status"] == "SEND_OK"
    });
    master.stall();
    let cause = problem_of_a_send(&cluster, "FLUSH_DISK_TIMEOUT");
    assert!(cause.starts_with("the master has waited") && cause.ends_with("its disk"), "{cause}");
    master.recover();
    wait_until("the cause to be in the past", || {
        apogee(&cluster, "send-status").run().stdout_text().contains("the present one keeps up")
    });
}

#[cfg(target_os = "linux")]
#[test]
fn sends_that_are_acknowledged_while_the_disk_hangs_are_not_healthy() {
    let cluster = Cluster::builder().build();
    cluster.nameserver(0).start();
    let master = apogeemq_tests::Stallable::launch(cluster.broker(0));
    wait_until("a first send", || apogee(&cluster, "send t a").run().status.success());
    master.stall();
    succeed(&cluster, "send t b");
    wait_until("the disk to be blamed", || {
        let output = apogee(&cluster, "send-status").run();
        !output.status.success() && output.stdout_text().contains("for its disk")
    });
    master.recover();
    wait_until("health", || apogee(&cluster, "send-status").run().status.success());
}
