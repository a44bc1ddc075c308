//! `apogee import rocketmq`, from a mock of RocketMQ into real servers. `tests/rocketmq/migration.sh`
//! does it from the real thing.

mod cut_over;
mod messages;
mod metadata;
mod mock;
mod resuming;
mod sdk;

use std::ops::Range;

use apogeemq_tests::{Cluster, Output, Program};
use mock::{Answer, Draft, LEVELS, Mock, TIMERS, message, now_ms};
use serde_json::{Value, json};
use tempfile::TempDir;

const CUT_OVER: &str = "--cut-over --quiet-for 1ms";
const HOUR_MS: u64 = 3_600_000;

/// Both clusters, and the import's folder.
struct Scene {
    old: Mock,
    new: Cluster,
    state: TempDir,
}

impl Scene {
    /// One broker on each side, and in RocketMQ the topic `orders` and the group `billing`.
    fn with_queues(queues: u32) -> Self {
        Self::on(Cluster::start(), queues)
    }

    fn on(new: Cluster, queues: u32) -> Self {
        let scene = Self::new(&["broker-a"], new);
        scene.old.a().add_topic("orders", queues);
        scene.old.a().add_group("billing");
        scene
    }

    fn new(brokers: &[&str], new: Cluster) -> Self {
        Self { old: Mock::start(brokers), new, state: TempDir::new().unwrap() }
    }

    /// `apogee` with arguments that are written as on a command line, without quotes.
    fn apogee(&self, line: &str) -> Program {
        let timeout = if line.contains("--timeout") { "" } else { "--timeout 60s" };
        self.new.apogee(format!("--json {timeout} {line}").split_whitespace())
    }

    #[track_caller]
    fn ask(&self, line: &str) -> Value {
        self.apogee(line).run().assert_success().json()
    }

    fn importing(&self, flags: &str) -> Program {
        let line = format!("import rocketmq --from {} {flags} --state", self.old.address);
        self.apogee(&line).arg(self.state.path())
    }

    /// Returns the report.
    #[track_caller]
    fn import(&self, flags: &str) -> Value {
        self.importing(flags).run().assert_success().json()
    }

    #[track_caller]
    fn refuse(&self, flags: &str, why: &str) -> Output {
        let output = self.importing(flags).run();
        output.assert_exit(1).assert_stderr(why);
        output
    }

    /// Takes `count` messages, and requires that the group has no other that is due.
    #[track_caller]
    fn take(&self, topic: &str, group: &str, count: usize) -> Vec<Value> {
        let output = self.apogee(&format!("consume {topic} --group {group} --count {count}")).run();
        let mut messages = output.assert_success().json_lines();
        let lag = self.ask(&format!("lag --group {group} --topic {topic}"));
        assert_eq!(lag["groups"][0]["waiting"], 0, "{lag}");
        messages.sort_by_key(|it| {
            (it["broker"].to_string(), it["queue"].as_u64(), it["offset"].as_u64())
        });
        messages
    }

    /// Requires that `orders` has these messages and no other, by set, queue and offset.
    #[track_caller]
    fn assert_holds(&self, expected: impl IntoIterator<Item: ToString>) {
        let expected = Vec::from_iter(expected.into_iter().map(|name| name.to_string()));
        let group = format!("reader-{}", fastrand::u32(..));
        assert_eq!(names(&self.take("orders", &group, expected.len())), expected);
    }

    /// Of `timer list` or `dlq list`.
    #[track_caller]
    fn listed(&self, line: &str) -> Vec<Value> {
        self.ask(&format!("{line} --limit 100000"))["messages"].as_array().unwrap().clone()
    }
}

fn numbered(numbers: Range<u32>) -> impl Iterator<Item = Draft> {
    numbers.map(message)
}

/// What [`message`] was given for each.
fn names(messages: &[Value]) -> Vec<String> {
    messages.iter().map(|it| it["message_id"].as_str().unwrap().replace("id-", "")).collect()
}

/// Each as its kind, its name and its number of messages.
fn left_behind(report: &Value) -> Value {
    let all = report["left_behind"].as_array().unwrap().iter();
    all.map(|it| json!([it["kind"], it["name"], it["messages"]])).collect()
}
