//! What the file holds, in memory, where `raft` reads it.

use raft::eraftpb::{self, ConfState, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use super::record::{Base, Entry, Record};

/// The records of the file added up. It has a snapshot, and the entries that follow it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub base: Base,
    entries: Vec<Entry>,
    pub hard_state: HardState,
}

impl Contents {
    /// Takes in the next record, unless it does not follow from those before it.
    pub fn add(&mut self, record: Record) -> Result<(), &'static str> {
        let Record { base, entries, term, vote, commit } = record;
        if let Some(base) = base {
            *self = Self { base, ..Self::default() };
        }
        for entry in entries {
            if entry.index <= self.base.index || entry.index - 1 > self.last() {
                return Err("an entry is out of sequence");
            }
            self.entries.truncate((entry.index - self.base.index - 1) as usize);
            self.entries.push(entry);
        }
        if !(self.base.index..=self.last()).contains(&commit) {
            return Err("the commit index is outside the log");
        }
        self.hard_state = HardState { term, vote, commit, ..HardState::default() };
        Ok(())
    }

    /// The entries after the snapshot that are committed, and those that are not known to be.
    pub fn split_at_commit(&self) -> (&[Entry], &[Entry]) {
        self.entries.split_at((self.hard_state.commit - self.base.index) as usize)
    }

    fn last(&self) -> u64 {
        self.base.index.saturating_add(self.entries.len() as u64)
    }

    fn conf_state(&self) -> ConfState {
        ConfState { voters: self.base.voters.clone(), ..ConfState::default() }
    }

    fn range(&self, low: u64, high: u64) -> raft::Result<&[Entry]> {
        let first = self.base.index + 1;
        let low = low.checked_sub(first).ok_or(StorageError::Compacted)?;
        let range = low as usize..high.saturating_sub(first) as usize;
        Ok(self.entries.get(range).ok_or(StorageError::Unavailable)?)
    }
}

impl Storage for Contents {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.conf_state()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _context: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let mut entries = self.range(low, high)?.iter().map(Into::into).collect();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.base.index {
            return Ok(self.base.term);
        }
        Ok(self.range(index, index + 1)?[0].term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        if self.base.index < request_index.max(1) {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        let mut snapshot = Snapshot { data: self.base.image.clone(), ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.base.index, self.base.term);
        metadata.set_conf_state(self.conf_state());
        Ok(snapshot)
    }
}
