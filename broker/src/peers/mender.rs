//! Mending damage in the log with another replica's copy of the records.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use apogeemq_store::{Hole, Store, StoreError};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::Peers;
use crate::line::Broken;

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Mender {
    peers: Peers,
    stop: CancellationToken,
    /// The files that are damaged, each with when to try it next.
    damaged: Mutex<BTreeMap<PathBuf, Instant>>,
    /// Many readers may run into the same damage.
    turn: tokio::sync::Mutex<()>,
}

impl Mender {
    pub fn new(peers: Peers, stop: CancellationToken) -> Self {
        Self { peers, stop, damaged: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }

    pub fn has_damage(&self) -> bool {
        !self.damaged.lock().is_empty()
    }

    /// Runs a read off the runtime, and again if it met damage that could be mended.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&Store) -> Result<T, StoreError> + Clone + Send + 'static,
    ) -> Result<T, StoreError> {
        match self.with_store(read.clone()).await {
            Err(error) if self.mend(&error).await => self.with_store(read).await,
            result => result,
        }
    }

    /// Returns whether `error` was damage to a file that is now whole.
    pub async fn mend(&self, error: &StoreError) -> bool {
        let StoreError::Damaged { path, .. } = error else { return false };
        self.peers.outlook.borrow().view.members.len() > 1 && self.mend_if_due(path).await
    }

    /// Tries once more the files that no peer could help with.
    pub async fn try_again(&self) {
        let paths: Vec<_> = self.damaged.lock().keys().cloned().collect();
        for path in paths {
            self.mend_if_due(&path).await;
        }
    }

    async fn mend_if_due(&self, path: &Path) -> bool {
        let _turn = self.turn.lock().await;
        if *self.damaged.lock().entry(path.into()).or_insert_with(Instant::now) > Instant::now() {
            return false;
        }
        let is_whole = self.stop.run_until_cancelled(self.mend_file(path)).await == Some(true);
        let mut damaged = self.damaged.lock();
        if is_whole {
            damaged.remove(path);
        } else {
            damaged.insert(path.into(), Instant::now() + RETRY_INTERVAL);
        }
        is_whole
    }

    async fn mend_file(&self, path: &Path) -> bool {
        let mut last = None;
        loop {
            let file = path.to_owned();
            match self.with_store(move |store| store.find_hole(&file)).await {
                Ok(None) => return true,
                // The same hole again means that the disk does not keep what it is given.
                Ok(Some(hole))
                    if last.replace(hole) != Some(hole) && self.fill(path, hole).await => {}
                _ => return false,
            }
        }
    }

    async fn fill(&self, path: &Path, hole: Hole) -> bool {
        let (view, me) = (self.peers.outlook.borrow().view.clone(), self.peers.me().broker_id);
        let mut others: Vec<_> = view.members.iter().filter(|member| member.id != me).collect();
        others.sort_by_key(|member| (!member.alive, !member.in_sync));
        for peer in others {
            let attempt = async {
                let records = self
                    .peers
                    .fetch(&mut self.peers.call(&peer.address).await?, hole.sequence(), false)
                    .await?;
                Ok::<_, Broken>(self.with_store(move |store| store.mend(hole, &records)).await?)
            };
            match attempt.await {
                Ok(0) => {}
                Ok(records) => {
                    warn!(file = ?path, records, peer = peer.id, "mended damage with a peer's copy");
                    return true;
                }
                Err(broken) => debug!(peer = peer.id, "no help with damage: {}", broken.reason),
            }
        }
        false
    }

    async fn with_store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let store = self.peers.store.clone();
        self.peers.env.blocking(move || job(&store)).await
    }
}
