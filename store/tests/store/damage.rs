use std::path::Path;
use std::sync::Arc;

use apogeemq_protocol::Sequence;
use apogeemq_store::fs::{FileSystem, OsFileSystem, SimulatedFileSystem, read_whole};
use apogeemq_store::{OnDamage, Options, Store, StoreError};

use crate::rig::{Applied, Model, files_in, flip, open_real, open_simulated, options};

/// Leaves a store with every kind of file, all synced, and with its oldest segment removed.
fn fill(store: &Store) -> Model {
    let mut model = Model::new(1);
    store.append(&model.make_mixed(14)).unwrap();
    model.maintain(store, model.tip().next).unwrap();
    store.append(&model.make_mixed(12)).unwrap();
    model.maintain(store, Sequence(0)).unwrap();
    store.append(&model.make_mixed(2)).unwrap();
    store.finish().unwrap();
    assert!(store.start() > Sequence(0));
    model
}

fn filled() -> (SimulatedFileSystem, Model) {
    let fs = SimulatedFileSystem::default();
    let model = fill(&open_simulated(&fs).unwrap().0);
    (fs, model)
}

fn open_and_compare(fs: &SimulatedFileSystem, model: &Model) -> Result<(), StoreError> {
    let (store, applied) = open_simulated(fs)?;
    assert_eq!(applied.checksums.len(), model.records.len());
    model.clone().cut_to(&applied);
    model.compare(&store)
}

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log")
}

/// The positions in a file up to its last byte that is not zero.
fn used_positions(fs: &SimulatedFileSystem, path: &Path) -> std::ops::RangeInclusive<u64> {
    0..=read_whole(fs, path).unwrap().unwrap().iter().rposition(|&byte| byte != 0).unwrap() as u64
}

#[test]
fn a_wrong_byte_in_any_file_but_a_segment_changes_nothing() {
    let (fs, model) = filled();
    let paths: Vec<_> = fs.paths().into_iter().filter(|path| !is_segment(path)).collect();
    for kind in ["checkpoint", "snapshot", "synced", ".index", "lock"] {
        assert!(
            paths.iter().any(|path| path.to_str().unwrap().ends_with(kind)),
            "no {kind} in {paths:?}"
        );
    }
    for path in paths {
        for position in used_positions(&fs, &path).step_by(3) {
            let fs = fs.after_kill();
            flip(&fs, &path, position);
            open_and_compare(&fs, &model)
                .unwrap_or_else(|error| panic!("{path:?} at {position}: {error}"));
        }
    }
}

#[test]
fn a_wrong_byte_in_a_segment_is_reported_with_its_place_and_never_served() {
    let (fs, model) = filled();
    let largest_record = model.records.iter().map(|record| record.size() as u64).max().unwrap();
    for path in fs.paths().into_iter().filter(|path| is_segment(path)) {
        for flipped in used_positions(&fs, &path).step_by(3) {
            let fs = fs.after_kill();
            flip(&fs, &path, flipped);
            match open_and_compare(&fs, &model) {
                Err(StoreError::Damaged { path: named, position, .. }) => {
                    assert_eq!(named, path);
                    assert!(
                        (position..position + largest_record).contains(&flipped),
                        "{flipped} as {position}"
                    );
                }
                other => panic!("{path:?} at {flipped}: {other:?}"),
            }
        }
    }
}

#[test]
fn each_derived_file_and_all_of_them_can_be_deleted() {
    let dir = tempfile::tempdir().unwrap();
    let model = fill(&open_real(dir.path()).unwrap().0);
    let listing = |dir: &Path| {
        std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
    };
    let mut derived = [listing(dir.path()), listing(&dir.path().join("index"))].concat();
    derived.retain(|path| path.is_file());
    assert!(derived.len() >= 4);

    for doomed in derived.chunks(1).chain([&derived[..]]) {
        doomed.iter().for_each(|path| std::fs::remove_file(path).unwrap());
        let (store, applied) = open_real(dir.path()).unwrap();
        assert_eq!(applied.checksums.len(), model.records.len());
        model.maintain(&store, Sequence(0)).unwrap();
        assert!(doomed.iter().all(|path| path.exists()), "{doomed:?} did not come back");
        model.compare(&store).unwrap();
    }
}

#[test]
fn a_lost_snapshot_is_written_again_from_the_checkpoint_but_one_of_them_is_needed() {
    let (fs, model) = filled();
    let [snapshot, checkpoint] = ["/data/log/snapshot", "/data/checkpoint"].map(Path::new);
    for path in [snapshot, checkpoint] {
        fs.remove(path).unwrap();
        open_and_compare(&fs, &model).unwrap();
    }
    fs.remove(snapshot).unwrap();
    let refusal = open_simulated(&fs).unwrap_err().to_string();
    assert!(
        refusal.contains("00000000000000000000.log") && refusal.contains("snapshot"),
        "{refusal}"
    );
}

#[test]
fn a_missing_segment_stops_the_start() {
    let (fs, mut model) = filled();
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(12)).unwrap();
    store.finish().unwrap();
    let segments: Vec<_> = fs.paths().into_iter().filter(|path| is_segment(path)).collect();
    assert!(segments.len() >= 3);
    for path in &segments {
        let fs = fs.after_kill();
        fs.remove(path).unwrap();
        let error = open_simulated(&fs).unwrap_err();
        assert!(
            matches!(&error, StoreError::Damaged { path: named, .. } if named == path || Some(path) == segments.last())
        );
    }
}

#[test]
fn on_request_a_log_is_cut_at_its_damage_and_the_rest_is_kept_aside() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(2));
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(20)).unwrap();
    store.finish().unwrap();
    drop(store);
    let segments = files_in(&fs, "/data/log");
    flip(&fs, &segments[0], 1000);
    let before: Vec<_> = segments.iter().map(|path| read_whole(&fs, path).unwrap()).collect();
    assert!(open_simulated(&fs).is_err());

    let options = Options { on_damage: OnDamage::Cut, ..options() };
    let (store, applied) =
        Store::open::<Applied>(Arc::new(fs.clone()), Path::new("/data"), &options).unwrap();
    model.cut_to(&applied);
    assert!((1..20).contains(&model.records.len()));
    store.append(&model.make_mixed(20)).unwrap();
    model.compare(&store).unwrap();
    let aside: Vec<_> = files_in(&fs, "/data/discarded")
        .iter()
        .map(|path| read_whole(&fs, path).unwrap())
        .collect();
    assert_eq!(aside, before);
}

#[test]
fn a_record_that_has_been_read_stays_as_it_was_checked() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open_real(dir.path()).unwrap();
    fill(&store);
    let path = dir.path().join(format!("log/{:020}.log", store.start().0));
    let record = store.read_log(store.start(), 0).unwrap().remove(0);
    let bytes = || Vec::from_iter(record.parts().flat_map(|part| part.to_vec()));
    let checked = bytes();
    let file = OsFileSystem.open(&path).unwrap();
    file.write(0, &[&vec![0xff; file.size().unwrap() as usize]]).unwrap();
    assert_eq!(bytes(), checked);
}
