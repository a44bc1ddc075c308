//! The file of a secret that a user is about to get.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use apogeemq_client::{Error, RefusalCode, Secret};

use crate::failure::Failure;
use crate::output::note;

pub struct SecretFile {
    pub secret: Secret,
    /// Its path, if it has just been written.
    written: Option<PathBuf>,
}

impl SecretFile {
    /// Reads the file or writes it. That comes first, so that no user has a secret which nobody knows.
    pub fn take(path: PathBuf) -> Result<Self, Failure> {
        let write = || {
            let secret = Secret::generate()?;
            let mut file =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
            writeln!(file, "{}", secret.reveal()).and_then(|()| file.sync_all())?;
            Ok(Self { secret, written: Some(path.clone()) })
        };
        let taken = match Secret::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => write(),
            read => read.map(|secret| Self { secret, written: None }),
        };
        taken.map_err(|error| Failure::usage(format!("cannot use {path:?} for a secret: {error}")))
    }

    /// Passes on the outcome of giving the secret to a user.
    pub fn keep_unless_refused(self, outcome: Result<(), Error>) -> Result<(), Failure> {
        // A user that has changed its own secret may be refused when it repeats the request.
        let had_no_effect = |error: &Error| {
            !error.is_transient() && error.refusal_code() != Some(RefusalCode::Unauthenticated)
        };
        match self.written {
            Some(path) if outcome.as_ref().is_err_and(had_no_effect) => {
                _ = std::fs::remove_file(path)
            }
            Some(path) => note(format_args!("Wrote a new secret to {}", path.display())),
            None => {}
        }
        Ok(outcome?)
    }
}
