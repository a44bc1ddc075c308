//! What pending timers cost a broker, how late they fire, and what a hung handler does to others.
//!
//! `cargo bench -p apogeemq-tests --bench timers`. The broker is a process of its own with the
//! default settings. Data goes under `$TMPDIR`. Memory is read from `/proc`, so this needs Linux.

mod firing;
mod heap;
mod hung;
mod pending;

use std::time::{Duration, Instant};

use apogeemq_client::{Client, Message};
use apogeemq_tests::{Cluster, DEADLINE};
use clap::{Parser, value_parser};
use futures_util::{StreamExt, TryStreamExt, stream};

const TOPIC: &str = "bench";

#[derive(Parser)]
struct Arguments {
    /// The timers that stay pending throughout
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(1..))]
    pending: u64,
    /// The timers that fire each second
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..))]
    rate: u64,
    /// For how long they fire
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,
    /// The messages of which one hangs its handler
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(100..))]
    messages: u64,
    /// How often they are consumed with that handler, and without it
    #[arg(long, default_value_t = 3)]
    runs: u32,
    #[command(flatten)]
    consumer: Option<hung::Consumer>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() {
    let Arguments { pending, rate, seconds, messages, runs, consumer, bench } = Arguments::parse();
    if let Some(consumer) = consumer {
        return consumer.run(messages).await;
    }
    if !bench {
        return;
    }
    let build = if cfg!(debug_assertions) { "Debug" } else { "Release" };
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    println!("{build} build on {cores} cores, with one broker. Heap is RssAnon.");

    let cluster = Cluster::start();
    let sends_per_second = pending::report(&cluster, pending).await;
    firing::report(&cluster, rate, seconds, sends_per_second).await;
    drop(cluster);
    hung::report(messages, runs).await;
}

async fn connect(addresses: &str) -> Client {
    Client::builder(addresses).timeout(DEADLINE).connect().await.expect("connect")
}

/// Sends them pipelined, and returns how long it took until each had `SEND_OK`.
async fn send_all(client: &Client, messages: impl Iterator<Item = Message>) -> Duration {
    const MOST_UNANSWERED: usize = 8192;

    let (producer, began) = (client.producer(TOPIC), Instant::now());
    let sends = stream::iter(messages).then(|message| producer.enqueue(message));
    sends.buffered(MOST_UNANSWERED).try_for_each(async |_| Ok(())).await.expect("send");
    began.elapsed()
}
