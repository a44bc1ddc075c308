//! A slave: agreeing with its master on where their logs part, and taking the records from there.

use apogeemq_protocol::{Epoch, Sequence};
use tokio::time::Instant;
use tracing::{info, warn};

use super::fork::epochs_of;
use super::{Follow, HEARTBEAT, MasterEvent, Progress, Shipment, SlaveMessage, Timing, View};
use crate::Flush;
use crate::core::journal::Journal;
use crate::core::outbox::Outbox;
use crate::core::{Duty, Effect, Rebuild};
use crate::state::State;

/// Far more than an honest master leaves uncommitted.
const MAX_PENDING_BYTES: usize = 512 << 20;

#[derive(Debug, Default)]
pub(in crate::core) struct Slave {
    epoch: Epoch,
    /// The master of that epoch, if it is known.
    master: Option<u32>,
    lossy_epoch: Epoch,
    /// The number of the latest connection to it, and how far that has come.
    link: Option<(u64, Phase)>,
    /// What that master has said is committed.
    committed: Sequence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// It asks to follow as soon as no cut is under way.
    Connected,
    Asked,
    /// With the last progress that it reported, and when.
    Following(Option<(Progress, Instant)>),
}

impl Slave {
    pub fn new(view: &View, master: Option<u32>) -> Self {
        Self { epoch: view.epoch, lossy_epoch: view.lossy_epoch, master, ..Self::default() }
    }

    pub fn duty(&self) -> Duty {
        self.master.map_or(Duty::None, |master| Duty::Follow { epoch: self.epoch, master })
    }

    pub fn is_following(&self) -> bool {
        matches!(self.link, Some((_, Phase::Following(_))))
    }

    /// Everything before this is committed.
    pub fn commit_limit(&self) -> Sequence {
        self.committed
    }

    pub fn on_event(
        &mut self,
        (link, epoch): (u64, Epoch),
        event: MasterEvent,
        log: (&State, &mut Journal),
        outbox: &mut Outbox,
    ) {
        let (state, journal) = log;
        let phase = self.link.filter(|&(current, _)| current == link).map(|(_, phase)| phase);
        let next = match (event, phase) {
            (MasterEvent::Lost, _) => {
                self.link.take_if(|(current, _)| *current == link);
                return;
            }
            _ if epoch != self.epoch => Err("it is the master of another epoch"),
            (MasterEvent::Connected, _) => Ok(Phase::Connected),
            (_, None) => return,
            (MasterEvent::Diverged(at), Some(Phase::Asked)) if at < journal.end() => {
                // After a loss, records may have been committed without this replica knowing.
                let is_uncommitted =
                    at >= state.tip.next && journal.tip().epoch >= self.lossy_epoch;
                if is_uncommitted && journal.cut(at) {
                    info!(%at, records = journal.end().0 - at.0, "cutting a fork that was never committed");
                    self.committed = self.committed.min(at);
                } else {
                    warn!(%at, "the master lacks records that may have been committed; setting them aside");
                    return self.rebuild(Rebuild::Rewind(at), outbox);
                }
                Ok(Phase::Connected)
            }
            (MasterEvent::Snapshot(snapshot), Some(Phase::Asked)) => {
                if snapshot.start.next <= snapshot.tip.next
                    && State::restore(&snapshot.state, snapshot.tip).is_ok()
                {
                    info!(from = %snapshot.start.next, "the master no longer has the next records; starting from its snapshot");
                    return self.rebuild(Rebuild::Replace(snapshot), outbox);
                }
                Err("it sent a snapshot that cannot be read")
            }
            (MasterEvent::Shipment(shipment), Some(Phase::Asked))
                if is_foreign(&shipment, journal) =>
            {
                warn!("the master's log has the same epochs but other records; giving this one up");
                return self.rebuild(Rebuild::Rewind(Sequence(0)), outbox);
            }
            (MasterEvent::Shipment(shipment), Some(Phase::Asked))
                if shipment.records.is_empty() && shipment.committed > journal.end() =>
            {
                // Only the first record shows that the logs really are one.
                Ok(Phase::Asked)
            }
            (MasterEvent::Shipment(shipment), Some(Phase::Asked)) => {
                self.take(shipment, journal).map(|()| Phase::Following(None))
            }
            (MasterEvent::Shipment(shipment), Some(following @ Phase::Following(_))) => {
                self.take(shipment, journal).map(|()| following)
            }
            _ => Err("it broke the protocol"),
        };
        match next {
            Ok(phase) => self.link = Some((link, phase)),
            Err(reason) => {
                self.link.take_if(|(current, _)| *current == link);
                outbox.effect(Effect::ToMaster(link, SlaveMessage::HangUp(reason)));
            }
        }
    }

    /// Says what is due to the master.
    pub fn review(
        &mut self,
        now: Instant,
        timing: Timing,
        state: &State,
        journal: &Journal,
        outbox: &mut Outbox,
    ) {
        let borrowed = (journal.committed() < state.tip.next).then_some(state.tip);
        let unfit = borrowed.is_some() || journal.stalled_for(now) >= timing.stall_limit;
        let Some((link, phase)) = &mut self.link else { return };
        let progress = Progress { written: journal.written(), synced: journal.synced(), unfit };
        // Under SYNC_FLUSH the master has no use for a write until it is synced.
        let is_news = |told: Progress| {
            if journal.flush == Flush::Sync {
                told.synced != progress.synced
            } else {
                told.written != progress.written
            }
        };
        let message = match *phase {
            Phase::Connected if !journal.is_cutting() => {
                *phase = Phase::Asked;
                SlaveMessage::Follow(Follow {
                    epoch: self.epoch,
                    tip: journal.tip(),
                    epochs: epochs_of(state, journal),
                    committed: journal.committed(),
                    borrowed,
                })
            }
            Phase::Following(last)
                if last.is_none_or(|(told, at)| is_news(told) || now >= at + HEARTBEAT) =>
            {
                *phase = Phase::Following(Some((progress, now)));
                SlaveMessage::Progress(progress)
            }
            _ => return,
        };
        outbox.effect(Effect::ToMaster(*link, message));
    }

    fn take(&mut self, shipment: Shipment, journal: &mut Journal) -> Result<(), &'static str> {
        if shipment.epoch != self.epoch || journal.pending_bytes() > MAX_PENDING_BYTES {
            return Err("it sent records of another epoch, or too many that it has not committed");
        }
        if !shipment
            .records
            .into_iter()
            .all(|record| record.epoch() <= self.epoch && journal.accept(record))
        {
            return Err("it sent a record that does not continue the log");
        }
        self.committed = self.committed.max(shipment.committed);
        Ok(())
    }

    fn rebuild(&mut self, rebuild: Rebuild, outbox: &mut Outbox) {
        *self = Self { epoch: self.epoch, ..Self::default() };
        outbox.effect(Effect::Rebuild(rebuild));
    }
}

/// Whether a master's first record has the place that was asked for, but follows another log.
fn is_foreign(shipment: &Shipment, journal: &Journal) -> bool {
    shipment
        .records
        .first()
        .is_some_and(|first| first.sequence() <= journal.end() && !first.follows(journal.tip()))
}
