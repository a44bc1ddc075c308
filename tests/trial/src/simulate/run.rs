//! One run, from its seed to its verdict.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_client::Client;
use apogeemq_client::admin::ClusterInfo;
use apogeemq_trial::workload::{Trial, is_in_sync};
use apogeemq_trial::{Event, check, read_log};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::disk::DATA_DIR;
use crate::logs::{self, NOW, SPEAKER};
use crate::machine::{Errand, Program};
use crate::nemesis::Nemesis;
use crate::scenario::Scenario;
use crate::world::World;

/// How long each step of the recovery may take, in simulated time.
const PATIENCE: Duration = Duration::from_secs(60);
const SHOWN_VIOLATIONS: usize = 8;

/// A client that nothing harms. It prepares the trial, watches the cluster, and concludes.
struct Director {
    scenario: Scenario,
    trial: Trial,
    report: Mutex<Option<(Duration, ClusterInfo)>>,
    is_prepared: AtomicBool,
    calm: CancellationToken,
    is_done: AtomicBool,
}

/// Prints the verdict, and returns whether every promise was kept.
pub fn run(seed: u64, log: bool) -> bool {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    if log {
        println!("{scenario:?}");
        logs::print();
    }
    stop_at_any_panic(seed);

    let mut world = World::new(scenario.step, rng.fork());
    let director = populate(&mut world, &scenario);
    let mut nemesis = Nemesis::new(&scenario, world.machines.len() - 1, rng.fork());
    while !director.is_prepared.load(Relaxed) && !director.is_done.load(Relaxed) {
        world.step();
    }
    // The cluster was prepared in peace, which is quicker.
    world.machines.iter_mut().for_each(|machine| machine.disk.jitter = scenario.jitter.0);
    world.network.set_jitter(scenario.jitter.1);
    let calm_at = world.now + scenario.length;
    world.down_until.fill(world.now);
    while world.now < calm_at {
        nemesis.act(&mut world, director.report.lock().as_ref());
        world.step();
    }
    tracing::warn!("the faults are over");
    nemesis.repair(&mut world, Duration::MAX);
    world.down_until.fill(world.now);
    // A stalled job or a slow stop may outlast its fault.
    let deadline = world.now + PATIENCE;
    while !director.is_done.load(Relaxed) {
        if world.now > deadline || !world.machines.iter().any(|it| it.is_still_ailing(world.now)) {
            director.calm.cancel();
        }
        world.step();
        world.machines.iter_mut().for_each(|machine| machine.restore_if_it_cannot_start());
    }
    record_logs(&mut world, &scenario);

    let mut violations = check(&world.history, scenario.rules(&nemesis.suffered));
    violations.dedup();
    let verdict = if violations.is_empty() { "passed" } else { "FAILED" };
    let (events, time) = (world.history.read(<[_]>::len), world.now.as_secs());
    println!("seed {seed} {verdict}: {events} events in {time} s, digest {:016x}", digest(&world));
    println!("covered: {}", Vec::from_iter(covered(&world, &scenario, &nemesis)).join(" "));
    violations.iter().take(SHOWN_VIOLATIONS).for_each(|violation| println!("  {violation}"));
    // Ending the processes in good order would only take time.
    std::mem::forget(world);
    violations.is_empty()
}

/// A runtime would catch a task's panic, and carry on.
fn stop_at_any_panic(seed: u64) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        println!("seed {seed} FAILED: at {:?}, {} {panic}", NOW.get(), SPEAKER.get());
        report(panic);
        std::process::exit(1);
    }));
}

fn populate(world: &mut World, scenario: &Scenario) -> Arc<Director> {
    for host in 0..scenario.nameservers {
        world.add(
            format!("ns-{}", host + 1),
            Program::Nameserver(scenario.nameserver(host)),
            scenario.skew,
        );
    }
    for (set, id) in
        (0..scenario.sets).flat_map(|set| (0..scenario.replicas).map(move |id| (set, id)))
    {
        let config = scenario.broker(set, id);
        world.add(format!("{}{id}", config.name), Program::Broker(config), scenario.skew);
    }
    let trial = Trial::new(scenario.plan.clone(), world.history.clone());
    let client = |timeout, errand| {
        Program::Client(scenario.nameserver_addresses().join(","), timeout, errand)
    };
    for number in 0..scenario.plan.services {
        let program = client(scenario.client_timeout, Errand::Serve(trial.clone(), number));
        let host = world.add(format!("service-{number}"), program, scenario.skew);
        world.hold_down(host, Duration::MAX);
    }
    let (report, is_prepared, calm, is_done) = Default::default();
    let director = Arc::new(Director {
        scenario: scenario.clone(),
        trial,
        report,
        is_prepared,
        calm,
        is_done,
    });
    let own = director.clone();
    let errand = Errand::Direct(Arc::new(move |client| Box::pin(own.clone().direct(client))));
    world.add("director".into(), client(Duration::from_secs(10), errand), Duration::ZERO);
    director
}

impl Director {
    async fn direct(self: Arc<Self>, client: Client) {
        let story = async {
            let brokers = self.scenario.sets * self.scenario.replicas;
            let is_up = |(_, cluster): &(_, ClusterInfo)| {
                is_in_sync(cluster)
                    && cluster.sets.iter().flat_map(|set| &set.brokers).count() == brokers
            };
            while !self.report.lock().as_ref().is_some_and(is_up) {
                assert!(NOW.get() < PATIENCE, "the cluster has not started");
                sleep(Duration::from_millis(50)).await;
            }
            self.trial.prepare(&client).await.expect("a sound cluster takes topics and groups");
            self.is_prepared.store(true, Relaxed);
            self.calm.cancelled().await;
            self.trial.conclude(&client, PATIENCE).await;
        };
        tokio::select! {
            () = story => self.is_done.store(true, Relaxed),
            () = self.watch(&client) => {}
        }
        std::future::pending().await
    }

    async fn watch(&self, client: &Client) {
        loop {
            let (admin, asked_at) = (client.admin(), NOW.get());
            let cluster = admin.cluster().await.ok();
            // With fixed roles it is for the operator to choose a master if broker 0 is out of sync.
            let is_needed = !self.scenario.auto_failover && self.calm.is_cancelled();
            for set in cluster
                .iter()
                .flat_map(|it| &it.sets)
                .filter(|set| is_needed && set.master.is_none())
            {
                for broker in set.brokers.iter().filter(|_| !set.brokers[0].in_sync) {
                    _ = admin.elect_master(&set.name, broker.id, false).await;
                }
            }
            *self.report.lock() = cluster.map(|cluster| (asked_at, cluster));
            sleep(Duration::from_millis(250)).await;
        }
    }
}

fn record_logs(world: &mut World, scenario: &Scenario) {
    for machine in &world.machines[scenario.nameservers..scenario.servers()] {
        let Program::Broker(config) = &machine.program else { continue };
        world.history.record(
            match read_log(Arc::new(machine.disk.fs.after_kill()), DATA_DIR.as_ref()) {
                Ok(records) => Event::Log {
                    set: config.name.as_str().into(),
                    replica: config.id,
                    checksums: records
                        .iter()
                        .map(|it| (it.sequence().0, it.tip().checksum))
                        .collect(),
                },
                // Damage that nobody has read has not been mended.
                Err(_) if machine.disk.has_rotted() => continue,
                Err(error) => Event::Surprise(format!("the log of {}: {error}", machine.name)),
            },
        );
    }
}

/// Differs if any byte on the network or any event differs, or its time.
fn digest(world: &World) -> u64 {
    let mut hasher = DefaultHasher::new();
    world.network.digest().hash(&mut hasher);
    world.history.read(|events| {
        events.iter().for_each(|(at, event)| (at, std::mem::discriminant(event)).hash(&mut hasher));
    });
    hasher.finish()
}

fn covered(world: &World, scenario: &Scenario, nemesis: &Nemesis<'_>) -> BTreeSet<String> {
    let has_file = |suffix| world.machines.iter().any(|machine| machine.disk.has_file(suffix));
    let work = [("Retention", has_file("snapshot")), ("Compaction", has_file(".kept"))];
    let work = work.into_iter().filter(|(_, has_run)| *has_run).map(|(name, _)| name.into());
    let harms = nemesis.done.iter().map(|harm| format!("{harm:?}"));
    let features = scenario.plan.features.iter().map(|feature| format!("{feature:?}"));
    work.chain(harms)
        .chain(features)
        .chain([format!("{:?}", scenario.rules(&nemesis.suffered).promise)])
        .collect()
}
