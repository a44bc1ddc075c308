//! What a master or an operator may decide about a set's master and its in-sync brokers.

use apogeemq_protocol::wire::{ChangeInSync, ElectMaster, Resign};

use super::{Catalog, Motion, Plan, Process, SetRecord, conflict, invalid};

impl Catalog {
    /// A motion that has been overtaken does nothing. Any other that is well formed raises the
    /// revision even if it changes nothing else, because its master waits for that.
    pub(super) fn decide(&self, process: &Process, motion: &Motion) -> Plan {
        let current = self.place_of(process).filter(|(set, _)| {
            set.holder.as_ref() == Some(process) && set.view.revision == motion.revision()
        });
        let Some((set, place)) = current else { return Ok(Vec::new()) };
        let mut set = set.clone();
        match motion {
            Motion::ChangeInSync(ChangeInSync { in_sync, vouched, .. }) => {
                if let Some(id) = in_sync.iter().find(|id| set.place_of(**id).is_none()) {
                    return Err(invalid(format_args!("set {:?} has no broker {id}", process.set)));
                }
                if let Some(id) =
                    vouched.iter().chain([&process.broker_id]).find(|id| !in_sync.contains(id))
                {
                    return Err(invalid(format_args!(
                        "the in-sync set lacks broker {id}, which is its master or is vouched for"
                    )));
                }
                for broker in &mut set.view.brokers {
                    broker.in_sync = in_sync.contains(&broker.id);
                    broker.suspect &= !vouched.contains(&broker.id);
                }
            }
            Motion::Resign(Resign { successor, leaving, .. }) => {
                let heir =
                    set.place_of(*successor).filter(|heir| *heir != place).ok_or_else(|| {
                        invalid(format_args!("set {:?} has no slave {successor}", process.set))
                    })?;
                let broker = &set.view.brokers[heir];
                if broker.in_sync && broker.alive && !broker.suspect {
                    set.view.brokers[place].in_sync &= !leaving;
                    set.promote(heir);
                }
            }
        }
        Ok(vec![set.revised()])
    }

    pub(super) fn elect_master(&self, request: &ElectMaster) -> Plan {
        let ElectMaster { set: name, broker_id: id, force } = request;
        let (mut set, place) = self.named_broker(name, *id)?;
        if let Some(obstacle) = set.obstacle_to_electing(place, *force) {
            return Err(conflict(obstacle));
        }
        if *force {
            set.view.brokers.iter_mut().for_each(|broker| broker.in_sync = broker.id == *id);
            set.view.brokers[place].suspect = false;
        }
        set.promote(place);
        if *force {
            set.view.lossy_epoch = set.view.epoch;
        }
        Ok(vec![set.revised()])
    }
}

impl SetRecord {
    fn obstacle_to_electing(&self, place: usize, force: bool) -> Option<String> {
        let (name, broker, process) =
            (&self.view.name, &self.view.brokers[place], &self.processes[place]);
        Some(if let Some(master) = self.view.master {
            format!(
                "set {name:?} has a live master, broker {master}; `apogee broker switch` hands \
                 over to another"
            )
        } else if !broker.alive {
            format!("{process} is not alive; start it first")
        } else if self.view.settings.is_none() {
            format!("set {name:?} has no settings until its broker 0 has registered; start that")
        } else if !force && !broker.in_sync {
            format!(
                "{process} is not in sync, so it may lack acknowledged messages; --force is \
                 needed to elect it and give those up"
            )
        } else if !force && broker.suspect && self.fittest().is_none_or(|it| it.id != broker.id) {
            format!(
                "{process} is suspect: it may have lost messages that it had not synced; --force \
                 is needed to elect it and give those up"
            )
        } else {
            return None;
        })
    }
}
