//! The batches that wait for each broker set, and the choice among sets.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::batch::RunBuilder;
use tokio::time::Instant;

use super::batch::{Load, OpenBatch, OpenRun, Promise};
use super::parcel::{self, Parcel, Selector};
use super::receipt::PendingSend;
use crate::Error;
use crate::cluster::{Route, Share};
use crate::context::Context;
use crate::outcome::Outcome;

const FULL_BATCH: Load = Load { messages: 1024, bytes: 256 << 10 };
/// The most that a frame takes besides its messages.
const FRAME_OVERHEAD_BYTES: usize = 64;
/// With this many batches unanswered, the last one stays open and grows. Writing it sooner would
/// not get it stored sooner.
const UNANSWERED_BEFORE_HOLDING: usize = 2;
/// Bounds how much becomes "unknown" when a connection breaks, and how long acks queue behind sends.
const MAX_UNANSWERED: usize = 16;

/// The batches of one topic that wait for one set, oldest first. Only the last takes more messages.
pub(super) struct Lane {
    pub share: Share,
    pub batches: VecDeque<OpenBatch>,
    pub unanswered: usize,
    /// Whether the link holds a ticket that it has not used yet.
    pub has_ticket: bool,
    next_queue: u32,
    /// How large recent runs were, so that a new one need not grow and copy its bodies again.
    run_bytes: usize,
}

impl Lane {
    /// Whether the oldest batch should be written now.
    pub fn is_ready(&self) -> bool {
        let Some(oldest) = self.batches.front() else { return false };
        let is_closed = self.batches.len() > 1 || !oldest.load.within(FULL_BATCH);
        self.unanswered < if is_closed { MAX_UNANSWERED } else { UNANSWERED_BEFORE_HOLDING }
    }

    /// Takes the oldest batch, with a queue chosen for each run, if it should be written now.
    pub fn take(&mut self) -> Option<OpenBatch> {
        let mut batch = self.is_ready().then(|| self.batches.pop_front())??;
        self.unanswered += 1;
        let run_bytes = (batch.load.bytes / batch.runs.len()).next_power_of_two();
        self.run_bytes = run_bytes.max(self.run_bytes / 2).min(FULL_BATCH.bytes);
        if batch.has_free_run() {
            self.next_queue = (self.next_queue + 1) % self.share.queues;
            batch.runs[0].queue = Some(self.next_queue);
        }
        Some(batch)
    }

    pub fn take_expired(&mut self, now: Instant) -> Vec<Promise> {
        let expired: VecDeque<_>;
        (expired, self.batches) = self.batches.drain(..).partition(|batch| batch.deadline <= now);
        expired.into_iter().flat_map(OpenBatch::into_promises).collect()
    }

    /// Lower is better. A connection that works counts for more than the nameserver's opinion.
    fn trouble(&self) -> (bool, bool) {
        (self.share.link.is_down(), !self.share.has_master)
    }
}

/// The runs that have no result yet.
#[derive(Default)]
pub(super) struct Unfinished {
    pub load: Load,
    pub serials: BTreeSet<u64>,
    pub next_serial: u64,
}

/// Messages that are stored together or not at all.
pub(super) struct Consignment<'a> {
    pub parcels: &'a [Parcel],
    pub selector: Option<&'a Selector>,
    pub load: Load,
    pub first_id: u128,
    pub deadline: Instant,
}

pub(super) struct Placed {
    pub pending: PendingSend,
    pub lane: usize,
    /// Whether the messages opened a batch behind another that is still waiting.
    pub closed_a_batch: bool,
}

/// A lane for each set of a route.
pub(super) struct Lanes {
    pub route: Arc<Route>,
    pub lanes: Vec<Lane>,
    queues: usize,
    full_batch: Load,
    /// How far apart the deadlines of one batch's messages may be.
    slack: Duration,
    /// The lane that takes messages which may go anywhere, until its batch leaves or is full.
    current: usize,
}

impl Lanes {
    /// The lanes of `route`. Those of `previous` that still lead to the same queues are carried
    /// over, and the promises of the others are returned.
    pub fn new(
        route: Arc<Route>,
        previous: Option<Self>,
        context: &Context,
    ) -> (Self, Vec<Promise>) {
        let same_topic = previous.as_ref().is_some_and(|old| old.route.topic_id == route.topic_id);
        let current =
            previous.as_ref().map_or_else(|| context.random() as usize, |old| old.current);
        let mut old = previous.map_or(Vec::new(), |old| old.lanes);
        let lanes = route.shares.iter().cloned().map(|share| {
            match old.iter().position(|lane| same_topic && lane.share.set == share.set) {
                Some(index) => Lane { share, ..old.remove(index) },
                None => Lane {
                    next_queue: context.random() as u32 % share.queues,
                    share,
                    batches: VecDeque::new(),
                    unanswered: 0,
                    has_ticket: false,
                    run_bytes: 0,
                },
            }
        });
        let frame_room = route.max_frame_bytes.saturating_sub(FRAME_OVERHEAD_BYTES);
        let lanes = Self {
            lanes: lanes.collect(),
            queues: route.shares.iter().map(|share| share.queues as usize).sum(),
            full_batch: Load { bytes: FULL_BATCH.bytes.min(frame_room), ..FULL_BATCH },
            slack: (context.timeout / 20).min(Duration::from_millis(100)),
            current: current % route.shares.len(),
            route,
        };
        (lanes, promises_of(old))
    }

    pub fn into_promises(self) -> Vec<Promise> {
        promises_of(self.lanes)
    }

    /// Refuses what a broker of this route would.
    pub fn check(&self, parcels: &[Parcel], load: Load) -> Result<(), Error> {
        parcels.iter().try_for_each(|parcel| parcel.check(Some(&self.route.limits)))?;
        let (size, limit) = (load.bytes + FRAME_OVERHEAD_BYTES, self.route.max_frame_bytes);
        // A broker's settings leave room for any one message that is within its limits.
        if parcels.len() > 1 && size > limit {
            return Err(Error::BatchTooLarge { size, limit });
        }
        Ok(())
    }

    /// Copies checked messages into a batch.
    pub fn place(
        &mut self,
        consignment: &Consignment<'_>,
        unfinished: &mut Unfinished,
        context: &Context,
    ) -> Result<Placed, Error> {
        let &Consignment { parcels, selector, load, first_id, deadline } = consignment;
        let (index, queue) = match parcel::required_queue(parcels, selector, self.queues)? {
            Some(required) => self.locate(required),
            None => {
                if !self.open_batch(self.current, consignment).is_some_and(OpenBatch::has_free_run)
                {
                    self.rotate();
                }
                (self.current, None)
            }
        };
        let needs_batch = self.open_batch(index, consignment).is_none();
        let lane = &mut self.lanes[index];
        if needs_batch {
            lane.batches.push_back(OpenBatch::new(context.wall_time(), deadline));
        }
        let closed_a_batch = needs_batch && lane.batches.len() > 1;
        let batch = lane.batches.back_mut().expect("there was a batch, or one was just opened");
        batch.load += load;
        // A thousand small runs may follow one large one, and must not each get as much room.
        let has_spare = batch.runs.len() * lane.run_bytes < 2 * FULL_BATCH.bytes;
        let room = if has_spare { lane.run_bytes } else { 0 };
        let born_at = batch.born_at;
        let run = batch.run(queue, || {
            let serial = unfinished.next_serial;
            unfinished.next_serial += 1;
            unfinished.serials.insert(serial);
            let promise = Promise { serial, load: Load::default(), outcome: Outcome::new() };
            OpenRun { queue, builder: RunBuilder::with_capacity(room), promise }
        });
        let pending = PendingSend::new(first_id, run.promise.outcome.watch(), run.builder.count());
        for (parcel, id) in parcels.iter().zip(first_id..) {
            parcel.push_onto(&mut run.builder, id, born_at);
        }
        run.promise.load += load;
        unfinished.load += load;
        Ok(Placed { pending, lane: index, closed_a_batch })
    }

    /// Moves the messages that may go anywhere away from sets that are worse off than others.
    pub fn evacuate(&mut self) {
        let troubles: Vec<_> = self.lanes.iter().map(Lane::trouble).collect();
        let mut stranded = Vec::new();
        for (lane, trouble) in self.lanes.iter_mut().zip(&troubles) {
            if troubles.iter().any(|other| other < trouble) {
                stranded.extend(lane.batches.iter_mut().filter_map(OpenBatch::split_off_free_run));
                lane.batches.retain(|batch| !batch.runs.is_empty());
            }
        }
        for batch in stranded {
            self.rotate();
            let lane = &mut self.lanes[self.current];
            lane.batches.push_back(batch);
            // The link needs a ticket that carries this batch's deadline, which may be earlier.
            lane.has_ticket = false;
        }
    }

    /// The lane and the queue number of an index among all the topic's queues.
    fn locate(&self, mut index: usize) -> (usize, Option<u32>) {
        let mut lane = 0;
        while let Some(rest) = index.checked_sub(self.lanes[lane].share.queues as usize) {
            (lane, index) = (lane + 1, rest);
        }
        (lane, Some(index as u32))
    }

    /// The lane's last batch, if `consignment` may join it.
    fn open_batch(&self, lane: usize, consignment: &Consignment<'_>) -> Option<&OpenBatch> {
        self.lanes[lane].batches.back().filter(|batch| {
            (batch.load + consignment.load).within(self.full_batch)
                && consignment.deadline.saturating_duration_since(batch.deadline) <= self.slack
        })
    }

    /// Turns to the next of the lanes that are best off.
    fn rotate(&mut self) {
        let count = self.lanes.len();
        let following = (1..=count).map(|step| (self.current + step) % count);
        self.current = following.min_by_key(|&lane| self.lanes[lane].trouble()).unwrap_or(0);
    }
}

fn promises_of(lanes: Vec<Lane>) -> Vec<Promise> {
    lanes.into_iter().flat_map(|lane| lane.batches).flat_map(OpenBatch::into_promises).collect()
}
