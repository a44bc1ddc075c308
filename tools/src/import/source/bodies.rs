//! What the import uses of RocketMQ's answers.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

const READ: u32 = 4;
const WRITE: u32 = 2;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Clusters {
    #[serde(default)]
    pub broker_addr_table: BTreeMap<String, BrokerData>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerData {
    pub cluster: String,
    /// By broker id, of which the master's is 0.
    pub broker_addrs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Topics {
    pub topic_config_table: BTreeMap<String, TopicConfig>,
    /// The static topics.
    #[serde(default)]
    pub topic_queue_mapping_detail_map: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicConfig {
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    #[serde(default)]
    pub order: bool,
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Groups {
    pub subscription_group_table: BTreeMap<String, GroupConfig>,
    /// By group, the topics that it is barred from.
    #[serde(default)]
    pub forbidden_table: BTreeMap<String, BTreeMap<String, i64>>,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct GroupConfig {
    pub consume_enable: bool,
    pub retry_max_times: i64,
    #[serde(default)]
    pub consume_message_orderly: bool,
    pub consume_timeout_minute: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offsets<T> {
    #[serde(default = "BTreeMap::new")]
    pub offset_table: BTreeMap<String, T>,
}

#[derive(Deserialize)]
pub struct Runtime {
    pub table: BTreeMap<String, String>,
}

/// A group's members on one broker.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Members {
    #[serde(default)]
    pub subscription_table: BTreeMap<String, IgnoredAny>,
    pub message_model: Option<String>,
}

impl TopicConfig {
    pub fn queues(&self) -> u32 {
        self.read_queue_nums.max(self.write_queue_nums)
    }

    /// Whether RocketMQ serves that queue.
    pub fn can_read(&self, queue: u32) -> bool {
        self.perm & READ != 0 && queue < self.read_queue_nums
    }

    /// Whether every queue can be read and written.
    pub fn is_open(&self) -> bool {
        self.perm & (READ | WRITE) == READ | WRITE && self.read_queue_nums == self.write_queue_nums
    }

    pub fn has(&self, attribute: &str, value: &str) -> bool {
        self.attributes.get(attribute).is_some_and(|it| it.eq_ignore_ascii_case(value))
    }
}
