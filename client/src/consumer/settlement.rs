//! What a consumer says about its messages, collected for one Settle.

use std::ops::Range;
use std::time::Duration;

use apogeemq_protocol::limits::{MAX_RANGES_PER_SETTLE, MAX_REASON_BYTES};
use apogeemq_protocol::wire::{self, OffsetRange};

use super::ranges::Ranges;
use crate::Error;
use crate::meter::Settled;
use crate::producer::rounded_up_ms;

/// Each failure may carry a kilobyte of text, and the request has to fit in any broker's frame.
const MAX_FAILURES: usize = 32;

/// A broker's answer: what was failed, extended or begun, but was no longer leased.
pub(super) type Answer = Result<Vec<OffsetRange>, Error>;

pub(super) enum Settlement {
    Acked,
    /// Acked by a session's commit. No request may say so again, since it could outlive a commit
    /// that a failover undoes, and ack the message without its sends.
    Committed,
    Failed(Failure),
    /// For this many milliseconds, or zero for the group's time-out.
    Extended(u64),
    Begun,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Failure {
    fate: Fate,
    reason: String,
}

/// What is to become of a failed message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Scheduled,
    After(Duration),
    Dead,
    /// Its time to live ended before it was handed out.
    Expired,
}

impl Failure {
    pub fn new(fate: Fate, mut reason: String) -> Self {
        let cut = (0..=reason.len().min(MAX_REASON_BYTES))
            .rev()
            .find(|&end| reason.is_char_boundary(end));
        reason.truncate(cut.unwrap_or_default());
        Self { fate, reason }
    }
}

#[derive(Default)]
pub(super) struct Settlements {
    acked: Ranges,
    failed: Vec<(Failure, Ranges)>,
    extended: Vec<(u64, Ranges)>,
    begun: Ranges,
    /// How many ranges all of those have.
    ranges: usize,
    /// The failures that were withdrawn.
    in_doubt: Vec<OffsetRange>,
    /// Not read off the ranges, because an ordered ack covers those before it again.
    pub messages: Settled,
}

impl Settlements {
    pub fn has_room(&self) -> bool {
        self.ranges < MAX_RANGES_PER_SETTLE && self.failed.len() < MAX_FAILURES
    }

    pub fn add(&mut self, settlement: Settlement, queue: u32, offsets: Range<u64>) {
        let ranges = match settlement {
            Settlement::Acked => {
                self.messages.note_ack();
                &mut self.acked
            }
            Settlement::Failed(failure) => {
                match failure.fate {
                    Fate::Expired => self.messages.note_expiry(),
                    fate => self.messages.note_failure(fate == Fate::Dead),
                }
                ranges_of(&mut self.failed, failure)
            }
            Settlement::Extended(lease_ms) => ranges_of(&mut self.extended, lease_ms),
            Settlement::Begun => &mut self.begun,
            Settlement::Committed => return,
        };
        let before = ranges.len();
        ranges.add(queue, offsets);
        self.ranges += ranges.len() - before;
    }

    /// For after a request whose outcome is unknown: a failure that has been counted must not hit
    /// the message's next delivery.
    pub fn withdraw_failures(&mut self) {
        self.in_doubt.extend(self.failed.drain(..).flat_map(|(_, mut ranges)| ranges.merged()));
    }

    /// What cannot be vouched for, given that the broker has called these lapsed.
    pub fn lapsed_with(&mut self, mut lapsed: Vec<OffsetRange>) -> Vec<OffsetRange> {
        lapsed.append(&mut self.in_doubt);
        lapsed
    }

    /// Everything that needs a lease.
    pub fn all_lapsed(&mut self) -> Vec<OffsetRange> {
        self.withdraw_failures();
        let mut lapsed = self.begun.merged();
        lapsed.extend(self.extended.iter_mut().flat_map(|(_, ranges)| ranges.merged()));
        self.lapsed_with(lapsed)
    }

    /// A request that has yet to say whom it is from.
    pub fn request(&mut self) -> wire::Settle {
        let failed = self.failed.iter_mut().map(|(Failure { fate, reason }, ranges)| {
            let delay_ms =
                if let Fate::After(delay) = fate { Some(rounded_up_ms(*delay)) } else { None };
            let (reject, reason) = (*fate == Fate::Dead, reason.clone());
            let expired = *fate == Fate::Expired;
            wire::Failure { ranges: ranges.merged(), delay_ms, reject, reason, expired }
        });
        let extended = self.extended.iter_mut().map(|(lease_ms, ranges)| wire::Extension {
            ranges: ranges.merged(),
            lease_ms: *lease_ms,
        });
        wire::Settle {
            acked: self.acked.merged(),
            failed: failed.collect(),
            extended: extended.collect(),
            begun: self.begun.merged(),
            ..Default::default()
        }
    }
}

/// The last list if it has that key, and otherwise a new one, so that the last word stays last.
fn ranges_of<K: PartialEq>(lists: &mut Vec<(K, Ranges)>, key: K) -> &mut Ranges {
    if lists.last().is_none_or(|(last, _)| *last != key) {
        lists.push((key, Ranges::default()));
    }
    &mut lists.last_mut().expect("there was a list, or one was just added").1
}
