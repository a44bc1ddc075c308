use apogeemq_protocol::Sequence;
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_store::{Store, StoreError};

use crate::rig::{Model, open_simulated};

/// Appends, syncs, checkpoints and removes segments until something fails. `synced` follows what
/// the store has promised to keep.
fn work(
    store: &Store,
    model: &mut Model,
    rng: &mut fastrand::Rng,
    synced: &mut Sequence,
) -> Result<(), StoreError> {
    for _ in 0..12 {
        store.append(&model.make_mixed(rng.usize(1..5)))?;
        match rng.u8(..6) {
            0 | 1 => *synced = store.sync()?,
            2 => model.maintain(store, Sequence(rng.u64(..=model.tip().next.0)))?,
            _ => {}
        }
    }
    Ok(())
}

#[test]
fn what_was_synced_survives_a_crash_at_any_step_even_during_recovery() {
    let (mut interrupted, mut shortened) = (0, 0);
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut fs, mut model, mut synced) =
            (SimulatedFileSystem::default(), Model::new(seed), Sequence(0));
        for _ in 0..4 {
            fs.fail_after_changes(rng.u64(..90));
            let outcome = open_simulated(&fs).and_then(|(store, applied)| {
                let before = model.records.len();
                model.cut_to(&applied);
                shortened += usize::from(model.records.len() < before);
                assert!(model.tip().next >= synced, "seed {seed} lost synced records");
                synced = store.tip().next;
                work(&store, &mut model, &mut rng, &mut synced)
            });
            if let Err(error) = outcome {
                assert!(error.to_string().contains("simulated"), "seed {seed}: {error}");
                interrupted += 1;
            }
            fs = match rng.u8(..4) {
                0 => fs.after_kill(),
                quarters => {
                    fs.after_power_loss(rng.u64(..), [0.0, 0.5, 0.9][usize::from(quarters) - 1])
                }
            };
        }
        let (store, applied) =
            open_simulated(&fs).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        model.cut_to(&applied);
        assert!(model.tip().next >= synced, "seed {seed} lost synced records");
        model.compare(&store).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
    assert!(
        interrupted > 200 && shortened > 100,
        "{interrupted} interrupted, {shortened} shortened"
    );
}

#[test]
fn a_failed_sync_is_final_and_a_restart_does_not_trust_the_page_cache() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(4)).unwrap();
    fs.fail_syncs(true);
    assert!(matches!(store.sync(), Err(StoreError::SyncFailed(_))));
    fs.fail_syncs(false);
    assert!(matches!(store.sync(), Err(StoreError::SyncFailed(_))));
    assert!(matches!(store.append(&model.clone().make_mixed(1)), Err(StoreError::SyncFailed(_))));

    let fs = fs.after_kill();
    model.compare(&open_simulated(&fs).unwrap().0).unwrap();
    model.compare(&open_simulated(&fs.after_power_loss(0, 0.0)).unwrap().0).unwrap();
}

#[test]
fn an_append_that_met_a_full_disk_can_be_repeated() {
    for capacity in (2100..5000).step_by(37) {
        let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
        let (store, _) = open_simulated(&fs).unwrap();
        let records = model.make_mixed(40);
        fs.set_capacity(capacity);
        assert!(store.append(&records).unwrap_err().is_disk_full());
        fs.set_capacity(1 << 20);
        store.append(&records).unwrap();
        store.sync().unwrap();
        let (store, applied) = open_simulated(&fs.after_power_loss(0, 0.0)).unwrap();
        assert_eq!((applied.checksums.len(), store.tip()), (40, model.tip()));
    }
}
