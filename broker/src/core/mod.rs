//! The broker's decisions, free of protocols, clocks and I/O.
//!
//! The core works in turns. It takes whatever [`Input`]s have gathered with [`Core::step`], and then
//! [`Core::end_turn`] returns the [`Effect`]s of them all. So the sends of many connections share
//! one write, and the acks of a turn earn one delivery. Equal inputs give equal effects.
//!
//! # Invariants
//!
//! - Nothing is answered as done, delivered or read before its record is committed.
//! - Every [`Ticket`] is answered exactly once.
//! - A message is leased to at most one consumer of a group at a time.

mod cache;
mod catalog;
mod cursors;
mod disk_guard;
mod io;
mod journal;
mod leases;
mod operation;
mod outbox;
mod queries;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::{Epoch, QueueId, QueueOffset, TopicId};
use apogeemq_store::fs::Space;
use apogeemq_store::{Draft, Expiry, Placement, Record};
use metrics::counter;

use self::cache::Cache;
use self::catalog::CatalogProgress;
use self::cursors::Cursors;
use self::disk_guard::DiskGuard;
pub(crate) use self::io::*;
use self::journal::Journal;
use self::leases::Leases;
pub(crate) use self::operation::*;
use self::outbox::Outbox;
use crate::state::stored::change::Kind;
use crate::state::{Replayed, State, stored};
use crate::{BrokerError, Config};

#[derive(Debug)]
pub(crate) struct Core {
    state: State,
    journal: Journal,
    /// The next offset of each queue that has uncommitted messages.
    uncommitted_ends: BTreeMap<QueueId, QueueOffset>,
    catalog: CatalogProgress,
    disk: DiskGuard,
    cache: Cache,
    leases: Leases,
    cursors: Cursors,
    outbox: Outbox,
    /// The topics whose consumers or cursors may be able to go on.
    stirred: BTreeSet<TopicId>,
}

/// What serving a topic's consumers and cursors works with.
struct Serving<'a> {
    now: Now,
    epoch: Epoch,
    state: &'a State,
    cache: &'a mut Cache,
    outbox: &'a mut Outbox,
}

impl Core {
    pub fn new(config: &Config, log: Replayed, space: Space, now: Now) -> Self {
        Self {
            journal: Journal::new(config, log.state.tip, log.undecided, now.instant),
            uncommitted_ends: BTreeMap::new(),
            catalog: CatalogProgress::default(),
            disk: DiskGuard::new(config.disk_reserve_bytes, space),
            cache: Cache::default(),
            leases: Leases::new(config.consume_timeout),
            cursors: Cursors::default(),
            outbox: Outbox::default(),
            stirred: BTreeSet::new(),
            state: log.state,
        }
    }

    /// The committed state.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn readiness(&self) -> Readiness {
        self.catalog.readiness()
    }

    pub fn step(&mut self, now: Now, input: Input) {
        match input {
            Input::Tick => self.tick(now),
            Input::Operation(ticket, operation, reservation) => {
                if let Some(outcome) = self.operate(now, ticket, operation, reservation).transpose()
                {
                    self.outbox.answer(ticket, outcome);
                }
            }
            Input::Sent(session, bytes) => self.stirred.extend(self.outbox.on_sent(session, bytes)),
            Input::SessionEnded { session, blameless } => {
                self.cursors.end_session(session, &mut self.outbox);
                self.leases.end_session(session, blameless, &mut self.stirred);
            }
            Input::Lead { epoch, identity } if epoch > self.journal.epoch => {
                self.journal.begin_epoch(epoch);
                self.log(now, Kind::BeginEpoch(identity), None, None);
                self.catalog.wait_for(self.journal.end());
            }
            Input::Lead { .. } => {}
            Input::Catalog { version, changes } => self.follow_catalog(now, version, changes),
            Input::Written(end) => self.journal.on_written(end),
            Input::WriteRefused => {
                self.journal.on_write_refused();
                self.disk.spend(usize::MAX);
            }
            Input::Synced(end) => self.journal.on_synced(end),
            Input::Loaded(load, records) => self.take_loaded(now, load, records),
            Input::Searched(ticket, outcome) => self.outbox.answer(ticket, outcome),
            Input::Space(space) => self.disk.on_measured(space, self.journal.unwritten_bytes()),
            Input::Expire(expiry) => self.expire(now, expiry),
        }
    }

    pub fn end_turn(&mut self, now: Now, effects: &mut Vec<Effect>) -> Result<(), BrokerError> {
        self.commit(now)?;
        // Attempt counts are not worth the last of the disk, which acks need.
        for failures in self.leases.take_failures() {
            if self.disk.has_room(0) {
                self.log(now, Kind::Settlement(failures), None, None);
            }
        }
        self.journal.start_io(now.instant, effects);

        let (epoch, state) = (self.journal.epoch, &self.state);
        let mut serving =
            Serving { now, epoch, state, cache: &mut self.cache, outbox: &mut self.outbox };
        // Those that waited for a load go first, or a busy topic would always take its place.
        while let Some(topic) = serving.cache.next_starved().or_else(|| self.stirred.pop_first()) {
            self.leases.serve(topic, &mut serving);
            self.cursors.serve(topic, &mut serving);
        }
        self.cache.end_turn(now.instant, effects);
        self.outbox.end_turn(effects);
        Ok(())
    }

    /// Returns `None` if the answer comes later.
    fn operate(
        &mut self,
        now: Now,
        ticket: Ticket,
        operation: Operation,
        reservation: Reservation,
    ) -> Result<Option<Outcome>, Refused> {
        if !self.readiness().serving {
            return Err(
                Cause::Unavailable.because("the broker is starting, and waits for its nameservers")
            );
        }
        let (state, epoch) = (&self.state, self.journal.epoch);
        let consumer_id = |number| ConsumerId(ticket.session, number);
        match operation {
            Operation::Append { queues, batch } => {
                self.append(now, ticket, &queues, batch, reservation)?
            }
            Operation::Read(read) => {
                self.stirred.insert(read.topic);
                self.cursors.open(now, state, ticket, read)?;
            }
            Operation::OpenConsumer { consumer, group, topic, credit } => {
                self.leases.open(state, consumer_id(consumer), group, topic, credit)?;
                self.stirred.insert(topic);
                return Ok(Some(Outcome::Done));
            }
            Operation::CloseConsumer { consumer } => {
                self.stirred.extend(self.leases.close(consumer_id(consumer), true));
                return Ok(Some(Outcome::Done));
            }
            Operation::Settle(settle) => {
                let (holder, topic) = (consumer_id(settle.consumer), settle.topic);
                let acks = self.leases.settle(state, epoch, holder, settle)?;
                self.stirred.insert(topic);
                self.log(now, Kind::Settlement(acks), Some(ticket), reservation);
            }
            Operation::Bounds { topic, group } => {
                return queries::bounds(state, epoch, topic, group).map(Some);
            }
            Operation::Lag { group, topic } => {
                return Ok(Some(queries::lag(state, &self.leases, group, topic)));
            }
            Operation::OffsetsAt { topic, time } => {
                self.search(ticket, topic, Question::OffsetsAt(time))?
            }
            Operation::Find { topic, needle, limit } => {
                self.search(
                    ticket,
                    topic,
                    Question::Find { needle, committed: state.tip.next, limit },
                )?;
            }
        }
        Ok(None)
    }

    fn append(
        &mut self,
        now: Now,
        ticket: Ticket,
        queues: &[QueueId],
        batch: Batch,
        reservation: Reservation,
    ) -> Result<(), Refused> {
        if queues.len() != batch.runs().len() {
            return Err(Cause::Invalid.because(format_args!(
                "{} runs for {} queues",
                batch.runs().len(),
                queues.len()
            )));
        }
        let ends = queues.iter().map(|&queue| Ok(queries::queue(&self.state, queue)?.end));
        let ends = ends.collect::<Result<Vec<_>, Refused>>()?;
        self.disk.admit(batch.bytes().len())?;

        let placements =
            queues.iter().zip(ends).zip(batch.runs()).map(|((&queue, committed_end), run)| {
                let next = self.uncommitted_ends.entry(queue).or_insert(committed_end);
                Placement {
                    queue,
                    offset: std::mem::replace(next, next.plus(run.count())),
                    count: run.count(),
                }
            });
        let draft =
            Draft { placements: placements.collect(), batch: Some(batch), ..Draft::default() };
        self.disk.spend(self.journal.append(now, draft, Some(ticket), reservation));
        Ok(())
    }

    fn log(&mut self, now: Now, change: Kind, waiter: Option<Ticket>, reservation: Reservation) {
        let draft = Draft { note: stored::note(change), ..Draft::default() };
        self.disk.spend(self.journal.append(now, draft, waiter, reservation));
    }

    fn search(
        &mut self,
        ticket: Ticket,
        topic: TopicId,
        question: Question,
    ) -> Result<(), Refused> {
        let bounds =
            queries::topic(&self.state, topic)?.queues.iter().map(|queue| (queue.start, queue.end));
        let search =
            Search { topic, epoch: self.journal.epoch, bounds: bounds.collect(), question };
        self.outbox.effect(Effect::Search(ticket, search));
        Ok(())
    }

    fn follow_catalog(&mut self, now: Now, version: u64, changes: Vec<stored::CatalogChange>) {
        if self.journal.leads() && self.catalog.is_news(version, self.state.catalog_version) {
            for change in changes {
                self.log(now, Kind::Catalog(change), None, None);
                self.catalog.wait_for(self.journal.end());
            }
            self.catalog.on_version(version);
        }
    }

    fn expire(&mut self, now: Now, expiry: Expiry) {
        if self.readiness().serving && expiry.before > self.state.expired_before {
            let starts = expiry.starts.into_iter().map(|(queue, offset)| stored::QueueStart {
                topic_id: queue.topic.0,
                queue: queue.number,
                offset: offset.0,
            });
            self.log(
                now,
                Kind::Expiry(stored::Expiry { before: expiry.before.0, starts: starts.collect() }),
                None,
                None,
            );
        }
    }

    /// Applies the records that have become committed, and answers those who waited for them.
    fn commit(&mut self, now: Now) -> Result<(), BrokerError> {
        while let Some(pending) = self.journal.pop_committed() {
            let record = &*pending.record;
            for change in self.state.apply(record).map_err(BrokerError::Inconsistent)? {
                if let Kind::Catalog(_) | Kind::Expiry(_) = change {
                    self.leases.follow(&self.state, &mut self.outbox, &mut self.stirred);
                    self.stirred.extend(self.cursors.topics());
                }
            }
            for placement in record.placements() {
                if self.uncommitted_ends.get(&placement.queue) == Some(&placement.end()) {
                    self.uncommitted_ends.remove(&placement.queue);
                }
                self.stirred.insert(placement.queue.topic);
                counter!("apogee_messages_stored_total").increment(placement.count.into());
            }
            self.cache.insert(record, now.instant);
            if let Some((ticket, _)) = pending.waiter {
                let outcome = if record.placements().is_empty() {
                    Outcome::Done
                } else {
                    stored(record, Status::Ok)
                };
                self.outbox.answer(ticket, Ok(outcome));
            }
        }
        self.catalog.on_committed(self.state.tip.next);
        Ok(())
    }

    fn take_loaded(&mut self, now: Now, load: Load, records: Result<Vec<Record>, Refused>) {
        let fault = match records {
            Ok(records) if records.is_empty() => Some(Cause::Damaged.because(format_args!(
                "the log does not hold offset {} of queue {}",
                load.from, load.queue.number
            ))),
            Ok(records) => {
                let committed =
                    records.iter().filter(|record| record.sequence() < self.state.tip.next);
                committed.for_each(|record| self.cache.insert(record, now.instant));
                None
            }
            Err(fault) => Some(fault),
        };
        // A read that retention overtook has failed through no fault of the disk.
        let fault = fault
            .filter(|_| self.state.queue(load.queue).is_some_and(|queue| load.from >= queue.start));
        if let Some(fault) = &fault {
            tracing::error!("cannot read stored messages: {}", fault.reason);
        }
        self.cache.end_load(load, fault, now.instant);
        self.stirred.insert(load.queue.topic);
    }

    fn tick(&mut self, now: Now) {
        let waited = self.journal.timeout;
        for (ticket, record, written) in self.journal.tick(now.instant) {
            let outcome = if written && !record.placements().is_empty() {
                Ok(stored(&record, Status::FlushDiskTimeout))
            } else {
                Err(Cause::OutcomeUnknown
                    .because(format_args!("the broker's disk has not finished within {waited:?}")))
            };
            self.outbox.answer(ticket, outcome);
        }
        self.leases.time_out(now.instant, &mut self.stirred);
        self.stirred.extend(self.cursors.overdue_topics(now.instant));
        self.stirred.extend(self.cache.forget_faults(now.instant));
    }
}

fn stored(record: &Record, status: Status) -> Outcome {
    let offsets = record.placements().iter().map(|placement| placement.offset).collect();
    Outcome::Stored { status, offsets, epoch: record.epoch(), sequence: record.sequence() }
}
