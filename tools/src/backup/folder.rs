//! The folders that a backup or a restore writes to.

use std::io::ErrorKind;
use std::path::Path;

use apogeemq_store::fs::{FileSystem, OsFileSystem};

use super::cannot;
use crate::failure::Failure;

/// Fails unless `dir` is missing or empty. The root of a new file system counts as empty.
pub fn check_vacant(dir: &Path) -> Result<(), Failure> {
    let mut entries = match std::fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(|error| cannot("use the folder", dir, error))?,
    };
    if entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found")) {
        return Ok(());
    }
    Err(Failure::new(format!("{dir:?} is not empty, and nothing is ever overwritten"))
        .hint("name a folder that is new or empty"))
}

pub fn create(dir: &Path) -> Result<(), Failure> {
    OsFileSystem.create_dir(dir).map_err(|error| cannot("create", dir, error))
}

/// Makes the names of its files durable.
pub fn sync(dir: &Path) -> Result<(), Failure> {
    OsFileSystem.sync_dir(dir).map_err(|error| cannot("sync", dir, error))
}
