//! One sample of the lag, as it is shown.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use apogeemq_client::admin::{HeldMessage, Lag, QueueLag, StuckMessage, SubscriptionLag};
use serde::Serialize;

use super::trend::{Standing, Trend};
use crate::failure::MissingSets;
use crate::output::{Cell, Table, abridged, age, millis, or_unknown};

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    taken_at: Instant,
    #[serde(skip)]
    shows_queues: bool,
    /// Unknown, not lower, while a set is out of reach.
    pub total: Option<u64>,
    groups: Vec<Subscription>,
    pub unreachable: MissingSets,
}

/// One group on one topic.
#[derive(Serialize)]
struct Subscription {
    group: String,
    topic: String,
    /// The group's filter may reject some of the waiting messages.
    upper_bound: bool,
    /// A set of the topic is out of reach, and is not counted.
    partial: bool,
    #[serde(flatten)]
    counts: Counts,
    retrying: u64,
    due_retries: u64,
    oldest_retry_age_ms: Option<u64>,
    dead: u64,
    /// Present once there is an earlier sample.
    #[serde(flatten)]
    trend: Option<Trend>,
    #[serde(skip_serializing_if = "Option::is_none")]
    active_member: Option<String>,
    oldest_held: Option<Held>,
    stuck: Vec<Stuck>,
    queues: Vec<Queue>,
}

/// The oldest message in flight. A retry has no queue and no offset.
#[derive(Serialize)]
struct Held {
    member: String,
    broker: String,
    queue: Option<u32>,
    offset: Option<u64>,
    age_ms: Option<u64>,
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
    /// Unknown, not lower, while one of its sets is out of reach.
    total: Option<u64>,
    waiting: u64,
    in_flight: u64,
    expired: u64,
    oldest_age_ms: Option<u64>,
}

/// A failing message that holds up others in an ordered group.
#[derive(Serialize)]
pub struct Stuck {
    group: String,
    topic: String,
    broker: String,
    queue: u32,
    offset: u64,
    order_key: Option<String>,
    attempts: u32,
    reason: String,
}

impl Report {
    pub fn new(lag: &Lag, taken_at: Instant, shows_queues: bool) -> Self {
        let queues = lag.queues.chunk_by(|a, b| a.group == b.group && a.topic == b.topic);
        let subscriptions = lag.subscriptions.iter().zip(queues);
        Self {
            taken_at,
            shows_queues,
            total: lag.total(),
            groups: subscriptions.map(|(sum, queues)| Subscription::new(sum, queues)).collect(),
            unreachable: MissingSets::new(&lag.unreachable),
        }
    }

    /// Adds what has happened since `earlier`.
    pub fn since(mut self, earlier: &Self) -> Self {
        let elapsed = self.taken_at - earlier.taken_at;
        let earlier: BTreeMap<_, _> =
            earlier.groups.iter().map(|lag| ((&lag.group, &lag.topic), lag)).collect();
        for lag in &mut self.groups {
            let before = earlier.get(&(&lag.group, &lag.topic)).and_then(|lag| lag.standing());
            let trend = before.zip(lag.standing()).map(|(a, b)| Trend::between(&a, &b, elapsed));
            lag.trend = Some(trend.unwrap_or_default());
        }
        self
    }

    /// The oldest message that a group could have acked, in words, and its age. An unknown age may be
    /// any, so it comes first.
    pub fn oldest(&self) -> Option<(String, Option<Duration>)> {
        let ages = self.groups.iter().flat_map(|lag| {
            let Subscription { group, topic, counts, .. } = lag;
            let waiting = ("message that waits".into(), counts.oldest_age_ms);
            let due = ("retry that is due".into(), lag.oldest_retry_age_ms);
            let held = lag.oldest_held.as_ref().map(|Held { member, age_ms, .. }| {
                (format!("message that {} holds", abridged(member)), *age_ms)
            });
            let all = [
                (counts.waiting > 0).then_some(waiting),
                (lag.due_retries > 0).then_some(due),
                held,
            ];
            all.into_iter().flatten().map(move |(what, ms)| {
                (format!("the oldest {what} for {group} on {topic}"), ms.map(Duration::from_millis))
            })
        });
        ages.max_by_key(|(_, age)| age.unwrap_or(Duration::MAX))
    }

    fn queue_table(&self) -> impl fmt::Display {
        let rows = self.groups.iter().flat_map(|lag| {
            lag.queues.iter().map(|Queue { broker, queue, floor, end, counts }| {
                let [total, waiting, in_flight, expired, oldest] = counts.cells();
                let (group, topic, set) = ((&lag.group).into(), (&lag.topic).into(), broker.into());
                let (queue, floor, end) = ((*queue).into(), (*floor).into(), (*end).into());
                [group, topic, set, queue, floor, end, total, waiting, in_flight, expired, oldest]
            })
        });
        #[rustfmt::skip]
        let header = [
            "GROUP", "TOPIC", "SET", "QUEUE", "FLOOR", "END", "LAG", "WAITING", "IN_FLIGHT", "EXPIRED", "OLDEST",
        ];
        Table::new(header, rows)
    }
}

impl Counts {
    fn cells(&self) -> [Cell; 5] {
        let oldest = match self.oldest_age_ms {
            Some(ms) => age(Duration::from_millis(ms)),
            None if self.waiting > 0 => "unknown".into(),
            None => String::new(),
        };
        let total = self.total.map_or("unknown".into(), Into::into);
        [total, self.waiting.into(), self.in_flight.into(), self.expired.into(), oldest.into()]
    }
}

impl Subscription {
    fn standing(&self) -> Option<Standing<'_>> {
        let ends = self.queues.iter().map(|queue| ((&*queue.broker, queue.queue), queue.end));
        let Counts { total, expired, .. } = self.counts;
        total.map(|lag| Standing { ends: ends.collect(), lag, expired })
    }

    fn new(lag: &SubscriptionLag, queues: &[QueueLag]) -> Self {
        let describe = |lag: &QueueLag| {
            let &QueueLag { queue, floor, end, waiting, in_flight, expired, .. } = lag;
            let (total, oldest_age_ms) = (Some(lag.total()), lag.oldest_age.map(millis));
            let counts = Counts { total, waiting, in_flight, expired, oldest_age_ms };
            Queue { broker: lag.broker.clone(), queue, floor, end, counts }
        };
        let &SubscriptionLag { waiting, in_flight, retrying, dead, expired, .. } = lag;
        let total = (!lag.is_partial).then(|| lag.total());
        let oldest_age_ms = lag.oldest_age.map(millis);
        Self {
            group: lag.group.clone(),
            topic: lag.topic.clone(),
            upper_bound: lag.is_upper_bound && waiting > 0,
            partial: lag.is_partial,
            counts: Counts { total, waiting, in_flight, expired, oldest_age_ms },
            retrying,
            due_retries: lag.due_retries,
            oldest_retry_age_ms: lag.oldest_retry_age.map(millis),
            dead,
            trend: None,
            active_member: lag.active_member.clone(),
            oldest_held: lag.oldest_held.clone().map(Held::from),
            stuck: Stuck::of(lag).collect(),
            queues: queues.iter().map(describe).collect(),
        }
    }
}

impl From<HeldMessage> for Held {
    fn from(HeldMessage { member, broker, place, age, .. }: HeldMessage) -> Self {
        let (queue, offset) = place.map(|place| (place.queue, place.offset)).unzip();
        Self { member, broker, queue, offset, age_ms: age.map(millis) }
    }
}

impl Held {
    /// Writes a table after an empty line, if any of `groups` has a message in flight.
    fn show(groups: &[Subscription], f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = groups.iter().filter_map(|lag| {
            let Self { member, broker, queue, offset, age_ms } = lag.oldest_held.as_ref()?;
            Some([
                abridged(member).into(),
                (&lag.group).into(),
                (&lag.topic).into(),
                broker.into(),
                queue.map_or("retry".into(), Into::into),
                offset.map_or("".into(), Into::into),
                age_ms.map_or("unknown".into(), |ms| age(Duration::from_millis(ms))).into(),
            ])
        });
        let rows: Vec<_> = rows.collect();
        if rows.is_empty() {
            return Ok(());
        }
        let header = ["OLDEST_HELD_BY", "GROUP", "TOPIC", "SET", "QUEUE", "OFFSET", "AGE"];
        write!(f, "\n{}", Table::new(header, rows))
    }
}

impl Stuck {
    pub fn of(lag: &SubscriptionLag) -> impl Iterator<Item = Self> {
        lag.stuck.iter().cloned().map(|stuck| {
            let StuckMessage { broker, queue, offset, order_key, attempts, reason, .. } = stuck;
            let (group, topic) = (lag.group.clone(), lag.topic.clone());
            Self { group, topic, broker, queue, offset, order_key, attempts, reason }
        })
    }

    /// Writes a table after an empty line, if there are any.
    pub fn show<'a>(
        all: impl IntoIterator<Item = &'a Self>,
        f: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        let rows = all.into_iter().map(|stuck| {
            [
                abridged(stuck.order_key.as_deref().unwrap_or_default()).into(),
                (&stuck.group).into(),
                (&stuck.topic).into(),
                (&stuck.broker).into(),
                stuck.queue.into(),
                stuck.offset.into(),
                stuck.attempts.into(),
                abridged(&stuck.reason).into(),
            ]
        });
        let mut rows = rows.peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        let header =
            ["STUCK_KEY", "GROUP", "TOPIC", "SET", "QUEUE", "OFFSET", "ATTEMPTS", "REASON"];
        write!(f, "\n{}", Table::new(header, rows))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.groups.iter().map(|lag| {
            let [total, waiting, in_flight, expired, oldest] = lag.counts.cells();
            let (group, topic) = ((&lag.group).into(), (&lag.topic).into());
            let (retrying, dead) = (lag.retrying.into(), lag.dead.into());
            [group, topic, total, waiting, in_flight, retrying, dead, expired, oldest]
        });
        let header = [
            "GROUP",
            "TOPIC",
            "LAG",
            "WAITING",
            "IN_FLIGHT",
            "RETRYING",
            "DEAD",
            "EXPIRED",
            "OLDEST",
        ];
        Table::new(header, rows).fmt(f)?;
        if self.shows_queues {
            write!(f, "\n{}", self.queue_table())?;
        }
        if self.groups.iter().any(|lag| lag.trend.is_some()) {
            let rows = self.groups.iter().map(|lag| {
                let [sent, acked, catch_up] =
                    lag.trend.unwrap_or_default().cells(lag.counts.total == Some(0));
                [(&lag.group).into(), (&lag.topic).into(), sent, acked, catch_up]
            });
            write!(
                f,
                "\n{}",
                Table::new(["GROUP", "TOPIC", "SENT/S", "ACKED/S", "CATCH_UP"], rows)
            )?;
        }
        Held::show(&self.groups, f)?;
        Stuck::show(self.groups.iter().flat_map(|lag| &lag.stuck), f)?;
        writeln!(f)?;
        for Subscription { group, topic, upper_bound, partial, active_member, .. } in &self.groups {
            if let Some(member) = active_member {
                let member = abridged(member);
                writeln!(f, "The active member of {group} on {topic} is {member:?}.")?;
            }
            if *partial {
                writeln!(f, "The counts of {group} on {topic} lack a set that is out of reach.")?;
            } else if *upper_bound {
                writeln!(
                    f,
                    "The lag of {group} on {topic} is an upper bound, because of its filter."
                )?;
            }
        }
        write!(f, "Total lag: {}", or_unknown(self.total))
    }
}
