//! What a seed decides before a run begins.
//!
//! Each run has only some of the features and kinds of fault, so that rare pairs of them meet often.

use std::collections::BTreeSet;
use std::time::Duration;

use apogeemq_broker::{Flush, Role};
use apogeemq_nameserver::Peer;
use apogeemq_trial::workload::{Feature, LEASE, Plan};
use apogeemq_trial::{Promise, Rules};
use fastrand::Rng;

use crate::disk::DATA_DIR;
use crate::nemesis::Harm;
use crate::network::{Host, address_of};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub nameservers: usize,
    pub sets: usize,
    pub replicas: usize,
    pub flush: Flush,
    pub role: Role,
    pub min_in_sync: u32,
    pub auto_failover: bool,
    pub segment_bytes: u64,
    /// In time, and in segments.
    pub retention: (Duration, Option<u64>),
    pub snapshot_entries: u64,
    pub client_timeout: Duration,
    pub plan: Plan,
    pub harms: Vec<Harm>,
    /// How many faults may be active at once.
    pub max_faults: usize,
    /// The longest time from one fault to the next.
    pub respite: Duration,
    /// Whether a replica loses unsynced writes only while all the others are in sync.
    pub spares_unsynced: bool,
    /// How long faults go on.
    pub length: Duration,
    /// How far the world moves at a time, which is about how long a packet or a job takes.
    pub step: Duration,
    /// How far a machine's clock may be off for good.
    pub skew: Duration,
    /// How long a sound disk and a sound network may take, so that a fault finds work half done.
    pub jitter: (Duration, Duration),
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
            choices[rng.usize(..choices.len())]
        }
        fn some_of<T: Copy, C: FromIterator<T>>(rng: &mut Rng, all: &[T], shares: &[f64]) -> C {
            let share = one_of(rng, shares);
            all.iter().copied().filter(|_| rng.f64() < share).collect()
        }
        let millis = |rng: &mut Rng, choices: &[u64]| Duration::from_millis(one_of(rng, choices));

        let (replicas, short_retention) = (one_of(rng, &[1, 2, 2, 2, 3, 3, 3]), rng.u8(..3) > 0);
        let features: BTreeSet<_> = some_of(rng, &Feature::ALL, &[0.15, 0.15, 0.3, 0.3, 0.7]);
        // So that every run does about as much.
        let pace = millis(rng, &[60, 120]) * (2 + features.len() as u32);
        let mut harms: Vec<_> = some_of(rng, &Harm::ALL, &[0.15, 0.3, 0.8]);
        harms.push(one_of(rng, &Harm::ALL));
        let retention = match (short_retention, rng.bool()) {
            (false, _) => (Duration::from_secs(72 * 3600), None),
            (true, false) => (millis(rng, &[1000, 4000]), None),
            (true, true) => (Duration::from_secs(3600), Some(rng.u64(4..8))),
        };
        Self {
            nameservers: one_of(rng, &[1, 3, 3]),
            sets: one_of(rng, &[1, 1, 1, 2]),
            replicas,
            flush: one_of(rng, &[Flush::Async, Flush::Sync, Flush::Sync]),
            role: one_of(rng, &[Role::AsyncMaster, Role::SyncMaster, Role::SyncMaster]),
            min_in_sync: one_of(rng, &[1, 2, 2]).min(replicas as u32),
            auto_failover: rng.u8(..8) > 0,
            segment_bytes: one_of(rng, &[4 << 10, 16 << 10, 64 << 10]),
            retention,
            snapshot_entries: one_of(rng, &[5, 10_000]),
            client_timeout: millis(rng, &[2000, 10_000, 10_000]),
            plan: Plan { services: 2, pace, short_retention, features },
            harms,
            max_faults: rng.usize(1..=4),
            respite: millis(rng, &[500, 2000, 5000]),
            spares_unsynced: replicas > 1 && rng.u8(..3) > 0,
            length: Duration::from_secs(rng.u64(8..25)),
            step: millis(rng, &[2, 5, 5, 10]),
            skew: millis(rng, &[0, 0, 50, 1000]),
            jitter: (millis(rng, &[0, 20, 80]), millis(rng, &[0, 0, 40])),
        }
    }

    /// Whether a power cut or a failed sync has to wait until all replicas are in sync.
    pub fn minds_unsynced(&self) -> bool {
        self.flush == Flush::Async && self.spares_unsynced
    }

    /// The table in `docs/durability.md`, for these modes and what has been done to brokers.
    pub fn rules(&self, suffered: &BTreeSet<Harm>) -> Rules {
        let loses_unsynced = suffered.iter().any(|harm| harm.loses_unsynced());
        // With fixed roles a slave is promoted only on purpose, or once broker 0 is out of sync.
        let is_replaced = self.auto_failover || self.plan.features.contains(&Feature::Operator);
        let may_lose_master = suffered.iter().any(|harm| match harm {
            Harm::Terminate | Harm::ClockJump => false,
            Harm::BitRot | Harm::Wipe => true,
            _ => is_replaced || harm.loses_unsynced(),
        });
        let promise = if self.flush == Flush::Async && loses_unsynced && !self.spares_unsynced {
            Promise::NothingIsMadeUp
        } else if self.role == Role::AsyncMaster && self.replicas > 1 && may_lose_master {
            Promise::NothingSeenIsLost
        } else {
            Promise::NothingAcknowledgedIsLost
        };
        Rules { promise, lease: LEASE, clock_error: 2 * (self.skew + self.step) }
    }

    /// The nameservers are the first hosts, and the brokers follow them set by set.
    pub fn brokers_of(&self, set: usize) -> std::ops::Range<Host> {
        let first = self.nameservers + set * self.replicas;
        first..first + self.replicas
    }

    pub fn servers(&self) -> usize {
        self.nameservers + self.sets * self.replicas
    }

    pub fn nameserver_addresses(&self) -> Vec<String> {
        (0..self.nameservers).map(|host| address_of(host, 9876)).collect()
    }

    pub fn nameserver(&self, host: Host) -> apogeemq_nameserver::Config {
        let (mut config, addresses) =
            (apogeemq_nameserver::Config::new(DATA_DIR), self.nameserver_addresses());
        (config.listen, config.snapshot_entries) = (addresses[host].clone(), self.snapshot_entries);
        if self.nameservers > 1 {
            config.id = Some(host as u64 + 1);
            config.peers = (1..).zip(addresses).map(|(id, address)| Peer { id, address }).collect();
        }
        config
    }

    pub fn broker(&self, set: usize, id: usize) -> apogeemq_broker::Config {
        let mut config = apogeemq_broker::Config::new(DATA_DIR);
        config.listen = address_of(self.brokers_of(set).start + id, 10911);
        (config.name, config.id) = (format!("broker-{}", char::from(b'a' + set as u8)), id as u32);
        config.nameservers = self.nameserver_addresses();
        if id == 0 {
            (config.role, config.flush) = (Some(self.role), Some(self.flush));
            (config.min_in_sync, config.auto_failover) = (self.min_in_sync, self.auto_failover);
        }
        (config.segment_bytes, config.retention) = (self.segment_bytes, self.retention.0);
        config.retention_bytes = self.retention.1.map(|segments| segments * self.segment_bytes);
        config.disk_reserve_bytes = 4 * self.segment_bytes.max(16 << 10);
        config.transaction_check_after = Duration::from_millis(500);
        config.transaction_check_interval = Duration::from_secs(1);
        config.transaction_max_checks = u32::MAX;
        config
    }
}
