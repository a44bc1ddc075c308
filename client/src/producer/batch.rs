//! A batch while it collects messages.

use std::ops::{Add, AddAssign, SubAssign};
use std::sync::Arc;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::batch::RunBuilder;
use tokio::time::Instant;

use super::receipt::Fate;
use super::terms::Terms;
use crate::outcome::Outcome;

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
    pub outcome: Arc<Outcome<Fate>>,
}

pub(super) struct OpenRun {
    /// `None` if any queue of any set will do. It is then chosen when the batch is written.
    pub queue: Option<u32>,
    pub builder: RunBuilder,
    pub promise: Promise,
}

pub(super) struct OpenBatch {
    /// Sorted by queue, which puts the run that may go anywhere first.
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

    /// The run for `queue`, made by `open` if there is none yet.
    pub fn run(&mut self, queue: Option<u32>, open: impl FnOnce() -> OpenRun) -> &mut OpenRun {
        let index = self.runs.binary_search_by_key(&queue, |run| run.queue);
        let index = index.unwrap_or_else(|index| {
            self.runs.insert(index, open());
            index
        });
        &mut self.runs[index]
    }

    pub fn has_free_run(&self) -> bool {
        self.runs.first().is_some_and(|run| run.queue.is_none())
    }

    pub fn has_pinned_run(&self) -> bool {
        self.runs.last().is_some_and(|run| run.queue.is_some())
    }

    /// Takes out the run that may go anywhere, as a batch of its own.
    pub fn split_off_free_run(&mut self) -> Option<Self> {
        let run = self.has_free_run().then(|| self.runs.remove(0))?;
        let load = run.promise.load;
        self.load -= load;
        Some(Self { runs: vec![run], load, ..*self })
    }
}
