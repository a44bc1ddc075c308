//! The terms on which a consumer holds messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::wire::OffsetRange;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::chain::Chain;
use super::inbox::Inbox;
use super::settlement::{Answer, Settlement};
use super::settler::{Holder, Settler};
use crate::outcome::{Outcome, Watcher};

/// A live broker answers a link twice a second. A new master waits 5 s for a queue's owner, so one
/// that has no answer to anything that it has asked in this time begins no ordered or exclusive message.
const MAX_SILENCE: Duration = Duration::from_secs(2);

/// What the leases of one attachment share.
pub(super) struct Tenure {
    pub settler: Arc<Settler>,
    pub inbox: Arc<Inbox>,
    /// Cancelled when the attachment ends, and the broker has taken its messages back.
    pub ended: CancellationToken,
    /// The opposite of `ended`, and read without a lock.
    is_live: AtomicBool,
    /// Whether its messages come with fencing tokens, as those of ordered and exclusive groups do.
    is_owner: AtomicBool,
}

impl Tenure {
    pub fn new(settler: Arc<Settler>, inbox: Arc<Inbox>) -> Arc<Self> {
        let (is_live, is_owner) = (true.into(), false.into());
        Arc::new(Self { settler, inbox, ended: CancellationToken::new(), is_live, is_owner })
    }

    pub fn become_owner(&self) {
        self.is_owner.store(true, Relaxed);
    }

    pub fn is_live(&self) -> bool {
        self.is_live.load(Relaxed)
    }

    pub fn end(&self) {
        self.is_live.store(false, Relaxed);
        self.ended.cancel();
    }
}

/// A stretch of time for which messages are leased.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub since: Instant,
    pub length: Duration,
}

impl Term {
    pub fn end(self) -> Instant {
        self.since + self.length
    }

    /// A little before the end, since the broker's clock started before the messages arrived.
    pub fn begin_by(self) -> Instant {
        self.end() - (self.length / 10).min(Duration::from_secs(1))
    }
}

/// What the messages of one pushed frame are held under, or in an ordered group those of one span.
pub(super) struct Lease {
    pub tenure: Arc<Tenure>,
    pub holder: Holder,
    /// As delivered, so its length is the group's consume time-out.
    pub term: Term,
    /// What the broker's clock said when it sent them, and when they were read.
    clock: (Timestamp, Instant),
    pub chain: Option<Chain>,
    /// When the extended leases end, by queue and offset. A chain has one entry for all.
    extended: Mutex<BTreeMap<(u32, u64), Instant>>,
}

impl Lease {
    pub fn new(
        tenure: Arc<Tenure>,
        holder: Holder,
        term: Term,
        clock: (Timestamp, Instant),
        chain: Option<Chain>,
    ) -> Arc<Self> {
        Arc::new(Self { tenure, holder, term, clock, chain, extended: Mutex::default() })
    }

    /// The time by the broker's clock, from which this machine's may be far off.
    pub fn broker_time(&self) -> Timestamp {
        self.clock.0.plus(self.clock.1.elapsed())
    }

    /// When messages that have not been handed out are to be dropped.
    pub fn begin_by(&self) -> Instant {
        self.chain.as_ref().map_or_else(|| self.term.begin_by(), Chain::begin_by)
    }

    /// Whether its next message might overtake another, or overlap with a new owner, if it were begun now.
    pub fn must_wait(&self, now: Instant) -> bool {
        if self.chain.is_none() && !self.tenure.is_owner.load(Relaxed) {
            return false;
        }
        let link = &self.tenure.settler.share.link;
        link.is_down()
            || link.confirmed_at().is_none_or(|confirmed| now > confirmed + MAX_SILENCE)
            || self.chain.as_ref().is_some_and(|chain| chain.follows_running_work(now))
    }

    /// When a message's lease ends, if the extensions that were asked for are granted.
    pub fn end(&self, queue: u32, offset: u64) -> Instant {
        self.extended.lock().get(&self.key(queue, offset)).copied().unwrap_or(self.term.end())
    }

    pub fn set_end(&self, queue: u32, offset: u64, end: Instant) {
        self.extended.lock().insert(self.key(queue, offset), end);
    }

    pub fn holds(&self, queue: u32, offset: u64) -> bool {
        self.tenure.is_live() && Instant::now() < self.end(queue, offset)
    }

    /// Sends something that needs the lease. Once that is over, the broker may have leased the
    /// message to this consumer again, and would take a late word for one about the new delivery.
    pub fn send_if_held(
        &self,
        settlement: Settlement,
        queue: u32,
        offsets: Range<u64>,
    ) -> Watcher<Answer> {
        if !self.holds(queue, offsets.start) {
            return lapsed(queue, offsets);
        }
        self.tenure.settler.settle(self.holder, settlement, queue, offsets)
    }

    fn key(&self, queue: u32, offset: u64) -> (u32, u64) {
        (queue, self.chain.as_ref().map_or(offset, |chain| chain.offsets.start))
    }
}

/// The answer to something that is not worth sending.
pub(super) fn lapsed(queue: u32, Range { start, end }: Range<u64>) -> Watcher<Answer> {
    let outcome = Outcome::new();
    outcome.set(Ok(vec![OffsetRange { queue, start, end }]));
    outcome.watch()
}
