//! The segment that is allocated ahead of time.

use std::path::Path;

use apogeemq_store::Store;
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};

use crate::rig::{Model, files_in, open_simulated, options};

const SPARE: &str = "/data/log/next.tmp";

/// Appends records, as a broker would, and returns how many spares were asked for.
fn fill(store: &Store, model: &mut Model, records: usize) -> usize {
    let wishes = model.make_mixed(records).into_iter().filter(|record| {
        store.append(std::slice::from_ref(record)).unwrap();
        store.wants_spare() && store.make_spare().map(|()| true).unwrap()
    });
    wishes.count()
}

#[test]
fn a_half_full_segment_asks_for_the_next_and_a_stop_removes_the_last() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
    let (store, _) = open_simulated(&fs).unwrap();
    while fill(&store, &mut model, 1) == 0 {}
    let spare = fs.open(Path::new(SPARE)).unwrap();
    assert_eq!(spare.size().unwrap(), options().segment_bytes);
    while fill(&store, &mut model, 1) == 0 {}
    assert_eq!(spare.read(0, 8).unwrap(), &b"APMQ-LOG"[..]);
    assert_eq!(files_in(&fs, "/data/log").len(), 3);

    model.compare(&store).unwrap();
    store.finish().unwrap();
    assert!(fs.open(Path::new(SPARE)).is_err());
}

#[test]
fn a_start_in_the_second_half_of_a_segment_asks_again() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
    let (store, _) = open_simulated(&fs).unwrap();
    while fill(&store, &mut model, 1) == 0 {}
    store.finish().unwrap();
    drop(store);

    let (store, _) = open_simulated(&fs).unwrap();
    assert_eq!(fill(&store, &mut model, 1), 1);
    assert_eq!(files_in(&fs, "/data/log").len(), 2, "one segment and its spare");
}

#[test]
fn no_crash_loses_a_synced_record_or_leaves_a_spare() {
    for seed in 0..100 {
        let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(seed));
        let (store, _) = open_simulated(&fs).unwrap();
        assert!(fill(&store, &mut model, 30) > 1);
        model.maintain(&store, store.start()).unwrap();
        fill(&store, &mut model, seed as usize % 30);

        let fs = if seed % 4 == 0 { fs.after_kill() } else { fs.after_power_loss(seed, 0.5) };
        let (store, applied) = open_simulated(&fs).unwrap();
        assert!(applied.checksums.len() >= 30 && fs.open(Path::new(SPARE)).is_err());
        model.cut_to(&applied);
        fill(&store, &mut model, 20);
        model.compare(&store).unwrap();
    }
}

#[test]
fn a_disk_with_little_room_gets_none() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
    fs.set_capacity(16 * options().segment_bytes);
    let (store, _) = open_simulated(&fs).unwrap();
    while fill(&store, &mut model, 1) == 0 {}
    assert!(fs.open(Path::new(SPARE)).is_err());
}
