//! A route, joined with the links that lead to its sets.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_protocol::keys::queue_of_key;
use apogeemq_protocol::limits::{DEFAULT_MAX_FRAME_BYTES, MAX_QUEUES_PER_SET, MessageLimits};
use apogeemq_protocol::retries::DEFAULT_DELAY_LEVELS;
use apogeemq_protocol::wire;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Roster;
use crate::context::Context;
use crate::link::Link;
use crate::{Error, RefusalCode, Server};

/// Where a topic's queues are.
pub(crate) struct Route {
    pub version: u64,
    pub topic: Arc<str>,
    pub topic_id: u64,
    pub settings: wire::TopicSettings,
    /// At least one, in the catalog's order, on which the queue of an order key depends.
    pub shares: Vec<Share>,
    pub keys: Keys,
    /// The strictest among the sets, so that what is accepted does not depend on where it goes.
    pub limits: MessageLimits,
    pub max_frame_bytes: usize,
    pub delay_levels: usize,
}

/// How order keys are dealt out among a topic's queues.
pub(crate) struct Keys {
    /// How many queues take them: at least one in a route.
    pub queues: usize,
    pub gaps: Vec<wire::KeyGap>,
}

impl Keys {
    /// The index among those queues of the key with that CRC32C.
    pub fn index_of(&self, checksum: u32) -> usize {
        queue_of_key(checksum, self.queues, &self.gaps)
    }
}

/// The queues that a topic has on one set.
#[derive(Clone)]
pub(crate) struct Share {
    pub set: Arc<str>,
    /// At least one in a route.
    pub queues: u32,
    /// How many of them, from the first, take order keys. A route has at least one that does.
    pub keyed_queues: u32,
    pub has_master: bool,
    pub epoch: u64,
    pub is_short_of_copies: bool,
    pub is_draining: bool,
    #[cfg(feature = "outbox")]
    pub delay_levels_ms: Arc<[u64]>,
    pub link: Arc<Link>,
    /// Follows the set as `link` does, after this route is out of date.
    pub roster: watch::Receiver<Roster>,
}

impl Route {
    pub fn new(route: wire::Route, masters: &Masters) -> Result<Self, Error> {
        if let Some(topic) = &route.topic
            && topic.group_id != 0
            && topic.shares.is_empty()
        {
            let reason = format!("every set of the topic {:?} has been removed", topic.name);
            return Err(Error::Refused { code: RefusalCode::UnknownTopic, reason });
        }
        let well_formed = |topic: &wire::Topic| {
            let sets = route.sets.iter().map(|set| &set.name);
            !topic.shares.is_empty()
                && topic.shares.iter().map(|share| &share.set).eq(sets)
                && topic.shares.iter().all(|share| (1..=MAX_QUEUES_PER_SET).contains(&share.queues))
        };
        let Some(topic) = route.topic.filter(well_formed) else {
            return Err(Error::Protocol(
                "a route has no queues, or does not match its sets".into(),
            ));
        };
        let version = route.catalog_version;
        let keyed = |share: &wire::TopicShare| share.queues.saturating_sub(share.keyless_queues);
        // Keys must go somewhere, even if every set that had them has been removed.
        let has_keyed = topic.shares.iter().any(|share| keyed(share) > 0);
        let shares = topic.shares.iter().zip(&route.sets).map(|(share, set)| Share {
            keyed_queues: if has_keyed { keyed(share) } else { share.queues },
            ..masters.learn(set, share.queues, version)
        });
        let shares: Vec<_> = shares.collect();
        let queues = shares.iter().map(|share| share.keyed_queues as usize).sum();
        let strictest = |limit: fn(&wire::SetSettings) -> u64, default: usize| {
            let limits = route.sets.iter().filter_map(|set| set.settings.as_ref()).map(limit);
            limits.min().map_or(default, |limit| limit.try_into().unwrap_or(usize::MAX))
        };
        let defaults = MessageLimits::default();
        Ok(Self {
            version,
            topic: topic.name.as_str().into(),
            topic_id: topic.id,
            settings: topic.settings.unwrap_or_default(),
            shares,
            keys: Keys { queues, gaps: topic.key_gaps },
            limits: MessageLimits {
                max_body_bytes: strictest(|set| set.max_body_bytes, defaults.max_body_bytes),
                max_attribute_bytes: strictest(
                    |set| set.max_attribute_bytes,
                    defaults.max_attribute_bytes,
                ),
            },
            max_frame_bytes: strictest(|set| set.max_frame_bytes, DEFAULT_MAX_FRAME_BYTES),
            delay_levels: strictest(
                |set| set.delay_levels_ms.len() as u64,
                DEFAULT_DELAY_LEVELS.len(),
            ),
        })
    }

    /// The share and the queue number of an index among the queues that take order keys.
    pub fn locate(&self, mut index: usize) -> (usize, u32) {
        let mut share = 0;
        while let Some(rest) = index.checked_sub(self.shares[share].keyed_queues as usize) {
            (share, index) = (share + 1, rest);
        }
        (share, index as u32)
    }
}

/// Whether the set's sends get `SLAVE_NOT_AVAILABLE`.
pub(crate) fn is_short_of_copies(set: &wire::BrokerSet) -> bool {
    let copies = set.brokers.iter().filter(|broker| broker.in_sync).count();
    set.settings.as_ref().is_some_and(|settings| {
        settings.replication() == wire::ReplicationMode::Sync
            && copies < settings.min_in_sync as usize
    })
}

/// The link to each set's master, shared by all topics.
pub(crate) struct Masters {
    context: Arc<Context>,
    sets: Mutex<BTreeMap<String, Master>>,
}

struct Master {
    link: Arc<Link>,
    roster: watch::Sender<Roster>,
    /// The catalog version of what the link was last told.
    version: u64,
}

impl Masters {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), sets: Mutex::default() }
    }

    /// The link of a set that has been learnt.
    pub fn link(&self, set: &str) -> Option<Arc<Link>> {
        self.sets.lock().get(set).map(|master| master.link.clone())
    }

    /// A share of `queues` on `set`, with the link pointed at its master unless something newer is known.
    ///
    /// A set without a master keeps its last address. The nameserver that says so may be the one
    /// that is cut off, and may not be there to say that the master is back.
    pub fn learn(&self, set: &wire::BrokerSet, queues: u32, version: u64) -> Share {
        let mut sets = self.sets.lock();
        let master = sets.entry(set.name.clone()).or_insert_with(|| {
            let addresses = set.master_address().into_iter().map(String::from).collect();
            let server = Server::Broker(set.name.as_str().into());
            Master {
                link: Link::spawn(&self.context, server, addresses),
                roster: Default::default(),
                version,
            }
        });
        if version >= master.version
            && let Some(address) = set.master_address()
        {
            master.link.set_addresses(vec![address.into()]);
            if version > master.version {
                master.link.dial_now();
            }
        }
        if version >= master.version {
            let roster = Roster::of(set);
            master.roster.send_if_modified(|known| std::mem::replace(known, roster) != *known);
            master.version = version;
        }
        Share {
            set: set.name.as_str().into(),
            queues,
            keyed_queues: queues,
            has_master: set.master_address().is_some(),
            epoch: set.epoch,
            is_short_of_copies: is_short_of_copies(set),
            is_draining: set.drain() != wire::Drain::Off,
            #[cfg(feature = "outbox")]
            delay_levels_ms: set
                .settings
                .iter()
                .flat_map(|it| &it.delay_levels_ms)
                .copied()
                .collect(),
            link: master.link.clone(),
            roster: master.roster.subscribe(),
        }
    }
}
