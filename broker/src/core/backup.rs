//! What a backup reads of a set, and what lost nameservers are rebuilt from.
//!
//! A master keeps nothing for a backup. Committed records are the same on every master, so the
//! reader goes on with the next one, and it notices by itself when retention has overtaken it.

use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::Tip;
use bytes::Bytes;
use prost::Message;

use super::catalog::Catalog;
use super::roles::{Role, not_master};
use super::{Cause, Core, Now, Outcome, Refused, Ticket};
use crate::state::stored::Note;
use crate::state::stored::change::Kind;

/// Several heartbeats.
const QUORUM_MEMORY: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) enum BackupOperation {
    Point { with_state: bool },
    Records(Sequence),
    Pinned(Range<Sequence>),
}

#[derive(Debug, PartialEq)]
pub(crate) struct BackupPoint {
    /// What the oldest record follows that the state needs.
    pub start: Tip,
    pub end: Tip,
    /// The saved state at `end`, if it was asked for.
    pub state: Bytes,
    pub catalog_version: u64,
    pub lossy_epoch: Epoch,
}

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
    /// Returns `None` if the answer comes later.
    pub(super) fn serve_backup(
        &mut self,
        ticket: Ticket,
        set: &str,
        operation: BackupOperation,
    ) -> Result<Option<Outcome>, Refused> {
        if set != self.me.set {
            let own = &self.me.set;
            return Err(Cause::Conflict.because(format_args!("this broker is of set {own:?}")));
        }
        self.serving_master().ok_or_else(not_master)?;
        match operation {
            BackupOperation::Records(from) => self.fetch(ticket, from, false),
            BackupOperation::Pinned(range) => self.fetch_pinned(ticket, range),
            BackupOperation::Point { with_state } => {
                return Ok(Some(Outcome::BackupPoint(BackupPoint {
                    start: self.log_start,
                    end: self.state.tip,
                    state: if with_state { self.state.save() } else { Bytes::new() },
                    catalog_version: self.state.catalog_version,
                    lossy_epoch: self.view.lossy_epoch,
                })));
            }
        }
        Ok(None)
    }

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
