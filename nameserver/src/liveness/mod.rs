//! Which brokers are alive. It takes events and the time, and returns verdicts.
//!
//! Every nameserver listens all the time, so a new leader can judge at once. Only the leader
//! judges, and a verdict counts once it is committed. The others tell it whom they hear, so a
//! broker that has lost the leader alone stays alive.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_protocol::wire::{LogPosition, LogReport, Testimony};
use tokio::time::Instant;

use crate::catalog::{Process, Verdict};

/// How often [`Liveness::review`] expects to be called.
pub const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
/// Four heartbeats.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
/// How long a broker whose connection has closed has to come back.
const RECONNECT_LIMIT: Duration = Duration::from_millis(250);
/// Enough for a broker to notice that a nameserver is back, connect again and register.
const GRACE: Duration = Duration::from_secs(3);
/// How long testimony takes to reach the leader. A witness gives up on a broker this much sooner
/// than a judge, and a new leader waits this long for its witnesses.
const TESTIMONY_DELAY: Duration = Duration::from_millis(150);
/// How long testimony holds if its witness falls silent.
const TESTIMONY_LIFETIME: Duration = Duration::from_secs(1);
/// After a gap this long between two reviews, it is this process that was away.
const OWN_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Liveness {
    contacts: BTreeMap<Process, Contact>,
    /// The latest word of each other nameserver, and when it came.
    witnesses: BTreeMap<u64, (Testimony, Instant)>,
    started: Instant,
    reviewed: Instant,
    leading: Option<u64>,
    /// Nobody is found dead before this.
    recess_ends: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Contact {
    /// A broker that connects again may have two for a while.
    connections: usize,
    /// When it is gone, unless it is heard before.
    deadline: Instant,
    log: Option<(LogPosition, Instant)>,
}

impl Liveness {
    pub fn new(now: Instant) -> Self {
        let (contacts, witnesses) = Default::default();
        Self { contacts, witnesses, started: now, reviewed: now, leading: None, recess_ends: now }
    }

    /// `process` has registered on a connection.
    pub fn connected(&mut self, process: Process, now: Instant) {
        let contact = self.contacts.entry(process).or_insert(Contact::awaited_until(now));
        contact.connections += 1;
        contact.deadline = now + SILENCE_LIMIT;
    }

    /// Takes the position in a registration, unless a later one is known.
    pub fn started_at(&mut self, process: &Process, position: LogPosition, now: Instant) {
        if let Some(contact) = self.contacts.get_mut(process) {
            contact.log.get_or_insert((position, now));
        }
    }

    pub fn heard(&mut self, process: &Process, position: Option<LogPosition>, now: Instant) {
        if let Some(contact) = self.contacts.get_mut(process) {
            contact.deadline = now + SILENCE_LIMIT;
            contact.log = position.map(|position| (position, now)).or(contact.log);
        }
    }

    /// Ends one [`Self::connected`].
    pub fn disconnected(&mut self, process: &Process, now: Instant) {
        if let Some(contact) = self.contacts.get_mut(process) {
            contact.connections -= 1;
            if contact.connections == 0 {
                contact.deadline = contact.deadline.min(now + RECONNECT_LIMIT);
            }
        }
    }

    /// Whom this nameserver hears.
    pub fn testimony(&self, now: Instant) -> Testimony {
        let heard = self.contacts.iter().filter(|(_, c)| c.is_present(now + TESTIMONY_DELAY));
        let mut fingerprints: Vec<_> = heard.map(|(process, _)| process.fingerprint()).collect();
        fingerprints.sort_unstable();
        Testimony { fingerprints }
    }

    /// Takes another nameserver's [`Self::testimony`].
    pub fn told(&mut self, witness: u64, testimony: Testimony, now: Instant) {
        self.witnesses.insert(witness, (testimony, now));
    }

    /// Its machine may have taken a master with it, for which its last word must not speak.
    pub fn witness_left(&mut self, witness: u64) {
        self.witnesses.remove(&witness);
    }

    /// When `process` was last heard, if it is connected here and has not gone silent.
    pub fn last_sign_of_life(&self, process: &Process, now: Instant) -> Option<Instant> {
        let contact = self.contacts.get(process).filter(|contact| contact.is_present(now))?;
        Some(contact.deadline - SILENCE_LIMIT)
    }

    /// The last position that `process` gave this nameserver.
    pub fn log(&self, process: &Process, now: Instant) -> Option<LogReport> {
        let (position, at) = self.contacts.get(process)?.log?;
        Some(LogReport {
            set: process.set.clone(),
            broker_id: process.broker_id,
            position: Some(position),
            age_ms: (now - at).as_millis() as u64,
        })
    }

    /// Where the catalog is wrong, given its `brokers` and whether it takes each to be alive.
    /// `leading` is the Raft term if this nameserver leads.
    pub fn review<'a>(
        &mut self,
        now: Instant,
        leading: Option<u64>,
        brokers: impl Iterator<Item = (&'a Process, bool)>,
    ) -> Vec<Verdict> {
        let brokers: BTreeMap<_, _> = brokers.collect();
        self.contacts
            .retain(|process, known| known.connections > 0 || brokers.contains_key(process));
        self.witnesses.retain(|_, (_, at)| now < *at + TESTIMONY_LIFETIME);
        // Heartbeats lie unread after a short pause, and after a long one brokers have hung up.
        let away = now - std::mem::replace(&mut self.reviewed, now);
        if away >= OWN_PAUSE {
            self.recess_ends = self.recess_ends.max(now + away.min(GRACE));
        }
        if std::mem::replace(&mut self.leading, leading) != leading {
            self.recess_ends = self.recess_ends.max(now + TESTIMONY_DELAY);
        }
        let unheard = Contact::awaited_until((now + SILENCE_LIMIT).max(self.started + GRACE));
        let verdicts = brokers.into_iter().filter_map(|(process, alive)| {
            let contact = *self.contacts.entry(process.clone()).or_insert(unheard);
            let is_heard = contact.is_present(now) || self.is_attested(process);
            let is_gone = !is_heard && now >= contact.deadline.max(self.recess_ends);
            let wrong = leading.is_some() && if alive { is_gone } else { is_heard };
            wrong.then(|| Verdict { process: process.clone(), alive: !alive })
        });
        verdicts.collect()
    }

    fn is_attested(&self, process: &Process) -> bool {
        let fingerprint = process.fingerprint();
        let mut testimonies = self.witnesses.values();
        testimonies.any(|(testimony, _)| testimony.fingerprints.binary_search(&fingerprint).is_ok())
    }
}

impl Contact {
    fn awaited_until(deadline: Instant) -> Self {
        Self { connections: 0, deadline, log: None }
    }

    fn is_present(&self, now: Instant) -> bool {
        self.connections > 0 && now < self.deadline
    }
}
