//! A connection that this broker has made to a nameserver or to another broker.

use std::fmt::Display;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};

use apogeemq_protocol::transport::Stream;
use apogeemq_protocol::wire::{RefusalCode, Request, Response, request, response};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::codec::FramedRead;
use tracing::warn;

const DIAL_LIMIT: Duration = Duration::from_secs(2);

/// Why a line is of no further use.
#[derive(Debug)]
pub(crate) struct Broken {
    pub reason: String,
    /// Whether the other side refused in a way that another try will not change.
    pub is_final: bool,
}

impl<E: Display> From<E> for Broken {
    fn from(cause: E) -> Self {
        Self { reason: cause.to_string(), is_final: false }
    }
}

pub(crate) struct Line {
    frames: FramedRead<Stream, FrameDecoder<Response>>,
    next_id: u64,
    silence_limit: Duration,
    last_heard: Instant,
}

impl Line {
    /// The line breaks if the other side says nothing for `silence_limit`.
    pub async fn open(env: &Env, address: &str, silence_limit: Duration) -> Result<Self, Broken> {
        Self::over(env.call(address), silence_limit).await
    }

    /// The same for a connection that `call` makes.
    pub async fn over(
        call: impl Future<Output = std::io::Result<Stream>>,
        silence_limit: Duration,
    ) -> Result<Self, Broken> {
        let stream = timeout(DIAL_LIMIT, call).await.map_err(|_| "it does not answer")??;
        Ok(Self {
            frames: FramedRead::new(stream, FrameDecoder::responses()),
            next_id: 0,
            silence_limit,
            last_heard: Instant::now(),
        })
    }

    /// Sends a request whose answer [`Self::receive`] will bring.
    pub async fn ask(&mut self, catalog_version: u64, kind: request::Kind) -> Result<(), Broken> {
        self.next_id += 1;
        self.write(Request { id: self.next_id, catalog_version, kind: Some(kind) }).await
    }

    /// Sends a request that gets no answer.
    pub async fn tell(&mut self, kind: request::Kind) -> Result<(), Broken> {
        self.write(Request { id: 0, catalog_version: 0, kind: Some(kind) }).await
    }

    /// The next answer or push, and its attachment. A refusal breaks the line. Cancel safe.
    pub async fn receive(&mut self) -> Result<(response::Kind, Bytes), Broken> {
        match self.receive_any().await? {
            (response::Kind::Refusal(refusal), _) => {
                let is_final = matches!(
                    refusal.code(),
                    RefusalCode::Conflict | RefusalCode::Invalid | RefusalCode::Unsupported
                );
                Err(Broken { reason: refusal.to_string(), is_final })
            }
            other => Ok(other),
        }
    }

    /// The same, but a refusal is an answer like any other.
    pub async fn receive_any(&mut self) -> Result<(response::Kind, Bytes), Broken> {
        loop {
            let buffered = self.frames.read_buffer().len();
            let Ok(frame) =
                timeout_at(self.last_heard + self.silence_limit, self.frames.next()).await
            else {
                // A large frame on a slow network is not silence.
                if self.frames.read_buffer().len() == buffered {
                    return Err("it has gone silent".into());
                }
                self.last_heard = Instant::now();
                continue;
            };
            self.last_heard = Instant::now();
            let frame = frame.ok_or("it closed the connection")??;
            if let Some(kind) = frame.header.kind {
                return Ok((kind, frame.attachment));
            }
        }
    }

    async fn write(&mut self, request: Request) -> Result<(), Broken> {
        let mut queue = FrameQueue::default();
        queue.push(&request, &[]);
        Ok(timeout(self.silence_limit, queue.write_all(self.frames.get_mut())).await??)
    }
}

/// The pauses between attempts, with a warning now and then.
pub(crate) struct Redial {
    pause: Duration,
    next_warning: Instant,
}

impl Redial {
    const FIRST_PAUSE: Duration = Duration::from_millis(5);
    /// Well within the time that a restarted nameserver or master waits for others.
    const LONGEST_PAUSE: Duration = Duration::from_millis(200);
    const WARNING_INTERVAL: Duration = Duration::from_secs(30);

    pub fn new() -> Self {
        Self { pause: Self::FIRST_PAUSE, next_warning: Instant::now() }
    }

    pub async fn wait(&mut self, whom: &str, address: &str, broken: &Broken) {
        // The first few failures are the ordinary course of a start or a failover.
        if self.pause == Self::LONGEST_PAUSE && Instant::now() >= self.next_warning {
            self.next_warning = Instant::now() + Self::WARNING_INTERVAL;
            warn!(%address, "waiting for {whom}: {}", broken.reason);
        }
        self.pause().await;
    }

    pub async fn pause(&mut self) {
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Self::LONGEST_PAUSE);
    }
}
