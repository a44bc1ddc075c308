//! Inspecting a folder, checked against what a start makes of the same files.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use apogeemq_protocol::Sequence;
use apogeemq_store::{Finding, InspectError, Inspection, Seen, Verdict};
use tempfile::TempDir;

use crate::rig::{Model, open_real};

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn files_of(root: &Path) -> Files {
    let dirs = ["", "log", "index"].into_iter().flat_map(|dir| fs::read_dir(root.join(dir)));
    let paths = dirs.flatten().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let paths = paths.filter(|path| !path.ends_with("ballast"));
    paths.map(|path| (path.strip_prefix(root).unwrap().into(), fs::read(path).unwrap())).collect()
}

fn folder_of(files: &Files) -> TempDir {
    let root = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    root
}

/// A folder with every kind of file, whose last records were never synced.
fn sample() -> (Files, Model) {
    let (root, mut model) = (TempDir::new().unwrap(), Model::new(7));
    let (store, _) = open_real(root.path()).unwrap();
    for chance in [0.1, 1.0] {
        model.grow(&store, 30, chance).unwrap();
        model.settle(&store).unwrap();
    }
    model.grow(&store, 20, 0.0).unwrap();
    model.maintain(&store, store.start()).unwrap();
    model.grow(&store, 2, 0.0).unwrap();
    let files = files_of(root.path());
    for ending in ["kept", "kept-index", "index", "log"] {
        assert!(files.keys().any(|name| name.extension().is_some_and(|is| is == ending)));
    }
    (files, model)
}

/// The findings, with paths within the folder, and where each whole record is.
fn verify(files: &Files) -> (Vec<Finding>, Vec<(PathBuf, u64, usize)>) {
    let (root, mut findings, mut records) = (folder_of(files), Vec::new(), Vec::new());
    let within = |path: &Path| path.strip_prefix(root.path()).unwrap().to_owned();
    let visit = |seen: Seen<'_>| {
        match seen {
            Seen::Record { path, position, record, .. } => {
                records.push((within(path), position, record.size()));
            }
            Seen::Finding(mut finding) => {
                finding.path = within(&finding.path);
                findings.push(finding);
            }
        }
        ControlFlow::Continue(())
    };
    Inspection::open(root.path()).unwrap().verify(visit).unwrap();
    assert!(files_of(root.path()) == *files, "the folder has changed");
    (findings, records)
}

#[test]
fn a_flipped_bit_in_any_record_is_found_there_and_is_damage_unless_a_start_cuts_it() {
    let (files, model) = sample();
    let (findings, records) = verify(&files);
    assert_eq!(findings, []);
    let mut rng = fastrand::Rng::with_seed(1);
    for (number, (name, position, size)) in records.iter().enumerate() {
        let mut files = files.clone();
        files.get_mut(name).unwrap()[*position as usize + rng.usize(..size)] ^= 1 << rng.u8(..8);
        let (findings, _) = verify(&files);
        let is_unsynced = number >= records.len() - 2;
        let verdict = if is_unsynced { Verdict::TornTail } else { Verdict::Damage };
        assert_eq!((&findings[0].path, findings[0].position), (name, *position));
        assert!(findings.iter().all(|finding| finding.verdict == verdict), "{findings:?}");
        if is_unsynced {
            let root = folder_of(&files);
            let (_, applied) = open_real(root.path()).unwrap();
            assert_eq!(model.records.len() - applied.checksums.len(), records.len() - number);
        }
    }
}

#[test]
fn each_lost_cut_or_altered_file_is_named_and_only_a_file_of_records_is_damage() {
    let (whole, model) = sample();
    let records = verify(&whole).1;
    let last = &records.last().unwrap().0;
    let harms: [fn(&mut Files, &PathBuf); 3] = [
        |files, name| drop(files.remove(name)),
        |files, name| files.get_mut(name).unwrap().truncate(30),
        |files, name| files.get_mut(name).unwrap().iter_mut().take(600).for_each(|b| *b ^= 1),
    ];
    let is_checked = |name: &&PathBuf| !name.ends_with("lock") && !name.ends_with("custody");
    for name in whole.keys().filter(is_checked).filter(|name| *name != last) {
        for harm in harms {
            let mut files = whole.clone();
            harm(&mut files, name);
            let (findings, _) = verify(&files);
            let holds_records = records.iter().any(|(file, ..)| file == name);
            let verdict = if holds_records { Verdict::Damage } else { Verdict::Rebuildable };
            assert!(!findings.is_empty(), "{name:?}");
            for finding in &findings {
                assert_eq!((&finding.path, finding.verdict), (name, verdict), "{findings:?}");
            }
            if !holds_records {
                let root = folder_of(&files);
                let (store, _) = open_real(root.path()).unwrap();
                model.compare(&store).and_then(|()| model.compare_pinned(&store)).unwrap();
            }
        }
    }
}

#[test]
fn the_last_block_of_an_index_a_lost_state_and_leftovers_are_all_seen() {
    let (whole, _) = sample();
    let verdicts = |files: &Files| Vec::from_iter(verify(files).0.iter().map(|f| f.verdict));
    let mut files = whole.clone();
    let index = files.iter_mut().find(|(name, _)| name.starts_with("index")).unwrap().1;
    *index.last_mut().unwrap() ^= 1;
    files.insert("log/snapshot.tmp".into(), Vec::new());
    files.insert("log/00000000000000099999.kept".into(), Vec::new());
    assert_eq!(verdicts(&files), [Verdict::Rebuildable, Verdict::Leftover, Verdict::Leftover]);

    let mut files = whole;
    files.remove(Path::new("checkpoint"));
    files.get_mut(Path::new("log/snapshot")).unwrap()[40] ^= 1;
    assert!(verdicts(&files).contains(&Verdict::Damage));
    assert!(!verdicts(&files).contains(&Verdict::Leftover));
}

#[test]
fn an_inspection_and_a_store_keep_each_other_out_by_name() {
    let root = folder_of(&sample().0);
    let store = open_real(root.path()).unwrap();
    let refusal = Inspection::open(root.path()).err().unwrap();
    assert!(matches!(refusal, InspectError::InUse { holder, .. } if holder == "the test"));
    drop(store);

    let inspections = [(); 2].map(|()| Inspection::open(root.path()).unwrap());
    assert!(open_real(root.path()).unwrap_err().to_string().contains("`apogee store`"));
    let mut visits = 0;
    let stop = |_: Seen<'_>| {
        visits += 1;
        ControlFlow::Break(())
    };
    inspections[0].read(Sequence(0), stop).unwrap();
    assert_eq!(visits, 1);
}
