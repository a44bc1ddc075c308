//! Which version of the nameservers' catalog is in effect.
//!
//! A version is in effect once its changes are committed. Many versions change nothing in this set,
//! and are not logged. A new master serves only once it has a version in effect, so a group that
//! subscribed "at the end" while it was down misses nothing that it stores.

use std::collections::VecDeque;

use apogeemq_protocol::Sequence;

use super::Readiness;

#[derive(Debug, Default)]
pub(super) struct CatalogProgress {
    /// The end of the latest record that a version has to wait for.
    logged_to: Sequence,
    /// Versions in order, each with the end of the records that it waits for.
    pending: VecDeque<(u64, Sequence)>,
    readiness: Readiness,
}

impl CatalogProgress {
    pub fn readiness(&self) -> Readiness {
        self.readiness
    }

    /// Whether `version` is newer than any seen. Each nameserver sends every version, and one that
    /// is behind must not undo what the log has: that would delete the topics created since.
    pub fn is_news(&self, version: u64, committed_version: u64) -> bool {
        let latest =
            self.pending.back().map_or(self.readiness.catalog_version, |&(latest, _)| latest);
        version > latest.max(committed_version)
    }

    /// Makes later versions wait for the records before `end`.
    pub fn wait_for(&mut self, end: Sequence) {
        self.logged_to = end;
    }

    pub fn on_version(&mut self, version: u64) {
        self.pending.push_back((version, self.logged_to));
    }

    pub fn on_committed(&mut self, committed: Sequence) {
        while let Some(&(catalog_version, needed)) = self.pending.front()
            && needed <= committed
        {
            self.readiness = Readiness { serving: true, catalog_version };
            self.pending.pop_front();
        }
    }
}
