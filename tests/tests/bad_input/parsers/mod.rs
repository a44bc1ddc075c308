//! What must hold for each of our parsers, whatever bytes it is given.
//!
//! The seeded tests and the fuzzer in `tests/fuzz` share this module. For every parser it holds that
//! nothing panics, and that memory stays in proportion to the input. Each check adds what it can
//! say of the result.

mod backups;
mod batches;
mod broker;
mod checksums;
mod command_line;
mod frames;
mod memory;
mod mutation;
mod nameserver;
mod outbox;
mod protobuf;
mod remoting;
mod scratch;
mod settings;
mod store;
mod texts;

/// Decoded, two bytes of protobuf or JSON may be a structure of several hundred.
const MEMORY_PER_BYTE: usize = 1024;

pub type Samples = Vec<Vec<u8>>;

pub struct Parser {
    pub name: &'static str,
    shape: Shape,
    /// Inputs that it accepts.
    pub samples: fn() -> Samples,
    /// Says whether the input is accepted, and panics if a property does not hold.
    check: fn(&[u8]) -> bool,
    /// The KiB that a check may take however short its input is.
    memory_kib: usize,
}

/// What a mutation should keep whole most of the time, to get past the first checks.
#[derive(Clone, Copy)]
enum Shape {
    Binary,
    Text,
    Protobuf,
}

pub const ALL: &[Parser] = &[
    frames::OPENING,
    frames::NATIVE,
    frames::REMOTING,
    batches::BATCH,
    batches::COMPRESSED,
    remoting::DIALECT,
    remoting::POSTED,
    remoting::RECORDS,
    texts::FILTER,
    texts::PATTERN,
    texts::IDS,
    store::FOLDER,
    broker::NOTES,
    broker::STATE,
    nameserver::LOG,
    nameserver::IMAGE,
    backups::BACKUP,
    outbox::SPOOL,
    settings::TOML,
    settings::BROKER_CONF,
    command_line::LINES,
    command_line::CONTEXTS,
    command_line::IMPORT_SPOOL,
];

impl Parser {
    pub fn named(name: &str) -> &'static Self {
        ALL.iter().find(|parser| parser.name == name).unwrap_or_else(|| {
            let names = Vec::from_iter(ALL.iter().map(|parser| parser.name));
            panic!("there is no parser {name:?}, only {names:?}")
        })
    }

    /// Whether it accepts `input`. Panics if a property does not hold.
    pub fn check(&self, input: &[u8]) -> bool {
        let (is_accepted, peak) = memory::peak_of(|| (self.check)(input));
        let most = (self.memory_kib << 10) + MEMORY_PER_BYTE * input.len();
        assert!(peak <= most, "{} bytes of input took {peak} of memory", input.len());
        is_accepted
    }

    /// Makes one change to `input`, perhaps with a part of one of `samples`.
    pub fn mutate(&self, rng: &mut fastrand::Rng, input: &mut Vec<u8>, samples: &Samples) {
        let donor = rng.choice(samples).expect("a parser has samples");
        match self.shape {
            Shape::Protobuf if rng.u8(..8) > 0 => protobuf::mutate(rng, input, donor),
            Shape::Text if rng.bool() => mutation::of_text(rng, input),
            _ => mutation::of_bytes(rng, input, donor),
        }
    }
}

fn samples<T: AsRef<[u8]>>(all: impl IntoIterator<Item = T>) -> Samples {
    all.into_iter().map(|sample| sample.as_ref().to_vec()).collect()
}
