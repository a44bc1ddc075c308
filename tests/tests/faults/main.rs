//! The trial of `apogeemq-trial`, on the real programs under real faults. `tests/faults/run.sh` runs it.
//!
//! The [`site`] has a host with a small disk for each server. The [`clients`] are the trial's services
//! and a [`guest`] on RocketMQ's Java client, and all write into one history. The [`nemesis`] does
//! harm, while [`usage`] watches what the servers hold.

mod clients;
mod damage;
mod guest;
mod machine;
mod nemesis;
mod site;
mod tally;
mod usage;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_tests::Bridge;
use apogeemq_trial::workload::{Feature, LEASE, Plan, Trial};
use apogeemq_trial::{Event, History, Promise, Rules, check};
use fastrand::Rng;

use crate::nemesis::Nemesis;
use crate::site::Site;

const SERVICES: usize = 2;
/// It keeps debug builds of nine servers well under one core.
const PACE: Duration = Duration::from_secs(2);
const SHOWN_PROBLEMS: usize = 20;

#[test]
#[ignore = "needs namespaces and Java: run tests/faults/run.sh"]
fn every_promise_is_kept_and_nothing_leaks() {
    let length = humantime::parse_duration(&setting("FAULTS_FOR")).expect("--for takes a duration");
    let seed = setting("FAULTS_SEED").parse().expect("--seed takes a number");
    let (logs, mut rng) = (PathBuf::from(setting("FAULTS_LOGS")), Rng::with_seed(seed));
    println!("seed {seed}, for {length:?}");

    let features = Feature::ALL.into_iter().chain([Feature::Guests]).collect();
    let plan = Plan { services: SERVICES, pace: PACE, short_retention: true, features };
    let (bridge, history) = (Arc::new(Bridge::create()), History::in_real_time());
    let cluster = site::cluster(&bridge);
    let mut site =
        Site::start(&cluster, &bridge, Trial::new(plan, history.clone()), &logs, rng.fork());

    let mut nemesis = Nemesis::new(rng);
    if let Err(what) = nemesis.run(&mut site, length).and_then(|()| site.conclude()) {
        history.record(Event::Stalled(what));
    }
    let usage = site.stop();
    drop(cluster);
    write_history(&history, &logs.join("history.log"));

    // Every process has the machine's one clock, which brokers read to the millisecond.
    let (promise, clock_error) = (Promise::NothingAcknowledgedIsLost, Duration::from_millis(20));
    let violations = check(&history, Rules { promise, lease: LEASE, clock_error });
    let mut problems = Vec::from_iter(violations.iter().map(ToString::to_string));
    problems.extend(nemesis.report());
    problems.extend(tally::report(&history));
    problems.extend(usage::report(&usage));
    std::fs::write(logs.join("problems.log"), problems.join("\n")).unwrap();
    let shown = problems[..problems.len().min(SHOWN_PROBLEMS)].join("\n");
    assert!(problems.is_empty(), "{} problems:\n{shown}", problems.len());
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run tests/faults/run.sh"))
}

fn write_history(history: &History, path: &Path) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    history.read(|events| {
        for (at, event) in events {
            writeln!(file, "{:.3} {event:?}", at.as_secs_f64()).unwrap();
        }
    });
    file.flush().unwrap();
}
