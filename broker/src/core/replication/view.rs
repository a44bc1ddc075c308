//! A set as the nameservers describe it, and what a master may ask them to change.

use std::time::Duration;

use apogeemq_protocol::Epoch;
use apogeemq_protocol::limits::MessageLimits;

use crate::Flush;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct View {
    /// Rises with every change.
    pub revision: u64,
    pub epoch: Epoch,
    /// The latest epoch whose master may have lacked committed records.
    pub lossy_epoch: Epoch,
    /// `None` while the master is taken to be dead. If it is not, it goes on until the epoch rises.
    pub master: Option<u32>,
    pub members: Vec<Member>,
    /// `None` until the configured master has registered.
    pub policy: Option<Policy>,
    /// What each means, from level 1.
    pub delay_levels: Vec<Duration>,
    pub drain: Drain,
}

/// Which new batches the set refuses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Drain {
    #[default]
    Off,
    /// Those in which no message has an order key.
    Unkeyed,
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    pub id: u32,
    pub address: String,
    pub incarnation: u64,
    pub alive: bool,
    pub in_sync: bool,
    /// It may have lost unsynced records, and no master has vouched for it since.
    pub suspect: bool,
}

/// The settings that belong to the set, whichever broker is master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    pub flush: Flush,
    /// SYNC_MASTER.
    pub wait_for_slaves: bool,
    pub min_in_sync: usize,
    pub auto_failover: bool,
    pub limits: MessageLimits,
}

impl View {
    pub fn member(&self, id: u32) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn in_sync(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.in_sync)
    }

    pub fn waits_for_slaves(&self) -> bool {
        self.policy.is_some_and(|policy| policy.wait_for_slaves)
    }

    pub fn fails_over(&self) -> bool {
        self.policy.is_some_and(|policy| policy.auto_failover)
    }

    /// Whether sends would get SLAVE_NOT_AVAILABLE with this many replicas in sync.
    pub fn is_short_with(&self, copies: usize) -> bool {
        self.policy.is_some_and(|policy| policy.wait_for_slaves && copies < policy.min_in_sync)
    }
}

/// A change that takes effect only while the view is at `revision`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub revision: u64,
    pub change: ViewChange,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ViewChange {
    InSync { members: Vec<u32>, vouched: Vec<u32> },
    Resign { successor: u32, leaving: bool },
}
