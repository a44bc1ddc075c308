//! `apogee send-status`.

use std::time::Duration;

use apogeemq_client::{CheckAnswer, Client, Message, blocking};
use apogeemq_tests::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::{apogee, column, rows, succeed};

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
    let report = apogeemq_tests::wait_for("the master to have it", || {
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
