//! Consumers, readers and administration while masters and nameservers change.

use apogeemq_client::admin::SetInfo;
use apogeemq_client::{Guarantee, RefusalCode, Seek, Start};

use super::lossy::Lossy;
use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn work_that_is_finished_during_a_failover_is_not_delivered_again() {
    let cluster = replicated(3);
    let (lossy, client) = Lossy::connect(&cluster).await;
    let mut consumer = subscribe(&client).await;
    send_numbers(&client, 0..10).await;
    let held = take(&mut consumer, 10).await;

    let loss = lossy.lose_answers();
    cluster.broker(0).pause();
    let confirmations: Vec<_> = held.into_iter().map(Delivery::ack).collect();
    cluster.broker(0).kill();
    drop(loss);
    try_join_all(confirmations).await.unwrap();
    send_numbers(&client, 10..20).await;
    assert_numbers(&consume(&mut consumer, 10).await, 10..20);
    consumer.close().await.unwrap();
    assert_eq!(lag(&client).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn planned_switches_fail_no_send_even_at_most_once() {
    let cluster = replicated(3);
    let client = connect(&cluster).await;
    let (admin, mut consumer) = (client.admin(), subscribe(&client).await);
    let producer = client.producer(TOPIC).guarantee(Guarantee::AtMostOnce);
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let load = tokio::spawn(async move {
        let mut sent = 0;
        while !*stopped.borrow() {
            producer.send(Message::new(sent.to_string())).await.unwrap();
            sent += 1;
        }
        sent
    });
    for (successor, master) in [(Some(2), 2), (None, 0)] {
        cluster.wait_in_sync(0, &[0, 1, 2]);
        admin.switch_master("broker-a", successor).await.unwrap();
        assert_eq!(cluster.wait_for_master(0), master);
        assert!(lag(&client).await.is_some());
    }
    stop.send_replace(true);
    let (sent, mut seen) = (load.await.unwrap(), BTreeSet::new());
    while seen.len() < sent {
        seen.insert(number(&consume(&mut consumer, 1).await[0]));
    }
    consumer.close().await.unwrap();
    assert_eq!(stored_count(&client).await, sent as u64);
    let unknown = admin.switch_master("broker-z", None).await.unwrap_err();
    assert_eq!(unknown.to_string(), "there is no broker set \"broker-z\"");
}

#[tokio::test(flavor = "multi_thread")]
async fn slaves_serve_readers_and_look_ups_until_a_master_is_elected() {
    let flags = ["--role", "SYNC_MASTER", "--auto-failover", "false"];
    let cluster = Cluster::builder().replicas(3).master_flags(flags).start();
    let client = connect(&cluster).await;
    let (admin, receipts) = (client.admin(), send_numbers(&client, 0..10).await);
    let mut reader = client.reader(TOPIC).open().await.unwrap();
    let set = async || admin.cluster().await.unwrap().sets.remove(0);
    let stored_at = std::time::Instant::now();
    wait_until_async("the slaves know what is committed", async || {
        let since = stored_at.elapsed();
        let logs: Vec<_> = set().await.brokers.iter().filter_map(|broker| broker.log).collect();
        logs.len() == 3 && logs.iter().all(|log| log.age < since && log.committed == logs[0].end)
    })
    .await;
    let SetInfo { sync_replication, min_in_sync, auto_failover, short_of_copies, .. } = set().await;
    assert_eq!(
        (sync_replication, min_in_sync, auto_failover, short_of_copies),
        (true, 2, false, false)
    );

    take_down(&cluster, &client, 0).await;
    assert_numbers(&take(&mut reader, 10).await, 0..10);
    reader.seek(Seek::First).await.unwrap();
    assert_numbers(&take(&mut reader, 10).await, 0..10);
    let found = admin.find_by_id(TOPIC, &receipts[3].message_id()).await.unwrap();
    assert_numbers(&found.messages, 3..4);
    let mut late = client.reader(TOPIC).start(Start::Last).open().await.unwrap();

    admin.elect_master("broker-a", 2, false).await.unwrap();
    let second = admin.elect_master("broker-a", 1, true).await.unwrap_err();
    assert_eq!(second.refusal_code(), Some(RefusalCode::Conflict), "{second}");
    cluster.wait_in_sync(0, &[1, 2]);
    send_numbers(&client, 10..11).await;
    assert_numbers(&take(&mut reader, 1).await, 10..11);
    assert_numbers(&take(&mut late, 1).await, 10..11);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nameserver_that_is_cut_off_with_the_master_does_not_hide_its_successor() {
    let builder = Cluster::builder().nameservers(3).replicas(3).partitionable();
    let cluster = builder.master_flags(["--role", "SYNC_MASTER"]).start();
    // It is told of one nameserver only, which goes on answering it.
    let builder = Client::builder(cluster.nameserver(0).address()).timeout(DEADLINE);
    let client = builder.connect().await.unwrap();
    send_numbers(&client, 0..10).await;
    cluster.network().split_off([cluster.nameserver(0)]);
    cluster.broker(0).kill();
    send_numbers(&client, 10..20).await;
    assert_numbers(&take(&mut client.reader(TOPIC).open().await.unwrap(), 20).await, 0..20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_outlives_the_only_nameserver_that_it_was_given() {
    let mut cluster = Cluster::start();
    let client = connect(&cluster).await;
    let admin = client.admin();
    send(&client, "0").await;
    for id in [2, 3] {
        let joiner = cluster.add_nameserver();
        joiner.launch();
        admin.add_nameserver(id, &joiner.address()).await.unwrap();
        joiner.wait_ready();
    }
    let members = async || admin.cluster().await.unwrap().nameservers;
    wait_until_async("three answer", async || {
        members().await.iter().filter(|n| n.answers).count() == 3
    })
    .await;
    cluster.nameserver(0).kill();
    admin.remove_nameserver(1).await.unwrap();
    assert_eq!(Vec::from_iter(members().await.iter().map(|member| member.id)), [2, 3]);
}
