//! Asking the store's indexes, and showing only what is committed and still kept.

use apogeemq_protocol::QueueId;
use apogeemq_store::{Found, Store, StoreError};

use crate::core::{Outcome, Question, Search};

const MAX_FOUND_MESSAGES: u32 = 1000;
const MAX_FOUND_BYTES: usize = 16 << 20;

pub(super) fn answer(store: &Store, search: &Search) -> Result<Outcome, StoreError> {
    let Search { topic, epoch, ref bounds, ref question } = *search;
    match *question {
        Question::OffsetsAt(time) => {
            let offsets = (0..).zip(bounds).map(|(number, &(start, end))| {
                Ok(store
                    .offset_at_time(QueueId { topic, number }, time)?
                    .map_or(end, |at| at.clamp(start, end)))
            });
            Ok(Outcome::Offsets { epoch, offsets: offsets.collect::<Result<_, StoreError>>()? })
        }
        Question::Find { ref needle, committed, limit } => {
            let limit = limit.min(MAX_FOUND_MESSAGES) as usize;
            let mut runs = store.find(topic, needle, committed, limit, MAX_FOUND_BYTES)?;
            let is_kept = |found: &Found| {
                bounds
                    .get(found.queue.number as usize)
                    .is_some_and(|(start, _)| found.offset >= *start)
            };
            runs.retain(is_kept);
            Ok(Outcome::Messages { epoch, runs, moved: Vec::new() })
        }
    }
}
