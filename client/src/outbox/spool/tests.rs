use std::fs;
use std::path::{Path, PathBuf};

use apogeemq_protocol::MessageId;
use apogeemq_protocol::batch::{Attributes, RunBuilder};
use apogeemq_protocol::checksum::crc32c;

use super::*;

const LIMIT: u64 = 64 << 10;

fn batch(number: u64, bytes: usize) -> Batch {
    let mut run = RunBuilder::default();
    let id = MessageId::from_bytes([1; 16]);
    run.push(&id, &Attributes::default(), &vec![number as u8; bytes]);
    Batch::from_runs(run.finish().as_slice())
}

fn keep(spool: &mut Spool, number: u64, bytes: usize) {
    let batch = batch(number, bytes);
    let bytes = batch.bytes().len() as u32;
    spool.keep(Label { number, topic: "t".into(), bytes, ..Label::default() }, &batch);
}

fn manifest(numbers: &[u64]) -> Manifest {
    let stamp = Stamp { producer: vec![7; 16], first: numbers[0] };
    let (numbers, queues) = (numbers.to_vec(), vec![0; numbers.len()]);
    Manifest { stamp, set: "a".into(), topic_id: 1, numbers, queues }
}

fn open(folder: &Path) -> Result<Spool, OutboxError> {
    Spool::open(folder, LIMIT, false).map(|(spool, _)| spool)
}

type Contents = (Vec<(Label, Batch)>, Vec<Manifest>);

fn contents(spool: &mut Spool) -> Contents {
    let labels: Vec<_> = spool.labels().cloned().collect();
    let messages =
        labels.into_iter().map(|label| (label.clone(), spool.read(label.number).unwrap()));
    (messages.collect(), spool.manifests().cloned().collect())
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|e| e == "spool")).collect();
    files.sort();
    files
}

/// A file with every kind of change, and its length and contents after each commit.
fn history(folder: &Path) -> (Vec<u8>, Vec<(usize, Contents)>) {
    let steps: [fn(&mut Spool); 4] = [
        |spool| (0..2).for_each(|number| keep(spool, number, 5)),
        |spool| {
            keep(spool, 2, 0);
            spool.open_manifest(manifest(&[0, 2]));
        },
        |spool| spool.judge(1, Some(Refusal { cause: "no".into(), may_be_stored: true })),
        |spool| {
            spool.close_manifest(manifest(&[0]).stamp);
            [0, 2].into_iter().for_each(|number| spool.remove(number));
        },
    ];
    let (mut spool, mut states) = (open(folder).unwrap(), vec![(0, Contents::default())]);
    for step in steps {
        step(&mut spool);
        spool.commit().unwrap();
        states.push((spool.newest().1 as usize, contents(&mut spool)));
    }
    (fs::read(&files(folder)[0]).unwrap(), states)
}

#[test]
fn cut_at_any_byte_it_has_the_commits_before_the_cut_and_takes_more() {
    let folder = tempfile::tempdir().unwrap();
    let (whole, states) = history(folder.path());
    let file = files(folder.path()).remove(0);
    for cut in 0..=whole.len() {
        fs::write(&file, &whole[..cut]).unwrap();
        let mut spool = open(folder.path()).unwrap();
        let (_, expected) = states.iter().rfind(|(end, _)| *end <= cut).unwrap();
        assert_eq!(contents(&mut spool), *expected, "cut at {cut}");
        keep(&mut spool, 9, 1);
        spool.commit().unwrap();
        drop(spool);
        assert_eq!(open(folder.path()).unwrap().labels().count(), expected.0.len() + 1);
    }
    fs::write(&file, [&whole[..], &[0; 100]].concat()).unwrap();
    assert_eq!(contents(&mut open(folder.path()).unwrap()), states[4].1);
}

#[test]
fn any_flipped_byte_is_reported_and_the_file_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (whole, _) = history(folder.path());
    let file = files(folder.path()).remove(0);
    for (at, mask) in (0..whole.len()).flat_map(|at| [(at, 1), (at, 0xff)]) {
        let mut bytes = whole.clone();
        bytes[at] ^= mask;
        fs::write(&file, &bytes).unwrap();
        let Err(OutboxError::Damaged { path, offset, .. }) = open(folder.path()) else {
            panic!("a flip at {at} went unnoticed");
        };
        assert!(path == file && offset <= at as u64);
        assert_eq!(fs::read(&file).unwrap(), bytes);
    }
}

#[test]
fn salvage_keeps_the_other_frames_and_a_copy_and_leaves_a_sound_spool() {
    let folder = tempfile::tempdir().unwrap();
    let (mut bytes, states) = history(folder.path());
    let file = files(folder.path()).remove(0);
    bytes[states[3].0 - 1] ^= 1;
    fs::write(&file, &bytes).unwrap();
    let (spool, damage) = Spool::open(folder.path(), LIMIT, true).unwrap();
    assert!(
        matches!(damage[..], [OutboxError::Damaged { offset, .. }] if offset == states[2].0 as u64)
    );
    drop(spool);
    assert_eq!(contents(&mut open(folder.path()).unwrap()).0, states[1].1.0[1..]);
    assert_eq!(fs::read(file.with_extension("damaged")).unwrap(), bytes);
}

#[test]
fn another_version_is_refused_even_by_salvage() {
    let folder = tempfile::tempdir().unwrap();
    let (mut bytes, _) = history(folder.path());
    bytes[8] = 2;
    let checksum = crc32c(&bytes[..28]).to_le_bytes();
    bytes[28..32].copy_from_slice(&checksum);
    fs::write(&files(folder.path())[0], &bytes).unwrap();
    let error = Spool::open(folder.path(), LIMIT, true).err().unwrap();
    assert!(error.to_string().contains("format version 2"), "{error}");
}

#[test]
fn an_older_file_that_is_short_or_missing_is_damage() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = open(folder.path()).unwrap();
    for number in 0..3 {
        keep(&mut spool, number, 5000);
        spool.commit().unwrap();
    }
    drop(spool);
    let middle = files(folder.path()).remove(1);
    let whole = fs::read(&middle).unwrap();
    for cut in [0, FILE_HEADER_BYTES, 100] {
        fs::write(&middle, &whole[..cut]).unwrap();
        let opened = open(folder.path());
        assert!(matches!(opened, Err(OutboxError::Damaged { path, .. }) if path == middle));
    }
    fs::remove_file(middle).unwrap();
    assert!(open(folder.path()).err().unwrap().to_string().contains("is missing"));
}

#[test]
fn space_comes_back_around_messages_that_stay() {
    let folder = tempfile::tempdir().unwrap();
    let on_disk =
        || files(folder.path()).iter().map(|it| it.metadata().unwrap().len()).sum::<u64>();
    let mut spool = open(folder.path()).unwrap();
    (0..3).for_each(|number| keep(&mut spool, number, 100));
    spool.open_manifest(manifest(&[0, 1]));
    spool.judge(2, Some(Refusal::default()));
    spool.commit().unwrap();
    let staying = contents(&mut spool);
    for number in 3..100 {
        keep(&mut spool, number, 2000);
        spool.commit().unwrap();
        spool.remove(number);
        spool.commit().unwrap();
        assert!(on_disk() < 16 << 10);
        if number % 7 == 0 {
            drop(spool);
            spool = open(folder.path()).unwrap();
        }
        assert_eq!(contents(&mut spool), staying);
    }
    spool.close_manifest(manifest(&[0]).stamp);
    (0..3).for_each(|number| spool.remove(number));
    spool.commit().unwrap();
    assert_eq!((on_disk(), spool.backlog()), (FILE_HEADER_BYTES as u64, Backlog::default()));
}
