//! The harness of ApogeeMQ's end-to-end tests: real processes on loopback, with real files.
//!
//! ```no_run
//! use apogeemq_tests::Cluster;
//!
//! let cluster = Cluster::builder().sets(2).broker_flags(["--flush", "SYNC_FLUSH"]).start();
//! cluster.apogee(["send", "orders"]).stdin("one\ntwo\n").run().assert_success();
//! cluster.broker(0).kill();
//! cluster.broker(0).start();
//! let lines = cluster.apogee(["consume", "orders", "--group", "g", "--count", "2"]).run();
//! assert_eq!(lines.assert_success().stdout_text().lines().count(), 2);
//! ```
//!
//! - Every process dies when its handle is dropped and, on Linux, when the test process is killed.
//! - A test that fails prints the end of each process's log.
//! - Calls block and panic rather than return errors. They work in async tests too, but a
//!   single-threaded runtime stands still meanwhile, and with it any SDK client.

mod cluster;
mod output;
mod port;
mod process;
mod program;
mod server;
mod wait;

pub use cluster::{Cluster, ClusterBuilder};
pub use output::Output;
pub use port::Port;
pub use process::{Process, Signal};
pub use program::Program;
pub use server::Server;
pub use wait::{DEADLINE, wait_for, wait_until, wait_until_async, within_deadline};
