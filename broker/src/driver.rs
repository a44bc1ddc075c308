//! The task that owns the core and carries out its effects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::{QueueId, Sequence};
use apogeemq_store::{Found, Store, StoreError, Tip};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::BrokerError;
use crate::core::{
    Cause, Core, Effect, Input, Now, Outcome, Output, Question, Readiness, Refused, Search,
    SessionId,
};

const TICK: Duration = Duration::from_millis(25);
const INBOX_CAPACITY: usize = 1024;
const MAX_SEARCHES: usize = 2;
const MAX_FOUND_MESSAGES: u32 = 1000;
const MAX_FOUND_BYTES: usize = 16 << 20;

/// What other tasks send to the driver.
#[derive(Debug)]
pub(crate) enum Command {
    Input(Input),
    /// The channel is unbounded, but the gateway's window and the core's outbox bound what is in it.
    Attach(SessionId, mpsc::UnboundedSender<Output>),
    Detach(SessionId),
    Describe {
        with_state: bool,
        reply: oneshot::Sender<Committed>,
    },
}

/// How far the log is committed.
#[derive(Debug)]
pub(crate) struct Committed {
    pub tip: Tip,
    pub expired_before: Sequence,
    /// The saved state at `tip`, if it was asked for.
    pub state: Bytes,
}

/// Reaches the core. The driver finishes its work and ends once every handle is gone.
#[derive(Clone, Debug)]
pub(crate) struct CoreHandle {
    commands: mpsc::Sender<Command>,
    pub readiness: watch::Receiver<Readiness>,
}

impl CoreHandle {
    /// Does nothing once the driver has failed; whoever waits for an answer then finds it dropped.
    pub async fn send(&self, command: Command) {
        let _ = self.commands.send(command).await;
    }

    pub async fn input(&self, input: Input) {
        self.send(Command::Input(input)).await;
    }

    pub async fn describe(&self, with_state: bool) -> Option<Committed> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Describe { with_state, reply }).await;
        answer.await.ok()
    }
}

pub(crate) struct Driver {
    env: Env,
    store: Arc<Store>,
    core: Core,
    commands: mpsc::Receiver<Command>,
    readiness: watch::Sender<Readiness>,
    sessions: BTreeMap<SessionId, mpsc::UnboundedSender<Output>>,
    jobs: FuturesUnordered<BoxFuture<'static, Result<Input, StoreError>>>,
    searches: Arc<Semaphore>,
}

pub(crate) fn now(env: &Env) -> Now {
    Now { instant: Instant::now(), wall: env.now() }
}

impl Driver {
    pub fn new(env: Env, store: Arc<Store>, core: Core) -> (Self, CoreHandle) {
        let (sender, commands) = mpsc::channel(INBOX_CAPACITY);
        let (readiness, watcher) = watch::channel(core.readiness());
        let (sessions, jobs) = Default::default();
        let searches = Arc::new(Semaphore::new(MAX_SEARCHES));
        let driver = Self { env, store, core, commands, readiness, sessions, jobs, searches };
        (driver, CoreHandle { commands: sender, readiness: watcher })
    }

    pub async fn run(mut self) -> Result<(), BrokerError> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut commands, mut effects, mut open) = (Vec::new(), Vec::new(), true);
        // With no job under way and records still pending, the disk is full: waiting will not help.
        while open || !self.jobs.is_empty() {
            let first = tokio::select! {
                biased;
                _ = ticks.tick() => Some(Input::Tick),
                Some(input) = self.jobs.next() => Some(input?),
                count = self.commands.recv_many(&mut commands, INBOX_CAPACITY), if open => {
                    open = count > 0;
                    None
                }
            };
            let now = now(&self.env);
            first.into_iter().for_each(|input| self.core.step(now, input));
            while let Some(Some(input)) = self.jobs.next().now_or_never() {
                self.core.step(now, input?);
            }
            let more = INBOX_CAPACITY - commands.len();
            commands.extend(std::iter::from_fn(|| self.commands.try_recv().ok()).take(more));
            commands.drain(..).for_each(|command| self.obey(now, command));

            self.core.end_turn(now, &mut effects)?;
            effects.drain(..).for_each(|effect| self.carry_out(effect));
            let readiness = self.core.readiness();
            self.readiness
                .send_if_modified(|known| std::mem::replace(known, readiness) != readiness);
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
            Command::Describe { with_state, reply } => {
                let state = self.core.state();
                let saved = if with_state { state.save() } else { Bytes::new() };
                let _ = reply.send(Committed {
                    tip: state.tip,
                    expired_before: state.expired_before,
                    state: saved,
                });
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Output(session, output) => match self.sessions.get(&session) {
                Some(outputs) => _ = outputs.send(output),
                None => self.core.step(now(&self.env), Input::Sent(session, usize::MAX)),
            },
            Effect::Write(records) => self.start(move |store| match store.append(&records) {
                Err(error) if error.is_disk_full() => Ok(Input::WriteRefused),
                result => result.map(|()| Input::Written(store.tip().next)),
            }),
            Effect::Sync => self.start(|store| store.sync().map(Input::Synced)),
            Effect::Load(load, amount) => self.start(move |store| {
                let records =
                    store.read_queue(load.queue, load.from, amount.messages, amount.bytes);
                Ok(Input::Loaded(load, records.map_err(unreadable)))
            }),
            Effect::Search(ticket, search) => {
                let (env, store, searches) =
                    (self.env.clone(), self.store.clone(), self.searches.clone());
                self.jobs.push(Box::pin(async move {
                    let _turn = searches.acquire().await;
                    let outcome = env.blocking(move || answer(&store, search)).await;
                    Ok(Input::Searched(ticket, outcome.map_err(unreadable)))
                }));
            }
        }
    }

    fn start(&mut self, job: impl FnOnce(&Store) -> Result<Input, StoreError> + Send + 'static) {
        let store = self.store.clone();
        self.jobs.push(self.env.blocking(move || job(&store)).boxed());
    }
}

fn answer(
    store: &Store,
    Search { topic, epoch, bounds, question }: Search,
) -> Result<Outcome, StoreError> {
    match question {
        Question::OffsetsAt(time) => {
            let offsets = (0..).zip(bounds).map(|(number, (start, end))| {
                Ok(store
                    .offset_at_time(QueueId { topic, number }, time)?
                    .map_or(end, |at| at.clamp(start, end)))
            });
            Ok(Outcome::Offsets { epoch, offsets: offsets.collect::<Result<_, StoreError>>()? })
        }
        Question::Find { needle, committed, limit } => {
            let limit = limit.min(MAX_FOUND_MESSAGES) as usize;
            let mut runs = store.find(topic, &needle, committed, limit, MAX_FOUND_BYTES)?;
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

fn unreadable(error: StoreError) -> Refused {
    if matches!(error, StoreError::Damaged { .. }) { Cause::Damaged } else { Cause::Unavailable }
        .because(error)
}
