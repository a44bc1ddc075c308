//! What a topic knows of one set: whether it is worth waiting for, and the next batch's number.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::cluster::Share;
use crate::context::Context;
use crate::outbox::spool::Stamp;
use crate::{Error, RefusalCode};

/// How long sends wait for a lost connection to come back before they are kept.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Standing {
    /// For batches whose senders wait, and for those from disk. A set remembers only the latest
    /// batch of each, so a batch in doubt must have its producer id to itself.
    next: [Option<Stamp>; 2],
    next_queue: u32,
    down_since: Option<Instant>,
    paused_until: Option<Instant>,
    setback: Option<Setback>,
    backoff: Backoff,
}

struct Setback {
    error: Error,
    failures: u32,
    /// Whether it has used up a send's retries or time.
    is_outage: bool,
    /// With nothing to deliver, nobody would find out that it is over.
    until: Instant,
}

impl Standing {
    pub fn new(context: &Context) -> Self {
        let (next, down_since, paused_until, setback) = Default::default();
        let (next_queue, backoff) = (context.random() as u32, Backoff::new(context));
        Self { next, next_queue, down_since, paused_until, setback, backoff }
    }

    pub fn review(&mut self, share: &Share, now: Instant) {
        if share.link.is_down() {
            self.down_since.get_or_insert(now);
        } else if self.down_since.take().is_some() {
            self.succeeded();
        }
        self.paused_until.take_if(|until| *until <= now);
        self.setback.take_if(|setback| setback.until <= now);
    }

    /// When something changes by itself.
    pub fn alarms(&self) -> impl Iterator<Item = Instant> {
        let setback = self.setback.as_ref().map(|setback| setback.until);
        [self.down_since.map(|since| since + GRACE), self.paused_until, setback]
            .into_iter()
            .flatten()
    }

    /// Whether an attempt may be made now.
    pub fn is_open(&self) -> bool {
        self.down_since.is_none() && self.paused_until.is_none()
    }

    /// What speaks against it for messages that may go anywhere. Less is better.
    pub fn trouble(&self, share: &Share) -> impl Ord + use<> {
        let failures = self.setback.as_ref().map_or(0, |setback| setback.failures.max(1));
        (share.is_draining, self.down_since.is_some(), failures, share.is_short_of_copies)
    }

    /// Why there is no point in waiting for it.
    pub fn outage(&self, share: &Share, now: Instant) -> Option<Error> {
        if self.down_since.is_some_and(|since| !share.has_master || since + GRACE <= now) {
            return share.link.failure();
        }
        self.setback.as_ref().filter(|it| it.is_outage).map(|setback| setback.error.clone())
    }

    pub fn succeeded(&mut self) {
        (self.setback, self.paused_until) = (None, None);
        self.backoff.start_over();
    }

    pub fn failed(&mut self, error: &Error, retries: u32, context: &Context) {
        let now = Instant::now();
        self.paused_until = Some(now + self.backoff.pause_after(error));
        let (failures, was_outage) =
            self.setback.take().map_or((0, false), |it| (it.failures, it.is_outage));
        let failures = failures.saturating_add(is_counted(error).into());
        let is_outage = was_outage || failures > retries || matches!(error, Error::Timeout { .. });
        let until = now + context.timeout.max(2 * GRACE);
        self.setback = Some(Setback { error: error.clone(), failures, is_outage, until });
    }

    /// Notes that a send's time ran out. Returns what held it up, if that was a failure.
    pub fn outlasted(&mut self) -> Option<Error> {
        let setback = self.setback.as_mut()?;
        setback.is_outage = true;
        Some(setback.error.clone())
    }

    /// Numbers a batch of that many messages.
    pub fn stamp(&mut self, is_kept: bool, messages: usize, context: &Context) -> Stamp {
        let next = self.next[usize::from(is_kept)].get_or_insert_with(|| {
            let producer = context.new_producer_id().to_be_bytes().to_vec();
            Stamp { producer, first: 0 }
        });
        let stamp = next.clone();
        next.first += messages as u64;
        stamp
    }

    /// Leaves the producer id of the latest direct batch to that batch.
    pub fn retire_direct_id(&mut self) {
        self.next[0] = None;
    }

    pub fn turn_queue(&mut self, share: &Share) -> u32 {
        self.next_queue = self.next_queue.wrapping_add(1) % share.queues;
        self.next_queue
    }
}

/// Whether a failure uses up a retry. Waiting for a new master does not.
pub(super) fn is_counted(error: &Error) -> bool {
    error.refusal_code() != Some(RefusalCode::NotMaster)
}
