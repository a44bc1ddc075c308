//! A store beside a plain list of what was put into it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::{Epoch, MessageId, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::fs::{FileSystem, OsFileSystem, SimulatedFileSystem};
use apogeemq_store::{
    Draft, Found, Needle, OnDamage, Options, Pins, Placement, Record, Replay, Store, StoreError,
    Tip,
};
use bytes::Bytes;

pub const QUEUES: [QueueId; 3] = [queue(1, 0), queue(1, 1), queue(2, 0)];

/// Runs of these queues are delayed until some time up to [`LAST_DUE`].
pub const LANES: [QueueId; 3] = [queue(1, 100), queue(1, 101), queue(2, 100)];
pub const LAST_DUE: u64 = 60;

pub const fn queue(topic: u64, number: u32) -> QueueId {
    QueueId { topic: TopicId(topic), number }
}

/// The state of the tests: which records were applied, and how many of them by this recovery.
#[derive(Debug, Default)]
pub struct Applied {
    pub checksums: Vec<u32>,
    pub replayed: usize,
}

impl Replay for Applied {
    fn restore(state: Bytes, _: Tip) -> Result<Self, String> {
        Ok(Self {
            checksums: state.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).collect(),
            replayed: 0,
        })
    }

    fn replay(&mut self, record: Record) -> Result<(), String> {
        self.checksums.push(record.tip().checksum);
        self.replayed += 1;
        Ok(())
    }
}

pub fn options() -> Options {
    Options {
        segment_bytes: 2048,
        holder: "the test".into(),
        new_id: 42,
        on_damage: OnDamage::Refuse,
    }
}

pub fn open_real(dir: &Path) -> Result<(Store, Applied), StoreError> {
    Store::open(Arc::new(OsFileSystem), dir, &options())
}

pub fn open_simulated(fs: &SimulatedFileSystem) -> Result<(Store, Applied), StoreError> {
    Store::open(Arc::new(fs.clone()), Path::new("/data"), &options())
}

pub fn files_in(fs: &SimulatedFileSystem, dir: &str) -> Vec<PathBuf> {
    fs.paths().into_iter().filter(|path| path.starts_with(dir)).collect()
}

pub fn flip(fs: &dyn FileSystem, path: &Path, position: u64) {
    let file = fs.open(path).unwrap();
    file.write(position, &[&[file.read(position, 1).unwrap()[0] ^ 0x04]]).unwrap();
}

pub fn id_at(sequence: u64) -> MessageId {
    MessageId::from_bytes(u128::from(sequence).to_be_bytes())
}

/// Every record that was made, in order.
#[derive(Clone, Debug)]
pub struct Model {
    pub records: Vec<Arc<Record>>,
    pub pins: Pins,
    rng: fastrand::Rng,
}

impl Model {
    pub fn new(seed: u64) -> Self {
        Self { records: Vec::new(), pins: Pins::default(), rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn tip(&self) -> Tip {
        self.records.last().map_or(Tip::default(), |record| record.tip())
    }

    /// Makes a record with a run for each queue. Its time is ten times its number, and the message
    /// at sequence number `n` has the id `n` and the key `key-(n % 5)`.
    pub fn make(&mut self, queues: &[QueueId]) -> Arc<Record> {
        let (tip, mut ends) = (self.tip(), self.ends());
        let (mut runs, mut placements, mut sequence) = (Vec::new(), Vec::new(), tip.next.0);
        for &queue in queues {
            let mut run = RunBuilder::default();
            for _ in 0..self.rng.u32(1..4) {
                let keys = &[format!("key-{}", sequence % 5)];
                let body = vec![self.rng.u8(1..); self.rng.usize(1..60)];
                run.push(&id_at(sequence), &Attributes { keys, ..Attributes::default() }, &body);
                sequence += 1;
            }
            let due = LANES.contains(&queue).then(|| Timestamp(self.rng.u64(1..=LAST_DUE)));
            let end = ends.entry(queue).or_default();
            placements.push(Placement { queue, offset: *end, count: run.count(), due });
            *end = end.plus(run.count());
            runs.extend(run.finish());
        }
        let batch = (!runs.is_empty()).then(|| Batch::from_runs(&runs));
        let time = Timestamp(10 * self.records.len() as u64);
        let draft = Draft {
            epoch: Epoch(1),
            commit_mark: tip.next,
            time,
            batch,
            placements,
            note: b"note".into(),
        };
        self.records.push(Arc::new(Record::new(tip, draft)));
        self.records.last().unwrap().clone()
    }

    /// Makes records with none, one or two runs.
    pub fn make_mixed(&mut self, count: usize) -> Vec<Arc<Record>> {
        let make = |_| {
            let queues: Vec<_> =
                (0..self.rng.u8(..3)).map(|_| QUEUES[self.rng.usize(..3)]).collect();
            self.make(&queues)
        };
        (0..count).map(make).collect()
    }

    /// What [`Applied`] restores.
    pub fn state(&self) -> Bytes {
        self.records.iter().flat_map(|record| record.tip().checksum.to_le_bytes()).collect()
    }

    /// Does what a broker does in the background, with everything committed.
    pub fn maintain(&self, store: &Store, keep_from: Sequence) -> Result<(), StoreError> {
        store.checkpoint(self.tip(), self.state(), keep_from, &self.pins)?;
        while store.index_one_segment(self.tip().next)? {}
        Ok(())
    }

    /// Checks that recovery applied a prefix of the records, and forgets the others.
    pub fn cut_to(&mut self, applied: &Applied) {
        self.records.truncate(applied.checksums.len());
        assert_eq!(
            applied.checksums,
            self.records.iter().map(|record| record.tip().checksum).collect::<Vec<_>>()
        );
    }

    pub fn runs(&self) -> impl Iterator<Item = Found> {
        self.records.iter().flat_map(|record| Found::all_in(record))
    }

    pub fn ends(&self) -> BTreeMap<QueueId, QueueOffset> {
        let placements = self.records.iter().flat_map(|record| record.placements());
        placements.map(|placement| (placement.queue, placement.end())).collect()
    }

    /// Reads every record that the store still has, in each way that it can be found. A wrong
    /// answer panics; an error is returned.
    pub fn compare(&self, store: &Store) -> Result<(), StoreError> {
        assert_eq!(store.tip(), self.tip());
        for record in self.records.iter().filter(|record| record.sequence() >= store.start()) {
            assert_eq!(store.read_log(record.sequence(), 1)?, [Record::clone(record)]);
            for run in Found::all_in(record) {
                assert_eq!(store.read_queue(run.queue, run.offset, 1, 1)?, [Record::clone(record)]);
                assert_eq!(store.time_at(run.queue, run.offset)?, Some(run.time));
                let found = store.find(
                    run.queue.topic,
                    &Needle::Id(id_at(run.sequence.0)),
                    &|_| true,
                    1,
                    1,
                )?;
                assert_eq!(found, Vec::from_iter(run.slice(0, 1, 0)));
            }
        }
        for (queue, end) in self.ends() {
            assert_eq!(store.read_queue(queue, end, 1, 1)?, []);
            assert_eq!(store.time_at(queue, end)?, None);
        }
        Ok(())
    }
}
