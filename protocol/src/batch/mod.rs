//! Batches: the form in which messages travel and are stored.
//!
//! ```text
//! batch   crc32c:u32  version:u8  flags:u8  runs:u16  run…       the checksum covers what follows it
//! run     messages:u32  directory bytes:u32  body bytes:u32  entry…  body…
//! entry   field bytes:varint  body bytes:varint  field…
//! field   kind:u8  length:varint  value
//! ```
//!
//! Fixed-width numbers are little-endian. A run is consecutive messages of one queue; which queue
//! is said beside the batch, so that a batch can be sent elsewhere as it is. The entries form the
//! run's directory. It is never compressed, and each body is compressed by itself, so any stretch
//! of a run is a run too: the broker can filter and lease single messages without touching a body.

mod attributes;
mod entry;
#[cfg(feature = "codecs")]
mod expand;
mod field;
mod run;
mod terms;
#[cfg(test)]
mod tests;
mod varint;

use bytes::{Buf, BufMut, Bytes};

pub use attributes::{Attributes, Codec, Compressed, MoreFields, Transaction};
pub use entry::{Entry, Origin};
pub use run::{Messages, Run, RunBuilder};
pub use terms::{Lifetime, Terms};

use crate::checksum::{crc32c, crc32c_of_parts};
use crate::limits::{MAX_RUNS_PER_BATCH, MessageLimits, TooLarge};

const VERSION: u8 = 1;
const CHECKSUM_BYTES: usize = 4;
const PREFIX_BYTES: usize = 8;
const RUN_PREFIX_BYTES: usize = 12;

/// Why bytes are not an acceptable batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// They changed after they were encoded.
    #[error("the batch fails its checksum")]
    Checksum,
    /// They were encoded wrongly.
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
    /// They use something that this build does not know.
    #[error("the batch uses {0} {1}, which this version does not support")]
    Unsupported(&'static str, u8),
    /// A message is over a limit.
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

/// An encoded batch whose checksum and layout have been checked. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    bytes: Bytes,
    runs: Vec<Run>,
}

impl Batch {
    /// Checks the checksum, and that runs, entries and bodies fill the bytes exactly.
    pub fn parse(bytes: Bytes) -> Result<Self, BatchError> {
        if bytes.len() < PREFIX_BYTES {
            return Err(BatchError::Malformed("it is shorter than its prefix"));
        }
        let mut rest = bytes.clone();
        if rest.get_u32_le() != crc32c(&rest) {
            return Err(BatchError::Checksum);
        }
        let count = match (rest.get_u8(), rest.get_u8(), usize::from(rest.get_u16_le())) {
            (VERSION, 0, count @ 1..=MAX_RUNS_PER_BATCH) => count,
            (VERSION, 0, _) => return Err(BatchError::Malformed("it must have 1 to 4096 runs")),
            (VERSION, flags, _) => return Err(BatchError::Unsupported("flags", flags)),
            (version, ..) => return Err(BatchError::Unsupported("format version", version)),
        };
        let runs = (0..count).map(|_| Run::take(&mut rest)).collect::<Result<_, _>>()?;
        if !rest.is_empty() {
            return Err(BatchError::Malformed("bytes follow its last run"));
        }
        Ok(Self { bytes, runs })
    }

    /// Encodes `runs` as pieces that, end to end, are a batch. No message is copied.
    ///
    /// # Panics
    /// Unless there are 1 to [`MAX_RUNS_PER_BATCH`] runs.
    pub fn encode<'a>(runs: impl ExactSizeIterator<Item = &'a Run> + Clone) -> Vec<Bytes> {
        assert!((1..=MAX_RUNS_PER_BATCH).contains(&runs.len()), "a batch of {} runs", runs.len());
        let mut prefixes = Vec::with_capacity(PREFIX_BYTES + RUN_PREFIX_BYTES * runs.len());
        prefixes.put_u32_le(0);
        prefixes.put_slice(&[VERSION, 0]);
        prefixes.put_u16_le(runs.len() as u16);
        runs.clone().for_each(|run| run.put_prefix(&mut prefixes));

        let run_parts = prefixes[PREFIX_BYTES..]
            .chunks(RUN_PREFIX_BYTES)
            .zip(runs.clone())
            .flat_map(|(prefix, run)| [prefix, &run.directory, &run.bodies]);
        let checksum =
            crc32c_of_parts([&prefixes[CHECKSUM_BYTES..PREFIX_BYTES]].into_iter().chain(run_parts));
        prefixes[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());

        let mut prefixes = Bytes::from(prefixes);
        let mut pieces = Vec::with_capacity(1 + 3 * runs.len());
        pieces.push(prefixes.split_to(PREFIX_BYTES));
        for run in runs {
            pieces.extend([
                prefixes.split_to(RUN_PREFIX_BYTES),
                run.directory.clone(),
                run.bodies.clone(),
            ]);
        }
        pieces
    }

    /// Copies `runs` into one batch.
    ///
    /// # Panics
    /// Unless there are 1 to [`MAX_RUNS_PER_BATCH`] runs.
    pub fn from_runs(runs: &[Run]) -> Self {
        Self::parse(Self::encode(runs.iter()).concat().into()).expect("runs are well formed")
    }

    /// Checks every field of every message, as a broker does before it stores them.
    pub fn check_messages(&self, limits: &MessageLimits) -> Result<(), BatchError> {
        self.runs.iter().flat_map(Run::entries).try_for_each(|entry| entry.check(limits))
    }

    /// The runs, of which there is at least one.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The number of messages in all runs.
    pub fn message_count(&self) -> u32 {
        self.runs.iter().map(Run::count).sum()
    }

    /// The encoded form.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The checksum that the encoded form begins with.
    pub fn checksum(&self) -> u32 {
        (&self.bytes[..]).get_u32_le()
    }
}
