//! Restoring a set into its cluster, and a cluster onto new machines.

use std::time::Duration;

use apogeemq_client::{CheckAnswer, Client, Message};
use apogeemq_tests::{Cluster, wait_until, within_deadline};
use serde_json::{Value, json};

use crate::{assert_left, back_up, restore, restore_whole, send, succeed, take, text};

fn bodies(cluster: &Cluster, line: &str) -> Value {
    let listed = succeed(cluster, &format!("{line} --json")).json();
    listed["messages"].as_array().unwrap().iter().map(|message| message["body"].clone()).collect()
}

#[test]
fn a_set_that_lost_every_disk_is_restored_into_its_running_cluster() {
    let shape = Cluster::builder().sets(2).replicas(2).master_flags(["--role", "SYNC_MASTER"]);
    let cluster = shape.start();
    succeed(&cluster, "topic create a --set broker-a");
    succeed(&cluster, "topic create b --set broker-b");
    send(&cluster, "a", 0..50);
    let done = take(&cluster, "a", "g", 20);
    let backup = back_up(&cluster, "--set broker-a");
    send(&cluster, "a", 50..60);
    send(&cluster, "b", 0..10);
    succeed(&cluster, "topic create newer");

    for (id, broker) in cluster.replicas(0).iter().enumerate().rev() {
        broker.kill();
        broker.wipe();
        cluster.wait_for_set(0, "its death", |set| !set.brokers[id].alive);
        succeed(&cluster, &format!("broker remove broker-a {id} --force --yes"));
    }
    let into = cluster.broker(0).data_dir();
    let restored = restore(&cluster, backup.path(), "--set broker-a --json", into).json();
    assert_eq!(restored, json!({"set": "broker-a", "data_dir": text(into), "messages": 50}));
    succeed(&cluster, &format!("store verify {}", text(into)));
    cluster.replicas(0).iter().rev().for_each(|broker| broker.launch());
    cluster.wait_in_sync(0, &[0, 1]);

    send(&cluster, "a", 60..70);
    assert_left(&cluster, "a", "g", (0..50).filter(|n| !done.contains(n)).chain(60..70));
    assert_left(&cluster, "b", "g", 0..10);
    send(&cluster, "newer", 0..40);
    assert_left(&cluster, "newer", "g", 0..40);
    cluster.stop_and_compare(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_whole_cluster_comes_back_at_new_addresses_with_all_that_was_waiting() {
    let flags = ["--retention-size", "64KiB", "--transaction-check-after", "1h"];
    let old = Cluster::builder().sets(2).broker_flags(flags).start();
    let client = Client::connect(old.addresses()).await.unwrap();
    succeed(&old, "topic create t --queues 1 --set broker-a");
    let mut consumer = client.consumer("g").topic("t").subscribe().await.unwrap();
    send(&old, "t", 0..2);
    for _ in 0..2 {
        let delivery = within_deadline("a delivery", consumer.next()).await.unwrap().unwrap();
        let (is_dead, hour) = (delivery.body() == b"0", Duration::from_secs(3600));
        if is_dead { delivery.reject("no") } else { delivery.retry_after(hour) }.await.unwrap();
    }
    consumer.close().await.unwrap();
    succeed(&old, "send t 2 --delay 1h");
    let addresses = old.addresses();
    let begun = tokio::task::spawn_blocking(move || {
        let client = apogeemq_client::blocking::Client::connect(addresses).unwrap();
        let producer = client.transactional_producer("p", "t", |_| Ok(CheckAnswer::Unknown));
        producer.unwrap().begin(Message::new("3")).unwrap().id().to_string()
    });
    let transaction = begun.await.unwrap();
    succeed(&old, "topic create filler --set broker-a");
    wait_until("retention to remove the first segment", || {
        send(&old, "filler", 0..2000);
        !old.broker(0).data_dir().join("log/00000000000000000000.log").exists()
    });
    send(&old, "spread", 0..100);
    let done = take(&old, "spread", "h", 30);
    let backup = back_up(&old, "");
    send(&old, "spread", 100..110);

    let new = Cluster::builder().sets(2).replicas(2).build();
    restore_whole(backup.path(), &new, &["broker-a", "broker-b"]);
    // What follows is asked of a slave that has copied the restored folder.
    succeed(&new, "broker switch broker-a");
    assert_left(&new, "spread", "h", (0..100).filter(|number| !done.contains(number)));
    assert_eq!(bodies(&new, "dlq list g"), json!(["0"]));
    assert_eq!(bodies(&new, "dlq list g"), bodies(&old, "dlq list g"));
    assert_eq!(bodies(&new, "timer list t"), json!(["2"]));
    assert_eq!(bodies(&new, "timer list %RETRY%g"), json!(["1"]));
    succeed(&new, &format!("txn commit {transaction} --yes"));
    succeed(&new, "dlq replay g");
    assert_eq!(take(&new, "t", "g", 2), [0, 3].into());

    // The old cluster is none the wiser, and its folders do not pass for restored ones.
    assert_left(&old, "spread", "h", (0..110).filter(|number| !done.contains(number)));
    old.broker(0).kill();
    old.broker(0).set_flag("--nameservers", &new.addresses());
    old.broker(0).program().run().assert_exit(1).assert_stderr("recovered without broker 0");
}
