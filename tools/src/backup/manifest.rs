//! The file that makes a folder a backup. It is written last.
//!
//! Its first line is `APMQ-BACKUP`, the format's version, and the CRC32C of the rest in hexadecimal.
//! The rest is JSON.

use std::fmt;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use apogeemq_client::admin::LogTip;
use apogeemq_protocol::checksum::crc32c;
use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::Tip;
use apogeemq_store::fs::{OsFileSystem, replace};
use serde::{Deserialize, Serialize};

use super::parts::Seal;
use super::{cannot, damaged};
use crate::failure::Failure;
use crate::output::{Escaped, Table, grouped, moment};

const NAME: &str = "manifest";
const MAGIC: &str = "APMQ-BACKUP";
const FORMAT: &str = "1";
const MAX_BYTES: u64 = 16 << 20;
/// The end of the year 9999, after which a time cannot be shown.
const LATEST_MS: u64 = 253_402_300_799_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub cluster: String,
    /// When it was begun. It has what was committed before then.
    pub started_at_ms: u64,
    pub sets: Vec<SetCopy>,
    pub metadata: Option<MetadataCopy>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SetCopy {
    pub name: String,
    pub start: Place,
    pub end: Place,
    /// In the log, and pinned from before it.
    pub messages: u64,
    pub catalog_version: u64,
    pub state: Seal,
    pub pinned: Seal,
    pub log: Seal,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MetadataCopy {
    pub catalog_version: u64,
    pub catalog: Seal,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Place {
    pub sequence: u64,
    epoch: u64,
    checksum: u32,
}

impl From<LogTip> for Place {
    fn from(LogTip { sequence, epoch, checksum, .. }: LogTip) -> Self {
        Self { sequence, epoch, checksum }
    }
}

impl Place {
    pub fn tip(self) -> Tip {
        Tip { next: Sequence(self.sequence), epoch: Epoch(self.epoch), checksum: self.checksum }
    }
}

/// The state, the pinned messages and the log of the set at that place in the manifest.
pub fn set_files(dir: &Path, index: usize) -> [PathBuf; 3] {
    ["state", "pinned", "log"].map(|part| dir.join(format!("set-{index}.{part}")))
}

pub fn catalog_file(dir: &Path) -> PathBuf {
    dir.join("catalog")
}

impl Manifest {
    pub fn write(&self, dir: &Path) -> Result<(), Failure> {
        let body = serde_json::to_string_pretty(self).expect("it has no maps") + "\n";
        let head = format!("{MAGIC} {FORMAT} {:08x}\n", crc32c(body.as_bytes()));
        let path = dir.join(NAME);
        replace(&OsFileSystem, &path, &[head.as_bytes(), body.as_bytes()])
            .map_err(|error| cannot("write", &path, error))
    }

    pub fn read(dir: &Path) -> Result<Self, Failure> {
        let (path, mut bytes) = (dir.join(NAME), Vec::new());
        match std::fs::File::open(&path).and_then(|it| it.take(MAX_BYTES).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound && dir.is_dir() => {
                let cause =
                    format!("{dir:?} has no manifest: it is no backup, or an unfinished one");
                return Err(Failure::new(cause));
            }
            read => read.map_err(|error| cannot("read", &path, error))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once('\n').unwrap_or_default();
        let checksum = format!("{:08x}", crc32c(body.as_bytes()));
        match Vec::from_iter(head.split(' '))[..] {
            [MAGIC, FORMAT, stated] if stated == checksum => {}
            [MAGIC, FORMAT, ..] => return Err(damaged(&path, "it fails its checksum")),
            [MAGIC, other, ..] => {
                return Err(Failure::new(format!(
                    "{path:?} has format version {other}, and this release reads {FORMAT}"
                )));
            }
            _ => return Err(damaged(&path, "it does not begin with its magic word")),
        }
        serde_json::from_str(body).map_err(|error| damaged(&path, error))
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.sets.is_empty() {
            let rows = self.sets.iter().map(|set| {
                let bytes = set.state.bytes + set.pinned.bytes + set.log.bytes;
                let (start, end) = (set.start.sequence, set.end.sequence);
                [(&set.name).into(), set.messages.into(), start.into(), end.into(), bytes.into()]
            });
            writeln!(f, "{}", Table::new(["SET", "MESSAGES", "FROM", "TO", "BYTES"], rows))?;
        }
        match &self.metadata {
            Some(metadata) => {
                writeln!(f, "Metadata: version {}", grouped(metadata.catalog_version))?
            }
            None => writeln!(f, "Metadata: none")?,
        }
        let started = UNIX_EPOCH + Duration::from_millis(self.started_at_ms.min(LATEST_MS));
        let cluster = Escaped(self.cluster.as_bytes());
        write!(f, "A whole backup of {cluster}, begun at {}", moment(started))
    }
}
