//! Real files, for the parsers that read folders.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Samples;

/// Paths within a folder, each with its contents.
pub type Files = Vec<(PathBuf, Vec<u8>)>;

/// A new folder with these files. It is in memory where that can be had, so that syncs cost nothing.
pub fn folder(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> TempDir {
    let dir = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
    for (name, bytes) in files {
        let path = dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    dir
}

/// The files under `dir`, in order.
pub fn files_in(dir: &Path) -> Files {
    let (mut files, mut pending) = (Files::new(), vec![dir.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            files.push((path.strip_prefix(dir).unwrap().into(), std::fs::read(&path).unwrap()));
        }
    }
    files.sort();
    files
}

/// An input for each of `files`: its number in one byte, and its contents.
pub fn each_of(files: &Files) -> Samples {
    (0u8..).zip(files).map(|(number, (_, bytes))| [&[number], &bytes[..]].concat()).collect()
}

/// `files` with such an input in place of the one that it names, and that one's number.
pub fn replacing(files: &Files, input: &[u8]) -> Option<(Files, usize)> {
    let ((number, contents), mut files) = (input.split_first()?, files.clone());
    let number = usize::from(*number) % files.len();
    files[number].1 = contents.into();
    Some((files, number))
}
