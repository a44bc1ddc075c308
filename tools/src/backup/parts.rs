//! The files of a backup besides its manifest. Each is a chain of chunks, so that it is written,
//! checked and read with the memory for one. Numbers are little-endian.
//!
//! ```text
//! chunk  next:u64  length:u32  checksum:u32  data:[u8; length]
//! ```
//!
//! The checksum covers the previous chunk's checksum, or four zeros, then `next`, `length` and the
//! data. So the last one, which the manifest has, stands for the whole file.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use apogeemq_protocol::checksum::crc32c_of_parts;
use apogeemq_protocol::limits::FRAME_CEILING_BYTES;
use apogeemq_store::Record;
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::{cannot, damaged};
use crate::failure::Failure;

const HEADER_BYTES: u64 = 16;

/// What the manifest says of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub bytes: u64,
    pub checksum: u32,
}

impl Seal {
    fn after(self, next: u64, data: &[u8]) -> Self {
        let (next, length) = (next.to_le_bytes(), (data.len() as u32).to_le_bytes());
        Self {
            bytes: self.bytes + HEADER_BYTES + data.len() as u64,
            checksum: crc32c_of_parts([&self.checksum.to_le_bytes()[..], &next, &length, data]),
        }
    }
}

pub struct PartWriter {
    path: PathBuf,
    file: File,
    seal: Seal,
}

impl PartWriter {
    /// Only its owner may read the file, which has the cluster's messages or its users.
    pub fn create(path: PathBuf) -> Result<Self, Failure> {
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path);
        let file = file.map_err(|error| cannot("create", &path, error))?;
        Ok(Self { path, file, seal: Seal::default() })
    }

    /// Writes a file of one chunk.
    pub fn whole(path: PathBuf, data: &[u8]) -> Result<Seal, Failure> {
        let mut writer = Self::create(path)?;
        writer.push(0, data)?;
        writer.finish()
    }

    /// `next` is the sequence number at which the next chunk goes on.
    pub fn push(&mut self, next: u64, data: &[u8]) -> Result<(), Failure> {
        self.seal = self.seal.after(next, data);
        let (length, checksum) = (data.len() as u32, self.seal.checksum);
        let header = [&next.to_le_bytes()[..], &length.to_le_bytes(), &checksum.to_le_bytes()];
        let written =
            self.file.write_all(&header.concat()).and_then(|()| self.file.write_all(data));
        written.map_err(|error| cannot("write", &self.path, error))
    }

    pub fn start_over(&mut self) -> Result<(), Failure> {
        self.seal = Seal::default();
        self.file.set_len(0).map_err(|error| cannot("write", &self.path, error))
    }

    pub fn finish(self) -> Result<Seal, Failure> {
        self.file.sync_all().map(|()| self.seal).map_err(|error| cannot("sync", &self.path, error))
    }
}

pub struct PartReader {
    path: PathBuf,
    file: File,
    read: Seal,
    expected: Seal,
}

impl PartReader {
    pub fn open(path: PathBuf, expected: Seal) -> Result<Self, Failure> {
        let opened = File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (size, file) = opened.map_err(|error| cannot("read", &path, error))?;
        if size != expected.bytes {
            return Err(damaged(&path, format!("it has {size} bytes, not {}", expected.bytes)));
        }
        Ok(Self { path, file, read: Seal::default(), expected })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads a file of one chunk.
    pub fn whole(path: PathBuf, expected: Seal) -> Result<Bytes, Failure> {
        let mut reader = Self::open(path, expected)?;
        match (reader.next_chunk()?, reader.next_chunk()?) {
            (Some((_, data)), None) => Ok(data),
            _ => Err(damaged(&reader.path, "it is not one chunk")),
        }
    }

    /// The records of the next chunk, and its `next`.
    pub fn next_records(&mut self) -> Result<Option<(Vec<Record>, u64)>, Failure> {
        let Some((next, data)) = self.next_chunk()? else { return Ok(None) };
        Ok(Some((records_in(data).map_err(|fault| damaged(&self.path, fault))?, next)))
    }

    fn next_chunk(&mut self) -> Result<Option<(u64, Bytes)>, Failure> {
        let (position, left) = (self.read.bytes, self.expected.bytes - self.read.bytes);
        let bad_chunk = |path: &Path| {
            damaged(path, format!("the chunk at offset {position} fails its checksum"))
        };
        match left {
            0 if self.read == self.expected => return Ok(None),
            0 => return Err(damaged(&self.path, "it is not the file that the manifest lists")),
            1..HEADER_BYTES => return Err(bad_chunk(&self.path)),
            _ => {}
        }
        let mut header = self.take(HEADER_BYTES as usize)?;
        let (next, length, checksum) =
            (header.get_u64_le(), header.get_u32_le(), header.get_u32_le());
        if u64::from(length) > left - HEADER_BYTES || length as usize > FRAME_CEILING_BYTES {
            return Err(bad_chunk(&self.path));
        }
        let data = self.take(length as usize)?;
        self.read = self.read.after(next, &data);
        if self.read.checksum != checksum {
            return Err(bad_chunk(&self.path));
        }
        Ok(Some((next, data)))
    }

    fn take(&mut self, length: usize) -> Result<Bytes, Failure> {
        let mut bytes = vec![0; length];
        self.file.read_exact(&mut bytes).map_err(|error| cannot("read", &self.path, error))?;
        Ok(bytes.into())
    }
}

/// Checks each record's own checksums.
pub fn records_in(mut data: Bytes) -> Result<Vec<Record>, &'static str> {
    std::iter::from_fn(|| (!data.is_empty()).then(|| Record::take(&mut data))).collect()
}

pub fn messages_in(records: &[Record]) -> u64 {
    records.iter().flat_map(Record::placements).map(|run| u64::from(run.count)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_byte_and_any_cut_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("part");
        let mut writer = PartWriter::create(path.clone()).unwrap();
        writer.push(9, b"dropped").unwrap();
        writer.start_over().unwrap();
        [&b"one"[..], b"", b"three"].into_iter().for_each(|data| writer.push(7, data).unwrap());
        let (seal, sound) = (writer.finish().unwrap(), std::fs::read(&path).unwrap());
        let read = |bytes: &[u8], seal| -> Result<Vec<Bytes>, Failure> {
            std::fs::write(&path, bytes).unwrap();
            let mut reader = PartReader::open(path.clone(), seal)?;
            std::iter::from_fn(|| reader.next_chunk().transpose()).map(|it| Ok(it?.1)).collect()
        };

        assert_eq!(read(&sound, seal).unwrap(), ["one", "", "three"]);
        for at in 0..sound.len() {
            let mut changed = sound.clone();
            changed[at] ^= 0x81;
            assert!(read(&changed, seal).is_err(), "byte {at}");
            assert!(read(&sound[..at], seal).is_err(), "cut at {at}");
            assert!(read(&sound[..at], Seal { bytes: at as u64, ..seal }).is_err(), "cut at {at}");
        }
    }
}
