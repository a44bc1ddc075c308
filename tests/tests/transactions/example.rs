//! The order service of `client/examples`, killed again and again.

#[path = "../../../client/examples/orders/shop/mod.rs"]
mod shop;

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use apogeemq_tests::{Program, Signal};
use rusqlite::Connection;
use rustix::process::{getpid, kill_process};

use super::*;

const ARGUMENTS: &str = "SHOP_ARGUMENTS";
/// A number and a step, such as `3 row committed`: the service dies when it logs that for the third time.
const DEATH: &str = "SHOP_DEATH";
const STEPS: [&str; 7] = [
    "received",
    "half message stored",
    "row committed",
    "being checked",
    "event committed",
    "checked",
    "refused",
];
const KILLS: usize = 42;

fn log(_: &str, step: &str) {
    static SEEN: AtomicU32 = AtomicU32::new(0);
    let Ok(death) = env::var(DEATH) else { return };
    let (count, fatal) = death.split_once(' ').unwrap();
    if step == fatal && SEEN.fetch_add(1, SeqCst) + 1 == count.parse::<u32>().unwrap() {
        kill_process(getpid(), Signal::KILL).unwrap();
    }
}

/// The order's number, its price and its message id.
fn rows(path: &str, table: &str) -> Vec<(u32, u32, String)> {
    let db = Connection::open(path).unwrap();
    let query = format!("SELECT number, cents, message_id FROM {table} ORDER BY number");
    let mut query = db.prepare(&query).unwrap();
    query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_and_events_match_however_often_the_service_is_killed() {
    if let Ok(arguments) = env::var(ARGUMENTS) {
        return shop::run(&Vec::from_iter(arguments.lines()), log).await.unwrap();
    }
    let (cluster, folder) = (tireless().start(), tempfile::tempdir().unwrap());
    let [orders, invoices] =
        ["orders", "invoices"].map(|name| folder.path().join(name).display().to_string());
    let program = |arguments: &[&str]| {
        let program = Program::this_test().env("APOGEE_NAMESERVERS", cluster.addresses());
        program.env(ARGUMENTS, arguments.join("\n"))
    };
    let die = |arguments: &[&str], death: String| {
        let output = program(arguments).env(DEATH, &death).run();
        assert_eq!(output.status.signal(), Some(Signal::KILL.as_raw()), "at {death}: {output:?}");
    };
    let mut rng = fastrand::Rng::with_seed(6);
    for step in STEPS.iter().cycle().take(KILLS) {
        let is_check = step.ends_with("checked");
        // Orders never run out. A run that is to die at a check takes none, and is left one to answer.
        if is_check {
            die(&["serve", &orders, "1000000"], "1 half message stored".into());
        }
        let (count, most) = if is_check { ("0", 1) } else { ("1000000", 12) };
        die(&["serve", &orders, count], format!("{} {step}", rng.u32(1..=most)));
    }
    // And from outside, between those steps.
    for _ in 0..10 {
        let (before, service) =
            (rows(&orders, "orders").len(), program(&["serve", &orders, "1000000"]).spawn());
        wait_until_async("a further order", async || rows(&orders, "orders").len() > before).await;
        tokio::time::sleep(Duration::from_micros(rng.u64(..30_000))).await;
        service.signal(Signal::KILL);
        service.wait();
    }
    let last = rows(&orders, "orders").last().unwrap().0;
    program(&["serve", &orders, &last.to_string()]).run().assert_success();
    for _ in 0..3 {
        die(&["bill", &invoices], format!("{} billed", rng.u32(1..=10)));
    }
    program(&["bill", &invoices]).run().assert_success();

    let event = |event: &StoredMessage| {
        (event.keys().next().unwrap().parse().unwrap(), number(event), event.id().to_string())
    };
    let events = stored(&connect(&cluster).await, "example-shop").await;
    let (mut events, placed) = (Vec::from_iter(events.iter().map(event)), rows(&orders, "orders"));
    events.sort();
    assert_eq!(events, placed);
    assert_eq!(rows(&invoices, "invoices"), placed);
    assert!((100..last as usize).contains(&placed.len()), "{} of {last}", placed.len());
    let given_up = "SELECT count(*) FROM outcomes WHERE NOT committed";
    let given_up = Connection::open(&orders).unwrap().query_row(given_up, [], |row| row.get(0));
    assert_ne!(given_up, Ok(0u32));
}
