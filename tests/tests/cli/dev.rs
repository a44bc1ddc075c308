use std::path::Path;

use apogeemq_tests::{Output, Port, Process, Program, Signal};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{column, numbered_lines, sorted};

/// A running `apogee dev`.
struct Dev {
    process: Process,
    /// What it printed once it was ready.
    report: Value,
}

impl Dev {
    fn start(folder: &Path, flags: &[&str]) -> Self {
        let process = command(folder, "127.0.0.1:0").arg("--json").args(flags).spawn();
        process.wait_for_stdout_lines(1);
        Self { report: serde_json::from_slice(&process.stdout()).unwrap(), process }
    }

    fn apogee(&self, line: &str) -> Program {
        let address = self.report["nameserver"].as_str().unwrap();
        Program::apogee().args(line.split(' ')).args(["-n", address])
    }

    fn stop(self, signal: Signal) -> Output {
        self.process.signal(signal);
        self.process.finish()
    }
}

fn command(folder: &Path, listen: &str) -> Program {
    Program::apogee().args(["dev", "--listen", listen]).current_dir(folder)
}

#[test]
fn a_newcomer_pipes_a_file_kills_the_broker_and_reads_every_line_back() {
    let (folder, input) = (tempdir().unwrap(), numbered_lines(100_000));
    let dev = Dev::start(folder.path(), &[]);
    dev.apogee("send lines").stdin(&input).run().assert_success();
    dev.stop(Signal::KILL);

    let dev = Dev::start(folder.path(), &[]);
    let lag = || dev.apogee("lag --group readers --json").run().assert_success().json();
    let first = dev.apogee("consume lines --group readers --count 40000").run();
    assert_eq!(lag()["total"], 60_000);
    let rest = dev.apogee("consume lines --group readers --idle 200ms").run();
    assert_eq!(lag()["total"], 0);
    let read = [&first, &rest].map(|output| output.assert_success().stdout_text()).concat();
    assert!(sorted(&read) == sorted(&input));
    assert!(folder.path().join("apogee-data").is_dir());
}

#[test]
fn the_commands_that_it_suggests_work() {
    let (folder, port) = (tempdir().unwrap(), Port::reserve());
    let dev = command(folder.path(), &port.address()).spawn();
    dev.wait_for_stdout_lines(1);
    let text = String::from_utf8(dev.stdout()).unwrap();
    let suggested = text.lines().filter_map(|line| line.trim().strip_prefix("apogee "));
    let outputs: Vec<_> = suggested
        .inspect(|line| assert!(line.contains(&port.address()), "{line}"))
        .map(|line| Program::apogee().args(line.split(' ')).run())
        .inspect(|output| _ = output.assert_success())
        .collect();
    assert_eq!(outputs[1].stdout_text(), "hello\n");
}

#[test]
fn several_run_side_by_side_and_stop_cleanly() {
    let folder = tempdir().unwrap();
    let devs = ["a", "b"].map(|name| (name, Dev::start(folder.path(), &["--data-dir", name])));
    for (name, dev) in &devs {
        dev.apogee("send t").arg(name).run().assert_success();
    }
    for ((name, dev), signal) in devs.into_iter().zip([Signal::TERM, Signal::INT]) {
        assert_eq!(dev.apogee("consume t --group g --idle 50ms").run().stdout_text().trim(), name);
        dev.stop(signal).assert_success();
    }
}

#[test]
fn a_restart_with_fewer_sets_still_starts_them_all() {
    let folder = tempdir().unwrap();
    let dev = Dev::start(folder.path(), &["--sets", "3", "--flush", "SYNC_FLUSH"]);
    let sets = |dev: &Dev, field| {
        let status = dev.apogee("cluster status --json").run().assert_success().json();
        column(status["sets"].as_array().unwrap(), field)
    };
    assert_eq!(sets(&dev, "flush"), json!(["SYNC_FLUSH", "SYNC_FLUSH", "SYNC_FLUSH"]));
    dev.stop(Signal::TERM).assert_success();

    let dev = Dev::start(folder.path(), &[]);
    assert_eq!(sets(&dev, "name"), json!(["broker-a", "broker-b", "broker-c"]));
    assert_eq!(sets(&dev, "master"), column(dev.report["sets"].as_array().unwrap(), "master"));
}

#[test]
fn a_folder_or_an_address_in_use_is_refused_by_name() {
    let folder = tempdir().unwrap();
    let dev = Dev::start(folder.path(), &[]);
    command(folder.path(), "127.0.0.1:0").run().assert_exit(1).assert_stderr("apogee-data");

    let address = dev.report["nameserver"].as_str().unwrap();
    let second = command(folder.path(), address).args(["--data-dir", "other"]).run();
    second.assert_exit(1).assert_stderr(address).assert_stderr("--listen");
    dev.apogee("send t unharmed").run().assert_success();
}

#[test]
fn replicas_join_an_existing_folder_and_a_stop_causes_no_hand_over() {
    let folder = tempdir().unwrap();
    let alone = command(folder.path(), "127.0.0.1:0").args(["--role", "SYNC_MASTER"]).run();
    alone.assert_exit(2).assert_stderr("--replicas 2");
    let dev = Dev::start(folder.path(), &[]);
    dev.apogee("send t one --order-key k").run().assert_success();
    dev.stop(Signal::INT).assert_success();

    let dev = Dev::start(folder.path(), &["--replicas", "3", "--role", "SYNC_MASTER"]);
    let set = dev.apogee("cluster status --json").run().json()["sets"][0].take();
    assert_eq!(set["replication"], "SYNC_MASTER");
    assert_eq!(set["in_sync"], dev.report["sets"][0]["brokers"]);
    dev.apogee("send t two --order-key k").run().assert_success();
    dev.apogee("broker switch broker-a --to 2").run().assert_success();
    let log = dev.stop(Signal::INT);
    assert_eq!(log.assert_success().stderr.matches("handing over").count(), 1, "{log:?}");

    let dev = Dev::start(folder.path(), &[]);
    let set = &dev.report["sets"][0];
    assert!(set["brokers"].as_array().is_some_and(|b| b.len() == 3 && b.contains(&set["master"])));
    assert_eq!(dev.apogee("consume t --group g --count 2").run().stdout_text(), "one\ntwo\n");
}
