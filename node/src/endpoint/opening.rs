//! From an accepted socket to a connection whose caller is known: TLS, the handshake and the login.

use std::net::SocketAddr;
use std::time::Duration;

use apogeemq_protocol::handshake::{HandshakeError, welcome};
use apogeemq_protocol::login::Claim;
use apogeemq_protocol::transport::Stream;
use apogeemq_protocol::wire::{Refusal, RefusalCode};
use metrics::{Counter, counter};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::Warnings;
use crate::tls::Admitted;
use crate::{Caller, Env, Metric, ResponseWriter};

const DEADLINE: Duration = Duration::from_secs(10);

const STRANGERS: Metric = Metric::counter(
    "apogee_logins_refused_total",
    "Connections that named no user or a wrong secret",
);

pub(super) struct Door {
    env: Env,
    stop: CancellationToken,
    strangers: Counter,
    warnings: Warnings,
}

impl Door {
    pub fn new(env: Env, stop: CancellationToken) -> Self {
        let strangers = env.monitor.enter(|| counter!(STRANGERS.describe()));
        Self { env, stop, strangers, warnings: Warnings::new() }
    }

    /// Tells the peer why if it is not let in, as it is not if there is an `obstacle`.
    pub async fn open(
        &self,
        stream: Stream,
        peer: SocketAddr,
        obstacle: Option<Refusal>,
    ) -> Option<(Stream, Caller)> {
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
    ) -> Result<Option<(Stream, Caller)>, HandshakeError> {
        let (mut stream, obstacle) = match self.env.admit(stream).await? {
            Admitted::Allowed(stream) => (stream, obstacle),
            Admitted::Plain(stream) => {
                let reason = "this server takes only connections with TLS";
                (stream, Some(Refusal::new(RefusalCode::Unsupported, reason)))
            }
        };
        let (access, is_clear) = (&self.env.access, obstacle.map_or(Ok(()), Err));
        if welcome(&mut stream).await?.logs_in {
            let claim = Claim::hear(&mut stream).await?;
            let admitted = is_clear
                .and_then(|()| access.admit(claim.user(), |secret| claim.proves(secret), peer))
                .inspect_err(|refusal| self.note(peer, refusal));
            claim.answer(&mut stream, admitted.as_ref().map(|(_, secret)| secret.as_ref())).await?;
            return Ok(admitted.ok().map(|(caller, _)| (stream, caller)));
        }
        match is_clear.and_then(|()| access.admit_anonymous(peer)) {
            Ok(caller) => Ok(Some((stream, caller))),
            Err(refusal) => {
                self.note(peer, &refusal);
                let (reader, writer) = tokio::io::split(stream);
                ResponseWriter::new(writer).goodbye(reader, refusal).await;
                Ok(None)
            }
        }
    }

    fn note(&self, peer: SocketAddr, refusal: &Refusal) {
        if refusal.code() == RefusalCode::Unauthenticated {
            self.strangers.increment(1);
            self.warnings.give(format_args!("refused a connection from {peer}: {refusal}"));
        }
    }
}
