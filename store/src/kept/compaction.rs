//! Copying what is pinned in some neighbouring kept files into one.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::Ledger;
use super::usage::Usage;
use super::writer::{KeptWriter, Unlisted};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, StoreError};
use crate::pins::Pins;
use crate::segment_state::Segment;
use crate::store::Store;
use crate::writer::{MAX_MESSAGES_PER_SEGMENT, MAX_RUNS_PER_SEGMENT};

const MAX_SOURCES: usize = 64;

/// One or more neighbouring files, taken together.
#[derive(Clone, Copy)]
struct Sources {
    bytes: u64,
    pinned_bytes: u64,
    messages: u64,
    stretches: u64,
    /// Whether copying them pays even if no file is saved by it.
    is_wasteful: bool,
}

impl Sources {
    /// `None` for a file that cannot be copied. If the disk `is_tight`, an eighth is worth freeing.
    fn of(file: &Segment, usage: Option<&Usage>, is_tight: bool) -> Option<Self> {
        let state = file.state.read();
        let usage = usage.filter(|usage| !usage.is_damaged && !state.missing)?;
        Some(Self {
            bytes: state.extent.bytes,
            pinned_bytes: usage.bytes,
            messages: usage.messages,
            stretches: usage.stretches,
            // A copy leaves damage behind, unless that is pinned.
            is_wasteful: 8 * usage.bytes <= if is_tight { 7 } else { 4 } * state.extent.bytes
                || state.damage.is_some(),
        })
    }

    /// Takes in the older neighbour unless that is much the larger. So files halve in size from old
    /// to new, which keeps both their number and the copies of one message logarithmic.
    fn with(self, older: Self, max_bytes: u64) -> Option<Self> {
        let both = Self {
            bytes: self.bytes + older.bytes,
            pinned_bytes: self.pinned_bytes + older.pinned_bytes,
            messages: self.messages + older.messages,
            stretches: self.stretches + older.stretches,
            is_wasteful: true,
        };
        let fits = both.pinned_bytes <= max_bytes
            && both.messages <= MAX_MESSAGES_PER_SEGMENT
            && both.stretches <= MAX_RUNS_PER_SEGMENT as u64;
        let pays =
            older.is_wasteful && self.is_wasteful || older.pinned_bytes <= 2 * self.pinned_bytes;
        (fits && pays).then_some(both)
    }
}

impl Store {
    /// The neighbours among `kept` whose compaction frees the most, of those that the disk has room for.
    pub(super) fn plan_compaction(
        &self,
        ledger: &Ledger,
        kept: &[Arc<Segment>],
    ) -> Result<Option<Range<usize>>> {
        if kept.is_empty() {
            return Ok(None);
        }
        // The rest is for the copy's index, the snapshot, and the log meanwhile.
        let room = self.room_with_ballast()? / 2;
        let max_merged_bytes = room.min(self.writer.segment_bytes / 2);
        let is_tight = kept.iter().map(|file| file.extent().bytes).sum::<u64>() > 2 * room;
        let files: Vec<_> = kept
            .iter()
            .map(|file| Sources::of(file, ledger.usage.get(&file.name), is_tight))
            .collect();
        let plans = (0..files.len()).filter_map(|last| {
            let (mut sources, mut first) = (files[last]?, last);
            while first > 0
                && last - first + 1 < MAX_SOURCES
                && let Some(more) =
                    files[first - 1].and_then(|older| sources.with(older, max_merged_bytes))
            {
                (sources, first) = (more, first - 1);
            }
            let freed = sources.bytes.saturating_sub(sources.pinned_bytes);
            (sources.is_wasteful && sources.pinned_bytes <= room)
                .then_some((freed, first..last + 1))
        });
        Ok(plans.max_by_key(|(freed, _)| *freed).map(|(_, plan)| plan))
    }

    /// Carries out one plan, if there is one. `pins` are those of the state in `snapshot`.
    pub(super) fn compact(
        &self,
        ledger: &mut Ledger,
        snapshot: &mut Checkpoint,
        pins: &Pins,
    ) -> Result<()> {
        let mut kept = self.table.kept().to_vec();
        let Some(plan) = self.plan_compaction(ledger, &kept)? else { return Ok(()) };
        let copied = self.making_room(|| self.copy(plan.clone(), pins));
        if let Err(StoreError::Damaged { path, .. }) = &copied
            && let Some(source) = kept.iter().find(|file| self.table.path_of(file) == *path)
            && let Some(usage) = ledger.usage.get_mut(&source.name)
        {
            usage.is_damaged = true;
        }
        let (files, mut fresh): (Vec<_>, Vec<_>) = copied?.into_iter().unzip();
        kept.splice(plan, files);
        self.install(ledger, snapshot, kept, &mut fresh)
    }

    fn copy(&self, sources: Range<usize>, pins: &Pins) -> Result<Option<(Arc<Segment>, Unlisted)>> {
        let (files, mut writer) = (self.table.readable(), KeptWriter::new(self));
        for number in sources {
            let everything = files[number].first()..files[number].extent().end.next;
            self.visit_pinned(&files, number, everything, pins, |stretch| {
                writer.push(self, &stretch).map(ControlFlow::Continue)
            })?;
        }
        writer.finish(self)
    }
}
