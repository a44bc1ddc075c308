//! The users that a server knows, and their connections.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use apogeemq_protocol::login::Secret;
use apogeemq_protocol::wire::{Refusal, RefusalCode, User};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::rights::{Principal, Standing};

/// What one version of the catalog changes about users.
#[derive(Debug, Default)]
pub struct UserChanges {
    /// Whether every user that it does not give is gone.
    pub is_whole: bool,
    /// Each replaces the one with its name.
    pub users: Vec<User>,
    /// The names of those that are gone.
    pub removed: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Accounts {
    /// Of the catalog, once there has been one.
    pub version: Option<u64>,
    pub by_name: BTreeMap<String, Arc<Mutex<Account>>>,
    /// As the catalog has them.
    pub users: BTreeMap<String, User>,
}

#[derive(Debug, Default)]
pub(super) struct Account {
    standing: Arc<Standing>,
    /// Missing if it was sealed with a secret that this server lacks.
    pub secret: Option<Secret>,
    connections: u64,
    /// Ends the connections that were opened before it lost a right or its secret.
    tenure: CancellationToken,
}

/// Who is at the other end of a connection. It counts against that user's limit until dropped.
#[derive(Debug)]
pub struct Caller {
    account: Arc<Mutex<Account>>,
    tenure: CancellationToken,
    secret: Option<Secret>,
    peer: SocketAddr,
}

impl Accounts {
    pub fn change(&mut self, changes: UserChanges, open: impl Fn(&User) -> Option<Secret>) {
        let UserChanges { is_whole, users, mut removed } = changes;
        if is_whole {
            let kept: BTreeSet<_> = users.iter().map(|user| &user.name).collect();
            removed.extend(self.by_name.keys().filter(|name| !kept.contains(name)).cloned());
        }
        for account in removed.iter().filter_map(|name| self.by_name.remove(name)) {
            account.lock().replace(Standing::default(), None);
        }
        removed.iter().for_each(|name| _ = self.users.remove(name));
        for user in users {
            self.users.insert(user.name.clone(), user.clone());
            let (secret, User { name, rights, limits, .. }) = (open(&user), user);
            let account = self.by_name.entry(name.clone()).or_default();
            let limits = limits.unwrap_or_default();
            account
                .lock()
                .replace(Standing { name, rights, limits, is_unrestricted: false }, secret);
        }
    }
}

impl Account {
    pub fn unrestricted(name: &str) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { standing: Standing::unrestricted(name), ..Self::default() }))
    }

    fn replace(&mut self, mut standing: Standing, secret: Option<Secret>) {
        let keeps_all = self.standing.rights.iter().all(|right| standing.rights.contains(right));
        if !keeps_all || secret != self.secret {
            std::mem::take(&mut self.tenure).cancel();
        }
        if standing.name.is_empty() {
            standing.name.clone_from(&self.standing.name);
        }
        (self.standing, self.secret) = (standing.into(), secret);
    }
}

impl Caller {
    /// `locked` is `account`, held since its secret was checked.
    pub(super) fn admit(
        account: &Arc<Mutex<Account>>,
        locked: &mut Account,
        secret: Option<Secret>,
        peer: SocketAddr,
    ) -> Result<Self, Refusal> {
        let Standing { name, limits, .. } = &*locked.standing;
        if (1..=locked.connections).contains(&limits.connections) {
            let reason = format!(
                "the user {name:?} has {} connections to this server, and its limit is {}",
                locked.connections, limits.connections
            );
            return Err(Refusal::new(RefusalCode::Unavailable, reason));
        }
        locked.connections += 1;
        Ok(Self { account: account.clone(), tenure: locked.tenure.clone(), secret, peer })
    }

    /// Its address.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// The one that it has proved to have, unless it is anonymous.
    pub(crate) fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref()
    }

    /// The user as it is now.
    pub fn principal(&self) -> Principal {
        Principal { standing: self.account.lock().standing.clone(), peer: Some(self.peer) }
    }

    /// Whether the user has lost a right or its secret since it logged in.
    pub fn is_dismissed(&self) -> bool {
        self.tenure.is_cancelled()
    }

    /// Waits until that is so, and gives what to tell the client. The connection must then end,
    /// because its consumers and watches were allowed by the rights of before.
    pub async fn dismissal(&self) -> Refusal {
        self.tenure.cancelled().await;
        Refusal::new(RefusalCode::Unavailable, "the user has been changed, and must log in again")
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.account.lock().connections -= 1;
    }
}
