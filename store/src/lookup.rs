//! Finding records by queue offset, time, sequence number, message id and key.
//!
//! These see whatever has been written. The caller knows what is committed, and shows only that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use apogeemq_protocol::batch::{Entry, Run};
use apogeemq_protocol::{Epoch, MessageId, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use parking_lot::Mutex;

use crate::error::{Result, StoreError};
use crate::fs::Readable;
use crate::index::{Probe, Reached, RunEntry, id_hash, key_hash};
use crate::pins::Pins;
use crate::record::Record;
use crate::segment::Scanner;
use crate::segment_table::Segment;
use crate::store::Store;

const MAX_RUNS_PER_READ: usize = 1024;
const MAX_HINTS: usize = 4096;

/// The segment in which each queue was last read. It keeps a replay from searching at every step.
#[derive(Debug, Default)]
pub(crate) struct Hints(Mutex<BTreeMap<QueueId, Sequence>>);

/// What to look messages up by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Needle {
    /// The id that the producer gave them.
    Id(MessageId),
    /// One of their keys.
    Key(String),
}

impl Needle {
    fn hash(&self, topic: TopicId) -> u32 {
        match self {
            Self::Id(id) => id_hash(topic, id.as_stored()),
            Self::Key(key) => key_hash(topic, key),
        }
    }

    fn matches(&self, entry: Entry<'_>) -> bool {
        match self {
            Self::Id(id) => entry.id() == *id,
            Self::Key(wanted) => entry.keys().any(|key| key == wanted),
        }
    }
}

/// Consecutive messages of a queue, and where they are stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// The messages.
    pub run: Run,
    /// Their queue.
    pub queue: QueueId,
    /// The offset of the first.
    pub offset: QueueOffset,
    /// The sequence number of the first.
    pub sequence: Sequence,
    /// The epoch of their record.
    pub epoch: Epoch,
    /// The time of their record.
    pub time: Timestamp,
    /// When they are to be delivered, if they are delayed.
    pub due: Option<Timestamp>,
}

impl Found {
    /// The runs of a record.
    pub fn all_in(record: &Record) -> impl Iterator<Item = Self> {
        record.runs().map(|(run, placement, sequence)| Self {
            run: run.clone(),
            queue: placement.queue,
            offset: placement.offset,
            sequence,
            epoch: record.epoch(),
            time: record.time(),
            due: placement.due,
        })
    }

    /// The offset after the last message.
    pub fn end(&self) -> QueueOffset {
        self.offset.plus(self.run.count())
    }

    /// Narrows it as [`Run::slice`] does.
    pub fn slice(&self, skip: u32, max_messages: u32, max_bytes: usize) -> Option<Self> {
        Some(self.part(skip, self.run.slice(skip, max_messages, max_bytes)?))
    }

    /// What follows `front`, which must be some but not all of its first messages.
    pub fn after(&self, front: &Self) -> Self {
        self.part(front.run.count(), self.run.after(&front.run))
    }

    /// The parts at `offsets`, which must be in order and within it. It is walked only once.
    pub(crate) fn stretches(
        self,
        offsets: impl Iterator<Item = Range<u64>>,
    ) -> impl Iterator<Item = Self> {
        let mut rest = Some(self);
        offsets.map_while(move |offsets| {
            let mut whole = rest.take()?;
            if offsets.start > whole.offset.0 {
                let front = whole.slice(0, (offsets.start - whole.offset.0) as u32, usize::MAX)?;
                whole = (front.end() < whole.end()).then(|| whole.after(&front))?;
            }
            let part = whole.slice(0, (offsets.end - offsets.start) as u32, usize::MAX)?;
            rest = (part.end() < whole.end()).then(|| whole.after(&part));
            Some(part)
        })
    }

    /// A copy, so that one small message does not keep its whole record in memory.
    pub(crate) fn detached(&self) -> Self {
        self.part(0, self.run.to_owned_run())
    }

    fn part(&self, skip: u32, run: Run) -> Self {
        Self { run, offset: self.offset.plus(skip), sequence: self.sequence.plus(skip), ..*self }
    }
}

impl Store {
    /// The records that hold a queue's messages from `from` on: at least one, and more until they
    /// reach either limit. There are none if the log does not hold that offset.
    pub fn read_queue(
        &self,
        queue: QueueId,
        from: QueueOffset,
        max_messages: u32,
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let limit = (max_messages as usize).clamp(1, MAX_RUNS_PER_READ);
        let located =
            self.locate(queue, &|run| run.end() > from, &|run| run.offset <= from, limit)?;
        let Some((segment, mut runs)) = located.filter(|(_, runs)| runs[0].offset <= from) else {
            // It may be behind a damaged header, where no index reaches.
            return self
                .table
                .all()
                .iter()
                .try_for_each(|segment| self.table.check(segment))
                .map(|()| Vec::new());
        };
        runs.dedup_by_key(|run| run.position);

        let file = self.table.bytes_of(&segment)?;
        let (mut records, mut bytes) = (Vec::new(), 0);
        for run in runs {
            if !records.is_empty() && (bytes >= max_bytes || run.offset >= from.plus(max_messages))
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
    }

    /// The offset of a queue's first message that was stored at or after `time`. If the clock was
    /// set back over that time, it is one of the places where the queue's times cross it.
    pub fn offset_at_time(&self, queue: QueueId, time: Timestamp) -> Result<Option<QueueOffset>> {
        Ok(self
            .locate(queue, &|run| run.time >= time, &|_| false, 1)?
            .map(|(_, runs)| runs[0].offset))
    }

    /// When the message at `offset` was stored, if the log holds it. No record is read.
    pub fn time_at(&self, queue: QueueId, offset: QueueOffset) -> Result<Option<Timestamp>> {
        let located =
            self.locate(queue, &|run| run.end() > offset, &|run| run.offset <= offset, 1)?;
        Ok(located.map(|(_, runs)| runs[0]).filter(|run| run.offset <= offset).map(|run| run.time))
    }

    /// The records from the one that holds `from` on, within one segment: at least one, and more
    /// until they reach `max_bytes`. There are none if the log does not hold `from`.
    pub fn read_log(&self, from: Sequence, max_bytes: usize) -> Result<Vec<Record>> {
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

    /// A topic's matching messages that are `wanted`, one in each run and newest first, until they
    /// reach either limit.
    pub fn find(
        &self,
        topic: TopicId,
        needle: &Needle,
        wanted: &dyn Fn(&Found) -> bool,
        max_messages: usize,
        max_bytes: usize,
    ) -> Result<Vec<Found>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        for segment in self.table.all().iter().rev() {
            let positions = self.candidates(segment, topic, needle)?;
            for position in positions.into_iter().rev() {
                let file = self.table.bytes_of(segment)?;
                let record = self.scanner(segment, &*file, position.into(), 0).next_record()?;
                for message in matches_in(&record, topic, needle).into_iter().rev().filter(wanted) {
                    if found.len() >= max_messages || bytes >= max_bytes {
                        return Ok(found);
                    }
                    bytes += message.run.size();
                    found.push(message.detached());
                }
            }
        }
        Ok(found)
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
        if !segment.state.read().damage.as_ref().is_some_and(|(flaw, _)| flaw.hides_runs) {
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

    /// The positions of the records that may hold a match.
    fn candidates(&self, segment: &Segment, topic: TopicId, needle: &Needle) -> Result<Vec<u32>> {
        let live = segment.state.read().live.as_ref().map(|live| live.file.clone());
        let Some(file) = live else {
            let positions =
                self.table.ask_index(segment, |index| index.positions_of(needle.hash(topic)))?;
            return self.table.check(segment).map(|()| positions);
        };
        let (end, mut positions) = (segment.extent().end.next, Vec::new());
        let mut scanner =
            Scanner::from_start(&*file, self.table.folder.segment(segment.first()), segment.start);
        while let Some((position, record)) = scanner.next_before(end)? {
            let mut runs = record.runs().filter(|(_, placement, _)| placement.queue.topic == topic);
            if runs.any(|(run, ..)| run.entries().any(|entry| needle.matches(entry))) {
                positions.push(position as u32);
            }
        }
        Ok(positions)
    }

    /// The segment with the queue's first run that is `reached`, and up to `limit` runs from there.
    /// `is_first` may say of a run that no earlier segment needs asking.
    fn locate(
        &self,
        queue: QueueId,
        reached: Reached<'_>,
        is_first: Reached<'_>,
        limit: usize,
    ) -> Result<Option<(Arc<Segment>, Vec<RunEntry>)>> {
        let segments = self.table.all();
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

    fn read_run(&self, segment: &Segment, file: &dyn Readable, run: &RunEntry) -> Result<Record> {
        let record = self
            .scanner(segment, file, run.position.into(), run.record_bytes as usize)
            .next_record()?;
        if !record
            .placements()
            .iter()
            .any(|placement| (placement.queue, placement.offset) == (run.queue, run.offset))
        {
            let path = self.table.folder.segment(segment.first());
            return Err(StoreError::damaged(
                &path,
                run.position.into(),
                "the record is not the one that was indexed",
            ));
        }
        Ok(record)
    }

    fn scanner<'a>(
        &self,
        segment: &Segment,
        file: &'a dyn Readable,
        position: u64,
        read_ahead_bytes: usize,
    ) -> Scanner<'a> {
        Scanner::at(file, self.table.folder.segment(segment.first()), position, read_ahead_bytes)
    }
}

/// The matching messages of a record, oldest first.
fn matches_in(record: &Record, topic: TopicId, needle: &Needle) -> Vec<Found> {
    let mut matches = Vec::new();
    for whole in Found::all_in(record).filter(|found| found.queue.topic == topic) {
        let singles = (0..).zip(whole.run.clone().into_singles());
        matches.extend(
            singles
                .filter(|(_, run)| needle.matches(run.first().0))
                .map(|(skip, run)| whole.part(skip, run)),
        );
    }
    matches
}
