//! The outbox's folder: its lock and its numbered files.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::format;
use crate::outbox::OutboxError;

const EXTENSION: &str = "spool";

pub struct Folder {
    pub path: PathBuf,
    /// The system releases it when the process ends, however that happens.
    lock: File,
    /// The file that was last read from.
    reading: Option<(u64, File)>,
}

/// Names `path` in the error of `result`.
pub fn at<T>(path: &Path, result: io::Result<T>) -> Result<T, OutboxError> {
    result.map_err(|error| OutboxError::Io { path: path.into(), cause: error.to_string() })
}

impl Folder {
    /// Creates it if need be, and locks it.
    pub fn open(path: &Path) -> Result<Self, OutboxError> {
        let path = at(path, std::path::absolute(path))?;
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        at(&path, fs::create_dir_all(&path))?;
        path.ancestors().skip(1).take(missing).try_for_each(sync_folder)?;

        let name = path.join("lock");
        let mut options = File::options();
        let mut lock = at(&name, options.read(true).write(true).create(true).open(&name))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return at(&name, Err(error)),
            Err(TryLockError::WouldBlock) => {
                let mut holder = String::new();
                _ = lock.take(16).read_to_string(&mut holder);
                return Err(OutboxError::Locked { path, process: holder.trim().parse().ok() });
            }
        }
        let holder = format!("{}\n", std::process::id());
        at(&name, lock.set_len(0).and_then(|()| lock.write_all(holder.as_bytes())))?;
        Ok(Self { path, lock, reading: None })
    }

    pub fn name(&self, index: u64) -> PathBuf {
        self.path.join(format!("{index:020}.{EXTENSION}"))
    }

    /// The indexes of its files, in order.
    pub fn list(&self) -> Result<Vec<u64>, OutboxError> {
        let mut indexes = Vec::new();
        for entry in at(&self.path, fs::read_dir(&self.path))? {
            let path = at(&self.path, entry)?.path();
            let index = path.file_stem().and_then(|stem| stem.to_str()?.parse::<i64>().ok());
            let index = index.and_then(|index| u64::try_from(index).ok());
            indexes.extend(index.filter(|&index| self.name(index) == path));
        }
        indexes.sort_unstable();
        Ok(indexes)
    }

    pub fn create(&self, index: u64, previous_bytes: u64) -> Result<File, OutboxError> {
        let (name, header) = (self.name(index), format::file_header(index, previous_bytes));
        let mut file = at(&name, File::create(&name))?;
        at(&name, file.write_all(&header).and_then(|()| file.sync_all()))?;
        sync_folder(&self.path)?;
        Ok(file)
    }

    /// Opens a file to add to `contents`, which it begins with, and cuts off the rest. It is synced,
    /// since its writer may have been killed before it could.
    pub fn resume(&self, index: u64, contents: &[u8]) -> Result<File, OutboxError> {
        let name = self.name(index);
        let mut file = at(&name, File::options().write(true).open(&name))?;
        // After a failed sync the kernel serves pages that it will never write, unless they are
        // written again.
        at(&name, file.write_all(contents))?;
        at(&name, file.set_len(contents.len() as u64).and_then(|()| file.sync_all()))?;
        sync_folder(&self.path)?;
        Ok(file)
    }

    pub fn read(&mut self, index: u64, offset: u64, bytes: u32) -> Result<Vec<u8>, OutboxError> {
        let mut buffer = vec![0; bytes as usize];
        let open = self.reading.take().filter(|(open, _)| *open == index).map(|(_, file)| file);
        let read = open.map_or_else(|| File::open(self.name(index)), Ok).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut buffer)?;
            self.reading = Some((index, file));
            Ok(buffer)
        });
        read.or_else(|error| at(&self.name(index), Err(error)))
    }

    /// Synced, because an older file that came back without this one would bring back its messages.
    pub fn remove(&mut self, index: u64) -> Result<(), OutboxError> {
        self.reading = None;
        let name = self.name(index);
        at(&name, fs::remove_file(&name))?;
        sync_folder(&self.path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started shares the descriptor.
        _ = self.lock.unlock();
    }
}

fn sync_folder(path: &Path) -> Result<(), OutboxError> {
    if cfg!(unix) {
        at(path, File::open(path).and_then(|folder| folder.sync_all()))
    } else {
        Ok(())
    }
}
