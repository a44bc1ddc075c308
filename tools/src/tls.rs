//! The flags that encrypt the connections to a cluster.

use std::path::PathBuf;

use apogeemq_client::{ClientBuilder, TlsFiles};
use clap::Args;

#[derive(Args, Clone, Debug)]
pub struct TlsFlags {
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "APOGEE_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// The certificate to show to servers that ask for one
    #[arg(long, global = true, value_name = "FILE", env = "APOGEE_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, global = true, value_name = "FILE", env = "APOGEE_TLS_KEY")]
    tls_key: Option<PathBuf>,
}

impl TlsFlags {
    /// Clap cannot check these together, since each may stand before or after the command.
    pub fn apply(&self, client: ClientBuilder) -> Result<ClientBuilder, &'static str> {
        match (&self.tls_ca, &self.tls_cert, &self.tls_key) {
            (None, None, None) => Ok(client),
            (Some(authority), None, None) => Ok(client.tls(TlsFiles::trusting(authority))),
            (Some(authority), Some(certificate), Some(key)) => {
                Ok(client.tls(TlsFiles::trusting(authority).identity(certificate, key)))
            }
            _ => Err("--tls-cert and --tls-key go together, and need --tls-ca"),
        }
    }
}
