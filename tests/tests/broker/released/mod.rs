//! The data folders that releases have written, in `tests/data`.

mod recording;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use apogeemq_broker::{Broker, Config};
use apogeemq_node::{Clock, Env};
use apogeemq_protocol::Timestamp;
use apogeemq_protocol::format::LATEST_LEVEL;
use apogeemq_tests::{Cluster, Program, within_deadline};
use serde_json::{Value, json};

fn folder(level: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("data/level-{level}"))
}

fn copy_folder(from: &Path, to: &Path, left_out: &[&str]) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match left_out.iter().any(|name| entry.file_name() == *name) {
            true => {}
            false if from.is_dir() => copy_folder(&from, &to, left_out),
            false => _ = std::fs::copy(from, to).unwrap(),
        }
    }
}

fn lines(cluster: &Cluster, line: &str) -> Vec<Value> {
    cluster.apogee(line.split(' ')).arg("--json").run().assert_success().json_lines()
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

/// The records of a broker's folder, which may be in use.
fn dump(dir: &Path) -> Vec<Value> {
    let copy = tempfile::tempdir().unwrap();
    copy_folder(dir, copy.path(), &["ballast", "lock"]);
    Program::apogee().args(["store", "dump", "--json"]).arg(copy.path()).run().json_lines()
}

/// The kinds of change in the schema that no record in `dir` has.
fn missing_kinds(dir: &Path) -> BTreeSet<&'static str> {
    let schema = include_str!("../../../../broker/proto/stored.proto");
    let kinds = schema.split("oneof kind {").nth(1).unwrap().split('}').next().unwrap().lines();
    let kinds = kinds.filter(|line| !line.trim().starts_with("//"));
    let mut kinds: BTreeSet<_> = kinds.filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert!(kinds.contains("settlement"), "{kinds:?}");
    for change in dump(dir).iter().flat_map(|record| record["changes"].as_array().unwrap()) {
        kinds.remove(change["kind"].as_str().unwrap());
    }
    kinds
}

/// Goes on from when a folder was written, so that nothing in it has expired or come due.
#[derive(Debug)]
struct Resumed(Timestamp, Instant);

impl Clock for Resumed {
    fn now(&self) -> Timestamp {
        self.0.plus(Duration::from_secs(60) + self.1.elapsed())
    }
}

async fn check(level: u32, left_out: &[&str]) {
    let (cluster, dir) = (Cluster::builder().sets(0).build(), tempfile::tempdir().unwrap());
    copy_folder(&folder(level).join("nameserver"), cluster.nameserver(0).data_dir(), &[]);
    copy_folder(&folder(level).join("broker"), dir.path(), left_out);
    // A broker would rebuild a derived file that it cannot read, and say little.
    let verified = Program::apogee().args(["store", "verify", "--json"]).arg(dir.path()).run();
    let findings = &verified.assert_success().json()["findings"];
    assert!(*findings == json!([]) || !left_out.is_empty(), "{findings}");
    cluster.nameserver(0).start();
    let (mut config, mut env) = (Config::new(dir.path()), Env::system());
    (config.listen, config.nameservers) = ("127.0.0.1:0".into(), vec![cluster.addresses()]);
    let written = dump(dir.path()).pop().unwrap();
    let written = humantime::parse_rfc3339(written["time"].as_str().unwrap()).unwrap();
    env.clock = Arc::new(Resumed(written.into(), Instant::now()));
    let broker = Broker::start(config, env).await.unwrap();
    within_deadline("the broker", broker.ready()).await.unwrap();

    let one = |line: &str| lines(&cluster, line).remove(0);
    let take = |topic: &str, group: &str, count: usize| {
        Value::from(lines(&cluster, &format!("consume {topic} --group {group} --count {count}")))
    };
    let (lz4, zstd) = ("l".repeat(200), "z".repeat(200));
    let all = take("orders", "ordered", 6);
    assert_eq!(column(&all, "body"), json!(["paid", "retried", "rejected", lz4, zstd, "shipped"]));
    let first = ["tag", "keys", "order_key", "properties", "priority"].map(|name| &all[0][name]);
    assert_eq!(json!(first), json!(["eu.paid", ["k1"], "o1", {"n": "v"}, 7]));
    assert_eq!(column(&take("orders", "billing", 3), "offset"), json!([3, 4, 5]));
    assert_eq!(column(&take("orders", "alerts", 1), "body"), json!(["paid"]));
    assert_eq!(column(&take("orders", "everyone --member m", 1), "body"), json!(["rejected"]));
    assert_eq!(column(&take("timers", "new", 1), "body"), json!(["fired"]));
    assert_eq!(column(&take("payments", "new", 1), "body"), json!(["committed"]));

    let text = |line: &str| one(line).to_string();
    for (line, parts) in [
        ("message query orders --key k1", &[r#""body":"paid""#][..]),
        ("lag --group billing", &[r#""retrying":1"#]),
        ("dlq list billing", &[r#""body":"rejected""#, "no such card"]),
        ("timer list timers", &[r#""body":"kept""#]),
        ("txn list", &[r#""open":1"#, r#""producer_group":"payers""#]),
        ("topic show filler", &[r#""start":24"#, r#""end":24"#]),
    ] {
        let text = text(line);
        assert!(parts.iter().all(|part| text.contains(part)), "{line}: {text}");
    }
    assert_eq!(one("send orders next")["offset"], 6);
    broker.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_folders_of_every_release_open_whole_with_their_derived_files_or_without() {
    for level in 1..=LATEST_LEVEL {
        check(level, &[]).await;
        check(level, &["checkpoint", "index"]).await;
    }
}

#[test]
fn the_latest_folder_has_every_kind_of_record() {
    assert_eq!(missing_kinds(&folder(LATEST_LEVEL).join("broker")), [].into());
}
