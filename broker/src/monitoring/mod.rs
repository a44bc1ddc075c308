//! What a broker shows to its monitor: whether it is ready, and its levels.

mod checkup;
pub(crate) mod events;
mod levels;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::{Env, Levels, Monitor, Subject};
use apogeemq_protocol::Timestamp;
use apogeemq_store::fs::FileSystem;
use apogeemq_store::{Retention, Store};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub(crate) use self::checkup::Checkup;
use crate::Config;
use crate::core::{Backlog, Duty, Outlook};
use crate::driver::CoreHandle;
use crate::peers::Mender;

/// For the core, and again for the disk. A scrape must get through when either is stuck.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

/// Gives the broker its entry with the process's monitor.
pub(crate) fn enrol(monitor: &Monitor, config: &Config) -> Monitor {
    let labels = [("set", config.name.clone()), ("broker", config.id.to_string())];
    let monitor = monitor.enrol(format!("broker {} of {}", config.id, config.name), &labels);
    monitor.enter(events::describe);
    monitor
}

/// One life of a broker.
#[derive(Debug)]
pub(crate) struct Vitals {
    env: Env,
    core: CoreHandle,
    store: Arc<Store>,
    mender: Arc<Mender>,
    log_dir: PathBuf,
    retention: Retention,
    max_subscriptions: usize,
    /// Held by the job that asks the disk, so that jobs do not pile up behind one that is stuck.
    disk_turn: Arc<Semaphore>,
}

/// What only the disk can tell.
struct DiskFindings {
    log_bytes: Option<u64>,
    missing_files: usize,
    expected_lifetime: Duration,
    /// For each backlog, unless it could not be read.
    ages: Vec<Option<Duration>>,
}

impl Vitals {
    pub fn new(
        config: &Config,
        env: Env,
        core: CoreHandle,
        store: Arc<Store>,
        mender: Arc<Mender>,
    ) -> Self {
        Self {
            env,
            core,
            store,
            mender,
            log_dir: config.data_dir.join("log"),
            retention: config.retention(),
            max_subscriptions: config.max_monitored_subscriptions,
            disk_turn: Arc::new(Semaphore::new(1)),
        }
    }

    async fn ask_disk(&self, backlogs: Arc<[Backlog]>) -> DiskFindings {
        let turn = self.disk_turn.clone().acquire_owned().await;
        let (store, fs, dir) = (self.store.clone(), self.env.fs.clone(), self.log_dir.clone());
        let (now, retention) = (self.env.now(), self.retention);
        let job = self.env.blocking(move || {
            let _turn = turn;
            DiskFindings {
                log_bytes: folder_bytes(&*fs, &dir),
                missing_files: store.missing_files().len(),
                expected_lifetime: store.expected_lifetime(retention, now),
                ages: backlogs.iter().map(|backlog| oldest_age(&store, backlog, now)).collect(),
            }
        });
        job.await
    }
}

impl Subject for Vitals {
    fn readiness(&self) -> Result<(), String> {
        readiness(&self.core.outlook.borrow())
    }

    fn measure<'a>(&'a self, out: &'a Levels) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let outlook = self.core.outlook.borrow().clone();
            levels::of_role(out, &outlook, readiness(&outlook).is_ok());
            levels::of_store(out, self.retention.max_age, self.mender.damaged_files());
            let Ok(Some(survey)) =
                timeout(ANSWER_LIMIT, self.core.survey(self.max_subscriptions)).await
            else {
                return;
            };
            levels::of_core(out, &survey);
            let backlogs = survey.mastery.map(|mastery| mastery.backlogs).unwrap_or_default();
            if let Ok(findings) = timeout(ANSWER_LIMIT, self.ask_disk(backlogs.clone())).await {
                levels::of_disk(out, &backlogs, &findings);
            }
        })
    }
}

fn readiness(outlook: &Outlook) -> Result<(), String> {
    let Outlook { me, view, .. } = outlook;
    let is_in_sync = view.member(me.id).is_some_and(|me| me.in_sync && !me.suspect);
    Err(match outlook.duty {
        _ if outlook.cut_off => "it is master, but can neither reach an in-sync slave nor have \
                                 the nameservers remove it"
            .into(),
        // It would not learn of a new master, nor that it had been taken out of the in-sync set.
        Duty::Follow { .. } if outlook.ready && !outlook.hears_quorum => {
            "it follows its master, but reaches no nameserver that has a quorum".into()
        }
        _ if outlook.ready => return Ok(()),
        _ if outlook.seen_version == 0 => "no nameserver has given it its role".into(),
        Duty::Complete { .. } => "it is master, and is fetching its log's end from slaves".into(),
        Duty::Follow { master, .. } if is_in_sync => {
            format!("it is not connected to its master, broker {master}")
        }
        Duty::Follow { master, .. } => {
            format!("it is not in sync with its master, broker {master}")
        }
        Duty::None if view.master == Some(me.id) => {
            "it is master, and is waiting for its disk and its slaves to begin the epoch".into()
        }
        Duty::None => "its set has no master".into(),
    })
}

/// Of the first waiting message of any queue. One queue that cannot be read may hold the oldest.
fn oldest_age(store: &Store, backlog: &Backlog, now: Timestamp) -> Option<Duration> {
    let oldest = backlog.first_waiting.iter().try_fold(now, |oldest, &(queue, offset)| {
        Some(oldest.min(store.time_at(queue, offset).ok()??))
    });
    Some(Duration::from_millis(now.0 - oldest?.0))
}

fn folder_bytes(fs: &dyn FileSystem, dir: &Path) -> Option<u64> {
    let sizes = fs.list(dir).ok()?.into_iter().map(|name| {
        match fs.open(&dir.join(name)).and_then(|file| file.size()) {
            // Retention has just removed it.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some(0),
            size => size.ok(),
        }
    });
    sizes.sum()
}
