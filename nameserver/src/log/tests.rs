use apogeemq_store::fs::SimulatedFileSystem;

use super::*;

const DIR: &str = "/data";
const PATH: &str = "/data/catalog.raft";

fn fresh() -> Base {
    Base { cluster: "c".into(), nameserver_id: 1, voters: vec![1, 2, 3], ..Base::default() }
}

fn open(fs: &SimulatedFileSystem) -> Result<(LogFile, Contents), Error> {
    LogFile::open(Arc::new(fs.clone()), Path::new(DIR), fresh())
}

fn record(term: u64, indexes: std::ops::Range<u64>, commit: u64) -> Record {
    let entry = |index| Entry { index, term, data: vec![7; 300].into(), ..Entry::default() };
    Record { base: None, entries: indexes.map(entry).collect(), term, vote: 2, commit }
}

/// Appends, a commit, a snapshot, and an append that overwrites the tail.
fn story() -> Vec<Record> {
    let base = Some(Base { index: 2, term: 1, image: vec![9; 700].into(), ..fresh() });
    let snapshot = Record { base, ..record(1, 3..4, 2) };
    vec![record(1, 1..4, 0), record(1, 0..0, 2), snapshot, record(1, 4..6, 3), record(2, 5..7, 4)]
}

fn contents_after(records: &[Record]) -> Contents {
    let mut contents = open(&SimulatedFileSystem::default()).unwrap().1;
    records.iter().for_each(|record| contents.add(record.clone()).unwrap());
    contents
}

fn file_after(records: &[Record]) -> Vec<u8> {
    let fs = SimulatedFileSystem::default();
    let mut log = open(&fs).unwrap().0;
    records.iter().for_each(|record| log.write(record).unwrap());
    read_whole(&fs, Path::new(PATH)).unwrap().unwrap().to_vec()
}

fn disk_with(file: &[u8]) -> SimulatedFileSystem {
    let fs = SimulatedFileSystem::default();
    fs.create_dir(Path::new(DIR)).unwrap();
    replace(&fs, Path::new(PATH), &[file]).unwrap();
    fs
}

fn damage_in(file: &[u8]) -> usize {
    match open(&disk_with(file)) {
        Err(Error::Damaged { path, offset, .. }) if path == Path::new(PATH) => offset as usize,
        other => panic!("{other:?}"),
    }
}

#[test]
fn later_entries_replace_earlier_ones() {
    let contents = open(&disk_with(&file_after(&story()))).unwrap().1;
    let places = |entries: &[Entry]| entries.iter().map(|e| (e.index, e.term)).collect::<Vec<_>>();
    let (committed, rest) = contents.split_at_commit();
    assert_eq!((places(committed), places(rest)), (vec![(3, 1), (4, 1)], vec![(5, 2), (6, 2)]));
    assert_eq!(
        (contents.base.image.len(), contents.hard_state.term, contents.hard_state.vote),
        (700, 2, 2)
    );
}

#[test]
fn an_unsynced_record_that_is_cut_at_any_byte_goes_and_the_log_carries_on() {
    let (story, next) = (story(), record(3, 0..0, 3));
    let (synced, torn) = (file_after(&story[..4]), story[4].to_bytes());
    let expected = contents_after(&[&story[..4], std::slice::from_ref(&next)].concat());
    for length in 0..torn.len() {
        let fs = disk_with(&[&synced, &torn[..length]].concat());
        open(&fs).unwrap().0.write(&next).unwrap();
        assert_eq!(open(&fs.after_power_loss(0, 0.0)).unwrap().1, expected);
    }
}

#[test]
fn a_flip_or_a_cut_at_any_synced_byte_is_reported_where_its_record_begins() {
    let (story, file) = (story(), file_after(&story()));
    let starts = [0, HEADER_BYTES, file_after(&story[..3]).len(), file_after(&story[..4]).len()];
    for position in 0..file.len() {
        let start = *starts.iter().rfind(|&&start| start <= position).unwrap();
        let mut flipped = file.clone();
        flipped[position] ^= 1 << (position % 8);
        assert_eq!((damage_in(&flipped), damage_in(&file[..position])), (start, start));
    }
}

#[test]
fn a_record_that_does_not_follow_is_damage_though_its_checksum_holds() {
    let file = file_after(&story());
    for stray in [record(2, 9..10, 4), record(2, 1..2, 4), record(2, 0..0, 99), story().remove(2)] {
        assert_eq!(damage_in(&[&file[..], &stray.to_bytes()].concat()), file.len());
    }
}

#[test]
fn power_loss_at_any_step_keeps_what_was_acknowledged() {
    let story = story();
    for steps in 0.. {
        let fs = SimulatedFileSystem::default();
        fs.fail_after_changes(steps);
        let acknowledged = open(&fs)
            .map_or(0, |(mut log, _)| story.iter().take_while(|r| log.write(r).is_ok()).count());
        let allowed =
            [acknowledged, story.len().min(acknowledged + 1)].map(|n| contents_after(&story[..n]));
        for seed in 0..20 {
            assert!(
                allowed.contains(&open(&fs.after_power_loss(seed, 0.5)).unwrap().1),
                "{steps} {seed}"
            );
        }
        // What a restart has seen, it may act on, so that must survive too.
        let restarted = fs.after_kill();
        let seen = open(&restarted).unwrap().1;
        assert_eq!(open(&restarted.after_power_loss(0, 0.0)).unwrap().1, seen);
        if acknowledged == story.len() {
            break;
        }
    }
}

#[test]
fn what_a_restart_reads_after_a_failed_sync_outlasts_a_power_cut() {
    let (story, fs) = (story(), SimulatedFileSystem::default());
    let mut log = open(&fs).unwrap().0;
    fs.fail_syncs(true);
    log.write(&story[0]).unwrap_err();
    let restarted = fs.after_kill();
    open(&restarted).unwrap().0.write(&story[1]).unwrap();
    assert_eq!(open(&restarted.after_power_loss(0, 0.0)).unwrap().1, contents_after(&story[..2]));
}

#[test]
fn a_newer_format_is_named() {
    let mut file = file_after(&[]);
    file[8] = 2;
    let checksum = apogeemq_protocol::checksum::crc32c(&file[..20]);
    file[20..24].copy_from_slice(&checksum.to_le_bytes());
    assert!(matches!(open(&disk_with(&file)), Err(Error::Format { version: 2, .. })));
}
