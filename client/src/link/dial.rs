//! Opening connections.

use std::time::Duration;

use apogeemq_protocol::frame::{Frame, FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake;
use apogeemq_protocol::login::{Verdict, log_in};
use apogeemq_protocol::transport::{Dialer, Pending, Stream};
use apogeemq_protocol::wire::{self, Request, Response, request, response};
use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::codec::Decoder;

use super::{FromReply, Reply};
use crate::context::Context;
use crate::{ConnectAttempt, Error, Server};

/// How long an address may take to accept a connection and answer on it.
const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
/// How long one address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct TcpDialer;

impl Dialer for TcpDialer {
    fn dial<'a>(&'a self, address: &'a str) -> Pending<'a, Stream> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Stream)
        })
    }
}

/// What has been read from a connection and not yet decoded.
#[derive(Default)]
pub(super) struct Incoming(BytesMut);

impl Incoming {
    const CHUNK_BYTES: usize = 128 << 10;
    const SMALL_BYTES: usize = 8 << 10;

    pub async fn read(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<(), String> {
        // The decoder makes room for a large frame. Growing the buffer again would copy it.
        if self.0.capacity() < Self::SMALL_BYTES {
            self.0.reserve(Self::CHUNK_BYTES);
        }
        match stream.read_buf(&mut self.0).await {
            Ok(0) => Err("the server closed the connection".into()),
            Ok(_) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    }

    pub fn decode(&mut self) -> Result<Option<Frame<Response>>, String> {
        FrameDecoder::responses().decode(&mut self.0).map_err(|error| error.to_string())
    }
}

/// A connection whose server has answered a request.
pub(super) struct Opened {
    pub address: String,
    pub stream: Stream,
    pub incoming: Incoming,
}

/// The id of the first request on each connection.
pub(super) const OPENING_REQUEST: u64 = 1;

/// Why an address gave no connection.
pub(crate) enum Rebuff {
    Refused(wire::Refusal),
    Failed(String),
}

impl<E: std::error::Error> From<E> for Rebuff {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Rebuff {
    pub fn into_cause(self) -> String {
        match self {
            Self::Refused(refusal) => refusal.to_string(),
            Self::Failed(cause) => cause,
        }
    }
}

/// Succeeds if the server is alive, whether or not it would let this client in.
pub(super) async fn probe(context: &Context, address: &str) -> Result<(), Rebuff> {
    match greet(context, address).await {
        Ok(_) | Err(Rebuff::Refused(_)) => Ok(()),
        Err(failure) => Err(failure),
    }
}

async fn greet(context: &Context, address: &str) -> Result<Stream, Rebuff> {
    let mut stream = context.dialer.dial(address).await?;
    let Some(credentials) = &context.credentials else {
        return Ok(handshake::greet(&mut stream).await.map(|_| stream)?);
    };
    match log_in(&mut stream, credentials).await? {
        Verdict::Accepted | Verdict::OpenToAll => Ok(stream),
        Verdict::Refused(refusal) => Err(Rebuff::Refused(refusal)),
    }
}

async fn open<T: FromReply>(
    context: &Context,
    address: &str,
    kind: request::Kind,
) -> Result<(Opened, T), Rebuff> {
    let exchange = async {
        let (mut stream, mut incoming) = (greet(context, address).await?, Incoming::default());
        let mut out = FrameQueue::default();
        out.push(&Request { id: OPENING_REQUEST, catalog_version: 0, kind: Some(kind) }, &[]);
        // If the write fails because the server has refused us, its reason can still be read.
        _ = out.write_all(&mut stream).await;
        let answer = loop {
            let Some(Frame { header, attachment }) = incoming.decode().map_err(Rebuff::Failed)?
            else {
                incoming.read(&mut stream).await.map_err(Rebuff::Failed)?;
                continue;
            };
            match header.kind {
                Some(response::Kind::Refusal(refusal)) => return Err(Rebuff::Refused(refusal)),
                Some(kind) if header.id == OPENING_REQUEST => break Reply { kind, attachment },
                _ => {}
            }
        };
        let answer = T::from_reply(answer)?;
        Ok((Opened { address: address.into(), stream, incoming }, answer))
    };
    let limit = DIAL_TIMEOUT.min(context.timeout);
    timeout(limit, exchange)
        .await
        .unwrap_or_else(|_| Err(Rebuff::Failed(format!("no answer within {limit:?}"))))
}

/// Makes one request on a connection of its own.
pub(crate) async fn ask_once<T: FromReply>(
    context: &Context,
    address: &str,
    kind: request::Kind,
) -> Result<T, Rebuff> {
    Ok(open(context, address, kind).await?.1)
}

/// Connects to the first of `addresses` that answers.
///
/// The answer is to a Ping, so that no batch is written to a server that is about to turn the
/// connection away, which would leave the batch's fate unknown.
pub(super) async fn open_any(
    context: &Context,
    server: &Server,
    addresses: &[String],
) -> Result<Opened, Error> {
    let mut untried = addresses.iter().enumerate();
    let (mut running, mut failed) = (FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(untried.next().map(|(index, address)| async move {
            (index, open::<wire::Done>(context, address, request::Kind::Ping(wire::Ping {})).await)
        }));
        tokio::select! {
            biased;
            finished = running.next() => match finished {
                Some((_, Ok((opened, _)))) => return Ok(opened),
                Some((index, Err(cause))) => failed.push((index, cause)),
                None => break,
            },
            () = sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
    failed.sort_by_key(|(index, _)| *index);
    let mut attempts = Vec::new();
    for (index, rebuff) in failed {
        match rebuff {
            Rebuff::Refused(refusal) if refusal.code() == wire::RefusalCode::Unauthenticated => {
                return Err(Error::refused(server, &refusal));
            }
            _ => attempts.push(ConnectAttempt {
                address: addresses[index].clone(),
                cause: rebuff.into_cause(),
            }),
        }
    }
    Err(Error::CannotConnect { server: server.clone(), attempts })
}
