//! Kept files under power loss and damage, and fetched from another replica.

use std::path::Path;

use apogeemq_protocol::Sequence;
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};
use apogeemq_store::{PinnedPage, Standing, Store, StoreError};

use crate::kept::kept_files;
use crate::rig::{Model, files_in, flip, open_simulated};

/// A store with segments that are kept whole and files that have been compacted.
fn filled() -> (SimulatedFileSystem, Store, Model) {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
    let (store, _) = open_simulated(&fs).unwrap();
    for chance in [0.15, 1.0, 0.15] {
        model.grow(&store, 12, chance).unwrap();
    }
    model.settle(&store).unwrap();
    let kept = kept_files(&fs, &store);
    for ending in ["log", "kept"] {
        assert!(kept.iter().any(|path| path.extension().unwrap() == ending), "{kept:?}");
    }
    (fs, store, model)
}

fn refill(store: &Store, path: &Path, peer: &Store, model: &Model) -> Result<(), StoreError> {
    let mut unfinished = store.begin_refill(path);
    while let Some(refill) = unfinished {
        let page = peer.read_pinned(refill.wanted(), &model.pins, 300).unwrap();
        unfinished = store.refill(refill, &page)?;
    }
    Ok(())
}

fn damaged_file(outcome: Result<(), StoreError>) -> std::path::PathBuf {
    match outcome {
        Err(StoreError::Damaged { path, .. }) => path,
        other => panic!("{other:?}"),
    }
}

#[test]
fn power_loss_at_any_step_loses_nothing_that_the_recovered_state_pins() {
    let (fs, store, mut before) = filled();
    before.grow(&store, 14, 0.5).unwrap();
    before.maintain(&store, Sequence(0)).unwrap();
    // The record that releases messages is what tells the later state from the earlier.
    let mut after = before.clone();
    after.release(|message| message.sequence.0 % 5 != 0);
    let release = [after.make(&[])];

    for steps in 0.. {
        let fs = fs.after_kill();
        let (store, _) = open_simulated(&fs).unwrap();
        store.append(&release).unwrap();
        fs.fail_after_changes(steps);
        let outcome = after.settle(&store);
        for fs in [fs.after_kill(), fs.after_power_loss(steps, 0.5), fs.after_power_loss(0, 0.0)] {
            if steps % 2 == 0 {
                let _ = fs.remove(Path::new("/data/checkpoint"));
            }
            let (store, applied) = open_simulated(&fs).unwrap();
            let saved = applied.checksums.len() - applied.replayed;
            let model = if saved == after.records.len() { &after } else { &before };
            model.compare_pinned(&store).unwrap_or_else(|error| panic!("step {steps}: {error}"));
            assert_eq!(store.missing_files(), Vec::<&Path>::new());

            store.append(&release).unwrap();
            after.settle(&store).unwrap();
            assert!(kept_files(&fs, &store).len() <= 8, "step {steps} left files behind");
        }
        if outcome.is_ok() {
            return assert!(steps > 40);
        }
    }
}

#[test]
fn a_failure_at_any_step_is_made_good_without_a_restart() {
    let (fs, _, mut model) = filled();
    model.release(|message| message.sequence.0 % 5 != 0);
    for steps in 0.. {
        let fs = fs.after_kill();
        let (store, _) = open_simulated(&fs).unwrap();
        fs.fail_after_changes(steps);
        let outcome = model.settle(&store);
        fs.fail_after_changes(u64::MAX);
        model.compare_pinned(&store).unwrap();
        model.settle(&store).unwrap();
        model.compare_pinned(&open_simulated(&fs.after_power_loss(0, 0.0)).unwrap().0).unwrap();
        if outcome.is_ok() {
            return assert!(steps > 20);
        }
    }
}

#[test]
fn a_wrong_byte_in_a_kept_file_is_never_served_and_is_mended_by_a_peer() {
    let (fs, peer, model) = filled();
    let mut reported = 0;
    for path in kept_files(&fs, &peer) {
        for position in (68..fs.open(&path).unwrap().size().unwrap()).step_by(97) {
            let fs = fs.after_kill();
            flip(&fs, &path, position);
            if position % 2 == 0 {
                files_in(&fs, "/data/index").iter().for_each(|index| fs.remove(index).unwrap());
            }
            let (store, _) = open_simulated(&fs).unwrap();
            // Only a segment that is kept whole has bytes that nothing needs.
            match model.compare_pinned(&store) {
                Ok(()) => assert_eq!(path.extension().unwrap(), "log"),
                failed => {
                    assert_eq!(damaged_file(failed), path);
                    refill(&store, &path, &peer, &model).unwrap();
                    let (store, _) = open_simulated(&fs.after_power_loss(0, 0.0)).unwrap();
                    model.compare_pinned(&store).unwrap();
                    reported += 1;
                }
            }
        }
    }
    assert!(reported > 40);
}

#[test]
fn a_missing_kept_file_is_reported_until_it_is_fetched_or_nothing_in_it_is_pinned() {
    let (fs, peer, model) = filled();
    for (path, with_indexes) in
        kept_files(&fs, &peer).iter().flat_map(|path| [(path, true), (path, false)])
    {
        let fs = fs.after_kill();
        fs.remove(path).unwrap();
        if !with_indexes {
            files_in(&fs, "/data/index").iter().for_each(|index| fs.remove(index).unwrap());
        }
        let (store, _) = open_simulated(&fs).unwrap();
        model.settle(&store).unwrap();
        assert_eq!(store.standing(), Standing::Suspect);
        assert_eq!(store.missing_files(), std::slice::from_ref(path));
        assert_eq!(damaged_file(model.compare_pinned(&store)), *path);

        let (other, _) = open_simulated(&fs.after_kill()).unwrap();
        let (mut released, lost) = (model.clone(), other.begin_refill(path).unwrap().wanted());
        released.release(|message| lost.contains(&message.sequence));
        released.settle(&other).unwrap();
        released.compare_pinned(&other).unwrap();

        refill(&store, path, &peer, &model).unwrap();
        model.compare_pinned(&store).unwrap();
        assert!(store.missing_files().is_empty() && other.missing_files().is_empty());
    }
}

#[test]
fn damage_in_an_expiring_segment_holds_up_nothing_and_loses_no_pin() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(2));
    let (peer, _) = open_simulated(&fs).unwrap();
    model.grow(&peer, 40, 1.0).unwrap();
    model.release(|message| message.sequence.0 % 16 != 0);
    model.maintain(&peer, Sequence(0)).unwrap();
    let path = &files_in(&fs, "/data/log")[0];

    let in_messages = 68 + model.records[0].size() as u64 - 1;
    for (position, with_index) in [(in_messages, true), (in_messages, false), (90, false)] {
        let fs = fs.after_kill();
        flip(&fs, path, position);
        if !with_index {
            fs.remove(&files_in(&fs, "/data/index")[0]).unwrap();
        }
        let (store, _) = open_simulated(&fs).unwrap();
        let errors = (0..4).filter_map(|_| model.settle(&store).err());
        assert_eq!(errors.map(|error| damaged_file(Err(error))).last().as_ref(), Some(path));
        assert!(store.start() > model.records[30].sequence() && kept_files(&fs, &store).len() < 5);

        let other_fs = fs.after_kill();
        let ((other, _), mut released) = (open_simulated(&other_fs).unwrap(), model.clone());
        let lost = if position == in_messages {
            Sequence(1)
        } else {
            other.begin_refill(path).unwrap().wanted().end
        };
        released.release(|message| message.sequence < lost);
        released.settle(&other).unwrap();
        released.compare_pinned(&other).unwrap();
        assert!(!other_fs.paths().contains(path));

        refill(&store, path, &peer, &model).unwrap();
        model.settle(&store).unwrap();
        model.compare_pinned(&store).unwrap();
    }
}

#[test]
fn a_new_replica_fetches_what_is_pinned_and_goes_on_after_each_power_cut() {
    let (_, peer, model) = filled();
    let mut fs = SimulatedFileSystem::default();
    let start = peer.segment_start(peer.start());
    let (store, _) = open_simulated(&fs).unwrap();
    store.replace(start, model.tip(), model.state(), &model.pins).unwrap();

    let mut starts = Vec::new();
    for steps in 0.. {
        let (store, _) = open_simulated(&fs).unwrap();
        store.append(&model.records).unwrap();
        let [path] = &store.missing_files()[..] else { break };
        assert_eq!(damaged_file(model.compare_pinned(&store)), *path);
        starts.push(store.begin_refill(path).unwrap().wanted().start);
        fs.fail_after_changes(steps);
        let _ = refill(&store, path, &peer, &model);
        fs = fs.after_power_loss(steps, 0.5);
        drop(store);
    }
    starts.dedup();
    assert!(starts.len() > 2 && starts.is_sorted(), "{starts:?}");
    model.compare_pinned(&open_simulated(&fs.after_kill()).unwrap().0).unwrap();
}

#[test]
fn a_page_that_is_out_of_order_or_out_of_range_is_not_accepted() {
    let (fs, store, model) = filled();
    let refill = store.begin_refill(&kept_files(&fs, &store)[0]).unwrap();
    let page = store.read_pinned(refill.wanted(), &model.pins, usize::MAX).unwrap();
    assert!(refill.accepts(&page) && page.records.len() > 1);
    for wrong in [
        PinnedPage { records: page.records.iter().rev().cloned().collect(), ..page },
        PinnedPage { next: page.records[1].sequence(), ..page.clone() },
        PinnedPage { next: page.next.plus(1), ..page.clone() },
        PinnedPage { records: Vec::new(), next: refill.wanted().start },
    ] {
        assert!(!refill.accepts(&wrong));
    }
}
