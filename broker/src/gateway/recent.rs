//! The last minute's sends, by topic.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use apogeemq_protocol::wire::response::Kind;
use apogeemq_protocol::wire::{self, Refusal, RefusalCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::core::{SendMark, shortened};

const SLOT: Duration = Duration::from_secs(10);
/// Besides the one that is being filled.
const FULL_SLOTS: u64 = 6;
const MAX_TOPICS_PER_SLOT: usize = 256;
const OTHER_TOPICS: u64 = 0;
const MAX_REASON_BYTES: usize = 256;

#[derive(Debug)]
pub(super) struct RecentSends {
    began: Instant,
    /// By their numbers since `began`, oldest first.
    slots: Mutex<VecDeque<(u64, BTreeMap<u64, Counts>)>>,
}

/// Only the first of its kind in a slot allocates.
#[derive(Debug, Default)]
struct Counts {
    statuses: BTreeMap<i32, u64>,
    refusals: BTreeMap<i32, (u64, String)>,
    latencies: BTreeMap<u64, u64>,
}

impl RecentSends {
    pub fn new(began: Instant) -> Self {
        Self { began, slots: Mutex::default() }
    }

    pub fn add(&self, now: Instant, send: SendMark, answer: &Kind) {
        let (number, mut slots) = (self.slot_at(now), self.slots.lock());
        if slots.back().is_none_or(|(latest, _)| *latest < number) {
            slots.retain(|(older, _)| older + FULL_SLOTS >= number);
            slots.push_back((number, BTreeMap::new()));
        }
        let (_, topics) = slots.back_mut().expect("there is one for now");
        // Made-up ids must not crowd out the real ones.
        let is_unknown =
            matches!(answer, Kind::Refusal(it) if it.code() == RefusalCode::UnknownTopic);
        let has_room = topics.len() < MAX_TOPICS_PER_SLOT || topics.contains_key(&send.topic.0);
        let topic = if has_room && !is_unknown { send.topic.0 } else { OTHER_TOPICS };
        let (counts, messages) = (topics.entry(topic).or_default(), u64::from(send.messages));
        match answer {
            Kind::Sent(sent) => {
                *counts.statuses.entry(sent.status).or_default() += messages;
                *counts.latencies.entry(bucket(now - send.since)).or_default() += 1;
            }
            Kind::Refusal(refusal) => {
                let reason = shortened(&refusal.reason, MAX_REASON_BYTES);
                counts.refuse(refusal.code, messages, reason);
            }
            _ => {}
        }
    }

    /// With the time that they cover.
    pub fn report(&self, now: Instant) -> (Vec<wire::TopicSends>, Duration) {
        let first = self.slot_at(now).saturating_sub(FULL_SLOTS);
        let mut sums = BTreeMap::<u64, Counts>::new();
        for (_, topics) in self.slots.lock().iter().filter(|(number, _)| *number >= first) {
            topics.iter().for_each(|(&topic, counts)| sums.entry(topic).or_default().add(counts));
        }
        let sends = sums.into_iter().map(|(topic, counts)| counts.into_wire(topic));
        (sends.collect(), now - (self.began + SLOT * first as u32))
    }

    fn slot_at(&self, now: Instant) -> u64 {
        (now - self.began).as_secs() / SLOT.as_secs()
    }
}

impl Counts {
    fn refuse(&mut self, code: i32, messages: u64, reason: &str) {
        let (count, latest) = self.refusals.entry(code).or_default();
        *count += messages;
        reason.clone_into(latest);
    }

    fn add(&mut self, later: &Self) {
        later.statuses.iter().for_each(|(&it, n)| *self.statuses.entry(it).or_default() += n);
        later.latencies.iter().for_each(|(&it, n)| *self.latencies.entry(it).or_default() += n);
        later.refusals.iter().for_each(|(&code, (n, reason))| self.refuse(code, *n, reason));
    }

    fn into_wire(self, topic_id: u64) -> wire::TopicSends {
        let status = |(status, messages)| wire::StatusCount { status, messages };
        let refusal = |(code, (messages, reason))| wire::RefusalCount {
            refusal: Some(Refusal { code, reason }),
            messages,
        };
        let latency = |(up_to_micros, batches)| wire::LatencyBucket { up_to_micros, batches };
        wire::TopicSends {
            topic_id,
            statuses: self.statuses.into_iter().map(status).collect(),
            refusals: self.refusals.into_iter().map(refusal).collect(),
            latencies: self.latencies.into_iter().map(latency).collect(),
        }
    }
}

/// In microseconds, rounded up by at most an eighth.
fn bucket(latency: Duration) -> u64 {
    let micros = latency.as_micros().clamp(16, 1 << 40) as u64;
    micros.next_multiple_of(1 << (micros.ilog2() - 3))
}

#[cfg(test)]
mod tests {
    use apogeemq_protocol::TopicId;

    use super::*;

    const OK: Kind = Kind::Sent(wire::Sent {
        status: 1,
        offsets: Vec::new(),
        epoch: 0,
        sequence: 0,
        unrouted: None,
    });

    fn send(since: Instant, topic: u64) -> SendMark {
        SendMark { since, topic: TopicId(topic), messages: 3 }
    }

    #[test]
    fn a_send_is_counted_for_a_minute_and_then_forgotten() {
        let began = Instant::now();
        let (recent, at) = (RecentSends::new(began), |ms| began + Duration::from_millis(ms));
        recent.add(at(1), send(began, 7), &OK);
        recent.add(at(30_000), send(at(29_900), 7), &OK);

        let (sends, window) = recent.report(at(69_000));
        assert_eq!((sends[0].statuses[0].messages, window.as_secs()), (6, 69));
        let bounds: Vec<_> = sends[0].latencies.iter().map(|it| it.up_to_micros).collect();
        assert_eq!(bounds, [1024, 106_496]);
        let (sends, window) = recent.report(at(70_000));
        assert_eq!((sends[0].statuses[0].messages, window.as_secs()), (3, 60));
        assert_eq!(recent.report(at(100_000)).0, []);
    }

    #[test]
    fn topics_beyond_the_limit_are_counted_together() {
        let now = Instant::now();
        let recent = RecentSends::new(now);
        (1..=1000).for_each(|topic| recent.add(now, send(now, topic), &OK));
        let (sends, _) = recent.report(now);
        assert_eq!(sends.len(), MAX_TOPICS_PER_SLOT + 1);
        assert_eq!(sends.iter().map(|it| it.statuses[0].messages).sum::<u64>(), 3000);
    }
}
