use apogeemq_tests::{Cluster, wait_until, wait_until_async};

use crate::support::{TOPIC, connect, files, lag, send, take};

#[tokio::test(flavor = "multi_thread")]
async fn by_size_the_oldest_messages_go_and_positions_outlive_their_records() {
    let cluster = Cluster::builder().broker_flags(["--retention-size", "64KiB"]).start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    let dir = broker.data_dir();
    send(&client, 0..50).await;
    take(&client, "slow", 20).await;
    send(&client, 50..1000).await;
    wait_until("a snapshot, and the log to shrink", || {
        let sizes =
            files(&dir.join("log"), "log").into_iter().filter_map(|path| path.metadata().ok());
        dir.join("log/snapshot").exists() && sizes.map(|file| file.len()).sum::<u64>() <= 64 << 10
    });

    broker.kill();
    std::fs::remove_file(dir.join("checkpoint")).unwrap();
    broker.start();
    let report = client.admin().lag(Some("slow"), None).await.unwrap();
    let (left, expired) = (
        report.total().unwrap() as u32,
        report.queues.iter().map(|queue| queue.expired).sum::<u64>(),
    );
    assert!((100..300).contains(&left), "{left}");
    assert_eq!(u64::from(left) + expired, 980);
    assert_eq!(take(&client, "slow", left as usize).await, Vec::from_iter(1000 - left..1000));
    assert_eq!(take(&client, "new", 1).await, [1000 - left]);
}

#[tokio::test(flavor = "multi_thread")]
async fn by_age_a_quiet_topic_empties_and_its_offsets_go_on() {
    let cluster = Cluster::builder().broker_flags(["--retention", "1s"]).start();
    let (client, broker) = (connect(&cluster).await, cluster.broker(0));
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    take(&client, "g", 0).await;
    send(&client, 0..20).await;
    wait_until_async("the messages to expire", async || lag(&client, "g").await == Some(0)).await;
    wait_until("the first segment to go", || {
        !broker.data_dir().join("log/00000000000000000000.log").exists()
    });

    broker.set_flag("--retention", "72h");
    broker.restart();
    let receipt = client.producer(TOPIC).send(crate::support::numbered(20)).await.unwrap();
    assert_eq!(receipt.offset(), 20);
    assert_eq!(take(&client, "g", 1).await, [20]);
}
