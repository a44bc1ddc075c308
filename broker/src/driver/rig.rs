//! What the [`Controls`] do to each turn of a broker that has them.
//!
//! It all happens around the core, which stores and answers as it always does.

use std::time::Duration;

use apogeemq_protocol::Sequence;
use tokio::sync::oneshot;

use super::Command;
use crate::controls::{Controls, Provoked, SendFault};
use crate::core::{Cause, Core, Effect, Input, Now, Operation, Outcome, Output, Status, Ticket};

/// How far the core has come at the end of a turn.
#[derive(Debug)]
pub(crate) struct Probed {
    /// Whether all that is due has been logged.
    pub is_caught_up: bool,
    pub end: Sequence,
    pub committed: Sequence,
}

pub(crate) struct Rig {
    controls: Controls,
    /// The lead when the core was made, and in its last turn.
    leads: (Duration, Duration),
    probes: Vec<oneshot::Sender<Probed>>,
}

impl Rig {
    pub fn new(controls: Controls) -> Self {
        Self { leads: (controls.lead(), controls.lead()), controls, probes: Vec::new() }
    }

    /// The time of a turn. Leases count monotonic time, so the core's jumps with the wall clock.
    /// The tasks around it, which keep heartbeats and connections alive, see no jump.
    pub fn time(&mut self, now: Now, core: &mut Core) -> Now {
        let lead = self.controls.lead();
        let earlier = std::mem::replace(&mut self.leads.1, lead);
        if lead > earlier {
            core.excuse_leap(lead - earlier);
        }
        Now { instant: now.instant + (lead - self.leads.0), ..now }
    }

    /// Takes the probes out of `commands`, and the sends that are not to be stored.
    pub fn screen(
        &mut self,
        (now, core): (Now, &mut Core),
        commands: &mut Vec<Command>,
        effects: &mut Vec<Effect>,
    ) {
        let mut provoked = self.controls.provoked().lock();
        let mut refusing = provoked.as_mut().filter(|it| it.fault == SendFault::NotStored);
        let is_taken = |command: &mut Command| match command {
            Command::Probe(_) => true,
            Command::Input(Input::Operation(ticket, _, operation, _))
                if stores(operation)
                    && refusing.as_mut().is_some_and(|it| it.strikes(messages(ticket))) =>
            {
                let refused = Cause::DiskFull.because("the embedded broker was told to refuse it");
                effects.push(Effect::Output(ticket.session, Output::Answer(*ticket, Err(refused))));
                true
            }
            _ => false,
        };
        for command in commands.extract_if(.., is_taken) {
            if let Command::Probe(reply) = command {
                core.hurry(now);
                self.probes.push(reply);
            }
        }
    }

    /// Changes the answers to sends that have been stored, and answers the probes.
    pub fn end_turn(&mut self, now: Now, core: &Core, effects: &mut [Effect]) {
        if let Some(provoked) = &mut *self.controls.provoked().lock() {
            effects.iter_mut().for_each(|effect| spoil(provoked, effect));
        }
        for reply in self.probes.drain(..) {
            let (tip, committed) = core.position();
            _ = reply.send(Probed {
                is_caught_up: core.is_caught_up(now),
                end: tip.next,
                committed,
            });
        }
    }
}

fn stores(operation: &Operation) -> bool {
    matches!(operation, Operation::Append { .. })
        || matches!(operation, Operation::Transact(commit) if !commit.withdraw)
}

fn messages(ticket: &Ticket) -> u32 {
    ticket.send.map_or(1, |send| send.messages)
}

fn spoil(provoked: &mut Provoked, effect: &mut Effect) {
    let Effect::Output(_, Output::Answer(ticket, answer)) = effect else { return };
    let Ok(Outcome::Stored { status, sequence, .. }) = answer else { return };
    let messages = messages(ticket);
    let shortfall = match provoked.fault {
        SendFault::FlushDiskTimeout => Status::FlushDiskTimeout,
        SendFault::FlushSlaveTimeout => Status::FlushSlaveTimeout,
        SendFault::SlaveNotAvailable => Status::SlaveNotAvailable,
        SendFault::NotStored => return,
        SendFault::Unknown => {
            // A repeat is answered with the first copy's record.
            if provoked.doubted.contains(sequence) || provoked.strikes(messages) {
                provoked.doubted.extend(provoked.is_counted().then_some(*sequence));
                *answer = Err(Cause::OutcomeUnknown
                    .because("the embedded broker was told to keep the outcome to itself"));
            }
            return;
        }
    };
    if provoked.strikes(messages) {
        *status = shortfall;
    }
}
