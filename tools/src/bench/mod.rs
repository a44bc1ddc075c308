//! `apogee bench`. It uses the SDK as an application would, with one call for each message.

mod drain;
mod figures;
mod load;
mod transactions;

use std::time::Instant;

use apogeemq_client::{Admin, CheckAnswer, Client, Consumer, Error, RefusalCode};
use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;
use clap::value_parser;
use serde::Serialize;

use self::drain::Drain;
use self::figures::Figures;
use self::load::{Load, STAMP_BYTES, noise};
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
    Send(Paced),
    /// Fill a topic, then time reading it until every ack is confirmed
    #[command(after_help = "Example:\n  apogee bench consume --messages 1000000 --size 1KB --json")]
    Consume(Shape),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Send,
    Consume,
    E2e,
    Txn,
}

impl Bench {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let (kind, Paced { shape, rate }) = match self {
            Self::Send(paced) => (Kind::Send, paced),
            Self::Consume(shape) => (Kind::Consume, Paced { shape, rate: None }),
            Self::E2e(paced) => (Kind::E2e, paced),
            Self::Txn(paced) => (Kind::Txn, paced),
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

        // The benchmark keeps its own window, so the SDK's must never be the smaller.
        let client = global.client()?.send_window(usize::MAX, usize::MAX).connect().await?;
        let name = format!("apogee-bench-{:016x}", fastrand::u64(..));
        let producer = client.producer(&name).guarantee(guarantee.into());
        let load =
            Load { producer, guarantee, messages, size, in_flight, rate, noise: noise(size) };
        let run = Run { kind, load, name, client, global };

        let stop = stop_on_signal()?;
        run.client.admin().create_topic(&run.name, queues.unwrap_or(0), &[]).await?;
        let figures = stop.run_until_cancelled(run.measure()).await;
        let printed = figures
            .unwrap_or_else(|| Err(Failure::new("interrupted")))
            .and_then(|figures| global.print(&figures));
        if let Err(error) = remove(&run.client.admin(), &run.name).await {
            note(format_args!("warning: the topic and group {} are left: {error}", run.name));
        }
        printed
    }
}

struct Run<'a> {
    kind: Kind,
    load: Load,
    /// Of its topic, and of its group.
    name: String,
    client: Client,
    global: &'a Global,
}

impl Run<'_> {
    async fn measure(&self) -> Result<Figures, Failure> {
        let (load, admin) = (&self.load, self.client.admin());
        let bar = |verb| Progress::start(verb, Some(load.messages));
        let patience = self.global.timeout + load.due(1).unwrap_or_default();
        let drain = |stamped_from| Drain { messages: load.messages, patience, stamped_from };
        // This also opens the connections, so that no message's latency includes a handshake.
        let topic = admin.topic(&self.name).await?;
        MissingSets::new(&topic.unreachable).check("the figures would mislead")?;

        let (started, latencies) = match self.kind {
            Kind::Send => {
                let started = Instant::now();
                (started, load.run(started, false, &bar("Sending")).await?.latencies)
            }
            Kind::Txn => {
                let producer = self.client.transactional_producer(&self.name, &self.name);
                let producer = producer.build(async |_| Ok(CheckAnswer::Unknown)).await?;
                let (bar, started) = (bar("Committing"), Instant::now());
                (started, transactions::run(&producer, load, started, &bar).await?)
            }
            Kind::Consume => {
                let sent = load.run(Instant::now(), false, &bar("Filling")).await?;
                admin.create_group(&self.name).await?;
                // Deliveries start during `subscribe`, so the clock starts before it.
                let started = Instant::now();
                let mut consumer = self.subscribe().await?;
                let received = drain(None).run(&mut consumer, &bar("Consuming")).await?;
                received.compare(&sent)?;
                (started, received.latencies)
            }
            Kind::E2e => {
                admin.create_group(&self.name).await?;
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
        Ok(Figures::new(self.kind, load, started.elapsed(), &latencies))
    }

    async fn subscribe(&self) -> Result<Consumer, Error> {
        let consumer = self.client.consumer(&self.name).topic(&self.name);
        let consumer = consumer.max_in_flight(self.load.in_flight as u32);
        consumer.max_in_flight_bytes(u64::MAX).subscribe().await
    }
}

async fn remove(admin: &Admin, name: &str) -> Result<(), Error> {
    admin.delete_topic(name).await?;
    match admin.delete_group(name).await {
        Err(error) if error.refusal_code() == Some(RefusalCode::UnknownGroup) => Ok(()),
        result => result,
    }
}
