//! A link: the connection to one server, and its successors.
//!
//! Work reaches a link as [`Job`]s. The link asks a job for its request only when it is ready to
//! write it, which is what lets a batch keep growing until then. It tells each job how it ended,
//! at the latest at the job's deadline, whether or not there is a connection.

mod call;
mod connection;
mod dial;
#[cfg(feature = "tls")]
mod tls;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::wire::{request, response};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

#[cfg(feature = "tls")]
pub(crate) use self::tls::TlsDialer;
pub(crate) use call::FromReply;
pub(crate) use dial::{Rebuff, TcpDialer, ask_once};

use crate::context::{Context, OnDrop};
use crate::{Error, Server};

/// The key of the [`Sink`] for pushes that are for no consumer. Consumers' ids start above it.
pub(crate) const ROUTE_SINK: u64 = 0;
/// The key of the one for replies to this client's requests.
pub(crate) const REPLY_SINK: u64 = u64::MAX;

/// One request. A link calls `start` and `finish` with no lock held.
pub(crate) trait Job: Send {
    /// The request, which is about to be written. After `None` the job is dropped.
    fn start(&mut self) -> Option<Outgoing>;
    /// Whether losing the answer does no harm. If it does, an outgoing master is given a moment.
    fn can_be_repeated(&self) -> bool {
        true
    }
    /// The answer, or why none will come. It may be called without `start`.
    fn finish(self: Box<Self>, result: Result<Reply, Error>);
}

pub(crate) struct Outgoing {
    pub kind: request::Kind,
    pub catalog_version: u64,
    pub attachment: Vec<Bytes>,
    /// When to stop waiting for the answer.
    pub deadline: Instant,
}

pub(crate) struct Reply {
    pub kind: response::Kind,
    pub attachment: Bytes,
}

/// Takes pushed frames, on the link's task.
pub(crate) type Sink = Arc<dyn Fn(Reply) + Send + Sync>;

/// One of a link's connections. What a server keeps for a connection ends with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Session(u64);

#[derive(Clone, Debug)]
enum Status {
    /// The first attempt has not ended.
    Starting,
    Up(Session),
    Down(Error),
}

pub(crate) struct Link {
    pub server: Server,
    pub context: Arc<Context>,
    /// Where the server may be. A connection to an address that leaves the list is closed.
    addresses: watch::Sender<Vec<String>>,
    status: watch::Sender<Status>,
    state: Mutex<State>,
    has_work: Notify,
    has_earlier_deadline: Notify,
    move_on: Notify,
    /// Ends the link before the client stops.
    retire: CancellationToken,
    /// Whether users hear of its connections.
    is_announced: bool,
}

/// A link on the side, which makes no [`Event`](crate::Event)s and ends when this is dropped.
pub(crate) struct OwnLink(Arc<Link>);

impl OwnLink {
    pub fn spawn(context: &Arc<Context>, server: Server, addresses: Vec<String>) -> Self {
        Self(Link::start(context, server, addresses, false))
    }
}

impl Deref for OwnLink {
    type Target = Arc<Link>;

    fn deref(&self) -> &Arc<Link> {
        &self.0
    }
}

impl Drop for OwnLink {
    fn drop(&mut self) {
        self.retire.cancel();
    }
}

#[derive(Default)]
struct State {
    queued: VecDeque<Entry>,
    /// By request id.
    written: BTreeMap<u64, Entry>,
    confirmed_at: Option<Instant>,
    sinks: BTreeMap<u64, Sink>,
    session: Option<Session>,
    last_address: Option<String>,
    /// When deadlines are next looked at. Leaving it early spares most jobs a timer.
    alarm: Option<Instant>,
    stopped: bool,
}

struct Entry {
    job: Box<dyn Job>,
    deadline: Instant,
    /// Set if the job makes sense on that connection only.
    session: Option<Session>,
    written_at: Option<Instant>,
}

impl Link {
    /// A link that dials `addresses` until the client stops.
    pub fn spawn(context: &Arc<Context>, server: Server, addresses: Vec<String>) -> Arc<Self> {
        Self::start(context, server, addresses, true)
    }

    fn start(
        context: &Arc<Context>,
        server: Server,
        addresses: Vec<String>,
        is_announced: bool,
    ) -> Arc<Self> {
        let link = Arc::new(Self {
            server,
            context: context.clone(),
            addresses: watch::Sender::new(addresses),
            status: watch::Sender::new(Status::Starting),
            state: Mutex::default(),
            has_work: Notify::new(),
            has_earlier_deadline: Notify::new(),
            move_on: Notify::new(),
            retire: CancellationToken::new(),
            is_announced,
        });
        let (for_io, for_deadlines, for_stop) = (link.clone(), link.clone(), link.clone());
        let stop = OnDrop(move || for_stop.stop());
        context.spawn(async move {
            let _stop = stop;
            for_io.retire.run_until_cancelled(connection::maintain(&for_io)).await;
        });
        context.spawn(async move {
            for_deadlines.retire.run_until_cancelled(for_deadlines.enforce_deadlines()).await;
        });
        link
    }

    pub fn set_addresses(&self, new: Vec<String>) {
        self.addresses
            .send_if_modified(|addresses| std::mem::replace(addresses, new) != *addresses);
    }

    pub fn watch_addresses(&self) -> watch::Receiver<Vec<String>> {
        self.addresses.subscribe()
    }

    /// The other end of the latest connection.
    pub fn last_address(&self) -> Option<String> {
        self.state.lock().last_address.clone()
    }

    /// When the latest request was written that has been answered. Pings see to it that there is one
    /// twice a second. The time at which bytes are read says less, as they may have lain for long.
    pub fn confirmed_at(&self) -> Option<Instant> {
        self.state.lock().confirmed_at
    }

    /// Ends a wait between attempts to connect, because the server is said to be back.
    pub fn dial_now(&self) {
        self.addresses.send_modify(|_| ());
    }

    /// Leaves the present address for the next, if there is another.
    pub fn try_another_address(&self) {
        if self.addresses.borrow().len() > 1 {
            self.move_on.notify_waiters();
        }
    }

    /// Whether the last connection, or the last attempt at one, has failed.
    pub fn is_down(&self) -> bool {
        matches!(*self.status.borrow(), Status::Down(_))
    }

    /// Why it is down, if it is.
    #[cfg(feature = "outbox")]
    pub fn failure(&self) -> Option<Error> {
        match &*self.status.borrow() {
            Status::Down(error) => Some(error.clone()),
            _ => None,
        }
    }

    /// Queues a job. On an error the job is dropped and not called, so the caller may hold a lock.
    pub fn submit(
        &self,
        job: Box<dyn Job>,
        session: Option<Session>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let mut state = self.state.lock();
        if state.stopped {
            return Err(Error::Closed);
        }
        if session.is_some() && session != state.session {
            return Err(self.lost("it ended before the request was written"));
        }
        state.queued.push_back(Entry { job, deadline, session, written_at: None });
        self.set_alarm(&mut state, deadline);
        drop(state);
        self.has_work.notify_one();
        Ok(())
    }

    pub fn add_sink(&self, key: u64, sink: Sink) {
        let mut state = self.state.lock();
        if !state.stopped {
            state.sinks.insert(key, sink);
        }
    }

    pub fn remove_sink(&self, key: u64) {
        let sink = self.state.lock().sinks.remove(&key);
        drop(sink);
    }

    /// Waits until there is a connection.
    pub async fn connected(&self) -> Session {
        let mut status = self.status.subscribe();
        loop {
            if let Status::Up(session) = *status.borrow_and_update() {
                return session;
            }
            // The sender is in `self`, so this cannot fail.
            _ = status.changed().await;
        }
    }

    /// Waits until that connection has ended.
    pub async fn ended(&self, session: Session) {
        let mut status = self.status.subscribe();
        _ = status.wait_for(|status| !matches!(status, Status::Up(up) if *up == session)).await;
    }

    /// Waits for that long, or until there is a new connection, which may be to a new master.
    pub async fn pause(&self, span: Duration) {
        let present = self.state.lock().session;
        let mut status = self.status.subscribe();
        let new =
            status.wait_for(|status| matches!(status, Status::Up(up) if Some(*up) != present));
        _ = timeout(span, new).await;
    }

    /// Waits until [`Self::is_down`] gives that answer.
    pub async fn until_down_is(&self, is_down: bool) {
        let mut status = self.status.subscribe();
        _ = status.wait_for(|status| matches!(status, Status::Down(_)) == is_down).await;
    }

    /// Succeeds if there is a connection, or if the next attempt makes one.
    pub async fn reachable(&self) -> Result<(), Error> {
        let mut status = self.status.subscribe();
        match *status.borrow_and_update() {
            Status::Up(_) => return Ok(()),
            Status::Down(Error::Closed) => return Err(Error::Closed),
            Status::Down(_) => self.dial_now(),
            Status::Starting => {}
        }
        _ = status.changed().await;
        match &*status.borrow() {
            Status::Down(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Why a request is not getting through.
    pub fn obstacle(&self) -> String {
        match &*self.status.borrow() {
            Status::Down(error) => error.to_string(),
            _ => format!("no answer from {}", self.server),
        }
    }

    pub fn lost(&self, cause: impl Into<String>) -> Error {
        Error::ConnectionLost { server: self.server.clone(), cause: cause.into() }
    }

    fn set_status(&self, status: Status) {
        let is_down = matches!(status, Status::Down(_));
        if matches!(self.status.send_replace(status), Status::Down(_)) != is_down {
            self.context.links_changed.send_replace(());
        }
    }

    fn set_alarm(&self, state: &mut State, deadline: Instant) {
        if state.alarm.is_none_or(|alarm| deadline < alarm) {
            state.alarm = Some(deadline);
            self.has_earlier_deadline.notify_one();
        }
    }

    async fn enforce_deadlines(&self) {
        loop {
            let alarm = self.state.lock().alarm;
            tokio::select! {
                biased;
                () = self.has_earlier_deadline.notified() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {
                    let now = Instant::now();
                    let error = self.context.timed_out(self.obstacle());
                    self.fail(&error, |entry| entry.deadline <= now);
                }
            }
        }
    }

    /// Ends the jobs that `chosen` picks.
    fn fail(&self, error: &Error, chosen: impl Fn(&Entry) -> bool) {
        let mut state = self.state.lock();
        let (written, queued): (BTreeMap<_, _>, VecDeque<_>);
        (written, state.written) =
            std::mem::take(&mut state.written).into_iter().partition(|(_, entry)| chosen(entry));
        (queued, state.queued) = std::mem::take(&mut state.queued).into_iter().partition(&chosen);
        state.alarm = state.written.values().chain(&state.queued).map(|entry| entry.deadline).min();
        drop(state);
        for entry in written.into_values().chain(queued) {
            entry.job.finish(Err(error.clone()));
        }
    }

    fn stop(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        let sinks = std::mem::take(&mut state.sinks);
        drop((state, sinks));
        self.set_status(Status::Down(Error::Closed));
        self.fail(&Error::Closed, |_| true);
    }
}
