//! The task that owns the core and carries out its effects.

mod handle;
mod hunt;
mod rig;
pub(crate) mod search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::wire::LogPosition;
use apogeemq_store::{DueQuery, Store, StoreError};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use metrics::Histogram;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use tokio_util::sync::CancellationToken;

pub(crate) use self::handle::{Command, Committed, CoreHandle};
pub(crate) use self::rig::Probed;
use self::rig::Rig;
use crate::BrokerError;
use crate::allowance::Allowance;
use crate::controls::Controls;
use crate::core::{
    Cause, Core, DueLoad, Effect, Input, Now, Outcome, Outlook, Output, Rebuild, Refused,
    SHIPMENT_BYTES, SessionId, Shipment, SlaveMessage,
};
use crate::monitoring::events::{self, Outflow};
use crate::peers::{Mender, Peers};

const TICK: Duration = Duration::from_millis(25);
const INBOX_CAPACITY: usize = 1024;
/// Each page reads its file's whole table of runs.
const PINNED_PAGE_BYTES: usize = 4 << 20;
const MAX_SEARCHES: usize = 2;
/// Each reads a whole record.
const MAX_LOCATES: usize = 4;
/// The memory for the messages that both have found, until their clients have them.
const FOUND_BYTES: usize = 64 << 20;

pub(crate) struct Driver {
    env: Env,
    store: Arc<Store>,
    core: Core,
    commands: mpsc::Receiver<Command>,
    outlook: watch::Sender<Outlook>,
    to_master: watch::Sender<Option<(u64, SlaveMessage)>>,
    position: Arc<Mutex<LogPosition>>,
    rebuild: Option<oneshot::Sender<Rebuild>>,
    mender: Arc<Mender>,
    sessions: BTreeMap<SessionId, mpsc::UnboundedSender<Output>>,
    jobs: FuturesUnordered<BoxFuture<'static, Result<Input, StoreError>>>,
    searches: Arc<Semaphore>,
    locates: Arc<Semaphore>,
    found: Allowance,
    outflow: Outflow,
    sync_time: Histogram,
    rig: Option<Rig>,
}

pub(crate) fn now(env: &Env) -> Now {
    Now { instant: Instant::now(), wall: env.now() }
}

impl Driver {
    /// Also returns where it says that the store has to be rebuilt.
    pub fn new(
        env: Env,
        store: Arc<Store>,
        core: Core,
        controls: Option<Controls>,
        stop: CancellationToken,
    ) -> (Self, CoreHandle, oneshot::Receiver<Rebuild>) {
        let ((sender, commands), (rebuild, rebuilds)) =
            (mpsc::channel(INBOX_CAPACITY), oneshot::channel());
        let (outlook, to_master, position) =
            (watch::Sender::new(core.outlook()), watch::Sender::default(), Arc::default());
        let handle = CoreHandle {
            commands: sender,
            outlook: outlook.subscribe(),
            to_master: to_master.subscribe(),
            position: Arc::clone(&position),
            meters: core.meters.clone(),
        };
        let mender = Arc::new(Mender::new(
            Peers { env: env.clone(), store: store.clone(), outlook: outlook.subscribe() },
            stop,
        ));
        let (sessions, jobs) = Default::default();
        let (searches, rebuild) = (Arc::new(Semaphore::new(MAX_SEARCHES)), Some(rebuild));
        let driver = Self {
            env,
            store,
            core,
            commands,
            outlook,
            to_master,
            position,
            rebuild,
            mender,
            sessions,
            jobs,
            searches,
            locates: Arc::new(Semaphore::new(MAX_LOCATES)),
            found: Allowance::new(FOUND_BYTES),
            outflow: Outflow::new(),
            sync_time: events::sync_time(),
            rig: controls.map(Rig::new),
        };
        driver.publish();
        (driver, handle, rebuilds)
    }

    pub fn mender(&self) -> Arc<Mender> {
        self.mender.clone()
    }

    pub async fn run(mut self) -> Result<(), BrokerError> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut commands, mut effects, mut open) = (Vec::new(), Vec::new(), true);
        let mut next_timer = None;
        // With no job under way and records still pending, the disk is full: waiting will not help.
        while open || !self.jobs.is_empty() {
            let first = tokio::select! {
                biased;
                _ = ticks.tick() => {
                    // Tokio would allow a hundred long turns in a row, while heartbeats wait.
                    tokio::task::yield_now().await;
                    Some(Input::Tick)
                }
                // A turn with no input fires what is due.
                () = async { sleep_until(next_timer.unwrap_or_else(Instant::now)).await }, if next_timer.is_some() => None,
                Some(input) = self.jobs.next() => Some(input?),
                count = self.commands.recv_many(&mut commands, INBOX_CAPACITY), if open => {
                    open = count > 0;
                    None
                }
            };
            let real = now(&self.env);
            let now = self.rig.as_mut().map_or(real, |rig| rig.time(real, &mut self.core));
            first.into_iter().for_each(|input| self.core.step(now, input));
            while let Some(Some(input)) = self.jobs.next().now_or_never() {
                self.core.step(now, input?);
            }
            let more = INBOX_CAPACITY - commands.len();
            commands.extend(std::iter::from_fn(|| self.commands.try_recv().ok()).take(more));
            if let Some(rig) = &mut self.rig {
                rig.screen((now, &mut self.core), &mut commands, &mut effects);
            }
            commands.drain(..).for_each(|command| self.obey(now, command));

            self.core.end_turn(now, &mut effects)?;
            if let Some(rig) = &mut self.rig {
                rig.end_turn(now, &self.core, &mut effects);
            }
            // First, so that whoever gets an answer finds the outlook that goes with it.
            self.publish();
            effects.drain(..).for_each(|effect| self.carry_out(effect));
            if self.store.wants_spare() {
                self.start(|store| {
                    // If it fails, the writer allocates as it goes, and meets the cause itself.
                    _ = store.make_spare();
                    Ok(Input::Tick)
                });
            }
            next_timer = self
                .core
                .next_timer(now)
                .filter(|&wait| wait < TICK)
                .map(|wait| real.instant + wait);
        }
        let store = self.store;
        Ok(self.env.blocking(move || store.finish()).await?)
    }

    fn obey(&mut self, now: Now, command: Command) {
        match command {
            Command::Input(input) => self.core.step(now, input),
            Command::Attach(session, outputs) => _ = self.sessions.insert(session, outputs),
            Command::Detach(session) => {
                self.sessions.remove(&session);
                self.core.step(now, Input::Sent(session, usize::MAX));
            }
            Command::Survey(limit, reply) => _ = reply.send(self.core.survey(now, limit)),
            Command::Limited(from, reply) => _ = reply.send(self.core.limited_topics(from)),
            Command::Probe(_) => {}
            Command::Describe { with_state, reply } => {
                let state = self.core.state();
                let saved = if with_state { state.save() } else { Bytes::new() };
                let _ = reply.send(Committed {
                    tip: state.tip,
                    catalog_version: state.catalog_version,
                    expired_before: state.expired_before,
                    state: saved,
                    pins: state.pins.clone(),
                });
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Output(session, output) => match self.sessions.get(&session) {
                Some(outputs) => {
                    self.outflow.add(&output);
                    let _ = outputs.send(output);
                }
                None => self.core.step(now(&self.env), Input::Sent(session, usize::MAX)),
            },
            Effect::Write(records) => self.start(move |store| match store.append(&records) {
                Err(error) if error.is_disk_full() || error.is_out_of_files() => {
                    Ok(Input::WriteRefused { disk_full: error.is_disk_full() })
                }
                result => result.map(|()| Input::Written(store.tip().next)),
            }),
            Effect::Continue(topic) => self
                .jobs
                .push(tokio::task::yield_now().map(move |()| Ok(Input::Continue(topic))).boxed()),
            Effect::Sync => {
                let (time, since) = (self.sync_time.clone(), Instant::now());
                self.start(move |store| {
                    store.sync().inspect(|_| time.record(since.elapsed())).map(Input::Synced)
                })
            }
            Effect::Cut(end) => {
                self.start(move |store| store.cut(end).map(|()| Input::Cut(store.tip().next)))
            }
            Effect::Load(load, amount) => self.start_read(
                move |store| store.read_queue(load.queue, load.from, amount.messages, amount.bytes),
                move |records| Input::Loaded(load, records),
            ),
            Effect::LoadDue(epoch, query) => {
                let load = load_due(self.mender.clone(), query);
                self.jobs.push(load.map(move |load| Ok(Input::DueLoaded(epoch, load))).boxed());
            }
            Effect::ReadLog(session, from) => {
                self.start_read(
                    move |store| store.read_log(from, SHIPMENT_BYTES),
                    move |records| Input::LogRead(session, from, records),
                );
            }
            // Not mended on the spot: the peer may be asking because it has the same damage.
            Effect::Fetch { ticket, range, empty } => self.start(move |store| {
                let shipment = store.read_log(range.start, SHIPMENT_BYTES).map(|records| {
                    let records =
                        records.into_iter().filter(|record| range.contains(&record.sequence()));
                    Outcome::Records(Shipment { records: records.map(Arc::new).collect(), ..empty })
                });
                Ok(Input::Searched(ticket, shipment.map_err(unreadable)))
            }),
            Effect::FetchPinned { ticket, range, pins } => {
                let mender = self.mender.clone();
                self.start(move |store| {
                    let page = store.read_pinned(range, &pins, PINNED_PAGE_BYTES);
                    let page = page.inspect_err(|error| mender.note(error)).map_err(unreadable);
                    Ok(Input::Searched(ticket, page.map(Outcome::Pinned)))
                })
            }
            Effect::Search(ticket, search) => {
                let (mender, searches, search) =
                    (self.mender.clone(), self.searches.clone(), Arc::new(search));
                let (allowance, has_left) = (self.found.clone(), self.has_left(ticket.session));
                self.jobs.push(Box::pin(async move {
                    let _turn = searches.acquire().await;
                    if let Some(refused) = has_left() {
                        return Ok(Input::Searched(ticket, Err(refused)));
                    }
                    let outcome = mender.read(move |store| search::answer(store, &search)).await;
                    let outcome =
                        outcome.map_err(unreadable).and_then(|it| allowance.cover_outcome(it));
                    Ok(Input::Searched(ticket, outcome))
                }));
            }
            Effect::Locate(locate, pins) => {
                let (mender, locates) = (self.mender.clone(), self.locates.clone());
                let (allowance, handle) = (self.found.clone(), locate.handle);
                let has_left = self.has_left(locate.ticket.session);
                self.jobs.push(Box::pin(async move {
                    let _turn = locates.acquire().await;
                    if let Some(refused) = has_left() {
                        return Ok(Input::Located(locate, Err(refused)));
                    }
                    let found =
                        mender.read(move |store| search::locate(store, handle, &pins)).await;
                    let found = found
                        .map_err(unreadable)
                        .and_then(|found| Ok(allowance.cover_runs(Vec::from_iter(found))?.pop()));
                    Ok(Input::Located(locate, found))
                }));
            }
            Effect::ToMaster(link, message) => {
                _ = self.to_master.send_replace(Some((link, message)))
            }
            Effect::Rebuild(rebuild) => _ = self.rebuild.take().map(|wanted| wanted.send(rebuild)),
        }
    }

    /// Tells later whether a session has ended, so that what it had asked need not be read.
    fn has_left(&self, session: SessionId) -> impl FnOnce() -> Option<Refused> + use<> {
        let outputs = self.sessions.get(&session).map(mpsc::UnboundedSender::downgrade);
        let is_gone = move || outputs.and_then(|it| it.upgrade()).is_none();
        || is_gone().then(|| Cause::Unavailable.because("its connection has closed"))
    }

    fn publish(&self) {
        let (outlook, (tip, committed)) = (self.core.outlook(), self.core.position());
        self.outlook
            .send_if_modified(|known| (*known != outlook).then(|| *known = outlook).is_some());
        *self.position.lock() =
            LogPosition { epoch: tip.epoch.0, end: tip.next.0, committed: committed.0 };
    }

    fn start_read<T: Send + 'static>(
        &mut self,
        read: impl Fn(&Store) -> Result<T, StoreError> + Clone + Send + 'static,
        input: impl FnOnce(Result<T, Refused>) -> Input + Send + 'static,
    ) {
        let mender = self.mender.clone();
        self.jobs
            .push(Box::pin(async move { Ok(input(mender.read(read).await.map_err(unreadable))) }));
    }

    fn start(&mut self, job: impl FnOnce(&Store) -> Result<Input, StoreError> + Send + 'static) {
        let store = self.store.clone();
        self.jobs.push(self.env.blocking(move || job(&store)).boxed());
    }
}

async fn load_due(mender: Arc<Mender>, query: DueQuery) -> Result<DueLoad, Refused> {
    let read = move |store: &Store| store.read_due(&query);
    let mut page = mender.read(read.clone()).await.map_err(unreadable)?;
    if let Some((_, error)) = &page.unreadable
        && mender.mend(error).await
    {
        page = mender.read(read).await.map_err(unreadable)?;
    }
    let fault = page.unreadable.map(|(key, error)| (key, unreadable(error)));
    Ok(DueLoad { runs: page.runs, next: page.next, unreadable: fault })
}

fn unreadable(error: StoreError) -> Refused {
    if matches!(error, StoreError::Damaged { .. }) { Cause::Damaged } else { Cause::Unavailable }
        .because(error)
}
