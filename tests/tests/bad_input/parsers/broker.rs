//! The notes in a broker's records, and the state that a checkpoint saves.

use std::sync::LazyLock;

use apogeemq_broker::notes::Notes;
use apogeemq_broker::probe::State;
use apogeemq_protocol::batch::Batch;
use apogeemq_store::{Draft, Record};
use bytes::Bytes;

use super::checksums::SEGMENT_HEADER_BYTES;
use super::{Parser, Shape, protobuf};

static RECORDS: LazyLock<Vec<Record>> = LazyLock::new(|| {
    let segment = include_bytes!("../../../fuzz/samples/segment");
    let mut bytes = Bytes::from_static(&segment[SEGMENT_HEADER_BYTES..]);
    std::iter::from_fn(|| Record::take(&mut bytes).ok()).collect()
});

/// A list of notes, which take the places of those of [`RECORDS`].
pub const NOTES: Parser = Parser {
    name: "record_notes",
    shape: Shape::Protobuf,
    samples: || vec![protobuf::list(RECORDS.iter().map(Record::note))],
    check: notes,
    // A few bytes make a topic of 1,024 queues, and each subscription has a place in all of them.
    memory_kib: 8 << 10,
};

/// A start from a checkpoint arrives at the same state as a start from the first record.
fn notes(input: &[u8]) -> bool {
    let (mut state, mut words, notes) =
        (State::default(), Notes::default(), protobuf::items(input));
    let mut restored: Option<State> = None;
    for (number, (sample, note)) in RECORDS.iter().zip(notes).enumerate() {
        let runs = Vec::from_iter(sample.runs().map(|(run, ..)| run.clone()));
        let draft = Draft {
            epoch: sample.epoch(),
            commit_mark: state.tip().next,
            time: sample.time(),
            batch: (!runs.is_empty()).then(|| Batch::from_runs(&runs)),
            placements: sample.placements().into(),
            note,
        };
        let record = Record::new(state.tip(), draft);
        let is_described = words.read(record.note()).is_ok();
        if state.apply(&record).is_err() {
            return false;
        }
        assert!(is_described);
        match &mut restored {
            Some(restored) => restored.apply(&record).unwrap(),
            None if number == input.len() % RECORDS.len() => {
                restored = Some(saved_and_restored(&state))
            }
            None => {}
        }
    }
    assert!(restored.is_none_or(|restored| restored == state), "the checkpoint made a difference");
    true
}

fn saved_and_restored(state: &State) -> State {
    State::restore(&state.save(), state.tip()).unwrap()
}

/// The state after some of [`RECORDS`].
pub const STATE: Parser = Parser {
    name: "saved_state",
    shape: Shape::Protobuf,
    samples: || {
        let mut state = State::default();
        let states = RECORDS.iter().map(|record| state.apply(record).map(|()| state.save().into()));
        Vec::from_iter(states.map(Result::unwrap)).into_iter().skip(8).step_by(6).collect()
    },
    check: state,
    memory_kib: 8 << 10,
};

/// What is restored comes back from being saved, and takes further records or refuses them.
fn state(input: &[u8]) -> bool {
    _ = Notes::default().learn(input);
    let Ok(mut state) = State::restore(input, Default::default()) else { return false };
    assert!(saved_and_restored(&state) == state, "it did not come back");
    RECORDS.iter().for_each(|record| _ = state.apply(record));
    saved_and_restored(&state);
    true
}
