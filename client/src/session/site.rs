//! Which broker sets a transaction can still go to.

use crate::Error;
use crate::cluster::{Route, Share};
use crate::context::Context;

#[derive(Default)]
pub(super) struct Site {
    /// Empty while the transaction is.
    shares: Vec<Share>,
    /// What has narrowed them down last.
    reason: String,
    /// Whether that was an ack or an order key.
    is_fixed: bool,
}

impl Site {
    pub fn fixed(&self) -> Option<&str> {
        self.shares.first().filter(|_| self.is_fixed).map(|share| &*share.set)
    }

    /// Keeps the sets that the topic of `route` has queues on.
    pub fn narrow(&mut self, route: &Route) -> Result<(), Error> {
        let is_possible = |share: &&Share| self.allows(share);
        let left: Vec<_> = route.shares.iter().filter(is_possible).cloned().collect();
        let topic = &route.topic;
        if left.is_empty() {
            return Err(self.refusal(format!("the topic {topic:?} has no queues there")));
        }
        if left.len() != self.shares.len() {
            (self.shares, self.reason) = (left, format!("its send to {topic:?}"));
        }
        Ok(())
    }

    /// Keeps `share` alone, for the sake of `what`.
    pub fn fix(&mut self, share: &Share, what: impl Fn() -> String) -> Result<(), Error> {
        if !self.allows(share) {
            return Err(self.refusal(format!("{} belongs to {}", what(), share.set)));
        }
        if !self.is_fixed {
            *self = Self { shares: vec![share.clone()], reason: what(), is_fixed: true };
        }
        Ok(())
    }

    /// One of the sets that are best off, by what `current` says of each now.
    pub fn choose(&self, context: &Context, current: impl Fn(&Share) -> Share) -> Option<Share> {
        let start = (context.random() as usize).checked_rem(self.shares.len())?;
        let turns = self.shares[start..].iter().chain(&self.shares[..start]);
        turns.map(current).min_by_key(|share| {
            (share.is_draining, share.link.is_down(), !share.has_master, share.is_short_of_copies)
        })
    }

    fn allows(&self, share: &Share) -> bool {
        self.shares.is_empty() || self.shares.iter().any(|possible| possible.set == share.set)
    }

    fn refusal(&self, fault: String) -> Error {
        let sets: Vec<_> = self.shares.iter().map(|share| &*share.set).collect();
        Error::invalid(format!(
            "a transaction is confined to one broker set, and this one to {} by {}, but {fault}",
            sets.join(" or "),
            self.reason
        ))
    }
}
