//! Keeping Raft's voters, and the links to them, in step with the catalog's nameservers.
//!
//! A change travels as one of Raft's configuration entries, so `raft` allows one at a time. Its
//! effect is the catalog's to decide, which may refuse it.
//!
//! A nameserver that is not a member **knocks**: it sends a message that means nothing, to be told
//! if it has been removed. One that has applied its own removal goes on voting until it is told,
//! since a member that has not heard of the removal may need that vote.

use std::time::Duration;

use raft::eraftpb::{ConfChange, ConfChangeType, Message};
use raft::{INVALID_ID, StateRole};
use tokio::time::Instant;
use tracing::{info, warn};

use super::Driver;
use super::link::knock;
use crate::Error;

const KNOCK_INTERVAL: Duration = Duration::from_millis(200);
/// How long a removed nameserver waits for a member to confirm that.
const LINGER_LIMIT: Duration = Duration::from_secs(5);

/// What the driver last saw in the catalog.
#[derive(Default)]
pub struct Membership {
    nameservers: Vec<apogeemq_protocol::wire::Nameserver>,
    removed_at: Option<Instant>,
    knocked_at: Option<Instant>,
}

impl Driver {
    /// To be called after each entry and each snapshot.
    pub(super) fn follow_members(&mut self) {
        let (nameservers, leader_is_removed, is_removed) = {
            let (catalog, raft) = (&self.registry.lock().catalog, &self.node.raft);
            let nameservers: Vec<_> = catalog.nameservers().collect();
            (nameservers, catalog.has_removed(raft.leader_id), catalog.has_removed(raft.id))
        };
        if nameservers == self.membership.nameservers {
            return;
        }
        let (old, new) = (self.voters(), nameservers.iter().map(|n| n.id).collect::<Vec<_>>());
        let added = new.iter().filter(|id| !old.contains(id));
        let removed = old.iter().filter(|id| !new.contains(id));
        let changes = (added.map(|id| (ConfChangeType::AddNode, *id)))
            .chain(removed.map(|id| (ConfChangeType::RemoveNode, *id)));
        for (change_type, node_id) in changes {
            let change = ConfChange { change_type, node_id, ..ConfChange::default() };
            self.node.apply_conf_change(&change).expect("the catalog keeps at least one member");
        }
        if old != new {
            info!("the nameservers are now {new:?}");
        }
        self.links.follow(&nameservers);
        self.membership.nameservers = nameservers;

        let raft = &mut self.node.raft;
        if is_removed && self.membership.removed_at.is_none() {
            warn!("this nameserver has been removed, and stops once the others know that");
            self.membership.removed_at = Some(Instant::now());
        }
        if is_removed && raft.state != StateRole::Follower {
            // `raft` would lead on, and panic for want of its own progress.
            raft.become_follower(raft.term, INVALID_ID);
        } else if leader_is_removed {
            self.doubt_leader();
        }
    }

    /// Rising.
    pub(super) fn voters(&self) -> Vec<u64> {
        let mut voters: Vec<_> = self.node.raft.prs().conf().voters().ids().iter().collect();
        voters.sort_unstable();
        voters
    }

    /// To be called on each tick.
    pub(super) fn knock_if_outside(&mut self) -> Result<(), Error> {
        let (id, Membership { removed_at, knocked_at, .. }) =
            (self.node.raft.id, &mut self.membership);
        if removed_at.is_some_and(|at| at.elapsed() >= LINGER_LIMIT) {
            return Err(Error::Removed { id });
        }
        if !self.node.raft.promotable()
            && knocked_at.is_none_or(|at| at.elapsed() >= KNOCK_INTERVAL)
        {
            *knocked_at = Some(Instant::now());
            let knocks: Vec<Message> = self.links.ids().map(|to| knock(id, to)).collect();
            self.send(knocks);
        }
        Ok(())
    }
}
