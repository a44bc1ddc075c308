//! Connections under TLS.

use std::io;
use std::sync::Arc;

use apogeemq_protocol::tls::{Pem, Tls, TlsError, TlsFiles};
use apogeemq_protocol::transport::{Dialer, Pending, Stream};

#[derive(Debug)]
pub(crate) struct TlsDialer {
    plain: Arc<dyn Dialer>,
    tls: Tls,
}

impl TlsDialer {
    pub async fn new(plain: Arc<dyn Dialer>, files: TlsFiles) -> io::Result<Self> {
        let tls = read(&files).await?.and_then(|pem| Tls::new(files, pem, false));
        Ok(Self { plain, tls: tls.map_err(io::Error::other)? })
    }
}

impl Dialer for TlsDialer {
    fn dial<'a>(&'a self, address: &'a str) -> Pending<'a, Stream> {
        Box::pin(async move {
            let stream = self.plain.dial(address).await?;
            if let Err(error) = read(self.tls.files()).await?.and_then(|pem| self.tls.update(pem)) {
                tracing::warn!("{error}; keeping the earlier certificates");
            }
            self.tls.connect(address, stream).await
        })
    }
}

async fn read(files: &TlsFiles) -> io::Result<Result<Pem, TlsError>> {
    let files = files.clone();
    Ok(tokio::task::spawn_blocking(move || files.read(|path| std::fs::read(path))).await?)
}
