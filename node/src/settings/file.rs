//! A settings file before its syntax is known.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::SettingsError;

/// Far more than any settings need, and what stops `-c /dev/zero`.
const MAX_FILE_BYTES: usize = 1 << 20;

pub(super) struct SettingsFile {
    /// Its path, fit for a terminal.
    pub name: String,
    /// What follows any byte-order mark.
    pub bytes: Vec<u8>,
}

impl SettingsFile {
    pub fn read(path: &Path) -> Result<Self, SettingsError> {
        let name = path.to_string_lossy().replace(char::is_control, "?");
        match read_bytes(path) {
            Ok(bytes) => Ok(Self { name, bytes }),
            Err(problem) => Err(SettingsError::Source { origin: name, problem }),
        }
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the settings file: {error}"))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("the settings file is over the limit of {MAX_FILE_BYTES} bytes"));
    }
    match &bytes[..] {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, ..] | [_, 0, ..] => {
            Err("the file looks like UTF-16; save it as UTF-8".into())
        }
        [0xEF, 0xBB, 0xBF, text @ ..] | text => Ok(text.into()),
    }
}
