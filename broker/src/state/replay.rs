//! Rebuilding the state at a start.

use std::collections::VecDeque;

use apogeemq_store::{Record, Replay, Tip};
use bytes::Bytes;

use prost::Message;

use super::stored::change::Kind;
use super::{State, stored};

/// A recovered log, split where it is known to be committed.
#[derive(Debug, Default)]
pub(crate) struct Replayed {
    pub state: State,
    /// The records after the latest commit mark. They count once a new epoch is committed.
    pub undecided: VecDeque<Record>,
}

impl Replayed {
    /// Whose log it is, unless no master has written to it yet.
    pub fn identity(&self) -> Option<stored::Identity> {
        self.state.identity.clone().or_else(|| {
            self.undecided_changes().find_map(|change| {
                if let Kind::BeginEpoch(identity) = change { Some(identity) } else { None }
            })
        })
    }

    /// The latest version of the catalog that the log has.
    pub fn catalog_version(&self) -> u64 {
        let version = |change| if let Kind::Catalog(change) = change { change.version } else { 0 };
        self.undecided_changes().map(version).fold(self.state.catalog_version, u64::max)
    }

    /// The highest format level that the log has.
    pub fn format_level(&self) -> u32 {
        let level =
            |change| if let Kind::Catalog(change) = change { change.format_level } else { 0 };
        self.undecided_changes().map(level).fold(self.state.format_level, u32::max)
    }

    fn undecided_changes(&self) -> impl Iterator<Item = Kind> {
        let notes =
            self.undecided.iter().filter_map(|record| stored::Note::decode(record.note()).ok());
        notes.flat_map(|note| note.changes).filter_map(|change| change.kind)
    }
}

impl Replay for Replayed {
    fn restore(saved: Bytes, tip: Tip) -> Result<Self, String> {
        Ok(Self { state: State::restore(&saved, tip)?, undecided: VecDeque::new() })
    }

    fn replay(&mut self, record: Record) -> Result<(), String> {
        while let Some(earlier) = self.undecided.front()
            && earlier.sequence() < record.commit_mark()
        {
            self.state.apply(earlier)?;
            self.undecided.pop_front();
        }
        self.undecided.push_back(record);
        Ok(())
    }
}
