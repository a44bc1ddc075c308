//! The SDK's examples.
//!
//! Cargo does not build another package's examples for a test. So they are compiled in here, and the
//! test runs each in a copy of its own process, with the environment that a user would give it.

#[path = "../../../client/examples/blocking.rs"]
mod blocking;
#[path = "../../../client/examples/consume.rs"]
mod consume;
#[path = "../../../client/examples/listen.rs"]
mod listen;
#[path = "../../../client/examples/ordered.rs"]
mod ordered;
#[path = "../../../client/examples/replay.rs"]
mod replay;
#[path = "../../../client/examples/retry.rs"]
mod retry;
#[path = "../../../client/examples/send.rs"]
mod send;

use std::env;
use std::process::{Command, Stdio};

use apogeemq_tests::{Cluster, wait_until};

type Main = fn() -> Result<(), Box<dyn std::error::Error>>;

/// Each example, with the last thing that it prints.
const EXAMPLES: [(&str, Main, &str); 7] = [
    ("blocking", blocking::main, "received hello"),
    ("consume", consume::main, "charged flaky on attempt 2"),
    ("listen", listen::main, "the squares add up to 385"),
    ("ordered", ordered::main, "booked 17 refunded"),
    ("replay", replay::main, "order-17 is shipped"),
    ("retry", retry::main, "dead after 3 attempts: no such mailbox"),
    ("send", send::main, "the audit message is stored"),
];
const CHOICE: &str = "SDK_EXAMPLE";

#[test]
fn every_example_runs_and_ends() {
    if let Ok(chosen) = env::var(CHOICE) {
        let (_, main, _) = EXAMPLES.iter().find(|(name, ..)| *name == chosen).unwrap();
        return main().unwrap();
    }
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../client/examples");
    // Those that are folders are run by the tests of transactions and of telemetry.
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(entries.filter(|path| path.is_file()).count(), EXAMPLES.len());

    let cluster = Cluster::start();
    for (name, _, expected) in EXAMPLES {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", "examples::every_example_runs_and_ends", "--nocapture"])
            .envs([(CHOICE, name), ("APOGEE_NAMESERVERS", &cluster.addresses())])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_until(name, || child.try_wait().unwrap().is_some());
        }));
        if ended.is_err() {
            child.kill().unwrap();
        }
        let output = child.wait_with_output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && stdout.contains(expected), "{name}: {stdout}");
    }
}
