//! Ways to spoil the files in a broker's folder. Each says what it did, unless the file has gone.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

/// The files whose contents matter, in the order of their names.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let listings = ["", "log", "index"].map(|part| std::fs::read_dir(folder.join(part)));
    let paths = listings.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
    let matters = |path: &PathBuf| !path.ends_with("lock") && !path.ends_with("ballast");
    let mut paths = Vec::from_iter(paths.filter(|path| path.is_file()).filter(matters));
    paths.sort();
    paths
}

/// The newest first.
pub fn segments(folder: &Path) -> impl Iterator<Item = PathBuf> {
    files(folder).into_iter().rev().filter(|path| path.extension().is_some_and(|it| it == "log"))
}

pub fn flip_a_bit(path: &Path, rng: &mut Rng) -> Option<String> {
    let (file, bytes) = open(path)?;
    let position = rng.usize(..bytes.len());
    file.write_all_at(&[bytes[position] ^ (1 << rng.u8(..8))], position as u64).ok()?;
    Some(format!("a bit of byte {position} of {:?} flips", path.file_name()?))
}

/// For a broker that does not run, as after a repair of its file system.
pub fn mangle(path: &Path, rng: &mut Rng) -> Option<String> {
    let (file, bytes) = open(path)?;
    let position = rng.usize(..bytes.len());
    let what = match rng.u8(..4) {
        0 => return flip_a_bit(path, rng),
        1 => std::fs::remove_file(path).map(|()| "is deleted".into()),
        2 => file.set_len(position as u64).map(|()| format!("is cut at {position}")),
        _ => {
            let zeros = vec![0; (bytes.len() - position).min(4096)];
            file.write_all_at(&zeros, position as u64).map(|()| format!("has zeros at {position}"))
        }
    };
    Some(format!("{:?} {}", path.file_name()?, what.ok()?))
}

/// Overwrites the start of a file, which a broker reads whenever it starts.
pub fn behead(path: &Path) -> Option<String> {
    open(path)?.0.write_all_at(&[0xff; 32], 0).ok()?;
    Some(format!("{:?} loses its header", path.file_name()?))
}

/// With its contents, short of the zeros that a segment has not used yet.
fn open(path: &Path) -> Option<(File, Vec<u8>)> {
    let mut bytes = std::fs::read(path).ok()?;
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0)? + 1);
    Some((File::options().write(true).open(path).ok()?, bytes))
}
