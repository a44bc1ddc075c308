//! How each broker says that it is, and how its recent sends have gone.

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_protocol::wire::{self, request};
use futures_util::future::join_all;

use super::{Admin, BrokerInfo, ClusterInfo, SetInfo};
use crate::link::{Rebuff, ask_once};
use crate::{Error, Server};

/// A cluster as its nameservers see it, and as each broker sees itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// What the nameservers say.
    pub cluster: ClusterInfo,
    /// By set and id: each broker's answer at its advertised address, or why there was none.
    pub brokers: BTreeMap<(String, u32), Result<BrokerHealth, String>>,
    /// About the last minute's sends, by set and topic, of the brokers that answered.
    pub sends: Vec<RecentSends>,
}

/// What a broker says of itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BrokerHealth {
    /// Why it is neither a master that takes sends nor a slave in sync.
    pub unready: Option<String>,
    /// How far its clock is at least ahead of this client's, or behind if negative.
    pub clock_ahead_ms: i64,
    /// On its disk, unless the file system does not say.
    pub free_bytes: Option<u64>,
    /// Sends are refused rather than go into this.
    pub reserve_bytes: u64,
    /// How long its current write or sync has taken.
    pub disk_wait: Duration,
    /// Some of its files that are missing, or in which a read has met damage.
    pub damaged_files: Vec<String>,
    /// If it is master.
    pub slaves: Vec<SlaveHealth>,
    /// If it is master: the transactions that wait for an operator.
    pub parked_transactions: u64,
    /// How long it keeps messages. A topic can only ask for less.
    pub retention: Duration,
    /// The size of its log above which the oldest messages go early.
    pub retention_size: Option<u64>,
}

/// A slave as its master sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SlaveHealth {
    /// Its id in the set.
    pub id: u32,
    /// Whether it follows the master.
    pub connected: bool,
    /// Whether it counts as a copy.
    pub in_sync: bool,
    /// The messages and control records that it has not confirmed.
    pub behind: u64,
    /// For how long it has been behind.
    pub behind_for: Duration,
}

/// The recent sends to one topic on one set.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RecentSends {
    /// The name of the set.
    pub broker: String,
    /// `None` for topics that do not exist, and for those beyond what a broker counts apart.
    pub topic: Option<String>,
    /// Of those that were stored.
    pub messages_per_second: f64,
    /// Messages by the name of their status, such as `SEND_OK`.
    pub statuses: BTreeMap<&'static str, u64>,
    /// Messages by the name of their refusal, such as `DISK_FULL`.
    pub refusals: BTreeMap<&'static str, RefusalCount>,
    /// Batches by the microseconds that they took at most.
    latencies: BTreeMap<u64, u64>,
}

/// The recent sends that were refused with one code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefusalCount {
    /// How many messages they had. A batch that could not be read counts as one.
    pub messages: u64,
    /// Why the latest was refused.
    pub reason: String,
}

impl RecentSends {
    /// The time within which the broker gave that share of batches a status: 0.5 for the median.
    pub fn latency(&self, share: f64) -> Option<Duration> {
        let (rank, mut seen) = (self.latencies.values().sum::<u64>() as f64 * share, 0);
        self.latencies.iter().find_map(|(&micros, batches)| {
            seen += batches;
            (seen as f64 >= rank).then(|| Duration::from_micros(micros))
        })
    }

    fn add(&mut self, sends: &wire::TopicSends, window_ms: u64) {
        for count in &sends.statuses {
            let name = count.status().as_str_name().trim_start_matches("SEND_STATUS_");
            *self.statuses.entry(name).or_default() += count.messages;
            self.messages_per_second += count.messages as f64 * 1e3 / window_ms.max(1000) as f64;
        }
        for count in &sends.refusals {
            let refusal = count.refusal.clone().unwrap_or_default();
            let name = refusal.code().as_str_name().trim_start_matches("REFUSAL_CODE_");
            let known = self.refusals.entry(name).or_default();
            known.messages += count.messages;
            known.reason = refusal.reason;
        }
        for bucket in &sends.latencies {
            *self.latencies.entry(bucket.up_to_micros).or_default() += bucket.batches;
        }
    }
}

impl Admin {
    /// Asks every nameserver and every broker how it is. That needs the right to monitor.
    pub async fn health(&self) -> Result<Health, Error> {
        let cluster = self.cluster().await?;
        let topics = self.list_topics(self.deadline()).await?;
        let names: BTreeMap<_, _> = topics.into_iter().map(|it| (it.id, it.name)).collect();
        let all = || cluster.sets.iter().flat_map(|set| set.brokers.iter().map(move |b| (set, b)));
        let answers = join_all(all().map(|(set, broker)| self.health_of(set, broker))).await;

        let (mut brokers, mut sends) = (BTreeMap::new(), BTreeMap::new());
        for ((set, broker), answer) in all().zip(answers) {
            if let Err(Rebuff::Refused(refusal)) = &answer
                && refusal.code() == wire::RefusalCode::Denied
            {
                return Err(Error::refused(&Server::Broker(set.name.as_str().into()), refusal));
            }
            let answer = answer.map_err(Rebuff::into_cause);
            if let Ok((health, _)) = &answer {
                for counts in &health.sends {
                    let topic = names.get(&counts.topic_id);
                    let sum = sends.entry((&set.name, topic)).or_insert_with(|| RecentSends {
                        broker: set.name.clone(),
                        topic: topic.cloned(),
                        ..RecentSends::default()
                    });
                    sum.add(counts, health.window_ms);
                }
            }
            brokers.insert((set.name.clone(), broker.id), answer.map(describe));
        }
        let sends = sends.into_values().collect();
        Ok(Health { cluster, brokers, sends })
    }

    /// With how far its clock is ahead.
    async fn health_of(
        &self,
        set: &SetInfo,
        broker: &BrokerInfo,
    ) -> Result<(wire::Health, i64), Rebuff> {
        let (context, ask) = (&self.client.core.context, wire::GetHealth {});
        let before = context.wall_time().0;
        let health: wire::Health =
            ask_once(context, &broker.address, request::Kind::GetHealth(ask)).await?;
        if (&health.set, health.broker_id) != (&set.name, broker.id) {
            let other = format!("broker {} of {} answers there", health.broker_id, health.set);
            return Err(Rebuff::Failed(other));
        }
        // The clock was read at some time during the exchange.
        let nearest = health.clock_ms.clamp(before, context.wall_time().0.max(before));
        let ahead_ms = health.clock_ms.wrapping_sub(nearest) as i64;
        Ok((health, ahead_ms))
    }
}

fn describe((health, clock_ahead_ms): (wire::Health, i64)) -> BrokerHealth {
    let slaves = health.slaves.iter().map(|slave| SlaveHealth {
        id: slave.broker_id,
        connected: slave.connected,
        in_sync: slave.in_sync,
        behind: slave.behind,
        behind_for: Duration::from_millis(slave.behind_ms),
    });
    BrokerHealth {
        slaves: slaves.collect(),
        unready: Some(health.unready).filter(|why| !why.is_empty()),
        clock_ahead_ms,
        free_bytes: health.free_bytes,
        reserve_bytes: health.reserve_bytes,
        disk_wait: Duration::from_millis(health.disk_wait_ms),
        damaged_files: health.damaged_files,
        parked_transactions: health.parked_transactions,
        retention: Duration::from_millis(health.retention_ms),
        retention_size: Some(health.retention_bytes).filter(|&bytes| bytes > 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_with_one_code_add_up_and_keep_the_latest_reason() {
        let mut sends = RecentSends::default();
        for (messages, reason) in [(2, "earlier"), (3, "later")] {
            let code = wire::RefusalCode::DiskFull.into();
            let refusal = Some(wire::Refusal { code, reason: reason.into() });
            let refusals = vec![wire::RefusalCount { refusal, messages }];
            sends.add(&wire::TopicSends { refusals, ..Default::default() }, 1000);
        }
        let expected = RefusalCount { messages: 5, reason: "later".into() };
        assert_eq!(sends.refusals["DISK_FULL"], expected);
    }
}
