//! The seam between the product and the disk. Every call blocks.
//!
//! Nothing is durable until it is synced: a file's bytes by [`File::sync`], and its name by
//! [`FileSystem::sync_dir`].

mod lock;
mod os;
mod read_only;
#[cfg(feature = "simulation")]
mod simulated;

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub(crate) use lock::holder_of;
pub use lock::{FolderLock, LockError};
pub use os::OsFileSystem;
pub(crate) use read_only::ReadOnly;
#[cfg(feature = "simulation")]
pub use simulated::SimulatedFileSystem;

/// The files and folders of one machine.
pub trait FileSystem: Debug + Send + Sync {
    /// Creates a folder and its parents, durably, unless they exist.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder, sorted. Names that are not UTF-8 are left out.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Opens a file for reading and writing, creating it empty if it is missing.
    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens a file that exists, for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Maps a file that will never change again.
    fn map(&self, path: &Path) -> io::Result<Arc<dyn Readable>>;
    /// Renames a file in one step, replacing any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the creations, renames and removals in a folder durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// The size of the disk that holds `dir`, and what is left of it.
    fn space(&self, dir: &Path) -> io::Result<Space>;
    /// Text that changes whenever unsynced writes may have been lost, if the system has any.
    fn boot_id(&self) -> Option<String>;
}

/// Bytes that can be read from any position.
pub trait Readable: Debug + Send + Sync {
    /// The size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Reads `length` bytes, or fewer at the end. They are in memory when this returns.
    fn read(&self, position: u64, length: usize) -> io::Result<Bytes>;
}

impl Readable for Bytes {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read(&self, position: u64, length: usize) -> io::Result<Bytes> {
        Ok(self.slice(clamp(position, length, self.len() as u64)))
    }
}

/// An open file.
pub trait File: Readable {
    /// Writes all of `parts`, end to end. After an error, any part of them may have been written.
    fn write(&self, position: u64, parts: &[&[u8]]) -> io::Result<()>;
    /// Grows the file with zeros to at least `size`, reserving the space where the disk can.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Cuts the file to `size`.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes the bytes and the size durable. After an error they may be lost, even if a later sync
    /// succeeds.
    fn sync(&self) -> io::Result<()>;
    /// Takes the file's lock until it is closed. Returns `false` if someone else holds it.
    fn try_lock(&self) -> io::Result<bool>;
    /// Like [`Self::try_lock`], but shares the lock with others who take it this way, where it can.
    fn try_lock_shared(&self) -> io::Result<bool> {
        self.try_lock()
    }
}

/// A disk's capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// Its size.
    pub total_bytes: u64,
    /// What may still be written.
    pub free_bytes: u64,
}

/// The ending of a file that [`replace`] has not finished. Whoever finds one may remove it.
pub const UNFINISHED_SUFFIX: &str = ".tmp";

/// Puts a file in place durably, so that a crash leaves the old contents or the new.
pub fn replace(fs: &dyn FileSystem, path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mut unfinished = path.as_os_str().to_owned();
    unfinished.push(UNFINISHED_SUFFIX);
    let unfinished = Path::new(&unfinished);

    let file = fs.open_or_create(unfinished)?;
    if let Err(error) =
        file.truncate(0).and_then(|()| file.write(0, parts)).and_then(|()| file.sync())
    {
        // The likely cause is a full disk, which a partial file would keep full.
        let _ = fs.remove(unfinished);
        return Err(error);
    }
    fs.rename(unfinished, path)?;
    fs.sync_dir(parent_of(path))
}

/// Reads a whole file, or returns `None` if it does not exist.
pub fn read_whole(fs: &dyn FileSystem, path: &Path) -> io::Result<Option<Bytes>> {
    match fs.open(path) {
        Ok(file) => file.read(0, usize::MAX).map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The part of `length` bytes from `position` that lies within `size`.
fn clamp(position: u64, length: usize, size: u64) -> std::ops::Range<usize> {
    position.min(size) as usize..position.saturating_add(length as u64).min(size) as usize
}
