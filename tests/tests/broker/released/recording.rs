//! Making the folders of a new format level.

use std::time::Duration;

use apogeemq_client::{CheckAnswer, Client, Compression, Message};
use apogeemq_protocol::checksum::crc32c;
use apogeemq_protocol::format::LATEST_LEVEL;
use apogeemq_tests::{Cluster, wait_until, wait_until_async, within_deadline};

use super::{copy_folder, folder, lines, missing_kinds};
use crate::support::{connect, files};

const MONTHS: Duration = Duration::from_secs(300 * 24 * 3600);

async fn fill(client: &Client, topic: &str, kilobytes: usize) {
    for _ in 0..kilobytes {
        client.producer(topic).send(Message::new(vec![b'x'; 1000])).await.unwrap();
    }
}

/// Leaves a snapshot, and a timer in a kept file.
async fn outlive_retention(cluster: &Cluster) {
    let (broker, client) = (cluster.broker(0), connect(cluster).await);
    lines(cluster, "topic create timers --queues 1");
    lines(cluster, "topic create filler --queues 1");
    client.producer("timers").send(Message::new("kept").delay(MONTHS)).await.unwrap();
    fill(&client, "filler", 24).await;
    wait_until("a kept file", || !files(&broker.data_dir().join("log"), "kept").is_empty());
    assert!(broker.terminate().success());
    broker.set_flag("--retention-size", "1GiB");
    broker.start();
}

async fn send_and_settle(cluster: &Cluster, client: &Client) {
    lines(cluster, "topic create orders --queues 1");
    lines(cluster, "group bind alerts orders --pattern eu.#");
    let first = Message::new("paid").tag("eu.paid").key("k1").order_key("o1").property("n", "v");
    let orders = client.producer("orders");
    orders.send(first.priority(7).ttl(MONTHS)).await.unwrap();
    orders.send(Message::new("retried")).await.unwrap();
    orders.send(Message::new("rejected")).await.unwrap();
    for (letter, codec) in [("l", Compression::Lz4), ("z", Compression::Zstd)] {
        orders.clone().compression(codec).send(Message::new(letter.repeat(200))).await.unwrap();
    }
    let mut billing =
        client.consumer("billing").member("m").topic("orders").subscribe().await.unwrap();
    let mut next = async || within_deadline("a delivery", billing.next()).await.unwrap().unwrap();
    let mut session = client.session();
    session.ack(next().await).unwrap();
    session.send("orders", Message::new("shipped")).await.unwrap();
    session.commit().await.unwrap();
    next().await.retry_after(MONTHS).await.unwrap();
    next().await.reject("no such card").await.unwrap();
    billing.close().await.unwrap();

    for line in [
        "consume orders --group everyone --broadcast --member m --count 2",
        "consume orders --group ordered --order queue --member m --count 3",
        "group reset ordered --topic orders --to first --yes",
        "consume orders --temporary --idle 100ms",
        "send timers fired --delay 100ms",
        "consume timers --group clock --member m --count 1",
        "topic purge filler --yes",
    ] {
        lines(cluster, line);
    }
}

async fn leave_a_transaction_open(cluster: &Cluster, client: &Client) {
    lines(cluster, "topic create payments --queues 1");
    let producer = client.transactional_producer("payers", "payments");
    let producer = producer.build(async |_| Ok(CheckAnswer::Unknown)).await.unwrap();
    producer.begin(Message::new("committed")).await.unwrap().commit().await.unwrap();
    producer.begin(Message::new("undone")).await.unwrap().rollback().await.unwrap();
    let _open = producer.begin(Message::new("undecided")).await.unwrap();
    let is_complete = async || missing_kinds(cluster.broker(0).data_dir()).is_empty();
    wait_until_async("a check and a timer floor", is_complete).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "writes the folders of a new format level; see tests/data/README.md"]
async fn record() {
    let to = folder(LATEST_LEVEL);
    assert!(!to.join("broker").exists(), "a released folder never changes");
    let flags = "--segment-size 4KiB --retention-size 16KiB --transaction-check-after 1s";
    let cluster = Cluster::builder().broker_flags(flags.split(' '));
    let cluster = cluster.nameserver_flags(["--snapshot-entries", "12"]).start();
    outlive_retention(&cluster).await;
    let client = connect(&cluster).await;
    send_and_settle(&cluster, &client).await;
    leave_a_transaction_open(&cluster, &client).await;
    // So that the saved state has all of that too.
    let checkpoint = || std::fs::read(cluster.broker(0).data_dir().join("checkpoint")).unwrap();
    fill(&client, "last", 5).await;
    wait_until("a checkpoint", || checkpoint().windows(4).any(|name| name == b"last"));
    let count = |kind, dir| files(&cluster.broker(0).data_dir().join(dir), kind).len();
    wait_until("the indexes", || count("index", "index") + 1 == count("log", "log"));

    for (server, name) in [(cluster.broker(0), "broker"), (cluster.nameserver(0), "nameserver")] {
        assert!(server.terminate().success());
        copy_folder(server.data_dir(), &to.join(name), &["ballast", "lock"]);
    }
    // A clean stop, without the boot id of the machine that records.
    let covered = [&1u32.to_le_bytes()[..], &1u64.to_le_bytes(), &[0]].concat();
    let custody = [&b"APMQ-RUN"[..], &crc32c(&covered).to_le_bytes(), &covered].concat();
    std::fs::write(to.join("broker/custody"), custody).unwrap();
}
