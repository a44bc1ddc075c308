use apogeemq_client::{CheckAnswer, Message, blocking};
use apogeemq_tests::{Cluster, wait_until};
use serde_json::json;

use crate::{apogee, column, rows, succeed};

/// Leaves a transaction undecided, and returns its id and its message's id.
fn begin(producer: &blocking::TransactionalProducer, body: &'static str) -> (String, String) {
    let transaction = producer.begin(Message::new(body).key(body)).unwrap();
    (transaction.id().to_string(), transaction.message_id().to_string())
}

fn unsure(client: &blocking::Client, group: &str, topic: &str) -> blocking::TransactionalProducer {
    client.transactional_producer(group, topic, |_| Ok(CheckAnswer::Unknown)).unwrap()
}

#[test]
fn they_are_listed_shown_and_decided_once() {
    let cluster = Cluster::builder().broker_flags(["--transaction-check-after", "1h"]).start();
    assert_eq!(rows(&succeed(&cluster, "txn list")), ["Open: 0. Parked: 0"]);
    succeed(&cluster, "topic create t --queues 1");
    let client = blocking::Client::connect(cluster.addresses()).unwrap();
    let (ours, theirs) = (unsure(&client, "g", "t"), unsure(&client, "h", "u"));
    let [(yes, message), (no, _)] = ["yes", "no\x1b"].map(|body| begin(&ours, body));
    let (other, _) = begin(&theirs, "other");

    for (flags, ids) in [
        ("", json!([yes, no, other])),
        (" --topic t", json!([yes, no])),
        (" --group h", json!([other])),
        (" --topic t --group h", json!([])),
    ] {
        let list = succeed(&cluster, &format!("txn list --json{flags}")).json();
        assert_eq!(column(list["transactions"].as_array().unwrap(), "id"), ids);
        assert_eq!(list["open"], ids.as_array().unwrap().len());
    }
    let table = rows(&succeed(&cluster, "txn list --limit 2"));
    assert_eq!(table[0], "ID STATE CHECKS BEGUN GROUP MESSAGE KEYS");
    assert!(table[1].starts_with(&format!("{yes} open 0 ")), "{table:?}");
    assert!(table[1].ends_with(&format!(" g {message} yes")) && table[2].ends_with("no\\u{1b}"));
    assert_eq!(table[4], "Open: 3. Parked: 0. The first 2 are shown; --limit shows more");

    apogee(&cluster, &format!("txn commit {yes}")).run().assert_exit(2).assert_stderr("--yes");
    for _ in 0..2 {
        let done = succeed(&cluster, &format!("txn commit {yes} --yes --json")).json();
        assert_eq!(done, json!({"result": "committed", "kind": "transaction", "name": yes}));
        succeed(&cluster, &format!("txn rollback {no} --yes"));
    }
    let fails =
        |line: String, why| _ = apogee(&cluster, &line).run().assert_exit(1).assert_stderr(why);
    fails(format!("txn rollback {yes} --yes"), "had already been committed");
    fails(format!("txn commit {no} --yes"), "had already been rolled back");
    fails(format!("txn recheck {no}"), "neither open nor parked");
    assert_eq!(succeed(&cluster, "consume t --group c --idle 500ms").stdout_text(), "yes\n");

    let shown = succeed(&cluster, &format!("txn show t {message} --json")).json();
    assert_eq!(
        [&shown["id"], &shown["state"], &shown["message"]["body"]],
        [&yes, "committed", "yes"]
    );
    let shown = rows(&succeed(&cluster, &format!("txn show {no}")));
    assert_eq!(shown[1..3], ["State rolled-back", "Group g"]);

    let absent = yes.replace(":0:0:", ":0:99:");
    fails(format!("txn show {absent}"), "does not exist");
    fails(format!("txn commit {absent} --yes"), "does not exist");
    fails("txn show t nothing".into(), "no transaction in t");
    fails("send RMQ_SYS_TRANS_HALF_TOPIC x".into(), "is reserved");
    for line in [
        "txn show t",
        "txn commit t:a:1 --yes",
        "txn recheck",
        "bench txn --guarantee at-most-once",
    ] {
        apogee(&cluster, line).run().assert_exit(2);
    }
    succeed(&cluster, "topic delete u --yes");
    succeed(&cluster, "topic create u");
    fails(format!("txn commit {other} --yes"), "was deleted");
    cluster.broker(0).kill();
    let output = apogee(&cluster, "txn list --json").run();
    assert_eq!(output.assert_exit(1).assert_stderr("out of reach").json()["open"], json!(null));
}

#[test]
fn parked_ones_are_listed_and_rechecked() {
    let cluster = Cluster::builder()
        .broker_flags(["--transaction-check-after", "100ms", "--transaction-max-checks", "1"])
        .broker_flags(["--transaction-check-interval", "100ms"])
        .start();
    let client = blocking::Client::connect(cluster.addresses()).unwrap();
    let producer = unsure(&client, "g", "t");
    let ids = ["a", "b", "c"].map(|body| begin(&producer, body).0);
    let list = || succeed(&cluster, "txn list --parked --json").json();
    wait_until("parking", || list()["parked"] == 3);
    producer.shutdown().unwrap();

    succeed(&cluster, &format!("txn recheck {}", ids[0]));
    let parked = list();
    assert_eq!((&parked["open"], &parked["parked"]), (&json!(1), &json!(2)));
    assert_eq!(column(parked["transactions"].as_array().unwrap(), "checks"), json!([1, 1]));
    let rechecked = succeed(&cluster, "txn recheck --parked --json").json();
    assert_eq!(rechecked, json!({"result": "rechecked", "transactions": 2}));
    let _sure = client.transactional_producer("g", "t", |_| Ok(CheckAnswer::Commit)).unwrap();
    let consumed = succeed(&cluster, "consume t --group c --count 3");
    assert_eq!(crate::sorted(consumed.stdout_text()), ["a", "b", "c"]);
}
