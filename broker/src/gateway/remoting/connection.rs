//! Reading a connection's requests, running them, and writing what they give.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use apogeemq_node::{Caller, Remoting, Signer};
use apogeemq_protocol::remoting::code::request;
use apogeemq_protocol::remoting::{Command, Failure, MalformedFrame};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use tokio_util::sync::CancellationToken;

use super::bookmarks::Bookmarks;
use super::client::Client;
use super::desk::Desk;
use super::heartbeats::Pulse;
use super::relay::Relay;
use super::transactions::Transactions;
use super::{RemotingGateway, sends};
use crate::core::{Input, Output};
use crate::driver;

/// The weight of a connection's running requests, in about KiB. At that, reading stops.
const WINDOW: usize = 16_384;
/// With this much unwritten, requests wait.
const RUN_BELOW_BYTES: usize = 1 << 20;
/// The limits on the requests that are started at once, and so on the sends in one record.
const MAX_GATHERED: usize = 256;
const MAX_GATHERED_BYTES: usize = 1 << 20;
/// A client that is alive sends four heartbeats in this time.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_secs(5);

/// What a connection's requests share.
pub(super) struct Connection<'a> {
    pub gateway: &'a RemotingGateway,
    pub desk: Desk<'a>,
    pub client: Arc<Client>,
    pub relay: Relay,
    pub store_host: SocketAddr,
    /// It is given in the order of asking, which is that of the requests.
    pub turn: tokio::sync::Mutex<()>,
    /// Whether the other end is a broker that relays a client.
    pub is_relayed: AtomicBool,
    /// The last heartbeat.
    pub pulse: Mutex<Option<Pulse>>,
    pub transactions: Transactions,
    pub bookmarks: Bookmarks,
    /// From when no more requests are read.
    pub closing: CancellationToken,
    /// A broker runs few errands at once, and a client that names made-up things, or does not read
    /// and so is not polled, could hold them all.
    pub errand: tokio::sync::Mutex<()>,
}

/// Each gives the weight that it frees, and its responses.
type Running<'a> = FuturesUnordered<BoxFuture<'a, (usize, Vec<Command>)>>;

/// What is started as one piece of work.
enum Work {
    /// By one caller, to one topic.
    Sends(Arc<Caller>, Vec<Command>),
    Other(Result<Arc<Caller>, Failure>, Command),
}

pub(super) async fn serve(gateway: &RemotingGateway, remoting: Remoting) -> io::Result<()> {
    let (entrance, (client, mut pushes)) = (&*gateway.entrance, Client::new(remoting.peer));
    let (mut reader, mut writer, mut signer) = remoting.into_parts(&entrance.read_limits);
    let (store_host, (relay, parcels)) = (gateway.store_host().await, Relay::new());
    let (session, mut outputs) = entrance.open_session().await;
    let (turn, is_relayed, pulse, transactions, bookmarks, errand, closing) = Default::default();
    let (desk, client) = (Desk::new(entrance, session), Arc::new(client));
    let connection = Connection {
        gateway,
        desk,
        client,
        relay,
        store_host,
        turn,
        is_relayed,
        pulse,
        transactions,
        bookmarks,
        errand,
        closing,
    };

    let chores =
        async { tokio::join!(connection.keep_relaying(parcels), connection.keep_offering()) };
    let (mut chores, mut running, mut gathered) = (Box::pin(chores), Running::new(), Vec::new());
    let (mut weight, mut unreported, mut last_read) = (0, 0, Instant::now());
    let (mut ticks, mut closing_by) = (interval(TICK), None);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let ended = loop {
        let (has_room, is_open) = (writer.queued_bytes() < RUN_BELOW_BYTES, closing_by.is_none());
        if !is_open && running.is_empty() && writer.is_empty() {
            break Ok(());
        }
        let mut closes = false;
        tokio::select! {
            biased;
            () = gateway.stop.cancelled(), if is_open => closes = true,
            () = signer.dismissal(), if is_open => closes = true,
            () = async { sleep_until(closing_by.unwrap_or(last_read)).await }, if !is_open => break Ok(()),
            _ = ticks.tick() => {
                connection.on_tick();
                closes = is_open && running.is_empty() && last_read.elapsed() > SILENCE_LIMIT;
            }
            count = outputs.recv_many(&mut gathered, MAX_GATHERED) => {
                if count == 0 {
                    break Ok(());
                }
                for output in gathered.drain(..) {
                    unreported += output.message_bytes();
                    match output {
                        Output::Answer(ticket, answer) => connection.desk.on_answer(ticket, answer),
                        Output::Check(check) => connection.on_check(check),
                        Output::ConsumerEnded { consumer, .. } => connection.on_checker_ended(consumer),
                        _ => {}
                    }
                }
            }
            Some(push) = pushes.recv(), if has_room => {
                connection.client.on_taken(&push);
                writer.push_encoded(&push.encode());
            }
            Some((freed, responses)) = running.next(), if has_room => {
                weight -= freed;
                responses.iter().for_each(|response| writer.push_encoded(&response.encode()));
            }
            _ = &mut chores, if has_room => break Ok(()),
            written = writer.write_some(), if !writer.is_empty() => if let Err(error) = written {
                break Err(error);
            },
            () = async {}, if has_room && unreported > 0 => {
                entrance.core.input(Input::Sent(session, std::mem::take(&mut unreported))).await;
            }
            frame = reader.next_encoded(), if is_open && has_room && weight < WINDOW => {
                last_read = Instant::now();
                let frame = match frame {
                    Ok(frame) => frame,
                    Err(error) => break Err(io::Error::other(error)),
                };
                // One-way sends that came before the end are still stored.
                closes = frame.is_none();
                let more = || reader.next_encoded_buffered().ok().flatten();
                let frames = frame.into_iter().chain(std::iter::from_fn(more));
                let (works, fault) = connection.gather(&mut signer, frames, WINDOW - weight);
                for (own, work) in works {
                    weight += own;
                    running.push(connection.start(own, work));
                }
                if let Some(fault) = fault {
                    tracing::debug!(peer = %connection.client.address(), "closing a connection: {fault}");
                    closes = true;
                }
            }
        }
        if closes {
            closing_by = Some(Instant::now() + entrance.closing_time);
            connection.closing.cancel();
            connection.leave_groups();
            entrance.core.input(Input::SessionEnded { session, blameless: true }).await;
        }
    };
    drop((running, chores));
    connection.leave_groups();
    entrance.core.input(Input::SessionEnded { session, blameless: true }).await;
    entrance.core.send(driver::Command::Detach(session)).await;
    ended
}

impl Connection<'_> {
    /// Parses the frames that have been read, up to the limits, the `room` in the window or a
    /// malformed one. Each piece of work comes with its weight.
    fn gather(
        &self,
        signer: &mut Signer,
        frames: impl Iterator<Item = bytes::Bytes>,
        mut room: usize,
    ) -> (Vec<(usize, Work)>, Option<MalformedFrame>) {
        let (mut works, mut bytes) = (Vec::new(), 0);
        for frame in frames.take(MAX_GATHERED) {
            let size = frame.len();
            bytes += size;
            let request = match Command::parse(frame) {
                Ok(request) => request,
                Err(fault) => return (works, Some(fault)),
            };
            if request.is_response() {
                self.client.on_response(request);
            } else if request.code == request::RELAYING {
                self.on_relaying(&request);
            } else {
                let weight = weight_of(&request, size);
                room = room.saturating_sub(weight);
                add(&mut works, signer.identify(&request).map_err(Failure::from), request, weight);
            }
            if bytes >= MAX_GATHERED_BYTES || room == 0 {
                break;
            }
        }
        (works, None)
    }

    fn start(&self, weight: usize, work: Work) -> BoxFuture<'_, (usize, Vec<Command>)> {
        match work {
            Work::Sends(caller, requests) => {
                async move { (weight, self.respond_to_sends(&caller, &requests).await) }.boxed()
            }
            Work::Other(caller, request) => {
                async move { (weight, Vec::from_iter(self.respond(caller, &request).await)) }
                    .boxed()
            }
        }
    }

    fn on_tick(&self) {
        if self.pulse.lock().take_if(|pulse| pulse.at.elapsed() > SILENCE_LIMIT).is_some() {
            self.leave_groups();
        }
        self.transactions.restore_credit();
    }
}

fn add(
    works: &mut Vec<(usize, Work)>,
    caller: Result<Arc<Caller>, Failure>,
    request: Command,
    weight: usize,
) {
    let (Ok(caller), Some(topic)) = (&caller, sends::ordinary_topic(&request)) else {
        return works.push((weight, Work::Other(caller, request)));
    };
    let same = works.iter_mut().find_map(|(total, work)| match work {
        Work::Sends(sender, sends) => (Arc::ptr_eq(sender, caller)
            && sends::ordinary_topic(&sends[0]) == Some(topic))
        .then_some((total, sends)),
        Work::Other(..) => None,
    });
    match same {
        Some((total, sends)) => {
            *total += weight;
            sends.push(request);
        }
        None => works.push((weight, Work::Sends(caller.clone(), vec![request]))),
    }
}

/// For its frame, and for what its answer may hold. The messages of a pull are left out, because the
/// core accounts for those.
fn weight_of(request: &Command, frame_bytes: usize) -> usize {
    use request::*;
    let answer = match request.code {
        SEND | SEND_SHORT | SEND_BATCH | PULL | LITE_PULL | QUERY_OFFSET | COMMIT_OFFSET
        | MAX_OFFSET | MIN_OFFSET | END_TRANSACTION | REPLY | REPLY_SHORT => 0,
        HEARTBEAT | LIST_MEMBERS | LOCK_QUEUES | UNLOCK_QUEUES => 16,
        QUERY_MESSAGE => WINDOW / 4,
        VIEW_MESSAGE => WINDOW / 16,
        _ => WINDOW / 32,
    };
    1 + frame_bytes / 1024 + answer
}
