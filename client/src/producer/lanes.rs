//! The choice among broker sets: where a message goes first, and where after a failure.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::{Load, OpenBatch, RunKey};
use super::consignment::{Consignment, Unfinished};
use super::flight::{Concluded, Flight, Next};
use super::health::Trouble;
use super::lane::{Attempt, FULL_BATCH, Lane};
use super::parcel::{self, Parcel};
use super::pending::Results;
use super::receipt::SendStatus;
use super::terms::{Terms, Timing};
use crate::Error;
use crate::cluster::Route;
use crate::context::Context;

/// The most that a frame takes besides its messages, and a transaction's acks.
pub(crate) const FRAME_OVERHEAD_BYTES: usize = 64;

pub(super) struct Placed {
    pub results: Results,
    pub lane: usize,
    /// Whether the messages opened a batch behind another that is still waiting.
    pub closed_a_batch: bool,
}

/// A lane for each set of a route.
pub(super) struct Lanes {
    pub route: Arc<Route>,
    pub lanes: Vec<Lane>,
    full_batch: Load,
    /// How far apart the deadlines of one batch's messages may be.
    slack: Duration,
    /// The lane that takes messages which may go anywhere, until its batch leaves or is full.
    current: usize,
}

impl Lanes {
    /// The lanes of `route`. Those of `previous` that still lead to the same queues are carried
    /// over, and the others are returned.
    pub fn new(route: Arc<Route>, previous: Option<Self>, context: &Context) -> (Self, Vec<Lane>) {
        let same_topic = previous.as_ref().is_some_and(|old| old.route.topic_id == route.topic_id);
        let current =
            previous.as_ref().map_or_else(|| context.random() as usize, |old| old.current);
        let mut old = previous.map_or(Vec::new(), |old| old.lanes);
        let lanes = route.shares.iter().cloned().map(|share| {
            match old.iter().position(|lane| same_topic && lane.share.set == share.set) {
                Some(index) => old.remove(index).with_share(share),
                None => Lane::new(share, context),
            }
        });
        let frame_room = route.max_frame_bytes.saturating_sub(FRAME_OVERHEAD_BYTES);
        let lanes = Self {
            lanes: lanes.collect(),
            full_batch: Load { bytes: FULL_BATCH.bytes.min(frame_room), ..FULL_BATCH },
            slack: (context.timeout / 20).min(Duration::from_millis(100)),
            current: current % route.shares.len(),
            route,
        };
        (lanes, old)
    }

    /// Refuses what a broker of this route would.
    pub fn check(&self, parcels: &[Parcel], load: Load, context: &Context) -> Result<(), Error> {
        parcels.iter().try_for_each(|parcel| parcel.check(Some(&self.route.limits)))?;
        parcels
            .iter()
            .filter_map(Parcel::delay)
            .try_for_each(|delay| delay.check(self.route.delay_levels, context))?;
        let (size, limit) = (load.bytes + FRAME_OVERHEAD_BYTES, self.route.max_frame_bytes);
        // A broker's settings leave room for any one message that is within its limits.
        if parcels.len() > 1 && size > limit {
            return Err(Error::BatchTooLarge { size, limit });
        }
        parcel::check_runs(parcels)
    }

    /// Copies checked messages into a batch.
    pub fn place(
        &mut self,
        consignment: &Consignment<'_>,
        unfinished: &mut Unfinished,
        context: &Context,
    ) -> Result<Placed, Error> {
        let &Consignment { parcels, selector, terms, load, deadline, .. } = consignment;
        let required = parcel::required_queue(parcels, selector, &self.route.keys)?;
        let timing = parcel::timing(parcels, context);
        let terms =
            Terms { timing, is_persistent: parcels.iter().any(Parcel::is_persistent), ..terms };
        let terms = terms.narrowed(required.is_none() && self.lanes.len() > 1);
        let (index, queue) = required.map(|index| self.route.locate(index)).unzip();
        let index = index.unwrap_or(self.current);
        let key = RunKey { queue, delay: parcels[0].delay() };
        let open_batch = |lanes: &Self, lane: usize| {
            let lane = &lanes.lanes[lane];
            lane.newest_on(terms, required.is_some()).filter(|&index| {
                let batch = &lane.batches[index];
                (batch.load + load).within(lanes.full_batch)
                    && deadline.saturating_duration_since(batch.deadline) <= lanes.slack
                    && (timing == Timing::Now || batch.stays_small_with(key, load))
            })
        };
        let (index, open) = match open_batch(self, index) {
            open if required.is_some() => (index, open),
            Some(open) if self.lanes[index].batches[open].has_free_run() => (index, Some(open)),
            _ => {
                self.rotate();
                (self.current, open_batch(self, self.current))
            }
        };
        let lane = &mut self.lanes[index];
        let closed_a_batch = open.is_none() && !lane.batches.is_empty();
        let open = open.unwrap_or_else(|| {
            lane.batches.push_back(OpenBatch::new(terms, context.wall_time(), deadline));
            lane.batches.len() - 1
        });
        let batch = &mut lane.batches[open];
        // A thousand small runs may follow one large one, and must not each get as much room.
        let has_spare = batch.runs.len() * lane.run_bytes < 2 * FULL_BATCH.bytes;
        let room = if has_spare && timing == Timing::Now { lane.run_bytes } else { 0 };
        let results =
            consignment.copy_into(batch, queue, &|| context.buffers.open_run(room), unfinished);
        Ok(Placed { results, lane: index, closed_a_batch })
    }

    /// Sends a flight on its way after an attempt on the lane `from`, or concludes it. Returns
    /// whether anything has happened besides a prompt success.
    pub fn land(
        &mut self,
        from: usize,
        attempt: Attempt,
        end: &Result<SendStatus, Error>,
        next: Next,
        concluded: &mut Concluded,
    ) -> bool {
        let now = Instant::now();
        let is_setback = self.lanes[from].note(attempt.stamp, end, now);
        if next == Next::Away {
            self.lanes[from].ledger.settle(attempt.stamp.first);
            self.turn_away(from, attempt.flight, concluded);
            return true;
        }
        let refuge = match next {
            Next::Nowhere | Next::Here => None,
            _ if end.is_ok() => self.refuge(from, &attempt.flight, Trouble::is_sound),
            _ => self.refuge(from, &attempt.flight, Trouble::is_usable),
        };
        if refuge.is_none() && matches!(next, Next::Here | Next::Anywhere) {
            self.lanes[from].repeat(attempt, next, now);
            return true;
        }
        self.lanes[from].ledger.settle(attempt.stamp.first);
        match refuge {
            Some(lane) => self.lanes[lane].adopt(attempt.flight),
            None => concluded.extend(attempt.flight.conclude()),
        }
        is_setback || refuge.is_some()
    }

    /// Moves the messages that may go anywhere away from sets that are worse off than others.
    pub fn evacuate(&mut self) {
        let troubles: Vec<_> = self.lanes.iter().map(Lane::trouble).collect();
        let mut stranded = Vec::new();
        for (from, &trouble) in troubles.iter().enumerate() {
            let is_better = |&other: &usize| troubles[other] < trouble;
            let mut better: Vec<_> = self.following(from).filter(is_better).collect();
            if better.is_empty() {
                continue;
            }
            let batches = &mut self.lanes[from].batches;
            stranded.extend(batches.iter_mut().filter_map(OpenBatch::split_off_free_runs));
            batches.retain(|batch| !batch.runs.is_empty());

            better.sort_by_key(|&to| troubles[to]);
            for to in better.into_iter().filter(|&to| troubles[to].is_sound()) {
                let set = self.lanes[to].share.set.clone();
                let flights = self.lanes[from].ledger.withdraw(|flight| flight.may_move_to(&set));
                flights.into_iter().for_each(|flight| self.lanes[to].adopt(flight));
            }
        }
        for batch in stranded {
            self.rotate();
            self.lanes[self.current].batches.push_back(batch);
        }
    }

    /// Finds another set for what may leave of a flight that a draining set has refused, and
    /// concludes the rest. Even a set that is down offers more hope than a draining one.
    fn turn_away(&mut self, from: usize, mut flight: Flight, concluded: &mut Concluded) {
        let others = self.following(from).filter(|&lane| lane != from);
        let open = others.filter(|&lane| flight.may_flee_to(&self.lanes[lane].share.set));
        let best = open.min_by_key(|&lane| self.lanes[lane].trouble());
        if let Some(lane) = best.filter(|&lane| !self.lanes[lane].trouble().is_draining) {
            let pinned = flight.split_off_pinned_runs();
            self.lanes[lane].adopt(flight);
            flight = pinned;
        }
        concluded.extend(flight.conclude());
    }

    /// The next of the best other lanes that will do for `flight`.
    fn refuge(&self, from: usize, flight: &Flight, will_do: fn(Trouble) -> bool) -> Option<usize> {
        let others = self.following(from).filter(|&lane| lane != from);
        let open = others.filter(|&lane| flight.may_move_to(&self.lanes[lane].share.set));
        let troubles = open.map(|lane| (lane, self.lanes[lane].trouble()));
        let best = troubles.filter(|&(_, trouble)| will_do(trouble)).min_by_key(|&(_, t)| t);
        best.map(|(lane, _)| lane)
    }

    /// Turns to the next of the lanes that are best off.
    fn rotate(&mut self) {
        let best = self.following(self.current).min_by_key(|&lane| self.lanes[lane].trouble());
        self.current = best.unwrap_or(0);
    }

    /// Every lane, from the one after `lane` round to itself.
    fn following(&self, lane: usize) -> impl Iterator<Item = usize> + use<> {
        let count = self.lanes.len();
        (1..=count).map(move |step| (lane + step) % count)
    }
}
