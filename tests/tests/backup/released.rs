//! The backups that releases have written, in `tests/data`.

use std::path::{Path, PathBuf};

use apogeemq_protocol::format::LATEST_LEVEL;
use apogeemq_tests::Cluster;

use crate::{assert_left, restore_whole, send, succeed, take, text};

fn folder(level: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("data/level-{level}/backup"))
}

#[test]
fn the_backup_of_every_release_is_restored_whole() {
    for level in 1..=LATEST_LEVEL {
        // Or its messages would have expired long ago.
        let cluster = Cluster::builder().broker_flags(["--retention", "30000d"]).build();
        restore_whole(&folder(level), &cluster, &["broker-a"]);
        assert_left(&cluster, "t", "g", 2..5);
        assert_left(&cluster, "t", "new", 0..5);
    }
}

#[test]
#[ignore = "writes the backup of a new format level; see tests/data/README.md"]
fn record() {
    let cluster = Cluster::start();
    succeed(&cluster, "topic create t --queues 1");
    send(&cluster, "t", 0..5);
    take(&cluster, "t", "g", 2);
    succeed(&cluster, &format!("backup create {}", text(&folder(LATEST_LEVEL))));
}
