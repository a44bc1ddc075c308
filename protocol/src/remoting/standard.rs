//! The topics that every RocketMQ cluster has.
//!
//! Nameservers give routes for them without their being in the catalog, so that `apogee topic list`
//! shows only what is in use. One that takes messages enters the catalog with its first.

use super::terms::{INHERIT, READ, Shape, WRITE};
use crate::names::HALF_TOPIC;
use crate::wire::SetSettings;

/// The topic whose route a producer uses for one that does not exist yet.
pub const TEMPLATE_TOPIC: &str = "TBW102";
/// Where clients send their traces.
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// With the cluster's name before it, where consumers send replies.
pub const REPLY_SUFFIX: &str = "_REPLY_TOPIC";
/// What the topic that is named for the cluster has on each set.
pub const CLUSTER_TOPIC_QUEUES: u32 = 16;

/// RocketMQ's own bookkeeping, which is done otherwise here. These are always empty.
pub const CLOSED_TOPICS: [&str; 6] = [
    "SCHEDULE_TOPIC_XXXX",
    HALF_TOPIC,
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

/// What kind of standard topic one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standard {
    /// [`TEMPLATE_TOPIC`], on the sets that create topics on first use.
    Template,
    /// The cluster's reply topic. Replies are passed on and not stored.
    Reply,
    /// One of [`CLOSED_TOPICS`].
    Closed,
    /// [`TRACE_TOPIC`], which takes messages on one queue of every set.
    Trace,
    /// It is named for the cluster, and takes messages on every set.
    OfCluster,
    /// It takes messages, on one queue of the set that it is named for.
    OfSet,
}

impl Standard {
    /// What `topic` is in that cluster, whose sets `is_set` knows.
    pub fn of(topic: &str, cluster: &str, is_set: impl FnOnce(&str) -> bool) -> Option<Self> {
        Some(match topic {
            TEMPLATE_TOPIC => Self::Template,
            TRACE_TOPIC => Self::Trace,
            _ if topic.strip_suffix(REPLY_SUFFIX) == Some(cluster) => Self::Reply,
            _ if CLOSED_TOPICS.contains(&topic) => Self::Closed,
            _ if is_set(topic) => Self::OfSet,
            _ if topic == cluster => Self::OfCluster,
            _ => return None,
        })
    }

    /// The names of them all, but for those of the sets.
    pub fn names(cluster: &str) -> impl Iterator<Item = String> {
        let fixed = [TEMPLATE_TOPIC, TRACE_TOPIC, cluster].into_iter().chain(CLOSED_TOPICS);
        fixed.map(String::from).chain([format!("{cluster}{REPLY_SUFFIX}")])
    }

    /// Whether its first message creates it.
    pub fn takes_messages(self) -> bool {
        matches!(self, Self::Trace | Self::OfCluster | Self::OfSet)
    }

    /// What the topic has on a set with this name and these settings, until it is in the catalog.
    pub fn shape(self, topic: &str, set: &str, settings: &SetSettings) -> Option<Shape> {
        let (queues, permissions) = match self {
            Self::Template if !settings.auto_create_topics => return None,
            Self::Template => (settings.default_queues, READ | WRITE | INHERIT),
            Self::OfSet if set != topic => return None,
            Self::OfSet => (1, READ | WRITE | INHERIT),
            Self::OfCluster => (CLUSTER_TOPIC_QUEUES, READ | WRITE | INHERIT),
            Self::Closed => (1, READ),
            Self::Reply | Self::Trace => (1, READ | WRITE),
        };
        Some(Shape { read_queues: queues, write_queues: queues, permissions })
    }
}
