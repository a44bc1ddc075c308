//! Raft messages between nameservers. Each dials each other and only sends on that connection.
//! Delivery is not promised: Raft sends again what is lost.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};

use apogeemq_protocol::wire::{
    Ping, RaftMessage, Refusal, RefusalCode, Request, request, response,
};
use bytes::Bytes;
use futures_util::StreamExt;
use protobuf::Message as _;
use raft::eraftpb::{Message, MessageType};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::codec::FramedRead;
use tracing::{info, warn};

use super::links::ANYONE;
use crate::catalog::conflict;

/// The limit on a message apart from its snapshot, which takes far more memory decoded than encoded.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The limit on the entries of one message, which leaves room for what surrounds them.
pub const MAX_APPEND_BYTES: usize = MAX_MESSAGE_BYTES / 2;
const MAX_QUEUED_MESSAGES: usize = 256;
const MAX_QUEUED_BYTES: usize = 1 << 20;
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// TCP alone would take minutes to give up on a connection whose packets vanish.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);

type Failure = Box<dyn Error + Send + Sync>;

/// A message as it travels: a header, and an attachment in two pieces.
pub struct Parcel(Request, [Bytes; 2]);

impl Parcel {
    pub fn pack(mut header: RaftMessage, mut message: Message) -> Self {
        let snapshot = message.snapshot.as_mut().map(|s| s.take_data()).unwrap_or_default();
        header.snapshot_bytes = snapshot.len() as u64;
        let message = message.write_to_bytes().expect("every message can be encoded");
        let header =
            Request { kind: Some(request::Kind::RaftMessage(header)), ..Request::default() };
        Self(header, [message.into(), snapshot])
    }
}

pub fn unpack(header: &RaftMessage, mut attachment: Bytes) -> Result<Message, Refusal> {
    let malformed = || Refusal::new(RefusalCode::Invalid, "the Raft message is malformed");
    let length =
        (attachment.len() as u64).checked_sub(header.snapshot_bytes).ok_or_else(malformed)?;
    if length > MAX_MESSAGE_BYTES as u64 {
        let reason =
            format!("the Raft message is {length} bytes but the limit is {MAX_MESSAGE_BYTES}");
        return Err(Refusal::new(RefusalCode::OverLimit, reason));
    }
    let message = attachment.split_to(length as usize);
    let mut message = Message::parse_from_bytes(&message).map_err(|_| malformed())?;
    if let Some(snapshot) = message.snapshot.as_mut() {
        snapshot.data = attachment;
    }
    Ok(message)
}

/// A message that is checked like any other and then dropped. Raft never sends its type.
pub fn knock(from: u64, to: u64) -> Message {
    Message { msg_type: MessageType::MsgHup, from, to, ..Message::default() }
}

pub fn is_knock(message: &Message) -> bool {
    message.msg_type == MessageType::MsgHup
}

/// The answer to whatever a removed nameserver sends. That one knows it by its words and stops, so
/// they are part of the protocol.
pub fn dismissal(id: u64) -> Refusal {
    conflict(format_args!("nameserver {id} has been removed"))
}

/// What came of a knock.
pub enum Reply {
    Welcome,
    Refusal(Refusal),
    Silence,
}

/// Delivers one parcel on a connection of its own, and waits briefly for the answer.
pub async fn call(env: &Env, address: &str, Parcel(header, attachment): Parcel) -> Reply {
    let exchange = async {
        let (mut stream, mut queue) = (env.call(address).await.ok()?, FrameQueue::default());
        queue.push(&Request { id: 1, ..header }, &attachment);
        queue.write_all(&mut stream).await.ok()?;
        FramedRead::new(stream, FrameDecoder::responses()).next().await?.ok()?.header.kind
    };
    match timeout(CALL_DEADLINE, exchange).await {
        Ok(Some(response::Kind::Done(_))) => Reply::Welcome,
        Ok(Some(response::Kind::Refusal(refusal))) => Reply::Refusal(refusal),
        _ => Reply::Silence,
    }
}

/// The way to one peer.
pub struct Link {
    env: Env,
    own_id: u64,
    /// The peer, for the log.
    name: String,
    /// Where it may be, the likeliest first. Never empty.
    addresses: watch::Receiver<Vec<String>>,
    parcels: mpsc::Receiver<Parcel>,
    /// What was last logged about each address, so that a lasting failure is logged once.
    failures: BTreeMap<String, String>,
}

impl Link {
    pub fn new(
        env: Env,
        own_id: u64,
        id: u64,
        addresses: watch::Receiver<Vec<String>>,
    ) -> (Self, mpsc::Sender<Parcel>) {
        let (sender, parcels) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let name = if id == ANYONE { "the cluster".into() } else { format!("nameserver {id}") };
        (Self { env, own_id, name, addresses, parcels, failures: BTreeMap::new() }, sender)
    }

    /// Connects whenever there is something to send, until the sender is dropped or the peer gives
    /// the [`dismissal`]. Says whether it did.
    pub async fn run(mut self) -> bool {
        let mut attempts = 0;
        while let Some(first) = self.parcels.recv().await {
            if self.addresses.has_changed().unwrap_or(false) {
                attempts = 0;
                self.failures.clear();
            }
            let addresses = self.addresses.borrow_and_update().clone();
            let address = &addresses[attempts % addresses.len()];
            attempts += 1;
            let Err(failure) = self.carry(address, first).await;
            if failure.downcast_ref() == Some(&dismissal(self.own_id)) {
                return true;
            }
            let failure = failure.to_string();
            if self.failures.get(address) != Some(&failure) && !self.parcels.is_closed() {
                warn!("cannot reach {} at {address}: {failure}", self.name);
                self.failures.insert(address.clone(), failure);
            }
            while self.parcels.try_recv().is_ok() {}
            sleep(RECONNECT_PAUSE).await;
        }
        false
    }

    async fn carry(&mut self, address: &str, first: Parcel) -> Result<Infallible, Failure> {
        let connecting = timeout(CONNECT_DEADLINE, self.env.call(address));
        let stream = connecting.await.map_err(|_| "it does not answer")??;
        let (reader, mut writer) = tokio::io::split(stream);
        let mut responses = FramedRead::new(reader, FrameDecoder::responses());
        let mut queue = FrameQueue::default();
        queue.push(&first.0, &first.1);
        let (mut pings, mut alive_at) = (interval(PING_INTERVAL), Instant::now());
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                response = responses.next() => {
                    let response = response.ok_or("it closed the connection")??.header;
                    if let Some(response::Kind::Refusal(refusal)) = response.kind {
                        return Err(refusal.into());
                    }
                    if self.failures.remove(address).is_some() {
                        info!("reached {} at {address}", self.name);
                    }
                    alive_at = Instant::now();
                }
                _ = pings.tick() => {
                    if alive_at.elapsed() > SILENCE_LIMIT {
                        return Err("it does not answer".into());
                    }
                    let kind = Some(request::Kind::Ping(Ping {}));
                    queue.push(&Request { id: 1, catalog_version: 0, kind }, &[]);
                }
                parcel = self.parcels.recv(), if queue.len() < MAX_QUEUED_BYTES => {
                    let Some(Parcel(header, attachment)) = parcel else {
                        // The last message tells a peer that its removal is committed.
                        timeout(CALL_DEADLINE, queue.write_all(&mut writer)).await??;
                        return Err("the link is no longer needed".into());
                    };
                    queue.push(&header, &attachment);
                }
                written = queue.write_some(&mut writer), if !queue.is_empty() => {
                    written?;
                    // A ping waits behind a large snapshot, whose progress is as good a sign.
                    if !queue.is_empty() {
                        alive_at = Instant::now();
                    }
                }
            }
        }
    }
}
