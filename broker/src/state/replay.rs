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

    fn undecided_changes(&self) -> impl Iterator<Item = Kind> {
        self.undecided.iter().flat_map(changes_of)
    }
}

fn changes_of(record: &Record) -> impl Iterator<Item = Kind> + use<> {
    let note = stored::Note::decode(record.note()).unwrap_or_default();
    note.changes.into_iter().filter_map(|change| change.kind)
}

impl Replay for Replayed {
    fn restore(saved: Bytes, tip: Tip) -> Result<Self, String> {
        Ok(Self { state: State::restore(&saved, tip)?, undecided: VecDeque::new() })
    }

    fn replay(&mut self, record: Record) -> Result<(), String> {
        // Before it is known to be committed, or a next record of that level could pass for damage.
        changes_of(&record).try_for_each(|change| change.check_understood())?;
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
