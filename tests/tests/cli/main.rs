//! `apogee`, run as a user runs it, against real servers.

mod admin;
mod bench;
mod consume;
mod consume_kinds;
mod contexts;
mod dev;
mod doctor;
mod failures;
mod group_changes;
mod groups;
mod outbox;
mod replicas;
mod requests;
mod retention;
mod retiring;
mod routing;
mod send;
mod send_status;
mod send_terms;
mod sessions;
mod store;
mod terminal;
mod timers;
mod transactions;
mod usage;
mod watching;

use apogeemq_tests::{Cluster, Output, Program};
use serde_json::Value;

/// `apogee` with arguments that are written as on a command line, without quotes.
fn apogee(cluster: &Cluster, line: &str) -> Program {
    cluster.apogee(line.split(' '))
}

/// Runs a command that must succeed.
#[track_caller]
fn succeed(cluster: &Cluster, line: &str) -> Output {
    let output = apogee(cluster, line).run();
    output.assert_success();
    output
}

/// A cluster whose topic `t` has one queue, so that it keeps its order, and holds these lines.
fn cluster_with(lines: impl AsRef<[u8]>) -> Cluster {
    let cluster = Cluster::start();
    succeed(&cluster, "topic create t --queues 1");
    apogee(&cluster, "send t").stdin(lines).run().assert_success();
    cluster
}

/// `count` different lines.
fn numbered_lines(count: usize) -> String {
    (0..count).map(|number| format!("line {number}\n")).collect()
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// One field of each of `rows`, as a JSON array.
fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> Value {
    rows.into_iter().map(|row| row[field].clone()).collect()
}

/// The lines of a table, with one space between cells.
fn rows(output: &Output) -> Vec<String> {
    let cells = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    output.stdout_text().lines().map(cells).collect()
}

fn total_lag(cluster: &Cluster) -> u64 {
    succeed(cluster, "lag --json").json()["total"].as_u64().expect("a total")
}

/// The writing end of a pipe whose reader has gone.
fn closed_pipe() -> std::io::PipeWriter {
    let (reader, mut writer) = std::io::pipe().unwrap();
    drop(reader);
    // A child that another test is starting may hold the reader for a moment.
    apogeemq_tests::wait_until("the pipe to close", || {
        std::io::Write::write(&mut writer, b"x").is_err()
    });
    writer
}
