//! `apogee backup`. `docs/backup.md` has the procedures and the format.

mod create;
mod folder;
mod manifest;
mod parts;
mod restore;
mod verify;

use std::fmt::Display;
use std::path::Path;

pub use folder::check_vacant;
pub use verify::Opened;

use crate::arguments::Global;
use crate::failure::Failure;

#[derive(Debug, clap::Subcommand)]
pub enum Backup {
    /// Copy the sets and the metadata of a running cluster to a new folder
    Create(create::Create),
    /// Check all of a backup, and show what it holds
    Verify(verify::Verify),
    /// Write a broker's or a nameserver's new data folder from a backup
    Restore(restore::Restore),
}

impl Backup {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Create(create) => create.run(global).await,
            Self::Verify(verify) => verify.run(global),
            Self::Restore(restore) => restore.run(global),
        }
    }
}

fn cannot(verb: &str, path: &Path, cause: impl Display) -> Failure {
    Failure::new(format!("cannot {verb} {path:?}: {cause}"))
}

fn damaged(path: &Path, fault: impl Display) -> Failure {
    Failure::new(format!("{path:?} is damaged: {fault}")).hint("use another copy of the backup")
}
