//! Moving messages from one queue to another, in one record that holds the copies and lets go of
//! the originals. So whatever crashes, each message is in exactly one of the two.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use apogeemq_protocol::batch::{Batch, RunBuilder};
use apogeemq_protocol::{QueueId, Timestamp, TopicId};
use apogeemq_store::Draft;
use rangemap::RangeSet;

use super::{Core, Now};
use crate::state::stored::change::Kind;
use crate::state::{State, stored};

const MAX_RUNS: usize = 64;
const MAX_BYTES: usize = 256 << 10;
/// Transfers wait while this much is not committed, as senders do.
const MAX_UNCOMMITTED_BYTES: usize = 40 << 20;

#[derive(Debug, Default)]
pub(super) struct Transfer {
    copies: BTreeMap<(QueueId, Option<Timestamp>), RunBuilder>,
    bytes: usize,
    /// By topic, and by whether they are rollbacks.
    releases: BTreeMap<(TopicId, bool), Vec<stored::Range>>,
    pub changes: Vec<Kind>,
}

impl Transfer {
    /// The run for about `bytes` more of copies that go to `queue`, or wait in that lane until `due`.
    pub fn copies(
        &mut self,
        queue: QueueId,
        due: Option<Timestamp>,
        bytes: usize,
    ) -> &mut RunBuilder {
        self.bytes += bytes;
        self.copies.entry((queue, due)).or_default()
    }

    pub fn is_full(&self) -> bool {
        self.copies.len() >= MAX_RUNS || self.bytes >= MAX_BYTES
    }
}

/// Adds to `ranges`, joining the last one where it can.
pub(super) fn add_range(ranges: &mut Vec<stored::Range>, queue: u32, offsets: Range<u64>) {
    match ranges.last_mut().filter(|last| (last.queue, last.end) == (queue, offsets.start)) {
        Some(last) => last.end = offsets.end,
        None => ranges.push(stored::Range::new(queue, offsets)),
    }
}

/// The releases that are logged and not committed. With them a master releases no message twice.
#[derive(Debug, Default)]
pub(super) struct Leaving {
    all: BTreeMap<QueueId, RangeSet<u64>>,
    rollbacks: BTreeMap<QueueId, RangeSet<u64>>,
}

impl Leaving {
    /// The stretches `within` a queue that are pinned and not leaving.
    pub fn live<'a>(
        &'a self,
        state: &'a State,
        queue: QueueId,
        within: &'a Range<u64>,
    ) -> impl Iterator<Item = Range<u64>> + 'a {
        static NONE: LazyLock<RangeSet<u64>> = LazyLock::new(RangeSet::new);
        let staying = self.all.get(&queue).unwrap_or(&NONE).gaps(within);
        staying.flat_map(move |part| state.pins.ranges(queue, part))
    }

    /// Has `transfer` release `offsets`, which must all exist.
    pub fn release(&mut self, transfer: &mut Transfer, queue: QueueId, offsets: Range<u64>) {
        self.add(transfer, queue, offsets, false);
    }

    /// The same for half messages that are not committed.
    pub fn roll_back(&mut self, transfer: &mut Transfer, lane: QueueId, offsets: Range<u64>) {
        self.add(transfer, lane, offsets, true);
    }

    pub fn is_rolling_back(&self, lane: QueueId, offset: u64) -> bool {
        self.rollbacks.get(&lane).is_some_and(|offsets| offsets.contains(&offset))
    }

    pub fn on_committed(&mut self, release: &stored::Release) {
        for range in release.ranges.iter().filter(|range| range.start < range.end) {
            let queue = QueueId { topic: TopicId(release.topic_id), number: range.queue };
            for by_queue in [&mut self.all, &mut self.rollbacks] {
                if let Some(leaving) = by_queue.get_mut(&queue) {
                    leaving.remove(range.offsets());
                    if leaving.is_empty() {
                        by_queue.remove(&queue);
                    }
                }
            }
        }
    }

    fn add(
        &mut self,
        transfer: &mut Transfer,
        queue: QueueId,
        offsets: Range<u64>,
        rolls_back: bool,
    ) {
        if offsets.is_empty() {
            return;
        }
        self.all.entry(queue).or_default().insert(offsets.clone());
        if rolls_back {
            self.rollbacks.entry(queue).or_default().insert(offsets.clone());
        }
        add_range(
            transfer.releases.entry((queue.topic, rolls_back)).or_default(),
            queue.number,
            offsets,
        );
    }
}

impl Core {
    pub(super) fn may_transfer(&self) -> bool {
        self.journal.pending_bytes() < MAX_UNCOMMITTED_BYTES
    }

    /// Logs a transfer, unless it does nothing. Its queues must exist.
    pub(super) fn log_transfer(&mut self, now: Now, transfer: Transfer) {
        let Transfer { copies, releases, mut changes, .. } = transfer;
        let releases = releases.into_iter().map(|((topic, rolled_back), ranges)| stored::Release {
            topic_id: topic.0,
            ranges,
            rolled_back,
        });
        changes.extend(releases.map(Kind::Release));
        if changes.is_empty() {
            return;
        }
        let (targets, runs): (Vec<_>, Vec<_>) =
            copies.into_iter().filter_map(|(target, run)| Some((target, run.finish()?))).unzip();
        let batch = (!runs.is_empty()).then(|| Batch::from_runs(&runs));
        let placements = self.admission.place(&self.state, &targets, &runs);
        self.write(
            now,
            Draft { batch, placements, note: stored::note_of(changes), ..Draft::default() },
            None,
        );
    }
}
