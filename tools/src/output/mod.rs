//! Everything that `apogee` shows. Data goes to stdout and the rest to stderr.
//!
//! Nothing here panics on a closed pipe, and no control character from a user, a message or a
//! server reaches a terminal as it is.

mod json;
mod progress;
mod table;
mod text;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

pub use json::{push_json, push_json_line};
pub use progress::Progress;
pub use table::{Cell, Table};
pub use text::{Escaped, abridged, age, counted, grouped, millis, moment, or_unknown, span};

use crate::failure::Failure;

/// Whom stdout is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    People,
    Json,
}

/// A command's result: serialized for scripts, displayed for people.
pub trait Report: Serialize + Display {}

impl<T: Serialize + Display> Report for T {}

impl Format {
    /// Writes `report` to stdout. A reader that has gone away is no failure.
    pub fn print(self, report: &impl Report) -> Result<(), Failure> {
        let mut bytes = Vec::new();
        match self {
            Self::People => bytes.extend(format!("{}\n", report.to_string().trim_end()).bytes()),
            Self::Json => push_json_line(&mut bytes, report),
        }
        write_stdout(&bytes).or_else(unless_closed)
    }
}

/// Writes and flushes.
pub fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

/// Writes on another thread, so that a reader which stalls does not keep Ctrl-C from working.
/// Returns `false` if the reader has gone.
pub async fn write_unless_closed(bytes: Vec<u8>) -> Result<bool, Failure> {
    let written = tokio::task::spawn_blocking(move || write_stdout(&bytes)).await;
    match written.expect("writing does not panic") {
        Ok(()) => Ok(true),
        Err(error) => unless_closed(error).map(|()| false),
    }
}

/// Makes a failure of an error on stdout, unless its reader merely had enough, as `head` does.
pub fn unless_closed(error: io::Error) -> Result<(), Failure> {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Failure::new(format!("cannot write to stdout: {error}"))),
    }
}

/// Writes `text` and a newline to stderr.
pub fn note(text: impl Display) {
    let mut stderr = io::stderr().lock();
    for line in text.to_string().lines() {
        // There is nowhere left to report a failure to.
        let _ = writeln!(stderr, "{}", Escaped(line.as_bytes()));
    }
}

/// The `--yes` of a command that cannot be undone.
#[derive(Debug, clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Succeeds if the user agrees to `deed`, such as "delete topic orders".
    pub fn ask(&self, deed: &str) -> Result<(), Failure> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Err(Failure::usage(format!("no terminal on which to ask whether to {deed}"))
                .hint("pass --yes to go ahead"));
        }
        let mut answer = String::new();
        write!(io::stderr(), "Really {}? [y/N] ", Escaped(deed.as_bytes()))
            .and_then(|()| io::stdin().read_line(&mut answer))
            .map_err(|error| Failure::new(format!("cannot ask whether to {deed}: {error}")))?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::new("not confirmed, so nothing was changed")),
        }
    }
}

/// The report of a change that has nothing else to tell.
#[derive(Serialize)]
pub struct Done {
    result: &'static str,
    kind: &'static str,
    name: String,
}

impl Done {
    /// For example `"deleted", "topic", "orders"`.
    pub fn new(result: &'static str, kind: &'static str, name: String) -> Self {
        Self { result, kind, name }
    }
}

impl Display for Done {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "The {} {} is {}", self.kind, self.name, self.result)
    }
}
