//! A group's settings, which are the same on every set.

use std::collections::BTreeMap;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::retries::RetryPolicy;
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::update_group::RetryLimit;
use apogeemq_protocol::wire::{
    CreateGroup, GetCluster, Group, GroupSettings, Order, PauseGroup, RetryDelays, UpdateGroup,
    WithdrawGroup,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::super::heartbeats::parse_body;
use super::{Answer, Connection, page, reply, require, require_for, unsupported};

const MINUTE_MS: u64 = 60_000;
/// What RocketMQ's tools send unless told otherwise. It stands for the broker's own time-out.
const USUAL_TIMEOUT_MINUTES: u32 = 15;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    group_name: String,
    consume_enable: Option<bool>,
    consume_message_orderly: Option<bool>,
    retry_max_times: Option<u32>,
    retry_queue_nums: Option<u32>,
    consume_timeout_minute: Option<u32>,
    group_retry_policy: Option<Policy>,
    attributes: Option<BTreeMap<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    #[serde(rename = "type")]
    kind: Option<String>,
    customized_retry_policy: Option<Schedule>,
}

#[derive(Deserialize)]
struct Schedule {
    next: Vec<u64>,
}

/// A group's settings in RocketMQ's units.
struct Shown {
    is_ordered: bool,
    max_retries: u32,
    timeout_minutes: u32,
    delays_ms: Vec<u64>,
}

impl Connection<'_> {
    /// Tools send back every value that they have read, so only those that differ are changes.
    pub(super) async fn put_group(&self, caller: &Caller, request: &Command) -> Answer {
        let config: Config = parse_body(request)?;
        let name = &config.group_name;
        require_for(
            caller,
            Need::AdminGroup(name),
            &format!("create or change the group {name:?}"),
        )?;
        self.refresh_catalog(caller).await;
        let known = self.gateway.directory.group(name);
        let group = known.as_ref().map(|it| it.entry.clone()).unwrap_or_default();
        let update = config.changes(&Shown::of(&group))?;
        let paused = config.consume_enable.map(|on| !on).filter(|paused| *paused != group.paused);
        let change = match known {
            None => Some(Kind::CreateGroup(CreateGroup {
                name: name.clone(),
                settings: Some(settings_after(update)),
            })),
            Some(_) if update == UpdateGroup::default() && group.withdrawn_from.is_empty() => None,
            Some(_) => Some(Kind::UpdateGroup(UpdateGroup { name: name.clone(), ..update })),
        };
        let changes = [
            change,
            paused.map(|paused| Kind::PauseGroup(PauseGroup { name: name.clone(), paused })),
        ];
        if changes.iter().any(Option::is_some) {
            for change in changes.into_iter().flatten() {
                self.change_catalog(caller, change).await?;
            }
            self.refresh_catalog(caller).await;
        }
        Ok(Command::success())
    }

    /// Tools send it to each set in turn, and the last deletes the group.
    pub(super) async fn delete_group(&self, caller: &Caller, request: &Command) -> Answer {
        let name = request.fields.text("groupName")?;
        require_for(caller, Need::AdminGroup(name), &format!("delete the group {name:?}"))?;
        self.change_catalog(caller, Kind::GetCluster(GetCluster {})).await?;
        if self.gateway.directory.group(name).is_some() {
            let withdraw = WithdrawGroup { group: name.into(), set: self.gateway.set.clone() };
            self.change_catalog(caller, Kind::WithdrawGroup(withdraw)).await?;
            self.refresh_catalog(caller).await;
        }
        Ok(Command::success())
    }

    /// A group that its first use would create has the defaults.
    pub(super) async fn group_config(&self, caller: &Caller, request: &Command) -> Answer {
        let name = request.fields.text("group")?;
        require(caller, Need::SeeGroup(name))?;
        self.refresh_catalog(caller).await;
        let new = || Group { name: name.into(), ..Group::default() };
        reply(&config_of(&self.reader(name)?.map_or_else(new, |it| it.entry.clone())))
    }

    pub(super) async fn all_group_configs(&self, caller: &Caller, request: &Command) -> Answer {
        require(caller, Need::Any)?;
        self.refresh_catalog(caller).await;
        let (version, mut groups) = (self.data_version(), self.gateway.directory.groups());
        groups.retain(|it| !it.entry.withdrawn_from.contains(&self.gateway.set));
        groups.sort_unstable_by_key(|it| it.entry.id);
        let wanted = page(&groups, request, ["groupSeq", "maxGroupNum"])?.iter();
        let table = Map::from_iter(wanted.map(|it| (it.entry.name.clone(), config_of(&it.entry))));
        let body = json!({ "subscriptionGroupTable": table, "forbiddenTable": {}, "dataVersion": version });
        Ok(reply(&body)?.with("totalGroupNum", groups.len()))
    }
}

impl Config {
    fn changes(&self, now: &Shown) -> Result<UpdateGroup, Failure> {
        if let Some(key) = self.attributes.iter().flat_map(BTreeMap::keys).next() {
            return Err(unsupported(format_args!("the group attribute {key:?}")));
        }
        if self.retry_queue_nums == Some(0) {
            return Err(unsupported("a group with no retry queue"));
        }
        let policy = self.group_retry_policy.as_ref();
        if let Some(kind) = policy.and_then(|it| it.kind.as_ref()).filter(|it| *it != "CUSTOMIZED")
        {
            return Err(unsupported(format_args!("the retry policy {kind:?}")));
        }
        let delays =
            policy.and_then(|it| it.customized_retry_policy.as_ref()).map(|it| it.next.clone());
        let order = self.consume_message_orderly.filter(|it| *it != now.is_ordered);
        // An ordered group has another default limit, which must not replace the one that is asked for.
        let max_retries =
            self.retry_max_times.filter(|it| *it != now.max_retries || order.is_some());
        let minutes = self.consume_timeout_minute.filter(|it| *it != now.timeout_minutes);
        Ok(UpdateGroup {
            order: order
                .map(|is_ordered| if is_ordered { Order::Queue } else { Order::None }.into()),
            retry_limit: max_retries.map(RetryLimit::MaxRetries),
            retry_delays: delays.filter(|it| *it != now.delays_ms).map(|ms| RetryDelays { ms }),
            consume_timeout_ms: minutes.map(|it| u64::from(it) * MINUTE_MS),
            ..UpdateGroup::default()
        })
    }
}

impl Shown {
    fn of(group: &Group) -> Self {
        let (settings, most) = (group.settings.clone().unwrap_or_default(), i32::MAX as u32);
        Self {
            is_ordered: settings.order() != Order::None,
            max_retries: RetryPolicy::of(&settings).max_retries.unwrap_or(most).min(most),
            timeout_minutes: match settings.consume_timeout_ms {
                0 => USUAL_TIMEOUT_MINUTES,
                ms => ms.div_ceil(MINUTE_MS) as u32,
            },
            delays_ms: settings.retry_delays_ms,
        }
    }
}

/// Of a new group.
fn settings_after(update: UpdateGroup) -> GroupSettings {
    GroupSettings {
        order: update.order.unwrap_or_default(),
        max_retries: match update.retry_limit {
            Some(RetryLimit::MaxRetries(limit)) => Some(limit),
            _ => None,
        },
        retry_delays_ms: update.retry_delays.unwrap_or_default().ms,
        consume_timeout_ms: update.consume_timeout_ms.unwrap_or_default(),
        ..GroupSettings::default()
    }
}

fn config_of(group: &Group) -> Value {
    let Shown { is_ordered, max_retries, timeout_minutes, delays_ms } = Shown::of(group);
    let mut policy = json!({ "type": "CUSTOMIZED" });
    if !delays_ms.is_empty() {
        policy["customizedRetryPolicy"] = json!({ "next": delays_ms });
    }
    json!({
        "groupName": group.name,
        "consumeEnable": !group.paused,
        "consumeMessageOrderly": is_ordered,
        "retryMaxTimes": max_retries,
        "retryQueueNums": group.retry_queues.max(1),
        "consumeTimeoutMinute": timeout_minutes,
        "groupRetryPolicy": policy,
        "consumeFromMinEnable": true,
        "consumeBroadcastEnable": true,
        "notifyConsumerIdsChangedEnable": true,
        "brokerId": 0,
        "whichBrokerWhenConsumeSlowly": 0,
        "groupSysFlag": 0,
        "attributes": {},
    })
}
