//! Raft's durable state, in one file: a snapshot, then entries and hard states as they came.
//!
//! A new snapshot replaces the whole file in one rename, so no crash can leave a snapshot and a log
//! that disagree. The header says how far the file had been synced, which tells a torn tail from
//! damage:
//!
//! | A bad or missing record begins | It is | Recovery |
//! |---|---|---|
//! | at or after that point | a write that was never acknowledged | cuts it |
//! | before that point | something that others may rely on | stops, with the file and the offset |
//!
//! Every call blocks.

mod contents;
mod record;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apogeemq_store::fs::{File, FileSystem, FolderLock, UNFINISHED_SUFFIX, read_whole, replace};
use tracing::warn;

use crate::Error;
pub use contents::Contents;
pub use record::{Base, Entry, Record};
use record::{FORMAT_VERSION, HEADER_BYTES, header, parse_header};

const FILE_NAME: &str = "catalog.raft";
/// A folder that has all of these is a broker's.
const BROKER_NAMES: [&str; 2] = ["index", "log"];

/// The open file, and the lock on its folder.
#[derive(Debug)]
pub struct LogFile {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    file: Arc<dyn File>,
    size: u64,
    _lock: FolderLock,
}

impl LogFile {
    /// Takes the folder and reads it, or starts it with `fresh`, whose owner it must have.
    pub fn open(
        fs: Arc<dyn FileSystem>,
        dir: &Path,
        fresh: Base,
    ) -> Result<(Self, Contents), Error> {
        let lock = take_folder(&*fs, dir)?;
        let path = dir.join(FILE_NAME);
        let failed = |cause| disk_error(&path, cause);
        let bytes = match read_whole(&*fs, &path).map_err(failed)? {
            Some(bytes) => bytes,
            None => {
                check_no_broker(&*fs, dir)?;
                let bytes = whole_file(&Record { base: Some(fresh.clone()), ..Record::default() });
                replace(&*fs, &path, &[&bytes]).map_err(failed)?;
                bytes.into()
            }
        };
        let (contents, size, synced) = recover(&path, &bytes)?;
        check_owner(dir, &contents.base, &fresh)?;
        if size < bytes.len() {
            warn!("cutting a torn tail of {} bytes from {path:?}", bytes.len() - size);
        }
        // Left by a crash, and only a waste of space.
        let _ = fs.remove(&dir.join(format!("{FILE_NAME}{UNFINISHED_SUFFIX}")));
        let file = fs.open(&path).map_err(failed)?;
        let log = Self { fs, path: path.clone(), file, size: size as u64, _lock: lock };
        // After a kill, what was just read may be in the page cache alone, and so may its name.
        // After a failed sync those pages even pass for clean, until they are written again.
        log.file.write(synced, &[&bytes[synced as usize..size]]).map_err(failed)?;
        let durable = log.file.truncate(log.size).and_then(|()| log.fs.sync_dir(dir));
        durable.and_then(|()| log.sync()).map_err(failed)?;
        Ok((log, contents))
    }

    /// Makes a record durable. One with a base replaces all that went before. After an error the
    /// file must not be written again.
    pub fn write(&mut self, record: &Record) -> Result<(), Error> {
        let written =
            if record.base.is_some() { self.start_over(record) } else { self.append(record) };
        written.map_err(|cause| disk_error(&self.path, cause))
    }

    /// The error for a snapshot that passed its checksum but makes no sense.
    pub fn bad_snapshot(&self) -> Error {
        damaged(&self.path, HEADER_BYTES, "the snapshot is malformed")
    }

    fn append(&mut self, record: &Record) -> io::Result<()> {
        let bytes = record.to_bytes();
        self.file.write(self.size, &[&bytes])?;
        self.size += bytes.len() as u64;
        self.sync()
    }

    fn start_over(&mut self, record: &Record) -> io::Result<()> {
        let bytes = whole_file(record);
        replace(&*self.fs, &self.path, &[&bytes])?;
        (self.file, self.size) = (self.fs.open(&self.path)?, bytes.len() as u64);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()?;
        // This needs no sync of its own: it lies within one sector, and is true whenever it lands.
        self.file.write(0, &[&header(self.size)])
    }
}

/// What a stopped nameserver's folder holds, if it is one.
pub fn read_folder(fs: &dyn FileSystem, dir: &Path) -> Result<Option<Contents>, Error> {
    let path = dir.join(FILE_NAME);
    let read = || read_whole(fs, &path).map_err(|cause| disk_error(&path, cause));
    // Taking a folder would create it.
    if read()?.is_none() {
        return Ok(None);
    }
    let _lock = take_folder(fs, dir)?;
    read()?.map(|bytes| Ok(recover(&path, &bytes)?.0)).transpose()
}

/// Starts a folder with a snapshot, unless it is a server's already.
pub fn create_folder(fs: &dyn FileSystem, dir: &Path, base: Base) -> Result<(), Error> {
    let (_lock, path) = (take_folder(fs, dir)?, dir.join(FILE_NAME));
    check_no_broker(fs, dir)?;
    if fs.open(&path).is_ok() {
        let (owner, advice) = ("a nameserver".into(), "choose a new folder");
        return Err(Error::ForeignFolder { dir: dir.into(), owner, advice });
    }
    let record =
        Record { term: base.term, commit: base.index, base: Some(base), ..Record::default() };
    replace(fs, &path, &[&whole_file(&record)]).map_err(|cause| disk_error(&path, cause))
}

fn take_folder(fs: &dyn FileSystem, dir: &Path) -> Result<FolderLock, Error> {
    let holder = format!("apogee-nameserver (process {})", std::process::id());
    FolderLock::take(fs, dir, &holder).map_err(|error| Error::Lock(error.into()))
}

fn whole_file(record: &Record) -> Vec<u8> {
    let record = record.to_bytes();
    [header((HEADER_BYTES + record.len()) as u64), record].concat()
}

/// What the file holds, where its last whole record ends, and how much of that had been synced.
fn recover(path: &Path, bytes: &[u8]) -> Result<(Contents, usize, u64), Error> {
    let (version, synced) = parse_header(bytes).map_err(|problem| damaged(path, 0, problem))?;
    if version != FORMAT_VERSION {
        return Err(Error::Format { path: path.into(), version });
    }
    let (mut contents, mut offset) = (Contents::default(), HEADER_BYTES);
    loop {
        let (first, damaged) = (offset == HEADER_BYTES, |problem| damaged(path, offset, problem));
        match Record::parse(&bytes[offset..]) {
            Ok((record, size)) if record.base.is_some() == first => {
                contents.add(record).map_err(damaged)?;
                offset += size;
            }
            Ok(_) => return Err(damaged("the snapshot is out of place")),
            Err(problem) if first || (offset as u64) < synced => return Err(damaged(problem)),
            Err(_) => return Ok((contents, offset, synced)),
        }
    }
}

fn check_no_broker(fs: &dyn FileSystem, dir: &Path) -> Result<(), Error> {
    let names = fs.list(dir).map_err(|cause| disk_error(dir, cause))?;
    if BROKER_NAMES.iter().all(|wanted| names.iter().any(|name| name == wanted)) {
        let advice = "give the nameserver a --data-dir of its own";
        return Err(Error::ForeignFolder { dir: dir.into(), owner: "a broker".into(), advice });
    }
    Ok(())
}

fn check_owner(dir: &Path, found: &Base, wanted: &Base) -> Result<(), Error> {
    let (owner, advice) = if found.cluster != wanted.cluster {
        let owner = format!("cluster {:?}, not {:?}", found.cluster, wanted.cluster);
        (owner, "check --cluster and --data-dir")
    } else if found.nameserver_id != wanted.nameserver_id {
        let owner = format!("nameserver {}, not {}", found.nameserver_id, wanted.nameserver_id);
        (owner, "check --id and --data-dir")
    } else {
        return Ok(());
    };
    Err(Error::ForeignFolder { dir: dir.into(), owner, advice })
}

fn damaged(path: &Path, offset: usize, problem: &'static str) -> Error {
    Error::Damaged { path: path.into(), offset: offset as u64, problem }
}

fn disk_error(path: &Path, cause: io::Error) -> Error {
    Error::Disk { path: path.into(), cause: cause.into() }
}
