use apogeemq_tests::{Cluster, Process, Signal, wait_for, wait_until};
use serde_json::json;

use crate::{apogee, succeed};

#[track_caller]
fn assert_nothing_left(cluster: &Cluster) {
    assert_eq!(succeed(cluster, "topic list --json").json(), json!({"topics": []}));
    assert_eq!(succeed(cluster, "group list --json").json(), json!({"groups": []}));
}

/// Starts a benchmark that would run for hours, and waits until it has stored something.
fn start_long_run(cluster: &Cluster, kind: &str) -> Process {
    let line = format!("bench {kind} --messages 1000000 --rate 100 --timeout 3s --json");
    let bench = apogee(cluster, &line).spawn();
    wait_for("the benchmark's first message", || {
        let topics = succeed(cluster, "topic list --json").json();
        let show = format!("topic show {} --json", topics["topics"][0]["name"].as_str()?);
        (succeed(cluster, &show).json()["messages"] != 0).then_some(())
    });
    bench
}

#[test]
fn each_kind_reports_consistent_figures_and_cleans_up() {
    let off = ["--auto-create-topics", "false", "--auto-create-groups", "false"];
    let cluster = Cluster::builder().sets(2).broker_flags(off).start();
    for (kind, guarantee) in [
        ("send", "at-most-once"),
        ("consume", "at-least-once"),
        ("read", "at-least-once"),
        ("e2e", "exactly-once"),
        ("txn", "exactly-once"),
    ] {
        let line = format!("bench {kind} --messages 3000 --guarantee {guarantee} --json");
        let report = succeed(&cluster, &line).json();
        let figure = |name: &str| report[name].as_f64().unwrap();
        assert_eq!([&report["benchmark"], &report["guarantee"]], [kind, guarantee]);
        assert_eq!((figure("messages"), figure("size")), (3000.0, 1024.0));
        let implied = figure("messages_per_second") * figure("seconds");
        assert!((implied / 3000.0 - 1.0).abs() < 0.01, "{report}");
        let latencies = ["p50_ms", "p99_ms", "p999_ms", "max_ms"].map(figure);
        assert!(latencies[0] > 0.0 && latencies.is_sorted(), "{report}");
        assert_nothing_left(&cluster);
    }
}

#[test]
fn any_size_and_window_work() {
    let cluster = Cluster::start();
    for flags in ["consume --size 0", "e2e --size 8 --in-flight 1", "send --size 64KiB --queues 2"]
    {
        let output = succeed(&cluster, &format!("bench {flags} --messages 50"));
        assert!(output.stdout_text().contains("messages/s"), "{output:?}");
    }
}

#[test]
fn a_burst_goes_to_one_topic() {
    let cluster = Cluster::start();
    let _bench = start_long_run(&cluster, "send --topics 2 --burst 1000000");
    let topics = succeed(&cluster, "topic list --json").json();
    let messages = |number: usize| {
        let show = format!("topic show {} --json", topics["topics"][number]["name"].as_str()?);
        succeed(&cluster, &show).json()["messages"].as_u64()
    };
    wait_until("the first topic's third message", || messages(0) >= Some(3));
    assert_eq!(messages(1), Some(0));
}

#[test]
fn sends_take_turns_over_topics_and_clients() {
    let cluster = Cluster::builder().monitored().start();
    let bench = start_long_run(&cluster, "send --topics 3 --clients 20");
    let topics = succeed(&cluster, "topic list --json").json();
    let topics = topics["topics"].as_array().unwrap();
    assert_eq!(topics.len(), 3);
    for topic in topics {
        let show = format!("topic show {} --json", topic["name"].as_str().unwrap());
        wait_until("a message in each", || succeed(&cluster, &show).json()["messages"] != 0);
    }
    assert!(cluster.broker(0).metrics().sum("apogee_connections", &[]) >= Some(20.0));
    bench.signal(Signal::INT);
    bench.finish().assert_exit(1);
    assert_nothing_left(&cluster);
}

#[test]
fn a_rate_spreads_the_sends_out() {
    let cluster = Cluster::start();
    for kind in ["send", "e2e", "txn"] {
        let report = succeed(&cluster, &format!("bench {kind} --messages 51 --rate 100 --json"));
        assert!(report.json()["seconds"].as_f64().unwrap() >= 0.5, "{report:?}");
    }
}

#[test]
fn a_refused_send_fails_it_without_figures() {
    let cluster = Cluster::builder().broker_flags(["--max-body-size", "1024"]).start();
    for kind in ["send", "consume", "e2e", "txn"] {
        let output = apogee(&cluster, &format!("bench {kind} --size 2000 --json")).run();
        assert_eq!(output.assert_exit(1).assert_stderr("the limit is 1024").stdout_text(), "");
        assert_nothing_left(&cluster);
    }
}

#[test]
fn a_broker_that_dies_fails_it_without_figures() {
    let cluster = Cluster::start();
    let bench = start_long_run(&cluster, "send");
    cluster.broker(0).kill();
    assert_eq!(bench.finish().assert_exit(1).stdout_text(), "");
}

#[test]
fn an_interrupted_run_cleans_up() {
    let cluster = Cluster::start();
    let bench = start_long_run(&cluster, "e2e");
    bench.signal(Signal::INT);
    bench.finish().assert_exit(1).assert_stderr("interrupted");
    assert_nothing_left(&cluster);
}
