//! `apogee backup verify`, and reading a backup for those who use it.

use std::path::{Path, PathBuf};

use apogeemq_broker::restore::check_state;
use apogeemq_nameserver::recovery::Recovery;
use apogeemq_store::Record;
use bytes::Bytes;

use super::damaged;
use super::manifest::{Manifest, SetCopy, catalog_file, set_files};
use super::parts::{PartReader, messages_in};
use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::Progress;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  apogee backup verify /backups/monday")]
pub struct Verify {
    /// The backup's folder
    dir: PathBuf,
}

impl Verify {
    pub fn run(self, global: &Global) -> Result<(), Failure> {
        global.print(&Opened::open(&self.dir)?.verify()?)
    }
}

/// A backup whose manifest is sound.
pub struct Opened {
    dir: PathBuf,
    pub(super) manifest: Manifest,
}

/// Part of a set, in the order in which a broker's folder is written.
pub(super) enum Piece {
    /// With the sequence number before which there are no others.
    Pinned(Vec<Record>, u64),
    Log(Vec<Record>),
}

impl Opened {
    pub fn open(dir: &Path) -> Result<Self, Failure> {
        Ok(Self { dir: dir.into(), manifest: Manifest::read(dir)? })
    }

    /// Checks all of it.
    pub fn verify(self) -> Result<Manifest, Failure> {
        (0..self.manifest.sets.len()).try_for_each(|index| self.verify_set(index))?;
        if self.manifest.metadata.is_some() {
            self.metadata()?;
        }
        Ok(self.manifest)
    }

    /// A recovery that starts from its metadata.
    pub fn metadata(&self) -> Result<Recovery, Failure> {
        let Some(metadata) = &self.manifest.metadata else {
            return Err(Failure::new(format!("the backup {:?} has no metadata", self.dir)));
        };
        let path = catalog_file(&self.dir);
        let image = PartReader::whole(path.clone(), metadata.catalog)?;
        Recovery::from_image(&self.manifest.cluster, &image)
            .map_err(|error| unreadable(&path, error))
    }

    pub(super) fn verify_set(&self, index: usize) -> Result<(), Failure> {
        self.state(index)?;
        self.read_set(index, "Verifying", |_| Ok(()))
    }

    pub(super) fn state(&self, index: usize) -> Result<Bytes, Failure> {
        let [path, ..] = set_files(&self.dir, index);
        let state = PartReader::whole(path.clone(), self.manifest.sets[index].state)?;
        check_state(&state).map(|()| state).map_err(|error| unreadable(&path, error))
    }

    /// Hands over the set's records, and checks that they run from its start to its end.
    pub(super) fn read_set(
        &self,
        index: usize,
        verb: &'static str,
        mut take: impl FnMut(Piece) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let SetCopy { start, end, messages, pinned, log, .. } = self.manifest.sets[index];
        let [_, pinned_file, log_file] = set_files(&self.dir, index);
        let (progress, mut seen) = (Progress::start(verb, Some(messages)), 0);

        let (mut reader, mut pinned_to) = (PartReader::open(pinned_file, pinned)?, 0);
        while let Some((records, next)) = reader.next_records()? {
            (seen, pinned_to) = (seen + messages_in(&records), next);
            take(Piece::Pinned(records, next))?;
            progress.set(seen);
        }
        if pinned_to != start.sequence {
            return Err(damaged(reader.path(), "it does not end where the log starts"));
        }

        let (mut reader, mut tip) = (PartReader::open(log_file, log)?, start.tip());
        while let Some((records, _)) = reader.next_records()? {
            if !records.iter().all(|it| it.follows(std::mem::replace(&mut tip, it.tip()))) {
                return Err(damaged(reader.path(), "a record does not continue the log"));
            }
            seen += messages_in(&records);
            take(Piece::Log(records))?;
            progress.set(seen);
        }
        if tip != end.tip() {
            return Err(damaged(reader.path(), "it does not end where the state was saved"));
        }
        Ok(())
    }
}

/// For a file that has passed its checksum, and so is more likely of a later release than damaged.
fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("{path:?}: {cause}"))
}
