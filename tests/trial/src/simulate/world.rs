//! The machines and the network between them, and the passing of time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_trial::{Event, History};
use fastrand::Rng;

use crate::logs::{NOW, SPEAKER};
use crate::machine::{Machine, Program};
use crate::network::{Host, Network};

/// How soon a process that has ended is started again, as by systemd.
const RESTART_AFTER: Duration = Duration::from_millis(200);

pub struct World {
    pub now: Duration,
    pub machines: Vec<Machine>,
    pub network: Network,
    pub history: History,
    /// By host: the earliest time at which its process starts if it has none.
    pub down_until: Vec<Duration>,
    step: Duration,
    /// `now` in milliseconds, for the history.
    clock: Arc<AtomicU64>,
    order: Vec<Host>,
    rng: Rng,
}

impl World {
    pub fn new(step: Duration, mut rng: Rng) -> Self {
        let (now, machines, down_until, order) = Default::default();
        let (clock, network) = (Arc::<AtomicU64>::default(), Network::new(rng.fork()));
        let reading = clock.clone();
        let history = History::new(move || Duration::from_millis(reading.load(Relaxed)));
        Self { now, machines, network, history, down_until, step, clock, order, rng }
    }

    /// Adds a machine, whose process starts with the next step.
    pub fn add(&mut self, name: String, program: Program, skew: Duration) -> Host {
        let host = self.machines.len();
        let mut machine = Machine::new(name, program, host, self.network.clone(), self.rng.fork());
        machine.skew = skew;
        self.machines.push(machine);
        self.down_until.push(self.now);
        self.order.push(host);
        host
    }

    /// Keeps a host's process from starting for at least that long.
    pub fn hold_down(&mut self, host: Host, time: Duration) {
        self.down_until[host] = self.down_until[host].max(self.now.saturating_add(time));
    }

    /// Delivers what is due, and runs each machine for a step, in any order.
    pub fn step(&mut self) {
        let (now, until) = (self.now, self.now + self.step);
        self.network.advance(now);
        self.rng.shuffle(&mut self.order);
        for index in 0..self.order.len() {
            let host = self.order[index];
            let machine = &mut self.machines[host];
            if machine.process.is_none() && self.down_until[host] <= now {
                machine.start(now);
            }
            if let Some(ending) = machine.run(now, until) {
                if let Err(error) = ending {
                    self.history
                        .record(Event::Surprise(format!("{} stopped: {error}", machine.name)));
                }
                self.hold_down(host, RESTART_AFTER);
            }
        }
        self.now = until;
        self.clock.store(until.as_millis() as u64, Relaxed);
        NOW.set(until);
        SPEAKER.set("nemesis");
    }
}
