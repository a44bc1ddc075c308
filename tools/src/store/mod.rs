//! `apogee store`, which reads a stopped broker's folder and needs no cluster.

mod dump;
mod verify;

use std::path::Path;

use apogeemq_broker::notes::Notes;
use apogeemq_store::{InspectError, Inspection};

use crate::arguments::Global;
use crate::failure::Failure;

#[derive(Debug, clap::Subcommand)]
pub enum Store {
    /// Check every file, and exit with status 1 if data is damaged
    Verify(verify::Verify),
    /// Print the log's records
    Dump(dump::Dump),
}

impl Store {
    pub fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Verify(verify) => verify.run(global),
            Self::Dump(dump) => dump.run(global),
        }
    }
}

/// The folder, and the names that its saved states hold.
fn open(dir: &Path) -> Result<(Inspection, Notes), Failure> {
    let inspection = Inspection::open(dir).map_err(|error| match error {
        InspectError::InUse { .. } => Failure::new(error).hint("stop that process first"),
        InspectError::NoLog(_) => Failure::new(error)
            .hint("name the broker's --data-dir, which for `apogee dev` is apogee-data/broker-a"),
        error => Failure::new(error),
    })?;
    let mut notes = Notes::default();
    for (path, state) in inspection.saved_states() {
        notes.learn(&state).map_err(|error| Failure::new(format!("{path:?}: {error}")))?;
    }
    Ok((inspection, notes))
}

/// A file's name within the data folder.
fn within(dir: &Path, path: &Path) -> String {
    path.strip_prefix(dir).unwrap_or(path).display().to_string()
}
