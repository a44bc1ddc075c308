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
//! A replicated set whose master is cut off from everyone:
//!
//! ```no_run
//! # use apogeemq_tests::Cluster;
//! let shape = Cluster::builder().replicas(3).master_flags(["--role", "SYNC_MASTER"]);
//! let cluster = shape.partitionable().start();
//! cluster.network().isolate(cluster.replica(0, 0));
//! cluster.wait_for_new_master(0, 0);
//! cluster.network().heal();
//! cluster.wait_in_sync(0, &[0, 1, 2]);
//! cluster.stop_and_compare(0);
//! ```
//!
//! - Every process dies when its handle is dropped and, on Linux, when the test process is killed.
//! - A test that fails prints the end of each process's log.
//! - Calls block and panic rather than return errors. They work in async tests too, but a
//!   single-threaded runtime stands still meanwhile, and with it any SDK client.

mod background;
mod bridge;
mod cluster;
mod network;
mod observe;
mod output;
mod port;
mod process;
mod program;
mod records;
mod scrape;
mod server;
mod stall;
mod wait;

pub use bridge::{Address, Bridge};
pub use cluster::{Cluster, ClusterBuilder};
pub use network::{Network, Party};
pub use output::Output;
pub use port::Port;
pub use process::{Process, Signal};
pub use program::{Program, Release};
pub use records::{assert_same_records, read_records};
pub use scrape::{Metrics, http_get};
pub use server::Server;
pub use stall::Stallable;
pub use wait::{DEADLINE, wait_for, wait_until, wait_until_async, within_deadline};
