//! Draining a broker set, asking what it still holds, and removing it.

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::remove_set::Grounds;
use apogeemq_protocol::wire::{self, request};

use super::{Admin, PROBE_TOPIC};
use crate::{Error, RefusalCode};

/// Which new sends a set refuses. A set that refuses any gets no queues of new topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Drain {
    /// None.
    Off,
    /// Those without an order key. Producers take them to other sets.
    Unkeyed,
    /// All. One whose order key leads to the set fails as not stored.
    All,
}

/// What would be lost with a set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holdings {
    /// At most 1,000, by kind.
    pub rows: Vec<SetHolding>,
    /// The messages of the rows that were left out.
    pub omitted_messages: u64,
    revision: u64,
}

/// Some messages that a set still holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetHolding {
    /// What they are.
    pub kind: HoldingKind,
    /// Their topic, unless it has been deleted.
    pub topic: Option<String>,
    /// The consumer group that they belong to, if any.
    pub group: Option<String>,
    /// How many there are.
    pub messages: u64,
}

/// Why messages are still needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HoldingKind {
    /// The group has not acked them, or in a broadcasting group the member that is furthest behind.
    Unacked,
    /// They have failed, and are in the group's retry topic.
    Retries,
    /// They are the group's dead letters.
    DeadLetters,
    /// Their time has not come.
    Timers,
    /// Their transactions are open or parked.
    HalfMessages,
    /// No group subscribes to their topic, so nothing says that they have been read.
    Unsubscribed,
    /// They are in the master's log, and not yet in that of every in-sync replica.
    Uncommitted,
    /// A reason that this version of the SDK does not know.
    Other,
}

impl Drain {
    pub(super) fn from_wire(drain: wire::Drain) -> Self {
        match drain {
            wire::Drain::Off => Self::Off,
            wire::Drain::Unkeyed => Self::Unkeyed,
            wire::Drain::All => Self::All,
        }
    }

    /// `off`, `unkeyed` or `all`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Unkeyed => "unkeyed",
            Self::All => "all",
        }
    }
}

impl Holdings {
    /// A message counts once for each group that needs it.
    pub fn total(&self) -> u64 {
        self.rows.iter().map(|row| row.messages).fold(self.omitted_messages, u64::saturating_add)
    }
}

impl HoldingKind {
    /// Its name in lower case, with hyphens between words.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unacked => "unacked",
            Self::Retries => "retries",
            Self::DeadLetters => "dead-letters",
            Self::Timers => "timers",
            Self::HalfMessages => "half-messages",
            Self::Unsubscribed => "unsubscribed",
            Self::Uncommitted => "uncommitted",
            Self::Other => "other",
        }
    }
}

impl Admin {
    /// Says which new sends `set` refuses, from now on and under every master. Consuming, retries,
    /// timers and transaction decisions go on there.
    pub async fn drain_set(&self, set: &str, drain: Drain) -> Result<(), Error> {
        NameKind::BrokerSet.check(set)?;
        let drain = match drain {
            Drain::Off => wire::Drain::Off,
            Drain::Unkeyed => wire::Drain::Unkeyed,
            Drain::All => wire::Drain::All,
        };
        let drain = wire::DrainSet { set: set.into(), drain: drain.into() };
        self.change(request::Kind::DrainSet(drain)).await
    }

    /// Asks the master of `set` what would be lost with it. Probes do not count.
    pub async fn holdings(&self, set: &str) -> Result<Holdings, Error> {
        NameKind::BrokerSet.check(set)?;
        let ask = request::Kind::GetHoldings(wire::GetHoldings {});
        let wire::Holdings { revision, holdings, omitted_messages } =
            self.ask_master_of(set, &ask).await?;
        let is_probe = |row: &wire::Holding| {
            row.topic == PROBE_TOPIC && row.kind() == wire::HoldingKind::Unsubscribed
        };
        let rows = holdings.into_iter().filter(|row| !is_probe(row)).map(describe).collect();
        Ok(Holdings { rows, omitted_messages, revision })
    }

    /// Takes a set's queues out of every topic, and forgets the set. Its brokers exit, and cannot
    /// return with their data folders. Its order keys move to other sets, and no others move.
    ///
    /// A set that has a master must be at [`Drain::All`]. Without `force` that master must answer,
    /// and have no [holdings](Self::holdings).
    pub async fn remove_set(&self, set: &str, force: bool) -> Result<(), Error> {
        NameKind::BrokerSet.check(set)?;
        let grounds = if force { Grounds::Force(true) } else { self.find_empty(set).await? };
        let remove = wire::RemoveSet { set: set.into(), grounds: Some(grounds) };
        self.nameservers().change_once(request::Kind::RemoveSet(remove)).await
    }

    async fn find_empty(&self, set: &str) -> Result<Grounds, Error> {
        let holdings = self.holdings(set).await?;
        match holdings.total() {
            0 => Ok(Grounds::EmptyAtRevision(holdings.revision)),
            total => Err(Error::Refused {
                code: RefusalCode::Conflict,
                reason: format!("set {set:?} still holds messages that are needed: {total}"),
            }),
        }
    }
}

fn describe(row: wire::Holding) -> SetHolding {
    let kind = match row.kind() {
        wire::HoldingKind::Unspecified => HoldingKind::Other,
        wire::HoldingKind::Unacked => HoldingKind::Unacked,
        wire::HoldingKind::Retries => HoldingKind::Retries,
        wire::HoldingKind::DeadLetters => HoldingKind::DeadLetters,
        wire::HoldingKind::Timers => HoldingKind::Timers,
        wire::HoldingKind::HalfMessages => HoldingKind::HalfMessages,
        wire::HoldingKind::Unsubscribed => HoldingKind::Unsubscribed,
        wire::HoldingKind::Uncommitted => HoldingKind::Uncommitted,
    };
    let [topic, group] = [row.topic, row.group].map(|name| Some(name).filter(|it| !it.is_empty()));
    SetHolding { kind, topic, group, messages: row.messages }
}
