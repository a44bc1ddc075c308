//! One broker set, and whom it elects by itself.
//!
//! A set without a master elects whenever it changes, in the same command:
//!
//! | `auto_failover` | The in-sync brokers | Elected, if alive |
//! |---|---|---|
//! | off | include broker 0 | broker 0, suspect or not |
//! | on | include some that are not suspect | of those, the previous master, or else the lowest id |
//! | on | are all suspect, and all alive | the one with the longest log |
//! | otherwise | | nobody |

use std::cmp::Reverse;
use std::collections::BTreeMap;

use apogeemq_protocol::wire::{Broker, BrokerSet};

use super::{Change, Process};

/// The id of the broker that founds a set and gives it its settings.
pub const CONFIGURED_MASTER: u32 = 0;

/// A broker set, with what only the nameservers know about it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SetRecord {
    #[prost(message, required, tag = "1")]
    pub view: BrokerSet,
    /// One for each of `view.brokers`, in the same order.
    #[prost(message, repeated, tag = "2")]
    pub(super) processes: Vec<Process>,
    /// Who was given the current epoch. It stays while that process is judged dead, and after it
    /// has been replaced.
    #[prost(message, optional, tag = "3")]
    pub(super) holder: Option<Process>,
    /// Where each broker's log ended when it last registered.
    #[prost(btree_map = "uint32, message", tag = "4")]
    pub(super) logs: BTreeMap<u32, LogEnd>,
    /// The highest that any broker has registered, even one that has been removed since.
    #[prost(uint64, tag = "5")]
    pub(super) highest_log_epoch: u64,
    /// The set is new or has lost its last broker, so the configured master may found it.
    #[prost(bool, tag = "6")]
    pub(super) awaits_founder: bool,
    /// The latest version of the set's topics that the catalog's last recovery knew.
    #[prost(uint64, tag = "20")]
    pub(super) recovered_version: u64,
    /// The longest log that it found, if it heard any broker of the set.
    #[prost(message, optional, tag = "21")]
    pub(super) recovered_log: Option<LogEnd>,
    /// The format level that each broker understood when it last registered.
    #[prost(btree_map = "uint32, uint32", tag = "60")]
    pub(super) levels: BTreeMap<u32, u32>,
}

/// Of two logs, the longer compares as greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct LogEnd {
    #[prost(uint64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
}

impl SetRecord {
    pub(super) fn new(name: &str) -> Self {
        let view = BrokerSet { name: name.into(), ..BrokerSet::default() };
        Self { view, awaits_founder: true, ..Self::default() }
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (&Broker, &Process)> {
        self.view.brokers.iter().zip(&self.processes)
    }

    pub(super) fn place_of(&self, id: u32) -> Option<usize> {
        self.view.brokers.iter().position(|broker| broker.id == id)
    }

    pub(super) fn in_sync(&self) -> impl Iterator<Item = &Broker> {
        self.view.brokers.iter().filter(|broker| broker.in_sync)
    }

    pub(super) fn insert(&mut self, broker: Broker, process: Process, log: LogEnd) {
        let place = self.view.brokers.partition_point(|other| other.id < broker.id);
        self.highest_log_epoch = self.highest_log_epoch.max(log.epoch);
        self.logs.insert(broker.id, log);
        self.view.brokers.insert(place, broker);
        self.processes.insert(place, process);
    }

    pub(super) fn remove(&mut self, place: usize) -> (Broker, Process) {
        let broker = self.view.brokers.remove(place);
        self.view.master.take_if(|master| *master == broker.id);
        self.logs.remove(&broker.id);
        self.levels.remove(&broker.id);
        (broker, self.processes.remove(place))
    }

    /// Makes the broker at `place` master, in a new epoch.
    pub(super) fn promote(&mut self, place: usize) {
        self.view.epoch = self.view.epoch.max(self.highest_log_epoch).saturating_add(1);
        if self.view.brokers[place].suspect || self.holder.is_none() {
            self.view.lossy_epoch = self.view.epoch;
        }
        self.view.master = Some(self.view.brokers[place].id);
        self.holder = Some(self.processes[place].clone());
        self.awaits_founder = false;
    }

    /// Ends every change of a set, so that none misses its election or its revision.
    pub(super) fn revised(mut self) -> Change {
        if self.view.master.is_none()
            && let Some(place) = self.candidate().and_then(|broker| self.place_of(broker.id))
        {
            self.promote(place);
        }
        self.view.revision = self.view.revision.saturating_add(1);
        Change::Set(self.into())
    }

    fn candidate(&self) -> Option<&Broker> {
        match self.view.settings.as_ref()?.auto_failover {
            true => self.fittest(),
            false => self.in_sync().find(|broker| broker.alive && broker.id == CONFIGURED_MASTER),
        }
    }

    /// The broker that certainly has all that any other has, if one is alive.
    pub(super) fn fittest(&self) -> Option<&Broker> {
        let holder = self.holder.as_ref();
        let was_master = |broker: &Broker| holder.is_some_and(|held| held.broker_id == broker.id);
        let alive = self.in_sync().filter(|broker| broker.alive);
        if self.in_sync().any(|broker| !broker.suspect) {
            let sound = alive.filter(|broker| !broker.suspect);
            sound.max_by_key(|broker| (was_master(broker), Reverse(broker.id)))
        } else if self.in_sync().all(|broker| broker.alive) {
            // A master that has not restarted since its election has outgrown what it registered.
            let ran_on = holder.is_some_and(|held| self.processes.contains(held));
            alive.max_by_key(|broker| {
                let (was_master, log) = (was_master(broker), self.logs.get(&broker.id));
                (was_master && ran_on, log, was_master, Reverse(broker.id))
            })
        } else {
            None
        }
    }
}
