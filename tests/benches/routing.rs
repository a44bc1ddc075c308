//! What bindings and priorities cost.
//!
//! `cargo bench -p apogeemq-tests --bench routing`. The broker is a process of its own with the
//! default settings. Data goes under `$TMPDIR`. Its CPU time is read from `/proc`, so this needs Linux.

use std::sync::Arc;
use std::time::{Duration, Instant};

use apogeemq_client::{Binding, Bytes, Client, Message};
use apogeemq_tests::{Cluster, DEADLINE};
use clap::{Parser, value_parser};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

const TOPIC: &str = "bench";
const KEYS: u64 = 1000;

#[derive(Parser)]
struct Arguments {
    /// The messages of a pipelined run. One that goes one at a time has a fiftieth
    #[arg(long, default_value_t = 500_000, value_parser = value_parser!(u64).range(50..))]
    messages: u64,
    /// The messages that an urgent one is sent behind
    #[arg(long, default_value_t = 1_000_000)]
    backlog: u64,
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

/// Its name, the groups, the direct bindings of each, and over how many keys the messages are spread.
type Shape = (&'static str, u64, u64, u64);

const SHAPES: [Shape; 5] = [
    ("One binding", 1, 1, 1),
    ("No binding: a plain subscription", 1, 0, 1),
    ("1,000 bindings of one group, all in use", 1, KEYS, KEYS),
    ("1,000 groups with one each, one in use", KEYS, 1, 1),
    ("1,000 groups with one each, all in use", KEYS, 1, KEYS),
];

#[tokio::main]
async fn main() {
    let Arguments { messages, backlog, runs, bench } = Arguments::parse();
    if !bench {
        return;
    }
    println!("Medians of {runs} runs, with 1 KB bodies, from the send to the confirmed ack.");
    println!(
        "| Bindings | In flight | Messages a second | Range | Broker CPU a message | Against one |"
    );
    for (in_flight, messages) in [(32_768, messages), (1, messages / 50)] {
        let mut results = SHAPES.map(|_| Vec::new());
        // In turn, so that a drift of the machine's speed hits all alike.
        for _ in 0..runs {
            for (shape, results) in SHAPES.into_iter().zip(&mut results) {
                results.push(deliver(shape, messages, in_flight).await);
            }
        }
        let cpu = |results: &[(f64, f64)]| spread(results.iter().map(|it| it.1))[1];
        for ((name, ..), own) in SHAPES.into_iter().zip(&results) {
            let ([least, rate, most], us) = (spread(own.iter().map(|it| it.0)), cpu(own));
            let ratio = us / cpu(&results[0]);
            println!(
                "| {name} | {in_flight} | {rate:.0} | {least:.0}–{most:.0} | {us:.2} µs | {ratio:.2} |"
            );
        }
    }
    overtake(backlog).await;
}

/// Returns the messages a second, and the broker's microseconds of CPU for each.
async fn deliver(
    (_, groups, bindings, keys): Shape,
    messages: u64,
    in_flight: usize,
) -> (f64, f64) {
    let cluster = Cluster::start();
    let (client, room) = (connect(&cluster).await, Arc::new(Semaphore::new(in_flight)));
    let mut consumers = tokio::task::JoinSet::new();
    for group in 0..groups {
        let (name, room) = (format!("group-{group}"), room.clone());
        if bindings > 0 {
            let own = (0..bindings).map(|binding| Binding::direct(key(group + binding)));
            client.admin().bind(&name, TOPIC, own).await.expect("bind");
        }
        let mut consumer = client.consumer(name).topic(TOPIC).subscribe().await.expect("subscribe");
        let own = if groups == 1 {
            messages
        } else {
            (group..messages).step_by(keys as usize).count() as u64
        };
        consumers.spawn(async move {
            let mut last = None;
            for _ in 0..if group < keys { own } else { 0 } {
                last = Some(consumer.try_next().await.expect("receive").expect("more").ack());
                room.add_permits(1);
            }
            if let Some(last) = last {
                last.await.expect("ack");
            }
            consumer
        });
    }
    let (producer, body) = (client.producer(TOPIC), body());
    let (began, cpu) = (Instant::now(), cpu_time(cluster.broker(0).pid()));
    let messages_to_send = stream::iter(0..messages).then(async |number| {
        room.acquire().await.expect("it is never closed").forget();
        Message::new(body.clone()).tag(key(number % keys))
    });
    let sends = messages_to_send.then(|message| producer.enqueue(message));
    sends.buffered(8192).try_for_each(async |_| Ok(())).await.expect("send");
    let _open = consumers.join_all().await;
    let (time, cpu) = (began.elapsed(), cpu_time(cluster.broker(0).pid()) - cpu);
    assert_eq!(client.admin().lag(None, Some(TOPIC)).await.expect("lag").total(), Some(0));
    (messages as f64 / time.as_secs_f64(), cpu.as_secs_f64() * 1e6 / messages as f64)
}

/// Sends urgent messages behind a backlog of mixed priorities, and then takes it all.
async fn overtake(backlog: u64) {
    let cluster = Cluster::start();
    let (client, body, mut rng) = (connect(&cluster).await, body(), fastrand::Rng::with_seed(1));
    let producer = client.producer(TOPIC);
    let messages =
        stream::iter(0..backlog).map(|_| Message::new(body.clone()).priority(rng.u8(..9)));
    let sends = messages.then(|message| producer.enqueue(message));
    sends.buffered(8192).try_for_each(async |_| Ok(())).await.expect("send");
    producer.send(Message::new("urgent").priority(9)).await.expect("send");

    let began = Instant::now();
    let mut consumer =
        client.consumer("workers").topic(TOPIC).subscribe().await.expect("subscribe");
    let mut priority = 9;
    for number in 0..=backlog {
        let delivery = consumer.try_next().await.expect("receive").expect("more");
        assert!(delivery.priority() <= priority && (number == 0) == (delivery.priority() == 9));
        priority = delivery.priority();
        delivery.ack();
        if number == 0 {
            println!(
                "Behind {backlog} messages of random priorities, an urgent one came {:.1?} after joining.",
                began.elapsed()
            );
        }
    }
    consumer.close().await.expect("close");
    println!(
        "The rest came in the order of priority, {:.0} a second.",
        backlog as f64 / began.elapsed().as_secs_f64()
    );
}

async fn connect(cluster: &Cluster) -> Client {
    Client::builder(cluster.addresses()).timeout(DEADLINE).connect().await.expect("connect")
}

fn key(number: u64) -> String {
    format!("key-{number:04}")
}

fn body() -> Bytes {
    std::iter::repeat_with(|| fastrand::u8(..)).take(1024).collect()
}

/// The least, the median and the most.
fn spread(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|at| figures[at])
}

/// In user and kernel mode, which Linux reports in hundredths of a second.
fn cpu_time(pid: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("read /proc");
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Duration::from_millis(fields.map(|ticks| 10 * ticks.parse::<u64>().expect("a number")).sum())
}
