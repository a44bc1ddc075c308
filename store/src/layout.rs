//! Where each file of a data folder is.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apogeemq_protocol::Sequence;

use crate::error::{During, Result};
use crate::fs::{FileSystem, UNFINISHED_SUFFIX};

const SEGMENT_SUFFIX: &str = ".log";
const INDEX_SUFFIX: &str = ".index";

/// A data folder on a file system.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub fs: Arc<dyn FileSystem>,
    pub root: PathBuf,
}

impl Folder {
    pub fn log_dir(&self) -> PathBuf {
        self.root.join("log")
    }

    pub fn index_dir(&self) -> PathBuf {
        self.root.join("index")
    }

    pub fn discarded_dir(&self) -> PathBuf {
        self.root.join("discarded")
    }

    pub fn segment(&self, first: Sequence) -> PathBuf {
        self.log_dir().join(format!("{:020}{SEGMENT_SUFFIX}", first.0))
    }

    pub fn index(&self, first: Sequence) -> PathBuf {
        self.index_dir().join(format!("{:020}{INDEX_SUFFIX}", first.0))
    }

    /// It stands in for the removed segments, so it lives with the log.
    pub fn snapshot(&self) -> PathBuf {
        self.log_dir().join("snapshot")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.root.join("checkpoint")
    }

    pub fn ballast(&self) -> PathBuf {
        self.root.join("ballast")
    }

    pub fn custody(&self) -> PathBuf {
        self.root.join("custody")
    }

    pub fn sync_mark(&self) -> PathBuf {
        self.root.join("synced")
    }

    /// Creates the subfolders and removes what a crash left half written.
    pub fn prepare(&self) -> Result<()> {
        for dir in [self.log_dir(), self.index_dir()] {
            self.fs.create_dir(&dir).during("create", &dir)?;
            for name in self.fs.list(&dir).during("list", &dir)? {
                if name.ends_with(UNFINISHED_SUFFIX) {
                    self.remove(&dir.join(name))?;
                }
            }
        }
        Ok(())
    }

    /// The first sequence number of each segment file, in order.
    pub fn segments(&self) -> Result<Vec<Sequence>> {
        self.numbered(&self.log_dir(), SEGMENT_SUFFIX)
    }

    /// The first sequence number of each segment that has an index file, in order.
    pub fn indexes(&self) -> Result<Vec<Sequence>> {
        self.numbered(&self.index_dir(), INDEX_SUFFIX)
    }

    /// Removes a file if it exists.
    pub fn remove(&self, path: &Path) -> Result<()> {
        match self.fs.remove(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.during("remove", path),
        }
    }

    pub fn remove_segment(&self, first: Sequence) -> Result<()> {
        self.remove(&self.index(first))?;
        self.remove(&self.segment(first))
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.fs.sync_dir(dir).during("sync", dir)
    }

    fn numbered(&self, dir: &Path, suffix: &str) -> Result<Vec<Sequence>> {
        let names = self.fs.list(dir).during("list", dir)?;
        let digits = names.iter().filter_map(|name| name.strip_suffix(suffix));
        let digits = digits
            .filter(|digits| digits.len() == 20 && digits.bytes().all(|b| b.is_ascii_digit()));
        Ok(digits.filter_map(|digits| digits.parse().ok().map(Sequence)).collect())
    }
}
