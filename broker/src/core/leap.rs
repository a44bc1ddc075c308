//! What the core needs when a test moves its clocks.

use std::time::Duration;

use super::{Core, Now};

impl Core {
    /// Both clocks are about to jump. The disk and the nameservers have not been that slow.
    pub fn excuse_leap(&mut self, by: Duration) {
        self.waiters.postpone(by);
        self.quorum_at = self.quorum_at.map(|at| at + by);
    }

    /// Does now what it would do within a moment.
    pub fn hurry(&mut self, now: Now) {
        self.checks.hurry_sweep();
        self.leases.hurry_sweeps(now.instant);
        self.tick(now);
    }

    /// Whether all that is due has been logged, as far as the committed state shows.
    pub fn is_caught_up(&self, now: Now) -> bool {
        self.timers.as_ref().is_some_and(|timers| timers.has_fired_all(now.wall))
            && self.checks.is_caught_up(now.wall)
            && !self.leases.is_sweeping()
            && self.moves.is_empty()
            && !self.cache.is_loading()
    }
}
