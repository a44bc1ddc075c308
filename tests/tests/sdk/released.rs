//! The outboxes that releases have written, in `tests/data`.

use std::path::{Path, PathBuf};

use apogeemq_protocol::format::LATEST_LEVEL;

use super::*;

fn folder(level: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("data/level-{level}/outbox"))
}

#[tokio::test]
async fn the_outbox_of_every_release_is_delivered_whole() {
    for level in 1..=LATEST_LEVEL {
        let ((_cluster, client), copy) = (start_sets(1).await, tempfile::tempdir().unwrap());
        for file in std::fs::read_dir(folder(level)).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        let outbox = client.outbox(copy.path()).open().await.unwrap();
        within_deadline("the outbox to drain", outbox.drained()).await.unwrap();

        let stored = take(&mut client.reader(TOPIC).open().await.unwrap(), 2).await;
        assert_eq!(stored.iter().map(text).collect::<Vec<_>>(), ["paid", "shipped"]);
        let first = &stored[0];
        assert_eq!((first.tag(), first.property("n")), (Some("eu"), Some("v")));
        assert!(first.keys().eq(["k1"]));
    }
}

#[tokio::test]
#[ignore = "writes the outbox of a new format level; see tests/data/README.md"]
async fn record() {
    let (cluster, to) = (Cluster::builder().build(), folder(LATEST_LEVEL));
    assert!(!to.exists(), "a released folder never changes");
    let client = Client::builder(cluster.addresses()).connect_in_background().await.unwrap();
    let outbox = client.outbox(&to).open().await.unwrap();
    let paid = Message::new("paid").tag("eu").key("k1").property("n", "v");
    for message in [paid, Message::new("shipped")] {
        let accepted = outbox.producer(TOPIC).send(message.order_key("o1")).await.unwrap();
        assert_eq!(accepted.status_name(), "KEPT");
    }
    std::fs::remove_file(to.join("lock")).unwrap();
}
