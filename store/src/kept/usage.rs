//! How much of each kept file is still pinned.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use apogeemq_protocol::QueueId;

use super::Ledger;
use super::writer::RECORD_OVERHEAD_BYTES;
use crate::error::Result;
use crate::pins::Pins;
use crate::segment_state::Segment;
use crate::store::Store;

/// Measuring a file reads its whole table of runs.
const MAX_MEASURED_AT_ONCE: usize = 32;
/// A file is measured again once this part of its pinned messages has been released.
const STALE_AFTER_ONE_IN: u64 = 16;

#[derive(Debug, Default)]
pub(super) struct Usage {
    /// Every pinned offset within these is in the file, so counting them needs no index.
    spans: BTreeMap<QueueId, Range<u64>>,
    pub messages: u64,
    pub stretches: u64,
    /// About the size of a copy.
    pub bytes: u64,
    /// Whether a copy has met damage. None is tried again until the file is measured again.
    pub is_damaged: bool,
}

impl Usage {
    fn is_current(&self, pins: &Pins) -> bool {
        let counts = self.spans.iter().map(|(&queue, span)| pins.count_within(queue, span.clone()));
        self.messages.saturating_sub(counts.sum()) * STALE_AFTER_ONE_IN < self.messages
    }
}

impl Store {
    /// Those of `files` that may hold a pinned message, and the first error that left one in doubt.
    /// `files` must be the first of the readable ones.
    pub(super) fn survey(
        &self,
        ledger: &mut Ledger,
        files: &[Arc<Segment>],
        pins: &Pins,
    ) -> (Vec<Arc<Segment>>, Result<()>) {
        let (mut needed, mut outcome, mut measured) = (Vec::new(), Ok(()), 0);
        if pins.queues().next().is_none() {
            return (needed, outcome);
        }
        let readable = self.table.readable();
        for (number, file) in files.iter().enumerate() {
            let is_current =
                ledger.usage.get(&file.name).is_some_and(|usage| usage.is_current(pins));
            if !is_current && measured < MAX_MEASURED_AT_ONCE {
                ledger.usage.remove(&file.name);
                match self.measure(&readable, number, pins) {
                    Ok(usage) => {
                        measured += 1;
                        // Only a fresh count lets a file go: an earlier one may have had other pins.
                        if usage.messages == 0 {
                            continue;
                        }
                        ledger.usage.insert(file.name, usage);
                    }
                    // That is known already, and being seen to.
                    Err(_) if file.state.read().missing => {}
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
            needed.push(file.clone());
        }
        (needed, outcome)
    }

    fn measure(&self, files: &[Arc<Segment>], number: usize, pins: &Pins) -> Result<Usage> {
        let runs = self.table.all_runs(&files[number])?;
        self.check_pinned_are_indexed(files, number, pins, None)?;
        // For the manifest.
        self.table.due_span(&files[number])?;

        let mut messages_at = BTreeMap::<u32, u64>::new();
        runs.iter()
            .for_each(|run| *messages_at.entry(run.position).or_default() += u64::from(run.count));
        let mut usage = Usage::default();
        for run in runs {
            for pinned in pins.ranges(run.queue, run.offset.0..run.end().0) {
                let messages = pinned.end - pinned.start;
                let payload = u64::from(run.record_bytes).saturating_sub(RECORD_OVERHEAD_BYTES);
                usage.bytes +=
                    RECORD_OVERHEAD_BYTES + payload * messages / messages_at[&run.position];
                usage.messages += messages;
                usage.stretches += 1;
                usage.spans.entry(run.queue).or_insert(pinned.clone()).end = pinned.end;
            }
        }
        Ok(usage)
    }
}
