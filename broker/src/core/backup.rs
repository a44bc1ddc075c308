//! What a backup reads of a set.
//!
//! A master keeps nothing for a backup. Committed records are the same on every master, so the
//! reader goes on with the next one, and it notices by itself when retention has overtaken it.

use std::ops::Range;

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::Tip;
use bytes::Bytes;

use super::roles::not_master;
use super::{Cause, Core, Outcome, Refused, Ticket};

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
}
