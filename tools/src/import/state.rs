//! The folder in which an import remembers what it needs to go on.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use apogeemq_store::fs::{FileSystem, OsFileSystem};
use serde::{Deserialize, Serialize};

use super::cut::Cut;
use super::lane::Lane;
use crate::failure::Failure;

const FORMAT: u32 = 1;
const STATE_FILE: &str = "state.json";

#[derive(Deserialize, Serialize)]
pub struct State {
    format: u32,
    /// Drawn when the import begins.
    pub id: u32,
    /// By topic.
    pub lanes: BTreeMap<String, Vec<Lane>>,
    pub cut: Option<Cut>,
}

/// Locked for as long as this exists.
pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl State {
    /// What `folder` holds, or else a new state.
    pub fn read(folder: Option<&Path>) -> Result<Self, Failure> {
        let new = Self { format: FORMAT, id: fastrand::u32(..), lanes: BTreeMap::new(), cut: None };
        let Some(path) = folder.map(|folder| folder.join(STATE_FILE)) else { return Ok(new) };
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(new),
            bytes => bytes.map_err(|error| cannot("read", &path, error))?,
        };
        let state: Self = serde_json::from_slice(&bytes).map_err(|it| damaged(&path, it))?;
        if state.format != FORMAT {
            return Err(cannot("use", &path, format!("its format is {}", state.format)));
        }
        Ok(state)
    }
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        OsFileSystem.create_dir(path).map_err(|error| cannot("create", path, error))?;
        let lock = File::create(path.join("lock")).map_err(|it| cannot("write to", path, it))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(cannot("use", path, "another import is using it")),
            Err(error) => Err(cannot("lock", path, error)),
        }
    }

    pub fn spool(&self) -> PathBuf {
        self.path.join("spool")
    }

    /// Replaces the state on the disk, whole or not at all.
    pub fn save(&self, state: &State) -> Result<(), Failure> {
        let (path, draft) = (self.path.join(STATE_FILE), self.path.join("state.new"));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(state)?)?;
            file.sync_all()?;
            std::fs::rename(&draft, &path)?;
            OsFileSystem.sync_dir(&self.path)
        };
        write().map_err(|error| cannot("write", &path, error))
    }
}

pub fn cannot(verb: &str, path: &Path, cause: impl Display) -> Failure {
    Failure::new(format!("cannot {verb} {path:?}: {cause}"))
}

pub fn damaged(path: &Path, fault: impl Display) -> Failure {
    start_over(format!("{path:?} is damaged: {fault}"))
}

/// For what no later run can mend.
pub fn start_over(cause: impl Display) -> Failure {
    Failure::new(cause)
        .hint("delete the imported topics in ApogeeMQ, and import again with a new --state folder")
}
