use std::os::unix::fs::FileExt;

use apogeemq_tests::{Cluster, Port, wait_until, wait_until_async, within_deadline};

use crate::support::{TOPIC, connect, files, lag, send, take};

const SMALL_SEGMENTS: [&str; 2] = ["--segment-size", "16KiB"];

#[tokio::test(flavor = "multi_thread")]
async fn messages_and_positions_survive_kill_and_sigterm_in_both_flush_modes() {
    for flush in ["ASYNC_FLUSH", "SYNC_FLUSH"] {
        let cluster = Cluster::builder()
            .broker_flags(SMALL_SEGMENTS)
            .broker_flags(["--flush", flush])
            .start();
        let (client, broker) = (connect(&cluster).await, cluster.broker(0));
        assert!(broker.log().contains(&format!("{flush}: ")));
        send(&client, 0..300).await;
        assert_eq!(take(&client, "g", 100).await, Vec::from_iter(0..100));
        broker.restart();
        assert_eq!(take(&client, "g", 100).await, Vec::from_iter(100..200));
        assert!(broker.terminate().success() && broker.log().contains("stopped cleanly"));
        broker.start();
        assert_eq!(take(&client, "g", 100).await, Vec::from_iter(200..300));
        assert_eq!(lag(&client, "g").await, Some(0));
        assert_eq!(client.admin().cluster().await.unwrap().sets[0].epoch, 3);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn everything_but_the_log_folder_is_rebuilt() {
    let cluster = Cluster::builder().broker_flags(SMALL_SEGMENTS).start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    let dir = broker.data_dir();
    send(&client, 0..500).await;
    take(&client, "g", 200).await;
    let is_complete = || {
        dir.join("checkpoint").exists()
            && files(&dir.join("index"), "index").len() + 1 == files(&dir.join("log"), "log").len()
    };
    wait_until("the derived files", is_complete);
    broker.kill();

    std::fs::remove_dir_all(dir.join("index")).unwrap();
    ["checkpoint", "synced", "custody", "lock"]
        .iter()
        .for_each(|name| std::fs::remove_file(dir.join(name)).unwrap());
    broker.start();
    assert_eq!(take(&client, "g", 300).await, Vec::from_iter(200..500));
    assert_eq!(client.admin().find_by_key(TOPIC, "key-7", 10).await.unwrap().messages.len(), 1);
    wait_until("the derived files to come back", is_complete);
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_at_the_end_stops_the_start_until_the_operator_gives_the_rest_up() {
    let cluster = Cluster::start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    send(&client, 0..30).await;
    assert!(broker.terminate().success());
    let segment = &files(&broker.data_dir().join("log"), "log")[0];
    std::fs::File::options().write(true).open(segment).unwrap().write_all_at(b"rot", 4000).unwrap();

    let refusal = broker.program().run();
    refusal
        .assert_exit(1)
        .assert_stderr("00000000000000000000.log")
        .assert_stderr("is damaged at offset");
    refusal.assert_stderr("--cut-damaged-log");
    broker.set_flag("--cut-damaged-log", "true");
    broker.start();
    send(&client, 30..31).await;
    assert_eq!(take(&client, "g", 11).await, Vec::from_iter((0..10).chain([30])));
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_in_an_old_segment_reaches_the_consumer_with_file_and_offset() {
    let cluster = Cluster::builder().broker_flags(SMALL_SEGMENTS).start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    send(&client, 0..100).await;
    let dir = broker.data_dir();
    wait_until("an index and a checkpoint", || {
        dir.join("checkpoint").exists() && !files(&dir.join("index"), "index").is_empty()
    });
    broker.kill();
    std::fs::File::options()
        .write(true)
        .open(&files(&dir.join("log"), "log")[0])
        .unwrap()
        .write_all_at(b"rot", 4000)
        .unwrap();
    broker.start();

    assert_eq!(take(&client, "g", 9).await, Vec::from_iter(0..9));
    let mut consumer = client.consumer("g").topic(TOPIC).subscribe().await.unwrap();
    consumer.next().await.unwrap().unwrap().ack().await.unwrap();
    let error =
        within_deadline("the error", consumer.next()).await.unwrap().unwrap_err().to_string();
    assert!(
        error.contains("00000000000000000000.log") && error.contains("is damaged at offset"),
        "{error}"
    );
    assert_eq!(lag(&client, "g").await, Some(90));
}

#[test]
fn a_second_process_on_the_folder_is_told_who_has_it() {
    let cluster = Cluster::start();
    let broker = cluster.broker(0);
    let refusal = broker.program_on(&Port::reserve()).run();
    refusal.assert_exit(1).assert_stderr(broker.data_dir().to_str().unwrap());
    refusal.assert_stderr(&format!("in use by broker broker-a (process {})", broker.pid()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_is_refused_under_another_name_and_in_another_cluster() {
    let (cluster, other) = (Cluster::start(), Cluster::builder().sets(0).start());
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    send(&client, 0..1).await;
    broker.kill();
    broker
        .program()
        .args(["--name", "broker-z"])
        .run()
        .assert_exit(1)
        .assert_stderr("belongs to the set \"broker-a\"");
    broker
        .program()
        .args(["--nameservers", &other.addresses()])
        .run()
        .assert_exit(1)
        .assert_stderr("refused this broker");
    broker.start();
    assert_eq!(take(&client, "g", 1).await, [0]);
}

#[test]
fn a_start_that_is_refused_leaves_a_clean_stop_clean() {
    let cluster = Cluster::start();
    let broker = cluster.broker(0);
    assert!(broker.terminate().success());
    let custody = || std::fs::read(broker.data_dir().join("custody")).unwrap();
    let stopped = custody();
    for flag in [["--name", "broker-z"], ["--listen", &cluster.addresses()]] {
        broker.program().args(flag).run().assert_exit(1);
        assert_eq!(custody(), stopped, "{flag:?}");
    }
}

#[test]
fn a_nameservers_folder_is_refused_and_left_alone() {
    let cluster = Cluster::builder().build();
    let (nameserver, broker) = (cluster.nameserver(0), cluster.broker(0));
    nameserver.start();
    nameserver.kill();
    broker
        .program()
        .arg("--data-dir")
        .arg(nameserver.data_dir())
        .run()
        .assert_exit(1)
        .assert_stderr("belongs to a nameserver");
    assert!(!nameserver.data_dir().join("log").exists());
}

#[test]
fn nameservers_that_are_not_one_group_are_noticed() {
    let (cluster, other) = (Cluster::builder().build(), Cluster::builder().sets(0).start());
    cluster.nameserver(0).start();
    let both = format!("{};{}", cluster.addresses(), other.addresses());
    cluster
        .broker(0)
        .program()
        .args(["--nameservers", &both])
        .run()
        .assert_exit(1)
        .assert_stderr("refused this broker");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_may_start_first_and_outlive_its_nameservers() {
    let cluster = Cluster::builder().nameservers(3).build();
    cluster.broker(0).launch();
    cluster.broker(0).wait_for_log("waiting for a nameserver");
    (0..2).for_each(|number| cluster.nameserver(number).start());
    cluster.broker(0).wait_ready();
    let client = connect(&cluster).await;
    let mut consumer = client.consumer("g").topic(TOPIC).subscribe().await.unwrap();
    send(&client, 0..1).await;

    (0..2).for_each(|number| cluster.nameserver(number).kill());
    send(&client, 1..2).await;
    for _ in 0..2 {
        within_deadline("a delivery", consumer.next()).await.unwrap().unwrap().ack().await.unwrap();
    }
    assert!(cluster.broker(0).terminate().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_deleted_while_the_broker_was_down_leaves_nothing_to_its_successor() {
    let cluster = Cluster::start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    send(&client, 0..10).await;
    take(&client, "g", 5).await;
    broker.kill();
    client.admin().delete_topic(TOPIC).await.unwrap();
    client.admin().create_topic(TOPIC, 8, &[]).await.unwrap();
    broker.start();
    send(&client, 10..11).await;
    assert_eq!(take(&client, "g", 1).await, [10]);
    assert_eq!(lag(&client, "g").await, Some(0));
    assert!(client.admin().find_by_key(TOPIC, "key-7", 10).await.unwrap().messages.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_held_past_the_consume_timeout_goes_to_another_member() {
    let cluster = Cluster::builder().broker_flags(["--consume-timeout", "300ms"]).start();
    let client = connect(&cluster).await;
    send(&client, 0..1).await;
    let mut consumer = client.consumer("g").topic(TOPIC).subscribe().await.unwrap();
    let held = within_deadline("a delivery", consumer.next()).await.unwrap().unwrap();
    let again = within_deadline("a redelivery", consumer.next()).await.unwrap().unwrap();
    assert_eq!((held.attempt(), again.attempt(), again.id()), (1, 2, held.id()));
    held.ack().await.unwrap();
    wait_until_async("no lag", async || lag(&client, "g").await == Some(0)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nameserver_restored_from_an_older_copy_cannot_make_the_broker_lose_messages() {
    let cluster = Cluster::start();
    let (nameserver, broker) = (cluster.nameserver(0), cluster.broker(0));
    let file = nameserver.data_dir().join("catalog.raft");
    let older = std::fs::read(&file).unwrap();
    send(&connect(&cluster).await, 0..10).await;
    nameserver.kill();
    let latest = std::fs::read(&file).unwrap();

    std::fs::write(&file, older).unwrap();
    nameserver.start();
    assert_eq!(broker.wait_for_exit().code(), Some(1));
    broker.program().run().assert_exit(1).assert_stderr("restored from an older copy");

    nameserver.kill();
    std::fs::write(&file, latest).unwrap();
    [nameserver, broker].iter().for_each(|server| server.start());
    assert_eq!(take(&connect(&cluster).await, "g", 10).await, Vec::from_iter(0..10));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_restart_under_load_leaves_no_send_in_doubt() {
    let cluster = Cluster::start();
    let client = connect(&cluster).await;
    let producer = client.producer(TOPIC).guarantee(apogeemq_client::Guarantee::AtMostOnce);
    let stop = tokio_util::sync::CancellationToken::new();
    let running = stop.clone();
    let sender = tokio::spawn(async move {
        let mut sent = 0;
        while !running.is_cancelled() {
            producer.send(crate::support::numbered(sent)).await.unwrap();
            sent += 1;
        }
        sent
    });
    take(&client, "g", 1).await;
    for _ in 0..5 {
        assert!(cluster.broker(0).terminate().success());
        cluster.broker(0).start();
        let before = lag(&client, "g").await;
        wait_until_async("more sends", async || {
            sender.is_finished() || lag(&client, "g").await > before
        })
        .await;
    }
    stop.cancel();
    let sent = sender.await.unwrap();
    assert_eq!(lag(&client, "g").await, Some(u64::from(sent) - 1));
}
