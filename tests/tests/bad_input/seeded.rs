//! Each parser's properties, on mutations of its samples and on every input that has ever failed.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use crate::parsers::{ALL, Parser};

/// As many seeds as take about a second, or are enough.
fn usual_seeds(parser: &Parser) -> Range<u64> {
    match parser.name {
        "store_folder" | "record_notes" | "raft_log" | "catalog_image" | "backup" => 0..150,
        "settings_toml" | "broker_conf" | "saved_state" | "outbox_spool" => 0..300,
        _ => 0..2000,
    }
}

/// Those in `SEEDS`, which is one number or a range such as `0..100000`.
fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number or FROM..TO");
    Some(match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    })
}

/// The one in `PARSER`, or all.
fn chosen_parsers() -> &'static [Parser] {
    std::env::var("PARSER").map_or(ALL, |name| std::slice::from_ref(Parser::named(&name)))
}

fn failed_inputs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/failed")
}

#[test]
fn mutated_samples_keep_every_property() {
    let mut failures = Vec::new();
    for parser in chosen_parsers() {
        let (name, samples) = (parser.name, (parser.samples)());
        assert!(samples.iter().all(|sample| parser.check(sample)), "{name} refuses a sample");
        // Written before each check, since one that runs out of memory or stack says nothing.
        let last_input = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.input"));
        let (file, mut outcomes) = (File::create(&last_input).unwrap(), [0; 2]);
        for seed in chosen_seeds().unwrap_or(usual_seeds(parser)) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut input = rng.choice(&samples).unwrap().clone();
            (0..1 << rng.u8(..3)).for_each(|_| parser.mutate(&mut rng, &mut input, &samples));
            file.write_all_at(&input, 0).and_then(|()| file.set_len(input.len() as u64)).unwrap();
            let Ok(is_accepted) = catch_unwind(|| parser.check(&input)) else {
                failures.push(format!("PARSER={name} SEEDS={seed}, whose input is {last_input:?}"));
                break;
            };
            outcomes[usize::from(is_accepted)] += 1;
        }
        println!("{name}: {} refused, {} accepted", outcomes[0], outcomes[1]);
        let [refused, accepted] = outcomes;
        if chosen_seeds().is_none() && (refused == 0 || accepted * 20 < refused) {
            failures.push(format!("{name} has too few of one outcome to show anything"));
        }
    }
    assert!(failures.is_empty(), "these failed:\n{}", failures.join("\n"));
}

#[test]
fn inputs_that_once_failed_keep_every_property() {
    let list = |dir: &Path| std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut failures = Vec::new();
    for dir in list(&failed_inputs()) {
        let parser = Parser::named(dir.file_name().unwrap().to_str().unwrap());
        // It may prepare what its check uses, which must not count as the input's memory.
        (parser.samples)();
        let fails =
            |path: &PathBuf| catch_unwind(|| parser.check(&std::fs::read(path).unwrap())).is_err();
        failures.extend(list(&dir).filter(fails));
    }
    assert!(failures.is_empty(), "these failed: {failures:#?}");
}
