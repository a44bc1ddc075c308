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

/// After this it takes sends again.
const TIME_LIMIT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(super) struct HandOver {
    /// Who asked. Nobody did if the disk has stalled.
    ticket: Option<Ticket>,
    /// `None` if it is stopping and only wants its records committed.
    successor: Option<u32>,
    leaving: bool,
    deadline: Instant,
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
    ) -> Result<(), Refused> {
        if self.is_handing_over() {
            return Err(Cause::Conflict.because("the master is handing over already"));
        }
        let successor = match self.successor(now, wanted) {
            found if leaving => found.ok().filter(|_| self.view.fails_over()),
            found => Some(found?),
        };
        successor.inspect(|successor| info!(successor, "handing over"));
        self.hand_over =
            Some(HandOver { ticket: Some(ticket), successor, leaving, deadline: now + TIME_LIMIT });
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
            && let Ok(successor) = self.successor(now, None)
        {
            warn!(
                successor,
                "handing over, because the disk has been stalled or full for {:?}",
                self.timing.stall_limit
            );
            self.hand_over = Some(HandOver {
                ticket: None,
                successor: Some(successor),
                leaving: true,
                deadline: now + TIME_LIMIT,
            });
        }
        let Some(HandOver { ticket, successor, leaving, deadline }) = self.hand_over else {
            return;
        };
        let is_drained = journal.committed() == journal.end();
        let outcome = match successor {
            None if is_drained && now < deadline => {
                // It goes on refusing sends, since its slaves are about to be cut off.
                let asker = self.hand_over.as_mut().and_then(|hand_over| hand_over.ticket.take());
                return asker
                    .into_iter()
                    .for_each(|ticket| outbox.answer(ticket, Ok(Outcome::Done)));
            }
            _ if now >= deadline => {
                // If it is committed after all, the successor is still in sync, so that is safe.
                let resigned = self
                    .proposal
                    .take_if(|proposal| matches!(proposal.change, ViewChange::Resign { .. }));
                Err(match resigned {
                    Some(_) => Cause::OutcomeUnknown.because(format_args!(
                        "the nameservers did not answer within {TIME_LIMIT:?}"
                    )),
                    None => Cause::Unavailable
                        .because(format_args!("the slaves did not catch up within {TIME_LIMIT:?}")),
                })
            }
            None => return,
            Some(successor) => {
                let has_all = self
                    .slaves
                    .get(&successor)
                    .is_some_and(|slave| slave.confirmed(journal.flush) >= journal.end());
                if has_all
                    && (is_drained || is_stalled)
                    && self.proposal.is_none()
                    && self.successor(now, Some(successor)).is_ok()
                {
                    self.propose(ViewChange::Resign { successor, leaving });
                }
                return;
            }
        };
        self.hand_over = None;
        ticket.inspect(|&ticket| outbox.answer(ticket, outcome));
    }

    pub(super) fn finish_hand_over(&mut self, view: &View, outbox: &mut Outbox) {
        if let Some(HandOver { ticket: Some(ticket), successor, .. }) = self.hand_over.take() {
            let overtaken =
                || Cause::Conflict.because("the nameservers elected another master meanwhile");
            outbox.answer(
                ticket,
                (successor.is_none() || view.master == successor)
                    .then_some(Outcome::Done)
                    .ok_or_else(overtaken),
            );
        }
    }

    /// The slave to hand over to: the wanted one, or the one with the lowest id.
    fn successor(&self, now: Instant, wanted: Option<u32>) -> Result<u32, Refused> {
        let fit = self
            .view
            .in_sync()
            .filter(|member| member.alive && !member.suspect)
            .map(|member| member.id);
        let mut fit = fit.filter(|id| self.slaves.get(id).is_some_and(|slave| slave.is_sound()));
        let successor =
            fit.find(|&id| wanted.is_none_or(|wanted| wanted == id)).ok_or_else(|| {
                Cause::Conflict.because(match wanted {
                    Some(id) if id == self.id => format!("broker {id} is master already"),
                    Some(id) => format!("broker {id} is not a live, in-sync slave of this set"),
                    None => "the set has no live, in-sync slave".into(),
                })
            })?;
        self.has_quorum(now).then_some(successor).ok_or_else(|| {
            Cause::Unavailable.because("the master reaches no nameserver that has a quorum")
        })
    }
}
