//! A topic's settings on this set.

use std::collections::BTreeSet;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::standard::Standard;
use apogeemq_protocol::remoting::terms::{READ, Shape, WRITE};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{PutShare, StockTerms, WithdrawShare};
use serde_json::{Map, Value, json};

use super::{Answer, Connection, page, reply, require, require_for, unsupported};

const MESSAGE_TYPE: &str = "message.type";
const MESSAGE_TYPES: [&str; 6] = ["NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED", "UNSPECIFIED"];
/// RocketMQ's defaults, which are how every topic works here.
const FIXED_ATTRIBUTES: [(&str, &str); 3] =
    [("cleanup.policy", "DELETE"), ("queue.type", "SimpleCQ"), ("reserve.time", "-1")];

impl Connection<'_> {
    pub(super) async fn put_topic(&self, caller: &Caller, request: &Command) -> Answer {
        let (fields, name) = (&request.fields, request.fields.text("topic")?);
        require_for(
            caller,
            Need::AdminTopic(name),
            &format!("create or change the topic {name:?}"),
        )?;
        self.check_not_standard(name)?;
        let (queues, write_queues, permissions) = (
            fields.number("readQueueNums")?,
            fields.number("writeQueueNums")?,
            fields.number::<u32>("perm")?,
        );
        if permissions > 7 {
            return Err(Failure::invalid("`perm` is a sum of 4 for reading and 2 for writing"));
        }
        // Tools open a group's dead letters for reading, which they always are here.
        let wanted = Shape { read_queues: queues, write_queues, permissions };
        let is_of_group =
            self.gateway.directory.topic(name).is_some_and(|it| it.entry.group_id != 0);
        let before = self.settings_of(name);
        if is_of_group && before.as_ref().is_some_and(|(shape, _)| *shape == wanted) {
            return Ok(Command::success());
        }
        let known = before.map(|(_, terms)| terms.message_type).unwrap_or_default();
        let terms = StockTerms {
            no_reads: permissions & READ == 0,
            no_writes: permissions & WRITE == 0,
            write_queues: Some(write_queues).filter(|it| *it != queues),
            ordered: fields.flag("order") == Some(true),
            message_type: message_type(known, fields.get("attributes").unwrap_or_default())?,
            withdrawn: false,
        };
        let put = PutShare {
            topic: name.into(),
            set: self.gateway.set.clone(),
            queues,
            stock_terms: Some(terms),
        };
        self.change_catalog(caller, Kind::PutShare(put)).await?;
        Ok(Command::success())
    }

    pub(super) async fn delete_topic(&self, caller: &Caller, request: &Command) -> Answer {
        let name = request.fields.text("topic")?;
        // Whoever deletes a group goes on to delete its topics, which have gone with it.
        if caller.principal().may(Need::SeeTopic(name)) && name.starts_with('%') {
            self.refresh_catalog(caller).await;
            if self.gateway.directory.topic(name).is_none() {
                return Ok(Command::success());
            }
        }
        require_for(caller, Need::AdminTopic(name), &format!("delete the topic {name:?}"))?;
        self.check_not_standard(name)?;
        let withdraw = WithdrawShare { topic: name.into(), set: self.gateway.set.clone() };
        self.change_catalog(caller, Kind::WithdrawShare(withdraw)).await?;
        self.refresh_catalog(caller).await;
        Ok(Command::success())
    }

    pub(super) async fn topic_config(&self, caller: &Caller, request: &Command) -> Answer {
        let name = request.fields.text("topic")?;
        require(caller, Need::SeeTopic(name))?;
        if self.settings_of(name).is_none() {
            self.find_topic(caller, name).await?;
        }
        reply(&self.config_of(name).ok_or_else(|| self.no_topic(name))?)
    }

    pub(super) async fn all_topic_configs(&self, caller: &Caller, request: &Command) -> Answer {
        require(caller, Need::Any)?;
        self.refresh_catalog(caller).await;
        let (version, topics) = (self.data_version(), self.gateway.directory.topics());
        let listed = topics.iter().map(|it| it.entry.name.clone()).chain(self.standard_names());
        let mut names = Vec::from_iter(BTreeSet::from_iter(listed));
        names.retain(|name| self.settings_of(name).is_some());
        let wanted = page(&names, request, ["topicSeq", "maxTopicNum"])?.iter();
        let table =
            Map::from_iter(wanted.filter_map(|name| Some((name.clone(), self.config_of(name)?))));
        Ok(reply(&json!({ "topicConfigTable": table, "dataVersion": version }))?
            .with("totalTopicNum", names.len()))
    }

    pub(super) fn system_topics(&self, caller: &Caller) -> Answer {
        require(caller, Need::Any)?;
        reply(&json!({ "topicList": BTreeSet::from_iter(self.standard_names()) }))
    }

    pub(super) async fn groups_of_topic(&self, caller: &Caller, request: &Command) -> Answer {
        let name = request.fields.text("topic")?;
        require(caller, Need::SeeTopic(name))?;
        let (topic, groups) =
            (self.find_topic(caller, name).await?, self.gateway.directory.groups());
        let readers = groups.iter().map(|it| &it.entry).filter(|group| {
            topic.is_some_and(|topic| {
                group.retry_topic_id == topic.id.0
                    || group.subscriptions.iter().any(|it| it.topic_id == topic.id.0)
            })
        });
        reply(&json!({ "groupList": BTreeSet::from_iter(readers.map(|group| &group.name)) }))
    }

    /// Of a topic that is on this set, or of a standard one that would be.
    pub(super) fn settings_of(&self, name: &str) -> Option<(Shape, StockTerms)> {
        let (set, standard) = (&self.gateway.set, self.standard(name));
        let Some(topic) = self.gateway.directory.topic(name) else {
            let shape = standard?.shape(name, set, &self.gateway.enrolment.settings()?)?;
            return Some((shape, StockTerms::default()));
        };
        let share = topic.entry.shares.iter().find(|share| share.set == *set)?;
        Some((Shape::of(share, standard), share.stock_terms.clone().unwrap_or_default()))
    }

    fn config_of(&self, name: &str) -> Option<Value> {
        let (shape, StockTerms { ordered, message_type, .. }) = self.settings_of(name)?;
        let attributes =
            (!message_type.is_empty()).then(|| (MESSAGE_TYPE.into(), message_type.into()));
        Some(json!({
            "topicName": name,
            "readQueueNums": shape.read_queues,
            "writeQueueNums": shape.write_queues,
            "perm": shape.permissions,
            "topicFilterType": "SINGLE_TAG",
            "topicSysFlag": 0,
            "order": ordered,
            "attributes": Map::from_iter(attributes),
        }))
    }

    fn standard_names(&self) -> impl Iterator<Item = String> {
        Standard::names(&self.gateway.cluster).chain([self.gateway.set.clone()])
    }

    fn check_not_standard(&self, name: &str) -> Result<(), Failure> {
        let refusal = |_| {
            Err(Failure::invalid(format_args!("{name:?} is a system topic, and cannot be changed")))
        };
        self.standard(name).map_or(Ok(()), refusal)
    }
}

/// The type that is left after changes such as `+message.type=FIFO,-reserve.time`.
fn message_type(mut kind: String, changes: &str) -> Result<String, Failure> {
    for change in changes.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        match (change.strip_prefix('+').and_then(|it| it.split_once('=')), change.strip_prefix('-'))
        {
            (Some((MESSAGE_TYPE, value)), _) if MESSAGE_TYPES.contains(&value) => {
                kind = value.into()
            }
            (_, Some(MESSAGE_TYPE)) => kind.clear(),
            (Some(pair), _) if FIXED_ATTRIBUTES.contains(&pair) => {}
            (_, Some(key)) if FIXED_ATTRIBUTES.iter().any(|it| it.0 == key) => {}
            _ => return Err(unsupported(format_args!("the topic attribute {change:?}"))),
        }
    }
    Ok(kind)
}
