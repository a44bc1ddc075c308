//! A master's view of its slaves: whom it waits for, and whom it wants in sync.
//!
//! ```text
//!            keeps up              holds every              the nameservers
//!  behind ─────────────▶ joining ─ committed record ─▶ proposed ─── agree ───▶ in sync
//!     ▲                  └────────────────── waited for ──────────────────────────┘ │
//!     └──── the master syncs its own log, proposes, and the nameservers agree ◀── fails
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::{Record, Tip};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::fork::{epochs_of, fork, reaches};
use super::hand_over::HandOver;
use super::stream::Stream;
use super::{Follow, Member, Peer, Progress, Proposal, Snapshot, View, ViewChange};
use crate::core::journal::Journal;
use crate::core::outbox::Outbox;
use crate::core::{Cause, Effect, Outcome, Output, Rebuild, Refused, SessionId, SlaveLag};
use crate::state::State;
use crate::{Config, Flush};

/// How long a slave whose connection has closed has to come back.
const RECONNECT_LIMIT: Duration = Duration::from_millis(100);
/// A slave keeps up if it confirms within this time what the master had.
const KEEPING_UP: Duration = Duration::from_millis(500);
/// How long a nameserver's word that it has a quorum is good for.
const QUORUM_LIFETIME: Duration = Duration::from_millis(1200);
/// After a gap this long between two reviews, it is the master that was away.
const OWN_PAUSE: Duration = Duration::from_millis(500);
const DAMAGE_RETRY: Duration = Duration::from_secs(10);
/// How much longer than a send the master waits, so that the send's own status comes first.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(in crate::core) struct Timing {
    /// How far an in-sync slave may lag, and then how long its removal may take.
    lag_limit: Duration,
    /// How far it may lag if removing it would earn no send a SEND_OK.
    patient_lag_limit: Duration,
    /// How long the disk may take before a slave had better be master.
    pub(super) stall_limit: Duration,
}

impl Timing {
    pub fn new(config: &Config) -> Self {
        let lag_limit = config.failover_timeout / 2;
        Self {
            lag_limit,
            patient_lag_limit: lag_limit.max(config.replication_timeout + MARGIN),
            stall_limit: config.flush_timeout + MARGIN,
        }
    }
}

#[derive(Debug)]
pub(in crate::core) struct Master {
    pub(super) id: u32,
    epoch: Epoch,
    /// Records from before it are committed only together with the record that is here.
    epoch_start: Sequence,
    pub(super) timing: Timing,
    pub(super) view: Arc<View>,
    pub(super) slaves: BTreeMap<u32, Replica>,
    pub(super) proposal: Option<Arc<Proposal>>,
    /// Since when a removal has been wanted, and how far the log must be synced before it is proposed.
    removal: Option<(Instant, Sequence)>,
    pub(super) hand_over: Option<HandOver>,
    /// A resignation that was given up on may be committed for as long as the revision stays.
    pub(super) may_have_resigned: bool,
    quorum_at: Option<Instant>,
    reviewed_at: Instant,
}

#[derive(Debug)]
pub(super) struct Replica {
    incarnation: u64,
    stream: Option<Stream>,
    progress: Progress,
    /// Where the master's log ended at some time, until the slave has confirmed that much. Its age
    /// measures lag and silence alike.
    mark: (Sequence, Instant),
    disconnected_at: Option<Instant>,
    /// Why its next records could not be read, and until when not to try again.
    unreadable: Option<(Refused, Instant)>,
    /// Waited for although it is not in sync, so that the commit point stops running away from it.
    joining: bool,
}

impl Replica {
    pub fn confirmed(&self, flush: Flush) -> Sequence {
        if flush == Flush::Sync { self.progress.synced } else { self.progress.written }
    }

    pub fn is_sound(&self) -> bool {
        self.stream.is_some() && !self.progress.unfit
    }

    /// Why it should not be waited for any longer.
    fn fault(&self, member: &Member, now: Instant, lag_limit: Duration) -> Option<&'static str> {
        let has_left = self.disconnected_at.is_some_and(|at| now >= at + RECONNECT_LIMIT);
        if self.progress.unfit {
            Some("its log is damaged or its disk has stalled")
        } else if self.stream.is_none() && (has_left || !member.alive) {
            Some("it is not connected")
        } else {
            (now >= self.mark.1 + lag_limit).then_some("it does not keep up")
        }
    }
}

impl Master {
    /// The next record of `journal` will be the first of the view's epoch.
    pub fn new(
        id: u32,
        view: Arc<View>,
        timing: Timing,
        journal: &Journal,
        quorum_at: Option<Instant>,
        now: Instant,
    ) -> Self {
        let (slaves, proposal, removal, hand_over) = Default::default();
        let (epoch, epoch_start) = (view.epoch, journal.end());
        let mut master = Self {
            id,
            epoch,
            epoch_start,
            timing,
            view: view.clone(),
            slaves,
            proposal,
            removal,
            hand_over,
            may_have_resigned: false,
            quorum_at,
            reviewed_at: now,
        };
        master.on_view(view, now, &mut Outbox::default());
        master
    }

    pub fn proposal(&self) -> Option<Arc<Proposal>> {
        self.proposal.clone()
    }

    /// Takes a later view of the same epoch.
    pub fn on_view(&mut self, view: Arc<View>, now: Instant, outbox: &mut Outbox) {
        self.proposal.take_if(|proposal| proposal.revision < view.revision);
        self.may_have_resigned &= view.revision <= self.view.revision;
        let mut earlier = std::mem::take(&mut self.slaves);
        for member in view.members.iter().filter(|member| member.id != self.id) {
            // What an earlier run of a slave confirmed says nothing about this one.
            let is_same = earlier
                .get(&member.id)
                .is_some_and(|slave| slave.incarnation == member.incarnation);
            let mut slave =
                is_same.then(|| earlier.remove(&member.id)).flatten().unwrap_or(Replica {
                    incarnation: member.incarnation,
                    stream: None,
                    progress: Progress::default(),
                    mark: (self.epoch_start, now),
                    disconnected_at: None,
                    unreadable: None,
                    joining: false,
                });
            slave.joining &= !member.in_sync;
            self.slaves.insert(member.id, slave);
        }
        let replaced = Cause::NotMaster.because("the slave has been replaced or removed");
        earlier
            .into_values()
            .filter_map(|slave| slave.stream)
            .for_each(|stream| outbox.push(stream.session, Output::Unfollowed(replaced.clone())));
        self.view = view;
    }

    pub fn on_quorum(&mut self, now: Instant) {
        self.quorum_at = Some(now);
    }

    /// Ends its streams and any hand-over, now that `view` has a later epoch.
    pub fn step_down(mut self, view: &View, outbox: &mut Outbox) {
        self.finish_hand_over(view, outbox);
        for stream in self.slaves.into_values().filter_map(|slave| slave.stream) {
            outbox.push(
                stream.session,
                Output::Unfollowed(Cause::NotMaster.because("the epoch has ended")),
            );
        }
    }

    /// `log_start` is what the oldest record follows that can be shipped.
    pub fn on_follow(
        &mut self,
        now: Instant,
        session: SessionId,
        (peer, follow): (Peer, Follow),
        log: (&State, &Journal, Tip),
        outbox: &mut Outbox,
    ) -> Result<Outcome, Refused> {
        let ((state, journal, log_start), epoch) = (log, self.epoch);
        let slave = self
            .slaves
            .get_mut(&peer.id)
            .filter(|slave| slave.incarnation == peer.incarnation && follow.epoch == epoch);
        let slave = slave.ok_or_else(|| {
            Cause::NotMaster.because(format_args!(
                "this master of epoch {epoch} does not know that slave in epoch {}",
                follow.epoch
            ))
        })?;
        if let Some((fault, _)) = slave.unreadable.as_ref().filter(|(_, until)| now < *until) {
            return Err(fault.clone());
        }
        (slave.stream, slave.progress, slave.disconnected_at) = (None, Progress::default(), None);

        let own = (&epochs_of(state, journal)[..], journal.end());
        let agreed = fork((&follow.epochs, follow.tip.next), own);
        // Where the oldest epochs are forgotten, to share none with the slave proves nothing.
        let is_forgotten =
            own.0.first().is_some_and(|&(oldest, start)| start.0 > 0 && follow.tip.epoch < oldest);
        if agreed < follow.committed
            && !is_forgotten
            && follow.tip.epoch >= self.view.lossy_epoch
            && follow.tip.next > log_start.next
        {
            error!(slave = peer.id, from = %agreed, "this log lacks committed records that a slave has, as if it were an older copy; giving up mastership");
            outbox.effect(Effect::Rebuild(Rebuild::Distrust));
            return Err(Cause::NotMaster.because("the master lacks committed records"));
        }
        Ok(
            if follow.tip.next < log_start.next
                || follow.borrowed.is_some_and(|tip| !reaches(own, tip))
            {
                Outcome::Snapshot(Snapshot {
                    start: log_start,
                    tip: state.tip,
                    state: state.save(),
                })
            } else if agreed < follow.tip.next {
                Outcome::Diverged(agreed)
            } else {
                info!(slave = peer.id, from = %agreed, behind = journal.end().0 - agreed.0, "a slave follows");
                slave.stream = Some(Stream::new(session, epoch, agreed));
                // An in-sync slave cannot buy time by connecting again.
                if !self.view.member(peer.id).is_some_and(|member| member.in_sync) {
                    slave.mark = (journal.end(), now);
                }
                Outcome::Done
            },
        )
    }

    pub fn on_progress(
        &mut self,
        now: Instant,
        session: SessionId,
        progress: Progress,
        journal: &Journal,
    ) {
        let has_quorum = self.has_quorum(now);
        let Some((id, slave)) = streaming_to(&mut self.slaves, session) else { return };
        let Some(stream) = &mut slave.stream else { return };
        let written = progress.written.min(stream.sent());
        stream.on_written(written);
        slave.progress = Progress { written, synced: progress.synced.min(written), ..progress };
        if slave.confirmed(journal.flush) >= slave.mark.0 {
            // Without a quorum an addition would stay undecided, and the slave be waited for
            // whatever became of it.
            let is_outside =
                self.view.member(id).is_some_and(|member| member.alive && !member.in_sync);
            slave.joining |=
                is_outside && has_quorum && !progress.unfit && now < slave.mark.1 + KEEPING_UP;
            slave.mark = (journal.end(), now);
        }
    }

    pub fn on_read(
        &mut self,
        now: Instant,
        (session, from): (SessionId, Sequence),
        records: Result<Vec<Record>, Refused>,
        journal: &Journal,
        outbox: &mut Outbox,
    ) {
        let Some((id, slave)) = streaming_to(&mut self.slaves, session) else { return };
        let Some(stream) = slave.stream.as_mut().filter(|stream| stream.awaits(from)) else {
            return;
        };
        match records {
            Ok(records) if !records.is_empty() => stream.on_read(now, records, journal, outbox),
            failed => {
                let expired = || {
                    Cause::Unavailable
                        .because(format_args!("the master no longer has record {from}"))
                };
                let fault = failed.err().unwrap_or_else(expired);
                if fault.cause == Cause::Damaged {
                    error!(slave = id, "a slave cannot catch up: {}", fault.reason);
                    slave.unreadable = Some((fault.clone(), now + DAMAGE_RETRY));
                }
                outbox.push(session, Output::Unfollowed(fault));
                self.on_session_end(now, session);
            }
        }
    }

    pub fn on_session_end(&mut self, now: Instant, session: SessionId) {
        if let Some((_, slave)) = streaming_to(&mut self.slaves, session) {
            (slave.stream, slave.disconnected_at) = (None, Some(now));
        }
    }

    /// Whether a send is answered only once its slaves have it.
    pub fn waits_for_slaves(&self) -> bool {
        self.view.waits_for_slaves() || self.may_have_resigned
    }

    /// Everything before this is committed.
    pub fn commit_limit(&self, journal: &Journal) -> Sequence {
        let awaited =
            self.slaves.iter().filter(|&(&id, slave)| slave.joining || self.may_be_in_sync(id));
        let limit = awaited
            .map(|(_, slave)| slave.confirmed(journal.flush))
            .fold(journal.durable(), Ord::min);
        if limit > self.epoch_start { limit } else { Sequence(0) }
    }

    /// Refuses sends that would be stored on this broker alone while another may already be master.
    pub fn check_connected(&self, now: Instant) -> Result<(), Refused> {
        match self.removal {
            Some((since, _)) if now >= since + self.timing.lag_limit => Err(Cause::Unavailable.because(
                "the master can neither reach an in-sync slave nor have the nameservers remove it",
            )),
            _ => Ok(()),
        }
    }

    /// Whether [`Self::check_connected`] failed as of the last review.
    pub fn is_cut_off(&self) -> bool {
        self.removal.is_some_and(|(since, _)| self.reviewed_at >= since + self.timing.lag_limit)
    }

    pub fn lags(&self, now: Instant, journal: &Journal) -> Vec<SlaveLag> {
        let lags = self.slaves.iter().map(|(&id, slave)| {
            let records = journal.end().0.saturating_sub(slave.confirmed(journal.flush).0);
            let in_sync = self.view.member(id).is_some_and(|member| member.in_sync);
            let time = if records > 0 { now - slave.mark.1 } else { Duration::ZERO };
            SlaveLag { id, connected: slave.stream.is_some(), in_sync, records, time }
        });
        lags.collect()
    }

    /// Decides what to propose, and ships what there is.
    pub fn review(&mut self, now: Instant, journal: &mut Journal, outbox: &mut Outbox) {
        let away = now - std::mem::replace(&mut self.reviewed_at, now);
        if away > OWN_PAUSE {
            self.slaves
                .values_mut()
                .for_each(|slave| slave.mark.1 = (slave.mark.1 + away).min(now));
        }
        self.review_hand_over(now, journal, outbox);
        self.review_in_sync(now, journal);
        self.slaves
            .values_mut()
            .filter_map(|slave| slave.stream.as_mut())
            .for_each(|stream| stream.ship(now, journal, outbox));
    }

    pub(super) fn has_quorum(&self, now: Instant) -> bool {
        self.quorum_at.is_some_and(|at| now < at + QUORUM_LIFETIME)
    }

    fn review_in_sync(&mut self, now: Instant, journal: &mut Journal) {
        let (mut removed, mut vouched, mut copies) =
            (Vec::new(), Vec::new(), self.view.in_sync().count());
        let has_begun = journal.committed() > self.epoch_start;
        for member in &self.view.members {
            let is_awaited = self.may_be_in_sync(member.id);
            let Some(slave) = self.slaves.get_mut(&member.id) else {
                vouched.extend((member.suspect && has_begun).then_some(member.id));
                continue;
            };
            let is_needed =
                member.in_sync && slave.stream.is_some() && self.view.is_short_with(copies - 1);
            let lag_limit =
                if is_needed { self.timing.patient_lag_limit } else { self.timing.lag_limit };
            if let Some(fault) = slave.fault(member, now, lag_limit) {
                slave.joining = false;
                removed.extend(is_awaited.then_some((member.id, fault)));
                copies -= usize::from(member.in_sync);
            } else if (slave.joining || member.in_sync && member.suspect)
                && has_begun
                && slave.confirmed(journal.flush) >= journal.committed()
            {
                vouched.push(member.id);
            }
        }

        // Committed records are about to lose a copy, so the master's own must be on its disk.
        self.removal = (!removed.is_empty()).then(|| self.removal.unwrap_or((now, journal.end())));
        if self.removal.is_some_and(|(_, end)| journal.synced() < end) {
            return journal.hurry_sync(now);
        }
        if self.proposal.is_none() && !(removed.is_empty() && vouched.is_empty()) {
            removed.iter().for_each(|(slave, fault)| {
                warn!(slave, "removing a slave from the in-sync set: {fault}")
            });
            let stays = |member: &&Member| {
                (member.in_sync || vouched.contains(&member.id))
                    && removed.iter().all(|(id, _)| *id != member.id)
            };
            let members = self.view.members.iter().filter(stays).map(|member| member.id).collect();
            self.propose(ViewChange::InSync { members, vouched });
        }
    }

    pub(super) fn propose(&mut self, change: ViewChange) {
        self.proposal = Some(Arc::new(Proposal { revision: self.view.revision, change }));
    }

    fn may_be_in_sync(&self, id: u32) -> bool {
        let proposed = self.proposal.as_deref().map(|proposal| &proposal.change);
        self.view.member(id).is_some_and(|member| member.in_sync)
            || matches!(proposed, Some(ViewChange::InSync { members, .. }) if members.contains(&id))
    }
}

fn streaming_to(
    slaves: &mut BTreeMap<u32, Replica>,
    session: SessionId,
) -> Option<(u32, &mut Replica)> {
    let mut slaves = slaves.iter_mut().map(|(id, slave)| (*id, slave));
    slaves.find(|(_, slave)| slave.stream.as_ref().is_some_and(|stream| stream.session == session))
}
