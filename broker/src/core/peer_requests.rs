//! Answering the set's other replicas. A backup fetches its records in the same way.

use std::ops::Range;

use apogeemq_protocol::Sequence;

use super::roles::{Role, not_master};
use super::{Cause, Core, Effect, Now, Outcome, Peer, PeerOperation, Refused, Shipment, Ticket};

impl Core {
    /// Returns `None` if the answer comes later.
    pub(super) fn serve_peer(
        &mut self,
        now: Now,
        ticket: Ticket,
        operation: PeerOperation,
    ) -> Result<Option<Outcome>, Refused> {
        if let PeerOperation::Follow(peer, _)
        | PeerOperation::Fetch { peer, .. }
        | PeerOperation::FetchPinned { peer, .. } = &operation
        {
            self.check_peer(peer)?;
        }
        match (operation, &mut self.role) {
            (PeerOperation::Fetch { from, uncommitted, .. }, _) => {
                self.fetch(ticket, from, uncommitted);
                Ok(None)
            }
            (PeerOperation::FetchPinned { range, .. }, _) => {
                // What is kept until it is taken is pinned only once this replica has seen it expire.
                self.fetch_pinned(ticket, range.start..range.end.min(self.state.expired_before));
                Ok(None)
            }
            (PeerOperation::Follow(peer, follow), Role::Master(master)) => {
                let log = (&self.state, &self.journal, self.log_start);
                master
                    .on_follow(now.instant, ticket.session, (peer, follow), log, &mut self.outbox)
                    .map(Some)
            }
            (PeerOperation::Progress(progress), Role::Master(master)) => {
                master.on_progress(now.instant, ticket.session, progress, &self.journal);
                Ok(Some(Outcome::Done))
            }
            _ => Err(not_master()),
        }
    }

    /// Answers with a shipment of the records from `from` on.
    pub(super) fn fetch(&mut self, ticket: Ticket, from: Sequence, uncommitted: bool) {
        let (epoch, committed) = (self.view.epoch, self.journal.committed());
        let range = from..if uncommitted { self.journal.written() } else { committed };
        let empty = Shipment { epoch, committed, records: Vec::new() };
        self.outbox.effect(Effect::Fetch { ticket, range, empty });
    }

    /// Answers with the first of the pinned messages in `range`.
    pub(super) fn fetch_pinned(&mut self, ticket: Ticket, range: Range<Sequence>) {
        // The pins say nothing of later messages.
        let range = range.start..range.end.min(self.state.tip.next);
        self.outbox.effect(Effect::FetchPinned { ticket, range, pins: self.state.pins.clone() });
    }

    fn check_peer(&self, peer: &Peer) -> Result<(), Refused> {
        let Peer { cluster_id, set, .. } = &*self.me;
        match (peer.cluster_id == *cluster_id, peer.set == *set) {
            _ if *cluster_id == 0 => {
                Err(Cause::Unavailable.because("this broker has not joined a cluster yet"))
            }
            (true, true) => Ok(()),
            _ => Err(Cause::Conflict.because(format_args!(
                "this broker is of set {set:?} in cluster {cluster_id:016x}, and its peer is not"
            ))),
        }
    }
}
