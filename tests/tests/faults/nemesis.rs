//! Does harm, and repairs it.
//!
//! It opens with each kind once, aimed at a master, and waits until that is replaced, refuses a send
//! or reports the damage. Then it draws kinds, victims and times from its seed, for up to three faults
//! at once.
//!
//! It keeps to what the manual promises to survive. So it spoils a copy only while all others are in
//! sync, and lets damage build up on only one replica.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use apogeemq_trial::{Event, Outcome};
use fastrand::Rng;

use crate::clients::CLIENTS;
use crate::damage;
use crate::machine::Machine;
use crate::site::{SETS, Site};

/// How long a wiped nameserver is given to catch up. It has forgotten its votes, and nothing that it
/// reports tells when an election is safe again.
const CATCHING_UP: Duration = Duration::from_secs(5);
/// How often the opening follows the mastership with a full disk.
const MOST_SWITCHES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    Kill,
    /// Of a whole set and most nameservers at once.
    KillAll,
    KillClient,
    Freeze,
    Isolate,
    /// Some hosts against others, with any left out that reach both sides.
    Partition,
    OneWayCut,
    FullDisk,
    /// Under a running broker.
    BitRot,
    /// Of a killed broker's files.
    Damage,
    Wipe,
}

use Harm::*;

const PASSING: [Harm; 8] =
    [Kill, KillAll, KillClient, Freeze, Isolate, Partition, OneWayCut, FullDisk];
const SPOILING: [Harm; 3] = [BitRot, Damage, Wipe];

pub struct Nemesis {
    done: BTreeMap<Harm, usize>,
    rng: Rng,
}

impl Nemesis {
    pub fn new(rng: Rng) -> Self {
        Self { done: BTreeMap::new(), rng }
    }

    /// Goes on for `length`, or until the opening is over. It leaves all repaired, even if it fails.
    pub fn run(&mut self, site: &mut Site<'_>, length: Duration) -> Result<(), String> {
        let mut opening = PASSING;
        self.rng.shuffle(&mut opening);
        let mut opening = opening.into_iter().chain(SPOILING);
        loop {
            let result = match opening.next() {
                Some(harm) => self.prove(site, harm),
                None if site.began.elapsed() < length => self.improvise(site),
                None => return Ok(()),
            };
            site.repair();
            result?;
        }
    }

    /// Prints what it has done, and returns what it has left out.
    pub fn report(&self) -> Vec<String> {
        println!("{} faults: {:?}", self.done.values().sum::<usize>(), self.done);
        let missing = PASSING.iter().chain(&SPOILING).filter(|harm| !self.done.contains_key(harm));
        missing.map(|harm| format!("there was no {harm:?}")).collect()
    }

    fn prove(&mut self, site: &mut Site<'_>, harm: Harm) -> Result<(), String> {
        site.wait_until_sound()?;
        let master = site.master(SETS[0]).ok_or("a sound set has lost its master")?;
        let victim = damaged_replica(site).unwrap_or(master);
        let (server, events) = (site.machines[victim].server, site.history().read(<[_]>::len));
        let (folder, has_noticed) = (server.data_dir(), || server.log().contains("damage"));
        match harm {
            KillClient => (0..CLIENTS).for_each(|client| site.clients.kill(client)),
            Partition => {
                let side = [victim, site.leader().unwrap_or_default()];
                let (hosts, servers) = (site.hosts(), 0..site.machines.len());
                let others =
                    Vec::from_iter(servers.filter(|it| !side.contains(it)).map(|it| hosts[it]));
                let side = side.map(|it| hosts[it]);
                site.cut(&side, &others);
                site.cut(&others, &side);
            }
            BitRot => {
                site.machines[victim].is_damaged = true;
                // A segment is checked as it is sealed, which the first flip may just miss.
                let mut due = Instant::now();
                site.wait("a broker to find a flipped bit", |_| {
                    if let Some(path) =
                        damage::segments(folder).next().filter(|_| due <= Instant::now())
                    {
                        damage::flip_a_bit(&path, &mut self.rng);
                        due = Instant::now() + Duration::from_secs(3);
                    }
                    has_noticed()
                })?;
            }
            Damage => {
                site.machines[victim].kill();
                // The newest may hold nothing that was synced, and would then be a torn tail.
                let path = damage::segments(folder).nth(1);
                path.and_then(|path| damage::behead(&path))
                    .ok_or("a broker has no sealed segment")?;
                site.repair();
                site.wait("a broker to find damage at its start", |_| has_noticed())?;
            }
            _ => _ = self.inflict(site, harm, victim),
        }
        match harm {
            Kill | Freeze | Isolate | Partition | OneWayCut => {
                let is_replaced =
                    |site: &Site<'_>| site.master(SETS[0]).is_some_and(|it| it != victim);
                site.wait(&format!("a new master after {harm:?}"), is_replaced)?;
            }
            FullDisk => {
                // The workload's operator may switch masters meanwhile.
                let (mut full, is_refusal) = (victim, |(_, it): &(_, _)| is_refusal_for_space(it));
                let has_refused = |site: &Site<'_>| {
                    site.history().read(|all| all[events..].iter().any(is_refusal))
                };
                for switches in 0.. {
                    if has_refused(site) {
                        break;
                    } else if switches == MOST_SWITCHES {
                        return Err("no master with a full disk refused a send".into());
                    }
                    let successor = |site: &Site<'_>| site.master(SETS[0]).filter(|it| *it != full);
                    site.wait("a full disk to refuse a send", |site| {
                        has_refused(site) || successor(site).is_some()
                    })?;
                    if let Some(master) = successor(site) {
                        site.repair();
                        full = master;
                        site.machines[full].fill_disk();
                    }
                }
            }
            _ => {}
        }
        self.note(site, harm, "in the opening");
        Ok(())
    }

    fn improvise(&mut self, site: &mut Site<'_>) -> Result<(), String> {
        let is_spoiling = self.rng.u8(..4) == 0;
        // Otherwise the next fault meets the recovery from the last.
        if is_spoiling || self.rng.bool() {
            site.wait_until_sound()?;
        }
        site.let_pass(self.time(0.2, 8.0));
        if is_spoiling {
            site.wait_until_sound()?;
            let harm = SPOILING[self.rng.usize(..SPOILING.len())];
            let victim = self.strike(site, harm);
            site.let_pass(self.time(0.1, 4.0));
            site.repair();
            site.wait_until_sound()?;
            if site.machines[victim].replica.is_none() {
                site.let_pass(CATCHING_UP);
            }
            return Ok(());
        }
        for _ in 0..[1, 1, 2, 3][self.rng.usize(..4)] {
            let harm = PASSING[self.rng.usize(..PASSING.len())];
            self.strike(site, harm);
            // The longest outlast retention.
            site.let_pass(self.time(0.2, 24.0));
        }
        Ok(())
    }

    /// Chooses a victim, a master or the leader as often as any other, and returns it.
    fn strike(&mut self, site: &mut Site<'_>, harm: Harm) -> usize {
        let damaged = damaged_replica(site);
        let may_suffer = |&index: &usize| {
            let Machine { is_spared, replica, .. } = site.machines[index];
            let is_only_victim = damaged.is_none_or(|it| it == index);
            match harm {
                Kill | KillAll => !is_spared,
                FullDisk => !is_spared || replica.is_some(),
                BitRot | Damage => !is_spared && replica.is_some() && is_only_victim,
                Wipe => !is_spared && (replica.is_none() || is_only_victim),
                _ => true,
            }
        };
        let leaders = [site.master(SETS[0]), site.master(SETS[1]), site.leader()];
        let leaders = Vec::from_iter(leaders.into_iter().flatten().filter(may_suffer));
        let all = Vec::from_iter((0..site.machines.len()).filter(may_suffer));
        let (leader, any) = (self.rng.choice(leaders), self.rng.choice(all));
        let victim = leader.filter(|_| self.rng.bool()).or(any).expect("some server may suffer");
        if let Some(what) = self.inflict(site, harm, victim) {
            self.note(site, harm, &what);
        }
        victim
    }

    /// Says what it has done, unless it has found nothing to harm.
    fn inflict(&mut self, site: &mut Site<'_>, harm: Harm, victim: usize) -> Option<String> {
        let (mut hosts, rng) = (site.hosts(), &mut self.rng);
        let (host, servers) = ([hosts[victim]], site.machines.len());
        let machine = &mut site.machines[victim];
        let (name, folder) = (machine.name().to_owned(), machine.server.data_dir());
        match harm {
            Kill | KillAll if !machine.is_up() => return None,
            Kill => machine.kill(),
            KillAll => {
                site.machines.iter_mut().filter(|it| !it.is_spared).for_each(Machine::kill);
                return Some("that are not spared".into());
            }
            KillClient => {
                let client = rng.usize(..CLIENTS);
                site.clients.kill(client);
                return Some(client.to_string());
            }
            // One with a full disk may be ending by itself.
            Freeze if !machine.server.is_active() || machine.is_full() => return None,
            Freeze => machine.server.pause(),
            Isolate => {
                hosts.truncate(if rng.bool() { servers } else { hosts.len() });
                site.cut(&host, &hosts);
                site.cut(&hosts, &host);
            }
            Partition => {
                rng.shuffle(&mut hosts);
                let (side, others) = hosts[rng.usize(..4)..].split_at(rng.usize(1..5));
                site.cut(side, others);
                site.cut(others, side);
                return Some(format!("of {} from {}", site.names(side), site.names(others)));
            }
            OneWayCut => {
                let is_deaf = rng.bool();
                let (from, to) = if is_deaf { (&*hosts, &host[..]) } else { (&host[..], &*hosts) };
                site.cut(from, to);
                return Some(format!("{} {name}", if is_deaf { "to" } else { "from" }));
            }
            FullDisk => machine.fill_disk(),
            BitRot | Damage => {
                if harm == Damage {
                    machine.kill();
                }
                machine.is_damaged = true;
                let spoil = if harm == Damage { damage::mangle } else { damage::flip_a_bit };
                let what = spoil(&rng.choice(damage::files(folder))?, rng)?;
                return Some(format!("on {name}: {what}"));
            }
            Wipe => {
                machine.kill();
                machine.server.wipe();
                machine.is_damaged = false;
            }
        }
        Some(format!("of {name}"))
    }

    fn note(&mut self, site: &Site<'_>, harm: Harm, what: &str) {
        *self.done.entry(harm).or_default() += 1;
        let (at, now) = (site.began.elapsed(), humantime::format_rfc3339_millis(SystemTime::now()));
        println!("{:7.1} s  {now}  {harm:?} {what}", at.as_secs_f64());
    }

    /// Between so many seconds, with each order of magnitude as likely.
    fn time(&mut self, least: f64, most: f64) -> Duration {
        Duration::from_secs_f64(least * (most / least).powf(self.rng.f64()))
    }
}

fn damaged_replica(site: &Site<'_>) -> Option<usize> {
    site.machines.iter().position(|machine| machine.is_damaged)
}

fn is_refusal_for_space(event: &Event) -> bool {
    matches!(event, Event::Sent(_, Outcome::NotStored(why)) if why.contains("into its reserve"))
}
