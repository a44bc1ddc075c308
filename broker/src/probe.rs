//! The state of a set, for the tests and the fuzzer that feed it bad input. It is no part of the API.

use apogeemq_store::{Record, Tip};
use bytes::Bytes;

#[derive(Debug, Default, PartialEq)]
pub struct State(crate::state::State);

impl State {
    pub fn restore(saved: &[u8], tip: Tip) -> Result<Self, String> {
        crate::state::State::restore(saved, tip).map(Self)
    }

    pub fn apply(&mut self, record: &Record) -> Result<(), String> {
        self.0.apply(record).map(drop)
    }

    pub fn save(&self) -> Bytes {
        self.0.save()
    }

    pub fn tip(&self) -> Tip {
        self.0.tip
    }
}
