//! Which member of an ordered group has which queue.
//!
//! The lease tables keep the order by themselves for as long as this master lasts. Ownership is
//! logged for the sake of the next one, which cannot know what is leased: it leaves a queue alone
//! until the last owner has come back, or has had the time to notice that it is cut off.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::feed::Feed;
use crate::core::ConsumerId;
use crate::state::stored::{Order, Owner};

/// How long a new master waits for the last owner.
pub(super) const GRACE: Duration = Duration::from_secs(5);
/// How long the other keys of a queue wait for its old owner to finish what it holds.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Seat {
    /// Who is to have the queue.
    pub wanted: Option<ConsumerId>,
    /// Set while the committed owner is that consumer's member.
    pub token: Option<u64>,
    /// A change of owner has been logged, and is not committed.
    pub changing: bool,
    /// Whether this master knows all that the committed owner holds.
    pub accounted_for: bool,
    draining_since: Option<Instant>,
}

impl Feed {
    /// Spreads the queues evenly over the members, moving as few as it can.
    pub(super) fn balance(&mut self, owners: &BTreeMap<u32, Owner>) {
        if self.succession.is_some() {
            return self.choose_holder(owners);
        }
        let by_name: BTreeMap<_, _> =
            self.members.iter().map(|(id, member)| (&member.name, *id)).collect();
        let mut loads: BTreeMap<_, usize> = self.members.keys().map(|id| (*id, 0)).collect();
        let Some((retries, queues)) = self.tables.split_first_mut() else { return };
        let present =
            |number| owners.get(&number).and_then(|owner| by_name.get(&owner.member)).copied();
        retries.seat.wanted = present(retries.number).or(self.turns.front().copied());

        let members = loads.len().max(1);
        let (share, mut spare) = (queues.len() / members, queues.len() % members);
        let mut admit = |load: &mut usize| {
            let fits = *load < share || *load == share && spare > 0;
            spare -= usize::from(fits && *load == share);
            *load += usize::from(fits);
            fits
        };
        for table in queues.iter_mut() {
            table.seat.wanted =
                present(table.number).filter(|id| loads.get_mut(id).is_some_and(&mut admit));
        }
        for table in queues.iter_mut().filter(|table| table.seat.wanted.is_none()) {
            let idlest = loads.iter_mut().min_by_key(|(_, load)| **load);
            table.seat.wanted = idlest.map(|(id, load)| {
                *load += 1;
                *id
            });
        }
    }

    /// Says which queues may be delivered, and returns the new owner of those that change hands now.
    pub(super) fn review_owners(
        &mut self,
        owners: &BTreeMap<u32, Owner>,
        now: Instant,
        grace_ends: Instant,
    ) -> BTreeMap<String, Vec<u32>> {
        if let Some(succession) = self.succession {
            return self.review_holder(succession, owners, (now, grace_ends)).into_iter().collect();
        }
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        for table in &mut self.tables {
            let (owner, has_leases, seat) =
                (owners.get(&table.number), table.has_leases(), &mut table.seat);
            let wanted =
                seat.wanted.and_then(|id| self.members.get(&id)).map(|member| &member.name);
            let is_settled = wanted == owner.map(|owner| &owner.member);
            seat.token =
                owner.filter(|_| is_settled && !seat.changing).map(|owner| owner.fencing_token);
            seat.accounted_for |= owner.is_none_or(|owner| {
                is_settled || self.members.values().any(|member| member.name == owner.member)
            });
            if is_settled || seat.changing || wanted.is_none() && !seat.accounted_for {
                seat.draining_since = None;
                continue;
            }
            let since = *seat.draining_since.get_or_insert(now);
            let ready_at = match (seat.accounted_for, has_leases) {
                (false, _) => grace_ends,
                (true, false) => now,
                (true, true) if self.order == Order::Key => since + DRAIN_LIMIT,
                (true, true) => continue,
            };
            if now < ready_at {
                self.wake_at = self.wake_at.into_iter().chain([ready_at]).min();
            } else {
                (seat.changing, seat.accounted_for) = (true, true);
                changes.entry(wanted.cloned().unwrap_or_default()).or_default().push(table.number);
            }
        }
        changes
    }
}
