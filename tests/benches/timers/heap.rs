//! The anonymous memory of a process, in MB.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{JoinHandle, spawn};
use std::time::Duration;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

pub fn now(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("read /proc");
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kib.expect("the process is running") * 1024.0 / 1e6
}

/// Looks for the highest value. The kernel keeps one only for memory that includes mapped files.
pub struct Peak {
    stop: Sender<()>,
    sampler: JoinHandle<f64>,
}

impl Peak {
    pub fn watch(pid: u32) -> Self {
        let (stop, stopped) = channel();
        let sampler = spawn(move || {
            let mut peak = now(pid);
            while stopped.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(now(pid));
            }
            peak.max(now(pid))
        });
        Self { stop, sampler }
    }

    pub fn finish(self) -> f64 {
        drop(self.stop);
        self.sampler.join().expect("sample the heap")
    }
}
