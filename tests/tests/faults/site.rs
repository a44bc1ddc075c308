//! Three nameservers and two sets of three, each on a host of its own, and their clients.
//!
//! All runs on the test's thread but the clients, so the site moves on only while it is waited on.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use apogeemq_client::Client;
use apogeemq_client::admin::ClusterInfo;
use apogeemq_tests::{Address, Bridge, Cluster};
use apogeemq_trial::History;
use apogeemq_trial::workload::{Trial, is_in_sync};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::clients::Clients;
use crate::machine::Machine;
use crate::usage::Usage;

/// The processes of the second set, and the first nameserver, are never ended.
pub const SETS: [&str; 2] = ["broker-a", "broker-b"];
/// How long any one step of a recovery may take. TCP backs off during a partition, and RocketMQ's
/// client waits 30 s for a pull and rebalances every 20 s.
const PATIENCE: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(100);
const SAMPLING_INTERVAL: Duration = Duration::from_secs(1);
const ASKING_INTERVAL: Duration = Duration::from_millis(500);
const PURGING_INTERVAL: Duration = Duration::from_secs(10);
/// How long the nameservers may take to hear that a broker is no longer well.
const SETTLING: Duration = Duration::from_secs(1);

/// What the nameservers have said last, and when they were asked.
type Report = Arc<Mutex<Option<(Instant, ClusterInfo)>>>;

pub struct Site<'a> {
    pub machines: Vec<Machine<'a>>,
    pub clients: Clients,
    pub began: Instant,
    bridge: &'a Bridge,
    cuts: Vec<(Address, Vec<Address>)>,
    trial: Trial,
    director: Client,
    report: Report,
    purging: JoinHandle<()>,
    repaired_at: Instant,
    sampled_at: Instant,
    runtime: Runtime,
}

pub fn cluster(bridge: &Arc<Bridge>) -> Cluster {
    let small = "--segment-size 128KiB --retention 16s --disk-reserve 2MiB";
    let checks = "--transaction-check-after 1s --transaction-check-interval 2s \
                  --transaction-max-checks 1000000";
    (Cluster::builder().nameservers(3).sets(SETS.len()).replicas(3).on(bridge.clone()))
        .nameserver_flags(["--snapshot-entries", "50"])
        .broker_flags(small.split(' ').chain(checks.split(' ')))
        .master_flags(["--role", "SYNC_MASTER", "--flush", "SYNC_FLUSH"])
        .build()
}

impl<'a> Site<'a> {
    pub fn start(
        cluster: &'a Cluster,
        bridge: &'a Bridge,
        trial: Trial,
        logs: &Path,
        rng: Rng,
    ) -> Self {
        let (began, history, mut machines) = (Instant::now(), trial.history(), Vec::new());
        let mut add = |name, server, replica, is_spared| {
            let mut machine = Machine::start(name, server, replica, logs, history);
            machine.is_spared = is_spared;
            machines.push(machine);
        };
        for (server, id) in cluster.nameservers().iter().zip(1..) {
            add(format!("nameserver-{id}"), server, None, id == 1);
        }
        for (number, set) in SETS.into_iter().enumerate() {
            for (server, id) in cluster.replicas(number).iter().zip(0..) {
                add(format!("{set}-{id}"), server, Some((set, id)), number > 0);
            }
        }
        cluster.servers().for_each(|server| server.wait_ready());

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let director = runtime.block_on(Client::connect(cluster.addresses())).unwrap();
        runtime
            .block_on(trial.prepare(&director))
            .expect("a sound cluster takes topics and groups");
        let report = Report::default();
        runtime.spawn(keep_asking(director.clone(), report.clone()));
        let (own, client) = (trial.clone(), director.clone());
        Self {
            purging: runtime
                .spawn(async move { own.purge_dead_letters(&client, PURGING_INTERVAL).await }),
            clients: Clients::start(&trial, cluster.addresses(), bridge, logs, rng),
            cuts: Vec::new(),
            repaired_at: Instant::now(),
            sampled_at: began,
            machines,
            began,
            bridge,
            trial,
            director,
            report,
            runtime,
        }
    }

    pub fn history(&self) -> &History {
        self.trial.history()
    }

    /// Those of the servers, then that of the services, and that of the guest.
    pub fn hosts(&self) -> Vec<Address> {
        let servers = self.machines.iter().map(|machine| machine.server.host());
        servers.chain([Address::OWN, self.clients.guest_host]).collect()
    }

    pub fn names(&self, hosts: &[Address]) -> String {
        let names = self.machines.iter().map(Machine::name).chain(["services", "guest"]);
        let chosen = names.zip(self.hosts()).filter(|(_, host)| hosts.contains(host));
        Vec::from_iter(chosen.map(|(name, _)| name)).join(",")
    }

    /// The machine that was last reported to be a set's master.
    pub fn master(&self, set: &str) -> Option<usize> {
        self.find(|cluster| cluster.sets.iter().find(|it| it.name == set)?.master.as_ref())
    }

    /// The machine that was last reported to lead the nameservers.
    pub fn leader(&self) -> Option<usize> {
        self.find(|cluster| Some(&cluster.nameservers.iter().find(|it| it.is_leader)?.address))
    }

    /// Loses every packet from any of `from` to any other of `to`.
    pub fn cut(&mut self, from: &[Address], to: &[Address]) {
        for &from in from {
            let to = Vec::from_iter(to.iter().copied().filter(|&to| to != from));
            self.bridge.cut(from, &to);
            self.cuts.push((from, to));
        }
    }

    /// Undoes all that can be undone.
    pub fn repair(&mut self) {
        self.cuts.drain(..).for_each(|(from, to)| self.bridge.heal(from, &to));
        self.machines.iter_mut().for_each(Machine::repair);
        self.clients.repair();
        self.repaired_at = Instant::now();
    }

    pub fn let_pass(&mut self, time: Duration) {
        let began = Instant::now();
        while began.elapsed() < time {
            self.tick();
        }
    }

    pub fn wait(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&Self) -> bool,
    ) -> Result<(), String> {
        let began = Instant::now();
        while !condition(self) {
            if began.elapsed() > PATIENCE {
                let report = self.report.lock();
                return Err(format!("waited {PATIENCE:?} in vain for {what}; {report:?}"));
            }
            self.tick();
        }
        Ok(())
    }

    /// Waits until every server and the guest are up, and every replica in sync, which takes a repair first.
    pub fn wait_until_sound(&mut self) -> Result<(), String> {
        self.wait("the guest to start", |site| site.clients.guest().is_ready())?;
        self.wait("every replica to be in sync", |site| {
            let is_well = |(at, it): &(_, _)| *at > site.repaired_at + SETTLING && is_in_sync(it);
            site.machines.iter().all(Machine::is_ready)
                && site.report.lock().as_ref().is_some_and(is_well)
        })?;
        self.machines.iter().for_each(Machine::remove_discarded_files);
        Ok(())
    }

    /// Demands progress of every client, and has the trial read everything back.
    pub fn conclude(&mut self) -> Result<(), String> {
        self.purging.abort();
        self.wait_until_sound()?;
        self.clients.guest().wind_down();
        self.wait("the guest's last send to get SEND_OK", |site| site.clients.guest().is_done())?;
        let (trial, director) = (self.trial.clone(), self.director.clone());
        let audit = self.runtime.spawn(async move { trial.conclude(&director, PATIENCE).await });
        while !audit.is_finished() {
            self.tick();
        }
        self.runtime.block_on(audit).map_err(|panic| panic.to_string())
    }

    /// Ends everything, records the replicas' logs, and returns what each server has used.
    pub fn stop(mut self) -> Vec<Usage> {
        drop((self.clients, self.runtime));
        // Frozen first, so that none is promoted and writes a record as the others die.
        self.machines.iter().filter(|it| it.is_ready()).for_each(|it| it.server.pause());
        self.machines.iter_mut().for_each(Machine::kill);
        self.machines.iter().for_each(Machine::record_log);
        self.machines.into_iter().map(|machine| machine.usage).collect()
    }

    fn tick(&mut self) {
        std::thread::sleep(TICK);
        self.machines.iter_mut().for_each(Machine::supervise);
        self.clients.supervise();
        if self.sampled_at.elapsed() > SAMPLING_INTERVAL {
            self.sampled_at = Instant::now();
            self.machines.iter_mut().for_each(Machine::sample);
        }
    }

    fn find(&self, address: impl Fn(&ClusterInfo) -> Option<&String>) -> Option<usize> {
        let report = self.report.lock();
        let address = address(&report.as_ref()?.1)?;
        self.machines.iter().position(|machine| machine.server.address() == *address)
    }
}

async fn keep_asking(client: Client, report: Report) {
    loop {
        let asked_at = Instant::now();
        let cluster = client.admin().cluster().await.ok();
        *report.lock() = cluster.map(|cluster| (asked_at, cluster));
        tokio::time::sleep(ASKING_INTERVAL).await;
    }
}
