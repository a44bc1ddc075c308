use super::*;

/// One broker before one nameserver, which commits each verdict at once.
struct Court {
    liveness: Liveness,
    broker: Process,
    alive: bool,
    now: Instant,
    leading: Option<u64>,
    /// Another nameserver, while it reports.
    witness: Option<Liveness>,
}

impl Court {
    fn new() -> Self {
        let (now, broker) = (Instant::now(), Process::default());
        let liveness = Liveness::new(now);
        Self { liveness, broker, alive: true, now, leading: Some(1), witness: None }
    }

    /// With the broker connected and the grace over.
    fn settled() -> Self {
        let mut court = Self::new();
        court.connect();
        assert_eq!(court.run(5000, true), None);
        court
    }

    /// With the broker connected to a witness alone.
    fn witnessed() -> Self {
        let mut court = Self::settled();
        court.witness.insert(Liveness::new(court.now)).connected(court.broker.clone(), court.now);
        court.disconnect();
        assert_eq!(court.run(9000, true), None);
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
        (50..=ms).step_by(50).find_map(|elapsed| {
            self.now += REVIEW_INTERVAL;
            if heartbeats && elapsed % 500 == 0 {
                let listener = self.witness.as_mut().unwrap_or(&mut self.liveness);
                listener.heard(&self.broker, None, self.now);
            }
            if let Some(witness) = &self.witness {
                self.liveness.told(2, witness.testimony(self.now), self.now);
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
    assert_eq!(court.run(200, false), None);
    court.connect();
    court.connect();
    court.disconnect();
    assert_eq!(court.run(5000, true), None);
    court.disconnect();
    assert_eq!(court.run(9000, false), Some((250, false)));
    assert_eq!(court.run(9000, false), None);
}

#[test]
fn after_a_restart_only_a_broker_that_has_not_been_back_has_the_grace() {
    assert_eq!(Court::new().run(9000, false), Some((3000, false)));
    let mut court = Court::new();
    court.connect();
    court.disconnect();
    assert_eq!(court.run(9000, false), Some((250, false)));
}

#[test]
fn a_pause_grants_as_long_again_up_to_the_grace() {
    for (pause, verdict) in [(450, 550), (60_000, 3050)] {
        let mut court = Court::settled();
        court.disconnect();
        court.now += Duration::from_millis(pause);
        assert_eq!(court.run(9000, false), Some((verdict, false)));
    }
}

#[test]
fn a_follower_judges_nobody_but_once_it_leads_waits_only_for_its_witnesses() {
    let mut court = Court { leading: None, ..Court::settled() };
    assert_eq!(court.run(9000, false), None);
    court.leading = Some(2);
    assert_eq!(court.run(9000, false), Some((200, false)));
}

#[test]
fn a_broker_that_registered_elsewhere_has_time_to_reach_the_leader() {
    let mut court = Court::settled();
    court.disconnect();
    court.broker.incarnation += 1;
    assert_eq!(court.run(9000, false), Some((2050, false)));
    assert_eq!(court.liveness.contacts.len(), 1);
}

#[test]
fn a_broker_lives_for_as_long_as_another_nameserver_says_that_it_hears_it() {
    let mut court = Court::witnessed();
    assert_eq!(court.run(9000, false), Some((1850, false)));
    assert_eq!(court.run(9000, true), Some((500, true)));
    court.witness = None;
    assert_eq!(court.run(9000, false), Some((1000, false)));

    let mut court = Court { witness: None, ..Court::witnessed() };
    court.liveness.witness_left(2);
    assert_eq!(court.run(9000, false), Some((50, false)));
}

#[test]
fn the_last_position_outlasts_a_repeated_registration_and_the_broker() {
    let (mut court, at) = (Court::settled(), |end| LogPosition { epoch: 1, end, committed: 0 });
    let report = |court: &Court| {
        court.liveness.log(&court.broker, court.now).map(|log| (log.position, log.age_ms))
    };
    court.liveness.started_at(&court.broker, at(5), court.now);
    assert_eq!(report(&court), Some((Some(at(5)), 0)));
    court.liveness.heard(&court.broker, Some(at(9)), court.now);
    court.liveness.started_at(&court.broker, at(5), court.now);
    court.disconnect();
    assert_eq!(court.run(9000, false), Some((250, false)));
    assert_eq!(report(&court), Some((Some(at(9)), 250)));
}
