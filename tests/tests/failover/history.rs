//! What the workload's clients did and were told.

use std::collections::BTreeMap;

use apogeemq_client::{Guarantee, Receipt, SendError, StoredMessage};

/// A stream of messages that are sent in the same way.
pub struct Lane {
    pub guarantee: Guarantee,
    pub order_key: Option<&'static str>,
}

pub const LANES: [Lane; 5] = [
    Lane { guarantee: Guarantee::ExactlyOnce, order_key: Some("once") },
    Lane { guarantee: Guarantee::ExactlyOnce, order_key: None },
    Lane { guarantee: Guarantee::AtLeastOnce, order_key: Some("ordered") },
    Lane { guarantee: Guarantee::AtLeastOnce, order_key: None },
    Lane { guarantee: Guarantee::AtMostOnce, order_key: None },
];

/// The name of a message, which is also its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub lane: usize,
    pub number: usize,
}

impl Label {
    pub fn body(self) -> String {
        format!("{} {}", self.lane, self.number)
    }

    pub fn of(message: &StoredMessage) -> Self {
        let (lane, number) = str::from_utf8(message.body()).unwrap().split_once(' ').unwrap();
        Self { lane: lane.parse().unwrap(), number: number.parse().unwrap() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub queue: u32,
    pub offset: u64,
}

impl Place {
    pub fn of(message: &StoredMessage) -> Self {
        Self { queue: message.queue(), offset: message.offset() }
    }
}

/// What a send was answered. The text is for whoever reads a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Pending,
    Ok(Place),
    Shortfall(String),
    NotStored(String),
    Unknown(String),
}

impl From<Result<Receipt, SendError>> for Outcome {
    fn from(result: Result<Receipt, SendError>) -> Self {
        match result {
            Ok(receipt) => Self::Ok(Place { queue: receipt.queue(), offset: receipt.offset() }),
            Err(error @ SendError::NotStored { .. }) => Self::NotStored(error.to_string()),
            Err(error @ SendError::Shortfall { .. }) => Self::Shortfall(error.to_string()),
            Err(error) => Self::Unknown(error.to_string()),
        }
    }
}

/// Something that the consuming side saw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The group with leases was given a message.
    Delivered(Place, Label),
    /// Its ack was confirmed.
    Acked(Place),
    /// The cursor reader was given a message.
    Read(Place, Label),
    /// A group's floor in a queue, as a master reported it or as a confirmed commit set it.
    Floor(String, Place),
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// By lane and number.
    pub sends: [Vec<Outcome>; LANES.len()],
    /// In the order in which they happened.
    pub events: Vec<Event>,
    /// What the set holds in the end.
    pub stored: BTreeMap<Place, Label>,
}

impl History {
    pub fn outcomes(&self) -> impl Iterator<Item = (Label, &Outcome)> {
        self.sends.iter().enumerate().flat_map(|(lane, sends)| {
            sends.iter().enumerate().map(move |(number, sent)| (Label { lane, number }, sent))
        })
    }
}
