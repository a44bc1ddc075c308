//! The task behind a link: it dials, reads, writes and watches for silence.

use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_protocol::frame::{Frame, FrameQueue};
use apogeemq_protocol::transport::Stream;
use apogeemq_protocol::wire::{self, Request, Response, request, response};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep, timeout};

use super::dial::{self, Incoming, OPENING_REQUEST, Opened};
use super::{Entry, Job, Link, Outgoing, REPLY_SINK, ROUTE_SINK, Reply, Session, Status};
use crate::backoff::Backoff;
use crate::meter::ConnectionMeter;
use crate::{Error, Event};

/// No further job is started for a write that has reached this size.
const WRITE_BYTES: usize = 256 << 10;
/// Silence is counted in ticks and not in time, so that a client which was itself held up does not
/// blame the server.
const TICK: Duration = Duration::from_millis(500);
const TICKS_BEFORE_PROBE: u32 = 3;
const TICKS_FOR_PROBE: u32 = 6;
/// A server that answers probes while this connection stays silent for about half a minute is not
/// applying backpressure: something in between has dropped the connection.
const MAX_PROBES: u32 = 20;
/// How long a replaced master has for answers that cannot be asked for again.
const LAST_WORDS: Duration = Duration::from_millis(50);

/// Keeps `link` connected, for as long as it is polled.
pub(super) async fn maintain(link: &Link) {
    let mut known = link.addresses.subscribe();
    let mut backoff = Backoff::new(&link.context);
    let mut sessions = 0;
    loop {
        let mut addresses = known.borrow_and_update().clone();
        let last_address = link.last_address();
        if let Some(last) = addresses.iter().position(|a| Some(a) == last_address.as_ref()) {
            addresses.rotate_left(last + 1);
        }
        let mut moves = link.addresses.subscribe();
        let attempt = tokio::select! {
            biased;
            attempt = dial::open_any(&link.context, &link.server, &addresses) => attempt,
            _ = moves.wait_for(|now| now.iter().any(|a| !addresses.contains(a))) => continue,
        };
        match attempt {
            Ok(opened) => {
                sessions += 1;
                link.state.lock().last_address = Some(opened.address.clone());
                let since = Instant::now();
                serve(link, Session(sessions), opened).await;
                backoff.succeeded_for(since.elapsed());
            }
            Err(error) => {
                tracing::debug!("{error}");
                link.set_status(Status::Down(error));
            }
        }
        _ = timeout(backoff.pause(), known.changed()).await;
    }
}

async fn serve(link: &Link, session: Session, opened: Opened) {
    let Opened { address, stream, incoming } = opened;
    let server = &link.server;
    let announce = |event| _ = link.is_announced.then(|| link.context.events.send(event));
    tracing::debug!(?address, "connected to {server}");
    let meter = link.is_announced.then(|| ConnectionMeter::open(server));
    link.state.lock().session = Some(session);
    link.set_status(Status::Up(session));
    announce(Event::Connected { server: server.clone(), address: address.clone() });

    let connection =
        Connection { link, session, heard: AtomicBool::new(false), farewell: OnceLock::new() };
    let cause = connection.run(&address, stream, incoming).await;
    let cause = connection.farewell.into_inner().unwrap_or(cause);

    if let Some(meter) = meter {
        meter.lost();
        tracing::warn!(?address, "lost the connection to {server}: {cause}");
    }
    let error = link.lost(cause.clone());
    link.state.lock().session = None;
    link.set_status(Status::Down(error.clone()));
    link.fail(&error, |entry| entry.session.is_some());
    announce(Event::Disconnected { server: server.clone(), address, cause });
}

struct Connection<'a> {
    link: &'a Link,
    session: Session,
    /// Whether any byte has arrived since the last tick.
    heard: AtomicBool,
    /// Why the server is about to close the connection, once it has said so.
    farewell: OnceLock<String>,
}

impl Connection<'_> {
    /// Returns why the connection is over.
    async fn run(&self, address: &String, stream: Stream, incoming: Incoming) -> String {
        let (reader, writer) = tokio::io::split(stream);
        let mut read = pin!(self.read(reader, incoming));
        let mut addresses = self.link.addresses.subscribe();
        tokio::select! {
            biased;
            Err(cause) = &mut read => return cause,
            // Ahead of the writer, so that nothing more goes to a master that has been replaced.
            _ = addresses.wait_for(|now| !now.contains(address)) => {}
            cause = self.write(writer) => return cause,
            cause = self.watch_for_silence(address) => return cause,
            () = self.link.move_on.notified() => {
                return "it is unavailable, and another may not be".into();
            }
        }
        let is_owed = || self.link.state.lock().written.values().any(|e| !e.job.can_be_repeated());
        let limit = Instant::now() + LAST_WORDS;
        while is_owed() && Instant::now() < limit {
            if timeout(Duration::from_millis(1), &mut read).await.is_ok() {
                break;
            }
        }
        "it has a new address".into()
    }

    async fn read(&self, mut reader: ReadHalf<Stream>, mut bytes: Incoming) -> Result<(), String> {
        loop {
            while let Some(frame) = bytes.decode()? {
                self.dispatch(frame);
            }
            bytes.read(&mut reader).await?;
            self.heard.store(true, Relaxed);
        }
    }

    fn dispatch(&self, Frame { header, attachment }: Frame<Response>) {
        if header.id != 0 {
            let mut state = self.link.state.lock();
            let Some(entry) = state.written.remove(&header.id) else { return };
            state.confirmed_at = state.confirmed_at.max(entry.written_at);
            drop(state);
            return entry.job.finish(match header.kind {
                Some(response::Kind::Refusal(why)) => Err(Error::refused(&self.link.server, &why)),
                Some(kind) => Ok(Reply { kind, attachment }),
                None => Err(Error::Protocol("the answer is of an unknown kind".into())),
            });
        }
        let Some(kind) = header.kind else { return };
        let key = match &kind {
            response::Kind::Refusal(why) => {
                _ = self.farewell.set(why.to_string());
                if why.code() == wire::RefusalCode::NotMaster {
                    // A broker that stops has answered every request that it acted on.
                    let unread = std::mem::take(&mut self.link.state.lock().written);
                    unread.into_values().for_each(|entry| {
                        entry.job.finish(Err(Error::refused(&self.link.server, why)))
                    });
                }
                return;
            }
            response::Kind::Delivery(delivery) => delivery.consumer_id,
            response::Kind::ConsumerEnded(ended) => ended.consumer_id,
            response::Kind::Expired(expired) => expired.consumer_id,
            response::Kind::Check(check) => check.checker_id,
            response::Kind::Relayed(_) => REPLY_SINK,
            _ => ROUTE_SINK,
        };
        let sink = self.link.state.lock().sinks.get(&key).cloned();
        if let Some(sink) = sink {
            sink(Reply { kind, attachment });
        }
    }

    async fn write(&self, mut writer: WriteHalf<Stream>) -> String {
        let (mut out, mut last_id) = (FrameQueue::default(), OPENING_REQUEST);
        loop {
            while out.len() < WRITE_BYTES && self.farewell.get().is_none() {
                let Some(entry) = self.link.state.lock().queued.pop_front() else { break };
                last_id += 1;
                self.start(entry, last_id, &mut out);
            }
            if out.is_empty() {
                self.link.has_work.notified().await;
            } else if let Err(error) = out.write_all(&mut writer).await {
                // Answers that were sent before the server went away may still be read.
                sleep(TICK).await;
                return error.to_string();
            }
        }
    }

    fn start(&self, Entry { mut job, deadline, .. }: Entry, id: u64, out: &mut FrameQueue) {
        let now = Instant::now();
        if deadline <= now {
            return job.finish(Err(self.link.context.timed_out(self.link.obstacle())));
        }
        let Some(Outgoing { kind, catalog_version, attachment, deadline }) = job.start() else {
            return;
        };
        out.push(&Request { id, catalog_version, kind: Some(kind) }, &attachment);
        let mut state = self.link.state.lock();
        let (session, written_at) = (Some(self.session), Some(now));
        state.written.insert(id, Entry { job, deadline, session, written_at });
        self.link.set_alarm(&mut state, deadline);
    }

    /// Returns once the server is taken for dead.
    ///
    /// A broker applies backpressure by not reading, and then does not see Pings either. So silence
    /// is put to the test with a handshake on a second connection, which a live server answers.
    async fn watch_for_silence(&self, address: &str) -> String {
        let mut probes = 0;
        while probes < MAX_PROBES {
            if !self.stays_silent(TICKS_BEFORE_PROBE).await {
                probes = 0;
                continue;
            }
            tokio::select! {
                biased;
                Ok(()) = dial::probe(&self.link.context, address) => probes += 1,
                silent = self.stays_silent(TICKS_FOR_PROBE) => {
                    probes = if silent { MAX_PROBES } else { 0 };
                }
            }
        }
        "it has stopped answering".into()
    }

    async fn stays_silent(&self, ticks: u32) -> bool {
        for _ in 0..ticks {
            // The link refuses a job only when this connection is over.
            _ = self.link.submit(Box::new(Ping), Some(self.session), Instant::now() + 2 * TICK);
            sleep(TICK).await;
            if self.heard.swap(false, Relaxed) {
                return false;
            }
        }
        true
    }
}

/// Gives the server something to answer. What the answer says does not matter.
struct Ping;

impl Job for Ping {
    fn start(&mut self) -> Option<Outgoing> {
        let (kind, deadline) = (request::Kind::Ping(wire::Ping {}), Instant::now() + 4 * TICK);
        Some(Outgoing { kind, catalog_version: 0, attachment: Vec::new(), deadline })
    }

    fn finish(self: Box<Self>, _: Result<Reply, Error>) {}
}
