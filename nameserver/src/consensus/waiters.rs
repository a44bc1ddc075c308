//! Those who wait for a proposal to be applied, or for this nameserver to catch up.

use std::collections::BTreeMap;

use apogeemq_protocol::wire::Refusal;
use bytes::Buf;
use tokio::sync::oneshot;

/// What became of a proposal. If that cannot be told, its channel closes instead.
#[derive(Debug)]
pub enum Fate {
    Applied(Result<(), Refusal>),
    /// It has had no effect and never will, so it may be proposed again.
    Lost,
}

/// Marks a proposal or a read as one of this process's. It travels as Raft's `context`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    /// An entry takes effect only if it was logged in this term. So a proposal that has not been
    /// applied when a later term begins is known to be lost, and a deposed leader's verdicts are
    /// void even if they are forwarded to its successor.
    pub term: u64,
    /// Drawn when the process started.
    process: u64,
    number: u64,
}

impl Ticket {
    pub fn to_bytes(self) -> Vec<u8> {
        [self.term, self.process, self.number].map(u64::to_le_bytes).concat()
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut next = || bytes.try_get_u64_le().ok();
        Some(Self { term: next()?, process: next()?, number: next()? })
    }
}

#[derive(Debug, Default)]
pub struct Waiters {
    process: u64,
    last_number: u64,
    proposals: BTreeMap<Ticket, oneshot::Sender<Fate>>,
    /// Each with the lowest number of a ticket that was issued after it came.
    readers_asking: Vec<(u64, oneshot::Sender<()>)>,
    /// Each with the commit index that the leader gave for it.
    readers_catching_up: Vec<(u64, oneshot::Sender<()>)>,
}

impl Waiters {
    pub fn new(process: u64) -> Self {
        Self { process, ..Self::default() }
    }

    pub fn ticket(&mut self, term: u64) -> Ticket {
        self.last_number += 1;
        Ticket { term, process: self.process, number: self.last_number }
    }

    pub fn add_proposal(&mut self, ticket: Ticket, waiter: oneshot::Sender<Fate>) {
        self.proposals.insert(ticket, waiter);
    }

    pub fn settle(&mut self, ticket: Ticket, fate: Fate) {
        if let Some(waiter) = self.proposals.remove(&ticket) {
            let _ = waiter.send(fate);
        }
    }

    /// An entry of `term` is being applied, so no entry of an earlier term will be.
    pub fn term_reached(&mut self, term: u64) {
        while let Some(proposal) =
            self.proposals.first_entry().filter(|first| first.key().term < term)
        {
            let _ = proposal.remove().send(Fate::Lost);
        }
    }

    /// A snapshot does not say which proposals went into it.
    pub fn forget_proposals(&mut self) {
        self.proposals.clear();
    }

    pub fn add_reader(&mut self, waiter: oneshot::Sender<()>) {
        self.readers_asking.push((self.last_number + 1, waiter));
    }

    pub fn has_readers_asking(&self) -> bool {
        !self.readers_asking.is_empty()
    }

    /// The leader's commit index was `index` at some moment after `ticket` was issued.
    pub fn leader_answered(&mut self, ticket: Ticket, index: u64) {
        if ticket.process == self.process {
            let answered =
                self.readers_asking.extract_if(.., |(number, _)| *number <= ticket.number);
            self.readers_catching_up.extend(answered.map(|(_, waiter)| (index, waiter)));
        }
    }

    pub fn release_readers(&mut self, applied: u64) {
        for (_, waiter) in self.readers_catching_up.extract_if(.., |(index, _)| *index <= applied) {
            let _ = waiter.send(());
        }
    }

    /// Forgets those who have given up.
    pub fn prune(&mut self) {
        self.proposals.retain(|_, waiter| !waiter.is_closed());
        self.readers_asking.retain(|(_, waiter)| !waiter.is_closed());
        self.readers_catching_up.retain(|(_, waiter)| !waiter.is_closed());
    }
}
