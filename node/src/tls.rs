//! A server's TLS: its settings, and what they ask of the connections that it opens and accepts.

use std::io::{self, Cursor};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::tls::{FIRST_BYTE, Pem, Tls, TlsError, TlsFiles};
use apogeemq_protocol::transport::Stream;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::Env;

/// How old the certificates in use may be when a connection is opened.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// How much a server that has a certificate insists on. A running cluster takes these in turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TlsMode {
    /// Accepts connections with and without TLS, and opens its own without.
    Permissive,
    /// Accepts both, and opens its own with TLS.
    Preferred,
    /// Refuses connections without TLS.
    #[default]
    Required,
    /// Also refuses those that show no certificate from its authority.
    Mutual,
}

/// With none of the three files, there is no TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsSettings {
    /// The server's certificate, in PEM form. It shows it to other servers too.
    pub certificate: Option<PathBuf>,
    /// That certificate's private key.
    pub key: Option<PathBuf>,
    /// The authorities that other servers' and clients' certificates must come from.
    pub authority: Option<PathBuf>,
    /// Unless set, [`TlsMode::Required`].
    pub mode: Option<TlsMode>,
}

impl TlsSettings {
    pub(crate) fn files(&self) -> Result<Option<TlsFiles>, String> {
        match self {
            Self { certificate: None, key: None, authority: None, mode: None } => Ok(None),
            Self {
                certificate: Some(certificate),
                key: Some(key),
                authority: Some(authority),
                ..
            } => Ok(Some(TlsFiles::trusting(authority).identity(certificate, key))),
            _ => Err("TLS needs all of `tls_cert`, `tls_key` and `tls_ca`".into()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct ServerTls {
    tls: Tls,
    mode: TlsMode,
    /// When the files are next read, and what was wrong with them the last time.
    reloading: Mutex<(Instant, Option<TlsError>)>,
}

/// A connection that has been accepted.
pub(crate) enum Admitted {
    Allowed(Stream),
    /// It is only to be told that it needs TLS.
    Plain(Stream),
}

impl Env {
    /// The same surroundings with TLS as `settings` ask. An error names the setting or the file.
    pub async fn with_tls(mut self, settings: &TlsSettings) -> Result<Self, String> {
        if let Some(files) = settings.files()? {
            let (mode, pem) = (settings.mode.unwrap_or_default(), self.read_pem(&files).await);
            let tls = pem.and_then(|pem| Tls::new(files, pem, mode == TlsMode::Mutual));
            let (tls, reloading) =
                (tls.map_err(|error| error.to_string())?, Mutex::new((Instant::now(), None)));
            self.tls = Some(Arc::new(ServerTls { tls, mode, reloading }));
        }
        Ok(self)
    }

    /// Connects to another server, with no handshake but that of TLS.
    pub async fn dial(&self, address: &str) -> io::Result<Stream> {
        let stream = self.network.dial(address).await?;
        match self.tls.as_ref().filter(|server| server.mode > TlsMode::Permissive) {
            Some(server) => self.fresh(server).await.connect(address, stream).await,
            None => Ok(stream),
        }
    }

    /// Whether only those with a certificate from the server's authority can connect.
    pub(crate) fn asks_for_certificates(&self) -> bool {
        self.tls.as_ref().is_some_and(|server| server.mode == TlsMode::Mutual)
    }

    /// Tells TLS from the rest by the first byte.
    pub(crate) async fn admit(&self, mut stream: Stream) -> io::Result<Admitted> {
        let Some(server) = &self.tls else { return Ok(Admitted::Allowed(stream)) };
        let first = stream.read_u8().await?;
        let (rest, writer) = tokio::io::split(stream);
        let stream = Box::new(tokio::io::join(Cursor::new([first]).chain(rest), writer));
        Ok(match first {
            FIRST_BYTE => Admitted::Allowed(self.fresh(server).await.accept(stream).await?),
            _ if server.mode < TlsMode::Required => Admitted::Allowed(stream),
            _ => Admitted::Plain(stream),
        })
    }

    async fn fresh<'a>(&self, server: &'a ServerTls) -> &'a Tls {
        let is_due = {
            let (next, _) = &mut *server.reloading.lock();
            (*next <= Instant::now()).then(|| *next = Instant::now() + RELOAD_INTERVAL).is_some()
        };
        if is_due {
            let outcome =
                self.read_pem(server.tls.files()).await.and_then(|pem| server.tls.update(pem));
            let earlier = std::mem::replace(&mut server.reloading.lock().1, outcome.clone().err());
            match outcome {
                Ok(true) => info!("took up new TLS certificates"),
                Err(error) if earlier.as_ref() != Some(&error) => {
                    warn!("{error}; keeping the earlier certificates")
                }
                _ => {}
            }
        }
        &server.tls
    }

    async fn read_pem(&self, files: &TlsFiles) -> Result<Pem, TlsError> {
        let files = files.clone();
        // Not through `Env::fs`, which is for the data folder and opens files for writing.
        self.blocking(move || files.read(|path| std::fs::read(path))).await
    }
}
