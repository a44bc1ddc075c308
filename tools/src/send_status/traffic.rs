//! Whether sends are healthy.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use apogeemq_client::Admin;
use apogeemq_client::admin::{Drain, Health, Probe, RecentSends};
use serde::Serialize;

use super::causes;
use crate::arguments::Global;
use crate::broker::stranded_topics;
use crate::failure::{Failure, lacks_access};
use crate::output::{Escaped, Table, counted};

/// The other refusals are the sender's mistakes, or steps of a failover or a drain.
const BROKER_FAULTS: [&str; 4] = ["DISK_FULL", "UNAVAILABLE", "DAMAGED", "OUTCOME_UNKNOWN"];
const OK: &str = "SEND_OK";

#[derive(Default, Serialize)]
struct Report {
    healthy: bool,
    sends: Vec<Sends>,
    probes: Vec<Probed>,
    problems: Vec<String>,
    draining: Vec<String>,
    unreachable: Vec<Silent>,
}

#[derive(Serialize)]
struct Sends {
    broker: String,
    topic: Option<String>,
    messages_per_second: f64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    statuses: BTreeMap<&'static str, u64>,
    refusals: BTreeMap<&'static str, Refused>,
}

#[derive(Serialize)]
struct Refused {
    messages: u64,
    reason: String,
}

#[derive(Serialize)]
struct Probed {
    broker: String,
    status: &'static str,
    latency_ms: f64,
}

#[derive(Serialize)]
struct Silent {
    broker: String,
    id: u32,
    error: String,
}

pub async fn show(
    global: &Global,
    admin: &Admin,
    topic: Option<&str>,
    probe: bool,
) -> Result<(), Failure> {
    let probes = if probe { admin.probe().await } else { Ok(Vec::new()) };
    let mut health = admin.health().await?;
    if let Some(name) = topic {
        let shares = admin.topic(name).await?.sets;
        health.cluster.sets.retain(|set| shares.iter().any(|share| share.broker == set.name));
        health.sends.retain(|sends| sends.topic.as_deref() == topic);
    }
    let mut report = Report::of(&health);
    for name in stranded_topics(admin, &health.cluster.sets).await? {
        if topic.is_none_or(|topic| topic == name) {
            report.problems.push(format!("{name}: every set of the topic is draining"));
        }
    }
    match probes {
        Ok(probes) => probes.iter().for_each(|probe| report.add_probe(probe)),
        Err(error) if lacks_access(&error) => return Err(error.into()),
        Err(error) => report.problems.push(format!("no probe could be sent: {error}")),
    }
    report.healthy = report.problems.is_empty();
    global.print(&report)?;
    report.healthy.then_some(()).ok_or_else(|| Failure::new("sends are not healthy"))
}

fn ms(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}

impl Report {
    fn of(health: &Health) -> Self {
        let mut report = Self::default();
        if health.cluster.sets.is_empty() {
            report.problems.push("no broker has registered".into());
        }
        for set in &health.cluster.sets {
            report.draining.extend((set.drain != Drain::Off).then(|| set.name.clone()));
            let mut problems = Vec::from_iter(causes::obstacle(health, set));
            for sends in health.sends.iter().filter(|sends| sends.broker == set.name) {
                let topic = sends.topic.as_deref().unwrap_or("other topics");
                let got = |count, name, cause: &str| {
                    format!("{} to {topic} got {name}: {cause}", counted(count, "message"))
                };
                for (&name, &count) in sends.statuses.iter().filter(|(name, _)| **name != OK) {
                    problems.push(got(count, name, &causes::of_shortfall(health, set, name)));
                }
                let faults = sends.refusals.iter().filter(|(name, _)| BROKER_FAULTS.contains(name));
                problems.extend(faults.map(|(&name, it)| got(it.messages, name, &it.reason)));
                report.sends.push(Sends::of(sends));
            }
            report.problems.extend(problems.iter().map(|it| format!("{}: {it}", set.name)));
            report.unreachable.extend(set.brokers.iter().filter_map(|broker| {
                let error = health.brokers[&(set.name.clone(), broker.id)].as_ref().err()?.clone();
                Some(Silent { broker: set.name.clone(), id: broker.id, error })
            }));
        }
        report
    }

    fn add_probe(&mut self, Probe { broker, result, latency, .. }: &Probe) {
        let status = result.as_ref().map_or_else(|error| error.status_name(), |_| OK);
        if let Err(error) = result {
            self.problems.push(format!("{broker}: the probe failed: {error}"));
        }
        self.probes.push(Probed { broker: broker.clone(), status, latency_ms: ms(*latency) });
    }
}

impl Sends {
    fn of(sends: &RecentSends) -> Self {
        let refusals = sends.refusals.iter().map(|(&name, count)| {
            (name, Refused { messages: count.messages, reason: count.reason.clone() })
        });
        Self {
            broker: sends.broker.clone(),
            topic: sends.topic.clone(),
            messages_per_second: sends.messages_per_second,
            p50_ms: sends.latency(0.5).map(ms),
            p99_ms: sends.latency(0.99).map(ms),
            statuses: sends.statuses.clone(),
            refusals: refusals.collect(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = |number: Option<f64>| number.map(|it| format!("{it:.2}")).unwrap_or_default();
        let rows = self.sends.iter().map(|it| {
            let shortfalls = it.statuses.iter().filter(|(name, _)| **name != OK);
            let refusals = it.refusals.iter().map(|(name, refused)| (name, &refused.messages));
            let others: Vec<_> =
                shortfalls.chain(refusals).map(|(name, count)| format!("{name}={count}")).collect();
            [
                (&it.broker).into(),
                it.topic.as_deref().unwrap_or("(other)").into(),
                decimal(Some(it.messages_per_second)).into(),
                decimal(it.p50_ms).into(),
                decimal(it.p99_ms).into(),
                it.statuses.get(OK).copied().unwrap_or(0).into(),
                others.join(",").into(),
            ]
        });
        if self.sends.is_empty() {
            writeln!(f, "No broker reports a send in the last minute\n")?;
        } else {
            let header = ["SET", "TOPIC", "PER_SECOND", "P50_MS", "P99_MS", OK, "OTHER"];
            writeln!(f, "{}", Table::new(header, rows))?;
        }
        if !self.probes.is_empty() {
            let rows = self.probes.iter().map(|it| {
                [(&it.broker).into(), it.status.into(), decimal(Some(it.latency_ms)).into()]
            });
            writeln!(f, "{}", Table::new(["SET", "PROBE", "MS"], rows))?;
        }
        let silent = self.unreachable.iter().map(|Silent { broker, id, error }| {
            format!("{broker}: broker {id} did not answer, so its sends are not counted: {error}")
        });
        let draining = self.draining.iter().map(|set| {
            format!(
                "{set}: it is draining; a send that it refuses goes to another set, or else fails"
            )
        });
        for line in self.problems.iter().cloned().chain(silent).chain(draining) {
            writeln!(f, "{}", Escaped(line.as_bytes()))?;
        }
        f.write_str(if self.healthy { "Sends are healthy" } else { "" })
    }
}
