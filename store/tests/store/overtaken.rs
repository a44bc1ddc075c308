//! Reads that retention overtakes, at each point where they open a file.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use apogeemq_protocol::Sequence;
use apogeemq_store::fs::{File, FileSystem, Readable, SimulatedFileSystem, Space};
use apogeemq_store::{Record, Store, StoreError};

use crate::rig::{Applied, Model, QUEUES, files_in, options};

/// Has retention remove every sealed segment, just before or after a file is opened.
#[derive(Debug, Default)]
struct Ambush {
    fs: SimulatedFileSystem,
    victim: OnceLock<(Weak<Store>, Model)>,
    chances_left: AtomicIsize,
}

impl Ambush {
    fn around<T>(&self, open: impl FnOnce() -> T) -> T {
        self.take_chance();
        let opened = open();
        self.take_chance();
        opened
    }

    fn take_chance(&self) {
        if let Some((store, model)) = self.victim.get()
            && self.chances_left.fetch_sub(1, Relaxed) == 0
        {
            let (store, tip) = (store.upgrade().unwrap(), model.tip());
            store.checkpoint(tip, model.state(), tip.next, &model.pins).unwrap();
            assert!(store.start() > Sequence(0));
        }
    }
}

#[test]
fn a_read_gives_its_record_or_nothing_and_leaves_no_index_behind() {
    type Read = fn(&Store) -> Result<Vec<Record>, StoreError>;
    let reads: [Read; 2] = [
        |store| store.read_log(Sequence(0), 1),
        |store| store.read_queue(QUEUES[0], Default::default(), 1, 1),
    ];
    for (read, has_indexes) in reads.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        for chance in 0.. {
            let (ambush, mut model) = (Arc::new(Ambush::default()), Model::new(1));
            let opened = Store::open::<Applied>(ambush.clone(), Path::new("/data"), &options());
            let (store, first) = (Arc::new(opened.unwrap().0), model.make(&QUEUES[..1]));
            store.append(std::slice::from_ref(&first)).unwrap();
            store.append(&model.make_mixed(40)).unwrap();
            model.maintain(&store, Sequence(0)).unwrap();
            for index in files_in(&ambush.fs, "/data/index").iter().filter(|_| !has_indexes) {
                ambush.fs.remove(index).unwrap();
            }
            ambush.chances_left.store(chance, Relaxed);
            ambush.victim.set((Arc::downgrade(&store), model)).unwrap();

            let records = read(&store).unwrap_or_else(|error| panic!("at {chance}: {error}"));
            if ambush.chances_left.load(Relaxed) >= 0 {
                assert!(chance >= 4, "it has opened neither an index nor a segment");
                assert_eq!(records, [Record::clone(&first)]);
                break;
            }
            assert!(records.is_empty() || records == [Record::clone(&first)], "at {chance}");
            assert_eq!(files_in(&ambush.fs, "/data/index"), [] as [&Path; 0], "at {chance}");
        }
    }
}

impl FileSystem for Ambush {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.around(|| self.fs.open(path))
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Readable>> {
        self.around(|| self.fs.map(path))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.fs.create_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.fs.list(dir)
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.fs.open_or_create(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.fs.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.fs.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.fs.sync_dir(dir)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.fs.space(dir)
    }

    fn boot_id(&self) -> Option<String> {
        self.fs.boot_id()
    }
}
