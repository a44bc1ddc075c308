//! A broker's folder: segments, indexes, kept files, the checkpoint, the snapshot and the marks.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::{Epoch, MessageId, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::fs::OsFileSystem;
use apogeemq_store::{
    Draft, DueQuery, Found, Inspection, Needle, OnDamage, Options, Pins, Placement, Record,
    Retention, Store, Tip,
};
use bytes::Bytes;

use super::scratch::{self, Files};
use super::{Parser, Shape, checksums};

const QUEUE: QueueId = QueueId { topic: TopicId(1), number: 0 };
const LANE: QueueId = QueueId { topic: TopicId(1), number: 100 };
const RECORDS: u64 = 24;

/// One file of [`FILES`], whose checksums are then repaired.
pub const FOLDER: Parser = Parser {
    name: "store_folder",
    shape: Shape::Binary,
    samples: || scratch::each_of(&FILES),
    check: folder,
    // Files are read ahead by the MiB.
    memory_kib: 6 << 10,
};

/// A folder with every kind of file.
static FILES: LazyLock<Files> = LazyLock::new(|| {
    let dir = scratch::folder(&Files::new());
    let store = open(dir.path(), OnDamage::Refuse).unwrap();
    for number in 0..RECORDS {
        store.append(&[record(store.tip(), number)]).unwrap();
        if number == RECORDS - 3 {
            while store.checkpoint_is_due(store.tip().next, Sequence(45), &pins()).unwrap() {
                store.checkpoint(store.tip(), Bytes::new(), Sequence(45), &pins()).unwrap();
            }
        }
    }
    store.finish().unwrap();
    while store.index_one_segment(store.tip().next).unwrap() {}
    drop(store);
    let mut files = scratch::files_in(dir.path());
    files.retain(|(name, _)| !["lock", "ballast", "custody"].iter().any(|it| name.ends_with(it)));
    for kind in [".log", ".index", ".kept", ".kept-index", "snapshot", "checkpoint", "synced"] {
        assert!(files.iter().any(|(name, _)| name.to_str().unwrap().ends_with(kind)), "no {kind}");
    }
    files
});

fn open(dir: &Path, on_damage: OnDamage) -> Option<Store> {
    let options = Options { segment_bytes: 1400, holder: "a test".into(), new_id: 42, on_damage };
    Store::open::<()>(Arc::new(OsFileSystem), dir, &options).ok().map(|(store, _)| store)
}

/// Two messages for [`QUEUE`], and a delayed one for [`LANE`].
fn record(previous: Tip, number: u64) -> Arc<Record> {
    let places = [(QUEUE, 2, None), (LANE, 1, Some(Timestamp(100 - number)))];
    let placements = places.map(|(queue, count, due)| Placement {
        queue,
        offset: QueueOffset(number * u64::from(count)),
        count,
        due,
    });
    let runs = placements.map(|Placement { count, .. }| {
        let (mut run, id) = (RunBuilder::default(), MessageId::from_bytes([number as u8; 16]));
        let attributes = Attributes { keys: &["key".into()], ..Attributes::default() };
        (0..count).for_each(|_| run.push(&id, &attributes, b"body"));
        run.finish().unwrap()
    });
    let draft = Draft {
        epoch: previous.epoch.max(Epoch(1)),
        commit_mark: previous.next,
        time: Timestamp(number),
        batch: Some(Batch::from_runs(&runs)),
        placements: placements.into(),
        note: b"note".into(),
    };
    Arc::new(Record::new(previous, draft))
}

fn pins() -> Pins {
    let mut pins = Pins::default();
    [1..2, 6..7, 16..RECORDS].into_iter().for_each(|offsets| pins.insert(LANE, offsets));
    pins
}

/// The folder is refused or opened. What is then read is what was asked for, and the log goes on
/// from its end and is there after a restart.
fn folder(input: &[u8]) -> bool {
    let Some((mut files, number)) = scratch::replacing(&FILES, input) else { return false };
    checksums::of_store_file(&mut files[number].1);
    let dir = scratch::folder(&files);
    if let Ok(inspection) = Inspection::open(dir.path()) {
        _ = inspection.verify(|_| ControlFlow::Continue(()));
    }
    let whole = open(dir.path(), OnDamage::Refuse);
    let is_whole = whole.is_some();
    let Some(store) = whole.or_else(|| open(dir.path(), OnDamage::CutOrDiscard)) else {
        return false;
    };
    read_all(&store);
    store.append(&[record(store.tip(), RECORDS)]).unwrap();
    let tip = store.tip();
    _ = store.checkpoint(tip, Bytes::new(), tip.next, &pins());
    while store.index_one_segment(tip.next).unwrap_or(false) {}
    store.finish().unwrap();
    drop(store);
    assert_eq!(open(dir.path(), OnDamage::Refuse).map(|store| store.tip()), Some(tip));
    is_whole
}

fn read_all(store: &Store) {
    for (queue, offset) in (0..2 * RECORDS).flat_map(|at| [(QUEUE, at), (LANE, at)]).step_by(3) {
        let records = store.read_queue(queue, QueueOffset(offset), 4, 1 << 20).unwrap_or_default();
        let holds = |it: Found| it.queue == queue && (it.offset.0..it.end().0).contains(&offset);
        assert!(records.first().is_none_or(|first| Found::all_in(first).any(holds)));
    }
    for from in (0..3 * RECORDS).step_by(7).map(Sequence) {
        let records = store.read_log(from, 1 << 20).unwrap_or_default();
        assert!(records.windows(2).all(|pair| pair[1].follows(pair[0].tip())));
        assert!(records.first().is_none_or(|first| first.tip().next > from));
        _ = store.read_pinned(from..store.tip().next, &pins(), 1 << 20);
    }
    _ = store.offset_at_time(QUEUE, Timestamp(RECORDS - 6));
    let retention = Retention { max_age: Duration::from_millis(5), max_bytes: Some(2000) };
    _ = store.find_expiry(retention, Timestamp(RECORDS), store.start()..store.tip().next);
    let found = store.find(QUEUE.topic, &Needle::Key("key".into()), &|_| true, 100, 1 << 20);
    assert!(found.iter().flatten().all(|it| it.run.first().0.keys().any(|key| key == "key")));
    let (from, until, topic) = (Default::default(), Timestamp(200), None);
    let query =
        DueQuery { from, until, topic, pins: pins(), max_messages: 100, max_bytes: 1 << 20 };
    let due = store.read_due(&query).map_or(Vec::new(), |page| page.runs);
    assert!(due.iter().all(|run| query.pins.contains(run.queue, run.offset.0)));
}
