//! Reading pinned messages in the order of the log, to copy them or to send them to a peer.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use apogeemq_protocol::Sequence;

use super::writer::record_of;
use crate::error::Result;
use crate::found::Found;
use crate::pins::Pins;
use crate::record::Record;
use crate::segment_state::Segment;
use crate::store::Store;

/// The pinned messages of a range of sequence numbers, from its start up to `next`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PinnedPage {
    /// One for each unbroken stretch, with its sequence number, epoch and time. They form no chain.
    pub records: Vec<Record>,
    /// Where to go on. It is the start of the range only if this replica's log ends by then.
    pub next: Sequence,
}

impl Store {
    /// The first pinned messages in `range`, whether kept or in the log, up to the stretch that takes
    /// them past `max_bytes`. `pins` must be of a state that has reached the end of `range`.
    pub fn read_pinned(
        &self,
        range: Range<Sequence>,
        pins: &Pins,
        max_bytes: usize,
    ) -> Result<PinnedPage> {
        self.table.reading(|files| {
            let number = files.partition_point(|file| file.extent().end.next <= range.start);
            let mut page = PinnedPage { records: Vec::new(), next: range.start };
            let Some(file) = files.get(number).filter(|_| !range.is_empty()) else {
                return Ok(page);
            };
            page.next = range.end.min(file.extent().end.next);
            let mut bytes = 0;
            self.visit_pinned(files, number, range.start..page.next, pins, |stretch| {
                if bytes >= max_bytes.max(1) {
                    page.next = stretch.sequence;
                    return Ok(ControlFlow::Break(()));
                }
                let record = record_of(&stretch, 0);
                bytes += record.size();
                page.records.push(record);
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(page)
        })
    }

    /// Hands over each pinned stretch that one of `files` has in `range`. Only records with pinned
    /// messages are read, so damage to others does no harm.
    pub(super) fn visit_pinned(
        &self,
        files: &[Arc<Segment>],
        number: usize,
        range: Range<Sequence>,
        pins: &Pins,
        mut visit: impl FnMut(Found) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let segment = &files[number];
        if range.end <= segment.first() {
            return Ok(());
        }
        let (mut runs, from) =
            (self.table.all_runs(segment)?, self.waypoint(segment, range.start)?);
        self.check_pinned_are_indexed(files, number, pins, None)?;
        runs.retain(|run| {
            u64::from(run.position) >= from
                && pins.first(run.queue, run.offset.0).is_some_and(|first| first < run.end().0)
        });
        runs.sort_unstable_by_key(|run| run.position);
        runs.dedup_by_key(|run| run.position);
        if runs.is_empty() {
            return Ok(());
        }

        // Not through a map, which would make the whole file resident.
        let file = self.table.open(segment)?;
        for run in runs {
            for whole in Found::all_in(&self.read_run(segment, &*file, &run)?) {
                if whole.sequence >= range.end {
                    return Ok(());
                }
                let [start, end] = [range.start, range.end].map(|bound| {
                    let skipped = bound.0.saturating_sub(whole.sequence.0);
                    whole.offset.0 + skipped.min(whole.run.count().into())
                });
                let pinned = pins.ranges(whole.queue, start..end);
                for stretch in whole.stretches(pinned) {
                    if visit(stretch)?.is_break() {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}
