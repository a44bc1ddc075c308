//! Sealing users' secrets before they enter the Raft log.

use apogeemq_protocol::wire::{self, CreateUser, Refusal, RefusalCode, UpdateUser, User};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::{QUORUM_WAIT, RETRY_PAUSE, Service};
use crate::catalog::{Action, UserUpdate};

/// The shortest is the shortest that RocketMQ's `plain_acl.yml` takes, so that its users can be kept.
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 7..=256;

impl Service {
    pub(super) async fn create_user(&self, request: CreateUser) -> Result<(), Refusal> {
        let CreateUser { name, secret, rights, limits } = request;
        let sealed_secret = self.seal(&name, secret.unwrap_or_default())?;
        self.change(Action::CreateUser(User { name, rights, limits, sealed_secret })).await
    }

    pub(super) async fn update_user(&self, mut request: UpdateUser) -> Result<(), Refusal> {
        let sealed = request.secret.take().map(|secret| self.seal(&request.name, secret));
        let update = UserUpdate { sealed_secret: sealed.transpose()?, request, replaces: None };
        self.change(Action::UpdateUser(update)).await
    }

    /// Returns once every user's secret that this nameserver can open is sealed with the first line
    /// of its `cluster_secret_file`, however long that takes.
    pub async fn reseal_users(&self) {
        while self.reseal_once().await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn reseal_once(&self) -> Result<(), Refusal> {
        self.consensus.catch_up(Instant::now() + QUORUM_WAIT).await?;
        let resealed = |user: &User| {
            Some(UserUpdate {
                sealed_secret: Some(self.registry.access.reseal(user)?),
                replaces: Some(user.sealed_secret.clone()),
                request: UpdateUser { name: user.name.clone(), ..UpdateUser::default() },
            })
        };
        let updates: Vec<_> = self.registry.lock().catalog.users().filter_map(resealed).collect();
        let users = updates.len();
        for update in updates {
            self.change(Action::UpdateUser(update)).await?;
        }
        if users > 0 {
            info!(users, "sealed every user's secret with the cluster's new one");
        }
        Ok(())
    }

    fn seal(&self, user: &str, wire::Secret { text }: wire::Secret) -> Result<Vec<u8>, Refusal> {
        if !SECRET_BYTES.contains(&text.len()) {
            let (least, most) = SECRET_BYTES.into_inner();
            let reason = format!("a user's secret has {least} to {most} bytes");
            return Err(Refusal::new(RefusalCode::Invalid, reason));
        }
        self.registry.access.seal(user, &text.into()).ok_or_else(|| {
            let reason =
                "users need authentication, and this nameserver has no `cluster_secret_file`";
            Refusal::new(RefusalCode::Unsupported, reason)
        })
    }
}
