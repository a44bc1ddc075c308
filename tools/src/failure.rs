//! Why a command failed, and what to do next.

use std::fmt::{self, Display};
use std::io;
use std::process::ExitCode;

use apogeemq_client::admin::Unreachable;
use apogeemq_client::{Error, RefusalCode, SendError, Server};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::output::note;

const FAILED: u8 = 1;
pub const WRONG_USAGE: u8 = 2;

const CHECK_CLUSTER: &str = "`apogee cluster status` shows which servers are up";
pub const CHECK_TLS: &str =
    "check the servers' certificates and --tls-ca, and under mutual TLS --tls-cert and --tls-key";

#[derive(Debug)]
pub struct Failure {
    cause: String,
    hint: Option<String>,
    status: u8,
}

impl Failure {
    pub fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), hint: None, status: FAILED }
    }

    pub fn usage(cause: impl Display) -> Self {
        Self { status: WRONG_USAGE, ..Self::new(cause) }
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// Adds the next thing to do.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds the next thing to do about `error`, if there is a usual one.
    pub fn hint_for(self, error: &Error) -> Self {
        let hint = match (error, error.refusal_code()) {
            _ if fails_at_tls(error) => CHECK_TLS,
            (Error::CannotConnect { server: Server::Nameserver, .. }, _) => {
                "start a local cluster with `apogee dev`, or name yours with -n HOST:PORT"
            }
            (_, Some(RefusalCode::UnknownTopic)) => "`apogee topic list` shows the topics",
            (_, Some(RefusalCode::UnknownGroup)) => "`apogee group list` shows the groups",
            (_, Some(RefusalCode::UnknownUser)) => "`apogee user list` shows the users",
            (_, Some(RefusalCode::Unauthenticated)) => "log in with --user NAME --secret-file FILE",
            (_, Some(RefusalCode::Denied)) => "an admin can allow it with `apogee user grant`",
            (Error::Partial { .. }, _) => {
                "the same command does the rest, once `apogee cluster status` shows every set up"
            }
            _ if error.is_transient() => CHECK_CLUSTER,
            _ => return self,
        };
        self.hint(hint)
    }

    /// Says in what the failure came up.
    pub fn context(self, context: impl Display) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }

    /// Writes it to stderr, and gives the exit status.
    pub fn report(self) -> ExitCode {
        note(&self);
        self.status.into()
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error: {}", self.cause)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(&error).hint_for(&error)
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        error.cause().into_iter().fold(Self::new(&error), Self::hint_for)
    }
}

impl From<apogeemq_client::CommitError> for Failure {
    fn from(error: apogeemq_client::CommitError) -> Self {
        error.cause().into_iter().fold(Self::new(&error), Self::hint_for)
    }
}

/// Whether the login or the user's rights are at fault, which says nothing about the cluster.
pub fn lacks_access(error: &Error) -> bool {
    matches!(error.refusal_code(), Some(RefusalCode::Unauthenticated | RefusalCode::Denied))
}

/// Whether a server was there, but did not agree with this client on TLS.
pub fn fails_at_tls(error: &Error) -> bool {
    let Error::CannotConnect { attempts, .. } = error else { return false };
    // Under TLS 1.3, a server turns a client's certificate down only after the handshake.
    attempts.iter().any(|it| it.cause.contains("TLS") || it.cause.contains("fatal alert"))
}

/// The broker sets that a result lacks.
#[derive(Serialize)]
pub struct MissingSets(Vec<MissingSet>);

#[derive(Serialize)]
struct MissingSet {
    broker: String,
    error: String,
}

impl MissingSets {
    pub fn new(sets: &[Unreachable]) -> Self {
        let describe = |set: &Unreachable| MissingSet {
            broker: set.broker.clone(),
            error: set.cause.to_string(),
        };
        Self(sets.iter().map(describe).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails with `consequence` if any set is missing.
    pub fn check(&self, consequence: &str) -> Result<(), Failure> {
        if self.is_empty() {
            return Ok(());
        }
        let sets = self.0.iter().map(|set| format!("\n  {}: {}", set.broker, set.error));
        let sets: String = sets.collect();
        Err(Failure::new(format!("{consequence}, because a set is out of reach:{sets}"))
            .hint(CHECK_CLUSTER))
    }
}

/// A token that SIGINT or SIGTERM cancels.
pub fn stop_on_signal() -> Result<CancellationToken, Failure> {
    let failed = |error: io::Error| Failure::new(format!("cannot watch for signals: {error}"));
    apogeemq_node::stop_on_signal().map_err(failed)
}
