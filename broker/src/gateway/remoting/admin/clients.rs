//! Who is connected, and the questions that an operator passes on to a consumer.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::Handle;
use apogeemq_protocol::remoting::code::{admin, response};
use apogeemq_protocol::remoting::{Command, Failure, Language};
use apogeemq_protocol::wire::{self, Sharing, Start};
use serde_json::{Map, Value, json};

use super::super::client::Client;
use super::super::roster::Member;
use super::{Answer, Connection, reply, require, require_for};

/// RocketMQ's tools show it as `HIGHER_VERSION`.
const NO_RELEASE: (Language, i32) = (Language::OTHER, i32::MAX);

impl Connection<'_> {
    /// Members that use the SDK are listed too, or their group would seem to be offline.
    pub(super) async fn consumer_connections(&self, caller: &Caller, request: &Command) -> Answer {
        let name = request.fields.text("consumerGroup")?;
        require(caller, Need::SeeGroup(name))?;
        let members = self.gateway.roster.members(name);
        let mut connections =
            Vec::from_iter(members.iter().map(|it| connection(&it.client_id, Some(&it.client))));
        let (mut topics, mut modes) = (Map::new(), None);
        if let Some(group) = self.gateway.directory.group(name) {
            let mut lag = self.lag_of(caller, &group).await?.subscriptions;
            lag.iter_mut().for_each(|row| row.members.retain(|_, member| member.connected));
            let names = BTreeSet::from_iter(lag.iter().flat_map(|row| row.members.keys()));
            connections.extend(names.into_iter().map(|name| connection(name, None)));
            let broadcasts = group
                .entry
                .settings
                .as_ref()
                .is_some_and(|it| it.sharing() == Sharing::Broadcasting);
            for row in lag.iter().filter(|row| !row.members.is_empty()) {
                let own = group.entry.subscriptions.iter().find(|it| it.topic_id == row.topic.0);
                let Some((own, topic)) = own.zip(self.gateway.directory.topic_with(row.topic))
                else {
                    continue;
                };
                let (topic, filter) = (&topic.entry.name, own.filter.clone().unwrap_or_default());
                topics
                    .insert(topic.clone(), subscription(topic, &filter, own.filter_version as i64));
                let start = if own.start() == Start::Last {
                    "CONSUME_FROM_LAST_OFFSET"
                } else {
                    "CONSUME_FROM_FIRST_OFFSET"
                };
                modes = Some((true, broadcasts, start));
            }
        }
        for member in &members {
            topics.extend(
                member
                    .wishes
                    .iter()
                    .map(|(topic, it)| (topic.clone(), subscription(topic, &it.text, it.version))),
            );
            modes = Some((member.is_passive, member.broadcasts, member.start));
        }
        let offline = format_args!("group {name:?} is not online");
        let (is_passive, broadcasts, start) =
            modes.ok_or_else(|| Failure::new(response::CONSUMER_NOT_ONLINE, offline))?;
        reply(&json!({
            "connectionSet": connections,
            "subscriptionTable": topics,
            "consumeType": if is_passive { "CONSUME_PASSIVELY" } else { "CONSUME_ACTIVELY" },
            "messageModel": if broadcasts { "BROADCASTING" } else { "CLUSTERING" },
            "consumeFromWhere": start,
        }))
    }

    /// No right names a producer group.
    pub(super) fn producer_connections(&self, caller: &Caller, request: &Command) -> Answer {
        require(caller, Need::Monitor)?;
        let name = request.fields.text("producerGroup")?;
        let producers = self.gateway.roster.producers(name);
        if producers.is_empty() {
            return Err(Failure::new(
                response::SYSTEM_ERROR,
                format_args!("no producer of group {name:?} is connected"),
            ));
        }
        reply(
            &json!({ "connectionSet": Value::from_iter(producers.iter().map(|(id, it)| connection(id, Some(it)))) }),
        )
    }

    /// A dump of an application's threads is more than a figure.
    pub(super) async fn running_info(&self, caller: &Caller, request: &Command) -> Answer {
        let fields = &request.fields;
        let (group, id) = (fields.text("consumerGroup")?, fields.text("clientId")?);
        let with_stacks = fields.flag("jstackEnable") == Some(true);
        require(caller, if with_stacks { Need::AdminGroup(group) } else { Need::SeeGroup(group) })?;
        let question =
            Command::new(admin::RUNNING_INFO).with("consumerGroup", group).with("clientId", id);
        let member = self.stock_member(group, id)?;
        let info = pass_on(&member, question.with("jstackEnable", with_stacks)).await?;
        Ok(Command::success().with_body(without_proxy_setting(&info.body)))
    }

    pub(super) async fn consume_directly(&self, caller: &Caller, request: &Command) -> Answer {
        let fields = &request.fields;
        let (group, id, message) =
            (fields.text("consumerGroup")?, fields.text("clientId")?, fields.text("msgId")?);
        let change =
            format!("hand the message {message:?} to the member {id:?} of the group {group:?}");
        require_for(caller, Need::AdminGroup(group), &change)?;
        let member = self.stock_member(group, id)?;
        // After the store host, which is of either family.
        let handle = message
            .get(message.len().saturating_sub(16)..)
            .filter(|_| matches!(message.len(), 32 | 56));
        let handle = handle.and_then(|it| u64::from_str_radix(it, 16).ok());
        let handle =
            handle.ok_or_else(|| Failure::invalid("`msgId` is not an offset message id"))?;
        let (found, topic) = self.locate(caller, Handle(handle)).await?;
        require_for(caller, Need::Consume(&topic), &change)?;
        if crate::state::queue_of(found.queue) != found.queue {
            return Err(Failure::invalid(
                "the message is delayed or half, and not yet for consumers",
            ));
        }
        // The record has to be one that the member can read.
        let mut reader = Command::new(admin::CONSUME_DIRECTLY);
        (reader.language, reader.version) =
            member.client.release.get().copied().unwrap_or(NO_RELEASE);
        let mut records = self.records(&reader, &topic);
        records.push(&found, 0, found.run.first(), None);
        let question =
            Command::new(admin::CONSUME_DIRECTLY).with("consumerGroup", group).with("clientId", id);
        let question = question.with("msgId", message).with("brokerName", &self.gateway.set);
        caller.principal().audit(&change, Ok::<_, &str>("accepted"));
        pass_on(&member, question.with_body(records.bytes)).await
    }

    fn stock_member(&self, group: &str, id: &str) -> Result<Arc<Member>, Failure> {
        let missing =
            format_args!("no RocketMQ client with the id {id:?} is online in group {group:?}");
        let member = self.gateway.roster.members(group).into_iter().find(|it| it.client_id == id);
        member.ok_or_else(|| Failure::new(response::SYSTEM_ERROR, missing))
    }
}

/// The answer is not parsed, since Go's is not valid JSON.
async fn pass_on(member: &Member, question: Command) -> Answer {
    let Some(answer) = member.client.call(question).await else {
        let remark = format_args!("the client {:?} did not answer in time", member.client_id);
        return Err(Failure::new(response::CONSUMER_TIMEOUT, remark));
    };
    match answer.code {
        response::SUCCESS => Ok(Command::success().with_body(answer.body)),
        code => Err(Failure::new(
            response::SYSTEM_ERROR,
            format_args!("the client answers {code}: {}", answer.remark),
        )),
    }
}

/// Java's client reports all its settings, and this one may hold a password.
fn without_proxy_setting(info: &[u8]) -> Vec<u8> {
    const KEY: &[u8] = br#""socksProxyConfig":""#;
    let Some(at) = info.windows(KEY.len()).position(|it| it == KEY) else { return info.into() };
    let ((before, value), mut is_escaped) = (info.split_at(at + KEY.len()), false);
    let end = value.iter().position(|&byte| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && byte == b'\\';
        byte == b'"' && !was_escaped
    });
    [before, b"[hidden]", &value[end.unwrap_or(value.len())..]].concat()
}

fn connection(id: &str, client: Option<&Arc<Client>>) -> Value {
    let (language, version) = client.and_then(|it| it.release.get().copied()).unwrap_or(NO_RELEASE);
    let address = client.map(|it| it.address().to_string()).unwrap_or_default();
    json!({ "clientId": id, "clientAddr": address, "language": language.name(), "version": version })
}

fn subscription(topic: &str, filter: &wire::Filter, version: i64) -> Value {
    let (kind, text) = match (&*filter.tags, &*filter.selector) {
        ("", "") => ("TAG", "*"),
        (tags, "") => ("TAG", tags),
        (_, selector) => ("SQL92", selector),
    };
    let tags = BTreeSet::from_iter(
        filter.tags.split("||").map(str::trim).filter(|it| !["", "*"].contains(it)),
    );
    json!({ "topic": topic, "subString": text, "expressionType": kind, "tagsSet": tags, "subVersion": version })
}
