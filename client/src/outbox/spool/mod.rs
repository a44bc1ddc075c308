//! The outbox on disk: a log of changes, in numbered files.
//!
//! Changes are staged, and a commit writes them as one frame with one sync. Only the oldest file is
//! ever removed, so a change never goes before what it changes. Whatever is still wanted of that
//! file is first copied to the end. Every call may block.

mod folder;
mod format;
mod index;
mod recovery;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;

use apogeemq_protocol::batch::Batch;

use self::folder::{Folder, at};
use self::format::{Changes, FILE_HEADER_BYTES, Verdict};
pub(super) use self::format::{Label, Manifest, Refusal, Stamp};
use self::index::Index;
use super::{Backlog, OutboxError};

const MIN_FILE_BYTES: u64 = 4 << 10;
const MAX_FILE_BYTES: u64 = 4 << 20;

pub(super) struct Spool {
    folder: Folder,
    /// The newest file.
    tail: File,
    /// What has been committed.
    index: Index,
    max_bytes: u64,
    staged: Changes,
    staged_batches: Vec<u8>,
    staged_bytes: u64,
}

impl Spool {
    fn new(folder: Folder, tail: File, index: Index, max_bytes: u64) -> Self {
        let (staged, staged_batches, staged_bytes) = Default::default();
        Self { folder, tail, index, max_bytes, staged, staged_batches, staged_bytes }
    }

    pub fn labels(&self) -> impl DoubleEndedIterator<Item = &Label> {
        self.index.slots.values().map(|slot| &slot.label)
    }

    /// # Panics
    /// Unless the message has been committed.
    pub fn label(&self, number: u64) -> &Label {
        &self.index.slots[&number].label
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.index.manifests.values().map(|(manifest, _)| manifest)
    }

    pub fn set_aside(&self) -> &BTreeSet<u64> {
        &self.index.set_aside
    }

    pub fn backlog(&self) -> Backlog {
        let (all, set_aside) = (self.index.slots.len() as u64, self.index.set_aside.len() as u64);
        Backlog { waiting: all - set_aside, set_aside, bytes: self.index.bytes }
    }

    /// The batch that holds a committed message alone.
    pub fn read(&mut self, number: u64) -> Result<Batch, OutboxError> {
        let index::Slot { ref label, file, offset } = self.index.slots[&number];
        let batch = Batch::parse(self.folder.read(file, offset, label.bytes)?.into());
        batch.map_err(|error| OutboxError::Damaged {
            path: self.folder.name(file),
            offset,
            cause: error.to_string(),
        })
    }

    /// Fails unless messages of that cost would fit.
    pub fn check_room(&self, needed: u64) -> Result<(), OutboxError> {
        let (used, limit) = (self.index.bytes + self.staged_bytes, self.max_bytes);
        if used + needed <= limit {
            return Ok(());
        }
        Err(OutboxError::Full { path: self.folder.path.clone(), used, needed, limit })
    }

    pub fn keep(&mut self, label: Label, batch: &Batch) {
        self.staged_bytes += label.cost();
        self.staged.kept.push(label);
        self.staged_batches.extend_from_slice(batch.bytes());
    }

    pub fn judge(&mut self, number: u64, refusal: Option<Refusal>) {
        self.staged.verdicts.push(Verdict { number, refusal: refusal.map(Box::new) });
    }

    pub fn open_manifest(&mut self, manifest: Manifest) {
        self.staged.opened.push(manifest);
    }

    pub fn close_manifest(&mut self, stamp: Stamp) {
        self.staged.closed.push(stamp);
    }

    pub fn remove(&mut self, number: u64) {
        self.staged.removed.push(number);
    }

    pub fn has_staged(&self) -> bool {
        self.staged != Changes::default()
    }

    /// Makes the staged changes durable, and gives back space. After an error, use it no more.
    pub fn commit(&mut self) -> Result<(), OutboxError> {
        if !self.has_staged() {
            return Ok(());
        }
        self.write()?;
        self.tidy()
    }

    fn write(&mut self) -> Result<(), OutboxError> {
        if self.newest().1 >= self.file_bytes() {
            self.start_a_file()?;
        }
        let (file, offset) = self.newest();
        let (changes, batches) =
            (std::mem::take(&mut self.staged), std::mem::take(&mut self.staged_batches));
        self.staged_bytes = 0;
        let start = format::frame_start(&changes, &batches);
        let written = [&start, &batches].into_iter().try_for_each(|part| self.tail.write_all(part));
        at(&self.folder.name(file), written.and_then(|()| self.tail.sync_data()))?;
        let batches_at = offset + start.len() as u64;
        self.index.apply(changes, file, batches_at);
        self.index.files.entry(file).or_default().bytes = batches_at + batches.len() as u64;
        Ok(())
    }

    fn tidy(&mut self) -> Result<(), OutboxError> {
        if self.index.slots.is_empty() {
            self.start_a_file()?;
        }
        // Senders wait meanwhile, so a long stretch of wanted messages is moved over several turns.
        let mut copied = 0;
        for _ in 1..self.index.files.len() {
            let on_disk: u64 = self.index.files.values().map(|usage| usage.bytes).sum();
            let is_bloated = on_disk > 2 * (self.index.bytes + self.file_bytes());
            let oldest = self.index.files.values().next().expect("there is always a file");
            if !oldest.numbers.is_empty() {
                if !is_bloated || copied >= MAX_FILE_BYTES {
                    break;
                }
                copied += oldest.bytes;
            }
            self.evict_oldest()?;
        }
        Ok(())
    }

    /// There must be a newer file.
    fn evict_oldest(&mut self) -> Result<(), OutboxError> {
        let (&file, usage) = self.index.files.first_key_value().expect("there is always a file");
        for number in usage.numbers.clone() {
            let batch = self.read(number)?;
            self.keep(self.label(number).clone(), &batch);
        }
        let manifests = self.index.manifests.values().filter(|(_, place)| *place == file);
        self.staged.opened.extend(manifests.map(|(manifest, _)| manifest.clone()));
        if self.has_staged() {
            self.write()?;
        }
        self.index.files.remove(&file);
        self.folder.remove(file)
    }

    fn start_a_file(&mut self) -> Result<(), OutboxError> {
        let (file, bytes) = self.newest();
        self.tail = self.folder.create(file + 1, bytes)?;
        self.index.files.entry(file + 1).or_default().bytes = FILE_HEADER_BYTES as u64;
        Ok(())
    }

    /// Its index and its length.
    fn newest(&self) -> (u64, u64) {
        let (&file, usage) = self.index.files.last_key_value().expect("there is always a file");
        (file, usage.bytes)
    }

    fn file_bytes(&self) -> u64 {
        (self.max_bytes / 16).clamp(MIN_FILE_BYTES, MAX_FILE_BYTES)
    }
}
