//! The connection to one nameserver.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::Epoch;
use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake::greet;
use apogeemq_protocol::transport::Stream;
use apogeemq_protocol::wire::{
    Heartbeat, Refusal, RefusalCode, Register, Registered, Request, Response, WatchCatalog,
    request, response,
};
use futures_util::StreamExt;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::codec::FramedRead;
use tracing::{info, warn};

use super::Membership;
use super::catalog::Pages;
use crate::BrokerError;
use crate::core::Input;
use crate::state::stored;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A nameserver that says nothing for this long is dialled again.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
const DIAL_LIMIT: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Well within the time that a restarted nameserver waits for its brokers.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

enum Broken {
    /// Worth another try.
    Lost(String),
    Rejected(String),
}

impl<E: Display> From<E> for Broken {
    fn from(cause: E) -> Self {
        Self::Lost(cause.to_string())
    }
}

/// Keeps a link up, and returns only if the nameserver rejects this broker for good.
pub(crate) async fn keep_linked(membership: Arc<Membership>, address: String) -> BrokerError {
    let (mut pause, mut next_warning) = (FIRST_PAUSE, Instant::now());
    loop {
        let mut registered = false;
        let Err(broken) = follow(&membership, &address, &mut registered).await;
        if registered {
            (pause, next_warning) = (FIRST_PAUSE, Instant::now());
        }
        match broken {
            Broken::Rejected(reason) => {
                return BrokerError::Rejected { nameserver: address, reason };
            }
            Broken::Lost(cause) if Instant::now() >= next_warning => {
                next_warning = Instant::now() + WARNING_INTERVAL;
                warn!(nameserver = %address, "waiting for a nameserver: {cause}");
            }
            Broken::Lost(_) => {}
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn follow(
    membership: &Membership,
    address: &str,
    registered: &mut bool,
) -> Result<std::convert::Infallible, Broken> {
    let mut link = timeout(DIAL_LIMIT, Link::open(membership, address))
        .await
        .map_err(|_| "it does not answer")??;
    let cluster_id = membership.cluster_id.get().copied().unwrap_or(0);
    link.send(request::Kind::Register(Register { cluster_id, ..membership.registration.clone() }))
        .await?;
    let response::Kind::Registered(Registered { cluster_id, epoch, .. }) = link.receive().await?
    else {
        return Err("it gave an answer that is not a registration".into());
    };
    if *membership.cluster_id.get_or_init(|| cluster_id) != cluster_id {
        let reason = "it is not in one group with this broker's other nameservers; start them all with the same --peers";
        return Err(Broken::Rejected(reason.into()));
    }
    let set = &membership.registration.set;
    let identity = stored::Identity { cluster_id, set: set.clone() };
    membership.core.input(Input::Lead { epoch: Epoch(epoch), identity }).await;
    info!(nameserver = %address, epoch, "registered");
    *registered = true;

    link.send(request::Kind::WatchCatalog(WatchCatalog {})).await?;
    let (mut heartbeats, mut pages) = (interval(HEARTBEAT_INTERVAL), Pages::default());
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = heartbeats.tick() => link.send(request::Kind::Heartbeat(Heartbeat {})).await?,
            answer = link.receive() => {
                if let response::Kind::CatalogUpdate(update) = answer?
                    && let Some(version) = pages.add(set, update)
                {
                    membership.core.input(version).await;
                }
            }
        }
    }
}

struct Link {
    frames: FramedRead<Stream, FrameDecoder<Response>>,
    next_id: u64,
    /// When the oldest request was sent that nothing has followed.
    unanswered_since: Option<Instant>,
}

impl Link {
    async fn open(membership: &Membership, address: &str) -> Result<Self, Broken> {
        let mut stream = membership.env.network.dial(address).await?;
        greet(&mut stream).await?;
        Ok(Self {
            frames: FramedRead::new(stream, FrameDecoder::responses()),
            next_id: 0,
            unanswered_since: None,
        })
    }

    async fn send(&mut self, kind: request::Kind) -> Result<(), Broken> {
        self.next_id += 1;
        self.unanswered_since.get_or_insert_with(Instant::now);
        let mut queue = FrameQueue::default();
        queue.push(&Request { id: self.next_id, catalog_version: 0, kind: Some(kind) }, &[]);
        Ok(timeout(SILENCE_LIMIT, queue.write_all(self.frames.get_mut())).await??)
    }

    /// The next response that is not a refusal. Cancel safe.
    async fn receive(&mut self) -> Result<response::Kind, Broken> {
        loop {
            let deadline = self.unanswered_since.unwrap_or_else(Instant::now) + SILENCE_LIMIT;
            let frame = tokio::time::timeout_at(deadline, self.frames.next())
                .await
                .map_err(|_| "it has gone silent")?;
            self.unanswered_since = None;
            match frame.ok_or("it closed the connection")??.header.kind {
                Some(response::Kind::Refusal(refusal)) => return Err(refused(refusal)),
                Some(kind) => return Ok(kind),
                None => {}
            }
        }
    }
}

fn refused(refusal: Refusal) -> Broken {
    match refusal.code() {
        RefusalCode::Conflict | RefusalCode::Invalid | RefusalCode::Unsupported => {
            Broken::Rejected(refusal.to_string())
        }
        _ => refusal.into(),
    }
}
