//! The one member of an exclusive group that gets a topic's messages.
//!
//! It owns every queue and the retries, by one record and so under one fencing token. It keeps them
//! for as long as it is connected, and then the member that came first takes over.
//!
//! | The holder | The next waits |
//! |---|---|
//! | has closed | not at all |
//! | was lost or dismissed | until the holder must have noticed, as it may still be at work |
//! | had an earlier master | as for the owner of an ordered queue, unless it is that same member |

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apogeemq_protocol::TopicId;
use apogeemq_protocol::retries::RETRY_QUEUE;
use tokio::time::Instant;

use super::feed::Feed;
use super::{Ending, Leases};
use crate::core::outbox::Outbox;
use crate::core::{ConsumerId, Refused};
use crate::state::stored::Owner;

/// A member begins no message if none of its requests of the last 2 s has been answered.
const LOSS_GRACE: Duration = Duration::from_secs(3);

/// What stands between an exclusive feed and its next holder.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Succession {
    /// The committed owner, if there is one, has not been seen by this master.
    #[default]
    Inherited,
    Clear,
    /// The holder has just gone without closing.
    Lost,
    Until(Instant),
}

impl Leases {
    /// For a master that another may have replaced, whose answers would keep a holder at work.
    pub fn end_exclusive(
        &mut self,
        cause: &Refused,
        outbox: &mut Outbox,
        stirred: &mut BTreeSet<TopicId>,
    ) {
        let feeds = self.feeds.values().filter(|feed| feed.succession.is_some());
        for id in Vec::from_iter(feeds.flat_map(|feed| feed.members.keys().copied())) {
            stirred.extend(self.close(id, Ending::Dismissed));
            outbox.end_consumer(id, cause.clone());
        }
    }
}

impl Feed {
    pub(super) fn note_departure(&mut self, id: ConsumerId, ending: Ending) {
        let seat = &self.tables[0].seat;
        if let Some(succession) = &mut self.succession
            && ending != Ending::Closed
            && (seat.wanted, seat.token.is_some()) == (Some(id), true)
        {
            *succession = Succession::Lost;
        }
    }

    /// With owners, `turns` stays in the order in which the members came.
    pub(super) fn choose_holder(&mut self, owners: &BTreeMap<u32, Owner>) {
        let owner = owners.get(&RETRY_QUEUE).map(|owner| &owner.member);
        let present = self.turns.iter().find(|id| Some(&self.members[id].name) == owner);
        let wanted = present.or(self.turns.front()).copied();
        self.tables.iter_mut().for_each(|table| table.seat.wanted = wanted);
    }

    /// As [`Self::review_owners`], for all queues as one.
    pub(super) fn review_holder(
        &mut self,
        succession: Succession,
        owners: &BTreeMap<u32, Owner>,
        (now, grace_ends): (Instant, Instant),
    ) -> Option<(String, Vec<u32>)> {
        let wanted = self.tables[0].seat.wanted.and_then(|id| self.members.get(&id));
        let wanted = wanted.map(|member| member.name.clone());
        let owner_of = |number| owners.get(&number).map(|owner| &owner.member);
        let is_strangers = owner_of(RETRY_QUEUE).is_some_and(|it| Some(it) != wanted.as_ref());
        let succession = match succession {
            Succession::Inherited if is_strangers && now < grace_ends => Succession::Inherited,
            Succession::Inherited | Succession::Clear => Succession::Clear,
            Succession::Lost => Succession::Until(now + LOSS_GRACE),
            until @ Succession::Until(_) => until,
        };
        self.succession = Some(succession);
        let is_changing = self.tables.iter().any(|table| table.seat.changing);
        // After a loss even the same member gets a new token, since it may be another process.
        let is_settled = matches!(succession, Succession::Clear)
            && !is_changing
            && self.tables.iter().all(|table| owner_of(table.number) == wanted.as_ref());
        let token = owners.get(&RETRY_QUEUE).map(|owner| owner.fencing_token);
        self.tables.iter_mut().for_each(|table| table.seat.token = token.filter(|_| is_settled));
        match succession {
            Succession::Inherited => self.wake_by(grace_ends),
            Succession::Until(at) if now < at => self.wake_by(at),
            _ if is_settled || is_changing => {}
            _ => {
                self.succession = Some(Succession::Clear);
                self.tables.iter_mut().for_each(|table| table.seat.changing = true);
                let numbers = self.tables.iter().map(|table| table.number);
                return Some((wanted.unwrap_or_default(), numbers.collect()));
            }
        }
        None
    }
}
