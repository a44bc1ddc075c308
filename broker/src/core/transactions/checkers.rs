//! The producers that can be asked about their group's transactions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use apogeemq_node::{Need, Principal};
use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::{Epoch, TopicId};
use apogeemq_store::Found;

use crate::core::outbox::Outbox;
use crate::core::{Cause, ConsumerId, Refused, SessionId};

const MAX_CHECKERS_PER_SESSION: usize = 1024;

#[derive(Debug)]
pub(crate) struct Offer {
    pub checker: u64,
    pub group: String,
    pub topic: TopicId,
    pub credit: u32,
}

/// Asks a producer about a half message.
#[derive(Debug, PartialEq)]
pub(crate) struct Check {
    pub checker: u64,
    pub topic: String,
    pub epoch: Epoch,
    pub half: Found,
    /// From 1.
    pub number: u32,
}

#[derive(Debug, Default)]
pub(super) struct Checkers {
    all: BTreeMap<ConsumerId, Checker>,
    /// Each group's checkers, in the order of their turns.
    turns: BTreeMap<Arc<str>, VecDeque<ConsumerId>>,
}

#[derive(Debug)]
struct Checker {
    group: Arc<str>,
    topic: TopicId,
    credit: u32,
    principal: Principal,
}

impl Checkers {
    pub fn offer(
        &mut self,
        session: SessionId,
        principal: &Principal,
        Offer { checker, group, topic, credit }: Offer,
    ) -> Result<(), Refused> {
        let id = ConsumerId(session, checker);
        NameKind::Group.check(&group).map_err(|error| Cause::Invalid.because(error))?;
        if !self.all.contains_key(&id) {
            if self.of(session).count() >= MAX_CHECKERS_PER_SESSION {
                return Err(Cause::OverLimit.because(format_args!(
                    "the connection has {MAX_CHECKERS_PER_SESSION} checkers, which is the limit"
                )));
            }
            self.turns.entry(group[..].into()).or_default().push_back(id);
        }
        let checker = self.all.entry(id).or_insert_with(|| Checker {
            group: group[..].into(),
            topic,
            credit: 0,
            principal: principal.clone(),
        });
        if *checker.group != *group {
            return Err(Cause::Invalid.because("the checker with this id is of another group"));
        }
        checker.credit = checker.credit.saturating_add(credit).min(MAX_CREDIT_MESSAGES);
        Ok(())
    }

    pub fn close(&mut self, id: ConsumerId) {
        let Some(Checker { group, .. }) = self.all.remove(&id) else { return };
        let Some(turns) = self.turns.get_mut(&group) else { return };
        turns.retain(|other| *other != id);
        if turns.is_empty() {
            self.turns.remove(&group);
        }
    }

    pub fn of(&self, session: SessionId) -> impl Iterator<Item = ConsumerId> {
        self.all.range(ConsumerId(session, 0)..=ConsumerId(session, u64::MAX)).map(|(id, _)| *id)
    }

    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.all.keys().copied()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.turns.keys()
    }

    /// Whose turn it is, among those that can take a check of `topic` now.
    pub fn choose(
        &self,
        group: &str,
        (topic, name): (TopicId, &str),
        outbox: &mut Outbox,
    ) -> Option<ConsumerId> {
        let turns = self.turns.get(group)?;
        let has_own = turns.iter().any(|id| self.all[id].topic == topic);
        turns.iter().copied().find(|id| {
            let checker = &self.all[id];
            checker.credit > 0
                && (checker.topic == topic
                    || !has_own && checker.principal.may(Need::Publish(name)))
                && outbox.room(id.0, topic) > 0
        })
    }

    /// Takes one credit, and ends the checker's turn.
    pub fn spend(&mut self, id: ConsumerId) {
        let Some(checker) = self.all.get_mut(&id) else { return };
        checker.credit -= 1;
        if let Some(turns) = self.turns.get_mut(&checker.group) {
            turns.retain(|other| *other != id);
            turns.push_back(id);
        }
    }
}
