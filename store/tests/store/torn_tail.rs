use std::path::{Path, PathBuf};

use apogeemq_store::StoreError;
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};

use crate::rig::{Model, files_in, open_real, open_simulated};

/// A log with a synced start and an unsynced tail that runs into a second segment.
struct Tail {
    fs: SimulatedFileSystem,
    model: Model,
    synced_records: usize,
    /// Where each record ends.
    ends: Vec<(PathBuf, u64)>,
}

const SEGMENT_HEADER_BYTES: u64 = 68;

fn tail() -> Tail {
    let (fs, mut model, synced_records) = (SimulatedFileSystem::default(), Model::new(1), 6);
    let (store, _) = open_simulated(&fs).unwrap();
    let mut ends: Vec<(PathBuf, u64)> = Vec::new();
    for number in 1..=12 {
        let record = model.make_mixed(1);
        store.append(&record).unwrap();
        if number == synced_records {
            store.sync().unwrap();
        }
        let path = files_in(&fs, "/data/log").pop().unwrap();
        let start = ends
            .last()
            .filter(|(last, _)| *last == path)
            .map_or(SEGMENT_HEADER_BYTES, |(_, end)| *end);
        ends.push((path, start + record[0].size() as u64));
    }
    assert!(ends[0].0 == ends[synced_records].0 && ends[0].0 != ends[11].0);
    Tail { fs: fs.after_kill(), model, synced_records, ends }
}

/// Spoils the log from each of its bytes on in turn, and checks what recovery makes of it.
fn spoil_from_every_byte(spoil: impl Fn(&SimulatedFileSystem, &Path, u64)) {
    let Tail { fs, model, synced_records, ends } = tail();
    for path in files_in(&fs, "/data/log") {
        let size = ends.iter().rfind(|(file, _)| *file == path).unwrap().1;
        for position in 0..size {
            let (fs, mut model) = (fs.after_kill(), model.clone());
            spoil(&fs, &path, position);
            let whole =
                ends.iter().take_while(|(file, end)| (file, *end) <= (&path, position)).count();
            match open_simulated(&fs) {
                Err(StoreError::Damaged { path: named, .. }) if whole < synced_records => {
                    assert_eq!(named, path)
                }
                Ok((store, applied)) if whole >= synced_records => {
                    model.cut_to(&applied);
                    assert_eq!(model.records.len(), whole, "{path:?} at {position}");

                    // The cut is durable, so nothing that was behind it can come back.
                    store.append(&model.make_mixed(1)).unwrap();
                    store.sync().unwrap();
                    let (store, applied) = open_simulated(&fs.after_power_loss(0, 0.0)).unwrap();
                    assert_eq!((applied.checksums.len(), store.tip()), (whole + 1, model.tip()));
                }
                other => panic!("{path:?} at {position}, with {whole} whole records: {other:?}"),
            }
        }
    }
}

#[test]
fn a_log_cut_at_any_byte_loses_only_its_unsynced_tail_or_is_reported() {
    spoil_from_every_byte(|fs, path, position| fs.open(path).unwrap().truncate(position).unwrap());
}

#[test]
fn a_wrong_byte_anywhere_loses_only_the_unsynced_tail_or_is_reported() {
    spoil_from_every_byte(|fs, path, position| crate::rig::flip(fs, path, position));
}

#[test]
fn a_real_file_cut_in_its_last_record_opens_and_takes_new_records() {
    let (dir, mut model) = (tempfile::tempdir().unwrap(), Model::new(2));
    let (store, _) = open_real(dir.path()).unwrap();
    store.append(&model.make_mixed(3)).unwrap();
    drop(store);
    let end =
        SEGMENT_HEADER_BYTES + model.records.iter().map(|record| record.size() as u64).sum::<u64>();
    let file = std::fs::File::options()
        .write(true)
        .open(dir.path().join("log/00000000000000000000.log"))
        .unwrap();
    file.set_len(end - 1).unwrap();

    let (store, applied) = open_real(dir.path()).unwrap();
    model.cut_to(&applied);
    assert_eq!(model.records.len(), 2);
    store.append(&model.make_mixed(20)).unwrap();
    model.compare(&store).unwrap();
}

#[test]
fn without_the_sync_mark_a_broken_tail_is_damage() {
    let Tail { fs, ends, .. } = tail();
    fs.remove(Path::new("/data/synced")).unwrap();
    let (path, end) = ends.last().unwrap();
    crate::rig::flip(&fs, path, end - 1);
    assert!(
        matches!(open_simulated(&fs), Err(StoreError::Damaged { path: named, .. }) if named == *path)
    );
}
