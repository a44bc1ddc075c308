//! From an accepted socket to a connection whose caller is known: TLS, the handshake and the login.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::handshake::{HandshakeError, welcome};
use apogeemq_protocol::login::Claim;
use apogeemq_protocol::remoting;
use apogeemq_protocol::transport::Stream;
use apogeemq_protocol::wire::{Refusal, RefusalCode};
use metrics::{Counter, counter};
use tokio::io::{AsyncReadExt, ReadHalf, WriteHalf};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::Warnings;
use crate::tls::Admitted;
use crate::{Caller, Env, Metric, ReadLimits, RequestReader, ResponseWriter, Signer};

/// How long a peer has to show who it is.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

const STRANGERS: Metric = Metric::counter(
    "apogee_logins_refused_total",
    "Logins and signed requests that named no user or a wrong secret",
);

/// A connection that has been let in, by the protocol that it speaks.
pub enum Accepted {
    /// Ours, past its handshake.
    Native(Stream, Caller),
    /// RocketMQ's.
    Remoting(Remoting),
}

/// A connection of a RocketMQ client, whose requests each say who sends them.
pub struct Remoting {
    stream: Stream,
    /// It has been read already.
    first_byte: u8,
    /// The client's address.
    pub peer: SocketAddr,
    signer: Signer,
}

impl Remoting {
    /// What it takes to serve it.
    pub fn into_parts(
        self,
        limits: &ReadLimits,
    ) -> (RequestReader<ReadHalf<Stream>>, ResponseWriter<WriteHalf<Stream>>, Signer) {
        let (reader, writer) = tokio::io::split(self.stream);
        (
            RequestReader::new(reader, limits).after(self.first_byte),
            ResponseWriter::new(writer),
            self.signer,
        )
    }
}

pub(super) struct Door {
    env: Env,
    stop: CancellationToken,
    log: Arc<DoorLog>,
}

/// Counts and reports those who are not let in.
#[derive(Debug)]
pub(crate) struct DoorLog {
    strangers: Counter,
    warnings: Warnings,
}

impl Door {
    pub fn new(env: Env, stop: CancellationToken) -> Self {
        let strangers = env.monitor.enter(|| counter!(STRANGERS.describe()));
        Self { env, stop, log: Arc::new(DoorLog { strangers, warnings: Warnings::new() }) }
    }

    /// Tells the peer why if it is not let in, as it is not if there is an `obstacle`.
    pub async fn open(
        &self,
        stream: Stream,
        peer: SocketAddr,
        obstacle: Option<Refusal>,
    ) -> Option<Accepted> {
        let opening = timeout(DEADLINE, self.shake_hands(stream, peer, obstacle));
        match self.stop.run_until_cancelled(opening).await? {
            Ok(Ok(opened)) => return opened,
            Ok(Err(error)) => debug!(%peer, "{error}"),
            Err(_) => debug!(%peer, "no handshake within {DEADLINE:?}"),
        }
        None
    }

    async fn shake_hands(
        &self,
        stream: Stream,
        peer: SocketAddr,
        obstacle: Option<Refusal>,
    ) -> Result<Option<Accepted>, HandshakeError> {
        let (mut stream, obstacle) = match self.env.admit(stream).await? {
            Admitted::Allowed(stream) => (stream, obstacle),
            Admitted::Plain(stream) => {
                let reason = "this server takes only connections with TLS";
                (stream, Some(Refusal::new(RefusalCode::Unsupported, reason)))
            }
        };
        let (access, first_byte) = (&self.env.access, stream.read_u8().await?);
        if remoting::begins_with(first_byte) {
            // It is only closed, since some of these clients skip messages after an error reply.
            obstacle.iter().for_each(|it| {
                self.log.warnings.give(format_args!("refused a RocketMQ client at {peer}: {it}"))
            });
            let signer = Signer::new(access.clone(), peer, self.log.clone());
            return Ok(obstacle.is_none().then_some(Accepted::Remoting(Remoting {
                stream,
                first_byte,
                peer,
                signer,
            })));
        }
        let (is_clear, (rest, writer)) =
            (obstacle.map_or(Ok(()), Err), tokio::io::split(&mut stream));
        if welcome(&mut tokio::io::join([first_byte].chain(rest), writer)).await?.logs_in {
            let claim = Claim::hear(&mut stream).await?;
            let admitted = is_clear
                .and_then(|()| access.admit(claim.user(), |secret| claim.proves(secret), peer))
                .inspect_err(|refusal| self.log.note(peer, refusal));
            claim.answer(&mut stream, admitted.as_ref().map(Caller::secret)).await?;
            return Ok(admitted.ok().map(|caller| Accepted::Native(stream, caller)));
        }
        match is_clear.and_then(|()| access.admit_anonymous(peer)) {
            Ok(caller) => Ok(Some(Accepted::Native(stream, caller))),
            Err(refusal) => {
                self.log.note(peer, &refusal);
                let (reader, writer) = tokio::io::split(stream);
                ResponseWriter::new(writer).goodbye(reader, refusal).await;
                Ok(None)
            }
        }
    }
}

impl DoorLog {
    pub fn note(&self, peer: SocketAddr, refusal: &Refusal) {
        if refusal.code() == RefusalCode::Unauthenticated {
            self.strangers.increment(1);
            self.warnings.give(format_args!("refused a connection from {peer}: {refusal}"));
        }
    }
}
