//! Who may connect to a server, and what they may do there.
//!
//! Every server has the cluster's secret, with which it logs in to the others. Users are in the
//! catalog, from which each server keeps its [`Access`] up to date. A connection has a [`Caller`].
//! Each request goes on with that caller's [`Principal`], which is asked for the request's [`Need`].

mod accounts;
mod keys;
mod rights;
mod signatures;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use apogeemq_protocol::handshake::greet;
use apogeemq_protocol::login::{CLUSTER_USER, Credentials, Secret, Verdict, log_in};
use apogeemq_protocol::transport::Stream;
use apogeemq_protocol::wire::{Refusal, RefusalCode, User};
use parking_lot::Mutex;
use tracing::warn;

use self::accounts::{Account, Accounts};
pub use self::accounts::{Caller, UserChanges};
use self::keys::Keys;
pub(crate) use self::rights::AUDIT;
pub use self::rights::{Need, Principal, matches};
pub use self::signatures::{Signer, signature};
use crate::Env;

/// How much a server that has the cluster's secret insists on. A running cluster takes these in turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AuthMode {
    /// Checks those who log in, and lets the others do anything.
    Permissive,
    /// Refuses whoever does not log in.
    #[default]
    Required,
}

/// Without a file, nobody is checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuthSettings {
    /// The file with the cluster's secret.
    pub cluster_secret_file: Option<PathBuf>,
    /// Unless set, [`AuthMode::Required`].
    pub mode: Option<AuthMode>,
}

impl AuthSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        match self {
            Self { cluster_secret_file: None, mode: Some(_) } => {
                Err("`auth_mode` needs `cluster_secret_file`".into())
            }
            _ => Ok(()),
        }
    }
}

/// A server's secrets and users.
#[derive(Debug)]
pub struct Access {
    keys: Option<Keys>,
    is_required: bool,
    accounts: Mutex<Accounts>,
    cluster: Arc<Mutex<Account>>,
    anonymous: Arc<Mutex<Account>>,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            keys: None,
            is_required: false,
            accounts: Mutex::default(),
            cluster: Account::unrestricted(CLUSTER_USER),
            // No user can have this name.
            anonymous: Account::unrestricted("(anonymous)"),
        }
    }
}

impl Access {
    /// Whether everyone has to log in.
    pub(crate) fn is_required(&self) -> bool {
        self.is_required
    }

    /// Takes the changes that lead to a version of the catalog, unless it has that or a later one.
    pub fn follow(&self, version: u64, changes: UserChanges) {
        let mut accounts = self.accounts.lock();
        if accounts.version >= Some(version) {
            return;
        }
        accounts.version = Some(version);
        accounts.change(changes, |user| {
            let secret = self.keys.as_ref()?.open(&user.name, &user.sealed_secret);
            if secret.is_none() {
                warn!(
                    user = user.name,
                    "the user cannot log in, because its secret was sealed with another cluster secret; \
                     add that to `cluster_secret_file`, or give the user a new secret"
                );
            }
            secret
        });
    }

    /// The users as the catalog has them, and its version, which is zero if there has been none.
    pub fn users(&self) -> (u64, Vec<User>) {
        let accounts = self.accounts.lock();
        (accounts.version.unwrap_or(0), accounts.users.values().cloned().collect())
    }

    /// A user's secret in the form that the catalog keeps, if this server has the cluster's.
    pub fn seal(&self, user: &str, secret: &Secret) -> Option<Vec<u8>> {
        Some(self.keys.as_ref()?.seal(user, secret))
    }

    /// The user's secret sealed anew, if it is sealed with one of the cluster's that is on its way out.
    pub fn reseal(&self, User { name, sealed_secret, .. }: &User) -> Option<Vec<u8>> {
        let secret = self.keys.as_ref()?.open(name, sealed_secret)?;
        self.seal(name, &secret).filter(|sealed| sealed != sealed_secret)
    }

    /// Lets in a caller that names no user, if that is allowed.
    pub(crate) fn admit_anonymous(&self, peer: SocketAddr) -> Result<Caller, Refusal> {
        if self.is_required {
            let reason = "this server takes only clients that log in with a user and its secret";
            return Err(Refusal::new(RefusalCode::Unauthenticated, reason));
        }
        Caller::admit(&self.anonymous, &mut self.anonymous.lock(), None, peer)
    }

    /// Lets in a caller that `proves` to have the user's secret. A server that checks nobody
    /// lets it in as anonymous.
    pub fn admit(
        &self,
        user: &str,
        proves: impl Fn(&Secret) -> bool,
        peer: SocketAddr,
    ) -> Result<Caller, Refusal> {
        let Some(keys) = &self.keys else { return self.admit_anonymous(peer) };
        // The same words for both, so that they do not tell which users exist.
        let wrong = || {
            let reason = format!(
                "there is no user {:?} with that secret",
                String::from_iter(user.chars().take(255))
            );
            Refusal::new(RefusalCode::Unauthenticated, reason)
        };
        if user == CLUSTER_USER {
            let secret = keys.all().iter().find(|secret| proves(secret)).ok_or_else(wrong)?;
            return Caller::admit(
                &self.cluster,
                &mut self.cluster.lock(),
                Some(secret.clone()),
                peer,
            );
        }
        let accounts = self.accounts.lock();
        if accounts.version.is_none() {
            let reason = "this server has not yet learnt the users from the nameservers";
            return Err(Refusal::new(RefusalCode::Unavailable, reason));
        }
        let account = accounts.by_name.get(user).ok_or_else(wrong)?;
        let mut locked = account.lock();
        let secret = locked.secret.clone().filter(proves).ok_or_else(wrong)?;
        Caller::admit(account, &mut locked, Some(secret), peer)
    }
}

impl Env {
    /// The same surroundings with authentication as `settings` ask. An error names the setting.
    pub async fn with_auth(self, settings: &AuthSettings) -> Result<Self, String> {
        settings.check()?;
        let path = settings.cluster_secret_file.clone();
        let keys = self.blocking(move || path.map(|path| Keys::read(&path)).transpose()).await?;
        let is_required = keys.is_some() && settings.mode.unwrap_or_default() == AuthMode::Required;
        Ok(Self { access: Arc::new(Access { keys, is_required, ..Access::default() }), ..self })
    }

    /// Connects to another server, shakes hands and logs in.
    pub async fn call(&self, address: &str) -> io::Result<Stream> {
        let secret = self.access.keys.as_ref().map(|keys| &keys.all()[0]);
        self.call_with(address, CLUSTER_USER, secret).await
    }

    /// The same on behalf of `caller`, so that the other server checks and audits its user.
    pub async fn call_as(&self, address: &str, caller: &Caller) -> io::Result<Stream> {
        self.call_with(address, caller.principal().name(), caller.secret()).await
    }

    async fn call_with(
        &self,
        address: &str,
        user: &str,
        secret: Option<&Secret>,
    ) -> io::Result<Stream> {
        let mut stream = self.dial(address).await?;
        let Some(secret) = secret else {
            return greet(&mut stream).await.map(|_| stream).map_err(io::Error::other);
        };
        let credentials = Credentials::new(user, secret.clone());
        let fault = match log_in(&mut stream, &credentials).await.map_err(io::Error::other)? {
            Verdict::OpenToAll if self.access.is_required => {
                "it has no `cluster_secret_file`, and so cannot show that it belongs here".into()
            }
            Verdict::Accepted | Verdict::OpenToAll => return Ok(stream),
            Verdict::Refused(refusal)
                if refusal.code() == RefusalCode::Unauthenticated && user == CLUSTER_USER =>
            {
                "it has another cluster secret; check `cluster_secret_file` on both".into()
            }
            Verdict::Refused(refusal) => refusal.to_string(),
        };
        Err(io::Error::other(fault))
    }
}
