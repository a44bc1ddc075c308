//! Where each producer's recent batches went, so that a repeat is not stored again.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use apogeemq_protocol::{Epoch, QueueOffset, Sequence, Timestamp};
use apogeemq_store::Record;

use super::stored::{self, SavedProducer, SavedReceipt};

// The duplicate window. Every replica must forget alike, so these are part of the format.
const IDLE_LIMIT: Duration = Duration::from_secs(3600);
const MAX_PRODUCERS: usize = 100_000;
const MAX_RECEIPTS_PER_PRODUCER: usize = 64;
const MAX_RUNS: usize = 1 << 20;

pub(crate) type ProducerId = [u8; 16];

/// Which of a producer's batches a send holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Numbering {
    pub producer: ProducerId,
    /// The number of its first message.
    pub first: u64,
    /// No batch below this number will be sent again.
    pub settled_below: u64,
}

impl Numbering {
    pub fn from_stored(stored: &stored::Numbering) -> Option<Self> {
        Some(Self {
            producer: stored.producer[..].try_into().ok()?,
            first: stored.first,
            settled_below: stored.settled_below,
        })
    }

    pub fn to_stored(self) -> stored::Numbering {
        stored::Numbering {
            producer: self.producer.into(),
            first: self.first,
            settled_below: self.settled_below,
        }
    }
}

/// Where a batch went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    /// The producer's number for its first message.
    pub first: u64,
    pub count: u32,
    pub sequence: Sequence,
    pub epoch: Epoch,
    /// Of each run.
    pub offsets: Vec<QueueOffset>,
    /// Nothing went anywhere, and nothing will under this number.
    pub withdrawn: bool,
}

impl Receipt {
    pub fn of(record: &Record, numbering: Option<Numbering>) -> Self {
        let first = numbering.map_or(0, |numbering| numbering.first);
        let withdrawn = numbering.is_some_and(|numbering| numbering.settled_below > first);
        let count = record.placements().iter().map(|placement| placement.count).sum();
        let offsets = record.placements().iter().map(|placement| placement.offset).collect();
        Self {
            first,
            count,
            sequence: record.sequence(),
            epoch: record.epoch(),
            offsets,
            withdrawn,
        }
    }

    /// The producer's number for the message after its last. A record without any takes one number.
    pub fn next(&self) -> u64 {
        self.first.saturating_add(self.count.max(1).into())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Producers {
    known: BTreeMap<ProducerId, Producer>,
    /// By where their latest records are.
    by_age: BTreeMap<Sequence, ProducerId>,
    runs: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Producer {
    last_at: Timestamp,
    /// Oldest first, and never empty.
    receipts: VecDeque<Receipt>,
}

impl Producer {
    fn runs(&self) -> usize {
        self.receipts.iter().map(|receipt| receipt.offsets.len()).sum()
    }
}

impl Producers {
    /// A producer's remembered batches, oldest first.
    pub fn receipts(&self, id: &ProducerId) -> impl DoubleEndedIterator<Item = &Receipt> + Clone {
        self.known.get(id).into_iter().flat_map(|producer| &producer.receipts)
    }

    pub(super) fn remember(&mut self, numbering: Numbering, record: &Record) {
        let mut receipts = self
            .remove(numbering.producer)
            .map_or_else(VecDeque::new, |producer| producer.receipts);
        receipts.retain(|receipt| receipt.first >= numbering.settled_below);
        receipts.drain(..receipts.len().saturating_sub(MAX_RECEIPTS_PER_PRODUCER - 1));
        receipts.push_back(Receipt::of(record, Some(numbering)));
        self.insert(numbering.producer, Producer { last_at: record.time(), receipts });

        while let Some((_, &oldest)) = self.by_age.first_key_value()
            && (self.known.len() > MAX_PRODUCERS
                || self.runs > MAX_RUNS
                || self.known[&oldest].last_at < record.time().minus(IDLE_LIMIT))
        {
            self.remove(oldest);
        }
    }

    pub(super) fn save(&self) -> Vec<SavedProducer> {
        let save_receipt = |receipt: &Receipt| SavedReceipt {
            first: receipt.first,
            count: receipt.count,
            sequence: receipt.sequence.0,
            epoch: receipt.epoch.0,
            offsets: receipt.offsets.iter().map(|offset| offset.0).collect(),
            withdrawn: receipt.withdrawn,
        };
        let producers = self.known.iter().map(|(id, producer)| SavedProducer {
            id: id.into(),
            last_at: producer.last_at.0,
            receipts: producer.receipts.iter().map(save_receipt).collect(),
        });
        producers.collect()
    }

    pub(super) fn restore(saved: Vec<SavedProducer>) -> Self {
        let restore_receipt =
            |SavedReceipt { first, count, sequence, epoch, offsets, withdrawn }| {
                let offsets = offsets.into_iter().map(QueueOffset).collect();
                Receipt {
                    first,
                    count,
                    sequence: Sequence(sequence),
                    epoch: Epoch(epoch),
                    offsets,
                    withdrawn,
                }
            };
        let mut producers = Self::default();
        for SavedProducer { id, last_at, receipts } in saved {
            if let Ok(id) = id.try_into() {
                let receipts = receipts.into_iter().map(restore_receipt).collect();
                producers.remove(id);
                producers.insert(id, Producer { last_at: Timestamp(last_at), receipts });
            }
        }
        producers
    }

    fn insert(&mut self, id: ProducerId, producer: Producer) {
        let Some(latest) = producer.receipts.back().map(|receipt| receipt.sequence) else { return };
        // A record has one producer, unless a peer has sent nonsense.
        if let Some(&other) = self.by_age.get(&latest) {
            self.remove(other);
        }
        self.by_age.insert(latest, id);
        self.runs += producer.runs();
        self.known.insert(id, producer);
    }

    fn remove(&mut self, id: ProducerId) -> Option<Producer> {
        let producer = self.known.remove(&id)?;
        self.by_age.remove(&producer.receipts.back()?.sequence);
        self.runs -= producer.runs();
        Some(producer)
    }
}
