//! How many messages have come and gone lately, for RocketMQ's tools, which expect a broker to
//! keep such windows itself.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use apogeemq_protocol::{GroupId, QueueId, QueueOffset, TopicId};
use apogeemq_store::Record;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Now;
use crate::state::queue_of;

/// Of the whole broker: ten seconds, a minute and ten minutes.
const SHORT: [Span; 3] = [Span(1, 10), Span(10, 6), Span(60, 10)];
/// Of a topic or a subscription: a minute, an hour and a day.
const LONG: [Span; 3] = [Span(10, 6), Span(600, 6), Span(3600, 24)];
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const DAY_MS: u64 = 24 * 3600 * 1000;

/// The seconds of a slot, and how many full ones a window has besides the one being filled.
#[derive(Clone, Copy)]
struct Span(u64, u64);

/// A topic's intake or, with a group, what that group has been given of it.
pub(crate) type Subject = (TopicId, Option<GroupId>);

/// The core and the gateways add to it once for each batch.
#[derive(Debug)]
pub(crate) struct Meters {
    began: Instant,
    counts: Mutex<Counts>,
}

/// What a window holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    pub messages: u64,
    pub batches: u64,
    pub seconds: f64,
}

/// One direction of the whole broker's traffic.
#[derive(Debug, PartialEq)]
pub(crate) struct Flow {
    pub windows: [Reading; 3],
    /// The messages since the start: when yesterday began, when today began (both in UTC), and now.
    pub totals: [u64; 3],
}

#[derive(Debug, Default)]
struct Counts {
    stored: Whole,
    served: Whole,
    /// Those that have been idle for a day are dropped.
    subjects: BTreeMap<Subject, Meter>,
    swept_at: Duration,
}

#[derive(Debug, Default)]
struct Whole {
    meter: Meter,
    day: u64,
    totals: [u64; 3],
}

#[derive(Debug, Default)]
struct Meter {
    /// The number of each slot that is not empty, with its messages and batches.
    windows: [VecDeque<(u64, u64, u64)>; 3],
    /// Where the last pull of each queue ended.
    pulled: BTreeMap<u32, QueueOffset>,
}

impl Meters {
    pub fn new(began: Instant) -> Self {
        Self { began, counts: Mutex::default() }
    }

    /// A delayed or half message counts when it enters its queue.
    pub fn on_committed(&self, now: Now, record: &Record) {
        for runs in record.placements().chunk_by(|a, b| a.queue.topic == b.queue.topic) {
            let visible = runs.iter().filter(|run| queue_of(run.queue) == run.queue);
            if let messages @ 1.. = visible.map(|run| u64::from(run.count)).sum() {
                let (age, counts) = (now.instant - self.began, &mut *self.counts.lock());
                counts.stored.add(now, age, messages);
                counts.of(age, (runs[0].queue.topic, None)).add(LONG, age, messages);
            }
        }
    }

    pub fn on_served(&self, now: Now, topic: TopicId, group: Option<GroupId>, messages: u64) {
        if messages > 0 {
            let (age, counts) = (now.instant - self.began, &mut *self.counts.lock());
            counts.served.add(now, age, messages);
            if group.is_some() {
                counts.of(age, (topic, group)).add(LONG, age, messages);
            }
        }
    }

    /// A member that keeps its own cursor has been told to go on from `next`.
    pub fn on_pulled(&self, now: Now, group: GroupId, queue: QueueId, next: QueueOffset) {
        let counts = &mut *self.counts.lock();
        counts
            .of(now.instant - self.began, (queue.topic, Some(group)))
            .pulled
            .insert(queue.number, next);
    }

    pub fn pulled(&self, group: GroupId, queue: QueueId) -> Option<QueueOffset> {
        self.counts
            .lock()
            .subjects
            .get(&(queue.topic, Some(group)))?
            .pulled
            .get(&queue.number)
            .copied()
    }

    /// The last minute, hour and day.
    pub fn read(&self, now: Now, subject: Subject) -> [Reading; 3] {
        let counts = self.counts.lock();
        counts
            .subjects
            .get(&subject)
            .unwrap_or(&Meter::default())
            .read(LONG, now.instant - self.began)
    }

    /// What has been stored, and what has been served.
    pub fn flows(&self, now: Now) -> [Flow; 2] {
        let Counts { stored, served, .. } = &mut *self.counts.lock();
        [stored, served].map(|whole| {
            whole.turn_days(now);
            Flow {
                windows: whole.meter.read(SHORT, now.instant - self.began),
                totals: whole.totals,
            }
        })
    }
}

impl Reading {
    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.seconds.max(1.0)
    }

    /// Of messages.
    pub fn rate(&self) -> f64 {
        self.per_second(self.messages)
    }
}

impl Counts {
    fn of(&mut self, age: Duration, subject: Subject) -> &mut Meter {
        if age >= self.swept_at + SWEEP_INTERVAL {
            self.swept_at = age;
            self.subjects.retain(|_, meter| meter.read(LONG, age)[2].batches > 0);
        }
        self.subjects.entry(subject).or_default()
    }
}

impl Whole {
    fn add(&mut self, now: Now, age: Duration, messages: u64) {
        self.turn_days(now);
        self.totals[2] += messages;
        self.meter.add(SHORT, age, messages);
    }

    fn turn_days(&mut self, now: Now) {
        let today = now.wall.0 / DAY_MS;
        for _ in (self.day..today).take(2) {
            self.totals = [self.totals[1], self.totals[2], self.totals[2]];
        }
        self.day = self.day.max(today);
    }
}

impl Meter {
    fn add(&mut self, spans: [Span; 3], age: Duration, messages: u64) {
        for (slots, Span(seconds, full)) in self.windows.iter_mut().zip(spans) {
            let number = age.as_secs() / seconds;
            // Another thread may have read the clock later and come first.
            match slots.back_mut().filter(|last| last.0 >= number) {
                Some((_, sum, batches)) => (*sum, *batches) = (*sum + messages, *batches + 1),
                None => {
                    slots.retain(|slot| slot.0 + full >= number);
                    slots.push_back((number, messages, 1));
                }
            }
        }
    }

    fn read(&self, spans: [Span; 3], age: Duration) -> [Reading; 3] {
        std::array::from_fn(|at| {
            let Span(seconds, full) = spans[at];
            let first = (age.as_secs() / seconds).saturating_sub(full);
            let slots = self.windows[at].iter().filter(|slot| slot.0 >= first);
            let (messages, batches) = slots.fold((0, 0), |sums, it| (sums.0 + it.1, sums.1 + it.2));
            Reading { messages, batches, seconds: age.as_secs_f64() - (first * seconds) as f64 }
        })
    }
}

#[cfg(test)]
mod tests {
    use apogeemq_protocol::Timestamp;

    use super::*;

    #[test]
    fn messages_leave_each_window_in_turn_and_days_turn_at_midnight() {
        let (began, subject) = (Instant::now(), (TopicId(1), Some(GroupId(2))));
        let at = |seconds| Now {
            instant: began + Duration::from_secs(seconds),
            wall: Timestamp(100 * DAY_MS + 1000 * seconds),
        };
        let meters = Meters::new(began);
        let sums = |seconds| meters.read(at(seconds), subject).map(|it| it.messages);
        let totals = |seconds| meters.flows(at(seconds))[1].totals;
        meters.on_served(at(5), subject.0, subject.1, 30);
        meters.on_served(at(15), subject.0, subject.1, 10);
        assert_eq!(meters.read(at(20), subject)[0].rate(), 2.0);
        assert_eq!([sums(69), sums(70), sums(4200)], [[40; 3], [10, 40, 40], [0, 0, 40]]);
        assert_eq!([totals(86_399), totals(86_400)], [[0, 0, 40], [0, 40, 40]]);

        meters.on_served(at(90_000), TopicId(3), subject.1, 1);
        assert_eq!(meters.counts.lock().subjects.len(), 1);
        assert_eq!([totals(90_000), totals(400_000)], [[0, 40, 41], [41; 3]]);
    }
}
