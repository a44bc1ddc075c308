//! Registering, judging and removing brokers.

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{Broker, BrokerSet, Refusal, Register, RemoveBroker};

use super::topics::check_queues;
use super::{
    COUNTER_CEILING, Catalog, Change, Limits, Plan, Process, Registration, SetRecord, Verdict,
    check_address, check_name, conflict, invalid, unavailable,
};

/// The processes that a registration has to get past.
#[derive(Debug, Default, PartialEq)]
pub struct Rivals {
    /// The incarnation that has the same data folder, and would be replaced.
    pub predecessor: Option<Process>,
    /// Another broker that has the address and counts as alive.
    pub address_holder: Option<Process>,
}

impl Catalog {
    /// Every registered broker, and the process that it last registered from.
    pub fn brokers(&self) -> impl Iterator<Item = (&Broker, &Process)> {
        self.sets.values().flat_map(|set| set.view.brokers.iter().zip(&set.processes))
    }

    /// The epoch of the set of `process`, unless the process is not, or no longer, its broker.
    pub fn epoch_of(&self, process: &Process) -> Result<u64, Refusal> {
        let (set, place) = self.place_of(process).ok_or_else(|| superseded(process))?;
        let broker = &set.view.brokers[place];
        if !broker.alive {
            self.check_address_is_free(&broker.address, process)?;
        }
        Ok(set.view.epoch)
    }

    /// Refuses a registration that no waiting could help, and otherwise says who is in its way.
    pub fn rivals(&self, request: &Register) -> Result<Rivals, Refusal> {
        check_request(request)?;
        if ![0, self.cluster_id].contains(&request.cluster_id) {
            return Err(conflict(format_args!(
                "the broker's data folder belongs to the cluster with id {:016x}, but these \
                 nameservers keep {:016x}; either --data-dir or --nameservers is that of another \
                 cluster, or the nameservers have lost their data",
                request.cluster_id, self.cluster_id
            )));
        }
        let process = Process::from(request);
        let Process { set, broker_id: id, .. } = &process;
        let predecessor = match self.sets.get(set).and_then(|set| set.processes.first()) {
            Some(known) if *known == process => return Ok(Rivals::default()),
            _ if self.retired.contains(&process) => return Err(superseded(&process)),
            Some(known) if known.broker_id != *id => {
                return Err(conflict(format_args!(
                    "set {set:?} has broker {} already, and a set holds one broker because \
                     replication is not supported; give this broker another --name",
                    known.broker_id
                )));
            }
            Some(known) if known.store_id != process.store_id => {
                return Err(conflict(format_args!(
                    "{process} is registered with another data folder; check --data-dir and \
                     --name or, to replace that broker and give up its messages, run \
                     `apogee broker remove {set} {id}` once it is down"
                )));
            }
            known => known.cloned(),
        };
        let address_holder = self.address_holder(&request.address, &process).cloned();
        Ok(Rivals { predecessor, address_holder })
    }

    pub(super) fn register(&self, registration: &Registration, limits: &Limits) -> Plan {
        let Registration { request, replaces } = registration;
        let (process, predecessor) = (Process::from(request), self.rivals(request)?.predecessor);
        if self.place_of(&process).is_some() {
            return Ok(Vec::new());
        }
        if predecessor.as_ref().map(|known| known.incarnation) != *replaces {
            return Err(unavailable(format_args!(
                "another start of {process} registered meanwhile"
            )));
        }
        self.check_address_is_free(&request.address, &process)?;
        if predecessor.is_none() {
            self.check_room("brokers", self.brokers().count(), limits.brokers)?;
        }
        let epoch = self.sets.get(&request.set).map_or(0, |set| set.view.epoch);
        let (id, address) = (request.broker_id, request.address.clone());
        let view = BrokerSet {
            name: request.set.clone(),
            epoch: epoch.max(request.log_epoch).saturating_add(1),
            master: Some(id),
            brokers: vec![Broker { id, address, alive: true, in_sync: true }],
            settings: request.settings,
        };
        let set = Change::Set(SetRecord { view, processes: vec![process] }.into());
        Ok(predecessor.map(Change::Retired).into_iter().chain([set]).collect())
    }

    pub(super) fn judge(&self, verdict: &Verdict) -> Plan {
        let Verdict { process, alive } = verdict;
        self.epoch_of(process)?;
        let changed =
            self.place_of(process).filter(|(set, at)| set.view.brokers[*at].alive != *alive);
        let Some((set, place)) = changed else { return Ok(Vec::new()) };
        let mut set = set.clone();
        set.view.brokers[place].alive = *alive;
        set.view.master = alive.then_some(process.broker_id);
        Ok(vec![Change::Set(set.into())])
    }

    pub(super) fn remove_broker(&self, request: &RemoveBroker) -> Plan {
        let RemoveBroker { set: name, broker_id: id } = request;
        check_name(NameKind::BrokerSet, name)?;
        let found = self.sets.get(name).and_then(|set| {
            Some((
                SetRecord::clone(set),
                set.view.brokers.iter().position(|broker| broker.id == *id)?,
            ))
        });
        let (mut set, place) = found.ok_or_else(|| {
            conflict(format_args!(
                "set {name:?} has no broker {id}; `apogee cluster status` lists them"
            ))
        })?;
        let (broker, process) = (set.view.brokers.remove(place), set.processes.remove(place));
        if broker.alive {
            return Err(conflict(format_args!(
                "{process} is alive at {}; stop it first",
                broker.address
            )));
        }
        let needed = !set.view.brokers.is_empty() || self.topics_per_set.contains_key(name);
        let set = if needed { Change::Set(set.into()) } else { Change::SetRemoved(name.clone()) };
        Ok(vec![Change::Retired(process), set])
    }

    fn place_of(&self, process: &Process) -> Option<(&SetRecord, usize)> {
        let set = self.sets.get(&process.set)?;
        Some((set, set.processes.iter().position(|known| known == process)?))
    }

    fn address_holder(&self, address: &str, claimant: &Process) -> Option<&Process> {
        let holder = self.brokers().find(|(broker, holder)| {
            let same = (&holder.set, holder.broker_id) == (&claimant.set, claimant.broker_id);
            broker.alive && broker.address == address && !same
        });
        holder.map(|(_, holder)| holder)
    }

    fn check_address_is_free(&self, address: &str, claimant: &Process) -> Result<(), Refusal> {
        self.address_holder(address, claimant).map_or(Ok(()), |holder| {
            Err(conflict(format_args!(
                "the address {address} is in use by {holder}, which is alive; give each broker its \
                 own --listen or --advertise"
            )))
        })
    }
}

fn superseded(process: &Process) -> Refusal {
    conflict(format_args!("this start of {process} was replaced by a later one, or removed"))
}

fn check_request(request: &Register) -> Result<(), Refusal> {
    check_name(NameKind::BrokerSet, &request.set)?;
    check_address(&request.address)?;
    if request.log_epoch >= COUNTER_CEILING {
        return Err(invalid(format_args!("no log has reached epoch {}", request.log_epoch)));
    }
    match request.settings.map(|settings| settings.default_queues) {
        Some(queues @ 1..) => check_queues(queues),
        _ => Err(invalid("a registration needs settings, with at least one default queue")),
    }
}
