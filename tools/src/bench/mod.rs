//! `apogee bench`. It uses the SDK as an application would, with one call for each message.

mod alarm;
mod drain;
mod figures;
mod load;
mod scratch;
mod transactions;

use std::time::Instant;

use apogeemq_client::{CheckAnswer, Client, Consumer, Error, Start};
use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;
use clap::value_parser;
use serde::Serialize;

use self::drain::Drain;
use self::figures::Figures;
use self::load::{Load, STAMP_BYTES, noise};
use self::scratch::Scratch;
use crate::arguments::Global;
use crate::failure::{Failure, MissingSets, stop_on_signal};
use crate::guarantee::Guarantee;
use crate::output::{Progress, note};
use crate::values;

/// Unless told otherwise, as many messages are in flight as stay within both of these.
const DEFAULT_IN_FLIGHT: usize = 4096;
const DEFAULT_IN_FLIGHT_BYTES: usize = 16 << 20;

#[derive(Debug, clap::Subcommand)]
pub enum Bench {
    /// Time single, pipelined sends until each has its SEND_OK
    #[command(after_help = "Examples:
  apogee bench send --messages 1000000 --size 1024
  apogee bench send --messages 20000 --in-flight 1")]
    Send(Spread),
    /// Fill a topic, then time consuming it until every ack is confirmed
    #[command(after_help = "Example:\n  apogee bench consume --messages 1000000 --size 1KB --json")]
    Consume(Shape),
    /// Fill a topic, then time reading it with a cursor
    #[command(after_help = "Example:\n  apogee bench read --messages 1000000")]
    Read(Shape),
    /// Send and consume at once, and time each message from send to delivery
    #[command(after_help = "Example:\n  apogee bench e2e --messages 100000 --rate 10000")]
    E2e(Paced),
    /// Time transactions, each a half message and a commit, until each commit is confirmed
    #[command(after_help = "Example:\n  apogee bench txn --messages 1000000 --in-flight 4096")]
    Txn(Paced),
}

#[derive(Debug, clap::Args)]
pub struct Shape {
    /// How many messages
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=1 << 40))]
    messages: u64,
    /// The size of each body, which is random bytes
    #[arg(long, value_name = "BYTES", default_value = "1024", value_parser = values::size)]
    size: usize,
    /// How many messages may await their result or ack [default: 4096, or 16 MiB of them]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_CREDIT_MESSAGES)))]
    in_flight: Option<u32>,
    /// Queues of its topic on each broker set [default: the set's own, usually 8]
    #[arg(long, value_name = "N", value_parser = values::queues())]
    queues: Option<u32>,
    /// What the producer does when it is not known whether a message was stored
    /// [default: at-least-once, and for `txn` always exactly-once]
    #[arg(long, value_enum)]
    guarantee: Option<Guarantee>,
}

#[derive(Debug, clap::Args)]
pub struct Paced {
    #[command(flatten)]
    shape: Shape,
    /// Messages a second. Latency then counts from when each was due [default: flat out]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
}

#[derive(Debug, clap::Args)]
pub struct Spread {
    #[command(flatten)]
    paced: Paced,
    /// How many topics take the messages in turn
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    topics: u32,
    /// How many clients send them in turn, each on connections of its own
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    clients: u32,
    /// How many messages make one turn of a topic or a client
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    burst: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Send,
    Consume,
    Read,
    E2e,
    Txn,
}

impl Bench {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let plain = |paced| Spread { paced, topics: 1, clients: 1, burst: 1 };
        let (kind, Spread { paced: Paced { shape, rate }, topics, clients, burst }) = match self {
            Self::Send(spread) => (Kind::Send, spread),
            Self::Consume(shape) => (Kind::Consume, plain(Paced { shape, rate: None })),
            Self::Read(shape) => (Kind::Read, plain(Paced { shape, rate: None })),
            Self::E2e(paced) => (Kind::E2e, plain(paced)),
            Self::Txn(paced) => (Kind::Txn, plain(paced)),
        };
        let Shape { messages, size, in_flight, queues, guarantee } = shape;
        let guarantee = match (kind, guarantee) {
            (Kind::Txn, None | Some(Guarantee::ExactlyOnce)) => Guarantee::ExactlyOnce,
            (Kind::Txn, Some(_)) => {
                return Err(Failure::usage(
                    "a transaction's message is always stored exactly once",
                )
                .hint("leave out --guarantee"));
            }
            (_, guarantee) => guarantee.unwrap_or_default(),
        };
        if kind == Kind::E2e && size < STAMP_BYTES {
            return Err(Failure::usage(format!(
                "--size {size} leaves no room for the time of sending"
            ))
            .hint(format!("use at least {STAMP_BYTES}")));
        }
        let fitting = (DEFAULT_IN_FLIGHT_BYTES / size.max(1)).clamp(1, DEFAULT_IN_FLIGHT);
        let in_flight = in_flight.map_or(fitting, |count| count as usize);

        apogeemq_node::raise_open_file_limit();
        let mut connected = Vec::new();
        for _ in 0..clients {
            // The benchmark keeps its own window, so the SDK's must never be the smaller.
            connected.push(global.client()?.send_window(usize::MAX, usize::MAX).connect().await?);
        }
        let scratch = Scratch::new(connected[0].admin(), topics);
        let stop = stop_on_signal()?;
        let measure = async {
            scratch.create(queues.unwrap_or(0)).await?;
            let mut producers = Vec::new();
            for (number, client) in (0..topics.max(clients)).zip(connected.iter().cycle()) {
                let topic = scratch.topic(number);
                // This also opens the connections, so that no message's latency includes a handshake.
                let found = client.admin().topic(&topic).await?;
                MissingSets::new(&found.unreachable).check("the figures would mislead")?;
                producers.push(client.producer(topic).guarantee(guarantee.into()));
            }
            let (burst, noise) = (burst as usize, noise(size));
            let load = Load { producers, burst, guarantee, messages, size, in_flight, rate, noise };
            Run { kind, load, scratch: &scratch, client: &connected[0], global }.measure().await
        };
        let printed = (stop.run_until_cancelled(measure).await)
            .unwrap_or_else(|| Err(Failure::new("interrupted")))
            .and_then(|figures| global.print(&figures));
        if let Err(error) = scratch.remove().await {
            note(format_args!(
                "warning: topics or a group named {} may be left: {error}",
                scratch.name
            ));
        }
        printed
    }
}

struct Run<'a> {
    kind: Kind,
    load: Load,
    scratch: &'a Scratch,
    client: &'a Client,
    global: &'a Global,
}

impl Run<'_> {
    async fn measure(&self) -> Result<Figures, Failure> {
        let (load, admin, name) = (&self.load, self.client.admin(), &self.scratch.name);
        let bar = |verb| Progress::start(verb, Some(load.messages));
        let patience = self.global.timeout + load.due(1).unwrap_or_default();
        let drain = |stamped_from| Drain { messages: load.messages, patience, stamped_from };

        let (started, latencies) = match self.kind {
            Kind::Send => {
                let started = Instant::now();
                (started, load.run(started, false, &bar("Sending")).await?.latencies)
            }
            Kind::Txn => {
                let producer = self.client.transactional_producer(name, name);
                let producer = producer.build(async |_| Ok(CheckAnswer::Unknown)).await?;
                let (bar, started) = (bar("Committing"), Instant::now());
                (started, transactions::run(&producer, load, started, &bar).await?)
            }
            Kind::Consume => {
                let sent = load.run(Instant::now(), false, &bar("Filling")).await?;
                admin.create_group(name).await?;
                // Deliveries start during `subscribe`, so the clock starts before it.
                let started = Instant::now();
                let mut consumer = self.subscribe().await?;
                let received = drain(None).run(&mut consumer, &bar("Consuming")).await?;
                received.compare(&sent)?;
                (started, received.latencies)
            }
            Kind::Read => {
                let sent = load.run(Instant::now(), false, &bar("Filling")).await?;
                let started = Instant::now();
                let mut reader = self.client.reader(name).start(Start::First).open().await?;
                let received = drain(None).read(&mut reader, &bar("Reading")).await?;
                received.compare(&sent)?;
                (started, received.latencies)
            }
            Kind::E2e => {
                admin.create_group(name).await?;
                let mut consumer = self.subscribe().await?;
                let (hidden, bar, started) =
                    (Progress::hidden(), bar("Delivering"), Instant::now());
                let drain = drain(Some(started));
                let (sent, received) = tokio::try_join!(
                    load.run(started, true, &hidden),
                    drain.run(&mut consumer, &bar)
                )?;
                received.compare(&sent)?;
                (started, received.latencies)
            }
        };
        let figures = Figures::new(self.kind, load, started.elapsed(), &latencies);
        self.scratch.check_stored(load.messages).await.map(|()| figures)
    }

    async fn subscribe(&self) -> Result<Consumer, Error> {
        let consumer = self.client.consumer(&self.scratch.name).topic(&self.scratch.name);
        let consumer = consumer.max_in_flight(self.load.in_flight as u32);
        consumer.max_in_flight_bytes(u64::MAX).subscribe().await
    }
}
