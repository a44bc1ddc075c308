//! Mending damage in the log with another replica's copy of the records, and fetching kept files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use apogeemq_store::{Hole, Refill, Store, StoreError};
use metrics::Counter;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::Peers;
use crate::core::Member;
use crate::line::Broken;
use crate::monitoring::events;

/// Retention may have removed the file since.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Mender {
    peers: Peers,
    stop: CancellationToken,
    /// The files that are damaged, each with when to try it next.
    damaged: Mutex<BTreeMap<PathBuf, Instant>>,
    /// When damage was last met in each file, with no peer to mend it from.
    met_alone: Mutex<BTreeMap<PathBuf, Instant>>,
    /// Many readers may run into the same damage.
    turn: tokio::sync::Mutex<()>,
    damaged_reads: Counter,
}

impl Mender {
    pub fn new(peers: Peers, stop: CancellationToken) -> Self {
        // From the first moment, so that a replica which lacks any never passes for fit.
        let missing = peers.store.missing_files().into_iter().map(|path| (path, Instant::now()));
        let damaged = Mutex::new(missing.collect());
        Self {
            peers,
            stop,
            damaged,
            met_alone: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            damaged_reads: events::damaged_reads(),
        }
    }

    pub fn has_damage(&self) -> bool {
        !self.damaged.lock().is_empty()
    }

    pub fn damaged_files(&self) -> usize {
        self.damaged.lock().len()
    }

    /// The files that wait for a peer's copy, or lately failed a read and have no peer.
    pub fn unmended(&self) -> BTreeSet<PathBuf> {
        let mut paths: BTreeSet<_> = self.damaged.lock().keys().cloned().collect();
        let mut met = self.met_alone.lock();
        met.retain(|_, at| at.elapsed() < REMEMBERED_FOR);
        paths.extend(met.keys().cloned());
        paths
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
        self.damaged_reads.increment(1);
        if !self.has_peers() {
            self.met_alone.lock().insert(path.clone(), Instant::now());
            return false;
        }
        self.met_alone.lock().remove(path);
        self.mend_if_due(path).await
    }

    /// Leaves `error`, if it is damage, to [`Self::try_again`].
    pub fn note(&self, error: &StoreError) {
        if let StoreError::Damaged { path, .. } = error {
            self.damaged_reads.increment(1);
            self.damaged.lock().entry(path.clone()).or_insert_with(Instant::now);
        }
    }

    /// Tries once more the files that no peer could help with.
    pub async fn try_again(&self) {
        if !self.has_peers() {
            return;
        }
        let paths: Vec<_> = self.damaged.lock().keys().cloned().collect();
        for path in paths {
            self.mend_if_due(&path).await;
        }
    }

    pub fn has_peer_in_sync(&self) -> bool {
        self.others().iter().any(|peer| peer.in_sync)
    }

    fn has_peers(&self) -> bool {
        self.peers.outlook.borrow().view.members.len() > 1
    }

    /// The other replicas, those likeliest to help first.
    fn others(&self) -> Vec<Member> {
        let (view, me) = (self.peers.outlook.borrow().view.clone(), self.peers.me().broker_id);
        let mut others: Vec<_> =
            view.members.iter().filter(|member| member.id != me).cloned().collect();
        others.sort_by_key(|member| (!member.alive, !member.in_sync));
        others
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
        if self.peers.store.begin_refill(path).is_some() {
            return self.refill(path).await;
        }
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
        for peer in self.others() {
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

    async fn refill(&self, path: &Path) -> bool {
        // Pinned messages come without a chain of checksums, and a replica that is out of sync may be on a fork.
        for peer in self.others().into_iter().filter(|peer| peer.in_sync) {
            let Some(refill) = self.peers.store.begin_refill(path) else { return true };
            match self.refill_from(&peer, refill).await {
                Ok(()) => {
                    info!(file = ?path, peer = peer.id, "fetched pinned messages from a peer");
                    return true;
                }
                Err(broken) => {
                    warn!(file = ?path, peer = peer.id, "cannot fetch pinned messages: {}", broken.reason)
                }
            }
        }
        false
    }

    async fn refill_from(&self, peer: &Member, refill: Refill) -> Result<(), Broken> {
        let mut unfinished = Some(refill);
        while let Some(refill) = unfinished {
            // A line for each page, since writing one may take longer than a line may be silent.
            let mut line = self.peers.call(&peer.address).await?;
            let page = self.peers.fetch_pinned(&mut line, refill.wanted()).await?;
            if !refill.accepts(&page) {
                return Err("it has not committed that far, or sent other messages".into());
            }
            unfinished = self.with_store(move |store| store.refill(refill, &page)).await?;
        }
        Ok(())
    }

    async fn with_store<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let store = self.peers.store.clone();
        self.peers.env.blocking(move || job(&store)).await
    }
}
