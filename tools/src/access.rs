//! How to be let into a cluster: TLS and a user, from flags, variables or a context.

use std::path::PathBuf;

use apogeemq_client::{ClientBuilder, Credentials, Secret, TlsFiles};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

/// For where a file is awkward, as in a CI job. There is no flag, since `ps` would show it.
const SECRET_VARIABLE: &str = "APOGEE_SECRET";

#[derive(clap::Args, Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Access {
    /// Log in as this user
    #[arg(long, global = true, value_name = "NAME", env = "APOGEE_USER")]
    pub user: Option<String>,
    /// The file with that user's secret [default: the secret in $APOGEE_SECRET]
    #[arg(long, global = true, value_name = "FILE", env = "APOGEE_SECRET_FILE")]
    secret_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "APOGEE_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
    /// The certificate to show to servers that ask for one
    #[arg(long, global = true, value_name = "FILE", env = "APOGEE_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, global = true, value_name = "FILE", env = "APOGEE_TLS_KEY")]
    tls_key: Option<PathBuf>,
}

impl Access {
    /// Takes from `saved` what is not given. Its secret goes only with its user.
    pub fn or(self, saved: Self) -> Self {
        let is_saved_user = self.user.is_none() || self.user == saved.user;
        let has_secret = secret_variable().is_some();
        Self {
            secret_file: self
                .secret_file
                .or(saved.secret_file.filter(|_| is_saved_user && !has_secret)),
            user: self.user.or(saved.user),
            tls_ca: self.tls_ca.or(saved.tls_ca),
            tls_cert: self.tls_cert.or(saved.tls_cert),
            tls_key: self.tls_key.or(saved.tls_key),
        }
    }

    /// With paths that mean the same in any folder.
    pub fn to_save(&self) -> Result<Self, Failure> {
        let mut saved = self.clone();
        let Self { secret_file, tls_ca, tls_cert, tls_key, .. } = &mut saved;
        for path in [secret_file, tls_ca, tls_cert, tls_key].into_iter().flatten() {
            let found = std::fs::metadata(&path).and_then(|_| std::path::absolute(&path));
            *path =
                found.map_err(|error| Failure::usage(format!("cannot use {path:?}: {error}")))?;
        }
        saved.tls().map(|_| saved)
    }

    /// Clap cannot check these together, since each may stand before or after the command.
    pub fn apply(&self, client: ClientBuilder) -> Result<ClientBuilder, Failure> {
        let client = self.tls()?.into_iter().fold(client, ClientBuilder::tls);
        Ok(self.credentials()?.into_iter().fold(client, ClientBuilder::credentials))
    }

    fn tls(&self) -> Result<Option<TlsFiles>, Failure> {
        match (&self.tls_ca, &self.tls_cert, &self.tls_key) {
            (None, None, None) => Ok(None),
            (Some(authority), None, None) => Ok(Some(TlsFiles::trusting(authority))),
            (Some(authority), Some(certificate), Some(key)) => {
                Ok(Some(TlsFiles::trusting(authority).identity(certificate, key)))
            }
            _ => Err(Failure::usage("--tls-cert and --tls-key go together, and need --tls-ca")),
        }
    }

    fn credentials(&self) -> Result<Option<Credentials>, Failure> {
        let secret = match &self.secret_file {
            Some(path) => Some(Secret::read(path).map_err(|error| {
                Failure::usage(format!("cannot read a secret from {path:?}: {error}"))
            })?),
            None => secret_variable(),
        };
        match (&self.user, secret) {
            (None, None) => Ok(None),
            (Some(user), Some(secret)) => Ok(Some(Credentials::new(user, secret))),
            (Some(user), None) => {
                Err(Failure::usage(format!("the user {user:?} needs its secret"))
                    .hint(format!("add --secret-file FILE, or set {SECRET_VARIABLE}")))
            }
            (None, Some(_)) => {
                Err(Failure::usage("a secret is given, but no user").hint("add --user NAME"))
            }
        }
    }
}

fn secret_variable() -> Option<Secret> {
    let text = std::env::var(SECRET_VARIABLE).ok();
    text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(Secret::from)
}
