//! The source's topics, groups and positions, and which of them are imported.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::names::{DEAD_PREFIX, NameKind, RETRY_PREFIX};
use apogeemq_protocol::remoting::standard::Standard;
use apogeemq_protocol::retries::DEFAULT_DELAY_LEVELS;
use futures_util::future::try_join_all;

use super::leftovers::{Kind, Leftovers};
use super::source::bodies::{GroupConfig, Groups, Members, TopicConfig};
use super::source::{Broker, Positions, Source};
use crate::failure::Failure;

const OWN_TOPIC_PREFIXES: [&str; 5] = ["rmq_sys_", "RMQ_SYS_", "%LMQ%", RETRY_PREFIX, DEAD_PREFIX];
const OWN_TOPICS: [&str; 2] = ["BenchmarkTest", "DefaultHeartBeatSyncerTopic"];
const OWN_GROUP_PREFIXES: [&str; 4] = ["CID_RMQ_SYS_", "CID_SYS_RMQ_", "CID_ONSAPI_", "%LMQ%"];
const OWN_GROUPS: [&str; 7] = [
    "TOOLS_CONSUMER",
    "FILTERSRV_CONSUMER",
    "SCHEDULE_CONSUMER",
    "SELF_TEST_C_GROUP",
    "__MONITOR_CONSUMER",
    "CID_ONS-HTTP-PROXY",
    "CID_DefaultHeartBeatSyncerTopic",
];

pub struct Survey<'a> {
    pub brokers: Vec<Holdings<'a>>,
    /// The topics that are imported.
    pub topics: BTreeSet<String>,
    /// The groups that are imported.
    pub groups: BTreeMap<String, GroupConfig>,
    /// Whether the user has named the topics.
    pub is_partial: bool,
    subscribers: BTreeMap<String, BTreeSet<String>>,
}

/// What one broker has.
pub struct Holdings<'a> {
    pub broker: &'a Broker,
    pub topics: BTreeMap<String, TopicConfig>,
    pub positions: Positions,
    pub delay_levels: Vec<Duration>,
    static_topics: BTreeSet<String>,
    groups: Groups,
    members: BTreeMap<String, Members>,
    checks_users: bool,
}

impl<'a> Survey<'a> {
    /// With the topics in `wanted` and their groups, or with all if that is empty.
    pub async fn take(
        source: &'a Source,
        wanted: &[String],
        left: &mut Leftovers,
    ) -> Result<Self, Failure> {
        let brokers = try_join_all(source.brokers.iter().map(Holdings::of)).await?;
        let (topics, groups, subscribers) = Default::default();
        let mut survey =
            Self { brokers, topics, groups, subscribers, is_partial: !wanted.is_empty() };
        survey.choose_topics(&source.cluster, wanted, left)?;
        survey.choose_groups(left);
        survey.note_other_positions(left);
        survey.note_ownerless_letters(left);
        for it in survey.brokers.iter().filter(|it| it.checks_users) {
            left.add(Kind::Setting, &it.broker.name, "its users and their rights");
        }
        Ok(survey)
    }

    pub fn broker(&self, name: &str) -> Option<&Holdings<'a>> {
        self.brokers.iter().find(|it| it.broker.name == name)
    }

    /// Fails if it lacks one of these brokers, which an earlier survey had.
    pub fn check_has<'n>(
        &self,
        mut names: impl Iterator<Item = &'n String>,
    ) -> Result<(), Failure> {
        let Some(name) = names.find(|name| self.broker(name).is_none()) else { return Ok(()) };
        Err(Failure::new(format!("RocketMQ no longer lists its broker {name:?}"))
            .hint("start it, since it is part of this import"))
    }

    /// The imported groups that have a position in `topic`.
    pub fn subscribers(&self, topic: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.subscribers.get(topic).into_iter().flatten().map(String::as_str)
    }

    /// Each imported group with each imported topic in which it has a position.
    pub fn subscriptions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.topics
            .iter()
            .flat_map(|topic| self.subscribers(topic).map(|group| (group, &topic[..])))
    }

    /// The groups with a connected consumer of an imported topic.
    pub fn running_groups(&self) -> BTreeSet<&str> {
        let all = self.brokers.iter().flat_map(|it| &it.members);
        let running = all.filter(|(_, members)| {
            members.subscription_table.keys().any(|topic| self.topics.contains(topic))
        });
        running.map(|(group, _)| &group[..]).collect()
    }

    /// The imported group whose retry or dead-letter topic, as `prefix` says, `topic` is.
    pub fn owner<'t>(&self, topic: &'t str, prefix: &str) -> Option<&'t str> {
        topic.strip_prefix(prefix).filter(|group| self.groups.contains_key(*group))
    }

    fn choose_topics(
        &mut self,
        cluster: &str,
        wanted: &[String],
        left: &mut Leftovers,
    ) -> Result<(), Failure> {
        let is_broker = |name: &str| self.broker(name).is_some();
        let mut candidates = BTreeMap::<&String, Vec<_>>::new();
        for it in &self.brokers {
            for (name, config) in &it.topics {
                let is_own = is_own_topic(name) || Standard::of(name, cluster, is_broker).is_some();
                if !is_own && (wanted.is_empty() || wanted.contains(name)) {
                    candidates.entry(name).or_default().push((it, config));
                }
            }
        }
        if let Some(name) = wanted.iter().find(|name| !candidates.contains_key(name)) {
            let cause = format!("RocketMQ has no topic {name:?}, or only as one of its own");
            return Err(Failure::new(cause).hint("--dry-run without --topic lists the topics"));
        }
        for (name, copies) in candidates {
            if let Some(reason) = copies.iter().find_map(|(it, config)| it.obstacle(name, config)) {
                left.add(Kind::Topic, name, reason);
                continue;
            }
            for (_, config) in copies {
                let lost = [
                    (!config.is_open(), "its limits on reading and writing: every queue is open"),
                    (config.order, "its fixed list of queues (`order`)"),
                    (config.has("cleanup.policy", "COMPACTION"), "its compaction"),
                ];
                for (_, detail) in lost.into_iter().filter(|(applies, _)| *applies) {
                    left.add(Kind::Setting, name, detail);
                }
            }
            self.topics.insert(name.clone());
        }
        Ok(())
    }

    fn choose_groups(&mut self, left: &mut Leftovers) {
        let positions = self.brokers.iter().flat_map(|it| it.positions.keys());
        let readers = positions.filter(|(_, topic)| self.topics.contains(topic));
        let mut concerned = self.running_groups();
        concerned.extend(readers.map(|(group, _)| &group[..]));
        let mut groups = BTreeMap::new();
        for it in &self.brokers {
            for (name, config) in &it.groups.subscription_group_table {
                if is_own_group(name) || self.is_partial && !concerned.contains(&name[..]) {
                    continue;
                }
                if let Err(error) = NameKind::Group.check(name) {
                    left.add(Kind::Group, name, error.to_string());
                    continue;
                }
                if groups.entry(name.clone()).or_insert(config.clone()) != config {
                    left.add(Kind::Setting, name, "brokers differ on it, and the first counts");
                }
                it.note_group(name, config, left);
            }
        }
        let positions = self.brokers.iter().flat_map(|it| it.positions.keys());
        for (group, topic) in positions.filter(|(group, _)| groups.contains_key(group)) {
            self.subscribers.entry(topic.clone()).or_default().insert(group.clone());
        }
        self.groups = groups;
    }

    /// Dead letters are numbered afresh, and a group that pops has more state than its position.
    fn note_other_positions(&self, left: &mut Leftovers) {
        let positions = self.brokers.iter().flat_map(|it| it.positions.keys());
        for (group, topic) in positions.filter(|(group, _)| self.groups.contains_key(group)) {
            let suffix = topic.strip_prefix(RETRY_PREFIX).and_then(|it| it.strip_prefix(group));
            if suffix.is_some_and(|suffix| suffix.starts_with(['_', '+'])) {
                left.add(Kind::Retries, group, "what it has popped and not acked");
            } else if suffix != Some("") && (is_own_topic(topic) || self.passes_over(topic)) {
                left.add(Kind::Position, group, format!("that in {topic}"));
            }
        }
    }

    /// Whether the source has that topic, and the user has named others.
    fn passes_over(&self, topic: &str) -> bool {
        self.is_partial
            && !self.topics.contains(topic)
            && self.brokers.iter().any(|it| it.topics.contains_key(topic))
    }

    /// RocketMQ creates their topic with the first, and may keep it when the group is deleted.
    fn note_ownerless_letters(&self, left: &mut Leftovers) {
        let topics = self.brokers.iter().flat_map(|it| it.topics.keys());
        for group in topics.filter_map(|topic| topic.strip_prefix(DEAD_PREFIX)) {
            if !self.is_partial && !is_own_group(group) && !self.groups.contains_key(group) {
                left.add(Kind::DeadLetters, group, "it is deleted, or is not imported");
            }
        }
    }
}

impl<'a> Holdings<'a> {
    async fn of(broker: &'a Broker) -> Result<Self, Failure> {
        // Positions come first, so that each is of a topic and a group that the lists have.
        let (positions, settings) = (broker.positions().await?, broker.settings().await?);
        let (topics, groups) = (broker.topics().await?, broker.groups().await?);
        let mut members = BTreeMap::new();
        for group in groups.subscription_group_table.keys().filter(|name| !is_own_group(name)) {
            members.extend(broker.members(group).await?.map(|found| (group.clone(), found)));
        }
        let delay_levels = match settings.get("messageDelayLevel") {
            None => DEFAULT_DELAY_LEVELS.into(),
            Some(levels) => {
                let levels = levels.split_whitespace().map(humantime::parse_duration);
                levels.collect::<Result<_, _>>().map_err(|error| {
                    Failure::new(format!("cannot read the delay levels of {broker}: {error}"))
                })?
            }
        };
        let is_on = |key: &&str| settings.get(*key).is_some_and(|value| value == "true");
        Ok(Self {
            broker,
            topics: topics.topic_config_table,
            positions,
            delay_levels,
            static_topics: topics.topic_queue_mapping_detail_map.into_keys().collect(),
            groups,
            members,
            checks_users: ["aclEnable", "authenticationEnabled"].iter().any(is_on),
        })
    }

    pub fn can_read(&self, topic: &str, queue: u32) -> bool {
        self.topics.get(topic).is_some_and(|config| config.can_read(queue))
    }

    pub fn position(&self, group: &str, topic: &str, queue: u32) -> Option<u64> {
        self.positions.get(&(group.into(), topic.into()))?.get(&queue).copied()
    }

    /// Why a topic cannot be imported.
    fn obstacle(&self, name: &str, config: &TopicConfig) -> Option<String> {
        Some(match NameKind::Topic.check(name) {
            Err(error) => error.to_string(),
            Ok(()) if self.static_topics.contains(name) => "it is a static topic".into(),
            Ok(()) if config.has("queue.type", "BatchCQ") => "its queues hold whole batches".into(),
            Ok(()) if config.has("message.type", "LITE") => "it is a lite topic".into(),
            Ok(()) if !(1..=MAX_QUEUES_PER_SET).contains(&config.queues()) => {
                format!("it has {} queues, not 1 to {MAX_QUEUES_PER_SET}", config.queues())
            }
            Ok(()) => return None,
        })
    }

    fn note_group(&self, name: &str, config: &GroupConfig, left: &mut Leftovers) {
        let model = self.members.get(name).and_then(|members| members.message_model.as_deref());
        if model == Some("BROADCASTING") {
            left.add(Kind::Position, name, "it broadcasts, so its members keep their own in files");
        }
        if config.consume_message_orderly {
            left.add(Kind::Setting, name, "`consumeMessageOrderly`: consumers state their order");
        }
        let bars = self.groups.forbidden_table.get(name).into_iter().flatten();
        for (topic, _) in bars.filter(|(_, bits)| **bits != 0) {
            left.add(Kind::Setting, name, format!("that it is barred from {topic}"));
        }
    }
}

fn is_own_topic(name: &str) -> bool {
    OWN_TOPICS.contains(&name) || OWN_TOPIC_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn is_own_group(name: &str) -> bool {
    OWN_GROUPS.contains(&name) || OWN_GROUP_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
