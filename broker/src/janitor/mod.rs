//! The store's background work: indexing, checkpoints, retention, mending, and watching the free space.

mod trimming;

use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::Timestamp;
use apogeemq_store::{Retention, Store, StoreError};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::trimming::Trimming;
use crate::core::Input;
use crate::driver::{Committed, CoreHandle};
use crate::error::Failure;
use crate::peers::Mender;

const PERIOD: Duration = Duration::from_millis(500);
/// Rebuilding many indexes must not hold up checkpoints and retention.
const MAX_INDEXES_PER_ROUND: usize = 16;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Janitor {
    pub env: Env,
    pub store: Arc<Store>,
    pub core: CoreHandle,
    pub retention: Retention,
    pub trimming: tokio::sync::Mutex<Trimming>,
    pub mender: Arc<Mender>,
    pub failure: Failure,
    pub stop: CancellationToken,
}

impl Janitor {
    /// Runs until `stop`, finishing the step that it is at.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.watch_space(), self.mend(), self.tidy());
    }

    async fn watch_space(&self) {
        while self.pause().await {
            if let Ok(space) = self.with_store(Store::space).await {
                self.core.input(Input::Space(space)).await;
            }
        }
    }

    /// Apart from the rest, since a new slave may have gigabytes of pinned messages to fetch.
    async fn mend(&self) {
        let mut next_warning = Instant::now() + WARNING_INTERVAL;
        while self.pause().await {
            self.mender.try_again().await;
            if Instant::now() >= next_warning {
                next_warning = Instant::now() + WARNING_INTERVAL;
                for file in self.store.missing_files() {
                    tracing::error!(
                        ?file,
                        "pinned messages are missing, and no replica in sync has supplied them"
                    );
                }
            }
        }
    }

    async fn tidy(&self) {
        let mut next_warning = Instant::now();
        while self.pause().await {
            let Some(committed) = self.core.describe(false).await else { return };
            self.core
                .input(Input::LogStart(self.store.segment_start(committed.expired_before)))
                .await;
            // Each goes on if another fails: on a full disk, retention is what makes room.
            let results = [
                // First, so that it can still look up what the last expiry has passed.
                self.trim(&committed).await.map(drop),
                self.checkpoint(&committed).await,
                self.index(&committed).await,
                self.expire(&committed).await.map(drop),
            ];
            for error in results.into_iter().filter_map(Result::err) {
                if let StoreError::SyncFailed(_) = error {
                    return self.failure.report(error);
                }
                if !self.mender.mend(&error).await && Instant::now() >= next_warning {
                    next_warning = Instant::now() + WARNING_INTERVAL;
                    tracing::error!("background work on the log failed: {error}");
                }
            }
        }
    }

    async fn checkpoint(&self, committed: &Committed) -> Result<(), StoreError> {
        let (end, keep_from, pins) =
            (committed.tip.next, committed.expired_before, committed.pins.clone());
        if self.with_store(move |store| store.checkpoint_is_due(end, keep_from, &pins)).await?
            && let Some(Committed { tip, expired_before, state, pins, .. }) =
                self.core.describe(true).await
        {
            self.core.input(Input::LogStart(self.store.segment_start(expired_before))).await;
            self.with_store(move |store| store.checkpoint(tip, state, expired_before, &pins))
                .await?;
        }
        Ok(())
    }

    async fn index(&self, committed: &Committed) -> Result<(), StoreError> {
        // An index can wait, and must not take the room that the ballast has made.
        if !self.with_store(Store::keep_ballast).await? {
            return Ok(());
        }
        let committed = committed.tip.next;
        for _ in 0..MAX_INDEXES_PER_ROUND {
            if self.stop.is_cancelled()
                || !self.with_store(move |store| store.index_one_segment(committed)).await?
            {
                break;
            }
        }
        Ok(())
    }

    /// Seals the open segment if it will be old enough by `time`.
    pub async fn seal_as_of(&self, time: Timestamp) -> Result<(), StoreError> {
        let retention = self.retention;
        self.with_store(move |store| store.seal_if_old(retention, time)).await
    }

    /// Applies retention without waiting for the next round. Returns whether it may have more to do.
    pub async fn expire_now(&self) -> Result<bool, StoreError> {
        let Some(committed) = self.core.describe(false).await else { return Ok(false) };
        Ok(self.trim(&committed).await? | self.expire(&committed).await?)
    }

    async fn expire(&self, committed: &Committed) -> Result<bool, StoreError> {
        let (retention, now, records) =
            (self.retention, self.env.now(), committed.expired_before..committed.tip.next);
        // Every replica follows the expiry, so one that is blind to some runs would cost the good copies.
        let has_peer = self.mender.has_peer_in_sync();
        let find = if has_peer { Store::find_whole_expiry } else { Store::find_expiry };
        let (expiry, sealed) = self
            .with_store(move |store| {
                store.release_maps();
                (find(store, retention, now, records), store.seal_if_old(retention, now))
            })
            .await;
        let Some(expiry) = expiry? else { return sealed.map(|()| false) };
        self.core.input(Input::Expire(expiry)).await;
        sealed.map(|()| true)
    }

    /// Returns whether to go on.
    async fn pause(&self) -> bool {
        self.stop.run_until_cancelled(sleep(PERIOD)).await.is_some()
    }

    async fn with_store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let store = self.store.clone();
        self.env.blocking(move || job(&store)).await
    }
}
