//! Passing a client's requests to the master, and the master's to the client.
//!
//! Each client has a connection of its own there, which opens with its last heartbeat. So the
//! master knows it as it would know it directly, and checks the signatures itself.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use apogeemq_node::{ReadLimits, RequestReader, ResponseWriter};
use apogeemq_protocol::limits::FRAME_CEILING_BYTES;
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_protocol::remoting::{Command, Failure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, interval, timeout};

use super::connection::Connection;
use super::dispatch::Answer;

const DIAL_LIMIT: Duration = Duration::from_secs(1);
/// Longer than a pull is held.
const ANSWER_LIMIT: Duration = Duration::from_secs(70);
/// How long a broker that is no longer master has to answer what it has.
const FAREWELL: Duration = Duration::from_millis(500);
const MAX_CALLS: usize = 1024;
const MAX_QUEUED_BYTES: usize = 4 << 20;

pub(super) struct Relay {
    parcels: mpsc::UnboundedSender<Parcel>,
    is_open: AtomicBool,
}

pub(super) struct Parcel {
    master: String,
    request: Command,
    answer: oneshot::Sender<Answer>,
}

impl Relay {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Parcel>) {
        let (parcels, receiver) = mpsc::unbounded_channel();
        (Self { parcels, is_open: AtomicBool::new(false) }, receiver)
    }
}

impl Connection<'_> {
    pub fn on_relaying(&self, request: &Command) {
        self.is_relayed.store(true, Ordering::Relaxed);
        if let Some(Ok(address)) = request.fields.get("client").map(str::parse) {
            self.client.relocate(address);
        }
    }

    /// Fails with `NOT_MASTER` only if nothing has been done.
    pub async fn relay_to(&self, master: String, request: &Command) -> Answer {
        *self.gateway.last_relayed.lock() = Instant::now();
        self.post(master, request).await
    }

    /// Lets the master see a change of the client's memberships, if it knows the client from here.
    pub async fn relay_too(&self, request: &Command) {
        if let Some(master) = self.master().filter(|_| self.relay.is_open.load(Ordering::Relaxed)) {
            let _ = timeout(DIAL_LIMIT, self.post(master, request)).await;
        }
    }

    /// Runs for as long as the connection does.
    pub async fn keep_relaying(&self, mut parcels: mpsc::UnboundedReceiver<Parcel>) {
        while let Some(first) = parcels.recv().await {
            let master = first.master.clone();
            let ended = Box::pin(self.converse(first, &mut parcels)).await;
            self.relay.is_open.store(false, Ordering::Relaxed);
            if let Err(error) = ended {
                tracing::debug!(%master, "cannot relay: {error}");
            }
            // They have not been sent, and go by the view of now.
            while let Ok(parcel) = parcels.try_recv() {
                let _ = parcel.answer.send(Err(unreachable_master()));
            }
        }
    }

    async fn post(&self, master: String, request: &Command) -> Answer {
        // Even a one-way request must be heard of, in case it has to go elsewhere.
        let (request, (answer, answered)) = (request.clone().two_way(), oneshot::channel());
        let is_pull = matches!(request.code, request::PULL | request::LITE_PULL);
        let _ = self.relay.parcels.send(Parcel { master, request, answer });
        match timeout(ANSWER_LIMIT, answered).await {
            Ok(Ok(answer)) => answer,
            _ if is_pull => Err(unreachable_master()),
            _ => Err(Failure::new(
                response::SERVICE_NOT_AVAILABLE,
                "the master did not answer, and may have carried out the request",
            )),
        }
    }

    fn master(&self) -> Option<String> {
        let outlook = self.gateway.entrance.core.outlook.borrow();
        let master = outlook.view.master.filter(|id| *id != outlook.me.id)?;
        Some(outlook.view.member(master)?.address.clone())
    }

    /// Returns when the connection fails, or the master has changed.
    async fn converse(
        &self,
        first: Parcel,
        parcels: &mut mpsc::UnboundedReceiver<Parcel>,
    ) -> io::Result<()> {
        let (master, dialled) =
            (first.master.clone(), timeout(DIAL_LIMIT, self.gateway.env.dial(&first.master)).await);
        let (reader, writer) = match dialled.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => tokio::io::split(stream),
            Err(error) => {
                let _ = first.answer.send(Err(unreachable_master()));
                return Err(error);
            }
        };
        let limits = ReadLimits::new(FRAME_CEILING_BYTES, FRAME_CEILING_BYTES);
        let (mut reader, mut writer) =
            (RequestReader::new(reader, &limits), ResponseWriter::new(writer));
        let greeting = Command::new(request::RELAYING).with("client", self.client.address());
        writer.push_encoded(&greeting.one_way().encode());
        for request in self.pulse.lock().iter().flat_map(|pulse| &pulse.requests) {
            writer.push_encoded(&request.clone().one_way().encode());
        }
        self.relay.is_open.store(true, Ordering::Relaxed);

        let (mut waiting, mut opaque) = (HashMap::<_, oneshot::Sender<Answer>>::new(), 0i32);
        let (mut next, mut calls, mut reviews) =
            (Some(first), FuturesUnordered::new(), interval(FAREWELL));
        let mut is_deposed = false;
        loop {
            if let Some(Parcel { master: wanted, mut request, answer }) = next.take() {
                if wanted == master {
                    opaque = opaque.wrapping_add(1);
                    request.opaque = opaque;
                    waiting.insert(opaque, answer);
                    writer.push_encoded(&request.encode());
                } else {
                    let _ = answer.send(Err(unreachable_master()));
                }
            }
            tokio::select! {
                biased;
                _ = reviews.tick() => {
                    waiting.retain(|_, asker| !asker.is_closed());
                    let was_deposed = std::mem::replace(&mut is_deposed, self.master().as_ref() != Some(&master));
                    if is_deposed && (was_deposed || waiting.is_empty()) {
                        return Ok(());
                    }
                }
                Some(response) = calls.next() => {
                    Option::iter(&response).for_each(|it: &Command| writer.push_encoded(&it.encode()));
                }
                parcel = parcels.recv(), if writer.queued_bytes() < MAX_QUEUED_BYTES => next = parcel,
                written = writer.write_some(), if !writer.is_empty() => written?,
                frame = reader.next_encoded() => {
                    let frame = frame.map_err(io::Error::other)?.ok_or(io::ErrorKind::UnexpectedEof)?;
                    let command = Command::parse_from_broker(frame).map_err(io::Error::other)?;
                    let is_large = command.body.len() > 16 << 10;
                    if command.is_response() {
                        let asker = waiting.remove(&command.opaque);
                        asker.into_iter().for_each(|it| _ = it.send(as_answer(command.clone())));
                    } else if command.is_one_way() {
                        self.client.tell(command);
                    } else if calls.len() < MAX_CALLS {
                        calls.push(async move { Some(self.client.call(command.clone()).await?.answering(&command)) });
                    }
                    if is_large {
                        // Lets the connection see whether its client still reads.
                        tokio::task::yield_now().await;
                    }
                }
            }
        }
    }
}

/// A pull's or a send's code need not be 0 for its fields to count.
fn as_answer(response: Command) -> Answer {
    let is_failure = response.code != response::SUCCESS && response.fields.iter().len() == 0;
    if is_failure { Err(Failure::new(response.code, response.remark)) } else { Ok(response) }
}

fn unreachable_master() -> Failure {
    Failure::new(response::NOT_MASTER, "this broker is not its set's master, and cannot reach it")
}
