//! Puts a cluster on trial: a [`workload`] that uses the SDK's features and writes down what it was
//! told, and one [`check`] of that [`History`] against `docs/durability.md`.
//!
//! Neither knows where the cluster runs or what is done to it. The program `simulate` runs them on
//! simulated machines, and the end-to-end tests on real processes. `docs/testing.md` has the commands.

pub mod workload;

mod checker;
mod history;
mod label;
mod logs;

pub use checker::{Fault, Promise, Rules, Violation, check};
pub use history::{Event, History, Kind, Name, Outcome, Party, Place, Queue, Terms};
pub use label::Label;
pub use logs::read_log;
