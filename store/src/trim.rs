//! Finding where a topic's queues start if it keeps less than the log does.
//!
//! Only indexes are read. By age it takes a search of each queue whose oldest message is due. By
//! size each run is counted once when it comes and once when it goes, so the work follows the
//! topic's traffic and not the size of the log. Any of it can be broken off and taken up again.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::{QueueId, QueueOffset, Sequence, Timestamp, TopicId};

use crate::error::Result;
use crate::index::RunEntry;
use crate::store::Store;

const RUNS_PER_PAGE: usize = 256;

/// How long and how much of one topic is kept. Whichever is passed first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicLimits {
    /// A message goes once it is older than this.
    pub max_age: Option<Duration>,
    /// The oldest message of all the queues goes while the others still take this many bytes.
    pub max_bytes: Option<u64>,
}

/// What has been found out about one topic under its limits.
#[derive(Debug)]
pub struct Trim {
    topic: TopicId,
    limits: TopicLimits,
    queues: Vec<Tally>,
    /// The size at which no more could go.
    fitted_bytes: u64,
}

#[derive(Clone, Debug, Default)]
struct Tally {
    start: QueueOffset,
    /// No message from `start` on is older.
    oldest: Timestamp,
    /// The offsets whose size is known, and that size.
    counted: Range<QueueOffset>,
    bytes: u64,
}

/// Some runs of a queue, and the segment that they are in.
type Page = (Sequence, VecDeque<RunEntry>);

impl Trim {
    /// Knows nothing yet.
    pub fn new(topic: TopicId, limits: TopicLimits) -> Self {
        Self { topic, limits, queues: Vec::new(), fitted_bytes: 0 }
    }

    /// Those that it was made with.
    pub fn limits(&self) -> TopicLimits {
        self.limits
    }

    /// Where each queue should start, as far as it has come.
    pub fn starts(&self) -> impl Iterator<Item = (QueueId, QueueOffset)> {
        let id = |number| QueueId { topic: self.topic, number };
        (0..).zip(&self.queues).map(move |(number, tally)| (id(number), tally.start))
    }

    /// Goes on with queues that hold these committed `spans`, and returns whether it has finished.
    /// It asks `has_time` after each step.
    pub fn advance(
        &mut self,
        store: &Store,
        spans: &[Range<QueueOffset>],
        now: Timestamp,
        has_time: &dyn Fn() -> bool,
    ) -> Result<bool> {
        self.queues.resize(spans.len(), Tally::default());
        for ((number, tally), span) in (0..).zip(&mut self.queues).zip(spans) {
            let id = QueueId { topic: self.topic, number };
            tally.start = tally.start.max(span.start);
            if let Some(cutoff) = self.limits.max_age.map(|age| now.minus(age))
                && tally.start < span.end
                && tally.oldest < cutoff
            {
                let young = store.offset_at_time(id, cutoff)?;
                tally.start = young.map_or(span.end, |young| young.clamp(tally.start, span.end));
                tally.oldest = store.time_at(id, tally.start)?.unwrap_or_default().max(cutoff);
                if !has_time() {
                    return Ok(false);
                }
            }
            if self.limits.max_bytes.is_some() && !tally.count(store, id, span.end, has_time)? {
                return Ok(false);
            }
        }
        self.limits.max_bytes.map_or(Ok(true), |max_bytes| self.fit(store, max_bytes, has_time))
    }

    /// Gives up messages in the order of the log.
    fn fit(&mut self, store: &Store, max_bytes: u64, has_time: &dyn Fn() -> bool) -> Result<bool> {
        let mut bytes: u64 = self.queues.iter().map(|tally| tally.bytes).sum();
        if bytes <= max_bytes || bytes == self.fitted_bytes {
            return Ok(true);
        }
        // By where each queue's oldest run is in the log.
        let mut heads = BTreeMap::new();
        let mut wanting = Vec::from_iter(0..self.queues.len());
        loop {
            for number in wanting.drain(..) {
                let (id, counted) = (
                    QueueId { topic: self.topic, number: number as u32 },
                    &self.queues[number].counted,
                );
                if !counted.is_empty() {
                    let Some((segment, runs)) = page(store, id, counted.start)? else {
                        return Ok(false);
                    };
                    heads.insert((segment, runs[0].position, number), runs);
                }
            }
            let Some(((segment, _, number), mut runs)) = heads.pop_first() else { return Ok(true) };
            let (tally, run) = (&mut self.queues[number], runs.pop_front().expect("a run"));
            let (rest, excess) = (tally.counted.start..run.end(), bytes - max_bytes);
            let is_whole = size_of(&run, &rest) <= excess;
            let end = match is_whole {
                true => rest.end,
                false => {
                    rest.start.plus((excess * u64::from(run.count) / u64::from(run.bytes)) as u32)
                }
            };
            bytes -= tally.discount(&run, end);
            tally.start = tally.counted.start;
            match runs.front().filter(|_| !tally.counted.is_empty()) {
                _ if !is_whole => break,
                Some(next) => _ = heads.insert((segment, next.position, number), runs),
                None if has_time() => wanting.push(number),
                None => return Ok(false),
            }
        }
        self.fitted_bytes = bytes;
        Ok(true)
    }
}

impl Tally {
    /// Makes `counted` reach from the start to `end`. Returns whether it has got there.
    fn count(
        &mut self,
        store: &Store,
        id: QueueId,
        end: QueueOffset,
        has_time: &dyn Fn() -> bool,
    ) -> Result<bool> {
        while self.counted.start < self.start {
            let overlaps = self.start < self.counted.end;
            let passed = if overlaps { page(store, id, self.counted.start)? } else { None };
            match passed {
                Some((_, runs)) => runs.iter().for_each(|run| _ = self.discount(run, self.start)),
                // Their segment may have gone, so the rest is counted afresh.
                None => (self.counted, self.bytes) = (self.start..self.start, 0),
            }
            if !has_time() {
                return Ok(false);
            }
        }
        while self.counted.end < end {
            // There is none if the set's own retention has just taken it.
            let Some((_, runs)) = page(store, id, self.counted.end)? else { return Ok(false) };
            for run in runs.iter().take_while(|run| run.offset < end) {
                let part = self.counted.end..run.end().min(end);
                self.bytes += size_of(run, &part);
                self.counted.end = part.end;
            }
            if !has_time() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Stops counting what `run` has before `end`, and returns its size.
    fn discount(&mut self, run: &RunEntry, end: QueueOffset) -> u64 {
        let part = self.counted.start..end.min(run.end()).min(self.counted.end);
        let bytes = size_of(run, &part).min(self.bytes);
        self.counted.start = part.end;
        self.bytes -= bytes;
        bytes
    }
}

/// The runs from the one that holds `from` on, with no gap between them.
fn page(store: &Store, id: QueueId, from: QueueOffset) -> Result<Option<Page>> {
    let located =
        store.table.reading(|files| store.locate_offset(files, id, from, RUNS_PER_PAGE))?;
    Ok(located.map(|(segment, runs)| (segment.first(), runs.into())))
}

/// The messages of a run count as equally large, in such a way that its parts add up to it.
fn size_of(run: &RunEntry, part: &Range<QueueOffset>) -> u64 {
    let before = |offset: QueueOffset| {
        let messages = offset.0.saturating_sub(run.offset.0).min(run.count.into());
        u64::from(run.bytes) * messages / u64::from(run.count.max(1))
    };
    before(part.end).saturating_sub(before(part.start))
}
