//! Everything that one client is sending to one topic: its window, its route and its lanes.

mod dispatch;

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::batch::{Load, Promise};
use super::consignment::{Consignment, Unfinished};
use super::flight::Concluded;
use super::lanes::{Lanes, Placed};
use super::parcel::{self, Parcel, Selector};
use super::pending::Results;
use super::receipt::{self, Fate};
use super::terms::Terms;
use super::ticket::Ticket;
use crate::Error;
use crate::cluster::{RouteWatch, Routes};
use crate::context::{Context, OnDrop};
use crate::meter::{self, SendMeter, Sent};

pub(crate) struct Pipeline {
    pub(super) topic: String,
    pub(super) routes: Arc<Routes>,
    pub(super) meter: SendMeter,
    context: Arc<Context>,
    window: Load,
    state: Mutex<State>,
    needs_route: Notify,
    has_earlier_alarm: Notify,
    /// Signals that runs have finished or that the line has become shorter.
    progress: Notify,
    /// Ends its task.
    retired: Notify,
}

struct State {
    /// While this shows a change that `lanes` does not have yet, sends wait in line.
    route: RouteWatch,
    lanes: Option<Lanes>,
    /// When the lanes are next reviewed. Leaving it early spares most batches a timer.
    alarm: Option<Instant>,
    unfinished: Unfinished,
    /// The sends that wait for a route or for room, in the order of their ids.
    ///
    /// The line holds the messages themselves, and whoever makes room moves them on. If each sender
    /// did that for itself, their order would be the scheduler's, and one who is not being polled
    /// would hold up the rest.
    line: VecDeque<Waiting>,
    next_id: u128,
    is_closed: bool,
    /// The first failure since it was closed.
    drain_error: Option<Error>,
}

impl State {
    fn is_idle(&self) -> bool {
        self.line.is_empty() && self.unfinished.serials.is_empty()
    }
}

struct Waiting {
    parcels: Vec<Parcel>,
    selector: Option<Selector>,
    terms: Terms,
    first_id: u128,
    deadline: Instant,
    sender: oneshot::Sender<Results>,
}

enum Admission {
    Placed(Placed),
    InLine(oneshot::Receiver<Results>),
}

impl Pipeline {
    pub fn spawn(
        context: &Arc<Context>,
        routes: &Arc<Routes>,
        topic: &str,
        window: Load,
    ) -> Arc<Self> {
        let mut route = routes.watch(topic);
        route.mark_changed();
        let pipeline = Arc::new(Self {
            topic: topic.into(),
            routes: routes.clone(),
            meter: SendMeter::new(topic),
            context: context.clone(),
            window,
            state: Mutex::new(State {
                route,
                lanes: None,
                alarm: None,
                unfinished: Unfinished::default(),
                line: VecDeque::new(),
                next_id: receipt::first_id(context),
                is_closed: false,
                drain_error: None,
            }),
            needs_route: Notify::new(),
            has_earlier_alarm: Notify::new(),
            progress: Notify::new(),
            retired: Notify::new(),
        });
        let (for_task, for_stop) = (pipeline.clone(), pipeline.clone());
        let stop = OnDrop(move || for_stop.stop());
        context.spawn(async move {
            let _stop = stop;
            let work =
                async { tokio::join!(biased; for_task.follow_cluster(), for_task.fetch_routes()) };
            tokio::select! {
                biased;
                () = for_task.retired.notified() => {}
                _ = work => {}
            }
        });
        pipeline
    }

    /// Puts messages in a batch, as soon as the route is known and the window has room.
    pub(super) async fn submit(
        self: &Arc<Self>,
        parcels: impl AsRef<[Parcel]> + Into<Vec<Parcel>>,
        selector: Option<&Selector>,
        terms: Terms,
    ) -> Results {
        let (deadline, count) = (self.context.deadline(), parcels.as_ref().len());
        let (id, admission) = {
            let mut state = self.state.lock();
            let id = state.next_id;
            state.next_id += count as u128;
            (id, self.admit(&mut state, parcels, selector, terms, id, deadline))
        };
        match admission {
            Ok(Admission::Placed(placed)) => {
                // A loop of sends never waits until the window is full, and would keep the link's
                // task off this thread until then.
                if placed.closed_a_batch {
                    tokio::task::yield_now().await;
                }
                placed.results
            }
            // Boxed, to keep the future of the common case small.
            Ok(Admission::InLine(turn)) => {
                Box::pin(self.wait_in_line(turn, id, count, deadline)).await
            }
            Err(error) => self.refuse(id, count, error),
        }
    }

    /// Whether a body of that size is known to be over the limit. Small ones are spared the lock.
    pub(super) fn would_refuse(&self, body_bytes: usize) -> bool {
        let is_over = |lanes: &Lanes| body_bytes > lanes.route.limits.max_body_bytes;
        body_bytes > 1 << 20 && self.state.lock().lanes.as_ref().is_some_and(is_over)
    }

    pub(super) async fn flush(&self) {
        let horizon = self.state.lock().unfinished.next_serial;
        self.until(|state| state.unfinished.serials.first().is_none_or(|&s| s >= horizon)).await;
    }

    /// Refuses further sends and waits for the others. Returns the first failure among those.
    pub async fn drain(&self) -> Result<(), Error> {
        self.state.lock().is_closed = true;
        // A sender who is no longer polled stays in line past its deadline.
        _ = timeout_at(self.context.deadline(), self.until(State::is_idle)).await;
        self.flush().await;
        self.state.lock().drain_error.take().map_or(Ok(()), Err)
    }

    /// Ends its task unless a send is under way, and says whether it did. Nobody may send after that.
    pub fn retire_if_idle(&self) -> bool {
        let is_idle = self.state.lock().is_idle();
        if is_idle {
            self.retired.notify_one();
        }
        is_idle
    }

    /// Tells the senders of runs their fates, and gives their room to those in line.
    fn conclude(self: &Arc<Self>, concluded: Concluded) {
        let failed = concluded.iter().filter_map(|(promise, fate)| match fate {
            Fate::NotStored(error) | Fate::Unknown(error) => Some((promise.load.messages, error)),
            _ => None,
        });
        let failure = failed.clone().next().map(|(_, error)| error.clone());
        if let Some(error) = &failure {
            let messages: usize = failed.map(|(messages, _)| messages).sum();
            tracing::warn!(topic = self.topic, messages, "a batch failed: {error}");
        }
        if meter::IS_ON {
            self.measure(&concluded);
        }
        concluded.iter().for_each(|(promise, fate)| promise.outcome.set(fate.clone()));

        let mut state = self.state.lock();
        for (promise, _) in &concluded {
            state.unfinished.load -= promise.load;
            state.unfinished.serials.remove(&promise.serial);
        }
        if state.is_closed && state.drain_error.is_none() {
            state.drain_error = failure;
        }
        self.advance_line(&mut state);
    }

    fn measure(&self, concluded: &Concluded) {
        let batch = |(promise, fate): &(Promise, Fate)| (promise.deadline, fate.as_sent());
        for runs in concluded.chunk_by(|one, other| batch(one) == batch(other)) {
            let (deadline, result) = batch(&runs[0]);
            let messages = runs.iter().map(|(promise, _)| promise.load.messages).sum();
            self.meter.batch(result, messages, deadline - self.context.timeout);
        }
    }

    /// The results of `count` messages that never joined a batch.
    fn refuse(&self, first_id: u128, count: usize, error: Error) -> Results {
        self.meter.count(Sent::NotStored, count);
        Results::refused(first_id, error)
    }

    fn admit(
        self: &Arc<Self>,
        state: &mut State,
        parcels: impl AsRef<[Parcel]> + Into<Vec<Parcel>>,
        selector: Option<&Selector>,
        terms: Terms,
        first_id: u128,
        deadline: Instant,
    ) -> Result<Admission, Error> {
        if state.is_closed {
            return Err(Error::Closed);
        }
        let load = parcel::load(parcels.as_ref());
        let consignment =
            Consignment { parcels: parcels.as_ref(), selector, terms, load, first_id, deadline };
        let is_first = state.line.is_empty();
        if let Some(placed) = self.try_place(state, &consignment, is_first)? {
            return Ok(Admission::Placed(placed));
        }
        if state.lanes.is_none() {
            self.needs_route.notify_one();
        }
        let (sender, turn) = oneshot::channel();
        let (parcels, selector) = (parcels.into(), selector.cloned());
        state.line.push_back(Waiting { parcels, selector, terms, first_id, deadline, sender });
        Ok(Admission::InLine(turn))
    }

    /// Refuses the messages, or places them, or returns `None` if they have to wait.
    fn try_place(
        self: &Arc<Self>,
        state: &mut State,
        consignment: &Consignment<'_>,
        is_first: bool,
    ) -> Result<Option<Placed>, Error> {
        let is_current = !state.route.has_changed().unwrap_or(false);
        let Some(lanes) = state.lanes.as_mut().filter(|_| is_current) else {
            consignment.parcels.iter().try_for_each(|parcel| parcel.check(None))?;
            return Ok(None);
        };
        lanes.check(consignment.parcels, consignment.load, &self.context)?;
        let held = state.unfinished.load;
        if !is_first || held.messages > 0 && !(held + consignment.load).within(self.window) {
            return Ok(None);
        }
        let placed = lanes.place(consignment, &mut state.unfinished, &self.context)?;
        Ticket::offer(self, lanes.route.topic_id, &mut lanes.lanes[placed.lane]);
        self.set_alarm(state, Some(consignment.deadline));
        Ok(Some(placed))
    }

    fn advance_line(self: &Arc<Self>, state: &mut State) {
        while let Some(waiting) = state.line.pop_front() {
            let Waiting { ref parcels, ref selector, terms, first_id, deadline, .. } = waiting;
            let (selector, load) = (selector.as_ref(), parcel::load(parcels));
            let consignment = Consignment { parcels, selector, terms, load, first_id, deadline };
            let results = match self.try_place(state, &consignment, true) {
                Ok(Some(placed)) => placed.results,
                Err(error) => self.refuse(first_id, parcels.len(), error),
                Ok(None) => {
                    state.line.push_front(waiting);
                    break;
                }
            };
            _ = waiting.sender.send(results);
        }
        self.progress.notify_waiters();
    }

    async fn wait_in_line(
        self: &Arc<Self>,
        mut turn: oneshot::Receiver<Results>,
        id: u128,
        count: usize,
        deadline: Instant,
    ) -> Results {
        let leave = OnDrop(|| {
            let mut state = self.state.lock();
            if let Ok(index) = state.line.binary_search_by_key(&id, |waiting| waiting.first_id) {
                state.line.remove(index);
                self.advance_line(&mut state);
            }
        });
        if let Ok(Ok(results)) = timeout_at(deadline, &mut turn).await {
            return results;
        }
        // Only once it has left the line is it certain whether the message went into a batch.
        drop(leave);
        turn.try_recv().unwrap_or_else(|_| {
            let has_route = self.state.lock().lanes.is_some();
            let cause = if has_route {
                "the send window stayed full, because earlier sends got no answer".into()
            } else {
                self.routes.nameservers.obstacle()
            };
            self.refuse(id, count, self.context.timed_out(cause))
        })
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let progress = pin!(self.progress.notified());
            if holds(&self.state.lock()) {
                return;
            }
            progress.await;
        }
    }

    /// Asks for the route whenever sends wait for one.
    async fn fetch_routes(&self) {
        let wanted = |state: &State| !state.line.is_empty() && state.route.borrow().route.is_none();
        loop {
            if !wanted(&self.state.lock()) {
                self.needs_route.notified().await;
                continue;
            }
            match self.routes.fetch(&self.topic, true, self.context.deadline()).await {
                // Those in line have deadlines of their own.
                Ok(_) | Err(Error::Timeout { .. }) => {}
                Err(error) => self.dismiss_line(&error),
            }
        }
    }

    fn dismiss_line(&self, error: &Error) {
        let line = std::mem::take(&mut self.state.lock().line);
        for waiting in line {
            let refused = self.refuse(waiting.first_id, waiting.parcels.len(), error.clone());
            _ = waiting.sender.send(refused);
        }
        self.progress.notify_waiters();
    }

    /// Fails whatever is left when the pipeline's task ends, as it does with its runtime.
    fn stop(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let orphans = state.lanes.take().map_or(Vec::new(), |lanes| lanes.lanes);
        drop(state);
        self.dismiss_line(&Error::Closed);
        self.abandon(orphans, &Error::Closed, Concluded::new());
    }
}
