//! Finding records by queue offset, time and sequence number.
//!
//! These see whatever has been written. The caller knows what is committed, and shows only that.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_protocol::{QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use parking_lot::Mutex;

use crate::error::{Result, StoreError};
use crate::fs::Readable;
use crate::index::{Probe, Reached, RunEntry};
use crate::pins::Pins;
use crate::record::Record;
use crate::segment::Scanner;
use crate::segment_state::Segment;
use crate::store::Store;

const MAX_RUNS_PER_READ: usize = 1024;
const MAX_HINTS: usize = 4096;

/// The segment in which each queue was last read. It keeps a replay from searching at every step.
#[derive(Debug, Default)]
pub(crate) struct Hints(Mutex<BTreeMap<QueueId, Sequence>>);

impl Store {
    /// The records that hold a queue's messages from `from` on: at least one, and more until they
    /// reach either limit or a gap. There are none if the store does not hold that offset. A message
    /// that has been compacted comes in a record of its own stretch, which has no note.
    pub fn read_queue(
        &self,
        queue: QueueId,
        from: QueueOffset,
        max_messages: u32,
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let limit = (max_messages as usize).clamp(1, MAX_RUNS_PER_READ);
        self.table.reading(|segments| {
            let Some((segment, mut runs)) = self.locate_offset(segments, queue, from, limit)?
            else {
                return Ok(Vec::new());
            };
            runs.dedup_by_key(|run| run.position);

            let file = self.table.bytes_of(&segment)?;
            let (mut records, mut bytes) = (Vec::new(), 0);
            for run in runs {
                if !records.is_empty()
                    && (bytes >= max_bytes || run.offset >= from.plus(max_messages))
                {
                    break;
                }
                match self.read_run(&segment, &*file, &run) {
                    Ok(record) => records.push(record),
                    // What comes before damage is served. The read that starts at it reports it.
                    Err(_) if !records.is_empty() => break,
                    Err(error) => return Err(error),
                }
                bytes += run.record_bytes as usize;
            }
            Ok(records)
        })
    }

    /// The offset of a queue's first message that was stored at or after `time`. If the clock was
    /// set back over that time, it is one of the places where the queue's times cross it.
    pub fn offset_at_time(&self, queue: QueueId, time: Timestamp) -> Result<Option<QueueOffset>> {
        self.table.reading(|segments| {
            let located = self.locate(segments, queue, &|run| run.time >= time, &|_| false, 1)?;
            self.check_none_hides(segments)?;
            Ok(located.map(|(_, runs)| runs[0].offset))
        })
    }

    /// When the message at `offset` was stored, if the store holds it. No record is read.
    pub fn time_at(&self, queue: QueueId, offset: QueueOffset) -> Result<Option<Timestamp>> {
        let located =
            self.table.reading(|segments| self.locate_offset(segments, queue, offset, 1))?;
        Ok(located.map(|(_, runs)| runs[0].time))
    }

    /// The records from the one that holds `from` on, within one segment: at least one, and more
    /// until they reach `max_bytes`. There are none if the log does not hold `from`.
    pub fn read_log(&self, from: Sequence, max_bytes: usize) -> Result<Vec<Record>> {
        self.table.reading(|_| self.read_log_once(from, max_bytes))
    }

    fn read_log_once(&self, from: Sequence, max_bytes: usize) -> Result<Vec<Record>> {
        let segments = self.table.all();
        let holder = segments[..segments.partition_point(|segment| segment.first() <= from)].last();
        let Some((segment, end)) = holder.map(|segment| (segment, segment.extent().end.next))
        else {
            return Ok(Vec::new());
        };
        if from >= end {
            return Ok(Vec::new());
        }
        let position = self.waypoint(segment, from)?;

        let file = self.table.bytes_of(segment)?;
        let mut scanner =
            self.scanner(segment, &*file, position, max_bytes.clamp(64 << 10, 1 << 20));
        let (mut records, mut bytes) = (Vec::new(), 0);
        while (records.is_empty() || bytes < max_bytes)
            && let Some((_, record)) = scanner.next_before(end)?
        {
            if record.tip().next > from {
                bytes += record.size();
                records.push(record);
            }
        }
        Ok(records)
    }

    /// The position of a record at or shortly before `sequence`.
    pub(crate) fn waypoint(&self, segment: &Segment, sequence: Sequence) -> Result<u64> {
        let live = segment.state.read().live.as_ref().map(|live| live.index.waypoint(sequence));
        live.map_or_else(|| self.table.ask_index(segment, |index| index.waypoint(sequence)), Ok)
    }

    /// Fails if a damaged header in one of `segments` may hide a pinned message from its index.
    pub(crate) fn check_pinned_are_indexed(
        &self,
        segments: &[Arc<Segment>],
        number: usize,
        pins: &Pins,
        topic: Option<TopicId>,
    ) -> Result<()> {
        let segment = &segments[number];
        if !segment.state.read().hides_runs() {
            return Ok(());
        }
        let (before, after) = segments.split_at(number + 1);
        for queue in pins.queues().filter(|queue| topic.is_none_or(|topic| topic == queue.topic)) {
            // What is hidden lies between the runs that can be seen on either side of the damage.
            let mut hidden = 0..u64::MAX;
            for earlier in before.iter().rev() {
                if let Probe::Runs(runs) = self.probe(earlier, queue, &|_| true, usize::MAX)? {
                    hidden.start = runs[runs.len() - 1].end().0;
                    break;
                }
            }
            for later in after {
                if let Probe::Runs(runs) = self.probe(later, queue, &|_| true, 1)? {
                    hidden.end = runs[0].offset.0;
                    break;
                }
            }
            if pins.first(queue, hidden.start).is_some_and(|pinned| pinned < hidden.end) {
                return self.table.check(segment);
            }
        }
        Ok(())
    }

    fn check_none_hides(&self, segments: &[Arc<Segment>]) -> Result<()> {
        let hiding = segments.iter().find(|segment| segment.state.read().hides_runs());
        hiding.map_or(Ok(()), |segment| self.table.check(segment))
    }

    /// As [`Self::locate`], from the run that holds `offset` to the first gap in the offsets.
    pub(crate) fn locate_offset(
        &self,
        segments: &[Arc<Segment>],
        queue: QueueId,
        offset: QueueOffset,
        limit: usize,
    ) -> Result<Option<(Arc<Segment>, Vec<RunEntry>)>> {
        let holds = |run: &RunEntry| run.offset <= offset;
        match self.locate(segments, queue, &|run| run.end() > offset, &holds, limit)? {
            Some((segment, mut runs)) if holds(&runs[0]) => {
                let gap = runs.windows(2).position(|pair| pair[0].end() != pair[1].offset);
                runs.truncate(gap.map_or(runs.len(), |last| last + 1));
                Ok(Some((segment, runs)))
            }
            // It may be behind a damaged header, where no index reaches.
            _ => self.check_none_hides(segments).map(|()| None),
        }
    }

    /// The segment with the queue's first run that is `reached`, and up to `limit` runs from there.
    /// `is_first` may say of a run that no earlier segment needs asking.
    fn locate(
        &self,
        segments: &[Arc<Segment>],
        queue: QueueId,
        reached: Reached<'_>,
        is_first: Reached<'_>,
        limit: usize,
    ) -> Result<Option<(Arc<Segment>, Vec<RunEntry>)>> {
        let hint = self.hints.0.lock().get(&queue).copied();
        let hint = hint.and_then(|first| {
            segments.binary_search_by_key(&first, |segment| segment.first()).ok()
        });
        let mut guesses = hint.into_iter().flat_map(|at| [at, at + 1]).chain([segments.len() - 1]);

        // A binary search in which a segment without the queue gives way to the next that has it.
        let (mut low, mut high, mut best) = (0, segments.len(), None);
        'search: while low < high {
            let middle = guesses.find(|at| (low..high).contains(at)).unwrap_or(low.midpoint(high));
            for (at, segment) in segments.iter().enumerate().take(high).skip(middle) {
                match self.probe(segment, queue, reached, limit)? {
                    Probe::Absent => {}
                    Probe::Earlier => {
                        low = at + 1;
                        continue 'search;
                    }
                    Probe::Runs(runs) => {
                        low = if is_first(&runs[0]) { middle } else { low };
                        best = Some((segment.clone(), runs));
                        break;
                    }
                }
            }
            high = middle;
        }

        if let Some((segment, _)) = &best {
            let mut hints = self.hints.0.lock();
            if hints.len() >= MAX_HINTS {
                hints.clear();
            }
            hints.insert(queue, segment.first());
        }
        Ok(best)
    }

    fn probe(
        &self,
        segment: &Segment,
        queue: QueueId,
        reached: Reached<'_>,
        limit: usize,
    ) -> Result<Probe> {
        let live =
            segment.state.read().live.as_ref().map(|live| live.index.probe(queue, reached, limit));
        live.map_or_else(
            || self.table.ask_index(segment, |index| index.probe(queue, reached, limit)),
            Ok,
        )
    }

    pub(crate) fn read_run(
        &self,
        segment: &Segment,
        file: &dyn Readable,
        run: &RunEntry,
    ) -> Result<Record> {
        let record = self
            .scanner(segment, file, run.position.into(), run.record_bytes as usize)
            .next_record()?;
        let indexed = (run.queue, run.offset, run.count);
        if !record.placements().iter().any(|it| (it.queue, it.offset, it.count) == indexed) {
            let path = self.table.path_of(segment);
            return Err(StoreError::damaged(
                &path,
                run.position.into(),
                "the record is not the one that was indexed",
            ));
        }
        Ok(record)
    }

    pub(crate) fn scanner<'a>(
        &self,
        segment: &Segment,
        file: &'a dyn Readable,
        position: u64,
        read_ahead_bytes: usize,
    ) -> Scanner<'a> {
        Scanner::at(file, self.table.path_of(segment), position, read_ahead_bytes)
    }
}
