//! Reading a folder back.
//!
//! | Found | In the last file | In another |
//! |---|---|---|
//! | a header or a frame that is cut short, or only zeros | it is cut off | damage |
//! | a wrong checksum | damage | damage |
//! | a file that is missing, or shorter than its successor says | | damage |

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use super::folder::{Folder, at};
use super::format::{self, FILE_HEADER_BYTES, Frame};
use super::{Index, Spool};
use crate::outbox::OutboxError;

struct Recovery<'a> {
    folder: &'a Folder,
    index: Index,
    /// The newest file in `index`, without a torn end.
    newest: Vec<u8>,
    salvages: bool,
    damage: Vec<OutboxError>,
}

impl Spool {
    /// Also returns the damage that was passed over, which is none unless it `salvages`.
    pub fn open(
        path: &Path,
        max_bytes: u64,
        salvages: bool,
    ) -> Result<(Self, Vec<OutboxError>), OutboxError> {
        let folder = Folder::open(path)?;
        let mut recovery = Recovery {
            folder: &folder,
            index: Index::default(),
            newest: Vec::new(),
            salvages,
            damage: Vec::new(),
        };
        let files = folder.list()?;
        for &file in &files {
            recovery.replay(file, Some(&file) == files.last())?;
        }
        recovery.check_manifests()?;

        let Recovery { mut index, newest, damage, .. } = recovery;
        let last = index.files.last_key_value().map(|(&file, usage)| (file, usage.bytes));
        let tail = match last {
            Some((file, _)) if damage.is_empty() => folder.resume(file, &newest)?,
            _ => {
                let (file, bytes) = last.map_or((1, 0), |(file, bytes)| (file + 1, bytes));
                index.files.entry(file).or_default().bytes = FILE_HEADER_BYTES as u64;
                folder.create(file, bytes)?
            }
        };
        let mut spool = Self::new(folder, tail, index, max_bytes);
        if !damage.is_empty() {
            (1..spool.index.files.len()).try_for_each(|_| spool.evict_oldest())?;
        }
        Ok((spool, damage))
    }
}

impl Recovery<'_> {
    fn replay(&mut self, file: u64, is_last: bool) -> Result<(), OutboxError> {
        let name = self.folder.name(file);
        let mut bytes = at(&name, fs::read(&name))?;
        let is_blank = bytes.len() == FILE_HEADER_BYTES && bytes.iter().all(|&byte| byte == 0);
        if is_last && (bytes.len() < FILE_HEADER_BYTES || is_blank) {
            return at(&name, fs::remove_file(&name));
        }
        let previous = self.index.files.last_key_value().map(|(&file, usage)| (file, usage.bytes));
        match (format::read_file_header(&bytes, file), previous) {
            (Err(cause), _) if format::is_of_another_version(&bytes) => {
                return Err(OutboxError::Io { path: name, cause });
            }
            (Err(cause), _) => self.report(file, 0, cause)?,
            (Ok(_), Some((previous, _))) if previous + 1 != file => {
                self.report(file, 0, "the file before it is missing")?;
            }
            (Ok(expected), Some((previous, found))) if expected != found => {
                self.report(previous, found, format!("it should have {expected} bytes"))?;
            }
            (Ok(_), _) => {}
        }
        let mut offset = FILE_HEADER_BYTES.min(bytes.len());
        while offset < bytes.len() {
            let (cause, size) = match format::read_frame(&bytes[offset..]) {
                Frame::Whole { changes, batches_at, end } => {
                    self.index.apply(changes, file, (offset + batches_at) as u64);
                    offset += end;
                    continue;
                }
                Frame::Torn if is_last => break,
                Frame::Torn => ("a frame is cut short", None),
                Frame::Damaged(cause, size) => (cause, size),
            };
            self.report(file, offset as u64, cause)?;
            // Searching for the next frame could find one inside a message's body.
            offset = size.map_or(bytes.len(), |size| offset + size);
        }
        self.index.files.entry(file).or_default().bytes = offset as u64;
        bytes.truncate(offset);
        self.newest = bytes;
        Ok(())
    }

    /// A batch can be sent again only if all its messages are there, and in no other batch.
    fn check_manifests(&mut self) -> Result<(), OutboxError> {
        let mut seen = HashSet::new();
        for (stamp, (manifest, file)) in std::mem::take(&mut self.index.manifests) {
            let topic = |number| {
                let label = &self.index.slots.get(number)?.label;
                label.refusal.is_none().then_some(&label.topic)
            };
            let first = topic(&manifest.numbers[0]);
            if first.is_some()
                && manifest.numbers.iter().all(|n| topic(n) == first && seen.insert(*n))
            {
                self.index.manifests.insert(stamp, (manifest, file));
            } else {
                self.report(file, 0, "a batch lacks some of its messages")?;
            }
        }
        Ok(())
    }

    fn report(
        &mut self,
        file: u64,
        offset: u64,
        cause: impl Into<String>,
    ) -> Result<(), OutboxError> {
        let path = self.folder.name(file);
        let error = OutboxError::Damaged { path: path.clone(), offset, cause: cause.into() };
        if !self.salvages {
            return Err(error);
        }
        let copy = path.with_extension("damaged");
        at(&copy, fs::copy(&path, &copy).and_then(|_| fs::File::open(&copy)?.sync_all()))?;
        self.damage.push(error);
        Ok(())
    }
}
