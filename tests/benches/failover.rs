//! How long sends pause when a master goes, and what a synchronous slave costs.
//!
//! `cargo bench -p apogeemq-tests --bench failover`. Every server is a process of its own with the
//! default time-outs. Data goes under `$TMPDIR`.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use apogeemq_client::{Client, Message, Producer};
use apogeemq_tests::{Cluster, wait_until};
use clap::{Parser, value_parser};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::time::{MissedTickBehavior, interval};

/// The resolution of a measured pause.
const SEND_INTERVAL: Duration = Duration::from_millis(2);
/// How long sends flow before a fault, and again before its run ends.
const CALM: Duration = Duration::from_millis(500);
/// Nameservers that have just started judge no broker for a while.
const WARM_UP: Duration = Duration::from_secs(4);

#[derive(Parser)]
struct Arguments {
    /// How often each figure is measured
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// The messages of each throughput run
    #[arg(long, default_value_t = 500_000, value_parser = value_parser!(u64).range(1..))]
    messages: u64,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    Switch,
}

/// What a steady stream of sends has been answered.
#[derive(Default)]
struct Answers {
    acknowledged_at: Vec<Instant>,
    failed: u64,
}

fn main() {
    let Arguments { runs, messages, bench } = Arguments::parse();
    if !bench {
        return;
    }
    let build = if cfg!(debug_assertions) { "Debug" } else { "Release" };
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    println!("{build} build on {cores} cores. Medians of {runs} runs, with their ranges.\n");

    println!("Three nameservers, three replicas, a 1 KB send every {SEND_INTERVAL:?}:\n");
    println!("| Mode | Event | Longest pause in acknowledged sends, ms | Failed sends, in all |");
    println!("|---|---|---|---|");
    ["ASYNC_MASTER", "SYNC_MASTER"].into_iter().for_each(|role| report_pauses(role, runs));

    println!("\n{messages} pipelined sends of 1 KB, in messages a second:\n");
    println!("| Flush | Lone broker | SYNC_MASTER with one slave | Share |\n|---|---|---|---|");
    for flush in ["ASYNC_FLUSH", "SYNC_FLUSH"] {
        // In turns, so that a change in the machine's speed touches both alike.
        let pair = |_| (throughput(flush, 1, messages), throughput(flush, 2, messages));
        let (mut lone, mut replicated): (Vec<_>, Vec<_>) = (0..runs).map(pair).unzip();
        let share = 100.0 * median(&mut replicated) / median(&mut lone);
        println!("| {flush} | {} | {} | {share:.0}% |", summary(lone), summary(replicated));
    }
}

fn report_pauses(role: &str, runs: u32) {
    let shape = Cluster::builder().nameservers(3).replicas(3).master_flags(["--role", role]);
    let (cluster, runtime) = (shape.start(), Runtime::new().expect("start a runtime"));
    let client = runtime.block_on(Client::connect(cluster.addresses())).expect("connect");
    sleep(WARM_UP);
    for (fault, name) in [
        (Fault::Kill, "kill -9 of the master"),
        (Fault::Freeze, "SIGSTOP of the master"),
        (Fault::Switch, "planned switch"),
    ] {
        let results = (0..runs).map(|_| measure_pause(&cluster, &runtime, &client, fault));
        let (pauses, failed): (Vec<_>, Vec<_>) = results.unzip();
        println!("| {role} | {name} | {} | {} |", summary(pauses), failed.iter().sum::<u64>());
    }
}

/// The longest pause in milliseconds, and the number of failed sends. It leaves the set whole.
fn measure_pause(
    cluster: &Cluster,
    runtime: &Runtime,
    client: &Client,
    fault: Fault,
) -> (f64, u64) {
    let (answers, producer) = (Arc::<Mutex<Answers>>::default(), client.producer("pauses"));
    let sending = runtime.spawn(send_steadily(producer.clone(), answers.clone()));
    let wait_for_flow = || {
        let earlier = answers.lock().acknowledged_at.len();
        wait_until("a send to succeed", || answers.lock().acknowledged_at.len() > earlier);
        sleep(CALM);
    };
    wait_for_flow();

    let old = cluster.wait_for_master(0);
    let (master, began) = (cluster.replica(0, old), Instant::now());
    match fault {
        Fault::Kill => master.kill(),
        Fault::Freeze => master.pause(),
        Fault::Switch => {
            runtime.block_on(client.admin().switch_master("broker-a", None)).expect("switch");
        }
    }
    cluster.wait_for_new_master(0, old);
    wait_for_flow();
    sending.abort();
    runtime.block_on(producer.flush());

    match fault {
        Fault::Kill => master.launch(),
        Fault::Freeze => master.resume(),
        Fault::Switch => {}
    }
    cluster.wait_in_sync(0, &[0, 1, 2]);
    let Answers { acknowledged_at, failed } = &*answers.lock();
    let gaps = acknowledged_at.windows(2).filter(|pair| pair[1] >= began);
    let longest = gaps.map(|pair| pair[1] - pair[0]).max().expect("sends have resumed");
    (longest.as_secs_f64() * 1e3, *failed)
}

async fn send_steadily(producer: Producer, answers: Arc<Mutex<Answers>>) {
    let mut ticks = interval(SEND_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let answers = answers.clone();
        let record = move |result: Result<_, _>| {
            let mut answers = answers.lock();
            match result {
                Ok(_) => answers.acknowledged_at.push(Instant::now()),
                Err(_) => answers.failed += 1,
            }
        };
        producer.send_with_callback(Message::new(vec![0; 1024]), record).await;
    }
}

/// Messages a second on a new cluster. `apogee bench` fails unless each of them gets `SEND_OK`.
fn throughput(flush: &str, replicas: u32, messages: u64) -> f64 {
    let role = if replicas > 1 { "SYNC_MASTER" } else { "ASYNC_MASTER" };
    let shape = Cluster::builder().replicas(replicas);
    let cluster = shape.master_flags(["--role", role, "--flush", flush]).start();
    let bench = ["bench", "send", "--json", "--size", "1024", "--messages", &messages.to_string()];
    let figures = cluster.apogee(bench).run().assert_success().json();
    figures["messages_per_second"].as_f64().expect("a rate")
}

/// It sorts them too.
fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    f64::midpoint(samples[(samples.len() - 1) / 2], samples[samples.len() / 2])
}

fn summary(mut samples: Vec<f64>) -> String {
    let median = median(&mut samples);
    format!("{median:.0} ({:.0}-{:.0})", samples[0], samples[samples.len() - 1])
}
