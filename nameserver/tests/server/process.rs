//! Nameserver processes that end with their test.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep};

use crate::caller::Caller;

pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

/// A nameserver's address and folder, and its process while there is one.
pub struct Node {
    pub address: String,
    pub flags: Vec<String>,
    home: TempDir,
    child: Option<Child>,
    /// Bound and never listening. On Linux the server can bind beside it, and nobody else is given
    /// the port while the server is down.
    _reservation: Option<TcpSocket>,
}

impl Node {
    pub fn new(flags: &[&str]) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self {
            address: socket.local_addr().unwrap().to_string(),
            flags: flags.iter().map(|flag| flag.to_string()).collect(),
            home: tempfile::tempdir().unwrap(),
            child: None,
            _reservation: cfg!(target_os = "linux").then_some(socket),
        }
    }

    pub async fn started(flags: &[&str]) -> Self {
        let mut node = Self::new(flags);
        node.start().await;
        node
    }

    /// Nameservers 1 to `count` of one cluster, not yet started.
    pub fn group(count: usize, flags: &[&str]) -> Vec<Self> {
        let mut nodes: Vec<_> = (0..count).map(|_| Self::new(flags)).collect();
        let peers: Vec<_> =
            (1..).zip(&nodes).map(|(id, n)| format!("{id}={}", n.address)).collect();
        for (id, node) in (1..).zip(&mut nodes) {
            node.flags.extend([format!("--id={id}"), format!("--peers={}", peers.join(","))]);
        }
        nodes
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home().join("apogee-data/nameserver")
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_apogee-nameserver"));
        command.current_dir(self.home()).args(["--listen", &self.address]).args(&self.flags);
        command
    }

    pub fn spawn(&mut self, mut command: Command) {
        self.kill();
        self.child = Some(command.spawn().unwrap());
    }

    pub async fn start(&mut self) {
        self.spawn_logged();
        let listening = async || self.log().contains("listening address=").then_some(());
        eventually("the nameserver to listen", listening).await;
    }

    /// Starts it, expects it to fail, and returns its exit status and what it said.
    pub async fn refusal_to_start(&mut self) -> (i32, String) {
        self.spawn_logged();
        (self.exit_status().await, self.log())
    }

    pub async fn exit_status(&mut self) -> i32 {
        let child = self.child.as_mut().unwrap();
        eventually("the nameserver to exit", async || child.try_wait().unwrap())
            .await
            .code()
            .unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        let pid = self.pid();
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            // Its other threads run on until one of them has been scheduled to take the signal.
            assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// What the last start has logged.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.home().join("stderr")).unwrap_or_default()
    }

    pub async fn await_log(&self, words: &str) {
        eventually(words, async || self.log().contains(words).then_some(())).await;
    }

    pub async fn caller(&self) -> Caller {
        Caller::connect(&self.address).await
    }

    fn spawn_logged(&mut self) {
        self.kill();
        let mut command = self.command();
        command.stderr(File::create(self.home().join("stderr")).unwrap());
        self.spawn(command);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the nameserver at {}\n{}", self.address, self.log());
        }
    }
}
