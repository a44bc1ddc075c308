//! Draining a set, removing it, and keeping it from coming back.
//!
//! Only a set's master knows what the set holds. Whoever removes the set asks it first, and names
//! the revision at which it answered. A drained set takes no sends for as long as that stands.

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::remove_set::Grounds;
use apogeemq_protocol::wire::{Drain, DrainSet, Refusal, Register, RemoveSet};

use super::set::CONFIGURED_MASTER;
use super::{Catalog, Change, Plan, SetRecord, check_name, conflict, invalid, unavailable};

impl Catalog {
    pub(super) fn drain_set(&self, request: &DrainSet) -> Plan {
        let DrainSet { set: name, drain } = request;
        Drain::try_from(*drain).map_err(|_| invalid(format_args!("{drain} is no way to drain")))?;
        let mut set = self.named_set(name)?.clone();
        let is_new = std::mem::replace(&mut set.view.drain, *drain) != *drain;
        Ok(is_new.then(|| set.revised()).into_iter().collect())
    }

    pub(super) fn remove_set(&self, request: &RemoveSet) -> Plan {
        let RemoveSet { set: name, grounds } = request;
        let set = self.named_set(name)?;
        let has_master = set.view.master.is_some();
        if has_master && set.view.drain() != Drain::All {
            return Err(conflict(format_args!(
                "set {name:?} still takes sends; run `apogee broker drain {name}` first"
            )));
        }
        match grounds {
            Some(Grounds::Force(true)) => {}
            Some(Grounds::EmptyAtRevision(seen)) if has_master && *seen == set.view.revision => {}
            Some(Grounds::EmptyAtRevision(_)) => {
                return Err(conflict(format_args!(
                    "set {name:?} has changed since its master said what it holds; try again"
                )));
            }
            _ => return Err(invalid("removing a set needs its master's word, or force")),
        }
        let mut changes = self.remove_shares(name)?;
        changes.extend(set.processes.iter().cloned().map(Change::Retired));
        let epoch = set.view.epoch.max(set.highest_log_epoch);
        changes.extend([Change::SetRetired(name.clone(), epoch), Change::SetRemoved(name.clone())]);
        Ok(changes)
    }

    /// Keeps out the brokers of a removed set, which a supervisor may well start again. The name is
    /// free for a broker 0 with an empty folder, and then for its slaves.
    pub(super) fn check_not_retired(&self, request: &Register) -> Result<(), Refusal> {
        let Register { set: name, broker_id, log_epoch, .. } = request;
        let Some(&last_epoch) = self.retired_sets.get(name) else { return Ok(()) };
        if (1..=last_epoch).contains(log_epoch) {
            return Err(conflict(format_args!(
                "this data folder is of set {name:?}, which was removed from the cluster; stop the \
                 broker for good, or give it an empty --data-dir"
            )));
        }
        if *broker_id != CONFIGURED_MASTER && !self.sets.contains_key(name) {
            return Err(unavailable(format_args!(
                "set {name:?} was removed from the cluster, and only a new broker 0 can found it again"
            )));
        }
        Ok(())
    }

    /// A set whose epochs lie above those of any removed set of its name.
    pub(super) fn new_set(&self, name: &str) -> SetRecord {
        let highest_log_epoch = self.retired_sets.get(name).copied().unwrap_or(0);
        SetRecord { highest_log_epoch, ..SetRecord::new(name) }
    }

    pub(super) fn named_set(&self, name: &str) -> Result<&SetRecord, Refusal> {
        check_name(NameKind::BrokerSet, name)?;
        let set = self.sets.get(name).map(|set| &**set);
        set.ok_or_else(|| {
            conflict(format_args!("there is no set {name:?}; `apogee cluster status` lists them"))
        })
    }
}
