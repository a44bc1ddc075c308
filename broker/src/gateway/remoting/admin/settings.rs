//! This broker's settings, under the keys of `broker.conf`. Both lists are closed, so that no path
//! or secret is ever shown or changed.

use std::fmt::Write;
use std::str::FromStr;
use std::time::Duration;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{Drain, DrainSet, FlushMode, ReplicationMode, UpdateSet};

use super::{Answer, Connection, require, require_for, unsupported};
use crate::core;

const MAX_BODY_BYTES: usize = 4096;

impl Connection<'_> {
    pub(super) fn get_config(&self, caller: &Caller) -> Answer {
        require(caller, Need::Monitor)?;
        let (gateway, config, mut text) = (self.gateway, &self.gateway.config, String::new());
        let mut put =
            |key: &str, value: &dyn ToString| _ = writeln!(text, "{key}={}", value.to_string());
        let (host, port) = gateway.address.rsplit_once(':').unwrap_or_default();
        put("brokerClusterName", &config.cluster);
        put("brokerName", &config.name);
        put("brokerId", &config.id);
        put("brokerIP1", &host);
        put("listenPort", &port);
        put("namesrvAddr", &config.nameservers.join(";"));
        put("brokerPermission", &if self.drain() == core::Drain::Off { 6 } else { 4 });
        put("fileReservedTime", &(config.retention.as_secs_f64() / 3600.0));
        put("mappedFileSizeCommitLog", &config.effective_segment_bytes());
        put("flushIntervalCommitLog", &config.flush_interval.as_millis());
        put("syncFlushTimeout", &config.flush_timeout.as_millis());
        put("slaveTimeout", &config.replication_timeout.as_millis());
        put("transactionTimeOut", &config.transaction_check_after.as_millis());
        put("transactionCheckInterval", &config.transaction_check_interval.as_millis());
        put("transactionCheckMax", &config.transaction_max_checks);
        for always in
            ["enablePropertyFilter", "recallMessageEnable", "timerWheelEnable", "traceTopicEnable"]
        {
            put(always, &true);
        }
        if let Some(set) = gateway.enrolment.settings() {
            let role = match set.replication() {
                _ if !gateway.leads() => "SLAVE",
                ReplicationMode::Sync => "SYNC_MASTER",
                ReplicationMode::Async => "ASYNC_MASTER",
            };
            put("brokerRole", &role);
            put(
                "flushDiskType",
                &if set.flush() == FlushMode::Sync { "SYNC_FLUSH" } else { "ASYNC_FLUSH" },
            );
            put(
                "inSyncReplicas",
                &if set.replication() == ReplicationMode::Sync { set.min_in_sync } else { 1 },
            );
            put("maxMessageSize", &set.max_body_bytes);
            put(
                "messageDelayLevel",
                &Vec::from_iter(set.delay_levels_ms.iter().map(|ms| level(*ms))).join(" "),
            );
            put("autoCreateTopicEnable", &set.auto_create_topics);
            put("autoCreateSubscriptionGroup", &set.auto_create_groups);
            put("defaultTopicQueueNums", &set.default_queues);
        }
        Ok(Command::success().with("version", self.data_version()).with_body(text))
    }

    /// Nothing changes unless every key is understood.
    pub(super) async fn update_config(&self, caller: &Caller, request: &Command) -> Answer {
        let set = self.gateway.set.clone();
        let change = format!("change the settings of the set {set:?}");
        require_for(caller, Need::Admin, &change)?;
        let (update, is_writable) =
            parse(&request.body).inspect_err(|it| caller.principal().audit(&change, Err(it)))?;
        if update != UpdateSet::default() {
            self.change_catalog(caller, Kind::UpdateSet(UpdateSet { set: set.clone(), ..update }))
                .await?;
        }
        let drain = is_writable.map(|is_writable| match self.drain() {
            _ if is_writable => Drain::Off,
            core::Drain::All => Drain::All,
            _ => Drain::Unkeyed,
        });
        if let Some(drain) = drain {
            self.change_catalog(caller, Kind::DrainSet(DrainSet { set, drain: drain.into() }))
                .await?;
        }
        self.refresh_catalog(caller).await;
        // The core has the set's drain a moment after the directory has the version.
        let (version, mut outlook) =
            (self.gateway.directory.version(), self.gateway.entrance.core.outlook.clone());
        let _ = tokio::time::timeout(
            Duration::from_secs(1),
            outlook.wait_for(|it| it.seen_version >= version),
        )
        .await;
        Ok(Command::success())
    }

    fn drain(&self) -> core::Drain {
        self.gateway.entrance.core.outlook.borrow().view.drain
    }
}

/// Also says whether the set is to take sends. An error quotes no value, which may be a secret.
fn parse(body: &[u8]) -> Result<(UpdateSet, Option<bool>), Failure> {
    fn typed<T: FromStr>(key: &str, value: &str, kind: &str) -> Result<Option<T>, Failure> {
        let parsed = value.trim().to_ascii_lowercase().parse();
        parsed.map(Some).map_err(|_| Failure::invalid(format_args!("`{key}` is {kind}")))
    }
    let text = str::from_utf8(body)
        .ok()
        .filter(|text| text.len() <= MAX_BODY_BYTES && !text.trim().is_empty());
    let malformed = || Failure::invalid("the body is up to 4 KiB of lines such as `key=value`");
    let (mut update, mut is_writable) = (UpdateSet::default(), None);
    for line in text.ok_or_else(malformed)?.lines().filter(|line| !line.trim().is_empty()) {
        let (key, value) = line.split_once('=').ok_or_else(malformed)?;
        match (key.trim(), value.trim()) {
            ("autoCreateTopicEnable", _) => {
                update.auto_create_topics = typed(key, value, "true or false")?
            }
            ("autoCreateSubscriptionGroup", _) => {
                update.auto_create_groups = typed(key, value, "true or false")?
            }
            ("defaultTopicQueueNums", _) => {
                update.default_queues = typed(key, value, "a whole number")?
            }
            ("brokerPermission", "4" | "6") => is_writable = Some(value.trim() == "6"),
            ("brokerPermission", _) => {
                return Err(Failure::invalid("`brokerPermission` is 6, or 4 to stop sends"));
            }
            (other, _) => {
                return Err(unsupported(format_args!("changing {other:?} in a running broker")));
            }
        }
    }
    Ok((update, is_writable))
}

/// In the largest unit that is exact.
fn level(ms: u64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let (size, unit) = units.into_iter().find(|it| ms.is_multiple_of(it.0)).unwrap_or((1, "ms"));
    format!("{}{unit}", ms / size)
}
