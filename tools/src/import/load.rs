//! Loading the spool into the target.

use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use apogeemq_client::admin::{Appender, Failed, FailureImporter, Importer};
use apogeemq_client::{Admin, Error};
use apogeemq_protocol::Timestamp;
use apogeemq_protocol::batch::{Run, RunBuilder};
use apogeemq_protocol::limits::MAX_SENT_BACK_MESSAGES;

use super::copy::GO_ON;
use super::message;
use super::meter::Meter;
use super::spool::{self, Destination, Entry, Lot, Role};
use super::state::start_over;
use crate::failure::Failure;

const REASON: &str = "failed in RocketMQ";
/// Of all destinations together.
const MAX_BUFFERED_BYTES: usize = 64 << 20;

/// One destination, open.
pub struct Outlet {
    importer: Importer,
    kind: Kind,
    /// What it has ever taken.
    pub held: u64,
    /// What is not stored yet, by due time.
    runs: Vec<(RunBuilder, u64)>,
    attempts: Vec<u32>,
    bytes: usize,
}

enum Kind {
    Delayed(Appender),
    Failed { importer: FailureImporter, is_dead: bool },
}

/// Adds what each destination lacks.
pub async fn load(admin: &Admin, id: u32, lots: &[Lot], spool: PathBuf) -> Result<(), Failure> {
    let (mut outlets, mut to_skip) = (Vec::new(), Vec::new());
    for lot in lots {
        let outlet = Outlet::open(admin, id, &lot.destination).await?;
        let loaded = outlet.held.checked_sub(lot.base).filter(|loaded| *loaded <= lot.messages);
        to_skip.push(loaded.ok_or_else(|| miscounted(lot, outlet.held))?);
        outlets.push(outlet);
    }
    let total = lots.iter().zip(&to_skip).map(|(lot, loaded)| lot.messages - loaded).sum();
    let meter = Meter::start("Loading", total, "that are delayed or have failed");
    let flush = async |outlet: &mut Outlet, lot: &Lot| {
        let count = outlet.flush().await.map_err(|error| {
            Failure::new(format!("cannot add to {}: {error}", lot.destination)).hint(GO_ON)
        })?;
        meter.add(count);
        Ok::<_, Failure>(())
    };
    let (mut spool, mut buffered) = (spool::Reader::open(spool, lots.len())?, 0);
    loop {
        let entry = spool.next()?;
        if entry.is_none() || buffered > MAX_BUFFERED_BYTES {
            for (outlet, lot) in outlets.iter_mut().zip(lots) {
                flush(outlet, lot).await?;
            }
            buffered = 0;
        }
        let Some(entry) = entry else { break };
        if let Some(fewer) = to_skip[entry.lot].checked_sub(1) {
            to_skip[entry.lot] = fewer;
            continue;
        }
        let outlet = &mut outlets[entry.lot];
        if !outlet.has_room_for(&entry) {
            buffered -= outlet.bytes;
            flush(outlet, &lots[entry.lot]).await?;
        }
        buffered += outlet.push(&entry);
    }
    Ok(())
}

/// Fails unless each destination holds its lot, no more and no less.
pub async fn check(admin: &Admin, id: u32, lots: &[Lot]) -> Result<(), Failure> {
    for lot in lots {
        match Outlet::open(admin, id, &lot.destination).await?.held {
            held if held == lot.base + lot.messages => {}
            held if held < lot.base + lot.messages => {
                let cause = format!("{} lacks some of what it took", lot.destination);
                return Err(Failure::new(cause).hint("run the same command again"));
            }
            held => return Err(miscounted(lot, held)),
        }
    }
    Ok(())
}

fn miscounted(Lot { destination, messages, base }: &Lot, held: u64) -> Failure {
    start_over(format!(
        "{destination} has had {held} messages, not {base} to {}, so it has been used or has lost \
         messages before the import was complete",
        base + messages
    ))
}

impl Outlet {
    /// Subscribes the destination's group, if need be.
    pub async fn open(admin: &Admin, id: u32, to: &Destination) -> Result<Self, Error> {
        let importer = admin.importer(&to.topic, &to.set, id).await?;
        let (kind, held) = match &to.role {
            Role::Delayed { queue } => {
                let queues = importer.queues().await?;
                let held = queues.get(*queue as usize).map_or(0, |it| it.end + it.pending);
                (Kind::Delayed(importer.appender(*queue, held)), held)
            }
            Role::Retry { group } | Role::Dead { group } => {
                // That also waits for what an earlier process has left uncommitted.
                importer.place_group(group, &[]).await?;
                let (importer, is_dead) =
                    (importer.failures(group).await?, matches!(to.role, Role::Dead { .. }));
                let held = importer.count(is_dead).await?;
                (Kind::Failed { importer, is_dead }, held)
            }
        };
        Ok(Self { importer, kind, held, runs: Vec::new(), attempts: Vec::new(), bytes: 0 })
    }

    fn has_room_for(&self, entry: &Entry<'_>) -> bool {
        self.attempts.len() < MAX_SENT_BACK_MESSAGES
            && self.bytes + size(entry) <= self.importer.batch_bytes()
    }

    /// Returns the size that it counts for.
    fn push(&mut self, entry: &Entry<'_>) -> usize {
        let due_ms = match self.kind {
            Kind::Delayed(_) => entry.due_ms,
            // Each time takes a request of its own.
            Kind::Failed { .. } => entry.due_ms.next_multiple_of(1000),
        };
        if self.runs.last().is_none_or(|(_, last)| *last != due_ms) {
            self.runs.push((RunBuilder::default(), due_ms));
        }
        message::push(&entry.record, &mut self.runs.last_mut().expect("there is one").0);
        self.attempts.push(entry.record.reconsume_times);
        self.bytes += size(entry);
        size(entry)
    }

    /// Returns how many it has stored.
    async fn flush(&mut self) -> Result<u64, Error> {
        let runs = self.runs.drain(..).filter_map(|(run, due)| Some((run.finish()?, due)));
        let runs: Vec<(Run, Option<SystemTime>)> =
            runs.map(|(run, due)| (run, (due > 0).then(|| Timestamp(due).into()))).collect();
        let (count, mut attempts) = (self.attempts.len() as u64, self.attempts.drain(..));
        self.bytes = 0;
        match &mut self.kind {
            _ if runs.is_empty() => {}
            Kind::Delayed(appender) => appender.append(&runs).await?,
            Kind::Failed { importer, is_dead } => {
                for (run, due) in runs {
                    let attempts = attempts.by_ref().take(run.count() as usize).collect();
                    let fate = if *is_dead { Failed::Dead } else { Failed::Retry(due) };
                    importer.add(&run, attempts, REASON, fate).await?;
                }
            }
        }
        Ok(count)
    }
}

/// Not below what it takes in a request.
fn size(entry: &Entry<'_>) -> usize {
    entry.record.body.len() + 2 * entry.record.properties.len() + 192
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.role {
            Role::Delayed { queue } => write!(f, "queue {queue}"),
            Role::Retry { group } => write!(f, "the retry queue of {group:?}"),
            Role::Dead { group } => write!(f, "the dead-letter queue of {group:?}"),
        }?;
        write!(f, " of {:?} on {}", self.topic, self.set)
    }
}
