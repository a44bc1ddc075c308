//! Where each file of a data folder is.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apogeemq_protocol::Sequence;

use crate::error::{During, Result};
use crate::fs::{FileSystem, UNFINISHED_SUFFIX};

const SEGMENT_SUFFIX: &str = ".log";
const INDEX_SUFFIX: &str = ".index";
const KEPT_SUFFIX: &str = ".kept";
const KEPT_INDEX_SUFFIX: &str = ".kept-index";

/// A file of records, or its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileName {
    /// A segment, by its first sequence number. It keeps the name if it is kept.
    Log(Sequence),
    /// A file of copied messages, by a number above zero.
    Kept(u64),
}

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

    pub fn file(&self, name: FileName) -> PathBuf {
        match name {
            FileName::Log(first) => self.segment(first),
            FileName::Kept(number) => self.log_dir().join(format!("{number:020}{KEPT_SUFFIX}")),
        }
    }

    pub fn index(&self, name: FileName) -> PathBuf {
        self.index_dir().join(match name {
            FileName::Log(first) => format!("{:020}{INDEX_SUFFIX}", first.0),
            FileName::Kept(number) => format!("{number:020}{KEPT_INDEX_SUFFIX}"),
        })
    }

    /// It stands in for the removed segments, so it lives with the log.
    pub fn snapshot(&self) -> PathBuf {
        self.log_dir().join("snapshot")
    }

    /// A start removes it, like any unfinished file.
    pub fn spare(&self) -> PathBuf {
        self.log_dir().join(format!("next{UNFINISHED_SUFFIX}"))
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
        Ok(self.numbered(&self.log_dir(), SEGMENT_SUFFIX)?.into_iter().map(Sequence).collect())
    }

    /// The files of records, in the order of their names.
    pub fn files(&self) -> Result<Vec<FileName>> {
        self.names(&self.log_dir(), SEGMENT_SUFFIX, KEPT_SUFFIX)
    }

    /// The index files, in the order of their names.
    pub fn indexes(&self) -> Result<Vec<FileName>> {
        self.names(&self.index_dir(), INDEX_SUFFIX, KEPT_INDEX_SUFFIX)
    }

    /// Removes a file if it exists.
    pub fn remove(&self, path: &Path) -> Result<()> {
        match self.fs.remove(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.during("remove", path),
        }
    }

    pub fn remove_with_index(&self, name: FileName) -> Result<()> {
        self.remove(&self.index(name))?;
        self.remove(&self.file(name))
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.fs.sync_dir(dir).during("sync", dir)
    }

    fn names(&self, dir: &Path, log_suffix: &str, kept_suffix: &str) -> Result<Vec<FileName>> {
        let log = self.numbered(dir, log_suffix)?.into_iter().map(Sequence).map(FileName::Log);
        Ok(log.chain(self.numbered(dir, kept_suffix)?.into_iter().map(FileName::Kept)).collect())
    }

    fn numbered(&self, dir: &Path, suffix: &str) -> Result<Vec<u64>> {
        let names = self.fs.list(dir).during("list", dir)?;
        let digits = names.iter().filter_map(|name| name.strip_suffix(suffix));
        let digits = digits
            .filter(|digits| digits.len() == 20 && digits.bytes().all(|b| b.is_ascii_digit()));
        Ok(digits.filter_map(|digits| digits.parse().ok()).collect())
    }
}
