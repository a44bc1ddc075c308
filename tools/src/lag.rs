//! `apogee lag`.

use std::fmt;

use apogeemq_client::admin::QueueLag;
use serde::Serialize;

use crate::arguments::Global;
use crate::failure::{Failure, MissingSets};
use crate::output::{Table, grouped};
use crate::values;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee lag
  apogee lag --group billing --topic orders --max 1000")]
pub struct Lag {
    /// Only this group
    #[arg(short, long, value_parser = values::group)]
    group: Option<String>,
    /// Only this topic
    #[arg(short, long, value_parser = values::topic)]
    topic: Option<String>,
    /// Exit with status 1 if the total is above N
    #[arg(long, value_name = "N")]
    max: Option<u64>,
}

impl Lag {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let lag = global.admin().await?.lag(self.group.as_deref(), self.topic.as_deref()).await?;
        let subscriptions = lag.queues.chunk_by(|a, b| a.group == b.group && a.topic == b.topic);
        let report = Report {
            total: lag.total(),
            groups: subscriptions.map(Subscription::new).collect(),
            unreachable: MissingSets::new(&lag.unreachable),
        };
        global.print(&report)?;
        report.unreachable.check("the total lag is unknown")?;
        match report.total.zip(self.max) {
            Some((total, max)) if total > max => {
                Err(Failure::new(format!("the lag is {total}, which is above --max {max}")))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Serialize)]
struct Report {
    /// Unknown, not lower, while a set is out of reach.
    total: Option<u64>,
    groups: Vec<Subscription>,
    unreachable: MissingSets,
}

/// One group on one topic.
#[derive(Serialize)]
struct Subscription {
    group: String,
    topic: String,
    /// The group's filter may reject some of the waiting messages.
    upper_bound: bool,
    #[serde(flatten)]
    counts: Counts,
    queues: Vec<Queue>,
}

#[derive(Serialize)]
struct Queue {
    broker: String,
    queue: u32,
    floor: u64,
    end: u64,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Clone, Copy, Serialize)]
struct Counts {
    total: u64,
    waiting: u64,
    in_flight: u64,
    expired: u64,
}

impl Subscription {
    fn new(queues: &[QueueLag]) -> Self {
        let describe = |lag: &QueueLag| Queue {
            broker: lag.broker.clone(),
            queue: lag.queue,
            floor: lag.floor,
            end: lag.end,
            counts: Counts::sum(std::slice::from_ref(lag)),
        };
        Self {
            group: queues[0].group.clone(),
            topic: queues[0].topic.clone(),
            upper_bound: queues.iter().any(|lag| lag.is_upper_bound && lag.waiting > 0),
            counts: Counts::sum(queues),
            queues: queues.iter().map(describe).collect(),
        }
    }
}

impl Counts {
    fn sum(queues: &[QueueLag]) -> Self {
        let sum = |count: fn(&QueueLag) -> u64| queues.iter().map(count).sum();
        Self {
            total: sum(QueueLag::total),
            waiting: sum(|lag| lag.waiting),
            in_flight: sum(|lag| lag.in_flight),
            expired: sum(|lag| lag.expired),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.groups.iter().map(|Subscription { group, topic, counts, .. }| {
            let Counts { total, waiting, in_flight, expired } = *counts;
            [
                group.into(),
                topic.into(),
                total.into(),
                waiting.into(),
                in_flight.into(),
                expired.into(),
            ]
        });
        let table = Table::new(["GROUP", "TOPIC", "LAG", "WAITING", "IN_FLIGHT", "EXPIRED"], rows);
        write!(f, "{table}\nTotal lag: {}", self.total.map_or("unknown".into(), grouped))?;
        self.groups.iter().filter(|lag| lag.upper_bound).try_for_each(
            |Subscription { group, topic, .. }| {
                write!(
                    f,
                    "\nThe lag of {group} on {topic} is an upper bound, because of its filter."
                )
            },
        )
    }
}
