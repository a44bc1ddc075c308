use std::path::Path;
use std::sync::Arc;

use apogeemq_protocol::Sequence;
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};
use apogeemq_store::{OnDamage, Options, Record, Standing, Store, StoreError};

use crate::rig::{Applied, Model, files_in, flip, open_simulated, options};

fn store_with(records: usize) -> (SimulatedFileSystem, Store, Model) {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(records)).unwrap();
    (fs, store, model)
}

fn standing(fs: &SimulatedFileSystem) -> Standing {
    open_simulated(fs).unwrap().0.standing()
}

#[test]
fn only_an_unclean_stop_with_a_new_boot_is_suspect_and_stays_so_until_reported() {
    let (fs, store, _) = store_with(3);
    assert_eq!((store.standing(), standing(&fs.after_kill())), (Standing::Whole, Standing::Whole));
    let rebooted = fs.after_power_loss(0, 0.0);
    store.finish().unwrap();
    assert_eq!(standing(&fs.after_power_loss(0, 0.0)), Standing::Whole);

    open_simulated(&rebooted).unwrap().0.finish().unwrap();
    let (store, _) = open_simulated(&rebooted).unwrap();
    assert_eq!(store.standing(), Standing::Suspect);
    store.forget_standing(Standing::Suspect).unwrap();
    assert_eq!(standing(&rebooted.after_kill()), Standing::Whole);
}

#[test]
fn a_failed_sync_is_suspect_on_the_same_boot() {
    let (fs, store, _) = store_with(3);
    fs.fail_syncs(true);
    store.sync().unwrap_err();
    assert_eq!(standing(&fs.after_kill()), Standing::Suspect);
}

#[test]
fn a_fork_is_cut_at_any_record_and_never_comes_back() {
    for kept in 0..=30 {
        let (fs, store, mut model) = store_with(30);
        store.sync().unwrap();
        model.records.truncate(kept);
        store.cut(model.tip().next).unwrap();
        model.compare(&store).unwrap();
        assert_eq!(open_simulated(&fs.after_power_loss(0, 0.0)).unwrap().0.tip(), model.tip());

        store.append(&model.make_mixed(20)).unwrap();
        model.maintain(&store, Sequence(0)).unwrap();
        model.compare(&open_simulated(&fs.after_power_loss(0, 0.0)).unwrap().0).unwrap();
    }
}

#[test]
fn a_crash_during_a_cut_leaves_a_log_between_the_old_and_the_new() {
    for (steps, seed) in (0..16).flat_map(|steps| (0..8).map(move |seed| (steps, seed))) {
        let (fs, store, mut model) = store_with(30);
        store.sync().unwrap();
        fs.fail_after_changes(steps);
        let _ = store.cut(model.records[4].sequence());
        model.cut_to(&open_simulated(&fs.after_power_loss(seed, 0.5)).unwrap().1);
        assert!(model.records.len() >= 4);
    }
}

#[test]
fn committed_records_are_rewound_into_the_discarded_folder() {
    for (keep_from, kept) in [(0, 12), (60, 0)] {
        let (fs, store, mut model) = store_with(40);
        model.maintain(&store, Sequence(keep_from)).unwrap();
        let id = store.id();
        store.rewind(model.records[12].sequence()).unwrap();
        let (store, applied) = open_simulated(&fs.after_power_loss(0, 0.0)).unwrap();
        model.cut_to(&applied);
        assert_eq!((model.records.len(), store.standing(), store.id()), (kept, Standing::Cut, id));
        model.compare(&store).unwrap();
        assert!(!files_in(&fs, "/data/discarded").is_empty());
    }
}

#[test]
fn a_log_grows_up_to_a_borrowed_snapshot_across_power_cuts() {
    let (_, master, mut model) = store_with(60);
    let (start, tip) = (master.segment_start(model.records[20].sequence()), model.tip());
    let (mut fs, store, _) = store_with(3);
    store.replace(start, tip, model.state(), &model.pins).unwrap();

    model.make_mixed(10);
    for seed in 0.. {
        let (store, applied) = open_simulated(&fs).unwrap();
        assert_eq!(store.start(), start.next);
        assert_eq!(
            applied.replayed,
            model.records[60..].iter().filter(|r| r.sequence() < store.tip().next).count()
        );
        if store.tip() == model.tip() {
            return model.compare(&store).unwrap();
        }
        assert!(
            store.tip().next >= tip.next
                || !store.checkpoint_is_due(tip.next, tip.next, &model.pins).unwrap()
        );
        let missing: Vec<_> = model
            .records
            .iter()
            .filter(|r| r.sequence() >= store.tip().next)
            .take(9)
            .cloned()
            .collect();
        store.append(&missing[..1]).unwrap();
        store.sync().unwrap();
        store.append(&missing[1..]).unwrap();
        fs = fs.after_power_loss(seed, 0.8);
    }
}

#[test]
fn damage_is_mended_with_a_peers_records_and_not_with_a_strangers() {
    let (fs, store, model) = store_with(40);
    model.maintain(&store, Sequence(0)).unwrap();
    let (peer, strangers): (Vec<Record>, Vec<Record>) = (
        model.records.iter().map(|record| Record::clone(record)).collect(),
        Model::new(9).make_mixed(40).iter().map(|record| Record::clone(record)).collect(),
    );
    let segments = files_in(&fs, "/data/log");
    flip(&fs, &segments[0], 700);
    fs.open(&segments[1]).unwrap().truncate(500).unwrap();
    flip(&fs, segments.last().unwrap(), 80);

    let mut mended = 0;
    while let Err(error) = model.compare(&store) {
        let StoreError::Damaged { path, .. } = error else { panic!("{error}") };
        let hole = store.find_hole(&path).unwrap().unwrap();
        let from = peer.iter().position(|record| record.sequence() == hole.sequence()).unwrap();
        assert_eq!(store.mend(hole, &strangers[from..]).unwrap(), 0);
        assert!(store.mend(hole, &peer[from..]).unwrap() > 0);
        assert_eq!(store.find_hole(&path).unwrap(), None);
        mended += 1;
    }
    assert_eq!(mended, 3);
    model.compare(&open_simulated(&fs.after_power_loss(0, 0.0)).unwrap().0).unwrap();
}

#[test]
fn a_replica_whose_log_cannot_be_cut_starts_empty() {
    let (fs, store, _) = store_with(10);
    store.finish().unwrap();
    drop(store);
    flip(&fs, &files_in(&fs, "/data/log")[0], 30);
    let open = |on_damage| {
        Store::open::<Applied>(
            Arc::new(fs.clone()),
            Path::new("/data"),
            &Options { on_damage, ..options() },
        )
    };
    assert!(open(OnDamage::Cut).is_err());
    let (store, _) = open(OnDamage::CutOrDiscard).unwrap();
    assert_eq!((store.tip().next, store.standing()), (Sequence(0), Standing::Cut));
}

#[test]
fn a_rewind_with_no_room_for_its_copy_takes_no_room_and_leaves_the_log_whole() {
    let (fs, mut store, model) = store_with(40);
    let (end, tip) = (model.records[13].sequence(), store.tip());
    assert!(store.segment_start(end).next < end, "a segment has to be copied");
    let space = store.space().unwrap();
    fs.set_capacity(space.total_bytes - space.free_bytes + 1000);
    for _ in 0..2 {
        assert!(store.rewind(end).unwrap_err().is_disk_full());
        assert_eq!(files_in(&fs, "/data/discarded"), [""; 0].map(std::path::PathBuf::from));
        store = open_simulated(&fs).unwrap().0;
        assert_eq!(store.tip(), tip);
    }
    fs.set_capacity(1 << 20);
    store.rewind(end).unwrap();
    assert_eq!(files_in(&fs, "/data/discarded/1"), files_in(&fs, "/data/discarded"));
    assert_eq!(open_simulated(&fs).unwrap().0.tip().next, end);
}
