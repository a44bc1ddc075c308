//! Deciding which segments have had their time.
//!
//! The store only proposes. The broker logs the [`Expiry`], so that every replica agrees on where
//! each queue starts, and the segments go with the next [`Store::checkpoint`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::{QueueId, QueueOffset, Sequence, Timestamp};

use crate::error::Result;
use crate::store::Store;

/// A quiet segment is sealed after this part of the retention time, so that it can expire at all.
const SEGMENTS_PER_RETENTION: u32 = 8;
/// One expiry takes no further segment once it names this many queues.
const MAX_QUEUES_PER_EXPIRY: usize = 100_000;

/// How long and how much of a log is kept. Whichever is passed first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// A segment goes once its newest record is this old.
    pub max_age: Duration,
    /// The oldest segments go while the log is larger than this. Kept files do not count.
    pub max_bytes: Option<u64>,
}

/// The oldest segments, which may go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expiry {
    /// They hold the records before this one.
    pub before: Sequence,
    /// Where each queue that has messages in them starts without them.
    pub starts: BTreeMap<QueueId, QueueOffset>,
}

impl Store {
    /// The sealed segments that are past `retention`, among the records from where the last expiry
    /// ended to where the log is committed.
    pub fn find_expiry(
        &self,
        retention: Retention,
        now: Timestamp,
        records: Range<Sequence>,
    ) -> Result<Option<Expiry>> {
        let Range { start: expired, end: committed } = records;
        let segments = self.table.all();
        // Replicas seal their segments at different places, so an earlier master's expiry may have
        // ended within one of these. The queues that have messages in its rest have yet to be moved.
        let segments = &segments[segments.partition_point(|it| it.extent().end.next <= expired)..];
        let mut bytes: u64 = segments.iter().map(|segment| segment.extent().bytes).sum();
        let mut expiry = Expiry::default();
        for segment in &segments[..segments.len().saturating_sub(1)] {
            let extent = segment.extent();
            let due = extent.newest < now.minus(retention.max_age)
                || retention.max_bytes.is_some_and(|max| bytes > max);
            if !due || extent.end.next > committed || expiry.starts.len() >= MAX_QUEUES_PER_EXPIRY {
                break;
            }
            let runs = self.table.all_runs(segment)?;
            expiry.starts.extend(runs.iter().map(|run| (run.queue, run.end())));
            expiry.before = extent.end.next;
            bytes = bytes.saturating_sub(extent.bytes);
        }
        Ok((expiry.before > expired).then_some(expiry))
    }

    /// Like [`Self::find_expiry`], but fails where damage hides some runs. That one passes over them,
    /// and so does not spare those that a group still needs.
    pub fn find_whole_expiry(
        &self,
        retention: Retention,
        now: Timestamp,
        records: Range<Sequence>,
    ) -> Result<Option<Expiry>> {
        let Some(first) = self.find_expiry(retention, now, records.clone())? else {
            return Ok(None);
        };
        let records = records.start..first.before;
        for segment in self.table.all().iter() {
            let is_passed =
                segment.first() < records.end && records.start < segment.extent().end.next;
            if is_passed && segment.state.read().hides_runs() {
                self.table.check(segment)?;
            }
        }
        // A segment may have been mended between the two steps.
        Ok(self.find_expiry(retention, now, records)?.filter(|second| *second == first))
    }

    /// How old the newest record of the oldest segment will be when that goes, if the log goes on
    /// growing as it has since that record.
    pub fn expected_lifetime(&self, retention: Retention, now: Timestamp) -> Duration {
        let segments = self.table.all();
        let (Some(max_bytes), [oldest, later @ ..]) = (retention.max_bytes, &segments[..]) else {
            return retention.max_age;
        };
        let oldest = oldest.extent();
        let grown: u64 = later.iter().map(|segment| segment.extent().bytes).sum();
        let room = max_bytes.saturating_sub(oldest.bytes).max(grown);
        let age_ms = u128::from(now.0.saturating_sub(oldest.newest.0));
        let lifetime_ms = (age_ms * u128::from(room)).checked_div(grown.into());
        let lifetime = lifetime_ms.and_then(|ms| ms.try_into().ok()).map(Duration::from_millis);
        lifetime.map_or(retention.max_age, |lifetime| lifetime.min(retention.max_age))
    }

    /// Seals the segment being written if it has been open for long, given `retention`.
    pub fn seal_if_old(&self, retention: Retention, now: Timestamp) -> Result<()> {
        let time = now.minus(retention.max_age / SEGMENTS_PER_RETENTION);
        self.making_room(|| self.writer.roll_if_older(&self.table, time))
    }
}
