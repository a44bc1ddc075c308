//! Runs many seeds, each in a process of its own, and sums them up.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

#[derive(Default)]
struct Summary {
    passed: usize,
    failed: Vec<u64>,
    /// In how many runs each fault, feature and promise came up.
    covered: BTreeMap<String, usize>,
}

pub fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.parse::<u64>().map_err(|error| format!("{text:?}: {error}"));
    match text.split_once("..") {
        Some((first, end)) => Ok(number(first)?..number(end)?),
        None => number(text).map(|seed| seed..seed.saturating_add(1)),
    }
}

/// Returns whether all have passed.
pub fn sweep(seeds: Vec<Range<u64>>, jobs: usize, max_failures: usize, limit: Duration) -> bool {
    let (seeds, summary) = (Mutex::new(seeds.into_iter().flatten()), Mutex::<Summary>::default());
    let next = || seeds.lock().next().filter(|_| summary.lock().failed.len() < max_failures);
    thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let outcome = replay(seed, limit);
                    summary.lock().add(seed, outcome);
                }
            });
        }
    });
    let Summary { passed, mut failed, covered } = summary.into_inner();
    failed.sort_unstable();
    covered.iter().for_each(|(what, runs)| println!("{runs:>7} {what}"));
    println!("{passed} seeds passed, and {} failed: {failed:?}", failed.len());
    failed.is_empty() && passed > 0
}

/// What a run printed: as an error, if it failed.
fn replay(seed: u64, limit: Duration) -> Result<String, String> {
    let mut command = Command::new(std::env::current_exe().expect("find this program"));
    command.args(["replay", &seed.to_string()]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().expect("start this program");
    let (mut stdout, (sender, printed)) =
        (child.stdout.take().expect("it is piped"), mpsc::channel());
    thread::spawn(move || {
        let mut text = String::new();
        _ = stdout.read_to_string(&mut text);
        _ = sender.send(text);
    });
    let text = printed.recv_timeout(limit).unwrap_or_else(|_| {
        _ = child.kill();
        format!("seed {seed} FAILED: it has hung for {limit:?}\n")
    });
    match child.wait().expect("wait for a child") {
        status if status.success() => Ok(text),
        status if text.is_empty() => Err(format!("seed {seed} FAILED: {status}\n")),
        _ => Err(text),
    }
}

impl Summary {
    fn add(&mut self, seed: u64, outcome: Result<String, String>) {
        let (Ok(text) | Err(text)) = &outcome;
        for line in text.lines() {
            match line.strip_prefix("covered: ") {
                Some(list) => {
                    list.split(' ').for_each(|it| *self.covered.entry(it.into()).or_default() += 1)
                }
                None if outcome.is_err() => println!("{line}"),
                None => {}
            }
        }
        match outcome {
            Ok(_) => self.passed += 1,
            Err(_) => self.failed.push(seed),
        }
        if (self.passed + self.failed.len()).is_multiple_of(500) {
            eprintln!("{} have passed and {} failed so far", self.passed, self.failed.len());
        }
    }
}
