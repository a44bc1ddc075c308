//! Which brokers are alive. It takes events and the time, and returns verdicts.
//!
//! Every nameserver listens, but only the leader judges, and a verdict counts once it is committed.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::catalog::{Process, Verdict};

/// How often [`Liveness::review`] expects to be called.
pub const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Four heartbeats.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
/// How long a broker whose connection has closed has to come back.
const RECONNECT_LIMIT: Duration = Duration::from_millis(400);
/// How long nobody is found dead by a judge who may not have been listening: enough for a broker to
/// notice, connect again and register.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct Liveness {
    contacts: BTreeMap<Process, Contact>,
    office: Option<Office>,
}

#[derive(Clone, Copy, Debug)]
struct Contact {
    /// A broker that connects again may have two for a while.
    connections: usize,
    /// When it was last heard, or else first seen in the catalog.
    heard: Instant,
    closed: Option<Instant>,
}

/// This nameserver's time as the judge.
#[derive(Clone, Copy, Debug)]
struct Office {
    term: u64,
    grace_ends: Instant,
    reviewed: Instant,
}

impl Liveness {
    /// `process` has registered on a connection.
    pub fn connected(&mut self, process: Process, now: Instant) {
        let connections = self.contacts.get(&process).map_or(0, |known| known.connections) + 1;
        self.contacts.insert(process, Contact { connections, heard: now, closed: None });
    }

    pub fn heard(&mut self, process: &Process, now: Instant) {
        if let Some(contact) = self.contacts.get_mut(process) {
            contact.heard = now;
        }
    }

    /// Ends one [`Self::connected`].
    pub fn disconnected(&mut self, process: &Process, now: Instant) {
        if let Some(contact) = self.contacts.get_mut(process) {
            contact.connections -= 1;
            contact.closed = (contact.connections == 0).then_some(now);
        }
    }

    /// When `process` was last heard, if it is connected here and has not gone silent.
    pub fn last_sign_of_life(&self, process: &Process, now: Instant) -> Option<Instant> {
        self.contacts
            .get(process)
            .filter(|contact| contact.is_present(now))
            .map(|known| known.heard)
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
        self.office = leading.map(|term| {
            // After a gap as long as the shortest limit, it is this process that was away.
            let unbroken =
                |office: &Office| office.term == term && now < office.reviewed + RECONNECT_LIMIT;
            let grace_ends =
                self.office.filter(unbroken).map_or(now + GRACE, |office| office.grace_ends);
            Office { term, grace_ends, reviewed: now }
        });
        let Some(office) = self.office else { return Vec::new() };
        let verdicts = brokers.into_iter().filter_map(|(process, alive)| {
            let unheard = Contact { connections: 0, heard: now, closed: None };
            let contact = *self.contacts.entry(process.clone()).or_insert(unheard);
            let wrong = if alive {
                now >= office.grace_ends && contact.is_gone(now)
            } else {
                contact.is_present(now)
            };
            wrong.then(|| Verdict { process: process.clone(), alive: !alive })
        });
        verdicts.collect()
    }
}

impl Contact {
    fn is_present(&self, now: Instant) -> bool {
        self.connections > 0 && !self.is_gone(now)
    }

    fn is_gone(&self, now: Instant) -> bool {
        now >= self.heard + SILENCE_LIMIT
            || self.closed.is_some_and(|at| now >= at + RECONNECT_LIMIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One broker before one nameserver, which commits each verdict at once.
    struct Court {
        liveness: Liveness,
        broker: Process,
        alive: bool,
        now: Instant,
        leading: Option<u64>,
    }

    impl Court {
        fn new() -> Self {
            let (liveness, broker) = (Liveness::default(), Process::default());
            Self { liveness, broker, alive: true, now: Instant::now(), leading: Some(1) }
        }

        /// With the broker connected and the grace over.
        fn settled() -> Self {
            let mut court = Self::new();
            court.connect();
            assert_eq!(court.run(5000, true), None);
            court
        }

        fn connect(&mut self) {
            self.liveness.connected(self.broker.clone(), self.now);
        }

        fn disconnect(&mut self) {
            self.liveness.disconnected(&self.broker, self.now);
        }

        /// Runs for `ms` or until a verdict, and returns when that came and what it was.
        fn run(&mut self, ms: u64, heartbeats: bool) -> Option<(u64, bool)> {
            (100..=ms).step_by(100).find_map(|elapsed| {
                self.now += REVIEW_INTERVAL;
                if heartbeats && elapsed % 500 == 0 {
                    self.liveness.heard(&self.broker, self.now);
                }
                let brokers = [(&self.broker, self.alive)].into_iter();
                self.alive = self.liveness.review(self.now, self.leading, brokers).pop()?.alive;
                Some((elapsed, self.alive))
            })
        }
    }

    #[test]
    fn silence_kills_and_a_heartbeat_revives() {
        let mut court = Court::settled();
        assert_eq!(court.run(9000, false), Some((2000, false)));
        assert_eq!(court.run(9000, false), None);
        assert_eq!(court.run(9000, true), Some((500, true)));
    }

    #[test]
    fn a_closed_connection_kills_promptly_unless_another_follows() {
        let mut court = Court::settled();
        court.disconnect();
        assert_eq!(court.run(300, false), None);
        court.connect();
        court.connect();
        court.disconnect();
        assert_eq!(court.run(5000, true), None);
        court.disconnect();
        assert_eq!(court.run(9000, false), Some((400, false)));
        assert_eq!(court.run(9000, false), None);
    }

    #[test]
    fn after_a_restart_a_broker_has_the_grace_to_return() {
        assert_eq!(Court::new().run(9000, false), Some((3100, false)));
    }

    #[test]
    fn a_new_term_and_a_pause_each_grant_the_grace() {
        let interruptions: [fn(&mut Court); 2] =
            [|court| court.leading = Some(3), |court| court.now += Duration::from_secs(60)];
        for interrupt in interruptions {
            let mut court = Court::settled();
            court.disconnect();
            interrupt(&mut court);
            assert_eq!(court.run(9000, false), Some((3100, false)));
        }
    }

    #[test]
    fn a_follower_judges_nobody() {
        assert_eq!(Court { leading: None, ..Court::settled() }.run(9000, false), None);
    }

    #[test]
    fn a_broker_that_registered_elsewhere_has_time_to_reach_the_leader() {
        let mut court = Court::settled();
        court.disconnect();
        court.broker.incarnation += 1;
        assert_eq!(court.run(9000, false), Some((2100, false)));
        assert_eq!(court.liveness.contacts.len(), 1);
    }
}
