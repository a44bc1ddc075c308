//! Becoming master and ceasing to be, as the nameservers' view of the set changes.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::Record;
use tracing::{info, warn};

use super::admission::Admission;
use super::catalog::{self, CatalogProgress};
use super::replication::{Master, Slave};
use super::{Cause, Core, Duty, Now, Outlook, Refused, View};
use crate::state::stored::change::Kind;
use crate::state::stored::{self, CatalogChange};
use crate::{BrokerError, Flush};

/// Longer than the nameservers take to replace a leader that has gone silent.
pub(super) const QUORUM_MEMORY: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) enum Role {
    /// Also before the nameservers have said anything.
    Slave(Slave),
    /// Master, once its log is ready.
    Elected {
        /// While it fetches a longer tail from its slaves: what their records say is committed.
        completing: Option<Sequence>,
    },
    Master(Box<Master>),
}

impl Core {
    pub fn outlook(&self) -> Outlook {
        let (seen_version, view) = (self.catalog.version, self.view.clone());
        let quiet = Outlook {
            seen_version,
            answering_version: None,
            leads: !matches!(self.role, Role::Slave(_)),
            ready: false,
            cut_off: false,
            hears_quorum: self.quorum_at.is_some(),
            me: self.me.clone(),
            view,
            duty: Duty::None,
            proposal: None,
            usage: self.usage.findings.clone(),
        };
        match &self.role {
            Role::Slave(slave) => Outlook {
                answering_version: Some(seen_version).filter(|&version| version > 0),
                ready: slave.is_following()
                    && self.view.member(self.me.id).is_some_and(|me| me.in_sync && !me.suspect),
                duty: slave.duty(),
                ..quiet
            },
            Role::Elected { completing: Some(_) } => {
                Outlook { duty: Duty::Complete { epoch: self.view.epoch }, ..quiet }
            }
            Role::Elected { completing: None } => quiet,
            Role::Master(master) => {
                let answering_version = self.logged_catalog.in_effect();
                Outlook {
                    answering_version,
                    ready: answering_version.is_some(),
                    cut_off: master.is_cut_off(),
                    proposal: master.proposal(),
                    ..quiet
                }
            }
        }
    }

    /// The master, if this broker is one and has committed the start of its epoch.
    pub(super) fn serving_master(&self) -> Option<&Master> {
        match &self.role {
            Role::Master(master) if self.logged_catalog.in_effect().is_some() => Some(master),
            _ => None,
        }
    }

    /// Each nameserver sends every version, and one that is behind must undo nothing.
    pub(super) fn follow_catalog(
        &mut self,
        now: Now,
        version: u64,
        changes: Vec<CatalogChange>,
        view: Option<View>,
    ) {
        if version <= self.catalog.version {
            return;
        }
        if let Err(error) = catalog::check_ids(&self.state, &changes) {
            self.failure = Some(error);
        }
        if self.failure.is_some() {
            return;
        }
        self.catalog.apply(version, &changes);
        if let Some(view) = view {
            self.follow_view(now, Arc::new(view));
        }
        if let Role::Master(_) = self.role {
            self.log_catalog(now, changes);
        }
    }

    fn follow_view(&mut self, now: Now, view: Arc<View>) {
        let earlier = std::mem::replace(&mut self.view, view.clone());
        self.journal.flush = view.policy.map_or(self.journal.flush, |policy| policy.flush);
        if !view.in_sync().map(|member| member.id).eq(earlier.in_sync().map(|member| member.id))
            && view.members.len() > 1
        {
            info!(in_sync = ?view.in_sync().map(|member| member.id).collect::<Vec<_>>(), "the in-sync set has changed");
        }
        announce_modes(&earlier, &view);
        if view.drain != earlier.drain {
            info!(drain = ?view.drain, "the sends that the set refuses have changed");
        }
        if view.in_sync().count() < earlier.in_sync().count() {
            // However the copy was lost, those that are left had better be on disk.
            self.journal.hurry_sync(now.instant);
        }
        if view.epoch <= earlier.epoch {
            if let Role::Master(master) = &mut self.role {
                master.on_view(view, now.instant, &mut self.outbox);
            }
            return;
        }

        let me = view.member(self.me.id).filter(|me| me.incarnation == self.me.incarnation);
        let role = match me.filter(|me| view.master == Some(me.id)) {
            // With fixed roles it is elected even though a slave may have more.
            Some(me) => Role::Elected {
                completing: (me.suspect && !view.fails_over()).then_some(Sequence(0)),
            },
            None => {
                let master = view.master.filter(|&master| master != self.me.id);
                master.inspect(|master| info!(master, epoch = %view.epoch, "following as a slave"));
                Role::Slave(Slave::new(&view, master))
            }
        };
        if let Role::Master(master) = std::mem::replace(&mut self.role, role) {
            master.step_down(&view, &mut self.outbox);
            let lost = "the broker stopped being master before the record was committed";
            self.waiters.dismiss(&Cause::OutcomeUnknown.because(lost), &mut self.outbox);
            self.moves.dismiss(&Cause::OutcomeUnknown.because(lost), &mut self.outbox);
            self.leases.start_afresh(now.instant, &not_master(), &mut self.outbox);
            self.checks.abandon(&not_master(), &mut self.outbox);
            (self.leaving, self.timers, self.commits, self.usage) = Default::default();
            (self.admission, self.logged_catalog) =
                (Admission::default(), CatalogProgress::default());
        }
        if matches!(self.role, Role::Elected { .. }) && !self.has_whole_log() {
            self.failure = Some(BrokerError::ElectedTooEarly);
        }
    }

    pub(super) fn take_tail(&mut self, epoch: Epoch, records: Vec<Record>) {
        if let Role::Elected { completing } = &mut self.role
            && epoch == self.view.epoch
        {
            completing.take_if(|_| records.is_empty());
            for record in records {
                let mark = record.commit_mark();
                if let Some(committed) = completing
                    && record.epoch() < epoch
                    && self.journal.accept(Arc::new(record))
                {
                    *committed = mark;
                }
            }
        }
    }

    /// Begins the epoch of an elected broker whose log is ready.
    pub(super) fn lead_if_ready(&mut self, now: Now) {
        let is_ready = !self.journal.is_cutting()
            && self.has_whole_log()
            && self.view.epoch > self.journal.tip().epoch;
        if is_ready && let Role::Elected { completing: None } = self.role {
            info!(epoch = %self.view.epoch, "leading as master");
            let master = Master::new(
                self.me.id,
                self.view.clone(),
                self.timing,
                &self.journal,
                self.quorum_at,
                now.instant,
            );
            self.role = Role::Master(Box::new(master));
            self.locks = super::locks::Locks::new(now.instant);
            self.leases.start_afresh(now.instant, &not_master(), &mut self.outbox);
            let identity =
                stored::Identity { cluster_id: self.me.cluster_id, set: self.me.set.clone() };
            self.log(now, Kind::BeginEpoch(identity), None);
            self.logged_catalog.wait_for(self.journal.end());
            self.log_catalog(now, self.catalog.whole());
        }
    }

    /// Whether the log has reached the state, which it has not while a snapshot is being filled in.
    pub(super) fn has_whole_log(&self) -> bool {
        self.journal.committed() >= self.state.tip.next
    }

    fn log_catalog(&mut self, now: Now, changes: Vec<CatalogChange>) {
        // Nameservers that were put back to an older state must not delete the topics created since.
        if self.catalog.version > self.state.catalog_version {
            for change in changes {
                self.log(now, Kind::Catalog(change), None);
                self.logged_catalog.wait_for(self.journal.end());
            }
            self.logged_catalog.on_version(self.catalog.version);
        }
    }
}

pub(super) fn not_master() -> Refused {
    Cause::NotMaster.because("this broker is not its set's master")
}

/// Says what a set of several promises, which need not be what this broker was started with.
fn announce_modes(earlier: &View, view: &View) {
    let modes = |view: &View| {
        view.policy
            .filter(|_| view.members.len() > 1)
            .map(|policy| (policy.flush == Flush::Sync, policy.wait_for_slaves, policy.min_in_sync))
    };
    let Some(now @ (sync_flush, sync_master, min_in_sync)) = modes(view) else { return };
    match modes(earlier) {
        None => info!(sync_flush, sync_master, min_in_sync, "the set's modes"),
        Some(before) if before != now => {
            warn!(sync_flush, sync_master, min_in_sync, "broker 0 has changed the set's modes")
        }
        Some(_) => {}
    }
}
