//! A server, its small disk, and what an operator's supervisor does for it.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use apogeemq_store::fs::OsFileSystem;
use apogeemq_tests::{Program, Server};
use apogeemq_trial::{Event, History, read_log};

use crate::usage::{Sample, Usage};

const DISK_SIZE: &str = "size=32m";
const RESTART_DELAY: Duration = Duration::from_secs(1);

pub struct Machine<'a> {
    pub server: &'a Server,
    /// A broker's set and id.
    pub replica: Option<(&'static str, u32)>,
    /// Whether its process has to last the whole run, so that a leak shows.
    pub is_spared: bool,
    /// Whether it may have damage that nobody has come across.
    pub is_damaged: bool,
    pub usage: Usage,
    state: State,
    /// A file without a name that takes all the free space.
    filler: Option<File>,
    has_met_full_disk: bool,
    /// What all of its ended runs have logged.
    log: File,
    history: History,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Starting,
    Ready,
    Ended(Instant),
    HeldDown,
}

impl<'a> Machine<'a> {
    pub fn start(
        name: String,
        server: &'a Server,
        replica: Option<(&'static str, u32)>,
        logs: &Path,
        history: &History,
    ) -> Self {
        let mount = Program::tool("mount").args(["-t", "tmpfs", "-o", DISK_SIZE, "tmpfs"]);
        mount.arg(server.data_dir()).run().assert_success();
        let mut machine = Self {
            log: File::create(logs.join(format!("{name}.log"))).unwrap(),
            usage: Usage::new(name, replica.is_some()),
            state: State::HeldDown,
            filler: None,
            history: history.clone(),
            is_spared: false,
            is_damaged: false,
            has_met_full_disk: false,
            server,
            replica,
        };
        machine.launch();
        machine
    }

    pub fn name(&self) -> &str {
        &self.usage.name
    }

    /// Whether its present process has been in sync or, for a nameserver, listens.
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Starting | State::Ready)
    }

    pub fn is_full(&self) -> bool {
        self.filler.is_some()
    }

    pub fn supervise(&mut self) {
        match self.state {
            _ if self.is_up() && !self.server.is_running() => self.bury(),
            State::Starting if self.server.is_ready() => self.state = State::Ready,
            State::Ended(at) if at.elapsed() > RESTART_DELAY => self.launch(),
            _ => {}
        }
    }

    pub fn sample(&mut self) {
        let folder = self.server.data_dir();
        self.usage.look_for_housekeeping(folder);
        if self.is_ready() && !self.is_full() {
            self.usage.samples.extend(Sample::take(self.server.pid(), folder));
        }
    }

    /// Sends SIGKILL, and keeps it down until its [repair](Self::repair).
    pub fn kill(&mut self) {
        self.supervise();
        if self.is_up() {
            self.server.kill();
            self.keep_log();
        }
        self.state = State::HeldDown;
    }

    /// Writes until the file system refuses.
    pub fn fill_disk(&mut self) {
        let folder = self.server.data_dir();
        let filler = self.filler.get_or_insert_with(|| tempfile::tempfile_in(folder).unwrap());
        let refusal = std::iter::repeat_with(|| filler.write_all(&[0; 64 << 10]).err());
        assert_eq!(refusal.flatten().next().unwrap().kind(), ErrorKind::StorageFull);
        self.has_met_full_disk = true;
    }

    pub fn repair(&mut self) {
        self.filler = None;
        match self.state {
            State::HeldDown => self.launch(),
            _ => self.server.resume(),
        }
    }

    /// The manual leaves it to the operator to remove what a replica has cut off.
    pub fn remove_discarded_files(&self) {
        match std::fs::remove_dir_all(self.server.data_dir().join("discarded")) {
            Err(error) if error.kind() != ErrorKind::NotFound => panic!("{error}"),
            _ => {}
        }
    }

    /// Records what a killed broker's log holds.
    pub fn record_log(&self) {
        let Some((set, replica)) = self.replica else { return };
        match read_log(Arc::new(OsFileSystem), self.server.data_dir()) {
            Ok(records) => {
                let checksums = records.iter().map(|it| (it.sequence().0, it.tip().checksum));
                let checksums = checksums.collect();
                self.history.record(Event::Log { set: set.into(), replica, checksums });
            }
            Err(error) if self.is_damaged && error.to_string().contains("is damaged") => {}
            Err(error) => self.surprise(&format!("has a log that cannot be read: {error}")),
        }
    }

    fn launch(&mut self) {
        self.server.launch();
        (self.state, self.has_met_full_disk) = (State::Starting, self.is_full());
        self.usage.starts += 1;
    }

    /// A full disk stops a nameserver, and may keep a broker from starting. So may damage.
    fn bury(&mut self) {
        let (status, log) = (self.server.wait_for_exit(), self.keep_log());
        let last_words = log.lines().last().unwrap_or_default();
        let is_starting = !self.server.is_ready();
        let is_out_of_space = self.has_met_full_disk && last_words.contains("No space left");
        let has_cause = is_out_of_space && (is_starting || self.replica.is_none())
            || is_starting && self.is_damaged && last_words.contains("is damaged");
        if status.code() != Some(1) || !has_cause {
            self.surprise(&format!("ended with {status}: {last_words}"));
        }
        self.state = State::Ended(Instant::now());
    }

    fn keep_log(&mut self) -> String {
        let log = self.server.log();
        writeln!(self.log, "=== run {}\n{log}", self.usage.starts).unwrap();
        if let Some(line) = log.lines().find(|line| line.contains("panicked")) {
            self.surprise(line);
        }
        // A broker also logs what its peers say, but always with the path of the file.
        let folder = self.server.data_dir().to_string_lossy();
        let is_alarm = |line: &&str| line.contains("damage") && line.contains(&*folder);
        if let Some(line) = log.lines().find(is_alarm).filter(|_| !self.is_damaged) {
            self.surprise(&format!("found damage that nobody did: {line}"));
        }
        log
    }

    fn surprise(&self, what: &str) {
        println!("SURPRISE: {} {what}", self.name());
        self.history.record(Event::Surprise(format!("{} {what}", self.name())));
    }
}
