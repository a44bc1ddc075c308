//! A file of the delayed messages, retries and dead letters that were there at the cut.
//!
//! They are loaded from it and not from RocketMQ, where they go on falling due and expiring. So each
//! destination gets the same messages in the same order however often the loading is begun, and
//! the number that it holds says where to go on.
//!
//! ```text
//! entry   length:u32  crc32c:u32  destination:u32  due ms:u64  RocketMQ's record
//! ```

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use apogeemq_protocol::checksum::{crc32c, crc32c_of_parts};
use apogeemq_protocol::remoting::Record;
use bytes::Buf;
use serde::{Deserialize, Serialize};

use super::state::{cannot, damaged};
use crate::failure::Failure;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Destination {
    pub topic: String,
    pub set: String,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Delayed { queue: u32 },
    Retry { group: String },
    Dead { group: String },
}

/// What the spool has for one destination.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Lot {
    pub destination: Destination,
    pub messages: u64,
    /// How many the destination held before.
    pub base: u64,
}

pub struct Writer {
    /// `None` in a dry run, which only counts.
    file: Option<(PathBuf, BufWriter<File>)>,
    lots: Vec<Lot>,
    indexes: BTreeMap<Destination, u32>,
}

pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    lots: usize,
    entry: Vec<u8>,
}

pub struct Entry<'a> {
    /// The index of its lot.
    pub lot: usize,
    /// Zero if it does not wait.
    pub due_ms: u64,
    pub record: Record<'a>,
}

impl Writer {
    pub fn create(path: Option<PathBuf>) -> Result<Self, Failure> {
        let mut private = OpenOptions::new();
        private.write(true).create(true).truncate(true).mode(0o600);
        let open = |path: PathBuf| match private.open(&path) {
            Ok(file) => Ok((path, BufWriter::new(file))),
            Err(error) => Err(cannot("create", &path, error)),
        };
        Ok(Self { file: path.map(open).transpose()?, lots: Vec::new(), indexes: BTreeMap::new() })
    }

    pub fn push(&mut self, to: Destination, due_ms: u64, record: &[u8]) -> Result<(), Failure> {
        let index = *self.indexes.entry(to).or_insert_with_key(|to| {
            self.lots.push(Lot { destination: to.clone(), messages: 0, base: 0 });
            self.lots.len() as u32 - 1
        });
        self.lots[index as usize].messages += 1;
        let Some((path, file)) = &mut self.file else { return Ok(()) };
        let parts = [&index.to_le_bytes()[..], &due_ms.to_le_bytes(), record];
        let prefix = [12 + record.len() as u32, crc32c_of_parts(parts)].map(u32::to_le_bytes);
        let mut parts = [prefix.as_flattened()].into_iter().chain(parts);
        parts.try_for_each(|part| file.write_all(part)).map_err(|it| cannot("write", path, it))
    }

    /// Syncs it.
    pub fn finish(self) -> Result<Vec<Lot>, Failure> {
        if let Some((path, mut file)) = self.file {
            let synced = file.flush().and_then(|()| file.get_ref().sync_all());
            synced.map_err(|error| cannot("write", &path, error))?;
        }
        Ok(self.lots)
    }
}

impl Reader {
    pub fn open(path: PathBuf, lots: usize) -> Result<Self, Failure> {
        let file = File::open(&path).map_err(|error| damaged(&path, error))?;
        Ok(Self { path, file: BufReader::new(file), lots, entry: Vec::new() })
    }

    pub fn next(&mut self) -> Result<Option<Entry<'_>>, Failure> {
        let Self { path, file, lots, entry } = self;
        if file.fill_buf().map_err(|error| cannot("read", path, error))?.is_empty() {
            return Ok(None);
        }
        let mut prefix = [0; 8];
        file.read_exact(&mut prefix).map_err(|error| damaged(path, error))?;
        let mut prefix = &prefix[..];
        let (length, checksum) = (prefix.get_u32_le(), prefix.get_u32_le());
        entry.clear();
        file.take(length.into()).read_to_end(entry).map_err(|it| cannot("read", path, it))?;
        let decode = || {
            let mut rest = Some(&entry[..]).filter(|entry| crc32c(entry) == checksum)?;
            let lot = Some(rest.try_get_u32_le().ok()? as usize).filter(|lot| lot < lots)?;
            Some(Entry {
                lot,
                due_ms: rest.try_get_u64_le().ok()?,
                record: Record::take(&mut rest)?,
            })
        };
        decode().map(Some).ok_or_else(|| damaged(path, "an entry fails its checksum"))
    }
}
