//! A master giving way: on request, because it is stopping, or because its disk has stalled.
//!
//! It stops taking sends, lets its successor get every record, and then asks the nameservers for
//! the change. So nothing that it has answered is lost, in either replication mode.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::{Master, View, ViewChange};
use crate::core::journal::Journal;
use crate::core::outbox::Outbox;
use crate::core::{Cause, Outcome, Refused, Ticket};

/// After this it takes sends again, unless it is stopping.
const TIME_LIMIT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(super) struct HandOver {
    /// Who asked, until they are answered. Nobody did if the disk has stalled.
    ticket: Option<Ticket>,
    reason: Reason,
    deadline: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reason {
    /// With the successor, if one was named.
    Requested(Option<u32>),
    /// It never takes a send again, whether or not a successor is found.
    Stopping,
    Stalled,
}

impl Master {
    pub fn is_handing_over(&self) -> bool {
        self.hand_over.is_some()
    }

    pub fn begin_hand_over(
        &mut self,
        now: Instant,
        ticket: Ticket,
        wanted: Option<u32>,
        leaving: bool,
        outbox: &mut Outbox,
    ) -> Result<(), Refused> {
        if leaving {
            self.answer(Err(Cause::Unavailable.because("the master is stopping")), outbox);
        } else if self.is_handing_over() {
            return Err(Cause::Conflict.because("the master is handing over already"));
        } else {
            self.candidates(now, wanted)?;
        }
        let reason = if leaving { Reason::Stopping } else { Reason::Requested(wanted) };
        self.hand_over =
            Some(HandOver { ticket: Some(ticket), reason, deadline: now + TIME_LIMIT });
        Ok(())
    }

    pub(super) fn review_hand_over(
        &mut self,
        now: Instant,
        journal: &Journal,
        outbox: &mut Outbox,
    ) {
        let is_stalled = journal.stalled_for(now) >= self.timing.stall_limit;
        if is_stalled
            && !self.is_handing_over()
            && self.view.fails_over()
            && self.candidates(now, None).is_ok()
        {
            warn!("the disk has been stalled for {:?}", self.timing.stall_limit);
            self.hand_over = Some(HandOver {
                ticket: None,
                reason: Reason::Stalled,
                deadline: now + TIME_LIMIT,
            });
        }
        let Some(HandOver { reason, deadline, .. }) = self.hand_over else { return };
        let has_resigned = self
            .proposal
            .as_deref()
            .is_some_and(|proposal| matches!(proposal.change, ViewChange::Resign { .. }));
        let is_drained = is_stalled || journal.committed() == journal.end();
        // Chosen anew each time, since the first choice may be the very slave that is failing.
        let candidates = match reason {
            Reason::Requested(wanted) => self.candidates(now, wanted),
            Reason::Stopping if !self.view.fails_over() => {
                Err(Cause::Conflict.because("the roles are fixed"))
            }
            Reason::Stopping | Reason::Stalled => self.candidates(now, None),
        };
        let refusal = match candidates {
            _ if now >= deadline && has_resigned => {
                // It may yet be committed. A proposal that changes nothing settles that either way.
                let members = self.view.in_sync().map(|member| member.id).collect();
                self.propose(ViewChange::InSync { members, vouched: Vec::new() });
                self.may_have_resigned = true;
                Cause::OutcomeUnknown
                    .because(format_args!("the nameservers did not answer within {TIME_LIMIT:?}"))
            }
            _ if now >= deadline => Cause::Unavailable
                .because(format_args!("the slaves did not catch up within {TIME_LIMIT:?}")),
            _ if has_resigned => return,
            Err(_) if reason == Reason::Stopping && !is_drained => return,
            Err(refusal) => refusal,
            Ok(candidates) => {
                let has_all = |id: &u32| self.slaves[id].confirmed(journal.flush) >= journal.end();
                if let Some(successor) = candidates
                    .into_iter()
                    .find(has_all)
                    .filter(|_| is_drained && self.proposal.is_none())
                {
                    info!(successor, "handing over");
                    self.propose(ViewChange::Resign {
                        successor,
                        leaving: !matches!(reason, Reason::Requested(_)),
                    });
                }
                return;
            }
        };
        self.answer(Err(refusal), outbox);
        self.hand_over.take_if(|_| reason != Reason::Stopping);
    }

    pub(super) fn finish_hand_over(&mut self, view: &View, outbox: &mut Outbox) {
        let wanted = match self.hand_over {
            Some(HandOver { reason: Reason::Requested(wanted), .. }) => wanted,
            _ => None,
        };
        let is_done =
            view.master != Some(self.id) && wanted.is_none_or(|wanted| view.master == Some(wanted));
        let overtaken =
            || Cause::Conflict.because("the nameservers elected another master meanwhile");
        self.answer(is_done.then_some(Outcome::Done).ok_or_else(overtaken), outbox);
    }

    fn answer(&mut self, outcome: Result<Outcome, Refused>, outbox: &mut Outbox) {
        if let Some(ticket) = self.hand_over.as_mut().and_then(|hand_over| hand_over.ticket.take())
        {
            outbox.answer(ticket, outcome);
        }
    }

    /// The slaves that could take over, lowest id first. There is at least one.
    fn candidates(&self, now: Instant, wanted: Option<u32>) -> Result<Vec<u32>, Refused> {
        let fit = self
            .view
            .in_sync()
            .filter(|member| member.alive && !member.suspect)
            .map(|member| member.id);
        let fit = fit.filter(|id| self.slaves.get(id).is_some_and(|slave| slave.is_sound()));
        let fit: Vec<_> = fit.filter(|&id| wanted.is_none_or(|wanted| wanted == id)).collect();
        if fit.is_empty() {
            return Err(Cause::Conflict.because(match wanted {
                Some(id) if id == self.id => format!("broker {id} is master already"),
                Some(id) => format!("broker {id} is not a live, in-sync slave of this set"),
                None => "the set has no live, in-sync slave".into(),
            }));
        }
        if !self.has_quorum(now) {
            return Err(
                Cause::Unavailable.because("the master reaches no nameserver that has a quorum")
            );
        }
        Ok(fit)
    }
}
