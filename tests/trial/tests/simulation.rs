//! The simulation's fixed seeds, and its promise to repeat itself.

use std::process::Command;

/// What the fixed seeds must come to between them.
const COVERED: &str = "\
    Kill Terminate Freeze PowerCut Blackout Isolate Partition OneWayCut Delay Reset SlowDisk \
    StalledDisk FailedSync FullDisk BitRot Wipe ClockJump \
    OrderByKey OrderByQueue Timers Transactions Sessions Exclusive Terms Routing Broadcast Cursor \
    Requests Bulk Operator Retention Compaction \
    NothingIsMadeUp NothingSeenIsLost NothingAcknowledgedIsLost";

/// What it printed, if it passed.
#[track_caller]
fn simulate<'a>(arguments: impl IntoIterator<Item = &'a str>) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_simulate")).args(arguments).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{printed}");
    printed
}

#[test]
fn the_fixed_seeds_pass_and_cover_every_fault_and_feature() {
    let lines = include_str!("../seeds.txt").lines();
    let seeds = lines.flat_map(|line| line.split('#').next()).flat_map(str::split_whitespace);
    let summary = simulate(["sweep", "0..4"].into_iter().chain(seeds));
    for wanted in COVERED.split_whitespace() {
        assert!(summary.split_whitespace().any(|word| word == wanted), "no {wanted} in {summary}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_seed_replays_exactly_with_or_without_its_log() {
    let log = simulate(["replay", "3", "--log"]);
    assert!(log.lines().count() > 500 && log == simulate(["replay", "3", "--log"]));
    assert!(log.ends_with(&simulate(["replay", "3"])));
    let digest = |text: &str| Some(text.split_once("digest ")?.1[..16].to_owned());
    assert_ne!(digest(&log), digest(&simulate(["replay", "4"])));
}
