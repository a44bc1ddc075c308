//! A server that keeps its folder and address from one run to the next.

use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::network::Proxy;
use crate::{Address, Bridge, Metrics, Network, Port, Process, Program, Release, Signal, http_get};

/// A server's processes, oldest first.
pub(crate) type Runs = Mutex<Vec<Arc<Process>>>;

/// A nameserver or a broker that keeps its data folder and address from one run to the next.
pub struct Server {
    // Declared first, so that the processes are dead before their folder and port are released.
    runs: Arc<Runs>,
    is_paused: AtomicBool,
    program: &'static str,
    release: Mutex<Release>,
    ready_line: &'static str,
    flags: Mutex<Vec<String>>,
    host: Option<Address>,
    port: Port,
    http: Port,
    proxy: Option<Proxy>,
    folder: TempDir,
}

impl Server {
    /// A nameserver with these flags besides `--listen` and `--data-dir`, not yet started.
    pub fn nameserver(port: Port, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new("apogee-nameserver", "listening", port, flags)
    }

    /// A broker with these flags besides `--listen` and `--data-dir`, not yet started.
    pub fn broker(port: Port, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::new("apogee-broker", "ready to serve", port, flags)
    }

    fn new(
        program: &'static str,
        ready_line: &'static str,
        port: Port,
        flags: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let flags = Mutex::new(flags.into_iter().map(Into::into).collect());
        let folder = TempDir::with_prefix("apogeemq-").expect("create a data folder");
        let (runs, is_paused, release) = Default::default();
        Self {
            runs,
            is_paused,
            program,
            release,
            ready_line,
            flags,
            host: None,
            port,
            http: Port::reserve(),
            proxy: None,
            folder,
        }
    }

    /// Gives it a host on `bridge`, if there is one.
    pub(crate) fn on(mut self, bridge: Option<&Bridge>) -> Self {
        self.host = bridge.map(|bridge| bridge.plug_in(bridge.unused_address()));
        self
    }

    /// Has it reached through a proxy of `network`, if there is one.
    pub(crate) fn behind(mut self, network: Option<&Network>) -> Self {
        if let Some(network) = network {
            self.proxy = Some(network.proxy(Port::reserve(), self.listen_address(), &self.runs));
            self.set_flag("--advertise", &self.address());
        }
        self
    }

    /// The `HOST:PORT` at which others reach it.
    pub fn address(&self) -> String {
        self.proxy.as_ref().map_or_else(|| self.listen_address(), |proxy| proxy.port.address())
    }

    /// The `HOST:PORT` that it binds, past any proxy.
    pub fn listen_address(&self) -> String {
        self.address_of(&self.port)
    }

    /// Its host, in a cluster that is [on a bridge](crate::ClusterBuilder::on).
    #[track_caller]
    pub fn host(&self) -> Address {
        self.host.expect("the cluster was not built on a bridge")
    }

    /// Its data folder.
    pub fn data_dir(&self) -> &Path {
        self.folder.path()
    }

    /// The process id of its latest run.
    pub fn pid(&self) -> u32 {
        self.process().pid()
    }

    /// The log of its latest run.
    pub fn log(&self) -> String {
        self.process().stderr()
    }

    /// Whether it has been started and has not ended.
    pub fn is_running(&self) -> bool {
        self.runs.lock().last().is_some_and(|run| run.exit_status().is_none())
    }

    /// Whether it is running and not paused.
    pub fn is_active(&self) -> bool {
        self.is_running() && !self.is_paused.load(Ordering::Relaxed)
    }

    /// Empties its data folder, as if its disk had been replaced.
    #[track_caller]
    pub fn wipe(&self) {
        assert!(!self.is_running(), "the server at {} is still running", self.address());
        // The folder itself stays, since it may be a mount point.
        for entry in std::fs::read_dir(self.data_dir()).expect("list a data folder") {
            let path = entry.expect("list a data folder").path();
            let remove = if path.is_dir() { std::fs::remove_dir_all } else { std::fs::remove_file };
            remove(path).expect("wipe");
        }
    }

    /// Adds a flag for later runs, or changes its value.
    pub fn set_flag(&self, flag: &str, value: &str) {
        let mut flags = self.flags.lock();
        match flags.iter().position(|word| word == flag) {
            Some(at) => flags[at + 1] = value.into(),
            None => flags.extend([flag.into(), value.into()]),
        }
    }

    /// Has later runs be of that release.
    pub fn set_release(&self, release: Release) {
        *self.release.lock() = release;
    }

    /// Gives later runs an HTTP listener, which no partition affects.
    pub fn serve_http(&self) {
        self.set_flag("--http", &self.address_of(&self.http));
    }

    /// The status and the body of `GET path`, after [`serve_http`](Self::serve_http).
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        http_get(&self.address_of(&self.http), path)
    }

    /// Its metrics, after [`serve_http`](Self::serve_http).
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics::scrape(&self.address_of(&self.http))
    }

    /// Its command line. [`Program::run`] it where the server should refuse to start.
    pub fn program(&self) -> Program {
        self.program_on(&self.port)
    }

    /// Its command line with another port, for a second process on the same folder.
    pub fn program_on(&self, port: &Port) -> Program {
        let program = Program::server(self.program, *self.release.lock());
        let on_host = self.host.map(|host| host.enter().arg(program.path()));
        on_host
            .unwrap_or(program)
            .args(["--listen", &self.address_of(port), "--data-dir"])
            .arg(self.data_dir())
            .args(self.flags.lock().iter())
    }

    /// Starts it without waiting.
    #[track_caller]
    pub fn launch(&self) {
        self.launch_as(self.program());
    }

    /// Starts it without waiting, from a [command line](Self::program) that the test has added to.
    #[track_caller]
    pub fn launch_as(&self, program: Program) {
        assert!(!self.is_running(), "the server at {} is already running", self.address());
        self.is_paused.store(false, Ordering::Relaxed);
        // Locked first, so that a proxy which the process calls at once can tell who it is.
        let mut runs = self.runs.lock();
        runs.push(Arc::new(program.spawn()));
    }

    /// Waits until a nameserver listens, a master takes sends, or a slave is in sync.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_for_log(self.ready_line);
    }

    /// Whether its latest run has come as far as [`wait_ready`](Self::wait_ready) waits for.
    pub fn is_ready(&self) -> bool {
        self.log().contains(self.ready_line)
    }

    /// Starts it and waits until it is ready.
    #[track_caller]
    pub fn start(&self) {
        self.launch();
        self.wait_ready();
    }

    /// Kills it if it is running, starts it again and waits until it is ready.
    #[track_caller]
    pub fn restart(&self) {
        self.kill();
        self.start();
    }

    /// Waits until the log of its latest run contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.process().wait_for_stderr(text);
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        self.process().wait()
    }

    /// Sends SIGKILL and waits for it to end.
    #[track_caller]
    pub fn kill(&self) {
        self.process().signal(Signal::KILL);
        self.wait_for_exit();
    }

    /// Sends SIGTERM.
    pub fn ask_to_stop(&self) {
        self.process().signal(Signal::TERM);
    }

    /// Sends SIGTERM and waits for it to end.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.ask_to_stop();
        self.wait_for_exit()
    }

    /// Freezes it. Its connections stay open and silent.
    pub fn pause(&self) {
        self.is_paused.store(true, Ordering::Relaxed);
        self.process().pause();
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.process().signal(Signal::CONT);
        self.is_paused.store(false, Ordering::Relaxed);
    }

    fn address_of(&self, port: &Port) -> String {
        self.host.map_or_else(|| port.address(), |host| format!("{host}:{}", port.number()))
    }

    #[track_caller]
    fn process(&self) -> Arc<Process> {
        self.runs.lock().last().cloned().expect("the server has never been started")
    }
}
