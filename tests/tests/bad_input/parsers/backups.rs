//! A backup's manifest and its files of chunks, as `docs/backup.md` has them.

use std::sync::LazyLock;

use apogeemq_protocol::checksum::{crc32c, crc32c_of_parts};
use apogeemq_tools::probe::verify_backup;
use serde_json::{Value, json};

use super::scratch::{self, Files};
use super::{Parser, Shape, checksums};

/// The manifest comes first, and is without its first line.
static FILES: LazyLock<Files> = LazyLock::new(|| {
    let manifest = include_str!("../../../fuzz/samples/backup/manifest");
    let files: [(_, &[u8]); _] = [
        ("manifest", manifest.split_once('\n').unwrap().1.as_bytes()),
        ("catalog", include_bytes!("../../../fuzz/samples/backup/catalog")),
        ("set-0.state", include_bytes!("../../../fuzz/samples/backup/set-0.state")),
        ("set-0.pinned", include_bytes!("../../../fuzz/samples/backup/set-0.pinned")),
        ("set-0.log", include_bytes!("../../../fuzz/samples/backup/set-0.log")),
    ];
    files.map(|(name, bytes)| (name.into(), bytes.into())).into()
});

/// One file of [`FILES`], whose checksums are then repaired up to the manifest's.
pub const BACKUP: Parser = Parser {
    name: "backup",
    shape: Shape::Text,
    samples: || scratch::each_of(&FILES),
    check: backup,
    memory_kib: 2 << 10,
};

/// A backup that passes has the log of which its manifest has the last checksum.
fn backup(input: &[u8]) -> bool {
    let Some((mut files, number)) = scratch::replacing(&FILES, input) else { return false };
    let name = files[number].0.to_str().unwrap().to_owned();
    if name != "manifest" {
        let checksum = repair(&mut files[number].1, name.ends_with(".log"));
        let mut manifest: Value = serde_json::from_slice(&files[0].1).unwrap();
        let owner = if name == "catalog" { "/metadata" } else { "/sets/0" };
        manifest.pointer_mut(owner).unwrap()[name.trim_start_matches("set-0.")] =
            json!({"bytes": files[number].1.len(), "checksum": checksum});
        files[0].1 = manifest.to_string().into();
    }
    let head = format!("APMQ-BACKUP 1 {:08x}\n", crc32c(&files[0].1));
    files[0].1.splice(..0, head.bytes());
    let Ok(summary) = verify_backup(scratch::folder(&files).path()) else { return false };
    assert!(!summary.contains(|it: char| it.is_control() && it != '\n'), "{summary:?}");
    assert!(name != "set-0.log" || data_of(&files[number].1) == data_of(&FILES[number].1));
    true
}

fn data_of(mut file: &[u8]) -> Vec<u8> {
    let chunk = || Some(&file.split_off(..16 + checksums::get(file, 8)?)?[16..]);
    Vec::from_iter(std::iter::from_fn(chunk)).concat()
}

/// Returns the last chunk's checksum.
fn repair(mut file: &mut [u8], has_records: bool) -> u32 {
    let mut checksum = 0u32;
    while let Some(chunk) = checksums::get(file, 8).and_then(|it| file.split_off_mut(..16 + it)) {
        let (header, data) = chunk.split_at_mut(16);
        if has_records {
            checksums::of_records(data, true);
        }
        checksum = crc32c_of_parts([&checksum.to_le_bytes()[..], &header[..12], data]);
        checksums::set(header, 12, checksum);
    }
    checksum
}
