//! A machine's disk, and the jobs that wait for it.
//!
//! A job runs in one piece, at a time that the seed chooses. So jobs overtake each other, but do not
//! interleave. A crash can still come in the middle of one: see [`Disk::break_within`].

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::{Job, Workers};
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};
use fastrand::Rng;
use parking_lot::Mutex;

pub const DATA_DIR: &str = "/data";
const CAPACITY_BYTES: u64 = 16 << 20;

pub struct Disk {
    pub fs: SimulatedFileSystem,
    /// How often a job is held up, and for how long at most.
    pub slowness: (f64, Duration),
    /// How long any other job may take.
    pub jitter: Duration,
    pub inbox: Arc<Inbox>,
    waiting: Vec<(Duration, Job)>,
    /// Each byte's file and position, with its right value and its wrong one.
    rotten: Vec<(PathBuf, u64, u8, u8)>,
    pub is_full: bool,
    rng: Rng,
}

/// Where a process leaves its jobs.
#[derive(Default)]
pub struct Inbox(Mutex<Vec<Job>>);

impl Disk {
    pub fn new(rng: Rng) -> Self {
        let (fs, slowness, jitter, inbox, waiting, rotten, is_full) = Default::default();
        let mut disk = Self { fs, slowness, jitter, inbox, waiting, rotten, is_full, rng };
        disk.make_room();
        disk
    }

    /// Does the jobs that are due, and returns whether the disk has come to its break.
    pub fn work(&mut self, now: Duration) -> bool {
        for job in std::mem::take(&mut *self.inbox.0.lock()) {
            let (odds, longest) = self.slowness;
            let is_late = self.rng.f64() < odds;
            let delay = if is_late { longest } else { self.jitter.mul_f64(self.rng.f64()) };
            let delay = delay.mul_f64(self.rng.f64());
            self.waiting.insert(self.rng.usize(..=self.waiting.len()), (now + delay, job));
        }
        while let Some(index) = self.waiting.iter().position(|(due, _)| *due <= now) {
            self.waiting.remove(index).1();
            if self.fs.has_no_changes_left() {
                return true;
            }
        }
        false
    }

    /// Has the disk take only some of the next `changes`. The process must then be ended before it
    /// hears of that.
    pub fn break_within(&mut self, changes: u64) {
        self.fs.fail_after_changes(self.rng.u64(1..=changes));
    }

    /// Leaves the process that is ending a disk that nobody will look at again.
    pub fn detach(&mut self, loses_power: bool) {
        let survival = [0.0, 0.5, 0.9][self.rng.usize(..3)];
        self.fs = match loses_power {
            true => self.fs.after_power_loss(self.rng.u64(..), survival),
            false => self.fs.after_kill(),
        };
        (self.inbox, self.waiting) = Default::default();
    }

    pub fn wipe(&mut self) {
        (self.fs, self.rotten) = Default::default();
        self.make_room();
    }

    /// Has something else take all the space but a little.
    pub fn fill(&mut self) {
        let space = self.fs.space(DATA_DIR.as_ref()).expect("a simulated disk knows its size");
        let left = if self.rng.bool() { 0 } else { self.rng.u64(..128 << 10) };
        self.fs.set_capacity(space.total_bytes - space.free_bytes + left);
        self.is_full = true;
    }

    pub fn make_room(&mut self) {
        self.is_full = false;
        self.fs.set_capacity(CAPACITY_BYTES);
    }

    /// Flips a bit in one of the files that `may_rot`, and says where.
    pub fn rot(&mut self, may_rot: impl Fn(&str) -> bool) -> Option<(PathBuf, u64)> {
        let mut paths = self.fs.paths();
        paths.retain(|path| path.to_str().is_some_and(&may_rot));
        let path = self.rng.choice(paths)?;
        // A segment ends in zeros that it has not used yet.
        let bytes = self.fs.open(&path).ok()?.read(0, usize::MAX).ok()?;
        let position = self.rng.usize(..=bytes.iter().rposition(|byte| *byte != 0)?);
        let wrong = bytes[position] ^ (1 << self.rng.u8(..8));
        self.fs.overwrite(&path, position as u64, wrong);
        self.rotten.push((path.clone(), position as u64, bytes[position], wrong));
        Some((path, position as u64))
    }

    /// Puts back what is still rotten, as an operator would from a copy.
    pub fn restore(&self) {
        for (path, position, right, wrong) in &self.rotten {
            let byte = self.fs.open(path).and_then(|file| file.read(*position, 1));
            if byte.is_ok_and(|byte| *byte == [*wrong]) {
                self.fs.overwrite(path, *position, *right);
            }
        }
    }

    pub fn has_late_jobs(&self, now: Duration) -> bool {
        self.waiting.iter().any(|(due, _)| *due > now + self.jitter)
    }

    pub fn has_rotted(&self) -> bool {
        !self.rotten.is_empty()
    }

    pub fn has_file(&self, suffix: &str) -> bool {
        self.fs.paths().iter().any(|path| path.to_str().is_some_and(|path| path.ends_with(suffix)))
    }
}

impl Workers for Inbox {
    fn start(&self, job: Job) {
        self.0.lock().push(job);
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a simulated disk's jobs")
    }
}
