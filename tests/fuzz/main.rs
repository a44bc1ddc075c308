//! The properties of the parser that `PARSER` names, under libFuzzer. `run.sh` builds and runs it.

#![no_main]

#[path = "../tests/bad_input/parsers/mod.rs"]
mod parsers;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

use parsers::{ALL, Parser, Samples};

static CHOSEN: LazyLock<(&Parser, Samples)> = LazyLock::new(|| {
    let Ok(name) = std::env::var("PARSER") else {
        ALL.iter().for_each(|parser| println!("{}", parser.name));
        std::process::exit(0);
    };
    let parser = Parser::named(&name);
    (parser, (parser.samples)())
});

/// Puts the samples in the folder that `CORPUS` names, before libFuzzer reads that.
fn sow() {
    let samples = &CHOSEN.1;
    let Some(corpus) = std::env::var_os("CORPUS").map(std::path::PathBuf::from) else { return };
    for (number, sample) in samples.iter().enumerate() {
        std::fs::write(corpus.join(format!("sample-{number}")), sample).expect("write a sample");
    }
}

fuzz_target!(init: sow(), |input: &[u8]| {
    CHOSEN.0.check(input);
});

// Half of the changes are those of the seeded tests, which know the input's shape.
fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    if rng.bool() {
        return fuzzer_mutate(buffer, size, max_size);
    }
    let mut input = buffer[..size].to_vec();
    CHOSEN.0.mutate(&mut rng, &mut input, &CHOSEN.1);
    input.truncate(max_size);
    buffer[..input.len()].copy_from_slice(&input);
    input.len()
});
