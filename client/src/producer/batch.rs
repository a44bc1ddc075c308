//! A batch while it collects messages.

use std::ops::{Add, AddAssign, SubAssign};
use std::sync::Arc;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::batch::RunBuilder;
use tokio::time::Instant;

use super::Delay;
use super::receipt::Fate;
use super::terms::Terms;
use crate::outcome::Outcome;

/// Each delayed run costs the broker index rows while it holds the log, so a batch has few of them.
const MAX_DELAYED_RUNS: usize = 64;
const MAX_DELAYED_BYTES: usize = 64 << 10;

/// An amount of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub messages: usize,
    pub bytes: usize,
}

impl Load {
    pub fn within(self, limit: Self) -> bool {
        self.messages <= limit.messages && self.bytes <= limit.bytes
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        *self = Self { messages: self.messages - other.messages, bytes: self.bytes - other.bytes };
    }
}

/// What the senders of one run wait for, and its share of the window.
pub(super) struct Promise {
    /// Rises with each run of a pipeline, so that a flush can tell which came before it.
    pub serial: u64,
    pub load: Load,
    /// That of the batch that it was opened in.
    pub deadline: Instant,
    pub outcome: Arc<Outcome<Fate>>,
}

/// What the messages of a run have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RunKey {
    /// `None` if any queue of any set will do. It is then chosen when the batch is written.
    pub queue: Option<u32>,
    pub delay: Option<Delay>,
}

pub(super) struct OpenRun {
    pub key: RunKey,
    pub builder: RunBuilder,
    pub promise: Promise,
}

pub(super) struct OpenBatch {
    /// Sorted by key, which puts the runs that may go anywhere first.
    pub runs: Vec<OpenRun>,
    pub load: Load,
    pub terms: Terms,
    pub born_at: Timestamp,
    pub deadline: Instant,
}

impl OpenBatch {
    pub fn new(terms: Terms, born_at: Timestamp, deadline: Instant) -> Self {
        Self { runs: Vec::new(), load: Load::default(), terms, born_at, deadline }
    }

    /// The run for `key`, made by `open` if there is none yet.
    pub fn run(&mut self, key: RunKey, open: impl FnOnce() -> OpenRun) -> &mut OpenRun {
        let index = self.find(key).unwrap_or_else(|index| {
            self.runs.insert(index, open());
            index
        });
        &mut self.runs[index]
    }

    /// Whether it would still be cheap to fire from with `load` added to the run for `key`.
    pub fn stays_small_with(&self, key: RunKey, load: Load) -> bool {
        let runs = self.runs.len() + usize::from(self.find(key).is_err());
        runs == 1 || runs <= MAX_DELAYED_RUNS && self.load.bytes + load.bytes <= MAX_DELAYED_BYTES
    }

    pub fn has_free_run(&self) -> bool {
        self.runs.first().is_some_and(|run| run.key.queue.is_none())
    }

    pub fn has_pinned_run(&self) -> bool {
        self.runs.last().is_some_and(|run| run.key.queue.is_some())
    }

    /// Takes out the runs that may go anywhere, as a batch of their own.
    pub fn split_off_free_runs(&mut self) -> Option<Self> {
        let free = self.runs.partition_point(|run| run.key.queue.is_none());
        let runs: Vec<_> = self.runs.drain(..free).collect();
        let load = runs.iter().map(|run| run.promise.load).reduce(Load::add)?;
        self.load -= load;
        Some(Self { runs, load, ..*self })
    }

    fn find(&self, key: RunKey) -> Result<usize, usize> {
        self.runs.binary_search_by_key(&key, |run| run.key)
    }
}
