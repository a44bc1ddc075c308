//! The committed messages that are in memory: the newest, and those just read from the disk.
//!
//! Consumers and cursors are served from here alone. A miss starts a read off the runtime's
//! threads, and the topic is looked at again when it is done. The newest records are the very
//! buffers that came from the socket and went to the disk.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use apogeemq_protocol::{QueueId, QueueOffset, TopicId};
use apogeemq_store::{Found, Record};
use tokio::time::Instant;

use super::{Amount, Effect, Load, Refused};
use crate::state::is_pending;

const CAPACITY_BYTES: usize = 24 << 20;
/// About what a run costs in memory besides its own bytes.
const RUN_OVERHEAD_BYTES: usize = 384;
/// Lets an idle broker give its memory back.
const LIFETIME: Duration = Duration::from_secs(5);
/// Longer runs are held in pieces, because finding a message in a run takes a walk through it.
const MAX_RUN_MESSAGES: u32 = 1024;
const MAX_LOADS: usize = 4;
const MAX_LOAD: Amount = Amount { messages: 4096, bytes: 1 << 20 };
/// How long a read that failed is taken to fail again.
const FAULT_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Cache {
    runs: BTreeMap<(QueueId, QueueOffset), Found>,
    /// Oldest first.
    records: VecDeque<Held>,
    bytes: usize,
    loading: BTreeSet<Load>,
    /// The topics that wanted a load while too many were under way, in the order of asking.
    starved: VecDeque<TopicId>,
    wanted: Vec<(Load, Amount)>,
    faults: BTreeMap<Load, (Refused, Instant)>,
}

#[derive(Debug)]
struct Held {
    keys: Vec<(QueueId, QueueOffset)>,
    bytes: usize,
    since: Instant,
}

pub(super) enum Lookup<'a> {
    /// The run that holds the offset.
    Hit(&'a Found),
    /// It is being read, or will be.
    Coming,
    Unreadable(&'a Refused),
}

impl Cache {
    pub fn is_loading(&self) -> bool {
        !self.loading.is_empty()
    }

    pub fn insert(&mut self, record: &Record, now: Instant) {
        // Pending messages are read by their due time, and not through here.
        let Some(first) = record.placements().iter().find(|run| !is_pending(run.queue)) else {
            return;
        };
        if self.runs.contains_key(&(first.queue, first.offset)) {
            return;
        }
        let mut keys = Vec::with_capacity(record.placements().len());
        for whole in Found::all_in(record).filter(|found| !is_pending(found.queue)) {
            let mut rest = Some(whole);
            while let Some(found) = rest {
                let piece =
                    found.slice(0, MAX_RUN_MESSAGES, usize::MAX).expect("a run is never empty");
                rest = (piece.end() < found.end()).then(|| found.after(&piece));
                keys.push((piece.queue, piece.offset));
                self.runs.insert((piece.queue, piece.offset), piece);
            }
        }
        let bytes = record.size() + RUN_OVERHEAD_BYTES * keys.len();
        self.bytes += bytes;
        self.records.push_back(Held { keys, bytes, since: now });
    }

    /// Finds a committed message of a topic with `queues` queues, or arranges to.
    pub fn get(&mut self, queue: QueueId, from: QueueOffset, queues: usize) -> Lookup<'_> {
        let before = self.runs.range(..=(queue, from)).next_back().map(|(_, found)| found);
        if let Some(found) = before.filter(|found| found.queue == queue && from < found.end()) {
            return Lookup::Hit(found);
        }
        let load = Load { queue, from };
        if let Some((fault, _)) = self.faults.get(&load) {
            return Lookup::Unreadable(fault);
        }
        if self.loading.len() < MAX_LOADS {
            if self.loading.insert(load) {
                // Small enough that one load of every queue fits beside other topics' messages.
                let bytes = (CAPACITY_BYTES / 4 / queues.max(1)).min(MAX_LOAD.bytes);
                self.wanted.push((load, Amount { bytes, ..MAX_LOAD }));
            }
        } else if !self.loading.contains(&load) && !self.starved.contains(&queue.topic) {
            self.starved.push_back(queue.topic);
        }
        Lookup::Coming
    }

    /// Ends a load. Its records, if it found any, are inserted separately.
    pub fn end_load(&mut self, load: Load, fault: Option<Refused>, now: Instant) {
        self.loading.remove(&load);
        self.faults.extend(fault.map(|fault| (load, (fault, now + FAULT_LIFETIME))));
    }

    /// The topic that has waited longest for a load, if one may start now.
    pub fn next_starved(&mut self) -> Option<TopicId> {
        if self.loading.len() < MAX_LOADS { self.starved.pop_front() } else { None }
    }

    /// Forgets old faults, and returns their topics so that they are tried again.
    pub fn forget_faults(&mut self, now: Instant) -> Vec<TopicId> {
        let old = self.faults.iter().filter(|(_, (_, until))| *until <= now);
        let topics = old.map(|(load, _)| load.queue.topic).collect();
        self.faults.retain(|_, (_, until)| *until > now);
        topics
    }

    /// Starts the wanted loads and evicts. It comes last in a turn, so that whoever waited for a
    /// record has had it, however full the cache is.
    pub fn end_turn(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        effects.extend(self.wanted.drain(..).map(|(load, amount)| Effect::Load(load, amount)));
        while let Some(oldest) = self.records.front()
            && (self.bytes > CAPACITY_BYTES || oldest.since + LIFETIME <= now)
        {
            oldest.keys.iter().for_each(|key| _ = self.runs.remove(key));
            self.bytes -= oldest.bytes;
            self.records.pop_front();
        }
    }
}
