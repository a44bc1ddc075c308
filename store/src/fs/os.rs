//! The operating system's files.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::{File, FileSystem, Readable, Space, clamp, parent_of};

/// The real file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsFileSystem;

impl OsFileSystem {
    fn open_with(path: &Path, create: bool) -> io::Result<Arc<dyn File>> {
        let file =
            OpenOptions::new().read(true).write(true).create(create).truncate(false).open(path)?;
        Ok(Arc::new(OsFile(file)))
    }
}

impl FileSystem for OsFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            return Ok(());
        }
        let parent = parent_of(path);
        if !parent.exists() && parent != path {
            self.create_dir(parent)?;
        }
        fs::create_dir_all(path)?;
        self.sync_dir(parent)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(dir)? {
            names.extend(entry?.file_name().into_string());
        }
        names.sort();
        Ok(names)
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Self::open_with(path, true)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Self::open_with(path, false)
    }

    #[allow(unsafe_code, reason = "mapping a file has no safe form")]
    fn map(&self, path: &Path) -> io::Result<Arc<dyn Readable>> {
        let file = fs::File::open(path)?;
        // SAFETY: a map is sound while nothing changes its file. Callers map only finished files, in
        // a folder whose lock keeps other servers out. The one later write is the repair of damage,
        // and it changes only bytes that fail their checksum. Reads copy, and no view is handed out.
        let map = unsafe { Mmap::map(&file)? };
        Ok(Arc::new(OsMap(map)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn boot_id(&self) -> Option<String> {
        let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Some(id.trim().to_owned()).filter(|id| !id.is_empty())
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let disk = rustix::fs::statvfs(dir)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Ok(Space { total_bytes: bytes(disk.f_blocks), free_bytes: bytes(disk.f_bavail) })
    }
}

#[derive(Debug)]
pub(super) struct OsFile(pub fs::File);

impl Drop for OsFile {
    /// Closing is not enough: a child that another thread is just starting has a copy of each handle.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl Readable for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, position: u64, length: usize) -> io::Result<Bytes> {
        // Only a long read is worth a system call to learn how much there is.
        let length =
            if length > 1 << 20 { clamp(position, length, self.size()?).len() } else { length };
        let mut buffer = Vec::with_capacity(length);
        while buffer.len() < length {
            let position = position + buffer.len() as u64;
            match rustix::io::pread(&self.0, spare_capacity(&mut buffer), position) {
                Ok(0) => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        buffer.truncate(length);
        Ok(buffer.into())
    }
}

impl File for OsFile {
    fn write(&self, mut position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let mut slices: Vec<_> =
            parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match rustix::io::pwritev(&self.0, rest, position) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    position += written as u64;
                    IoSlice::advance_slices(&mut rest, written);
                }
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let current = self.size()?;
        if size <= current {
            return Ok(());
        }
        loop {
            match rustix::fs::fallocate(
                &self.0,
                rustix::fs::FallocateFlags::empty(),
                current,
                size - current,
            ) {
                Err(Errno::INTR) => {}
                Err(Errno::OPNOTSUPP | Errno::NOSYS) => return self.0.set_len(size),
                result => return Ok(result?),
            }
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn try_lock(&self) -> io::Result<bool> {
        was_locked(self.0.try_lock())
    }

    fn try_lock_shared(&self) -> io::Result<bool> {
        was_locked(self.0.try_lock_shared())
    }
}

fn was_locked(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[derive(Debug)]
struct OsMap(Mmap);

impl Readable for OsMap {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn read(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let range = clamp(position, length, self.size()?);
        // Asking for the pages first makes a bad sector an error here, where touching it would be
        // SIGBUS. Old kernels lack the call.
        #[cfg(target_os = "linux")]
        if !range.is_empty()
            && let Err(error) =
                self.0.advise_range(memmap2::Advice::PopulateRead, range.start, range.len())
            && error.kind() != io::ErrorKind::InvalidInput
        {
            return Err(io::Error::other(format!(
                "the disk could not supply the mapped bytes ({error})"
            )));
        }
        // A copy, since a page may be read from the disk again after its checksum has been checked.
        Ok(Bytes::copy_from_slice(&self.0[range]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_ends_with_its_file_though_a_child_has_a_copy_of_the_handle() {
        let dir = tempfile::tempdir().unwrap();
        let open = || OsFile(fs::File::create(dir.path().join("lock")).unwrap());
        let first = open();
        let _inherited = first.0.try_clone().unwrap();
        assert!(first.try_lock().unwrap() && !open().try_lock().unwrap());
        drop(first);
        assert!(open().try_lock().unwrap());
    }
}
