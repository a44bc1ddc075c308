//! Raft messages between nameservers. Each dials each other and only sends on that connection.
//! Delivery is not promised: Raft sends again what is lost.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake::greet;
use apogeemq_protocol::wire::{
    Ping, RaftMessage, Refusal, RefusalCode, Request, request, response,
};
use bytes::Bytes;
use futures_util::StreamExt;
use protobuf::Message as _;
use raft::eraftpb::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::codec::FramedRead;
use tracing::{info, warn};

/// The limit on a message apart from its snapshot, which takes far more memory decoded than encoded.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The limit on the entries of one message, which leaves room for what surrounds them.
pub const MAX_APPEND_BYTES: usize = MAX_MESSAGE_BYTES / 2;
const MAX_QUEUED_MESSAGES: usize = 256;
const MAX_QUEUED_BYTES: usize = 1 << 20;
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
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

/// The way to one peer.
pub struct Link {
    env: Env,
    id: u64,
    address: String,
    parcels: mpsc::Receiver<Parcel>,
    /// What was last logged about the peer, so that a lasting failure is logged once.
    failure: Option<String>,
}

impl Link {
    pub fn new(env: Env, id: u64, address: String) -> (Self, mpsc::Sender<Parcel>) {
        let (sender, parcels) = mpsc::channel(MAX_QUEUED_MESSAGES);
        (Self { env, id, address, parcels, failure: None }, sender)
    }

    /// Connects whenever there is something to send.
    pub async fn run(mut self) {
        while let Some(first) = self.parcels.recv().await {
            let Err(failure) = self.carry(first).await;
            let failure = failure.to_string();
            if self.failure.as_ref() != Some(&failure) && !self.parcels.is_closed() {
                warn!("cannot reach nameserver {} at {}: {failure}", self.id, self.address);
                self.failure = Some(failure);
            }
            while self.parcels.try_recv().is_ok() {}
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn carry(&mut self, first: Parcel) -> Result<Infallible, Failure> {
        let connect = async {
            let mut stream = self.env.network.dial(&self.address).await?;
            greet(&mut stream).await?;
            Ok::<_, Failure>(stream)
        };
        let stream =
            timeout(CONNECT_DEADLINE, connect).await.map_err(|_| "it does not answer")??;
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
                    if self.failure.take().is_some() {
                        info!("reached nameserver {} at {}", self.id, self.address);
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
                    let Parcel(header, attachment) = parcel.ok_or("this nameserver is stopping")?;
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
