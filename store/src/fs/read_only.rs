//! The operating system's files, with no way to change them.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::os::OsFile;
use super::{File, FileSystem, OsFileSystem, Readable, Space};

/// Opens files for reading only, so it also works on a read-only mount or on another user's folder.
#[derive(Debug)]
pub(crate) struct ReadOnly;

fn refuse<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

impl FileSystem for ReadOnly {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        refuse()
    }

    /// A missing folder is as empty as a start would create it.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        match OsFileSystem.list(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            names => names,
        }
    }

    fn open_or_create(&self, _: &Path) -> io::Result<Arc<dyn File>> {
        refuse()
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OsFile(fs::File::open(path)?)))
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Readable>> {
        OsFileSystem.map(path)
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        refuse()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        refuse()
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        refuse()
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        OsFileSystem.space(dir)
    }

    fn boot_id(&self) -> Option<String> {
        OsFileSystem.boot_id()
    }
}
