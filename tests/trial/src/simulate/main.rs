//! Runs the production nameserver, broker, store and SDK on simulated machines, from one seed.
//!
//! - `scenario` draws a cluster, a workload and the kinds of fault from the seed.
//! - A `machine` has a `disk`, a clock and at most one process, with a runtime of its own whose time
//!   stands still unless the `world` moves it. So a kill ends every task at once.
//! - The `world` moves all machines and the `network` on in small steps, on one thread.
//! - The `nemesis` does the harm and repairs it, and `run` tells the story from start to verdict.
//! - `entropy` and `logs` see to it that nothing else reaches a run, and `sweep` runs many.

mod disk;
mod entropy;
mod logs;
mod machine;
mod nemesis;
mod network;
mod run;
mod scenario;
mod sweep;
mod world;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

/// Runs ApogeeMQ on simulated machines under faults, and checks what its clients were told.
#[derive(Parser)]
#[command(name = "simulate")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs one seed
    Replay {
        seed: u64,
        /// Prints each fault, each event of the history and the servers' logs
        #[arg(long)]
        log: bool,
    },
    /// Runs many seeds, each in a process of its own
    Sweep {
        /// Seeds such as 17, and ranges such as 0..10000
        #[arg(required = true, value_parser = sweep::parse_seeds)]
        seeds: Vec<std::ops::Range<u64>>,
        /// How many run at once [default: one for each core]
        #[arg(long)]
        jobs: Option<std::num::NonZeroUsize>,
        /// Stops once this many have failed
        #[arg(long, default_value_t = usize::MAX, hide_default_value = true)]
        max_failures: usize,
        /// After how many seconds a seed counts as hung
        #[arg(long, default_value_t = 300)]
        limit: u64,
    },
}

fn main() -> ExitCode {
    let has_passed = match Arguments::parse().command {
        Command::Replay { seed, log } => entropy::isolate(seed, move || run::run(seed, log)),
        Command::Sweep { seeds, jobs, max_failures, limit } => {
            let jobs = jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
            sweep::sweep(seeds, jobs, max_failures, Duration::from_secs(limit))
        }
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
