//! The numbers of the batches that one topic sends to one set.
//!
//! A batch keeps its number until it is settled: stored, given up or moved to another set. The set
//! stores numbers in order only, and skips a hole once `settled_below` has passed it. So nothing
//! overtakes a batch that may still be sent again, and a hole costs those behind it one refusal.

use std::collections::VecDeque;

use apogeemq_protocol::wire;
use tokio::time::Instant;

use super::flight::Flight;

/// How many of a producer's batches a set remembers.
const REMEMBERED_BATCHES: u64 = 64;

pub(super) struct Ledger {
    pub producer: u128,
    next_number: u64,
    next_index: u64,
    /// The batches that are not settled, in the order of their numbers.
    entries: VecDeque<Entry>,
    /// After a refusal only the oldest batch is written, until one is stored. Those behind it would
    /// most likely be refused too.
    pub is_cautious: bool,
}

struct Entry {
    /// Counts batches, where `first` counts messages.
    index: u64,
    first: u64,
    place: Place,
}

#[allow(clippy::large_enum_variant, reason = "a box would cost each batch an allocation")]
enum Place {
    Waiting(Flight),
    /// Since then, a ticket has the flight.
    Written(Instant),
}

impl Ledger {
    pub fn new(producer: u128) -> Self {
        let entries = VecDeque::new();
        Self { producer, next_number: 0, next_index: 0, entries, is_cautious: false }
    }

    /// Gives `flight` the next numbers.
    pub fn enter(&mut self, flight: Flight) {
        let (index, first) = (self.next_index, self.next_number);
        (self.next_index, self.next_number) = (index + 1, first + flight.messages());
        self.entries.push_back(Entry { index, first, place: Place::Waiting(flight) });
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Flight> {
        self.entries.iter().filter_map(|entry| match &entry.place {
            Place::Waiting(flight) => Some(flight),
            Place::Written(_) => None,
        })
    }

    /// When each unanswered batch was written.
    pub fn unanswered(&self) -> impl Iterator<Item = Instant> {
        self.entries.iter().filter_map(|entry| match entry.place {
            Place::Waiting(_) => None,
            Place::Written(at) => Some(at),
        })
    }

    /// Whether the first waiting batch, or a new one if none waits, may be written now.
    pub fn admits_next(&self) -> bool {
        let Some(oldest) = self.entries.front() else { return true };
        let next = self.first_waiting().map_or(self.next_index, |at| self.entries[at].index);
        next - oldest.index < if self.is_cautious { 1 } else { REMEMBERED_BATCHES }
    }

    /// Lends out the first waiting batch, to be written.
    pub fn lend(&mut self, now: Instant) -> Option<(Flight, wire::Numbering)> {
        let (at, settled_below) = (self.first_waiting()?, self.entries.front()?.first);
        let Entry { first, place, .. } = &mut self.entries[at];
        let Place::Waiting(flight) = std::mem::replace(place, Place::Written(now)) else {
            unreachable!("the entry was just seen to wait");
        };
        let producer = self.producer.to_be_bytes().to_vec();
        Some((flight, wire::Numbering { producer, first: *first, settled_below }))
    }

    /// Takes back the batch that was lent with the number `first`, to be written again.
    pub fn take_back(&mut self, first: u64, flight: Flight) {
        let at = self.position(first);
        self.entries[at].place = Place::Waiting(flight);
    }

    /// Settles the batch that was lent with the number `first`.
    pub fn settle(&mut self, first: u64) {
        self.entries.remove(self.position(first));
    }

    /// Settles the waiting batches that `chosen` picks, and returns them.
    pub fn withdraw(&mut self, chosen: impl Fn(&Flight) -> bool) -> Vec<Flight> {
        let mut withdrawn = Vec::new();
        for entry in std::mem::take(&mut self.entries) {
            match entry.place {
                Place::Waiting(flight) if chosen(&flight) => withdrawn.push(flight),
                place => self.entries.push_back(Entry { place, ..entry }),
            }
        }
        withdrawn
    }

    fn first_waiting(&self) -> Option<usize> {
        self.entries.iter().position(|entry| matches!(entry.place, Place::Waiting(_)))
    }

    fn position(&self, first: u64) -> usize {
        let found = self.entries.binary_search_by_key(&first, |entry| entry.first);
        found.expect("only its ticket settles a batch that is lent")
    }
}
