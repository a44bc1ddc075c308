//! A [`Plan`] on hosts that have their own addresses, names and files.
//!
//! Each test runs in network, mount and process namespaces of its own, so whatever it sets up goes
//! with it, and it reaches nothing else.

mod load;
mod names;
mod root;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use apogeemq_tests::{Address, Bridge, DEADLINE, Process, Program, Signal, http_get};
use parking_lot::Mutex;

pub use self::load::Load;
use self::names::Names;
use self::root::Root;
use crate::plans::{Launch, Plan, Server};

pub struct Site {
    hosts: Vec<Host>,
    command_line: Root,
    plan: Plan,
}

pub struct Host {
    server: Server,
    network: Arc<Bridge>,
    names: Arc<Names>,
    address: Mutex<Address>,
    /// Oldest first, and kept so that a failure shows each log.
    runs: Mutex<Vec<Process>>,
}

impl Site {
    /// Starts every server at once, and waits until all are ready.
    pub fn start(mut plan: Plan) -> Self {
        let network = Arc::new(Bridge::create());
        let names = Arc::new(Names::create(&network));
        let hosts = Vec::from_iter(plan.servers.drain(..).map(|server| Host {
            address: Mutex::new(network.plug_in(network.unused_address())),
            network: network.clone(),
            names: names.clone(),
            runs: Mutex::default(),
            server,
        }));
        hosts.iter().for_each(Host::launch);
        hosts.iter().for_each(Host::publish_address);
        hosts.iter().for_each(Host::wait_ready);
        Self { hosts, command_line: Root::create("operator", &plan.command_line), plan }
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The hosts of each set and those of the nameservers, by rising id.
    pub fn groups(&self) -> BTreeMap<&str, Vec<&Host>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.hosts
            .iter()
            .for_each(|host| groups.entry(&*host.server.group).or_default().push(host));
        groups
    }

    /// `apogee` with these words, as the deployment's operator runs it.
    pub fn apogee(&self, words: &str) -> Program {
        self.command_line.enter(Program::tool("env")).args(words.split(' '))
    }

    /// Makes the same, but with the volume of `host`. It may be called once for each host.
    pub fn apogee_on(&self, host: &Host) -> impl Fn(&str) -> Program {
        let launch = self.plan.command_line.with_state(host.state());
        let root = Root::create(&format!("operator-on-{}", host.name()), &launch);
        move |words| root.enter(Program::tool("env")).args(words.split(' '))
    }

    /// `apogee` with no user, but with what TLS asks for.
    pub fn stranger(&self) -> Program {
        let tls = self.plan.tls.iter().flat_map(|folder| {
            [("ca", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key")]
                .map(|(flag, file)| format!("--tls-{flag}={}", folder.join(file).display()))
        });
        Program::apogee().args(["-n", &self.plan.nameservers]).args(tls)
    }

    /// Gives each host, none of which may be running, the address that the next one had.
    pub fn rotate_addresses(&self) {
        let mut addresses = Vec::from_iter(self.hosts.iter().map(Host::unplug));
        addresses.rotate_left(1);
        for (host, address) in self.hosts.iter().zip(addresses) {
            *host.address.lock() = host.network.plug_in(address);
        }
    }
}

impl Host {
    /// Starts its server without waiting.
    pub fn launch(&self) {
        self.run(&self.server.launch);
    }

    /// Starts it as the manual says to after a recovery of the nameservers.
    pub fn launch_after_recovery(&self) {
        self.run(&self.server.after_recovery);
    }

    pub fn name(&self) -> &str {
        &self.server.name
    }

    /// The folder that holds its data folder.
    pub fn state(&self) -> &Path {
        &self.server.state
    }

    /// Sends SIGTERM, and expects a clean end.
    pub fn stop(&self) {
        assert!(self.end(Signal::TERM).success(), "{} did not stop cleanly", self.server.name);
    }

    /// Loses its network and then its power, so that no connection is closed.
    pub fn vanish(&self) {
        self.unplug();
        self.end(Signal::KILL);
    }

    /// Leaves its address dead. Its name goes on leading there.
    pub fn unplug(&self) -> Address {
        let address = *self.address.lock();
        self.network.unplug(address);
        address
    }

    /// Starts it at an address that nobody has had, to which its name leads only once it runs.
    pub fn return_elsewhere(&self) {
        *self.address.lock() = self.network.plug_in(self.network.unused_address());
        self.launch();
        assert_eq!(self.get("/healthz").0, 200);
        self.publish_address();
    }

    pub fn publish_address(&self) {
        self.names.publish(&self.server.name, *self.address.lock());
    }

    /// Waits until the deployment's own check passes for the first time.
    pub fn wait_ready(&self) {
        let started = Instant::now();
        while let (503, reason) = self.get(&self.server.readiness.1) {
            assert!(started.elapsed() < DEADLINE, "{reason}");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    pub fn wait_for_log(&self, text: &str) {
        self.runs.lock().last().expect("it has been started").wait_for_stderr(text);
    }

    /// Whether it is its set's master, or the nameservers' leader.
    pub fn leads(&self) -> bool {
        let metrics = self.get("/metrics").1;
        let is_role = |line: &&str| {
            ["apogee_master{", "apogee_raft_leader{"].iter().any(|it| line.starts_with(it))
        };
        metrics.lines().filter(is_role).any(|line| line.ends_with(" 1"))
    }

    /// Each run has a new root, since its data folder may have been replaced.
    fn run(&self, launch: &Launch) {
        let mut runs = self.runs.lock();
        let root = Root::create(&format!("{}-{}", self.server.name, runs.len()), launch);
        runs.push(root.enter(self.address.lock().enter()).spawn());
    }

    fn get(&self, path: &str) -> (u16, String) {
        let address = format!("{}:{}", self.address.lock(), self.server.readiness.0);
        self.wait_for_log("serving /metrics");
        let answer = http_get(&address, path);
        assert!(matches!(answer.0, 200 | 503), "{path}: {answer:?}");
        answer
    }

    fn end(&self, signal: Signal) -> std::process::ExitStatus {
        let runs = self.runs.lock();
        let run = runs.last().expect("it has been started");
        run.signal(signal);
        run.wait()
    }
}
