//! Firing pending messages when their time comes.
//!
//! The state says which are pending, at a bit each, and the store's indexes list them by due time.
//! A master keeps in memory only those of the next second or so, which it reads ahead. So neither
//! its memory nor its start depends on how many there are.

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_protocol::{QueueOffset, Timestamp};
use apogeemq_store::{DueKey, DueQuery, Found, Record};
use metrics::counter;
use tokio::time::Instant;

use super::transfer::Transfer;
use super::{Core, DueLoad, Effect, Now, Refused};
use crate::state::stored::change::Kind;
use crate::state::{is_pending, queue_of};

/// It reads on whenever it knows of less than this far ahead, and then by [`STRIDE`] more.
const LEAD: Duration = Duration::from_millis(1000);
const STRIDE: Duration = Duration::from_millis(200);
const MAX_NEAR_BYTES: usize = 24 << 20;
const MAX_LOAD_BYTES: usize = 2 << 20;
const MAX_LOAD_MESSAGES: usize = 4096;
/// About what a run costs in memory besides its own bytes.
const RUN_OVERHEAD_BYTES: usize = 320;
/// How long after a failed read it is tried again.
const FAULT_PAUSE: Duration = Duration::from_secs(10);
/// How often the floor is logged while timers fire, and while they only wait.
const FLOOR_INTERVALS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(600));

/// The first time that is certainly `wait` from now. The clock leaves out parts of a millisecond.
pub(super) fn due_after(now: Timestamp, wait: Duration) -> Timestamp {
    now.plus(wait + Duration::from_millis(1))
}

#[derive(Debug)]
pub(super) struct Timers {
    /// Owned copies. Some may have been released since.
    near: BTreeMap<DueKey, Found>,
    near_bytes: usize,
    /// Every pending message before this is in `near`, or unreadable.
    known_to: DueKey,
    /// While a load is under way: how far it can take `known_to`.
    loading: Option<DueKey>,
    paused_until: Instant,
    /// The first message that could not be read, and when to go back for it.
    unreadable: Option<(DueKey, Instant)>,
    floor_logged_at: Instant,
    has_fired: bool,
}

impl Timers {
    pub fn new(floor: Timestamp, now: Instant) -> Self {
        Self {
            near: BTreeMap::new(),
            near_bytes: 0,
            known_to: first_at(floor),
            loading: None,
            paused_until: now,
            unreadable: None,
            floor_logged_at: now,
            has_fired: false,
        }
    }

    /// Takes the runs of a committed record that no later load would find.
    pub fn on_committed(&mut self, record: &Record) {
        let reach = self.loading.unwrap_or_default().max(self.known_to);
        if record.placements().iter().any(|run| run.due.is_some_and(|due| due <= reach.time)) {
            let near =
                Found::all_in(record).filter(|found| key_of(found).is_some_and(|key| key < reach));
            near.for_each(|found| self.insert(found.detached()));
        }
    }

    pub fn on_loaded(&mut self, now: Instant, load: Result<DueLoad, Refused>) {
        if self.loading.is_none() {
            return;
        }
        let fault = match load {
            Ok(DueLoad { runs, next, unreadable }) => {
                runs.into_iter().for_each(|found| self.insert(found));
                self.known_to = next.min(self.loading.unwrap_or(next));
                unreadable.map(|(key, fault)| {
                    self.unreadable.get_or_insert((key, now + FAULT_PAUSE));
                    fault
                })
            }
            Err(fault) => {
                self.paused_until = now + FAULT_PAUSE / 10;
                Some(fault)
            }
        };
        self.loading = None;
        fault.inspect(|fault| tracing::error!("cannot read pending messages: {}", fault.reason));
    }

    /// When the next message is due, as far as is known.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.near.keys().next().filter(|&&key| key < self.known_to).map(|key| key.time)
    }

    pub fn has_fired_all(&self, until: Timestamp) -> bool {
        self.known_to.time > until && self.next_due().is_none_or(|due| due > until)
    }

    fn insert(&mut self, found: Found) {
        let Some(key) = key_of(&found) else { return };
        self.near_bytes += cost(&found);
        self.near_bytes -= self.near.insert(key, found).as_ref().map_or(0, cost);
        while self.near_bytes > MAX_NEAR_BYTES
            && self.near.len() > 1
            && let Some((key, found)) = self.near.pop_last()
        {
            self.near_bytes -= cost(&found);
            (self.known_to, self.loading) =
                (self.known_to.min(key), self.loading.map(|reach| reach.min(key)));
        }
    }

    fn pop_due(&mut self, now: Timestamp) -> Option<Found> {
        self.next_due().filter(|&due| due <= now)?;
        self.near
            .pop_first()
            .map(|(_, found)| found)
            .inspect(|found| self.near_bytes -= cost(found))
    }

    /// The time up to which to read on, if it is time to.
    fn wants_load(&mut self, now: Now) -> Option<Timestamp> {
        if self.loading.is_some() || now.instant < self.paused_until {
            return None;
        }
        if let Some((key, _)) = self.unreadable.take_if(|(_, at)| *at <= now.instant) {
            self.known_to = self.known_to.min(key);
        }
        let has_room =
            self.near_bytes + 2 * MAX_LOAD_BYTES < MAX_NEAR_BYTES || self.next_due().is_none();
        (has_room && self.known_to.time <= now.wall.plus(LEAD))
            .then(|| now.wall.plus(LEAD + STRIDE))
    }
}

impl Core {
    pub(super) fn run_timers(&mut self, now: Now) {
        if self.serving_master().is_none_or(|master| master.is_handing_over()) {
            return;
        }
        let mut timers =
            self.timers.take().unwrap_or_else(|| Timers::new(self.state.timer_floor, now.instant));
        while self.may_transfer()
            && self.disk.has_room_to_move()
            && timers.next_due().is_some_and(|due| due <= now.wall)
        {
            let mut transfer = Transfer::default();
            while !transfer.is_full()
                && let Some(found) = timers.pop_due(now.wall)
            {
                self.fire(&found, &mut transfer);
            }
            self.log_transfer(now, transfer);
            timers.has_fired = true;
        }
        if let Some(until) = timers.wants_load(now) {
            let reach = first_at(until.plus(Duration::from_millis(1)));
            if self.state.has_pending() {
                let (from, pins) = (timers.known_to, self.state.pending());
                let query = DueQuery {
                    from,
                    until,
                    topic: None,
                    pins,
                    max_messages: MAX_LOAD_MESSAGES,
                    max_bytes: MAX_LOAD_BYTES,
                };
                self.outbox.effect(Effect::LoadDue(self.view.epoch, query));
                timers.loading = Some(reach);
            } else {
                timers.known_to = reach;
            }
        }
        let interval = if timers.has_fired { FLOOR_INTERVALS.0 } else { FLOOR_INTERVALS.1 };
        if now.instant >= timers.floor_logged_at + interval {
            if timers.has_fired || self.state.has_pending() {
                self.log(now, Kind::TimerFloor(self.floor(&timers).0), None);
            }
            (timers.floor_logged_at, timers.has_fired) = (now.instant, false);
        }
        self.timers = Some(timers);
    }

    /// Moves what has not been cancelled of a pending run to its queue.
    fn fire(&mut self, found: &Found, transfer: &mut Transfer) {
        let offsets = found.offset.0..found.end().0;
        for part in self.leaving.live(&self.state, found.queue, &offsets).collect::<Vec<_>>() {
            let (skip, count) =
                ((part.start - offsets.start) as u32, (part.end - part.start) as u32);
            let run = found.run.slice(skip, count, usize::MAX).expect("the part is within the run");
            transfer.copies(queue_of(found.queue), None, run.size()).append(&run);
            self.leaving.release(transfer, found.queue, part);
            counter!("apogee_timers_fired_total").increment(count.into());
        }
    }

    /// The earliest due time that any pending message of the whole log can have.
    fn floor(&self, timers: &Timers) -> Timestamp {
        let uncommitted = self
            .journal
            .pending_from(self.journal.committed())
            .flat_map(|record| record.placements());
        let known = timers
            .near
            .keys()
            .next()
            .copied()
            .into_iter()
            .chain(timers.unreadable.map(|(key, _)| key));
        known
            .map(|key| key.time)
            .chain(uncommitted.filter_map(|run| run.due))
            .fold(timers.known_to.time, Ord::min)
    }
}

fn first_at(time: Timestamp) -> DueKey {
    DueKey { time, queue: Default::default(), offset: QueueOffset(0) }
}

fn key_of(found: &Found) -> Option<DueKey> {
    Some(DueKey {
        time: found.due.filter(|_| is_pending(found.queue))?,
        queue: found.queue,
        offset: found.offset,
    })
}

fn cost(found: &Found) -> usize {
    found.run.size() + RUN_OVERHEAD_BYTES
}
