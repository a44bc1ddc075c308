//! What a set would lose if a broker were made its master.

use std::fmt;

use apogeemq_client::admin::{BrokerInfo, LogPosition, SetInfo};

use crate::output::{counted, grouped};

/// An account from the brokers' last heartbeats, so its numbers are lower bounds.
pub struct Loss<'a> {
    set: &'a SetInfo,
    candidate: &'a BrokerInfo,
}

impl<'a> Loss<'a> {
    pub fn new(set: &'a SetInfo, candidate: &'a BrokerInfo) -> Self {
        Self { set, candidate }
    }

    /// Whether it may include records that consumers have seen.
    pub fn may_be_committed(&self) -> bool {
        !self.candidate.in_sync || self.candidate.suspect
    }

    fn others(&self) -> impl Iterator<Item = &BrokerInfo> {
        self.set.brokers.iter().filter(|broker| broker.id != self.candidate.id)
    }

    /// How many entries the other logs had beyond the candidate's end: in all, and committed ones.
    fn missing(&self) -> Option<(u64, u64)> {
        let own = self.candidate.log?;
        // The tail of a log from an earlier epoch is a fork that was given up already.
        let logs = || self.others().filter_map(|b| b.log).filter(|log| log.epoch >= own.epoch);
        let beyond = |position: fn(LogPosition) -> u64| {
            logs().map(position).max().unwrap_or(0).saturating_sub(own.end)
        };
        Some((beyond(|log| log.end), beyond(|log| log.committed)))
    }
}

impl fmt::Display for Loss<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for broker in std::iter::once(self.candidate).chain(self.others()) {
            let life = if broker.alive { "up" } else { "down" };
            let standing = match (broker.in_sync, broker.suspect) {
                (true, false) => "in sync",
                (true, true) => "in sync, but may have lost unsynced writes",
                (false, _) => "not in sync",
            };
            write!(f, "Broker {} is {life} and {standing}. ", broker.id)?;
            match broker.log {
                None => writeln!(f, "The end of its log is not known.")?,
                Some(LogPosition { end, epoch, age, .. }) => writeln!(
                    f,
                    "Its log ended at {} in epoch {epoch}, {} s ago.",
                    grouped(end),
                    age.as_secs()
                )?,
            }
        }
        let id = self.candidate.id;
        match (self.missing(), self.may_be_committed()) {
            (Some((all @ 1.., committed)), true) => write!(
                f,
                "Electing broker {id} loses at least {} or acks, {} of them committed, and whatever \
                 was written after those reports.",
                counted(all, "message"),
                grouped(committed)
            ),
            (_, true) => write!(
                f,
                "Electing broker {id} loses whatever was written after its log's end. How much that \
                 is cannot be told from the reports."
            ),
            (_, false) if self.set.sync_replication => {
                write!(f, "Electing broker {id} loses no SEND_OK message.")
            }
            (_, false) => write!(
                f,
                "Electing broker {id} loses nothing that consumers have seen, but under ASYNC_MASTER \
                 it may lack the last messages that were acknowledged."
            ),
        }
    }
}
