//! What a nameserver does for its callers, and the duties that it has of its own accord.

mod audit;
mod groups;
mod members;
mod monitoring;
mod registration;
mod rights;
mod session;
mod users;

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::wire::{Nameserver, Refusal, RefusalCode, ServerLevel};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::Config;
use crate::catalog::{Action, Catalog, Command, Limits, Petition, Plan};
use crate::consensus::{Consensus, Fate};
use crate::liveness::{Liveness, REVIEW_INTERVAL};
use crate::registry::Registry;
pub use session::Session;

/// How long a request waits for a quorum: long enough for an election.
const QUORUM_WAIT: Duration = Duration::from_millis(2500);
/// What a proposal gets however late it is made, since giving up leaves its outcome unknown.
const COMMIT_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// What all connections share.
#[derive(Debug)]
pub struct Service {
    pub consensus: Consensus,
    registry: Arc<Registry>,
    /// Locked after `registry` where both are.
    liveness: Mutex<Liveness>,
    config: Config,
}

impl Service {
    pub fn new(consensus: Consensus, registry: Arc<Registry>, config: Config) -> Self {
        Self { consensus, registry, liveness: Mutex::new(Liveness::new(Instant::now())), config }
    }

    pub fn cluster_name(&self) -> &str {
        &self.config.cluster
    }

    /// Looks at the catalog, which shows every acknowledged change if there is a quorum.
    pub async fn read<T>(&self, look: impl FnOnce(&Catalog) -> T) -> Result<T, Refusal> {
        // Its empty catalog would pass for that of a cluster which has lost everything.
        if self.consensus.is_joining() {
            return Err(self.consensus.no_quorum());
        }
        self.consensus.refresh().await;
        Ok(look(&self.registry.lock().catalog))
    }

    /// Returns once the catalog has this nameserver's `address` and format level, however long that takes.
    pub async fn announce(&self, address: String) {
        let (id, level) = (self.config.own_id(), apogeemq_protocol::format::own_level());
        let moving = Action::MoveNameserver(Nameserver { id, address });
        let noting = Action::NoteLevel(ServerLevel { set: String::new(), id, level });
        while self.consensus.catch_up(Instant::now() + QUORUM_WAIT).await.is_err()
            || self.change(moving.clone()).await.is_err()
            || self.change(noting.clone()).await.is_err()
        {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Reviews the brokers for ever, and while this nameserver leads, commits what it finds.
    pub async fn judge_brokers(&self) {
        let (mut reviews, mut committing) = (interval(REVIEW_INTERVAL), FuturesUnordered::new());
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(_) = committing.next() => continue,
                _ = reviews.tick() => {}
            }
            let (now, leading) = (Instant::now(), self.consensus.status().leading);
            let catalog = &self.registry.lock().catalog;
            let brokers = catalog.brokers().map(|(broker, process)| (process, broker.alive));
            let mut verdicts = self.liveness.lock().review(now, leading, brokers);
            self.consensus.testify(self.liveness.lock().testimony(now));
            // Masters last, so that an election passes over a slave that has died with its master.
            verdicts.sort_by_key(|verdict| catalog.is_master(&verdict.process));
            // A verdict that is skipped or lost is reached again by a later review.
            if committing.is_empty() && !verdicts.is_empty() {
                let commands =
                    verdicts.into_iter().map(|verdict| self.command(Action::Judge(verdict)));
                let proposals = commands.filter(|command| catalog.plan(command).is_ok()).map(
                    |command| async move {
                        self.consensus.propose(&command, leading, now + QUORUM_WAIT).await
                    },
                );
                committing.push(join_all(proposals));
            }
        }
    }

    /// Returns once the catalog here shows the effect of `action`. Only to ensure what is there
    /// needs no quorum. Any other verdict does, because this nameserver may only be behind.
    async fn change(&self, action: Action) -> Result<(), Refusal> {
        let only_ensures = action.only_ensures();
        let (command, deadline) = (self.command(action), Instant::now() + QUORUM_WAIT);
        let mut current = self.consensus.refresh().await;
        loop {
            match self.plan(&command) {
                Ok(changes) if changes.is_empty() && (current || only_ensures) => return Ok(()),
                Err(refusal) if current || refusal.code() == RefusalCode::Invalid => {
                    return Err(refusal);
                }
                Ok(_) if current => {
                    let deadline = deadline.max(Instant::now() + COMMIT_WAIT);
                    match self.consensus.propose(&command, None, deadline).await? {
                        Fate::Applied(outcome) => return outcome,
                        Fate::Lost => sleep(RETRY_PAUSE).await,
                    }
                }
                _ => {}
            }
            self.consensus.catch_up(deadline).await?;
            current = true;
        }
    }

    /// Commits a master's motion without first asking the leader whether this catalog is current.
    /// If it is not, the nameserver that showed the master its revision has the motion too.
    async fn decide(&self, petition: Petition) -> Result<(), Refusal> {
        let command = self.command(Action::Decide(petition));
        let deadline = Instant::now() + COMMIT_WAIT;
        while !self.plan(&command)?.is_empty() {
            if Instant::now() >= deadline {
                return Err(self.consensus.no_quorum());
            }
            match self.consensus.propose(&command, None, deadline).await? {
                Fate::Applied(outcome) => return outcome,
                Fate::Lost => sleep(RETRY_PAUSE).await,
            }
        }
        Ok(())
    }

    fn plan(&self, command: &Command) -> Plan {
        self.registry.lock().catalog.plan(command)
    }

    fn command(&self, action: Action) -> Command {
        let limits = Limits {
            topics: self.config.max_topics,
            groups: self.config.max_groups,
            subscriptions: self.config.max_subscriptions,
            brokers: self.config.max_brokers,
            queues: self.config.max_queues,
        };
        Command { limits, action: Some(action) }
    }
}
