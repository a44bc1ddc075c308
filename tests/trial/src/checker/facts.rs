//! What a history adds up to, message by message.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Promise, Rules};
use crate::{Event, Kind, Label, Outcome, Place, Queue, Terms};

pub(super) struct Facts<'a> {
    pub events: &'a [(Duration, Event)],
    pub rules: Rules,
    pub messages: BTreeMap<Label, Message<'a>>,
    /// Where messages were seen that were never sent there.
    pub strangers: BTreeSet<(&'a Place, Label)>,
    /// The places of messages that have to [stay](Message::stays) there.
    pub stored: BTreeSet<(&'a Place, Label)>,
    pub steady_at: Option<Duration>,
    /// How many the cluster has, as far as the history shows.
    pub sets: usize,
}

pub(super) struct Message<'a> {
    pub terms: &'a Terms,
    pub sent_at: Duration,
    promise: Promise,
    pub outcome: Option<&'a Outcome>,
    pub commits: Option<bool>,
    pub is_half_lost: bool,
    pub cancellation: Cancellation,
    pub first_seen_at: Option<Duration>,
    pub is_seen_once_steady: bool,
    /// Where it was seen, and where a receipt that binds says that it is.
    pub places: BTreeSet<&'a Place>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cancellation {
    NoneOrTooLate,
    Unanswered,
    Done,
}

impl<'a> Facts<'a> {
    pub fn gather(events: &'a [(Duration, Event)], rules: Rules) -> Self {
        let (messages, strangers, stored, steady_at) = Default::default();
        let mut facts = Self { events, rules, messages, strangers, stored, steady_at, sets: 0 };
        events.iter().for_each(|(at, event)| facts.learn(*at, event));
        for (label, message) in &mut facts.messages {
            if let Some(Outcome::Ok(Some(place))) = message.outcome
                && message.receipt_binds()
            {
                message.places.insert(place);
            }
            if message.stays() {
                facts.stored.extend(message.places.iter().map(|&place| (place, *label)));
            }
        }
        let places = facts.messages.values().flat_map(|message| &message.places);
        let audited = events.iter().filter_map(|(_, event)| match event {
            Event::Audited { end, .. } => Some(end),
            _ => None,
        });
        facts.sets =
            BTreeSet::from_iter(places.copied().chain(audited).map(|it| &it.queue.set)).len();
        facts
    }

    /// What is stored in a queue, by offset.
    pub fn in_queue(&self, queue: &Queue) -> Vec<(&'a Place, Label)> {
        self.stored.iter().filter(|(place, _)| place.queue == *queue).copied().collect()
    }

    fn learn(&mut self, at: Duration, event: &'a Event) {
        match event {
            Event::Steady => self.steady_at = Some(at),
            Event::Sending(label, terms) => {
                let strictest = self.steady_at.map(|_| Promise::NothingAcknowledgedIsLost);
                let promise = strictest.unwrap_or(self.rules.promise);
                self.messages.insert(*label, Message::new(terms, at, promise));
            }
            Event::Sent(label, outcome) => self.sent(label).outcome = Some(outcome),
            Event::Decided { label, commits } => self.sent(label).commits = Some(*commits),
            Event::HalfLost(label) => self.sent(label).is_half_lost = true,
            Event::Cancelling(label) => self.sent(label).cancellation = Cancellation::Unanswered,
            Event::Cancelled(label, true) => self.sent(label).cancellation = Cancellation::Done,
            Event::Cancelled(label, false) => {
                self.sent(label).cancellation = Cancellation::NoneOrTooLate;
            }
            Event::Seen(place, label)
            | Event::Delivered { place, label, .. }
            | Event::Dead(_, place, label) => {
                match self.messages.get_mut(label).filter(|m| *m.terms.topic == *place.queue.topic)
                {
                    Some(message) => {
                        message.first_seen_at.get_or_insert(at);
                        message.is_seen_once_steady |= self.steady_at.is_some();
                        message.places.insert(place);
                    }
                    None => _ = self.strangers.insert((place, *label)),
                }
            }
            _ => {}
        }
    }

    fn sent(&mut self, label: &Label) -> &mut Message<'a> {
        self.messages.get_mut(label).expect("a workload records a send before all else about it")
    }
}

impl<'a> Message<'a> {
    fn new(terms: &'a Terms, sent_at: Duration, promise: Promise) -> Self {
        let (outcome, commits, is_half_lost, first_seen_at, places) = Default::default();
        let cancellation = Cancellation::NoneOrTooLate;
        Self {
            terms,
            sent_at,
            promise,
            outcome,
            commits,
            is_half_lost,
            cancellation,
            first_seen_at,
            is_seen_once_steady: false,
            places,
        }
    }

    /// Whether what was committed of it and about it is there for good.
    pub fn stays(&self) -> bool {
        self.promise >= Promise::NothingSeenIsLost
    }

    /// Whether its sender was told something that rules out its loss.
    pub fn receipt_binds(&self) -> bool {
        match (self.outcome, &self.terms.kind) {
            (Some(Outcome::Ok(_)), Kind::NonPersistent) => false,
            (Some(Outcome::Ok(_)), Kind::Session(..)) | (Some(Outcome::ShortOfCopies), _) => {
                self.stays()
            }
            (Some(Outcome::Ok(_)), _) => self.promise >= Promise::NothingAcknowledgedIsLost,
            _ => false,
        }
    }
}
