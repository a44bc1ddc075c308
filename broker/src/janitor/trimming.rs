//! Applying the retention limits that topics have of their own.
//!
//! A master goes round those topics for a share of its time, and has the new starts logged. What it
//! learns is only in memory, and a new master finds it out again.

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_protocol::{Timestamp, TopicId};
use apogeemq_store::{Expiry, Store, StoreError, Trim};
use tokio::time::Instant;

use super::Janitor;
use crate::core::{Input, Limited, LimitedPage};
use crate::driver::Committed;

/// Of each of the janitor's rounds.
const BUDGET: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(crate) struct Trimming {
    topics: BTreeMap<TopicId, Trim>,
    /// Where the last round ran out of time.
    next: TopicId,
    /// A catalog version in which no topic has limits.
    idle_at: Option<u64>,
}

/// What came of one page.
#[derive(Default)]
struct Trimmed {
    expiry: Expiry,
    is_unfinished: bool,
    error: Option<StoreError>,
}

impl Janitor {
    /// Returns whether it has left out some topic, or not finished it. An error in one topic holds
    /// up no other.
    pub(super) async fn trim(&self, committed: &Committed) -> Result<bool, StoreError> {
        let mut trimming = self.trimming.lock().await;
        if trimming.idle_at == Some(committed.catalog_version) {
            return Ok(false);
        }
        let deadline = Instant::now() + BUDGET;
        let (mut is_partial, mut error) = (trimming.next != TopicId::default(), None);
        loop {
            let Some(page) = self.core.limited_topics(trimming.next).await else {
                *trimming = Trimming::default();
                return Ok(false);
            };
            let is_idle = page.topics.is_empty() && trimming.next == TopicId::default();
            trimming.idle_at = is_idle.then_some(committed.catalog_version);
            let (mut lent, now) = (std::mem::take(&mut *trimming), self.env.now());
            let trimmed;
            (trimmed, *trimming) =
                self.with_store(move |store| (lent.work(store, page, now, deadline), lent)).await;
            if !trimmed.expiry.starts.is_empty() {
                self.core.input(Input::Expire(trimmed.expiry)).await;
            }
            (is_partial, error) = (is_partial || trimmed.is_unfinished, error.or(trimmed.error));
            let is_round = trimming.next == TopicId::default();
            if is_round || Instant::now() >= deadline {
                return error.map_or(Ok(is_partial || !is_round), Err);
            }
        }
    }
}

impl Trimming {
    fn work(
        &mut self,
        store: &Store,
        page: LimitedPage,
        now: Timestamp,
        deadline: Instant,
    ) -> Trimmed {
        let LimitedPage { topics, next } = page;
        let covered = self.next..next.unwrap_or(TopicId(u64::MAX));
        let is_gone = |id: &&TopicId| topics.binary_search_by_key(*id, |topic| topic.id).is_err();
        let gone = self.topics.range(covered).map(|(id, _)| id).filter(is_gone).copied();
        gone.collect::<Vec<_>>().iter().for_each(|id| _ = self.topics.remove(id));

        let (mut trimmed, has_time) = (Trimmed::default(), || Instant::now() < deadline);
        self.next = next.unwrap_or_default();
        for (index, Limited { id, limits, spans }) in topics.into_iter().enumerate() {
            if index > 0 && !has_time() {
                self.next = id;
                break;
            }
            let trim = self.topics.entry(id).or_insert_with(|| Trim::new(id, limits));
            if trim.limits() != limits {
                *trim = Trim::new(id, limits);
            }
            match trim.advance(store, &spans, now, &has_time) {
                Ok(is_finished) => trimmed.is_unfinished |= !is_finished,
                Err(error) => _ = trimmed.error.get_or_insert(error),
            }
            let moved = trim.starts().zip(spans).filter(|((_, start), span)| *start > span.start);
            trimmed.expiry.starts.extend(moved.map(|(start, _)| start));
        }
        trimmed
    }
}
