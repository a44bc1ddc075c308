//! Judges a [`History`] against `docs/durability.md`.
//!
//! It knows only what clients were told. A message counts as stored where anyone has seen it, and
//! every party has to finish all that it takes. So a history must end with its consumers caught up,
//! and on topics from which retention takes nothing that is unfinished.

mod consuming;
mod facts;
mod sending;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use self::facts::Facts;
use crate::{Event, History};

/// What a set's modes promise against the faults of a run. Each includes those before it.
///
/// What is sent once the cluster is [steady](Event::Steady) may not be lost, whatever the modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// Every in-sync replica may lose what it has not synced, though consumers have seen it.
    NothingIsMadeUp,
    /// A master may take with it what it has not shipped, which no consumer has seen.
    NothingSeenIsLost,
    /// Every `SEND_OK` message is where its receipt says.
    NothingAcknowledgedIsLost,
    /// Every send gets `SEND_OK`.
    NoSendFails,
}

/// What a history is judged by.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// What may be lost.
    pub promise: Promise,
    /// How long the SDK may hold a message that it has prefetched: the longest consume time-out.
    pub lease: Duration,
    /// How far any two brokers' clocks, or a broker's and the history's, may be apart.
    pub clock_error: Duration,
}

/// A kind of broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A message that had to be stored was seen by nobody.
    Lost,
    /// A send did not get `SEND_OK`, though none was to fail.
    Failed,
    /// A message was seen that nobody sent, or not to that topic.
    NeverSent,
    /// A message was seen that was refused, rolled back or cancelled.
    NotToBeDelivered,
    /// A message is in more places than its guarantee allows.
    Duplicated,
    /// A place had two messages.
    OffsetReused,
    /// Only part of a batch or a session took effect.
    Torn,
    /// Messages of one order key were stored or begun out of order, or a cursor left its course.
    OutOfOrder,
    /// A timer fired before its time.
    Early,
    /// A party neither finished a message nor has it as a dead letter.
    Unfinished,
    /// A party got a message that its filter or binding leaves out.
    Misrouted,
    /// A message came again after its ack was confirmed, or a floor moved back.
    AckUndone,
    /// Two members held an exclusive or ordered queue at once.
    TwoHolders,
    /// A replica lacks a message, or has another record than its peers.
    ReplicasDiffer,
    /// The cluster did not recover.
    Stalled,
    /// See [`Event::Surprise`].
    Surprise,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which kind.
    pub fault: Fault,
    /// The particulars.
    pub detail: String,
}

/// Every promise that `history` breaks.
pub fn check(history: &History, rules: Rules) -> Vec<Violation> {
    history.read(|events| {
        let facts = Facts::gather(events, rules);
        let mut found = Findings::default();
        for (_, event) in events {
            match event {
                Event::Stalled(what) => found.add(Fault::Stalled, what),
                Event::Surprise(what) => found.add(Fault::Surprise, what),
                _ => {}
            }
        }
        sending::check(&facts, &mut found);
        consuming::check(&facts, &mut found);
        check_replicas(&facts, &mut found);
        found.0
    })
}

fn check_replicas(facts: &Facts<'_>, found: &mut Findings) {
    let mut records = BTreeMap::new();
    for (_, event) in facts.events {
        match event {
            Event::Log { set, replica, checksums } => {
                let mut differs = |(at, sum): &(&u64, &u32)| {
                    *records.entry((set, **at)).or_insert(**sum) != **sum
                };
                if let Some((at, _)) = checksums.iter().find(&mut differs) {
                    found.add(Fault::ReplicasDiffer, format!("{set} {replica} at record {at}"));
                }
            }
            Event::Audited { end, offsets } => {
                for (place, label) in facts.in_queue(&end.queue) {
                    let was_passed = offsets.as_ref().is_some_and(|o| !o.contains(&place.offset));
                    if place >= end || was_passed && !facts.messages[&label].terms.expires {
                        found.add(
                            Fault::ReplicasDiffer,
                            format!("one lacks {label:?} at {place:?}"),
                        );
                    }
                }
            }
            _ => {}
        }
    }
}

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, fault: Fault, detail: impl Into<String>) {
        self.0.push(Violation { fault, detail: detail.into() });
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.fault, self.detail)
    }
}
