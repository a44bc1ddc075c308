//! Backups, restores, and recoveries from lost nameservers, with the real programs.

mod files;
mod meanwhile;
mod nameservers;
mod released;
mod restoring;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use apogeemq_tests::{Cluster, Output, Program};
use tempfile::TempDir;

/// `apogee` with arguments that are written as on a command line, without quotes.
fn apogee(cluster: &Cluster, line: &str) -> Program {
    cluster.apogee(["--timeout", "60s"]).args(line.split(' '))
}

#[track_caller]
fn succeed(cluster: &Cluster, line: &str) -> Output {
    let output = apogee(cluster, line).run();
    output.assert_success();
    output
}

#[track_caller]
fn fail(cluster: &Cluster, line: &str, why: &str) {
    apogee(cluster, line).run().assert_exit(1).assert_stderr(why);
}

fn text(path: &Path) -> &str {
    path.to_str().expect("a UTF-8 path")
}

/// Sends each number as a message, and requires `SEND_OK`.
#[track_caller]
fn send(cluster: &Cluster, topic: &str, numbers: Range<u32>) {
    let lines: String = numbers.map(|number| format!("{number}\n")).collect();
    apogee(cluster, &format!("send {topic}")).stdin(lines).run().assert_success();
}

/// Acks that many messages, and returns their numbers.
#[track_caller]
fn take(cluster: &Cluster, topic: &str, group: &str, count: usize) -> BTreeSet<u32> {
    let output = succeed(cluster, &format!("consume {topic} --group {group} --count {count}"));
    output.stdout_text().lines().map(|line| line.trim().parse().unwrap()).collect()
}

/// Requires that the group is given these numbers, and has nothing else left.
#[track_caller]
fn assert_left(cluster: &Cluster, topic: &str, group: &str, numbers: impl Iterator<Item = u32>) {
    let numbers: BTreeSet<_> = numbers.collect();
    assert_eq!(take(cluster, topic, group, numbers.len()), numbers);
    succeed(cluster, &format!("lag --group {group} --topic {topic} --max 0"));
}

#[track_caller]
fn back_up(cluster: &Cluster, flags: &str) -> TempDir {
    let backup = TempDir::new().unwrap();
    succeed(cluster, format!("backup create {} {flags}", text(backup.path())).trim());
    backup
}

#[track_caller]
fn restore(cluster: &Cluster, backup: &Path, part: &str, into: &Path) -> Output {
    succeed(cluster, &format!("backup restore {} {part} --into {}", text(backup), text(into)))
}

/// Restores everything onto the empty folders of another cluster, and starts that.
#[track_caller]
fn restore_whole(backup: &Path, new: &Cluster, sets: &[&str]) {
    restore(new, backup, "--metadata", new.nameserver(0).data_dir());
    for (index, set) in sets.iter().enumerate() {
        restore(new, backup, &format!("--set {set}"), new.broker(index).data_dir());
    }
    new.servers().for_each(|server| server.launch());
    new.servers().for_each(|server| server.wait_ready());
}
