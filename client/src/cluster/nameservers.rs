//! Asking whichever nameserver answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_protocol::wire::{self, request};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::context::Context;
use crate::link::{FromReply, Link};
use crate::{Error, RefusalCode, Server};

/// How long one nameserver may stay unavailable before the next is asked. It may be the only one
/// that is cut off from the quorum.
const PATIENCE: Duration = Duration::from_secs(1);
/// Bounds the connections that a wrong answer could cause.
const MAX_MEMBERS: usize = 16;

pub(crate) struct Nameservers {
    pub link: Arc<Link>,
    /// The highest catalog version seen. Requests carry it, so that a nameserver that lags behind
    /// the last one never shows this client an older catalog.
    version: AtomicU64,
    last_refusal: Mutex<Option<String>>,
    /// The addresses that the user gave. They are never forgotten.
    configured: Vec<String>,
}

impl Nameservers {
    pub fn new(context: &Arc<Context>, addresses: Vec<String>) -> Self {
        let link = Link::spawn(context, Server::Nameserver, addresses.clone());
        Self {
            link,
            version: AtomicU64::new(0),
            last_refusal: Mutex::default(),
            configured: addresses,
        }
    }

    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub fn saw_version(&self, version: u64) {
        self.version.fetch_max(version, Relaxed);
    }

    /// Adds the group's present members to the configured addresses.
    pub fn learn_members(&self, cluster: &wire::Cluster) {
        // A lone nameserver has no peers that would notice if its address were wrong. From here it
        // may even lead to another cluster, as 127.0.0.1:9876 would.
        if cluster.nameservers.len() < 2 {
            return;
        }
        let members = cluster.nameservers.iter().take(MAX_MEMBERS).map(|member| &member.address);
        let others = members.filter(|address| !self.configured.contains(address));
        self.link.set_addresses(self.configured.iter().chain(others).cloned().collect());
    }

    /// Why a question has not been answered yet.
    pub fn obstacle(&self) -> String {
        let refusal = self.last_refusal.lock().clone().filter(|_| !self.link.is_down());
        refusal.unwrap_or_else(|| self.link.obstacle())
    }

    /// Makes a request that is harmless to repeat, until it is answered or the deadline passes.
    pub async fn ask<T: FromReply>(
        &self,
        kind: request::Kind,
        deadline: Instant,
    ) -> Result<T, Error> {
        self.ask_noting_doubt(kind, deadline, &mut false).await
    }

    /// Deletes something. `gone` is the refusal that says it does not exist, which is a success if
    /// an earlier attempt may have deleted it.
    pub async fn delete(&self, kind: request::Kind, gone: RefusalCode) -> Result<(), Error> {
        let (deadline, mut doubt) = (self.link.context.deadline(), false);
        match self.ask_noting_doubt::<wire::Done>(kind, deadline, &mut doubt).await {
            Err(error) if doubt && error.refusal_code() == Some(gone) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Makes a change that, once made, is a conflict to make again.
    pub async fn change_once(&self, kind: request::Kind) -> Result<(), Error> {
        let (deadline, mut doubt) = (self.link.context.deadline(), false);
        match self.ask_noting_doubt::<wire::Done>(kind, deadline, &mut doubt).await {
            Err(Error::Refused { code: RefusalCode::Conflict, reason }) if doubt => {
                let reason =
                    format!("an answer was lost, and the change may have been made: {reason}");
                Err(Error::Refused { code: RefusalCode::OutcomeUnknown, reason })
            }
            result => result.map(drop),
        }
    }

    async fn ask_noting_doubt<T: FromReply>(
        &self,
        kind: request::Kind,
        deadline: Instant,
        doubt: &mut bool,
    ) -> Result<T, Error> {
        let mut since = Instant::now();
        let note = |error: &Error| {
            *doubt |= error.leaves_doubt();
            if error.refusal_code().is_none() {
                since = Instant::now();
                return;
            }
            *self.last_refusal.lock() = Some(error.to_string());
            if since.elapsed() >= PATIENCE {
                self.link.try_another_address();
                since = Instant::now();
            }
        };
        let result = self.link.ask_noting(self.version(), kind, deadline, note).await;
        if result.is_ok() {
            *self.last_refusal.lock() = None;
        }
        result
    }
}
