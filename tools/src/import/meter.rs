//! Progress: a bar on a terminal, and a line now and then in a log.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use crate::output::{Progress, counted, grouped, note};

const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Meter {
    bar: Progress,
    verb: &'static str,
    total: u64,
    done: Cell<u64>,
    /// `None` on a terminal.
    logged_at: Cell<Option<Instant>>,
}

impl Meter {
    /// For work on about `total` messages, which are `what`.
    pub fn start(verb: &'static str, total: u64, what: &str) -> Self {
        if total > 0 {
            note(format_args!("{verb} {} {what}", counted(total, "message")));
        }
        let logged_at = Cell::new((!io::stderr().is_terminal()).then(Instant::now));
        Self { bar: Progress::start(verb, Some(total)), verb, total, done: Cell::new(0), logged_at }
    }

    pub fn add(&self, messages: u64) {
        let done = self.done.get() + messages;
        self.done.set(done);
        self.bar.set(done);
        if self.logged_at.get().is_some_and(|at| at.elapsed() >= LOG_INTERVAL) {
            self.logged_at.set(Some(Instant::now()));
            note(format_args!("{}: {} of {}", self.verb, grouped(done), grouped(self.total)));
        }
    }

    pub fn done(&self) -> u64 {
        self.done.get()
    }
}
