//! Does harm, and repairs it.
//!
//! It keeps to what the manual promises to survive. So it destroys a copy only while all others are
//! in sync, and lets latent damage build up on only one replica of a set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use apogeemq_client::admin::ClusterInfo;
use apogeemq_trial::workload::is_in_sync;
use fastrand::Rng;

use crate::machine::Death;
use crate::network::{Host, address_of};
use crate::scenario::Scenario;
use crate::world::World;

/// How long a process that is to die in the middle of a write may go without one.
const FUSE: Duration = Duration::from_millis(600);
/// How long after the last fault a report that all is well may still be out of date.
const SETTLING: Duration = Duration::from_millis(500);

/// How long a harm that needs a sound cluster holds the others back, which would crowd it out.
const BIDING: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Kill,
    Terminate,
    Freeze,
    PowerCut,
    /// A power cut of all servers at once.
    Blackout,
    Isolate,
    /// Some hosts against the others, with any left out that reach both sides.
    Partition,
    OneWayCut,
    Delay,
    Reset,
    SlowDisk,
    StalledDisk,
    FailedSync,
    FullDisk,
    BitRot,
    Wipe,
    ClockJump,
}

impl Harm {
    pub const ALL: [Self; 17] = {
        use Harm::*;
        [
            Kill,
            Terminate,
            Freeze,
            PowerCut,
            Blackout,
            Isolate,
            Partition,
            OneWayCut,
            Delay,
            Reset,
            SlowDisk,
            StalledDisk,
            FailedSync,
            FullDisk,
            BitRot,
            Wipe,
            ClockJump,
        ]
    };

    /// Whether it can touch a broker's link to a nameserver or a peer, whichever host it is aimed at.
    fn reaches_others(self) -> bool {
        use Harm::*;
        matches!(self, Blackout | Isolate | Partition | OneWayCut | Delay | Reset)
    }

    pub fn loses_unsynced(self) -> bool {
        matches!(self, Self::PowerCut | Self::Blackout | Self::FailedSync)
    }
}

type Repair = Box<dyn FnOnce(&mut World)>;

pub struct Nemesis<'a> {
    scenario: &'a Scenario,
    /// The hosts before this one may be harmed.
    hosts: Host,
    next_at: Duration,
    repairs: Vec<(Duration, Repair)>,
    calm_since: Duration,
    /// A harm that waits for the cluster to be sound, and until when.
    waiting: Option<(Harm, Duration)>,
    /// By set, the replica on which something has rotted.
    rotting: BTreeMap<usize, Host>,
    pub done: BTreeSet<Harm>,
    /// Those of them that have touched a broker or its links.
    pub suffered: BTreeSet<Harm>,
    rng: Rng,
}

impl<'a> Nemesis<'a> {
    pub fn new(scenario: &'a Scenario, hosts: Host, rng: Rng) -> Self {
        let (next_at, repairs, calm_since, waiting, rotting, done, suffered) = Default::default();
        Self {
            scenario,
            hosts,
            next_at,
            repairs,
            calm_since,
            waiting,
            rotting,
            done,
            suffered,
            rng,
        }
    }

    /// `report` is the nameservers' latest, with the time at which it was asked for.
    pub fn act(&mut self, world: &mut World, report: Option<&(Duration, ClusterInfo)>) {
        self.repair(world, world.now);
        if world.now < self.next_at || self.repairs.len() >= self.scenario.max_faults {
            return;
        }
        let drawn = self.scenario.harms[self.rng.usize(..self.scenario.harms.len())];
        let waiting = self.waiting.take().filter(|(_, until)| world.now < *until);
        let (harm, until) = waiting.unwrap_or((drawn, world.now + BIDING));
        let cluster = report.map(|(_, cluster)| cluster);
        let victims = Vec::from_iter((0..8).map(|_| self.victim(cluster)));
        let Some(host) = victims.into_iter().find(|&host| self.may(harm, host, true)) else {
            return;
        };
        let is_sound = self.repairs.is_empty()
            && report.is_some_and(|(at, it)| *at > self.calm_since + SETTLING && is_in_sync(it))
            && world
                .machines
                .iter()
                .all(|it| it.process.as_ref().is_some_and(|it| it.progress.is_ready.load(Relaxed)));
        let time = Duration::from_millis(2f64.powf(5.0 + 8.7 * self.rng.f64()) as u64);
        self.next_at = world.now + Duration::from_millis(50);
        if !self.may(harm, host, is_sound) {
            self.waiting = Some((harm, until));
        }
        if self.may(harm, host, is_sound)
            && let Some(repair) = self.inflict(world, harm, host, time)
        {
            tracing::warn!("{harm:?} of {} for {time:?}", world.machines[host].name);
            self.done.insert(harm);
            let is_far = self.set_of(host).is_none() && !harm.reaches_others();
            self.suffered.extend((!is_far).then_some(harm));
            self.repairs.push((world.now + time, repair));
            self.next_at =
                self.next_at.max(world.now + self.scenario.respite.mul_f64(self.rng.f64()));
        }
    }

    /// Repairs what is due by `time`.
    pub fn repair(&mut self, world: &mut World, time: Duration) {
        while let Some(index) = self.repairs.iter().position(|(due, _)| *due <= time) {
            self.repairs.remove(index).1(world);
            self.calm_since = world.now;
        }
    }

    /// A master as often as any other host.
    fn victim(&mut self, cluster: Option<&ClusterInfo>) -> Host {
        let sets = cluster.iter().flat_map(|cluster| &cluster.sets);
        let masters: Vec<_> = sets.filter_map(|set| set.master.as_ref()).collect();
        let master = self.rng.choice(masters).filter(|_| self.rng.u8(..5) < 2);
        let found = (0..self.hosts).find(|&host| master == Some(&address_of(host, 10911)));
        found.unwrap_or_else(|| self.rng.usize(..self.hosts))
    }

    fn may(&self, harm: Harm, host: Host, is_sound: bool) -> bool {
        let (scenario, set) = (self.scenario, self.set_of(host));
        let is_only_victim =
            set.is_none_or(|set| self.rotting.get(&set).is_none_or(|it| *it == host));
        let is_server = host < scenario.servers();
        match harm {
            Harm::Blackout => !scenario.minds_unsynced(),
            Harm::PowerCut | Harm::FailedSync if set.is_some() && scenario.minds_unsynced() => {
                is_sound && is_only_victim
            }
            Harm::SlowDisk | Harm::StalledDisk | Harm::FailedSync | Harm::FullDisk => is_server,
            Harm::BitRot => set.is_some() && is_sound && is_only_victim,
            Harm::Wipe if set.is_some() => is_sound && is_only_victim && scenario.replicas > 1,
            Harm::Wipe => is_sound && is_server && scenario.nameservers > 1,
            _ => true,
        }
    }

    fn set_of(&self, host: Host) -> Option<usize> {
        (0..self.scenario.sets).find(|&set| self.scenario.brokers_of(set).contains(&host))
    }

    fn inflict(
        &mut self,
        world: &mut World,
        harm: Harm,
        host: Host,
        time: Duration,
    ) -> Option<Repair> {
        let (is_broker, all) = (self.set_of(host).is_some(), 0..self.hosts);
        if harm.loses_unsynced() && self.scenario.minds_unsynced() {
            // The loss comes a little later, and the others must still be in sync then.
            self.next_at = world.now + FUSE.max(if harm == Harm::FailedSync { time } else { FUSE });
        }
        let machine = &mut world.machines[host];
        Some(match harm {
            Harm::Partition | Harm::Kill if is_broker && self.rng.bool() => {
                self.ambush(world, host)?
            }
            Harm::Kill => self.end(world, host, Death::Kill, time),
            Harm::PowerCut => self.end(world, host, Death::PowerCut, time),
            Harm::Blackout => {
                for host in 0..self.scenario.servers() {
                    world.machines[host].end(Death::PowerCut);
                    world.hold_down(host, time.mul_f64(self.rng.f64()));
                }
                Box::new(|_| ())
            }
            Harm::Terminate => {
                machine.process.as_ref()?.terminate.cancel();
                world.hold_down(host, time);
                Box::new(|_| ())
            }
            Harm::Wipe => {
                machine.end(if self.rng.bool() { Death::Kill } else { Death::PowerCut });
                machine.disk.wipe();
                world.hold_down(host, time);
                if !is_broker {
                    // It has forgotten its votes, so the others must stay up until it has caught up.
                    self.next_at = world.now + time + Duration::from_secs(3);
                }
                Box::new(|_| ())
            }
            Harm::Freeze => {
                machine.process.as_mut()?.is_frozen = true;
                Box::new(move |world| {
                    world.machines[host].process.iter_mut().for_each(|it| it.is_frozen = false)
                })
            }
            Harm::Isolate => {
                let others = if self.rng.bool() { all } else { 0..self.scenario.servers() };
                cut(world, others.flat_map(|other| [(host, other), (other, host)]).collect())
            }
            Harm::Partition => {
                let sides: Vec<_> = all.clone().map(|_| self.rng.u8(..5) / 2).collect();
                let links = all.clone().flat_map(|from| all.clone().map(move |to| (from, to)));
                cut(world, links.filter(|&(from, to)| sides[from] + sides[to] == 1).collect())
            }
            Harm::OneWayCut => {
                let (is_deaf, others) = (self.rng.bool(), all.filter(|_| self.rng.u8(..3) > 0));
                cut(
                    world,
                    others
                        .map(|other| if is_deaf { (other, host) } else { (host, other) })
                        .collect(),
                )
            }
            Harm::Delay => {
                world.network.delay(host, Duration::from_millis(1 << self.rng.u8(5..12)));
                Box::new(move |world| world.network.delay(host, Duration::ZERO))
            }
            Harm::Reset => {
                world.network.reset(host);
                Box::new(|_| ())
            }
            Harm::SlowDisk | Harm::StalledDisk => {
                let slow = (self.rng.f64(), Duration::from_millis(1 << self.rng.u8(4..10)));
                machine.disk.slowness = if harm == Harm::SlowDisk { slow } else { (0.5, time) };
                Box::new(move |world| world.machines[host].disk.slowness = Default::default())
            }
            Harm::FailedSync => {
                machine.process.as_mut()?.may_fail = true;
                machine.disk.fs.fail_syncs(true);
                Box::new(move |world| world.machines[host].disk.fs.fail_syncs(false))
            }
            Harm::FullDisk => {
                machine.disk.fill();
                Box::new(move |world| world.machines[host].disk.make_room())
            }
            Harm::BitRot => {
                let has_peers = self.scenario.replicas > 1;
                let is_derived =
                    |path: &str| path.ends_with("index") || path.ends_with("checkpoint");
                let is_noise = |path: &str| path.ends_with("lock") || path.ends_with("ballast");
                let (path, position) =
                    machine.disk.rot(|path| is_derived(path) || has_peers && !is_noise(path))?;
                tracing::warn!("a bit of byte {position} of {path:?} flips");
                self.rotting.insert(self.set_of(host)?, host);
                Box::new(|_| ())
            }
            Harm::ClockJump => {
                // Up to a year. A process that starts meanwhile finds the right time.
                let (clock, by) =
                    (machine.process.as_ref()?.clock.clone(), 1 << self.rng.u8(8..35));
                clock.jump_ms.store(if self.rng.bool() { by } else { -by }, Relaxed);
                Box::new(move |_| clock.jump_ms.store(0, Relaxed))
            }
        })
    }

    /// Cuts a broker off from some of its peers and kills it a little later, when one may have
    /// fallen out of sync. Chance alone would seldom line those up.
    fn ambush(&mut self, world: &mut World, host: Host) -> Option<Repair> {
        let peers = self.scenario.brokers_of(self.set_of(host)?).filter(|_| self.rng.u8(..3) > 0);
        let heal = cut(world, peers.flat_map(|peer| [(host, peer), (peer, host)]).collect());
        let [delay, downtime] =
            [4000, 2000].map(|most| Duration::from_millis(self.rng.u64(..most)));
        let kill = move |world: &mut World| {
            tracing::warn!("the ambush kills {}", world.machines[host].name);
            let doom = world.machines[host].process.as_ref().and_then(|process| process.doom);
            world.machines[host].end(doom.unwrap_or(Death::Kill));
            world.hold_down(host, downtime);
            heal(world);
        };
        self.repairs.push((world.now + delay, Box::new(kill)));
        Some(Box::new(|_| ()))
    }

    /// Ends a process at once, or in the middle of what its disk does next.
    fn end(&mut self, world: &mut World, host: Host, death: Death, time: Duration) -> Repair {
        world.hold_down(host, time);
        let machine = &mut world.machines[host];
        match &mut machine.process {
            Some(process) if host < self.scenario.servers() && self.rng.bool() => {
                process.doom = Some(death);
                machine.disk.break_within(30);
                let fuse = move |world: &mut World| {
                    let machine = &mut world.machines[host];
                    if let Some(death) = machine.process.as_ref().and_then(|process| process.doom) {
                        machine.end(death);
                    }
                };
                self.repairs.push((world.now + FUSE, Box::new(fuse)));
            }
            _ => machine.end(death),
        }
        Box::new(|_| ())
    }
}

fn cut(world: &mut World, links: Vec<(Host, Host)>) -> Repair {
    tracing::warn!("cutting {links:?}");
    world.network.cut(&links);
    Box::new(move |world| world.network.heal(&links))
}
