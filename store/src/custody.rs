//! The file that says whether a log can have lost anything since it was last open.
//!
//! ```text
//! "APMQ-RUN"  state:u8  boot id
//! ```
//!
//! A killed process leaves its writes in the page cache, so only a new boot makes it suspect. Doubt
//! outlasts restarts until the cluster has been told of it, and an unreadable file is doubt.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{During, Result};
use crate::fs::{self, File};
use crate::layout::Folder;
use crate::stamp::Stamp;

const STAMP: Stamp = Stamp(b"APMQ-RUN");
const STOPPED: u8 = 0;
const RUNNING: u8 = 1;
const SUSPECT: u8 = 2;
const CUT: u8 = 3;
const RESTORED: u8 = 4;

/// What may have happened to a log since it was last open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It holds everything that was written to it.
    Whole,
    /// It may have lost records that were not synced, or it lacks a kept file.
    Suspect,
    /// Synced records were cut from it.
    Cut,
    /// It was written from a backup.
    Restored,
}

#[derive(Debug)]
pub(crate) struct Custody {
    file: Arc<dyn File>,
    path: PathBuf,
    boot_id: Option<String>,
    was_stopped: bool,
    /// What the cluster has not been told yet.
    standing: Mutex<Standing>,
}

impl Custody {
    /// Reads the standing, and records durably that the log is open.
    pub fn take(folder: &Folder) -> Result<Self> {
        let (path, boot_id) = (folder.custody(), folder.fs.boot_id());
        let bytes = fs::read_whole(&*folder.fs, &path).during("read", &path)?;
        let body = STAMP.unwrap(bytes.unwrap_or_default(), 1, &path);
        let was_stopped = matches!(body.as_deref(), Ok([STOPPED, ..]));
        let standing = match body.as_deref() {
            Ok([STOPPED, ..]) => Standing::Whole,
            Ok([RUNNING, boot @ ..])
                if boot_id.as_ref().is_some_and(|id| id.as_bytes() == boot) =>
            {
                Standing::Whole
            }
            Ok([CUT, ..]) => Standing::Cut,
            Ok([RESTORED, ..]) => Standing::Restored,
            _ if folder.segments()?.is_empty() => Standing::Whole,
            _ => Standing::Suspect,
        };
        let file = folder.fs.open_or_create(&path).during("open", &path)?;
        let custody = Self { file, path, boot_id, was_stopped, standing: Mutex::new(standing) };
        custody.doubt(standing)?;
        Ok(custody)
    }

    pub fn standing(&self) -> Standing {
        *self.standing.lock()
    }

    /// Lowers the standing to `at_best`.
    pub fn doubt(&self, at_best: Standing) -> Result<()> {
        let mut standing = self.standing.lock();
        *standing = at_best.max(*standing);
        self.write(match *standing {
            Standing::Whole => RUNNING,
            Standing::Suspect => SUSPECT,
            Standing::Cut => CUT,
            Standing::Restored => RESTORED,
        })
    }

    /// Forgets `reported`, unless something worse has happened since.
    pub fn forget(&self, reported: Standing) -> Result<()> {
        let mut standing = self.standing.lock();
        if *standing != reported || reported == Standing::Whole {
            return Ok(());
        }
        *standing = Standing::Whole;
        self.write(RUNNING)
    }

    /// Records that everything is synced, and that nothing more will be written.
    pub fn release(&self) -> Result<()> {
        if self.standing() == Standing::Whole { self.write(STOPPED) } else { Ok(()) }
    }

    /// For a start that gives up before it has written to the log.
    pub fn give_back(&self) -> Result<()> {
        if self.was_stopped { self.release() } else { Ok(()) }
    }

    /// In place, so that it works on a full disk.
    fn write(&self, state: u8) -> Result<()> {
        let body = [&[state], self.boot_id.as_deref().unwrap_or_default().as_bytes()].concat();
        self.file
            .write(0, &[&STAMP.wrap(&body)])
            .and_then(|()| self.file.sync())
            .during("write", &self.path)
    }
}
