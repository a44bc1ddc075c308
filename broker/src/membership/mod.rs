//! Being a member of a cluster: a link to each nameserver, for as long as the broker runs.
//!
//! Every link registers, sends heartbeats and follows the catalog, so it does not matter which
//! nameserver leads or is down. The core takes each epoch and each version from whichever is first.

mod catalog;
mod link;

use std::sync::OnceLock;

use apogeemq_node::Env;
use apogeemq_protocol::Epoch;
use apogeemq_protocol::wire::{FlushMode, Register, SetSettings};

pub(crate) use self::link::keep_linked;
use crate::driver::CoreHandle;
use crate::{Config, Flush};

/// What the links share.
#[derive(Debug)]
pub(crate) struct Membership {
    env: Env,
    core: CoreHandle,
    registration: Register,
    /// From the log, or else from the first nameserver that answers.
    cluster_id: OnceLock<u64>,
}

/// What a broker's log says about it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Credentials {
    pub store_id: u64,
    pub cluster_id: Option<u64>,
    pub log_epoch: Epoch,
}

impl Membership {
    pub fn new(
        config: &Config,
        env: Env,
        core: CoreHandle,
        address: &str,
        log: Credentials,
    ) -> Self {
        let flush = match config.flush {
            Flush::Async => FlushMode::Async,
            Flush::Sync => FlushMode::Sync,
        };
        let settings = SetSettings {
            flush: flush.into(),
            max_body_bytes: config.max_body_bytes as u64,
            max_attribute_bytes: config.max_attribute_bytes as u64,
            max_frame_bytes: config.frame_limit() as u64,
            auto_create_topics: config.auto_create_topics,
            auto_create_groups: config.auto_create_groups,
            default_queues: config.default_queues,
        };
        let registration = Register {
            cluster: config.cluster.clone(),
            cluster_id: 0,
            set: config.name.clone(),
            broker_id: config.id,
            address: address.into(),
            store_id: log.store_id,
            incarnation: env.random_u64(),
            log_epoch: log.log_epoch.0,
            settings: Some(settings),
        };
        Self {
            env,
            core,
            registration,
            cluster_id: log.cluster_id.map_or_else(OnceLock::new, OnceLock::from),
        }
    }
}
