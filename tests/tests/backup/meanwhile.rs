//! What may happen to a set while it is being copied.

use std::ops::Range;

use apogeemq_tests::{Cluster, Process, Signal, wait_for, wait_until};
use tempfile::TempDir;

use crate::{apogee, assert_left, fail, restore_whole, send, succeed, take, text};

/// Sends each number in a message of 64 KiB, so that the log takes many requests to copy.
fn send_large(cluster: &Cluster, topic: &str, numbers: Range<u32>) {
    let padding = " ".repeat(64 << 10);
    let lines: String = numbers.map(|number| format!("{number}{padding}\n")).collect();
    apogee(cluster, &format!("send {topic}")).stdin(lines).run().assert_success();
}

/// A backup that is frozen with less than half of a log of `bytes` copied.
fn freeze_midway(cluster: &Cluster, bytes: u64) -> (TempDir, Process) {
    wait_for("a backup to be caught midway", || {
        let backup = TempDir::new().unwrap();
        let copying = apogee(cluster, &format!("backup create {}", text(backup.path()))).spawn();
        let copied = || backup.path().join("set-0.log").metadata().map_or(0, |file| file.len());
        wait_until("the first records", || copied() > 0);
        copying.pause();
        (copied() < bytes / 2).then_some((backup, copying))
    })
}

#[test]
fn a_backup_goes_on_from_the_next_master_and_ends_where_it_began_under_load() {
    let cluster = Cluster::builder().replicas(3).master_flags(["--role", "SYNC_MASTER"]).start();
    send_large(&cluster, "t", 0..300);
    let (backup, copying) = freeze_midway(&cluster, 300 << 16);
    fail(&cluster, &format!("backup verify {}", text(backup.path())), "an unfinished one");
    send(&cluster, "t", 300..400);
    cluster.broker(0).kill();
    copying.signal(Signal::CONT);
    cluster.wait_for_new_master(0, 0);
    send(&cluster, "t", 400..500);
    copying.finish().assert_success();

    let new = Cluster::builder().build();
    restore_whole(backup.path(), &new, &["broker-a"]);
    assert_left(&new, "t", "g", 0..300);
}

#[test]
fn a_backup_that_retention_overtakes_catches_up_and_keeps_what_is_pinned() {
    let cluster = Cluster::builder().broker_flags(["--retention-size", "24MiB"]).start();
    succeed(&cluster, "send later 7 --delay 1h");
    send_large(&cluster, "old", 0..300);
    succeed(&cluster, "send later 8 --delay 1h");
    send(&cluster, "old", 0..1);
    let (backup, copying) = freeze_midway(&cluster, 300 << 16);
    send_large(&cluster, "old", 0..560);
    send(&cluster, "t", 0..10);
    let done = take(&cluster, "t", "g", 4);
    wait_until("retention to pass all that the backup began with", || {
        let files = std::fs::read_dir(cluster.broker(0).data_dir().join("log")).unwrap();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        let firsts = names.filter_map(|name| name.strip_suffix(".log")?.parse::<u64>().ok());
        firsts.min().is_some_and(|first| first > 320)
    });
    copying.signal(Signal::CONT);
    copying.finish().assert_success();

    let new = Cluster::builder().build();
    restore_whole(backup.path(), &new, &["broker-a"]);
    assert_left(&new, "t", "g", (0..10).filter(|number| !done.contains(number)));
    let timers = succeed(&new, "timer list later --json").json();
    assert_eq!([&timers["messages"][0]["body"], &timers["messages"][1]["body"]], ["7", "8"]);
}

#[test]
fn a_backup_fails_if_a_forced_election_gives_up_what_it_was_copying() {
    let cluster = Cluster::builder().replicas(2).start();
    cluster.replica(0, 1).kill();
    cluster.wait_in_sync(0, &[0]);
    send_large(&cluster, "t", 0..300);
    let (backup, copying) = freeze_midway(&cluster, 300 << 16);
    cluster.broker(0).kill();
    cluster.replica(0, 1).launch();
    cluster.wait_for_set(0, "only the slave", |set| set.master.is_none() && set.brokers[1].alive);
    succeed(&cluster, "broker elect broker-a 1 --force --yes");
    copying.signal(Signal::CONT);
    copying.finish().assert_exit(1).assert_stderr("may lack records which were copied");
    fail(&cluster, &format!("backup verify {}", text(backup.path())), "an unfinished one");
}
