//! A broker's settings.

use std::path::PathBuf;
use std::time::Duration;

use apogeemq_node::{
    AuthSettings, Common, DEFAULT_CLUSTER, DEFAULT_MAX_CONNECTIONS, Kind, Settings, TlsSettings,
};
use apogeemq_protocol::limits::{
    DEFAULT_MAX_FRAME_BYTES, DEFAULT_QUEUES, FRAME_CEILING_BYTES, MAX_DELAY, MAX_DELAY_STEPS,
    MAX_LEASE, MAX_QUEUES_PER_SET, MIN_LEASE, MessageLimits,
};
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::retries::DEFAULT_DELAY_LEVELS;
use apogeemq_store::{Options, Retention};

use crate::broker_conf;

const MIN_SEGMENT_BYTES: u64 = 4 << 10;
/// Half the ceiling, so that a reply can hold the largest message beside others.
const MAX_FRAME_BYTES: usize = FRAME_CEILING_BYTES / 2;

/// When a message counts as stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flush {
    /// Once it is written. The log is synced at least every [`Config::flush_interval`].
    #[default]
    Async,
    /// Once it is synced. Messages that wait together share a sync.
    Sync,
}

/// What a broker is configured to be. Which broker is master at any time is up to the nameservers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Broker 0 of a set whose sends do not wait for slaves.
    AsyncMaster,
    /// Broker 0 of a set whose sends wait for every in-sync slave.
    SyncMaster,
    /// Any other broker of a set. It takes the set's modes, and keeps them if it is promoted.
    Slave,
}

/// A broker's settings. `docs/broker.md` explains each.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The address to bind.
    pub listen: String,
    /// The address that clients are given, if not the bound one.
    pub advertise: Option<String>,
    /// A second port that is served like the first, for RocketMQ's "VIP channel".
    pub vip_port: Option<u16>,
    /// The data folder.
    pub data_dir: PathBuf,
    /// The name of the cluster.
    pub cluster: String,
    /// The limit on open connections.
    pub max_connections: usize,
    /// Its certificates, and what it insists on.
    pub tls: TlsSettings,
    /// Whom it lets in.
    pub auth: AuthSettings,
    /// Every nameserver's address.
    pub nameservers: Vec<String>,
    /// The name of its broker set.
    pub name: String,
    /// Its number in the set.
    pub id: u32,
    /// Unless set, [`Role::Slave`]; or for broker 0 as its set has it, or else [`Role::AsyncMaster`].
    pub role: Option<Role>,
    /// Under [`Role::SyncMaster`], the fewest copies, the master's included, that earn a `SEND_OK`.
    pub min_in_sync: u32,
    /// Whether the nameservers promote a slave when the master fails.
    pub auto_failover: bool,
    /// How long a send waits for slaves before it is answered with a shortfall.
    pub replication_timeout: Duration,
    /// How long a master takes sends while it can neither reach an in-sync slave nor remove it.
    pub failover_timeout: Duration,
    /// When a message counts as stored. Unless set, as its set has it, or else [`Flush::Async`].
    pub flush: Option<Flush>,
    /// How often the log is synced under [`Flush::Async`].
    pub flush_interval: Duration,
    /// How long a send waits for the disk before it is answered with a shortfall.
    pub flush_timeout: Duration,
    /// The size of a log file.
    pub segment_bytes: u64,
    /// How long messages are kept.
    pub retention: Duration,
    /// The size above which the oldest messages go early.
    pub retention_bytes: Option<u64>,
    /// A new group of RocketMQ clients gets all of a queue that began within this much of the log's end.
    pub recent_log_bytes: u64,
    /// The free space below which sends are refused. At most a quarter of the disk is reserved.
    pub disk_reserve_bytes: u64,
    /// The limit on a body.
    pub max_body_bytes: usize,
    /// The limit on a message's tag, keys and properties.
    pub max_attribute_bytes: usize,
    /// The limit on a frame. If unset, 16 MiB or what the largest message needs.
    pub max_frame_bytes: Option<usize>,
    /// How long a consumer may hold a message.
    pub consume_timeout: Duration,
    /// What each delay level means, from level 1.
    pub delay_levels: Vec<Duration>,
    /// When a producer is first asked about an undecided transaction, unless its message says.
    pub transaction_check_after: Duration,
    /// How long until it is asked again.
    pub transaction_check_interval: Duration,
    /// How often it is asked before the transaction is parked.
    pub transaction_max_checks: u32,
    /// Whether topics are created here on first use.
    pub auto_create_topics: bool,
    /// Whether groups are created on first use.
    pub auto_create_groups: bool,
    /// The queues that a topic gets here unless its creator says otherwise.
    pub default_queues: u32,
    /// Whether to cut the log where recovery finds damage, rather than refuse to start.
    pub cut_damaged_log: bool,
    /// How many subscriptions get series of their own in the metrics.
    pub max_monitored_subscriptions: usize,
}

impl Config {
    /// The defaults, with this data folder.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        let MessageLimits { max_body_bytes, max_attribute_bytes } = MessageLimits::default();
        Self {
            listen: "127.0.0.1:10911".into(),
            advertise: None,
            vip_port: None,
            data_dir: data_dir.into(),
            cluster: DEFAULT_CLUSTER.into(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
            tls: TlsSettings::default(),
            auth: AuthSettings::default(),
            nameservers: vec!["127.0.0.1:9876".into()],
            name: "broker-a".into(),
            id: 0,
            role: None,
            min_in_sync: 2,
            auto_failover: true,
            replication_timeout: Duration::from_secs(5),
            failover_timeout: Duration::from_secs(3),
            flush: None,
            flush_interval: Duration::from_millis(500),
            flush_timeout: Duration::from_secs(5),
            segment_bytes: 128 << 20,
            retention: Duration::from_secs(72 * 3600),
            retention_bytes: None,
            recent_log_bytes: 8 << 30,
            disk_reserve_bytes: 256 << 20,
            max_body_bytes,
            max_attribute_bytes,
            max_frame_bytes: None,
            consume_timeout: Duration::from_secs(15 * 60),
            delay_levels: DEFAULT_DELAY_LEVELS.into(),
            transaction_check_after: Duration::from_secs(6),
            transaction_check_interval: Duration::from_secs(30),
            transaction_max_checks: 15,
            auto_create_topics: true,
            auto_create_groups: true,
            default_queues: DEFAULT_QUEUES,
            cut_damaged_log: false,
            max_monitored_subscriptions: 1000,
        }
    }

    /// The flags, variables and file keys of `apogee-broker`.
    #[rustfmt::skip]
    #[doc(hidden)]
    pub fn settings() -> Settings<Self> {
        const FLUSH_MODES: &[(&str, Flush)] = &[("ASYNC_FLUSH", Flush::Async), ("SYNC_FLUSH", Flush::Sync)];
        const ROLES: &[(&str, Role)] =
            &[("ASYNC_MASTER", Role::AsyncMaster), ("SYNC_MASTER", Role::SyncMaster), ("SLAVE", Role::Slave)];
        let at_least_ms = |ms| Kind::duration(Duration::from_millis(ms)..);
        Settings::new("apogee-broker", "Stores and delivers messages.", Self::new("apogee-data/broker"))
            .common(|c| Common {
                listen: &mut c.listen,
                advertise: &mut c.advertise,
                data_dir: &mut c.data_dir,
                cluster: &mut c.cluster,
                max_connections: &mut c.max_connections,
                tls: &mut c.tls,
                auth: &mut c.auth,
            })
            .add("nameservers", "Every nameserver's address",
                Kind::reachable_address().list(), |c| &mut c.nameservers)
            .alias("nameservers", 'n', "NAMESRV_ADDR")
            .add("vip_port", "A second port, served like the first [default: off; with a broker.conf, 2 below the first]",
                port_or_off(), |c| &mut c.vip_port)
            .add("name", "The name of its broker set",
                Kind::name(NameKind::BrokerSet), |c| &mut c.name)
            .add("id", "Its number in the set",
                Kind::number(0..), |c| &mut c.id)
            .add("role", "Whether sends wait for slaves [default: ASYNC_MASTER for id 0, else SLAVE]",
                Kind::one_of(ROLES).optional(), |c| &mut c.role)
            .add("min_in_sync", "Under SYNC_MASTER, the fewest copies that earn a SEND_OK",
                Kind::number(1..), |c| &mut c.min_in_sync)
            .add("auto_failover", "Promote a slave when the master fails",
                Kind::boolean(), |c| &mut c.auto_failover)
            .add("replication_timeout", "How long a send waits for slaves",
                at_least_ms(1), |c| &mut c.replication_timeout)
            .add("failover_timeout", "How long a master that is cut off goes on taking sends",
                at_least_ms(2000), |c| &mut c.failover_timeout)
            .add("flush", "Whether a send waits until its message is on disk [default: ASYNC_FLUSH]",
                Kind::one_of(FLUSH_MODES).optional(), |c| &mut c.flush)
            .add("flush_interval", "How often the log is synced under ASYNC_FLUSH",
                at_least_ms(1), |c| &mut c.flush_interval)
            .add("flush_timeout", "How long a send waits for the disk",
                at_least_ms(1), |c| &mut c.flush_timeout)
            .add("segment_size", "The size of a log file",
                Kind::size(MIN_SEGMENT_BYTES..=Options::MAX_SEGMENT_BYTES), |c| &mut c.segment_bytes)
            .add("retention", "How long messages are kept",
                at_least_ms(1000), |c| &mut c.retention)
            .add("retention_size", "The log size above which the oldest messages go early",
                Kind::size(4 * MIN_SEGMENT_BYTES..).optional(), |c| &mut c.retention_bytes)
            .add("recent_log_size", "A new group of RocketMQ clients gets all of a queue that began within this much log",
                Kind::size(0..), |c| &mut c.recent_log_bytes)
            .add("disk_reserve", "The free space below which sends are refused",
                Kind::size(0..), |c| &mut c.disk_reserve_bytes)
            .add("max_body_size", "The largest body",
                Kind::size(1..=100 << 20), |c| &mut c.max_body_bytes)
            .add("max_attribute_size", "The most tag, keys and properties on one message",
                Kind::size(1..=4 << 20), |c| &mut c.max_attribute_bytes)
            .add("max_frame_size", "The largest frame [default: 16MiB, or what the largest message needs]",
                Kind::size(..=MAX_FRAME_BYTES).optional(), |c| &mut c.max_frame_bytes)
            .add("consume_timeout", "How long a consumer may hold a message, unless its group says otherwise",
                Kind::duration(MIN_LEASE..=MAX_LEASE), |c| &mut c.consume_timeout)
            .add("delay_levels", "What each delay level means, from level 1",
                Kind::duration(Duration::from_millis(1)..=MAX_DELAY).words(), |c| &mut c.delay_levels)
            .add("transaction_check_after", "When a producer is first asked about an undecided transaction",
                at_least_ms(1), |c| &mut c.transaction_check_after)
            .add("transaction_check_interval", "How long until it is asked again",
                at_least_ms(1), |c| &mut c.transaction_check_interval)
            .add("transaction_max_checks", "How often it is asked before the transaction is parked",
                Kind::number(1..), |c| &mut c.transaction_max_checks)
            .add("auto_create_topics", "Create topics on first use",
                Kind::boolean(), |c| &mut c.auto_create_topics)
            .add("auto_create_groups", "Create groups on first use",
                Kind::boolean(), |c| &mut c.auto_create_groups)
            .add("default_queues", "The queues that a new topic gets on this set",
                Kind::number(1..=MAX_QUEUES_PER_SET), |c| &mut c.default_queues)
            .add("cut_damaged_log", "Cut the log at any damage found at start, giving up what follows",
                Kind::boolean(), |c| &mut c.cut_damaged_log)
            .add("max_monitored_subscriptions", "The most pairs of a group and a topic that get series in /metrics",
                Kind::number(0..=50_000), |c| &mut c.max_monitored_subscriptions)
            .dialect(broker_conf::DIALECT)
            .check(|config| config.check())
            .check(|config| broker_conf::refuse_rocketmq_store(&config.data_dir))
    }

    /// Checks the settings against each other.
    pub(crate) fn check(&self) -> Result<(), String> {
        let (frame, needed) = (self.frame_limit(), self.message_limits().frame_bytes_needed());
        if !(needed..=MAX_FRAME_BYTES).contains(&frame) {
            return Err(format!(
                "`max_frame_size` is {frame} bytes, but `max_body_size` and `max_attribute_size` \
                 need it to be from {needed} to {MAX_FRAME_BYTES}"
            ));
        }
        match (self.id, self.role()) {
            (0, Role::Slave) => {
                return Err(
                    "broker 0 is its set's configured master; give a SLAVE another `id`".into()
                );
            }
            (id @ 1.., Role::AsyncMaster | Role::SyncMaster) => {
                return Err(format!(
                    "`id` is {id}, but only broker 0 is configured as master; give this one the `role` SLAVE, \
                     with which it can still be promoted"
                ));
            }
            _ => {}
        }
        if self.delay_levels.len() > MAX_DELAY_STEPS {
            return Err(format!(
                "`delay_levels` has {} levels but the limit is {MAX_DELAY_STEPS}",
                self.delay_levels.len()
            ));
        }
        if self.nameservers.is_empty() {
            return Err("`nameservers` is empty".into());
        }
        Ok(())
    }

    pub(crate) fn role(&self) -> Role {
        self.role.unwrap_or(if self.id == 0 { Role::AsyncMaster } else { Role::Slave })
    }

    pub(crate) fn message_limits(&self) -> MessageLimits {
        MessageLimits {
            max_body_bytes: self.max_body_bytes,
            max_attribute_bytes: self.max_attribute_bytes,
        }
    }

    pub(crate) fn frame_limit(&self) -> usize {
        self.max_frame_bytes
            .unwrap_or(DEFAULT_MAX_FRAME_BYTES.max(self.message_limits().frame_bytes_needed()))
    }

    pub(crate) fn retention(&self) -> Retention {
        Retention { max_age: self.retention, max_bytes: self.retention_bytes }
    }

    /// Only whole segments expire, so a small log needs small ones.
    pub(crate) fn effective_segment_bytes(&self) -> u64 {
        self.segment_bytes.min(self.retention_bytes.map_or(u64::MAX, |bytes| bytes / 4))
    }
}

fn port_or_off() -> Kind<Option<u16>> {
    let parse = |text: &str| match text.trim().parse() {
        Ok(port @ 1..) => Ok(Some(port)),
        _ if text.trim().eq_ignore_ascii_case("off") => Ok(None),
        _ => Err(format!("{text:?} is neither a port from 1 to 65535 nor `off`")),
    };
    Kind::new("PORT|off", parse, |port| port.map(|port| port.to_string()).unwrap_or_default())
}
