//! Which of a broker's delayed messages and retries are still waiting at a cut.
//!
//! RocketMQ parks such a message in a topic of its own, and writes a copy to the real queue when it
//! is due. That goes on during an import. So one counts as waiting if its copy is not within the
//! marks of the real queue, which makes each message part of the one or the other, never of both.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::remoting::Record;
use apogeemq_protocol::remoting::properties::{
    ORIGIN_MESSAGE_ID, REAL_QID, REAL_TOPIC, TIMER_DELIVER_MS, TIMER_OUT_MS, UNIQ_KEY,
};
use tokio::time::{Instant, sleep};

use super::leftovers::{Kind, Leftovers};
use super::marks::{LEVELS_TOPIC, Marks, TIMERS_TOPIC};
use super::message::{number, property};
use super::meter::Meter;
use super::source::Scan;
use super::survey::Holdings;
use crate::failure::Failure;
use crate::output::millis;

/// Counts how often a timer that is days ahead has been parked again.
pub const ROLLS: &str = "TIMER_ROLL_TIMES";
/// Marks a record that cancels the timer with this key and the same time.
const CANCELS: &str = "TIMER_DEL_UNIQKEY";
/// `TIMER_OUT_MS` is the due time rounded down, by up to this.
const TIMER_SLOT_MS: u64 = 1000;
/// How much further than it says a broker's timers may be behind.
const LAG_MARGIN_MS: u64 = 60_000;

/// How far a broker had certainly delivered before its marks were taken.
pub struct Delivered {
    /// By level.
    levels: BTreeMap<u32, u64>,
    /// Timers that were due before this.
    timers_before_ms: u64,
    /// The offset from which on timers were not scheduled yet, whatever their times.
    timers_unseen: u64,
}

/// A parked record that may be waiting. There may be millions.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    identity: [u64; 2],
    rolls: u32,
    /// `None` among the timers.
    level_queue: Option<u16>,
    offset: u64,
    /// What a record that cancels it would name.
    cancel_key: u64,
    is_delivered: bool,
}

/// By topic and queue, the offsets of parked records that are waiting, in order.
pub type Waiting = BTreeMap<(&'static str, u32), Vec<u64>>;

impl Delivered {
    pub async fn ask(it: &Holdings<'_>, timeout: Duration) -> Result<Self, Failure> {
        let (broker, timers) = (it.broker, it.broker.bounds(TIMERS_TOPIC, 0).await?);
        // A time that the broker's own clock has reached.
        let mut now_ms = 0;
        if !timers.is_empty() && it.can_read(TIMERS_TOPIC, 0) {
            let mut scan = Scan::new(broker, TIMERS_TOPIC, 0, timers.end - 1..timers.end);
            now_ms = scan.next().await?.map_or(0, |newest| newest.record.stored_at);
        }
        let levels = broker.delay_positions().await?;
        let [seconds, unseen] = broker.figures(["timerReadBehind", "timerOffsetBehind"]).await?;
        let lag_ms = seconds.saturating_mul(1000).saturating_add(LAG_MARGIN_MS);
        // What it has delivered shows in the queues only once it has been indexed.
        let deadline = Instant::now() + timeout;
        while broker.figures(["dispatchBehindBytes"]).await? != [0] {
            if Instant::now() >= deadline {
                return Err(Failure::new(format!("{broker} is behind with indexing its log")));
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(Self {
            levels,
            timers_before_ms: now_ms.saturating_sub(lag_ms),
            timers_unseen: timers.end.saturating_sub(unseen),
        })
    }

    /// The stretches of the parking queues that have to be read.
    pub fn stretches<'a>(
        &'a self,
        marks: &'a Marks,
    ) -> impl Iterator<Item = (&'static str, u32, Range<u64>)> + 'a {
        marks.iter().filter_map(|(topic, queue, Range { start, end })| match topic {
            TIMERS_TOPIC => Some((TIMERS_TOPIC, queue, start..end)),
            LEVELS_TOPIC => {
                let next = self.levels.get(&(queue + 1)).copied().unwrap_or(0);
                Some((LEVELS_TOPIC, queue, next.clamp(start, end)..end))
            }
            _ => None,
        })
    }
}

/// Where a parked record is to go.
pub fn destination<'a>(record: &Record<'a>) -> Option<(&'a str, u32)> {
    Some((property(record, REAL_TOPIC)?, property(record, REAL_QID)?.parse().ok()?))
}

/// When a parked record is due, and never earlier than its producer asked for.
pub fn due_ms(it: &Holdings<'_>, record: &Record<'_>) -> u64 {
    if record.topic == LEVELS_TOPIC {
        let delay = it.delay_levels.get(record.queue as usize).copied().unwrap_or_default();
        return record.stored_at.saturating_add(millis(delay));
    }
    let slot = number(record, TIMER_OUT_MS).unwrap_or(0);
    let within = slot..=slot.saturating_add(TIMER_SLOT_MS);
    number(record, TIMER_DELIVER_MS).filter(|due| within.contains(due)).unwrap_or(*within.end())
}

/// Finds those that wait for a topic which has marks.
pub async fn find_waiting(
    it: &Holdings<'_>,
    (delivered, marks): (&Delivered, &Marks),
    meter: &Meter,
    left: &mut Leftovers,
) -> Result<Waiting, Failure> {
    let (mut candidates, mut cancelled) = (Vec::new(), HashSet::new());
    let mut earliest = BTreeMap::<(String, u32), u64>::new();
    let now_ms = Timestamp::from(SystemTime::now()).0;
    for (parking, queue, stretch) in delivered.stretches(marks) {
        if !it.can_read(parking, queue) {
            let (count, detail) =
                (stretch.end - stretch.start, format!("it does not serve {parking}"));
            left.add_messages(Kind::DelayedMessages, &it.broker.name, count, detail);
            continue;
        }
        let (is_timer, mut scan) =
            (parking == TIMERS_TOPIC, Scan::new(it.broker, parking, queue, stretch));
        while let Some(pulled) = scan.next().await? {
            meter.add(1);
            let (record, due) = (&pulled.record, due_ms(it, &pulled.record));
            // A queue that its topic has dropped cannot be searched for copies, so the time decides.
            let place = destination(record).filter(|(topic, queue)| {
                marks.get(topic, *queue).is_some() || due > now_ms && marks.get(topic, 0).is_some()
            });
            let Some((topic, real_queue)) = place else { continue };
            let slot = number(record, TIMER_OUT_MS);
            if let Some(key) = property(record, CANCELS).filter(|_| is_timer) {
                let key =
                    key.strip_prefix(topic).and_then(|it| it.strip_prefix('+')).unwrap_or(key);
                cancelled.insert(hash((topic, Some(key), slot)));
            } else if !is_timer
                || due >= delivered.timers_before_ms
                || record.offset >= delivered.timers_unseen
            {
                let known = earliest.entry((topic.into(), real_queue)).or_insert(due);
                *known = due.min(*known);
                candidates.push(Candidate {
                    identity: identity(record, topic, real_queue),
                    rolls: number(record, ROLLS).unwrap_or(0) as u32,
                    level_queue: (!is_timer).then_some(queue as u16),
                    offset: record.offset,
                    cancel_key: hash((topic, property(record, UNIQ_KEY), slot)),
                    is_delivered: false,
                });
            }
        }
    }
    candidates.sort_unstable();
    // A timer that has been parked again counts by its oldest record.
    candidates.dedup_by(|later, kept| later.identity == kept.identity && later.rolls > kept.rolls);
    for ((topic, queue), due) in earliest {
        strike_delivered(it, (&topic, queue), (due, marks), &mut candidates).await?;
    }
    let mut waiting = Waiting::new();
    candidates.retain(|it| !it.is_delivered && !cancelled.contains(&it.cancel_key));
    for Candidate { level_queue, offset, .. } in candidates {
        let place = level_queue.map_or((TIMERS_TOPIC, 0), |queue| (LEVELS_TOPIC, queue.into()));
        waiting.entry(place).or_default().push(offset);
    }
    waiting.values_mut().for_each(|offsets| offsets.sort_unstable());
    Ok(waiting)
}

/// Matches each copy in one real queue with one of the sorted `candidates`.
async fn strike_delivered(
    it: &Holdings<'_>,
    (topic, queue): (&str, u32),
    (earliest_due_ms, marks): (u64, &Marks),
    candidates: &mut [Candidate],
) -> Result<(), Failure> {
    let Some(bounds) = marks.get(topic, queue).filter(|_| it.can_read(topic, queue)) else {
        return Ok(());
    };
    let since = earliest_due_ms.saturating_sub(2 * TIMER_SLOT_MS);
    let start = it.broker.offset_at(topic, queue, since).await?.max(bounds.start);
    let mut scan = Scan::new(it.broker, topic, queue, start..bounds.end);
    while let Some(pulled) = scan.next().await? {
        if property(&pulled.record, REAL_TOPIC).is_some() {
            let identity = identity(&pulled.record, topic, queue);
            let first =
                candidates.partition_point(|it| (it.identity, !it.is_delivered) < (identity, true));
            let found = candidates.get_mut(first).filter(|it| it.identity == identity);
            found.into_iter().for_each(|it| it.is_delivered = true);
        }
    }
    Ok(())
}

/// The same for a parked record and its copy. The id alone would not do, since clients reuse it.
fn identity(record: &Record<'_>, topic: &str, queue: u32) -> [u64; 2] {
    let Record { born_at, reconsume_times, body, .. } = record;
    let origin = [UNIQ_KEY, ORIGIN_MESSAGE_ID, TIMER_OUT_MS].map(|name| property(record, name));
    [0, 1].map(|half: u8| hash((half, topic, queue, origin, born_at, reconsume_times, body)))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
