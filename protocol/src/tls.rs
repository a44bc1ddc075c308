//! TLS on either end of a connection, with certificates that may be replaced while it runs.

use std::fmt::{self, Debug};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::transport::{Stream, split_address};

/// The first byte that a client sends when it opens with TLS.
pub const FIRST_BYTE: u8 = 0x16;

/// PEM files. They are read again as connections are opened, so replacing them needs no restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    authority: PathBuf,
    identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    /// Trusts the certificate authorities in this file, and no others.
    pub fn trusting(authority: impl Into<PathBuf>) -> Self {
        Self { authority: authority.into(), identity: None }
    }

    /// Shows this certificate, which any intermediate ones may follow in its file.
    #[must_use]
    pub fn identity(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }

    /// Reads each file with `read`.
    #[doc(hidden)]
    pub fn read(&self, read: impl Fn(&Path) -> io::Result<Vec<u8>>) -> Result<Pem, TlsError> {
        let read = |path: &PathBuf| read(path).map_err(|error| TlsError::new(path, error));
        let identity = self.identity.as_ref().map(|(chain, key)| Ok((read(chain)?, read(key)?)));
        Ok(Pem { authority: read(&self.authority)?, identity: identity.transpose()? })
    }
}

/// What [`TlsFiles`] hold. It has a private key, and so no `Debug`.
#[derive(PartialEq)]
pub struct Pem {
    authority: Vec<u8>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// A file that cannot be used for TLS. It never quotes the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {path:?} for TLS: {cause}")]
pub struct TlsError {
    path: PathBuf,
    cause: String,
}

impl TlsError {
    fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string() }
    }
}

/// Opens and accepts TLS sessions under the last contents of its files that were sound.
pub struct Tls {
    files: TlsFiles,
    /// Whether those who connect must show a certificate.
    is_mutual: bool,
    current: Mutex<Arc<Loaded>>,
}

struct Loaded {
    pem: Pem,
    connector: TlsConnector,
    acceptor: Option<TlsAcceptor>,
}

impl Tls {
    /// `pem` is what `files` hold now.
    pub fn new(files: TlsFiles, pem: Pem, is_mutual: bool) -> Result<Self, TlsError> {
        let current = Mutex::new(Arc::new(Loaded::new(&files, pem, is_mutual)?));
        Ok(Self { files, is_mutual, current })
    }

    /// Where its certificates come from.
    pub fn files(&self) -> &TlsFiles {
        &self.files
    }

    /// Uses `pem` for later sessions, and returns whether it is new. After an error nothing has changed.
    pub fn update(&self, pem: Pem) -> Result<bool, TlsError> {
        let is_new = pem != self.current().pem;
        if is_new {
            let loaded = Arc::new(Loaded::new(&self.files, pem, self.is_mutual)?);
            *self.current.lock().expect("nothing panics under it") = loaded;
        }
        Ok(is_new)
    }

    /// The server must have a certificate for the host of `address`.
    pub async fn connect(&self, address: &str, stream: Stream) -> io::Result<Stream> {
        let (host, _) = split_address(address).map_err(io::Error::other)?;
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(io::Error::other)?;
        match self.current().connector.connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(io::Error::other(format!("TLS failed: {error}")))
            }
            Err(error) => Err(io::Error::other(format!(
                "TLS failed: {error}; the server may not be set up for it"
            ))),
        }
    }

    /// Fails without an identity.
    pub async fn accept(&self, stream: Stream) -> io::Result<Stream> {
        let acceptor = self
            .current()
            .acceptor
            .clone()
            .ok_or_else(|| io::Error::other("no certificate to show"))?;
        Ok(Box::new(acceptor.accept(stream).await?))
    }

    fn current(&self) -> Arc<Loaded> {
        self.current.lock().expect("nothing panics under it").clone()
    }
}

impl Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("files", &self.files).finish_non_exhaustive()
    }
}

impl Loaded {
    fn new(files: &TlsFiles, pem: Pem, is_mutual: bool) -> Result<Self, TlsError> {
        const VERSIONS: &str = "the provider has the default versions";
        #[allow(
            deprecated,
            reason = "`ring` has no post-quantum key exchange, but builds quickly with a C compiler alone"
        )]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&files.authority, &pem.authority)? {
            roots.add(certificate).map_err(|error| TlsError::new(&files.authority, error))?;
        }
        let roots = Arc::new(roots);
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions();
        let client = client.expect(VERSIONS).with_root_certificates(roots.clone());
        let Some(((chain_path, key_path), (chain, key))) =
            files.identity.as_ref().zip(pem.identity.as_ref())
        else {
            return Ok(Self {
                pem,
                connector: Arc::new(client.with_no_client_auth()).into(),
                acceptor: None,
            });
        };

        let chain = certificates(chain_path, chain)?;
        let key = PrivateKeyDer::from_pem_slice(without_mark(key));
        let key = key.map_err(|_| {
            TlsError::new(key_path, "it has no unencrypted private key in PEM form")
        })?;
        let unfit = |error| {
            TlsError::new(key_path, format_args!("it does not go with {chain_path:?} ({error})"))
        };
        let client = client.with_client_auth_cert(chain.clone(), key.clone_key()).map_err(unfit)?;
        let verifier = if is_mutual {
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build();
            verifier.map_err(|error| TlsError::new(&files.authority, error))?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let server =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let server = server
            .expect(VERSIONS)
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(unfit)?;
        Ok(Self {
            pem,
            connector: Arc::new(client).into(),
            acceptor: Some(Arc::new(server).into()),
        })
    }
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_mark(pem)).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| TlsError::new(path, "it has no certificate in PEM form"))
}

/// Some editors begin a file with a byte-order mark.
fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
