//! The prefix that every file begins with.
//!
//! ```text
//! magic:[u8; 8]  crc32c:u32  version:u32  length:u64  body        the checksum covers what follows it
//! ```

use std::path::Path;

use apogeemq_protocol::checksum::{crc32c, crc32c_of_parts};
use bytes::{Buf, BufMut, Bytes};

use crate::error::{Result, StoreError};

pub(crate) const PREFIX_BYTES: usize = 24;
const VERSION: u32 = 1;

/// A kind of file, named by its magic word.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(pub &'static [u8; 8]);

impl Stamp {
    /// The prefix followed by `body`.
    pub fn wrap(self, body: &[u8]) -> Vec<u8> {
        let (version, length) = (VERSION.to_le_bytes(), (body.len() as u64).to_le_bytes());
        let mut bytes = Vec::with_capacity(PREFIX_BYTES + body.len());
        bytes.put_slice(self.0);
        bytes.put_u32_le(crc32c_of_parts([&version[..], &length, body]));
        [&version[..], &length, body].iter().for_each(|part| bytes.put_slice(part));
        bytes
    }

    /// The body that `bytes` begin with, which must have at least `min_body_bytes`.
    ///
    /// The checksum is tested before the version, so that a flipped bit is damage and not a format
    /// from the future. Every version must therefore keep this prefix.
    pub fn unwrap(self, mut bytes: Bytes, min_body_bytes: usize, path: &Path) -> Result<Bytes> {
        let damaged = |fault| Err(StoreError::damaged(path, 0, fault));
        if bytes.len() < PREFIX_BYTES || bytes.split_to(8) != self.0[..] {
            return damaged("it does not begin with its magic word");
        }
        let checksum = bytes.get_u32_le();
        let covered = bytes.clone();
        let (version, length) = (bytes.get_u32_le(), bytes.get_u64_le());
        if length > bytes.len() as u64 || crc32c(&covered[..12 + length as usize]) != checksum {
            return damaged("its header fails its checksum");
        }
        if version != VERSION {
            let reason = format!("it has format version {version}, and this one reads {VERSION}");
            return Err(StoreError::Unsupported { path: path.into(), reason });
        }
        if (length as usize) < min_body_bytes {
            return damaged("its header is too short");
        }
        Ok(bytes.split_to(length as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_version_is_refused_by_name_and_not_taken_for_damage() {
        let stamp = Stamp(b"APMQTEST");
        let mut bytes = stamp.wrap(b"body");
        bytes[12] = 2;
        let unwrap =
            |bytes: &[u8]| stamp.unwrap(bytes.to_vec().into(), 0, Path::new("f")).unwrap_err();
        assert!(matches!(unwrap(&bytes), StoreError::Damaged { .. }));

        let checksum = crc32c(&bytes[12..]);
        bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
        assert!(unwrap(&bytes).to_string().contains("format version 2"));
    }
}
