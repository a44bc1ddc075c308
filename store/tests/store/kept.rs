//! Pinned messages outliving their segments.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use apogeemq_protocol::Timestamp;
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};
use apogeemq_store::{Found, Needle, Options, Retention, Store, StoreError};

use crate::due::{everything, expected, singles};
use crate::rig::{
    Applied, LANES, Model, QUEUES, files_in, id_at, open_real, open_simulated, options,
};

impl Model {
    /// Appends `count` records, and pins each message of a lane or of the last queue by `chance`.
    pub fn grow(&mut self, store: &Store, count: usize, chance: f64) -> Result<(), StoreError> {
        let mut rng = fastrand::Rng::with_seed(self.records.len() as u64);
        let mut records = Vec::new();
        for _ in 0..count {
            let record = self.make(&[LANES[rng.usize(..3)], QUEUES[rng.usize(..3)]]);
            for message in singles(Found::all_in(&record)) {
                if (message.due.is_some() || message.queue == QUEUES[2]) && rng.f64() < chance {
                    self.pins.insert(message.queue, message.offset.0..message.end().0);
                }
            }
            records.push(record);
        }
        store.append(&records)
    }

    pub fn pinned(&self) -> Vec<Found> {
        let mut messages = singles(self.runs());
        messages.retain(|message| self.pins.contains(message.queue, message.offset.0));
        messages
    }

    pub fn release(&mut self, mut released: impl FnMut(&Found) -> bool) {
        for message in self.pinned().iter().filter(|message| released(message)) {
            self.pins.remove(message.queue, message.offset.0..message.end().0);
        }
    }

    /// Lets every sealed segment expire, and does the rounds that follow. Returns their number.
    pub fn settle(&self, store: &Store) -> Result<usize, StoreError> {
        let (end, mut rounds) = (self.tip().next, 0);
        while store.checkpoint_is_due(end, end, &self.pins)? {
            self.maintain(store, end)?;
            rounds += 1;
            assert!(rounds < 200, "the work never ends");
        }
        Ok(rounds)
    }

    /// Reads every pinned message in each way that it can be found. A wrong answer panics.
    pub fn compare_pinned(&self, store: &Store) -> Result<(), StoreError> {
        for message in self.pinned() {
            let Found { queue, offset, time, .. } = message;
            let records = store.read_queue(queue, offset, 100, usize::MAX)?;
            let mut read = singles(records.iter().flat_map(Found::all_in));
            read.retain(|read| read.queue == queue && read.offset >= offset);
            assert_eq!(read.first(), Some(&message));
            assert!(read.windows(2).all(|pair| pair[0].end() == pair[1].offset), "it passed a gap");
            assert_eq!(store.time_at(queue, offset)?, Some(time));
            let mut first = store.offset_at_time(queue, time)?.unwrap();
            while store.time_at(queue, first)? != Some(time) {
                // Only a released message can go between the two questions, and then it stays gone.
                let next = store.offset_at_time(queue, time)?.unwrap();
                assert!(first < next && !self.pins.contains(queue, first.0));
                first = next;
            }
            assert!(first <= offset);
            let id = Needle::Id(id_at(message.sequence.0));
            assert_eq!(store.find(queue.topic, &id, &|_| true, 9, usize::MAX)?, [message]);
        }
        let page = store.read_due(&everything(&self.pins))?;
        page.unreadable.map_or(Ok(()), |(_, error)| Err(error))?;
        assert_eq!(singles(page.runs), expected(self, &everything(&self.pins)));
        Ok(())
    }
}

/// The files of records that are no part of the log.
pub fn kept_files(fs: &SimulatedFileSystem, store: &Store) -> Vec<PathBuf> {
    let log_start = PathBuf::from(format!("/data/log/{:020}.log", store.start().0));
    let mut files = files_in(fs, "/data/log");
    files.retain(|path| {
        path.extension()
            .is_some_and(|ending| ending == "kept" || ending == "log" && *path < log_start)
    });
    files
}

fn kept_bytes(fs: &SimulatedFileSystem, store: &Store) -> u64 {
    kept_files(fs, store).iter().map(|path| fs.open(path).unwrap().size().unwrap()).sum()
}

#[test]
fn pinned_messages_stay_as_they_were_across_restarts_and_without_any_derived_file() {
    let (dir, mut model) = (tempfile::tempdir().unwrap(), Model::new(1));
    let (store, _) = open_real(dir.path()).unwrap();
    for chance in [0.1, 1.0, 0.0, 0.4] {
        model.grow(&store, 30, chance).unwrap();
        model.settle(&store).unwrap();
        model.compare_pinned(&store).unwrap();
    }
    assert!(store.start() > model.records[110].sequence());
    drop(store);
    model.compare_pinned(&open_real(dir.path()).unwrap().0).unwrap();

    std::fs::remove_dir_all(dir.path().join("index")).unwrap();
    std::fs::remove_file(dir.path().join("checkpoint")).unwrap();
    let (store, _) = open_real(dir.path()).unwrap();
    model.compare_pinned(&store).unwrap();
    model.compare(&store).unwrap();
    let gone = model.runs().find(|run| run.queue == QUEUES[0]).unwrap();
    assert_eq!(store.read_queue(gone.queue, gone.offset, 1, 1).unwrap(), []);
    assert_eq!(store.time_at(gone.queue, gone.offset).unwrap(), None);
}

#[test]
fn a_timer_in_every_segment_leaves_few_files() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(2));
    let options = Options { segment_bytes: 1 << 20, ..options() };
    let (store, _) =
        Store::open::<Applied>(Arc::new(fs.clone()), "/data".as_ref(), &options).unwrap();
    let retention = Retention { max_age: Duration::ZERO, max_bytes: None };
    for _ in 0..200 {
        model.grow(&store, 1, 1.0).unwrap();
        store.seal_if_old(retention, Timestamp(u64::MAX)).unwrap();
        assert!(model.settle(&store).unwrap() <= 3);
        assert!(kept_files(&fs, &store).len() <= 8);
    }
    assert_eq!(store.start(), model.tip().next);
    model.compare_pinned(&store).unwrap();
}

#[test]
fn space_comes_back_as_messages_are_released_though_no_segment_expires() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(3));
    let (store, _) = open_simulated(&fs).unwrap();
    model.grow(&store, 300, 1.0).unwrap();
    model.settle(&store).unwrap();
    let full = kept_bytes(&fs, &store);
    assert_eq!(model.settle(&store).unwrap(), 0);

    model.release(|message| message.sequence.0 % 20 != 0);
    model.settle(&store).unwrap();
    assert!(kept_bytes(&fs, &store) < full / 8, "{} of {full}", kept_bytes(&fs, &store));
    model.compare_pinned(&store).unwrap();

    model.release(|message| message.sequence < store.start());
    let last = model.runs().last().unwrap();
    model.pins.insert(last.queue, last.offset.0..last.end().0);
    model.settle(&store).unwrap();
    assert_eq!(kept_files(&fs, &store), Vec::<PathBuf>::new());
    assert_eq!(files_in(&fs, "/data/index"), Vec::<PathBuf>::new());
}

#[test]
fn a_full_disk_lets_dead_segments_go_past_live_ones_and_then_compacts() {
    let (fs, mut model) = (SimulatedFileSystem::default(), Model::new(4));
    fs.set_capacity(160 << 10);
    let (store, _) = open_simulated(&fs).unwrap();
    for chance in [1.0, 0.0, 0.1] {
        model.grow(&store, 50, chance).unwrap();
    }
    assert!(store.keep_ballast().unwrap());
    let other = fs.open_or_create("/data/other".as_ref()).unwrap();
    other.allocate(store.space().unwrap().free_bytes).unwrap();

    let end = model.tip().next;
    while store.checkpoint_is_due(end, end, &model.pins).unwrap() {
        store.checkpoint(model.tip(), model.state(), end, &model.pins).unwrap();
    }
    let all: usize = model.records.iter().map(|record| record.size()).sum();
    assert!(kept_bytes(&fs, &store) < all as u64 / 2);
    model.compare_pinned(&store).unwrap();
    model.compare_pinned(&open_simulated(&fs.after_power_loss(0, 0.0)).unwrap().0).unwrap();
}

#[test]
fn readers_never_miss_a_message_that_is_being_moved() {
    let (dir, mut model) = (tempfile::tempdir().unwrap(), Model::new(5));
    let (store, _) = open_real(dir.path()).unwrap();
    model.grow(&store, 300, 1.0).unwrap();
    let (mut lasting, done) = (model.clone(), AtomicBool::new(false));
    lasting.release(|message| message.sequence.0 % 64 != 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                lasting.compare_pinned(&store).unwrap();
            }
        });
        let settled = [1, 4, 16, 64].into_iter().try_for_each(|step| {
            model.release(|message| message.sequence.0 % step != 0);
            model.settle(&store).map(drop)
        });
        done.store(true, Ordering::Relaxed);
        settled.unwrap();
    });
}
