//! Giving a master's sends their offsets, and telling new batches from repeats.
//!
//! The committed state is behind the log, so this keeps what the records in between add to it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use apogeemq_protocol::batch::{Batch, Run};
use apogeemq_protocol::{QueueId, QueueOffset, Timestamp};
use apogeemq_store::{Placement, Record};

use super::{Cause, Refused};
use crate::state::{Numbering, ProducerId, Receipt, State};

#[derive(Debug, Default)]
pub(super) struct Admission {
    /// The next offset of each queue that has uncommitted messages.
    ends: BTreeMap<QueueId, QueueOffset>,
    /// Each producer's uncommitted batches, oldest first.
    receipts: BTreeMap<ProducerId, VecDeque<Receipt>>,
}

impl Admission {
    /// The receipt of the first copy if the batch is a repeat, or `None` if it is the next to store.
    pub fn first_copy(
        &self,
        state: &State,
        numbering: Numbering,
        batch: Option<&Batch>,
    ) -> Result<Option<Receipt>, Refused> {
        let (first, shape) =
            (numbering.first, batch.map(|it| (it.message_count(), it.runs().len())));
        match self.receipt(state, numbering)? {
            Some(receipt) if receipt.withdrawn => {
                Err(Cause::Conflict.because("the transaction has been withdrawn"))
            }
            Some(receipt)
                if (receipt.count, receipt.offsets.len()) != shape.unwrap_or_default() =>
            {
                Err(Cause::Invalid.because(format_args!(
                    "another batch of this producer began with message {first}"
                )))
            }
            receipt => Ok(receipt),
        }
    }

    /// What the set has under that number, or `None` if it is the next to store.
    pub fn receipt(&self, state: &State, numbering: Numbering) -> Result<Option<Receipt>, Refused> {
        let Numbering { producer, first, settled_below } = numbering;
        let mut known = state
            .producers
            .receipts(&producer)
            .chain(self.receipts.get(&producer).into_iter().flatten())
            .rev();
        let next = known.clone().next().map_or(0, Receipt::next).max(settled_below);
        if first > next {
            return Err(Cause::OutOfOrder.because(format_args!(
                "the batch begins with message {first}, but {next} is next"
            )));
        }
        if first == next {
            return Ok(None);
        }
        match known.find(|receipt| receipt.first == first) {
            Some(receipt) => Ok(Some(receipt.clone())),
            None => Err(Cause::OutcomeUnknown.because(format_args!(
                "the set has later messages of this producer, and does not remember whether it stored message {first}"
            ))),
        }
    }

    /// The offset after a queue's last message, committed or not.
    pub fn end(&self, state: &State, queue: QueueId) -> QueueOffset {
        let committed = || state.queue(queue).map(|queue| queue.end);
        self.ends.get(&queue).copied().or_else(committed).unwrap_or_default()
    }

    /// Each queue or lane that has uncommitted messages, and how many.
    pub fn uncommitted(&self, state: &State) -> impl Iterator<Item = (QueueId, u64)> {
        self.ends.iter().filter_map(move |(&queue, end)| {
            Some((queue, end.0.saturating_sub(state.queue(queue)?.end.0)))
        })
    }

    /// Gives each run the next offsets of its queue, which must exist.
    pub fn place(
        &mut self,
        state: &State,
        targets: &[(QueueId, Option<Timestamp>)],
        runs: &[Run],
    ) -> Vec<Placement> {
        let placements = targets.iter().zip(runs).map(|(&(queue, due), run)| {
            let placement =
                Placement { queue, offset: self.end(state, queue), count: run.count(), due };
            self.ends.insert(queue, placement.end());
            placement
        });
        placements.collect()
    }

    pub fn remember(&mut self, producer: ProducerId, receipt: Receipt) {
        self.receipts.entry(producer).or_default().push_back(receipt);
    }

    /// Forgets what the state now knows.
    pub fn on_committed(&mut self, record: &Record, numbering: Option<Numbering>) {
        for placement in record.placements() {
            if self.ends.get(&placement.queue) == Some(&placement.end()) {
                self.ends.remove(&placement.queue);
            }
        }
        if let Some(Entry::Occupied(mut receipts)) =
            numbering.map(|numbering| self.receipts.entry(numbering.producer))
        {
            receipts.get_mut().pop_front();
            if receipts.get().is_empty() {
                receipts.remove();
            }
        }
    }
}
