//! Asking the store's indexes, and showing only what is committed and still kept.

use std::time::Duration;

use apogeemq_protocol::QueueId;
use apogeemq_store::{Found, Store, StoreError};

use crate::core::{Outcome, Scope, Search};
use crate::state::is_pending;

const MAX_FOUND_BYTES: usize = 16 << 20;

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
                    .get(found.queue.number as usize)
                    .is_some_and(|bounds| bounds.contains(&found.offset)),
                Scope::Pinned { pins, pending } => {
                    is_pending(found.queue) == *pending
                        && pins.contains(found.queue, found.offset.0)
                }
            };
            let runs = store.find(topic, needle, &is_wanted, limit, MAX_FOUND_BYTES)?;
            Ok(Outcome::Messages { epoch, runs, moved: Vec::new() })
        }
        Search::Pending { epoch, ref query } => {
            let page = store.read_due(query)?;
            match page.unreadable {
                Some((_, error)) if page.runs.is_empty() => Err(error),
                _ => Ok(Outcome::Messages { epoch, runs: page.runs, moved: Vec::new() }),
            }
        }
        Search::Ages { ref lag, now } => {
            let mut lag = lag.clone();
            for row in &mut lag.queues {
                // The counts are worth having without it.
                let stored_at =
                    row.first_waiting.and_then(|first| store.time_at(row.queue, first).ok()?);
                row.oldest_age_ms =
                    stored_at.map(|time| now.minus(Duration::from_millis(time.0)).0);
            }
            Ok(Outcome::Lag(lag))
        }
    }
}
