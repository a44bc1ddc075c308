//! What clients did and were told, in the order in which it happened.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use apogeemq_client::{Receipt, SendError, SendStatus, StoredMessage};
use parking_lot::Mutex;

use crate::Label;

/// The name of a topic, a set, a party, a member or an order key.
pub type Name = Arc<str>;

/// A queue of a topic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub struct Queue {
    pub topic: Name,
    pub set: Name,
    pub number: u32,
}

/// An offset of a queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the fields' names say it all")]
pub struct Place {
    pub queue: Queue,
    pub offset: u64,
}

/// How a message was sent.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Where to.
    pub topic: &'static str,
    /// What [`Party::tag`] chooses by.
    pub tag: Option<&'static str>,
    /// Whether it may move after an unknown outcome, and so leave a copy on each set.
    pub may_move: bool,
    /// Its order key, which no other client uses.
    pub order_key: Option<Name>,
    /// How long it is to stay pending.
    pub delay: Option<Duration>,
    /// Whether it has a time to live.
    pub expires: bool,
    /// The first message of the batch or session with which it is stored whole or not at all.
    pub together_with: Option<Label>,
    /// What its acknowledgement means.
    pub kind: Kind,
}

/// What a message's acknowledgement means.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// What the set's modes say.
    #[default]
    Plain,
    /// That the master has written it.
    NonPersistent,
    /// That it is delivered if its [local transaction](Event::Decided) commits.
    Half,
    /// That it is committed, along with this party's acks of these places.
    Session(Name, Vec<Place>),
}

/// What a send was answered. The text is for whoever reads a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `SEND_OK`, with the place unless the message is pending or half.
    Ok(Option<Place>),
    /// `SLAVE_NOT_AVAILABLE`: every in-sync replica has it.
    ShortOfCopies,
    /// Another shortfall, or no answer.
    Doubtful(String),
    /// It is in no log, and never will be.
    NotStored(String),
}

/// Whoever must finish each of a topic's messages: a group, or a member of a broadcasting one.
#[derive(Clone, Debug, Default)]
pub struct Party {
    /// What events call it.
    pub name: Name,
    /// What it consumes.
    pub topic: &'static str,
    /// The only tag that its filter or binding lets through, if it has one.
    pub tag: Option<&'static str>,
    /// Whether a message waits for the one before it with the same order key.
    pub is_ordered: bool,
    /// Whether one member at a time gets everything.
    pub is_exclusive: bool,
}

/// One thing that happened.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Event {
    /// A party has subscribed, before anything is sent.
    Subscribed(Party),
    /// A send is about to be made. If its client dies, nothing more is heard of it.
    Sending(Label, Terms),
    /// It was answered.
    Sent(Label, Outcome),
    /// The local transaction of a half message has committed, or will never.
    Decided { label: Label, commits: bool },
    /// A broker denied having the half message.
    HalfLost(Label),
    /// A pending message is about to be cancelled.
    Cancelling(Label),
    /// The cancellation was answered, with whether it kept the message from firing.
    Cancelled(Label, bool),
    /// A message was read outside any party.
    Seen(Place, Label),
    /// A `member` of `party` began a message. `client` is one life of one process.
    Delivered {
        party: Name,
        client: u64,
        member: Name,
        place: Place,
        label: Label,
        token: Option<u64>,
    },
    /// A member of an exclusive party may be about to close, so that a standby need not wait.
    Leaving,
    /// The party's work on a message is done, and its ack is about to leave.
    Finished(Name, Place),
    /// A client's ack or commit was confirmed.
    Confirmed { party: Name, client: u64, place: Place },
    /// A cursor that began at the start of a topic, and never seeks, was given its next message.
    Read(Name, Place),
    /// A party's floor in a queue, as a confirmed commit set it or a master reported it. It was
    /// asked for after the one before was known, and nobody resets the party.
    Floor(Name, Place),
    /// The party is about to make a dead letter of a message, which may then be replayed.
    Rejecting(Name, Place),
    /// A message was found among the party's dead letters, after the last replay.
    Dead(Name, Place, Label),
    /// A master's queue ends at `end`, and reading it gave `offsets`, unless retention is at work.
    Audited { end: Place, offsets: Option<BTreeSet<u64>> },
    /// The checksums in a stopped replica's log, by sequence number. Nothing was being sent.
    Log { set: Name, replica: u32, checksums: BTreeMap<u64, u32> },
    /// The faults are over, and every replica is in sync.
    Steady,
    /// What did not come about, though the faults were over.
    Stalled(String),
    /// Something that no fault explains, such as a panic or a garbled body.
    Surprise(String),
}

/// A record of events. Clones add to the same one.
#[derive(Clone)]
pub struct History(Arc<Shared>);

struct Shared {
    clock: Box<dyn Fn() -> Duration + Send + Sync>,
    numbers: AtomicU64,
    events: Mutex<Vec<(Duration, Event)>>,
}

impl History {
    /// An empty one, whose events are timed by `clock`.
    pub fn new(clock: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        let (numbers, events) = Default::default();
        Self(Arc::new(Shared { clock: Box::new(clock), numbers, events }))
    }

    /// An empty one in real time.
    pub fn in_real_time() -> Self {
        let start = Instant::now();
        Self::new(move || start.elapsed())
    }

    /// A number above all that it has given before.
    pub fn number(&self) -> u64 {
        self.0.numbers.fetch_add(1, Relaxed)
    }

    /// Adds an event.
    pub fn record(&self, event: Event) {
        tracing::debug!("{event:?}");
        let mut events = self.0.events.lock();
        events.push(((self.0.clock)(), event));
    }

    /// Names a message that is about to be sent.
    pub fn sending(&self, terms: Terms) -> Label {
        let label = Label(self.number());
        self.record(Event::Sending(label, terms));
        label
    }

    /// Which message this is, and where. A body that nobody sent is recorded as a surprise.
    pub fn identify(&self, message: &StoredMessage) -> Option<(Place, Label)> {
        let (place, label) = (Place::of(message), Label::of(message.body()));
        if label.is_none() {
            self.record(Event::Surprise(format!("the body at {place:?} is garbled")));
        }
        Some((place, label?))
    }

    /// Shows `look` the events so far, each with its time.
    pub fn read<T>(&self, look: impl FnOnce(&[(Duration, Event)]) -> T) -> T {
        look(&self.0.events.lock())
    }
}

impl Place {
    /// Where a message is. A retry or a dead letter has the place that it came from.
    pub fn of(message: &StoredMessage) -> Self {
        let own = (message.topic(), message.queue(), message.offset());
        let (topic, queue, offset) = message.origin().map_or(own, |o| (o.topic, o.queue, o.offset));
        Self::new(topic, message.broker(), queue, offset)
    }

    /// This offset of this queue.
    pub fn new(topic: &str, set: &str, queue: u32, offset: u64) -> Self {
        Self { queue: Queue { topic: topic.into(), set: set.into(), number: queue }, offset }
    }
}

impl Outcome {
    /// What the SDK's answer to a send to `topic` means.
    pub fn of(topic: &str, result: Result<&Receipt, &SendError>) -> Self {
        match result {
            Ok(receipt) if receipt.is_pending() => Self::Ok(None),
            Ok(at) => Self::Ok(Some(Place::new(topic, at.broker(), at.queue(), at.offset()))),
            Err(error @ SendError::NotStored { .. }) => Self::NotStored(error.to_string()),
            Err(error) => match error.receipt().map(Receipt::status) {
                Some(SendStatus::SlaveNotAvailable) => Self::ShortOfCopies,
                _ => Self::Doubtful(error.to_string()),
            },
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.topic, self.set, self.number)
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}@{}", self.queue, self.offset)
    }
}
