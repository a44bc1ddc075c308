//! What lost nameservers are rebuilt from.

use std::time::Duration;

use apogeemq_store::Tip;
use prost::Message;

use super::catalog::Catalog;
use super::roles::Role;
use super::{Core, Now};
use crate::state::stored::Note;
use crate::state::stored::change::Kind;

/// Several heartbeats.
const QUORUM_MEMORY: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub(crate) struct Inventory {
    pub cluster_id: u64,
    pub tip: Tip,
    pub catalog_version: u64,
    pub format_level: u32,
    /// Both as the nameservers encode them.
    pub topics: Vec<Vec<u8>>,
    pub groups: Vec<Vec<u8>>,
    pub leading: bool,
    pub has_whole_log: bool,
    pub has_quorum: bool,
}

impl Core {
    pub(super) fn inventory(&self, now: Now) -> Inventory {
        // A catalog is true whether or not the record that holds it is ever committed.
        let mut logged = Catalog::logged(&self.state);
        let undecided = self.journal.pending_from(self.state.tip.next);
        let notes = undecided.filter_map(|record| Note::decode(record.note()).ok());
        for change in notes.flat_map(|note| note.changes) {
            if let Some(Kind::Catalog(change)) = change.kind {
                logged.replay(change);
            }
        }
        let latest = if self.catalog.version >= logged.version { &self.catalog } else { &logged };
        let (topics, groups) = latest.entries();
        Inventory {
            cluster_id: self.me.cluster_id,
            tip: self.journal.tip(),
            catalog_version: latest.version,
            format_level: latest.format_level,
            topics,
            groups,
            leading: matches!(self.role, Role::Master(_)),
            has_whole_log: self.has_whole_log(),
            has_quorum: self.quorum_at.is_some_and(|at| now.instant < at + QUORUM_MEMORY),
        }
    }
}
