use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::{QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};
use apogeemq_store::{
    Draft, DueKey, DueQuery, Found, Options, Pins, Placement, Record, Store, StoreError,
};

use crate::lookup::in_every_state;
use crate::rig::{
    Applied, LANES, LAST_DUE, Model, QUEUES, files_in, flip, id_at, open_simulated, options,
};

pub fn singles(runs: impl IntoIterator<Item = Found>) -> Vec<Found> {
    let split = |run: Found| (0..).map_while(move |skip| run.slice(skip, 1, 0));
    runs.into_iter().flat_map(split).collect()
}

pub fn key_of(run: &Found) -> DueKey {
    DueKey { time: run.due.unwrap(), queue: run.queue, offset: run.offset }
}

pub fn everything(pins: &Pins) -> DueQuery {
    DueQuery {
        from: DueKey::default(),
        until: Timestamp(LAST_DUE),
        topic: None,
        pins: pins.clone(),
        max_messages: usize::MAX,
        max_bytes: usize::MAX,
    }
}

/// What `query` should give, over all its pages.
pub fn expected(model: &Model, query: &DueQuery) -> Vec<Found> {
    let mut messages = singles(model.runs().filter(|run| run.due.is_some()));
    messages.retain(|message| {
        query.pins.contains(message.queue, message.offset.0)
            && query.topic.is_none_or(|topic| topic == message.queue.topic)
            && key_of(message) >= query.from
            && message.due <= Some(query.until)
    });
    messages.sort_by_key(key_of);
    messages
}

/// Records with two delayed runs and a plain one, of whose messages about two thirds are pinned.
fn timers(records: usize) -> (Model, Pins) {
    let (mut model, mut pins) = (Model::new(1), Pins::default());
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..records {
        model.make(&[LANES[rng.usize(..3)], QUEUES[0], LANES[rng.usize(..3)]]);
    }
    for message in singles(model.runs()).iter().filter(|_| rng.u8(..3) > 0) {
        pins.insert(message.queue, message.offset.0..message.end().0);
    }
    (model, pins)
}

fn check_pages(store: &Store, model: &Model, pins: &Pins) {
    let mut rng = fastrand::Rng::with_seed(3);
    let all = expected(model, &everything(pins));
    for _ in 0..25 {
        let from = key_of(&all[rng.usize(..all.len())]);
        let mut query = DueQuery {
            from,
            until: Timestamp(from.time.0 + rng.u64(..30)),
            topic: rng.bool().then_some(TopicId(1)),
            max_messages: rng.usize(..20),
            max_bytes: rng.usize(..2000),
            ..everything(pins)
        };
        let mut left = expected(model, &query);
        while query.from.time <= query.until {
            let page = store.read_due(&query).unwrap();
            assert!(page.next > query.from && page.unreadable.is_none());
            let read = singles(page.runs);
            let bytes: usize = read.iter().map(|message| message.run.size()).sum();
            assert!(
                read.len() <= 1 || read.len() <= query.max_messages && bytes <= query.max_bytes
            );
            assert_eq!(read.is_empty(), left.is_empty());
            let before_next = left.partition_point(|message| key_of(message) < page.next);
            assert_eq!(read, Vec::from_iter(left.drain(..before_next)));
            assert_eq!(page.next.time > query.until, left.is_empty());
            query.from = page.next;
        }
    }
}

#[test]
fn pinned_timers_come_in_due_order_from_any_place_in_pages_of_any_size() {
    // More segments than there are open maps.
    let (model, pins) = timers(260);
    in_every_state(&model, |store| check_pages(store, &model, &pins));
}

#[test]
fn long_tables_of_timers_are_read_past_their_dead_rows() {
    let ((model, mut pins), fs) = (timers(900), SimulatedFileSystem::default());
    let options = Options { segment_bytes: 200_000, ..options() };
    let (store, _) =
        Store::open::<Applied>(std::sync::Arc::new(fs), "/data".as_ref(), &options).unwrap();
    store.append(&model.records).unwrap();
    model.maintain(&store, Sequence(0)).unwrap();
    check_pages(&store, &model, &pins);

    for run in model.runs().filter(|run| run.due < Some(Timestamp(LAST_DUE))) {
        pins.remove(run.queue, run.offset.0..run.end().0);
    }
    let read = singles(store.read_due(&everything(&pins)).unwrap().runs);
    assert!(!read.is_empty());
    assert_eq!(read, expected(&model, &everything(&pins)));
}

#[test]
fn timers_that_were_cut_are_forgotten() {
    let (mut model, pins) = timers(30);
    let (store, _) = open_simulated(&SimulatedFileSystem::default()).unwrap();
    store.append(&model.records).unwrap();
    model.records.truncate(13);
    store.cut(model.tip().next).unwrap();
    let query = everything(&pins);
    assert_eq!(singles(store.read_due(&query).unwrap().runs), expected(&model, &query));
}

#[test]
fn a_damaged_timer_ends_its_page_and_a_hidden_one_is_an_error() {
    let (fs, mut model, mut pins) =
        (SimulatedFileSystem::default(), Model::new(1), Pins::default());
    let (store, _) = open_simulated(&fs).unwrap();
    let records: Vec<_> = (0..30).map(|_| model.make(&LANES[..1])).collect();
    store.append(&records).unwrap();
    model.maintain(&store, Sequence(0)).unwrap();
    pins.insert(LANES[0], 0..model.ends()[&LANES[0]].0);
    let (segment, first) = (&files_in(&fs, "/data/log")[0], model.runs().next().unwrap());
    let index = &files_in(&fs, "/data/index")[0];

    for keep_index in [true, false] {
        let fs = fs.after_kill();
        flip(&fs, segment, 68 + records[0].size() as u64 - 1);
        if !keep_index {
            fs.remove(index).unwrap();
        }
        let (store, _) = open_simulated(&fs).unwrap();
        let page = store.read_due(&everything(&pins)).unwrap();
        let (key, error) = page.unreadable.unwrap();
        assert!(matches!(error, StoreError::Damaged { path, .. } if path == *segment));
        assert_eq!((key, page.next), (key_of(&first), DueKey { offset: first.end(), ..key }));
        let rest = store.read_due(&DueQuery { from: page.next, ..everything(&pins) }).unwrap();
        let mut others = expected(&model, &everything(&pins));
        others.retain(|message| message.offset >= first.end());
        assert_eq!(singles(page.runs.into_iter().chain(rest.runs)), others);
    }

    let fs = fs.after_kill();
    flip(&fs, segment, 68 + 30);
    fs.remove(index).unwrap();
    let (store, _) = open_simulated(&fs).unwrap();
    assert!(matches!(store.read_due(&everything(&pins)), Err(StoreError::Damaged { .. })));
    pins.remove(LANES[0], 0..records[20].placements()[0].offset.0);
    let read = singles(store.read_due(&everything(&pins)).unwrap().runs);
    assert_eq!(read, expected(&model, &everything(&pins)));
    assert!(store.time_at(LANES[0], QueueOffset(0)).is_err());
}

#[test]
fn segments_that_outrun_the_indexer_leave_memory_and_are_indexed_when_read() {
    const RUNS: u64 = 4096;
    let fs = SimulatedFileSystem::default();
    let options = Options { segment_bytes: 128 << 20, ..options() };
    let (store, _) =
        Store::open::<Applied>(std::sync::Arc::new(fs.clone()), "/data".as_ref(), &options)
            .unwrap();
    let (mut run, mut pins) = (RunBuilder::default(), Pins::default());
    run.push(&id_at(0), &Attributes::default(), b"");
    let batch = Batch::from_runs(&vec![run.finish().unwrap(); RUNS as usize]);
    for first in (0..100).map(|record| record * RUNS) {
        let place = |offset| Placement {
            queue: LANES[0],
            offset: QueueOffset(offset),
            count: 1,
            due: Some(Timestamp(offset + 1)),
        };
        let placements = (first..first + RUNS).map(place).collect();
        let draft = Draft {
            commit_mark: store.tip().next,
            batch: Some(batch.clone()),
            placements,
            ..Draft::default()
        };
        store.append(&[Record::new(store.tip(), draft).into()]).unwrap();
        store.sync().unwrap();
    }
    pins.insert(LANES[0], 0..100 * RUNS);

    let query = DueQuery {
        from: DueKey::default(),
        until: Timestamp(3),
        topic: None,
        pins,
        max_messages: 10,
        max_bytes: 1 << 20,
    };
    assert_eq!(
        (files_in(&fs, "/data/index").len(), store.read_due(&query).unwrap().runs.len()),
        (0, 3)
    );
    assert_eq!(files_in(&fs, "/data/index").len(), 1);
}
