//! The lock that gives a data folder to one process.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{File, FileSystem};

/// Holds a data folder until it is dropped or the process ends, however it ends.
#[derive(Debug)]
pub struct FolderLock {
    _file: Arc<dyn File>,
}

/// Why a data folder could not be taken.
#[derive(Debug, thiserror::Error)]
pub enum LockError {
    /// Another process has it.
    #[error(
        "the data folder {dir:?} is in use by {holder}; stop that process or choose another --data-dir"
    )]
    Held {
        /// The folder.
        dir: PathBuf,
        /// How the holder described itself.
        holder: String,
    },
    /// It cannot be created or written.
    #[error("cannot use the data folder {dir:?}: {cause}")]
    Io {
        /// The folder.
        dir: PathBuf,
        /// What failed.
        cause: io::Error,
    },
}

impl FolderLock {
    /// Creates `dir` if need be and locks it. `holder` is what a second process is told.
    pub fn take(fs: &dyn FileSystem, dir: &Path, holder: &str) -> Result<Self, LockError> {
        let failed = |cause| LockError::Io { dir: dir.into(), cause };
        fs.create_dir(dir).map_err(failed)?;
        let file = fs.open_or_create(&dir.join("lock")).map_err(failed)?;
        if !file.try_lock().map_err(failed)? {
            // An inspection writes nothing, so the file still names the last server.
            let holder = match file.try_lock_shared() {
                Ok(true) => "a reader such as `apogee store`".into(),
                _ => holder_of(&*file),
            };
            return Err(LockError::Held { dir: dir.into(), holder });
        }
        // The text is a courtesy: a full disk must not keep a server from starting.
        let _ = file.truncate(0).and_then(|()| file.write(0, &[holder.as_bytes(), b"\n"]));
        Ok(Self { _file: file })
    }
}

/// How the holder of a lock file described itself.
pub(crate) fn holder_of(file: &dyn File) -> String {
    let text = file.read(0, 256).unwrap_or_default();
    let text = String::from_utf8_lossy(&text).replace(char::is_control, "");
    if text.is_empty() { "another process".into() } else { text }
}
