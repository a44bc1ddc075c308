//! How a set has treated recent sends, and so for how long others are preferred to it.

use std::time::Duration;

use tokio::time::Instant;

/// A set that leaves a batch unanswered for this long is slow.
pub(super) const SLOW: Duration = Duration::from_secs(1);
/// Doubles each time that a set is tried again in vain.
const FIRST_PENALTY: Duration = Duration::from_secs(2);
const MAX_DOUBLINGS: u32 = 3;
/// A change of master is no fault, and is soon over.
const BETWEEN_MASTERS: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    Slow,
    Failing,
    /// It has said so, which the route may not show yet.
    Draining,
}

#[derive(Default)]
pub(super) struct Health {
    /// With the time at which it ends.
    mark: Option<(Mark, Instant)>,
    /// How many marks have ended since the set last did well.
    lapsed: u32,
}

/// What speaks against a set, the gravest first. Less is better. A connection that works counts for
/// more than the nameserver's opinion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Trouble {
    pub is_draining: bool,
    pub is_down: bool,
    pub lacks_master: bool,
    pub is_failing: bool,
    pub is_short_of_copies: bool,
    pub is_slow: bool,
}

impl Trouble {
    /// Whether a batch sent there now has a chance.
    pub fn is_usable(self) -> bool {
        !self.is_draining && !self.is_down && !self.lacks_master
    }

    /// Whether it has a chance of `SEND_OK`.
    pub fn is_sound(self) -> bool {
        self.is_usable() && !self.is_short_of_copies
    }
}

impl Health {
    pub fn is(&self, mark: Mark) -> bool {
        self.mark.is_some_and(|(present, _)| present == mark)
    }

    pub fn marked_until(&self) -> Option<Instant> {
        self.mark.map(|(_, until)| until)
    }

    pub fn strike(&mut self, mark: Mark, now: Instant) {
        self.mark_until(mark, now + FIRST_PENALTY * (1 << self.lapsed.min(MAX_DOUBLINGS)));
    }

    pub fn note_change_of_master(&mut self, now: Instant) {
        self.mark_until(Mark::Failing, now + BETWEEN_MASTERS);
    }

    pub fn forgive_if_due(&mut self, now: Instant) {
        if self.mark.take_if(|(_, until)| *until <= now).is_some() {
            self.lapsed = self.lapsed.saturating_add(1);
        }
    }

    fn mark_until(&mut self, mark: Mark, until: Instant) {
        let (old_mark, old_until) = self.mark.unwrap_or((mark, until));
        self.mark = Some((mark.max(old_mark), until.max(old_until)));
    }
}
