//! Registering, judging and removing brokers.

use apogeemq_protocol::format::check_level;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{Broker, Refusal, Register, RemoveBroker, Standing};

use super::group_settings::check_delays;
use super::set::{CONFIGURED_MASTER, LogEnd};
use super::topics::check_queues;
use super::{
    COUNTER_CEILING, Catalog, Change, Limits, Plan, Process, Registration, SetRecord, Verdict,
    check_address, check_name, conflict, invalid, unavailable,
};

/// The processes that a registration has to get past.
#[derive(Debug, Default, PartialEq)]
pub struct Rivals {
    /// The process that has the same set and id, and would be replaced.
    pub predecessor: Option<Process>,
    /// Whether that one has another data folder and counts as alive.
    pub usurps: bool,
    /// Whether that one seems to have started later, and counts as alive.
    pub is_outdated: bool,
    /// Another broker that has the address and counts as alive.
    pub address_holder: Option<Process>,
}

impl Catalog {
    /// Every registered broker, and the process that it last registered from.
    pub fn brokers(&self) -> impl Iterator<Item = (&Broker, &Process)> {
        self.sets.values().flat_map(|set| set.members())
    }

    /// Whether `process` is the live master of its set.
    pub fn is_master(&self, process: &Process) -> bool {
        self.place_of(process).is_some_and(|(set, _)| set.view.master == Some(process.broker_id))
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

    /// The broker that has the place which `request` asks for, and its process.
    pub fn incumbent(&self, request: &Register) -> Option<(&Broker, &Process)> {
        self.sets.get(&request.set)?.members().find(|(broker, _)| broker.id == request.broker_id)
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
        check_level(self.format_level, request.format_level)
            .map_err(|newer| conflict(format_args!("the cluster is at {newer}")))?;
        if request.catalog_version > self.version {
            return Err(conflict(format_args!(
                "the broker has seen version {} of the catalog, but these nameservers have only {}; \
                 they were restored from an older copy, and following them would mix up or delete \
                 messages, so start them on their latest data or, if that is lost, rebuild it \
                 with `apogee nameserver recover`",
                request.catalog_version, self.version
            )));
        }
        self.check_was_recovered(request)?;
        self.check_not_retired(request)?;
        let process = Process::from(request);
        let Process { set, broker_id: id, .. } = &process;
        let record = self.sets.get(set);
        let known = self.incumbent(request);
        let is_only_copy = record.is_some_and(|set| set.in_sync().map(|b| b.id).eq([*id]));
        let usurps = match known {
            Some((_, known)) if *known == process => return Ok(Rivals::default()),
            _ if self.retired.contains(&process) => return Err(superseded(&process)),
            Some((_, known)) if known.store_id != process.store_id && is_only_copy => {
                return Err(conflict(format_args!(
                    "{process} is registered with another data folder, and no other broker is in \
                     sync; check --data-dir and --name or, to replace that broker and give up its \
                     messages, run `apogee broker remove {set} {id} --force` once it is down"
                )));
            }
            Some((broker, known)) => broker.alive && known.store_id != process.store_id,
            None => false,
        };
        let address_holder = self.address_holder(&request.address, &process).cloned();
        let is_outdated =
            known.is_some_and(|(it, _)| it.alive && it.incarnation > process.incarnation);
        Ok(Rivals {
            predecessor: known.map(|(_, known)| known.clone()),
            usurps,
            is_outdated,
            address_holder,
        })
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
        let known = self.sets.get(&request.set);
        let mut set = known.map_or_else(|| self.new_set(&request.set), |set| (**set).clone());
        set.admit(request);
        Ok(predecessor.map(Change::Retired).into_iter().chain([set.revised()]).collect())
    }

    pub(super) fn judge(&self, verdict: &Verdict) -> Plan {
        let Verdict { process, alive } = verdict;
        self.epoch_of(process)?;
        let changed =
            self.place_of(process).filter(|(set, at)| set.view.brokers[*at].alive != *alive);
        let Some((set, place)) = changed else { return Ok(Vec::new()) };
        let mut set = set.clone();
        set.view.brokers[place].alive = *alive;
        set.view.master.take_if(|master| *master == process.broker_id);
        Ok(vec![set.revised()])
    }

    pub(super) fn remove_broker(&self, request: &RemoveBroker) -> Plan {
        let RemoveBroker { set: name, broker_id: id, force } = request;
        let (mut set, place) = self.named_broker(name, *id)?;
        let (broker, process) = set.remove(place);
        if broker.alive {
            return Err(conflict(format_args!(
                "{process} is alive at {}; stop it first",
                broker.address
            )));
        }
        let is_doubtful = |other: &Broker| other.suspect && set.view.master != Some(other.id);
        let was_last_copy = broker.in_sync && set.in_sync().all(is_doubtful);
        if was_last_copy && !force && self.topics_per_set.contains_key(name) {
            return Err(conflict(format_args!(
                "{process} is its set's last in-sync copy, or the others are suspect, and what it \
                 holds is unknown while it is down; start it (to retire the set, then drain it and \
                 run `apogee set remove {name}`), or pass --force to give up what only it holds"
            )));
        }
        set.awaits_founder |= set.view.brokers.is_empty();
        let needed = !set.view.brokers.is_empty() || self.topics_per_set.contains_key(name);
        let set = if needed { set.revised() } else { Change::SetRemoved(name.clone()) };
        Ok(vec![Change::Retired(process), set])
    }

    /// A copy of the set that an operator names, and the place of the broker in it.
    pub(super) fn named_broker(&self, name: &str, id: u32) -> Result<(SetRecord, usize), Refusal> {
        check_name(NameKind::BrokerSet, name)?;
        let found = self.sets.get(name).and_then(|set| Some(((**set).clone(), set.place_of(id)?)));
        found.ok_or_else(|| {
            conflict(format_args!(
                "set {name:?} has no broker {id}; `apogee cluster status` lists them"
            ))
        })
    }

    pub(super) fn place_of(&self, process: &Process) -> Option<(&SetRecord, usize)> {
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

impl SetRecord {
    /// Puts a new process in the place of any that had its id.
    pub(super) fn admit(&mut self, request: &Register) {
        let Register { broker_id: id, incarnation, log_epoch: epoch, log_end: end, .. } = *request;
        let (standing, log) = (request.standing(), LogEnd { epoch, end });
        let earlier = self.place_of(id).map(|place| self.remove(place));
        let same_folder = earlier.filter(|(_, process)| process.store_id == request.store_id);
        let (mut in_sync, mut suspect) =
            same_folder.map_or((false, false), |(broker, _)| (broker.in_sync, broker.suspect));
        in_sync &=
            !matches!(standing, Standing::Cut | Standing::Restored) || self.view.brokers.is_empty();
        suspect |= standing != Standing::Whole;
        if id == CONFIGURED_MASTER {
            let kept = self.view.settings.take().filter(|_| !self.view.brokers.is_empty());
            self.view.settings = request.settings.clone();
            // A machine that replaces broker 0 must not weaken the set by leaving a flag out.
            if let (Some(kept), Some(new)) = (kept, &mut self.view.settings) {
                if request.default_flush {
                    new.flush = kept.flush;
                }
                if request.default_role {
                    (new.replication, new.min_in_sync, new.auto_failover) =
                        (kept.replication, kept.min_in_sync, kept.auto_failover);
                }
            }
            let founds = std::mem::take(&mut self.awaits_founder);
            self.holder.take_if(|_| founds);
            in_sync |= founds && self.logs.values().all(|other| *other <= log);
        }
        let address = request.address.clone();
        let broker = Broker { id, address, alive: true, in_sync, incarnation, suspect };
        self.insert(broker, request.into(), log);
        self.levels.insert(id, request.format_level);
    }
}

fn superseded(process: &Process) -> Refusal {
    conflict(format_args!("this start of {process} was replaced by a later one, or removed"))
}

pub(super) fn check_request(request: &Register) -> Result<(), Refusal> {
    check_name(NameKind::BrokerSet, &request.set)?;
    check_address(&request.address)?;
    if request.log_epoch >= COUNTER_CEILING {
        return Err(invalid(format_args!("no log has reached epoch {}", request.log_epoch)));
    }
    if Standing::try_from(request.standing).is_err() {
        return Err(invalid(format_args!("{} is not a known standing", request.standing)));
    }
    if let Some(settings) = &request.settings {
        check_delays("delay levels", &settings.delay_levels_ms)?;
    }
    match request.settings.as_ref().map(|settings| settings.default_queues) {
        _ if request.broker_id != CONFIGURED_MASTER => Ok(()),
        Some(queues @ 1..) => check_queues(queues),
        _ => Err(invalid("a registration needs settings, with at least one default queue")),
    }
}
