use std::time::Duration;

use apogeemq_protocol::{QueueOffset, Sequence, Timestamp};
use apogeemq_store::Retention;
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};

use crate::rig::{Model, QUEUES, files_in, flip, open_real, open_simulated};

const FOREVER: Duration = Duration::from_secs(1 << 30);

#[test]
fn segments_expire_only_when_their_newest_record_is_too_old() {
    let (dir, mut model) = (tempfile::tempdir().unwrap(), Model::new(1));
    let (store, _) = open_real(dir.path()).unwrap();
    store.append(&model.make_mixed(100)).unwrap();
    model.maintain(&store, Sequence(0)).unwrap();
    drop(store);
    let (store, _) = open_real(dir.path()).unwrap();

    let retention = Retention { max_age: Duration::from_millis(500), max_bytes: None };
    assert_eq!(
        store.find_expiry(retention, Timestamp(500), Sequence(0)..model.tip().next).unwrap(),
        None
    );
    let expiry = store
        .find_expiry(retention, Timestamp(1000), Sequence(0)..model.tip().next)
        .unwrap()
        .unwrap();
    let first_kept =
        model.records.iter().position(|record| record.sequence() == expiry.before).unwrap();
    assert!((35..=50).contains(&first_kept), "{first_kept}");
    let gone = model.runs().filter(|run| run.sequence < expiry.before);
    assert_eq!(expiry.starts, gone.map(|run| (run.queue, run.end())).collect());
    assert_eq!(
        store.find_expiry(retention, Timestamp(1000), expiry.before..model.tip().next).unwrap(),
        None
    );

    model.maintain(&store, expiry.before).unwrap();
    assert_eq!(store.start(), expiry.before);
    model.compare(&store).unwrap();
    for (queue, start) in expiry.starts {
        assert_eq!(store.read_queue(queue, QueueOffset(start.0 - 1), 1, 1).unwrap(), []);
    }
}

#[test]
fn an_expiry_covers_the_rest_of_a_segment_in_which_another_replicas_has_ended() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(1));
    let (store, _) = open_simulated(&fs).unwrap();
    let retention = Retention { max_age: Duration::from_secs(1), max_bytes: None };
    for queues in [&QUEUES[..2], &QUEUES[2..]] {
        store.append(&Vec::from_iter(queues.iter().map(|queue| model.make(&[*queue])))).unwrap();
        store.seal_if_old(retention, Timestamp(5000)).unwrap();
    }
    let records = model.records[1].sequence()..model.tip().next;
    let expiry = store.find_expiry(retention, Timestamp(5000), records).unwrap().unwrap();
    assert_eq!((expiry.before, expiry.starts), (model.tip().next, model.ends()));
}

#[test]
fn the_oldest_segments_go_while_the_log_is_too_large() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(2));
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(100)).unwrap();
    let retention = Retention { max_age: FOREVER, max_bytes: Some(8000) };
    assert_eq!(
        store.find_expiry(retention, Timestamp(0), Sequence(0)..Sequence(0)).unwrap(),
        None,
        "nothing is committed yet"
    );

    model.maintain(&store, Sequence(0)).unwrap();
    let expiry =
        store.find_expiry(retention, Timestamp(0), Sequence(0)..model.tip().next).unwrap().unwrap();
    model.maintain(&store, expiry.before).unwrap();
    let kept = model.records.iter().filter(|record| record.sequence() >= store.start());
    assert!((5000..=8000).contains(&kept.map(|record| record.size()).sum::<usize>()));
    assert_eq!(files_in(&fs, "/data/index").len() + 2, files_in(&fs, "/data/log").len());
}

#[test]
fn a_quiet_log_expires_whole_and_goes_on_where_it_was() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(3));
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(3)).unwrap();
    let (retention, now) =
        (Retention { max_age: Duration::from_secs(1), max_bytes: None }, Timestamp(5000));
    for _ in 0..2 {
        store.seal_if_old(retention, now).unwrap();
    }
    model.maintain(&store, Sequence(0)).unwrap();
    let expiry = store.find_expiry(retention, now, Sequence(0)..model.tip().next).unwrap().unwrap();
    assert_eq!((expiry.before, &expiry.starts), (model.tip().next, &model.ends()));
    model.maintain(&store, expiry.before).unwrap();

    let (store, applied) = open_simulated(&fs.after_power_loss(0, 0.0)).unwrap();
    assert_eq!((applied.checksums.len(), store.start()), (3, model.tip().next));
    store.append(&model.make_mixed(3)).unwrap();
    model.compare(&store).unwrap();
}

#[test]
fn recovery_replays_only_what_follows_the_checkpoint() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(4));
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(2)).unwrap();
    assert!(!store.checkpoint_is_due(model.tip().next, Sequence(0), &model.pins).unwrap());
    store.append(&model.make_mixed(200)).unwrap();
    assert!(store.checkpoint_is_due(model.tip().next, Sequence(0), &model.pins).unwrap());
    model.maintain(&store, Sequence(0)).unwrap();
    assert!(!store.checkpoint_is_due(model.tip().next, Sequence(0), &model.pins).unwrap());
    store.append(&model.make_mixed(3)).unwrap();

    let (_, applied) = open_simulated(&fs.after_kill()).unwrap();
    assert_eq!((applied.checksums.len(), applied.replayed), (205, 3));
}

#[test]
fn expired_segments_go_even_when_something_else_has_filled_the_disk() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(5));
    fs.set_capacity(1 << 20);
    let (store, _) = open_simulated(&fs).unwrap();
    store.append(&model.make_mixed(100)).unwrap();
    assert!(store.keep_ballast().unwrap());
    fs.open_or_create("/data/other".as_ref())
        .unwrap()
        .allocate(store.space().unwrap().free_bytes)
        .unwrap();

    let retention = Retention { max_age: Duration::from_millis(1), max_bytes: None };
    let expiry = store
        .find_expiry(retention, Timestamp(5000), Sequence(0)..model.tip().next)
        .unwrap()
        .unwrap();
    model.maintain(&store, expiry.before).unwrap();
    assert_eq!(files_in(&fs, "/data/log").len(), 2);
    assert!(!store.keep_ballast().unwrap(), "there is no room to spare yet");
}

#[test]
fn a_damaged_segment_without_an_index_serves_what_it_can_and_expires() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(6));
    let (store, _) = open_simulated(&fs).unwrap();
    let records: Vec<_> = (0..40).map(|number| model.make(&[QUEUES[number % 2]])).collect();
    store.append(&records).unwrap();
    model.maintain(&store, Sequence(0)).unwrap();
    let (segment, second) = (&files_in(&fs, "/data/log")[0], 68 + records[0].size() as u64);
    let in_segment = store.read_log(Sequence(0), usize::MAX).unwrap().len();

    for (flipped, unreadable) in
        [(second + records[1].size() as u64 - 1, 1..2), (second + 30, 1..in_segment)]
    {
        let fs = fs.after_kill();
        flip(&fs, segment, flipped);
        fs.remove(&files_in(&fs, "/data/index")[0]).unwrap();
        let (store, _) = open_simulated(&fs).unwrap();
        for (number, run) in model.runs().enumerate() {
            match store.read_queue(run.queue, run.offset, 1, 1) {
                Ok(read) => assert!(read[0] == *records[number] && !unreadable.contains(&number)),
                Err(error) => assert!(
                    unreadable.contains(&number)
                        && error.to_string().contains(&format!("offset {second}"))
                ),
            }
        }
        let retention = Retention { max_age: FOREVER, max_bytes: Some(3000) };
        let expiry = store
            .find_expiry(retention, Timestamp(0), Sequence(0)..model.tip().next)
            .unwrap()
            .unwrap();
        let whole = store.find_whole_expiry(retention, Timestamp(0), Sequence(0)..model.tip().next);
        assert_eq!(whole.ok(), (unreadable.len() == 1).then(|| Some(expiry.clone())));
        model.maintain(&store, expiry.before).unwrap();
        model.compare(&store).unwrap();
    }
}
