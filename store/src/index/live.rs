//! The index of a segment that has no index file yet.

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_protocol::{QueueId, Sequence, Timestamp, TopicId};

use super::{DueKey, DueRun, DueSpan, Probe, Reached, RunEntry};
use crate::record::Record;
use crate::segment::SegmentHeader;

/// Finding a sequence number reads at most this much before the record.
const WAYPOINT_SPACING_BYTES: u32 = 64 << 10;

/// Runs, due times and sequence numbers only. Ids and keys would cost work for each message on the write
/// path, so a look-up of those reads all of their topic's records instead.
#[derive(Debug, Default)]
pub(crate) struct LiveIndex {
    pub(super) queues: BTreeMap<QueueId, Vec<RunEntry>>,
    /// The sequence number and position of a record every so often.
    pub(super) waypoints: Vec<(Sequence, u32)>,
    pub(super) due: BTreeSet<DueRun>,
}

impl LiveIndex {
    pub fn add(&mut self, position: u64, record: &Record, size: usize) {
        let (position, record_bytes, time) = (position as u32, size as u32, record.time());
        if self.waypoints.last().is_none_or(|&(_, last)| position - last >= WAYPOINT_SPACING_BYTES)
        {
            self.waypoints.push((record.sequence(), position));
        }
        let mut runs = record.runs();
        for placement in record.placements() {
            // Of a damaged record only the header is known.
            let share = || size / record.placements().len();
            let bytes = runs.next().map_or_else(share, |(run, ..)| run.size()) as u32;
            let (queue, offset, count) = (placement.queue, placement.offset, placement.count);
            let entry = RunEntry { queue, offset, count, time, position, record_bytes, bytes };
            self.queues.entry(queue).or_default().push(entry);
        }
        self.due.extend(DueRun::all_in(record, position));
    }

    /// Forgets the records from `position` on.
    pub fn cut(&mut self, position: u64) {
        self.waypoints.retain(|&(_, at)| u64::from(at) < position);
        self.due.retain(|run| u64::from(run.position) < position);
        self.queues.retain(|_, runs| {
            runs.truncate(runs.partition_point(|run| u64::from(run.position) < position));
            !runs.is_empty()
        });
    }

    pub fn probe(&self, queue: QueueId, reached: Reached<'_>, limit: usize) -> Probe {
        let Some(runs) = self.queues.get(&queue) else { return Probe::Absent };
        match &runs[runs.partition_point(|run| !reached(run))..] {
            [] => Probe::Earlier,
            rest => Probe::Runs(rest[..rest.len().min(limit)].to_vec()),
        }
    }

    /// Every run, in the order of queues and offsets.
    pub fn all_runs(&self) -> Vec<RunEntry> {
        self.queues.values().flatten().copied().collect()
    }

    /// Of the records that have a run of `topic`, in order.
    pub fn positions_of(&self, topic: TopicId) -> Vec<u32> {
        let queues = QueueId { topic, number: 0 }..=QueueId { topic, number: u32::MAX };
        let runs = self.queues.range(queues).flat_map(|(_, runs)| runs);
        BTreeSet::from_iter(runs.map(|run| run.position)).into_iter().collect()
    }

    pub fn due_span(&self) -> DueSpan {
        Some((self.due.first()?.end.time, self.due.last()?.end.time))
    }

    /// Up to `limit` delayed runs that reach past `from` and are due by `until`.
    pub fn due_runs(&self, from: DueKey, until: Timestamp, limit: usize) -> Vec<DueRun> {
        let runs = self.due.range(DueRun::bound(from)..);
        runs.take_while(|run| run.end.time <= until).take(limit).copied().collect()
    }

    /// The position of a record at or shortly before `sequence`.
    pub fn waypoint(&self, sequence: Sequence) -> u64 {
        let before = &self.waypoints[..self.waypoints.partition_point(|&(at, _)| at <= sequence)];
        before.last().map_or(SegmentHeader::BYTES, |&(_, position)| position.into())
    }
}
