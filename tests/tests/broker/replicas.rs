//! Slaves catching up, and replicas that have lost or damaged some of their log.

use std::os::unix::fs::FileExt;

use apogeemq_client::Client;
use apogeemq_tests::{Cluster, ClusterBuilder, Server, wait_until};

use crate::support::{TOPIC, connect, files, lag, send, take};

fn pair(flush: &str) -> ClusterBuilder {
    let modes = ["--role", "SYNC_MASTER", "--min-in-sync", "1", "--flush", flush];
    Cluster::builder().replicas(2).broker_flags(["--segment-size", "16KiB"]).master_flags(modes)
}

fn rot(broker: &Server, segment: usize) {
    let path = &files(&broker.data_dir().join("log"), "log")[segment];
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(b"rot", 2000).unwrap();
}

fn wait_for_checkpoint(broker: &Server) {
    let dir = broker.data_dir();
    wait_until("every index and a checkpoint", || {
        dir.join("checkpoint").exists()
            && files(&dir.join("index"), "index").len() + 1 == files(&dir.join("log"), "log").len()
    });
}

/// Leaves a killed broker's folder as a power cut could: the boot has changed, and only `kept`
/// segments were synced.
fn lose_tail(broker: &Server, kept: usize) {
    let dir = broker.data_dir();
    let derived = ["custody", "synced", "checkpoint"].map(|name| dir.join(name));
    for path in files(&dir.join("log"), "log").split_off(kept).into_iter().chain(derived) {
        let _ = std::fs::remove_file(path);
    }
}

async fn send_while(client: &Client, first: u32, mut busy: impl FnMut() -> bool) -> u32 {
    let mut next = first;
    apogeemq_tests::wait_until_async("the slave", async || {
        send(client, next..next + 10).await;
        next += 10;
        !busy()
    })
    .await;
    next
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_and_a_wiped_slave_catch_up_while_the_master_serves_in_every_mode() {
    for (role, flush) in [
        ("ASYNC_MASTER", "ASYNC_FLUSH"),
        ("ASYNC_MASTER", "SYNC_FLUSH"),
        ("SYNC_MASTER", "ASYNC_FLUSH"),
        ("SYNC_MASTER", "SYNC_FLUSH"),
    ] {
        let cluster = pair(flush).master_flags(["--role", role]).build();
        let slave = cluster.replica(0, 1);
        [cluster.nameserver(0), cluster.broker(0)].iter().for_each(|server| server.start());
        let (client, mut sent) = (connect(&cluster).await, 500);
        send(&client, 0..sent).await;
        take(&client, "g", 100).await;
        for _ in 0..2 {
            slave.launch();
            sent = send_while(&client, sent, || !slave.log().contains("ready to serve")).await;
            slave.kill();
            slave.wipe();
        }
        slave.start();
        cluster.broker(0).kill();
        assert_eq!(take(&client, "g", sent as usize - 100).await, Vec::from_iter(100..sent));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slave_behind_retention_starts_from_a_snapshot_and_can_lead() {
    let cluster = pair("ASYNC_FLUSH").broker_flags(["--retention-size", "128KiB"]).start();
    let (client, master, slave) =
        (connect(&cluster).await, cluster.broker(0), cluster.replica(0, 1));
    send(&client, 0..50).await;
    take(&client, "g", 20).await;
    slave.kill();
    send(&client, 50..1500).await;
    wait_until("retention", || files(&master.data_dir().join("log"), "log").len() < 12);
    slave.start();
    assert!(slave.log().contains("starting from its snapshot"));

    let left = lag(&client, "g").await.unwrap() as u32;
    master.kill();
    assert_eq!(take(&client, "g", left as usize).await, Vec::from_iter(1500 - left..1500));
    master.start();
    send(&client, 1500..3000).await;
    wait_until("retention on a slave", || files(&master.data_dir().join("log"), "log").len() < 12);
    cluster.stop_and_compare(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_mends_old_damage_from_its_slave_and_its_consumers_never_notice() {
    let cluster = pair("ASYNC_FLUSH").start();
    let (client, master) = (connect(&cluster).await, cluster.broker(0));
    send(&client, 0..300).await;
    wait_for_checkpoint(master);
    master.restart();
    cluster.wait_in_sync(0, &[0, 1]);
    let leader = cluster.replica(0, cluster.wait_for_master(0));
    wait_for_checkpoint(leader);
    rot(leader, 0);
    rot(leader, 2);

    assert_eq!(take(&client, "g", 300).await, Vec::from_iter(0..300));
    assert_eq!(leader.log().matches("mended damage").count(), 2);
    cluster.stop_and_compare(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_cannot_start_for_damage_fetches_its_log_again_and_does_not_lead_before() {
    let cluster = pair("SYNC_FLUSH").start();
    let (client, master, slave) =
        (connect(&cluster).await, cluster.broker(0), cluster.replica(0, 1));
    send(&client, 0..30).await;
    slave.pause();
    master.kill();
    slave.kill();
    rot(master, 0);

    master.launch();
    master.wait_for_log("another replica is in sync");
    cluster.wait_for_set(0, "the damaged broker to be out of sync", |set| !set.brokers[0].in_sync);
    assert_ne!(cluster.view(0).unwrap().master, Some(0));
    slave.start();
    master.wait_ready();
    slave.kill();
    assert_eq!(take(&client, "g", 30).await, Vec::from_iter(0..30));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_that_lost_its_page_cache_is_not_elected_over_a_slave_that_did_not() {
    let cluster = pair("ASYNC_FLUSH").start();
    let (client, master, slave) =
        (connect(&cluster).await, cluster.broker(0), cluster.replica(0, 1));
    send(&client, 0..300).await;
    slave.pause();
    master.kill();
    slave.kill();
    lose_tail(master, 1);

    master.launch();
    cluster.wait_for_set(0, "no master", |set| {
        set.brokers[0].suspect && !set.brokers[1].alive && set.master.is_none()
    });
    slave.start();
    assert_eq!(cluster.wait_for_master(0), 1);
    assert_eq!(take(&client, "g", 300).await, Vec::from_iter(0..300));
    master.wait_ready();
    cluster.stop_and_compare(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn when_every_replica_lost_its_page_cache_the_longest_log_wins() {
    let cluster = pair("ASYNC_FLUSH").replicas(3).start();
    let client = connect(&cluster).await;
    send(&client, 0..300).await;
    cluster.replicas(0).iter().for_each(Server::pause);
    cluster.servers().for_each(Server::kill);
    let all = files(&cluster.replica(0, 2).data_dir().join("log"), "log").len();
    cluster.replicas(0).iter().zip([2, 1, all]).for_each(|(broker, kept)| lose_tail(broker, kept));

    cluster.nameserver(0).start();
    (0..2).for_each(|id| cluster.replica(0, id).launch());
    cluster.wait_for_set(0, "no master", |set| !set.brokers[2].alive && set.master.is_none());
    cluster.replica(0, 2).start();
    assert_eq!(cluster.wait_in_sync(0, &[0, 1, 2]).master, Some(2));
    assert_eq!(take(&client, "g", 300).await, Vec::from_iter(0..300));
    cluster.stop_and_compare(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_fixed_roles_no_slave_is_promoted_and_the_master_fetches_the_tail_that_it_lost() {
    let cluster = pair("ASYNC_FLUSH").master_flags(["--auto-failover", "false"]).start();
    let (client, master) = (connect(&cluster).await, cluster.broker(0));
    send(&client, 0..300).await;
    master.kill();
    lose_tail(master, 1);
    cluster.wait_for_set(0, "no master", |set| set.master.is_none());

    master.start();
    assert!(master.log().contains("fetched records that this log had lost"));
    assert_eq!(take(&client, "g", 300).await, Vec::from_iter(0..300));
    assert!(master.terminate().success());
    assert_eq!(cluster.wait_for_set(0, "no master", |set| set.master.is_none()).epoch, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_forced_election_the_old_master_sets_its_extra_records_aside_and_follows() {
    let cluster = pair("SYNC_FLUSH").start();
    let (client, master, slave) =
        (connect(&cluster).await, cluster.broker(0), cluster.replica(0, 1));
    send(&client, 0..100).await;
    slave.kill();
    send(&client, 100..300).await;
    master.kill();
    slave.launch();
    cluster.wait_for_set(0, "no master", |set| set.master.is_none() && set.brokers[1].alive);
    client.admin().elect_master("broker-a", 1, false).await.unwrap_err();
    client.admin().elect_master("broker-a", 1, true).await.unwrap();
    send(&client, 300..310).await;

    master.start();
    assert!(!files(&master.data_dir().join("discarded/1"), "log").is_empty());
    slave.kill();
    assert_eq!(take(&client, "g", 110).await, Vec::from_iter((0..100).chain(300..310)));
    assert_eq!(
        client
            .admin()
            .topic(TOPIC)
            .await
            .unwrap()
            .queues
            .iter()
            .map(|queue| queue.end)
            .sum::<u64>(),
        110
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_that_is_restored_from_an_older_copy_catches_up_rather_than_leads() {
    let cluster = pair("SYNC_FLUSH").broker_flags(["--segment-size", "1MiB"]).start();
    let (client, master, slave) =
        (connect(&cluster).await, cluster.broker(0), cluster.replica(0, 1));
    let paths = ["log/00000000000000000000.log", "synced"].map(|name| master.data_dir().join(name));
    master.pause();
    let older = paths.each_ref().map(|path| std::fs::read(path).unwrap());
    master.resume();
    send(&client, 0..100).await;
    cluster.stop_and_compare(0);
    cluster.nameserver(0).kill();

    paths.iter().zip(older).for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    cluster.nameserver(0).start();
    master.launch();
    master.wait_for_log("registered");
    slave.start();
    assert_eq!(take(&client, "g", 100).await, Vec::from_iter(0..100));
    assert_eq!(cluster.wait_in_sync(0, &[0, 1]).master, Some(1));
}

#[test]
fn a_new_broker_0_that_names_no_modes_leaves_the_sets_as_they_are() {
    let cluster = pair("SYNC_FLUSH").start();
    let before = cluster.view(0).unwrap().settings;
    cluster.broker(0).kill();
    cluster.wait_for_new_master(0, 0);

    let replacement =
        Server::broker(apogeemq_tests::Port::reserve(), ["--nameservers", &cluster.addresses()]);
    replacement.start();
    assert_eq!(cluster.view(0).unwrap().settings, before);
    replacement.set_flag("--flush", "ASYNC_FLUSH");
    replacement.restart();
    cluster.replica(0, 1).wait_for_log("broker 0 has changed the set's modes");
}
