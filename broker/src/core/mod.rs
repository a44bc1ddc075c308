//! The broker's decisions, free of protocols, clocks and I/O.
//!
//! The core works in turns. It takes whatever [`Input`]s have gathered with [`Core::step`], and then
//! [`Core::end_turn`] returns the [`Effect`]s of them all. So the sends of many connections share
//! one write, and the acks of a turn earn one delivery. Equal inputs give equal effects.
//!
//! # Invariants
//!
//! - No message is delivered or read, and no ack confirmed, before its record is committed.
//! - No operation is carried out unless its principal has the right.
//! - Every [`Ticket`] is answered exactly once.
//! - A message is leased to at most one consumer of a group at a time.
//! - Whatever is pinned is released once, in the record that holds its copy if it has one.

mod admission;
mod applying;
mod backup;
mod cache;
mod catalog;
mod commits;
mod cursors;
mod disk_guard;
mod drain;
mod inventory;
mod io;
mod journal;
mod lag;
mod leap;
mod leases;
mod lifetimes;
mod locate;
mod locks;
mod mentions;
mod meters;
mod moves;
mod operation;
mod orders;
mod outbox;
mod outcome;
mod peer_requests;
mod purge;
mod queries;
mod replication;
mod requests;
mod retention;
mod rights;
mod roles;
mod send_back;
mod sends;
mod survey;
#[cfg(test)]
mod tests;
mod throttle;
mod timers;
mod trace;
mod transact;
mod transactions;
mod transfer;
mod usage;
mod waiters;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{Epoch, Sequence, TopicId};
use apogeemq_store::fs::Space;
use apogeemq_store::{Draft, Record, Tip};
use tokio::time::Instant;

use self::admission::Admission;
pub(crate) use self::backup::{BackupOperation, BackupPoint};
use self::cache::Cache;
use self::catalog::{Catalog, CatalogProgress};
use self::commits::Commits;
use self::cursors::Cursors;
use self::disk_guard::DiskGuard;
pub(crate) use self::drain::{Holding, HoldingKind, Holdings};
pub(crate) use self::inventory::Inventory;
pub(crate) use self::io::*;
use self::journal::Journal;
pub(crate) use self::lag::{Held, Lag, MemberLag};
use self::leases::{Ending, Leases};
use self::lifetimes::Graveyard;
use self::locks::Locks;
pub(crate) use self::meters::{Flow, Meters, Reading, Subject};
use self::moves::{Moves, Work};
pub(crate) use self::operation::*;
use self::outbox::Outbox;
pub(crate) use self::outcome::*;
pub(crate) use self::replication::*;
pub(crate) use self::retention::{Limited, LimitedPage};
use self::roles::Role;
pub(crate) use self::survey::{Backlog, Mastery, SlaveLag, Survey};
use self::throttle::Throttle;
use self::timers::Timers;
pub(crate) use self::trace::{
    Chooser, Fate, GroupFate, Hunt, Sighting, Sightings, Stage, Trace, Traced,
};
pub(crate) use self::transact::{Acks, Transact};
use self::transactions::Checks;
pub(crate) use self::transactions::{
    Check, Decide, Decided, Listing, Offer, Selection, Transaction,
};
use self::transfer::Leaving;
pub(crate) use self::usage::Occupancy;
use self::usage::Usage;
use self::waiters::Waiters;
use crate::monitoring::events::Traffic;
pub(crate) use crate::state::stored::Stuck;
use crate::state::stored::change::Kind;
use crate::state::{Replayed, State, stored};
use crate::{BrokerError, Config};

#[derive(Debug)]
pub(crate) struct Core {
    // The log.
    state: State,
    journal: Journal,
    log_start: Tip,
    disk: DiskGuard,
    cache: Cache,
    stored: Traffic,
    pub meters: Arc<Meters>,

    // Its place in the cluster.
    me: Arc<Peer>,
    timing: Timing,
    catalog: Catalog,
    view: Arc<View>,
    role: Role,
    /// When a nameserver last said that it has a quorum.
    quorum_at: Option<Instant>,

    // What a master has promised. It is dropped when the epoch ends.
    logged_catalog: CatalogProgress,
    admission: Admission,
    waiters: Waiters,
    leases: Leases,
    commits: Commits,
    locks: Locks,
    moves: Moves,
    leaving: Leaving,
    checks: Checks,
    usage: Usage,
    /// From when it serves.
    timers: Option<Timers>,
    /// When it last logged anything but an empty record.
    unmarked_since: Option<Instant>,

    throttle: Throttle,
    cursors: Cursors,
    outbox: Outbox,
    /// The topics whose consumers or cursors may be able to go on.
    stirred: BTreeSet<TopicId>,
    /// Ends the turn, and with it the broker, before any of its effects.
    failure: Option<BrokerError>,
}

/// A store as it was opened.
pub(crate) struct Opened {
    pub replayed: Replayed,
    /// What its oldest record follows.
    pub start: Tip,
    pub tip: Tip,
    pub space: Space,
}

/// What serving a topic's consumers and cursors works with.
struct Serving<'a> {
    now: Now,
    /// Of the last committed record.
    epoch: Epoch,
    /// Whether the state has every committed record, as only a master's does.
    leading: bool,
    state: &'a State,
    cache: &'a mut Cache,
    outbox: &'a mut Outbox,
    meters: &'a Meters,
    graveyard: &'a mut Graveyard,
}

impl Core {
    pub fn new(config: &Config, me: Peer, log: Opened, now: Now) -> Self {
        let Replayed { state, undecided } = log.replayed;
        // A state from another replica may be ahead of the log, all of which is then committed.
        let committed = if log.tip.next < state.tip.next { log.tip } else { state.tip };
        Self {
            state,
            journal: Journal::new(config, committed, undecided, now.instant),
            log_start: log.start,
            disk: DiskGuard::new(config.disk_reserve_bytes, log.space),
            cache: Cache::default(),
            stored: Traffic::stored(),
            meters: Arc::new(Meters::new(now.instant)),
            me: Arc::new(me),
            timing: Timing::new(config),
            catalog: Catalog::default(),
            view: Arc::default(),
            role: Role::Slave(Slave::default()),
            quorum_at: None,
            logged_catalog: CatalogProgress::default(),
            admission: Admission::default(),
            waiters: Waiters::new(config),
            leases: Leases::new(config, now.instant),
            commits: Commits::default(),
            locks: Locks::new(now.instant),
            moves: Moves::default(),
            leaving: Leaving::default(),
            checks: Checks::new(config),
            usage: Usage::default(),
            timers: None,
            unmarked_since: None,
            throttle: Throttle::default(),
            cursors: Cursors::default(),
            outbox: Outbox::default(),
            stirred: BTreeSet::new(),
            failure: None,
        }
    }

    /// The committed state.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The end of the log, and how far it is known to be committed.
    pub fn position(&self) -> (Tip, Sequence) {
        (self.journal.tip(), self.journal.committed())
    }

    pub fn step(&mut self, now: Now, input: Input) {
        let master = if let Role::Master(master) = &mut self.role { Some(master) } else { None };
        match input {
            Input::Tick => self.tick(now),
            Input::Continue(topic) => _ = self.stirred.insert(topic),
            Input::Operation(ticket, principal, operation, reservation) => {
                let change = self.describe_change(&operation);
                let answer = self
                    .authorize(&principal, &operation)
                    .and_then(|()| self.operate(now, ticket, &principal, operation, reservation));
                if let Some(change) = change {
                    principal.audit(
                        change,
                        answer.as_ref().map(|_| "accepted").map_err(|refused| &refused.reason),
                    );
                }
                if let Some(outcome) = answer.transpose() {
                    self.outbox.answer(ticket, outcome);
                }
            }
            Input::Sent(session, bytes) => self.stirred.extend(self.outbox.on_sent(session, bytes)),
            Input::SessionEnded { session, blameless } => {
                master.into_iter().for_each(|master| master.on_session_end(now.instant, session));
                self.cursors.end_session(session, &mut self.outbox);
                let ending = if blameless { Ending::Dismissed } else { Ending::Lost };
                self.leases.end_session(session, ending, &mut self.stirred);
                self.checks.end_session(session);
            }

            Input::Registered { cluster_id } => Arc::make_mut(&mut self.me).cluster_id = cluster_id,
            Input::Catalog { version, changes, view } => {
                self.follow_catalog(now, version, changes, view)
            }
            Input::Quorum => {
                self.quorum_at = Some(now.instant);
                master.into_iter().for_each(|master| master.on_quorum(now.instant));
            }
            Input::FromMaster { link, epoch, event } => {
                if let Role::Slave(slave) = &mut self.role {
                    slave.on_event(
                        (link, epoch),
                        event,
                        (&self.state, &mut self.journal),
                        &mut self.outbox,
                    );
                }
            }
            Input::Tail(epoch, records) => self.take_tail(epoch, records),

            Input::Written(end) => self.journal.on_written(end),
            Input::WriteRefused { disk_full } => {
                self.journal.on_write_refused();
                self.disk.spend(if disk_full { usize::MAX } else { 0 });
            }
            Input::Synced(end) => self.journal.on_synced(end),
            Input::Cut(end) => self.journal.on_cut(end),
            Input::LogRead(session, from, records) => {
                if let Some(master) = master {
                    master.on_read(
                        now.instant,
                        (session, from),
                        records,
                        &self.journal,
                        &mut self.outbox,
                    );
                }
            }
            Input::LogStart(start) => self.log_start = start,
            Input::Loaded(load, records) => self.take_loaded(now, load, records),
            Input::DueLoaded(epoch, load) => {
                if let Some(timers) = self.timers.as_mut().filter(|_| epoch == self.view.epoch) {
                    timers.on_loaded(now.instant, load);
                }
            }
            Input::Searched(ticket, Ok(Outcome::Sightings(sightings))) => {
                let trace = self.trace(sightings);
                self.outbox.answer(ticket, Ok(Outcome::Trace(trace)));
            }
            Input::Searched(ticket, outcome) => self.outbox.answer(ticket, outcome),
            Input::Located(locate, found) => self.on_located(locate, found),
            Input::Space(space) => self.disk.on_measured(space, self.journal.unwritten_bytes()),
            Input::Expire(expiry) => self.expire(now, expiry),
        }
    }

    pub fn end_turn(&mut self, now: Now, effects: &mut Vec<Effect>) -> Result<(), BrokerError> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.lead_if_ready(now);
        self.commit(now)?;
        self.log_owed(now);
        self.run_moves(now);
        self.run_timers(now);
        self.run_checks(now);
        match &mut self.role {
            Role::Master(master) => master.review(now.instant, &mut self.journal, &mut self.outbox),
            Role::Slave(slave) => {
                slave.review(now.instant, self.timing, &self.state, &self.journal, &mut self.outbox)
            }
            Role::Elected { .. } => {}
        }
        self.journal.start_io(now.instant, effects);

        let (epoch, leading, state) =
            (self.state.tip.epoch, self.serving_master().is_some(), &self.state);
        let mut graveyard = self.graveyard();
        let mut serving = Serving {
            graveyard: &mut graveyard,
            now,
            epoch,
            leading,
            state,
            cache: &mut self.cache,
            outbox: &mut self.outbox,
            meters: &self.meters,
        };
        // Those that waited for a load go first, or a busy topic would always take its place.
        while let Some(topic) = serving.cache.next_starved().or_else(|| self.stirred.pop_first()) {
            self.leases.serve(topic, &mut serving);
            self.cursors.serve(topic, (&mut self.commits, &mut self.leases), &mut serving);
        }
        self.bury(now, graveyard);
        self.cache.end_turn(now.instant, effects);
        self.outbox.end_turn(effects);
        Ok(())
    }

    /// How long until a pending message is due, if that is known and still to come.
    pub fn next_timer(&self, now: Now) -> Option<Duration> {
        let due = self.timers.as_ref()?.next_due().filter(|&due| due > now.wall)?;
        Some(Duration::from_millis(due.0 - now.wall.0))
    }

    /// Takes over what the leases have left to do.
    fn log_owed(&mut self, now: Now) {
        let owed = self.leases.take_owed();
        for change in owed.changes {
            // Losses can be done without, and a crashing consumer would spend the last of the disk on them.
            if self.disk.has_room(0)
                || !matches!(&change, Kind::Settlement(it) if !it.lost.is_empty())
            {
                self.log(now, change, None);
            }
        }
        for (key, charge) in owed.charges {
            self.moves.add(None, Work::Judge { key, charges: [charge].into(), lapsed: Vec::new() });
        }
    }

    /// Appends a record as master.
    fn write(&mut self, now: Now, draft: Draft, reservation: Reservation) -> Arc<Record> {
        assert!(matches!(self.role, Role::Master(_)), "only a master appends");
        let record = self
            .journal
            .append(Draft { epoch: self.view.epoch, time: now.wall, ..draft }, reservation);
        self.disk.spend(record.size());
        self.unmarked_since = Some(now.instant);
        record
    }

    fn log(&mut self, now: Now, change: Kind, reservation: Reservation) {
        self.write(now, Draft { note: stored::note(change), ..Draft::default() }, reservation);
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
        let fault = fault.filter(|_| self.state.holds(load.queue, load.from));
        if let Some(fault) = &fault {
            tracing::error!("cannot read stored messages: {}", fault.reason);
        }
        self.cache.end_load(load, fault, now.instant);
        self.stirred.insert(load.queue.topic);
    }

    fn tick(&mut self, now: Now) {
        self.mark_commit(now);
        self.throttle.tick(now.instant);
        self.commits.forget_committed(self.journal.committed());
        self.locks.forget_lapsed(now.instant);
        self.quorum_at.take_if(|at| now.instant >= *at + roles::QUORUM_MEMORY);
        self.journal.retry_write().into_iter().for_each(|write| self.outbox.effect(write));
        self.waiters.time_out(now.instant, &self.journal, &mut self.outbox);
        self.leases.time_out(now.instant, &mut self.stirred);
        if self.serving_master().is_some() {
            self.leases.forget_absent(&self.state, now.instant);
            self.review_usage_if_due(now);
            self.stirred.extend(self.leases.plan_sweeps(&self.state, now.instant));
        }
        if let Some(Err(cause)) = self.serving_master().map(|it| it.check_connected(now.instant)) {
            self.leases.end_exclusive(&cause, &mut self.outbox, &mut self.stirred);
        }
        self.stirred.extend(self.cursors.overdue_topics(now.instant));
        self.stirred.extend(self.cache.forget_faults(now.instant));
    }
}
