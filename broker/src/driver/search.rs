//! Asking the store's indexes, and showing only what is committed and still kept.

use std::time::Duration;

use apogeemq_protocol::{Handle, QueueId, QueueOffset};
use apogeemq_store::{Found, Pins, Store, StoreError};

use crate::core::{Listing, Outcome, Scope, Search};
use crate::state::Standing;

const MAX_FOUND_BYTES: usize = 16 << 20;
const MAX_LISTED_BYTES: usize = 4 << 20;

pub(crate) fn answer(store: &Store, search: &Search) -> Result<Outcome, StoreError> {
    match *search {
        Search::OffsetsAt { topic, epoch, ref bounds, time } => {
            let offsets = (0..).zip(bounds).map(|(number, bounds)| {
                let at = store.offset_at_time(QueueId { topic, number }, time)?;
                Ok(at.map_or(bounds.end, |at| at.clamp(bounds.start, bounds.end)))
            });
            Ok(Outcome::Offsets { epoch, offsets: offsets.collect::<Result<_, StoreError>>()? })
        }
        Search::Find { topic, epoch, ref needle, limit, ref scope } => {
            let is_wanted = |found: &Found| match scope {
                Scope::Within(bounds) => bounds
                    .get(&found.queue.number)
                    .is_some_and(|bounds| bounds.contains(&found.offset)),
                Scope::Pinned(pins) => pins.contains(found.queue, found.offset.0),
            };
            let runs = store.find(topic, needle, &is_wanted, limit, MAX_FOUND_BYTES)?;
            Ok(Outcome::found(epoch, runs))
        }
        Search::Pending { epoch, ref query } => {
            let page = store.read_due(query)?;
            match page.unreadable {
                Some((_, error)) if page.runs.is_empty() => Err(error),
                _ => Ok(Outcome::found(epoch, page.runs)),
            }
        }
        Search::Halves(ref listing) => {
            Ok(Outcome::Transactions(with_halves(store, listing.clone())))
        }
        Search::Copies(ref hunt) => super::hunt::sightings(store, hunt).map(Outcome::Sightings),
        Search::Ages { ref lag, now } => {
            let mut lag = lag.clone();
            // The counts are worth having without it.
            let age_ms = |queue, offset| {
                let stored_at = store.time_at(queue, offset).ok()??;
                Some(now.minus(Duration::from_millis(stored_at.0)).0)
            };
            for row in &mut lag.queues {
                row.oldest_age_ms = row.first_waiting.and_then(|first| age_ms(row.queue, first));
            }
            for held in lag.subscriptions.iter_mut().flat_map(|row| row.held.values_mut()) {
                held.age_ms = age_ms(held.queue, held.offset);
            }
            for due in lag.subscriptions.iter_mut().flat_map(|row| &mut row.due_retries) {
                due.age_ms = age_ms(due.first.0, due.first.1);
            }
            Ok(Outcome::Lag(lag))
        }
    }
}

pub(super) fn locate(
    store: &Store,
    handle: Handle,
    pins: &Pins,
) -> Result<Option<Found>, StoreError> {
    let at = handle.sequence();
    let mut records = store.read_log(at, 0)?;
    if records.is_empty() {
        records = store.read_pinned(at..at.plus(1), pins, 0)?.records;
    }
    let found = records.iter().flat_map(Found::all_in).find_map(|run| {
        let skip = u32::try_from(at.0.checked_sub(run.sequence.0)?).ok()?;
        (skip < run.run.count()).then(|| run.slice(skip, 1, 0))?
    });
    Ok(found.filter(|it| Handle::new(at, it.epoch) == handle).map(|it| it.detached()))
}

fn with_halves(store: &Store, mut listing: Listing) -> Listing {
    let (mut bytes, mut runs) = (0, Vec::<Found>::new());
    listing.transactions.retain_mut(|transaction| {
        let (lane, offset) = (transaction.lane, QueueOffset(transaction.offset));
        let holds = |run: &Found| run.queue == lane && (run.offset..run.end()).contains(&offset);
        let has_room = bytes < MAX_LISTED_BYTES;
        if has_room && transaction.standing != Standing::Lost {
            if !runs.iter().any(holds) {
                // Its state is worth having without it.
                let records = store.read_queue(lane, offset, 1, 0).unwrap_or_default();
                runs = records.iter().flat_map(Found::all_in).collect();
            }
            let half = runs
                .iter()
                .find(|run| holds(run))
                .and_then(|run| run.slice((offset.0 - run.offset.0) as u32, 1, 0));
            transaction.half = half.map(|half| half.detached());
            bytes += transaction.half.as_ref().map_or(0, |half| half.run.size());
        }
        has_room
    });
    listing
}
