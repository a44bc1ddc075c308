//! A simulated machine, and the process that runs on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_broker::Broker;
use apogeemq_client::Client;
use apogeemq_nameserver::Nameserver;
use apogeemq_node::{Clock, Env};
use apogeemq_protocol::Timestamp;
use apogeemq_trial::Event;
use apogeemq_trial::workload::Trial;
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::disk::Disk;
use crate::logs::SPEAKER;
use crate::network::{Host, Network};

/// The wall-clock time at which every run begins.
const DAWN: Timestamp = Timestamp(1_800_000_000_000);

/// What a machine runs.
#[derive(Clone)]
pub enum Program {
    Nameserver(apogeemq_nameserver::Config),
    Broker(apogeemq_broker::Config),
    /// A client of these nameservers, with this time-out.
    Client(String, Duration, Errand),
}

#[derive(Clone)]
pub enum Errand {
    Serve(Trial, usize),
    Direct(Arc<dyn Fn(Client) -> BoxFuture<'static, ()> + Send + Sync>),
}

/// How a process is ended from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    Kill,
    PowerCut,
}

pub struct Machine {
    pub name: &'static str,
    pub program: Program,
    pub disk: Disk,
    pub process: Option<Process>,
    /// How far its wall clock is off at each start, at most.
    pub skew: Duration,
    /// How many starts in a row have failed for damage.
    refusals: u32,
    host: Host,
    network: Network,
    rng: Rng,
}

pub struct Process {
    runtime: Runtime,
    /// When it began, by the world's time and by its own.
    began: (Duration, Instant),
    main: JoinHandle<Result<(), String>>,
    pub terminate: CancellationToken,
    pub clock: Arc<WallClock>,
    pub progress: Arc<Progress>,
    pub is_frozen: bool,
    /// What ends it when its disk comes to its break.
    pub doom: Option<Death>,
    /// Whether its syncs have been made to fail.
    pub may_fail: bool,
    found_disk_full: bool,
}

#[derive(Default)]
pub struct Progress {
    broker_has_started: AtomicBool,
    /// For a broker, whether it has been in sync since it started.
    pub is_ready: AtomicBool,
}

#[derive(Debug)]
pub struct WallClock {
    began: (Timestamp, Instant),
    pub jump_ms: AtomicI64,
}

impl Machine {
    pub fn new(name: String, program: Program, host: Host, network: Network, mut rng: Rng) -> Self {
        let (name, disk) = (name.leak(), Disk::new(rng.fork()));
        Self {
            name,
            program,
            disk,
            process: None,
            skew: Duration::ZERO,
            refusals: 0,
            host,
            network,
            rng,
        }
    }

    pub fn start(&mut self, now: Duration) {
        self.network.restore_power(self.host);
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime without I/O needs nothing");
        let entered = runtime.enter();
        let skew = self.skew.as_millis() as i64;
        let wall = Timestamp(DAWN.plus(now).0.saturating_add_signed(self.rng.i64(-skew..=skew)));
        let clock =
            Arc::new(WallClock { began: (wall, Instant::now()), jump_ms: AtomicI64::new(0) });
        let (terminate, progress) = (CancellationToken::new(), Arc::default());
        let main = tokio::spawn(self.main(&clock, terminate.clone(), Arc::clone(&progress)));
        let began = (now, Instant::now());
        drop(entered);
        let (is_frozen, doom, may_fail, found_disk_full) = Default::default();
        self.process = Some(Process {
            runtime,
            began,
            main,
            terminate,
            clock,
            progress,
            is_frozen,
            doom,
            may_fail,
            found_disk_full,
        });
    }

    /// Runs it from `now` to `until`. If its process ends, the result has any error that no fault
    /// of its disk explains.
    pub fn run(&mut self, now: Duration, until: Duration) -> Option<Result<(), String>> {
        let process = self.process.as_mut().filter(|process| !process.is_frozen)?;
        SPEAKER.set(self.name);
        process.found_disk_full |= self.disk.is_full;
        let own_time = |time: Duration| process.began.1 + (time - process.began.0);
        let entered = process.runtime.enter();
        let (missed, has_broken) = (own_time(now) - Instant::now(), self.disk.work(now));
        drop(entered);
        if let Some(death) = process.doom.filter(|_| has_broken) {
            self.end(death);
            return Some(Ok(()));
        }
        process.runtime.block_on(async {
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            tokio::time::sleep_until(own_time(until)).await;
        });
        if !process.main.is_finished() {
            return None;
        }
        let result =
            (&mut process.main).now_or_never()?.unwrap_or_else(|panic| Err(panic.to_string()));
        tracing::info!("its process has ended: {result:?}");
        let is_damaged = result.as_ref().is_err_and(|error| error.contains("is damaged"));
        self.refusals = if is_damaged { self.refusals + 1 } else { 0 };
        // A nameserver stops when its disk is full. A broker that runs must not.
        let is_broker = process.progress.broker_has_started.load(Relaxed);
        let may_fail = process.may_fail
            || is_damaged && self.disk.has_rotted()
            || process.found_disk_full && !is_broker;
        self.end(Death::Kill);
        Some(if may_fail { Ok(()) } else { result })
    }

    /// Whether a fault that is over still has it in its grip.
    pub fn is_still_ailing(&self, now: Duration) -> bool {
        let is_stopping = |process: &Process| process.terminate.is_cancelled();
        self.disk.has_late_jobs(now) || self.process.as_ref().is_none_or(is_stopping)
    }

    /// A broker with damage and no peer in sync stays down until its operator restores the file.
    pub fn restore_if_it_cannot_start(&mut self) {
        if self.refusals > 20 {
            tracing::warn!("the files of {} are restored", self.name);
            self.disk.restore();
            self.refusals = 0;
        }
    }

    /// A power cut also takes the unsynced writes of a process that has ended already.
    pub fn end(&mut self, death: Death) {
        if death == Death::PowerCut {
            self.network.cut_power(self.host);
        }
        self.disk.detach(death == Death::PowerCut);
        self.process = None;
    }

    fn main(
        &mut self,
        clock: &Arc<WallClock>,
        terminate: CancellationToken,
        progress: Arc<Progress>,
    ) -> BoxFuture<'static, Result<(), String>> {
        let (sockets, seed) = (self.network.socket_layer(self.host), self.rng.u64(..));
        let mut env = Env::system().with_seed(seed);
        (env.fs, env.network) = (Arc::new(self.disk.fs.clone()), Arc::new(sockets.clone()));
        (env.clock, env.workers) = (clock.clone(), self.disk.inbox.clone());
        match self.program.clone() {
            Program::Nameserver(config) => Box::pin(async move {
                let nameserver = Nameserver::start(config, env).await.map_err(|e| e.to_string())?;
                progress.is_ready.store(true, Relaxed);
                let failure = terminate.run_until_cancelled(nameserver.failed()).await;
                nameserver.shutdown().await;
                failure.map_or(Ok(()), |error| Err(error.to_string()))
            }),
            Program::Broker(config) => Box::pin(async move {
                let broker = Broker::start(config, env).await.map_err(|e| e.to_string())?;
                progress.broker_has_started.store(true, Relaxed);
                let watch = async {
                    progress.is_ready.store(broker.ready().await.is_ok(), Relaxed);
                    broker.failed().await
                };
                match terminate.run_until_cancelled(watch).await {
                    Some(failure) => Err(failure.to_string()),
                    None => broker.shutdown().await.map_err(|error| error.to_string()),
                }
            }),
            Program::Client(nameservers, timeout, errand) => {
                let clock = clock.clone();
                let builder =
                    Client::builder(nameservers).timeout(timeout).dialer(sockets).seed(seed);
                let connecting =
                    builder.wall_clock(move || clock.now().into()).connect_in_background();
                let seed = self.rng.u64(..);
                Box::pin(async move {
                    let client = connecting.await.map_err(|error| error.to_string())?;
                    progress.is_ready.store(true, Relaxed);
                    let work = match errand.clone() {
                        Errand::Serve(trial, number) => {
                            trial.serve(client.clone(), number, seed).boxed()
                        }
                        Errand::Direct(direct) => direct(client.clone()),
                    };
                    terminate.run_until_cancelled(work).await;
                    if let Errand::Serve(trial, _) = errand {
                        trial.history().record(Event::Leaving);
                    }
                    // It fails if what it waits for is cut off.
                    _ = client.shutdown().await;
                    Ok(())
                })
            }
        }
    }
}

impl Clock for WallClock {
    fn now(&self) -> Timestamp {
        let steady = self.began.0.plus(self.began.1.elapsed());
        Timestamp(steady.0.saturating_add_signed(self.jump_ms.load(Relaxed)))
    }
}
