//! Each send status from its real cause, with the default time-outs.

use apogeemq_tests::Cluster;

use crate::support::{TOPIC, connect, send, take};

fn status_of_a_send(cluster: &Cluster, body: &str) -> String {
    let output = cluster.apogee(["send", TOPIC, body, "--json"]).run();
    let status = output.json()["status"].as_str().unwrap().to_owned();
    output.assert_exit(i32::from(status != "SEND_OK"));
    status
}

fn sync_master(replicas: u32) -> apogeemq_tests::ClusterBuilder {
    Cluster::builder().replicas(replicas).master_flags([
        "--role",
        "SYNC_MASTER",
        "--flush",
        "SYNC_FLUSH",
    ])
}

#[tokio::test(flavor = "multi_thread")]
async fn no_slave_gives_slave_not_available_until_one_is_in_sync() {
    let cluster = sync_master(2).build();
    [cluster.nameserver(0), cluster.broker(0)].iter().for_each(|server| server.start());
    assert_eq!(status_of_a_send(&cluster, "0"), "SLAVE_NOT_AVAILABLE");
    cluster.replica(0, 1).start();
    cluster.broker(0).wait_for_log("in_sync=[0, 1]");
    assert_eq!(status_of_a_send(&cluster, "1"), "SEND_OK");
    cluster.replica(0, 1).kill();
    assert_eq!(status_of_a_send(&cluster, "2"), "SLAVE_NOT_AVAILABLE");
    assert_eq!(take(&connect(&cluster).await, "g", 3).await, [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_slave_gives_flush_slave_timeout_and_the_message_is_kept() {
    let cluster = sync_master(2).start();
    let client = connect(&cluster).await;
    send(&client, 0..1).await;
    cluster.replica(0, 1).pause();
    let error = client.producer(TOPIC).send(crate::support::numbered(1)).await.unwrap_err();
    assert_eq!(error.status_name(), "FLUSH_SLAVE_TIMEOUT", "{error}");
    cluster.replica(0, 1).resume();
    assert_eq!(take(&client, "g", 2).await, [0, 1]);
}

#[test]
fn min_in_sync_says_how_many_copies_earn_a_send_ok() {
    let cluster = sync_master(3).master_flags(["--min-in-sync", "3"]).start();
    assert_eq!(status_of_a_send(&cluster, "0"), "SEND_OK");
    cluster.replica(0, 2).kill();
    assert_eq!(status_of_a_send(&cluster, "1"), "SLAVE_NOT_AVAILABLE");
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_sync_gives_flush_disk_timeout_and_the_master_is_replaced() {
    let cluster = sync_master(3).build();
    cluster.nameserver(0).start();
    let master = apogeemq_tests::Stallable::launch(cluster.broker(0));
    (1..3).for_each(|id| cluster.replica(0, id).start());
    let client = connect(&cluster).await;
    send(&client, 0..1).await;

    master.stall();
    assert_eq!(status_of_a_send(&cluster, "1"), "FLUSH_DISK_TIMEOUT");
    cluster.wait_in_sync(0, &[1, 2]);
    assert_eq!(status_of_a_send(&cluster, "2"), "SEND_OK");
    assert_eq!(take(&client, "g", 3).await, [0, 1, 2]);

    master.recover();
    let set = cluster.wait_for_set(0, "the old master to be in sync", |set| set.brokers[0].in_sync);
    assert_eq!(set.master, Some(1));
}
