//! What all commands share.

use apogeemq_tests::{Cluster, Port, Program};
use serde_json::json;

use crate::{apogee, closed_pipe, cluster_with, column};

/// A command whose nameserver is at `port`, where nothing listens.
fn without_cluster(port: &Port, line: &str) -> Program {
    Program::apogee().env("APOGEE_NAMESERVERS", port.address()).args(line.split_whitespace())
}

#[test]
fn wrong_usage_is_status_2_and_names_the_mistake() {
    let port = Port::reserve();
    for (line, named) in [
        ("", "Usage"),
        ("sned t", "send"),
        ("send", "<TOPIC>"),
        ("send a/b x", "contains '/'"),
        ("send t x --property novalue", "NAME=VALUE"),
        ("send t x --compress gzip", "lz4"),
        ("send t --propery a=b", "--property"),
        ("consume t", "--group"),
        ("consume t --group g --from middle", "first"),
        ("consume t --group g --idle 2", "2s"),
        ("consume t --group g --prefetch 0", "1..=65536"),
        ("consume t --group g --ack never", "auto"),
        ("consume t --group g --direct k", "--temporary"),
        ("consume --group g --tag paid", "TOPIC"),
        ("consume --temporary", "TOPIC"),
        ("consume t --temporary --group g", "--group"),
        ("consume t --temporary --from first", "--from"),
        ("topic create t --queues 0", "1..=1024"),
        ("topic delete t", "--yes"),
        ("group delete g", "--yes"),
        ("send t x --delay 90", "2s"),
        ("send t x --delay 1s --delay-level 2", "--delay-level"),
        ("send t x --at 2027-01-05T09:30:00", "zone"),
        ("topic grow t", "--add-set"),
        ("group create g --order random", "queue"),
        ("group create g --max-retries many", "default"),
        ("group create g --retry-delays 1s,367d", "366d"),
        ("group create g --consume-timeout 99ms", "100ms"),
        ("group update g", "nothing to update"),
        ("group update g --tag paid", "--topic"),
        ("group reset g --topic t", "--to"),
        ("group reset g --topic t --to middle", "first or last"),
        ("group reset g --topic t --offset 5", "--queue"),
        ("group reset g --topic t --to first --queue 1", "--queue"),
        ("timer cancel t --yes", "--all"),
        ("timer cancel t --all", "--yes"),
        ("dlq purge g", "--yes"),
        ("dlq replay g --rate 0", "--rate"),
        ("nameserver remove 2", "--yes"),
        ("nameserver add 0 ns:9876", "<ID>"),
        ("nameserver add 4 a:1,b:2", "one address"),
        ("send t x --guarantee twice", "exactly-once"),
        ("dev --replicas 0", "--replicas"),
        ("dev --role SLAVE", "SYNC_MASTER"),
        ("bench send --messages 0", "--messages"),
        ("bench send --size 1XB", "--size"),
        ("bench consume --rate 5", "--rate"),
        ("bench e2e --size 7", "at least 8"),
        ("dev --listen 0.0.0.0:0", "one interface"),
        ("dev --sets 0", "--sets"),
        ("dev --flush sometimes", "SYNC_FLUSH"),
        ("lag --timeout 0s", "--timeout"),
        ("lag -n nowhere", "HOST:PORT"),
    ] {
        let output = without_cluster(&port, line).run();
        assert_eq!(output.assert_exit(2).assert_stderr(named).stdout_text(), "", "{line}");
    }
}

#[test]
fn help_and_version_go_to_stdout() {
    let help = Program::apogee().arg("--help").run();
    assert!(help.assert_success().stdout_text().contains("127.0.0.1:9876"), "{help:?}");
    let version = Program::apogee().arg("--version").run();
    let expected = concat!("apogee ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(version.assert_success().stdout_text(), expected);
}

#[test]
fn cannot_connect_says_what_was_tried_and_what_to_do() {
    let (first, second) = (Port::reserve(), Port::reserve());
    let both = format!("-n {};{}", first.address(), second.address());
    for line in ["send t x", "consume t --group g", "lag", "cluster status", "bench send"] {
        let output = without_cluster(&first, &format!("{line} {both}")).run();
        output.assert_exit(1).assert_stderr("cannot connect").assert_stderr("apogee dev");
        output.assert_stderr(&first.address()).assert_stderr(&second.address());
    }
}

#[test]
fn a_send_that_cannot_connect_still_answers_each_line() {
    let port = Port::reserve();
    let output = without_cluster(&port, "send t --json").stdin("a\nb\n").run();
    output.assert_exit(1).assert_stderr("cannot connect");
    assert_eq!(column(&output.json_lines(), "status"), json!(["NOT_STORED", "NOT_STORED"]));
}

#[test]
fn a_flag_beats_our_variable_which_beats_rocketmqs() {
    let (cluster, port) = (Cluster::start(), Port::reserve());
    let (live, dead) = (cluster.addresses(), port.address());
    let run = |variables: [&str; 2], words: &[&str]| {
        let program = Program::apogee().env("APOGEE_NAMESERVERS", variables[0]);
        let output = program.env("NAMESRV_ADDR", variables[1]).args(words).run();
        assert_eq!(output.assert_success().json(), json!({"topics": []}));
    };
    run([&dead, &dead], &["-n", &live, "--json", "topic", "list"]);
    run([&dead, &dead], &["topic", "--json", "list", "--nameservers", &live]);
    run([&live, &dead], &["topic", "list", "--json"]);
    run(["", &format!("{dead};{live}")], &["topic", "list", "--json"]);
}

#[test]
fn closed_pipes_cause_no_panic() {
    let cluster = cluster_with("");
    for line in ["--help", "topic list", "cluster status --json", "send t x"] {
        let output = apogee(&cluster, line).stdout_to(closed_pipe()).run();
        assert_eq!(output.assert_success().stderr, "", "{line}");
    }
    apogee(&cluster, "topic show missing").stderr_to(closed_pipe()).run().assert_exit(1);
    apogee(&cluster, "sned").stderr_to(closed_pipe()).run().assert_exit(2);
}
