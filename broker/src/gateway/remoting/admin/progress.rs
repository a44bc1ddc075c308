//! How far queues and groups have come, and moving a group.

use std::collections::BTreeSet;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::wire::{Group, Sharing};
use apogeemq_protocol::{GroupId, QueueId, QueueOffset, Timestamp, TopicId};
use serde_json::{Map, json};

use super::super::names::Local;
use super::{Answer, Connection, reply, require, require_for, unsupported};
use crate::core::{Bounds, Lag, Operation, Outcome, Position, Reset};
use crate::membership::Listed;

/// A group's place in one queue.
struct Row {
    queue: QueueId,
    floor: QueueOffset,
    end: QueueOffset,
    /// The messages that members hold.
    in_flight: u64,
}

impl Connection<'_> {
    pub(super) async fn topic_stats(&self, caller: &Caller, request: &Command) -> Answer {
        let name = request.fields.text("topic")?;
        require(caller, Need::SeeTopic(name))?;
        let row = |number, start: u64, end: u64, time: u64| {
            let offsets =
                json!({ "minOffset": start, "maxOffset": end, "lastUpdateTimestamp": time });
            (self.queue_key(name, number), offsets)
        };
        let Some(local) = self.find_topic(caller, name).await? else {
            // A standard topic that has had no message.
            let (shape, _) = self.settings_of(name).ok_or_else(|| self.no_topic(name))?;
            let table = Map::from_iter((0..shape.read_queues).map(|number| row(number, 0, 0, 0)));
            return reply(&json!({ "offsetTable": table }));
        };
        let queues = self.bounds(caller, local, None).await?;
        let ends =
            (0..).zip(&queues).map(|(number, it)| (QueueId { topic: local.id, number }, it.end));
        let times = self.times_before(ends.collect()).await;
        let rows = (0..)
            .zip(queues)
            .zip(times)
            .map(|((number, it), time)| row(number, it.start.0, it.end.0, time));
        let rate = self.readings((local.id, None))[0].rate();
        reply(&json!({ "offsetTable": Map::from_iter(rows), "topicPutTps": rate }))
    }

    pub(super) async fn consume_stats(&self, caller: &Caller, request: &Command) -> Answer {
        let (fields, name) = (&request.fields, request.fields.text("consumerGroup")?);
        require(caller, Need::SeeGroup(name))?;
        let wanted = fields.get("topicList").or(fields.get("topic"));
        let Some(group) = self.find_group(caller, name).await else {
            return reply(&json!({ "offsetTable": {}, "consumeTps": 0.0 }));
        };
        let mut rows = self.rows_of(caller, &group).await?;
        let topic_of = |row: &Row| self.gateway.directory.topic_with(row.queue.topic);
        rows.retain(|row| {
            wanted.is_none_or(|names| {
                topic_of(row).is_some_and(|it| names.split(';').any(|name| name == it.entry.name))
            })
        });
        let times =
            self.times_before(rows.iter().map(|row| (row.queue, row.floor)).collect()).await;
        let table = rows.iter().zip(times).filter_map(|(row, time)| {
            let offsets = json!({
                "brokerOffset": row.end.0,
                "consumerOffset": row.floor.0,
                "pullOffset": row.floor.0 + row.in_flight,
                "lastTimestamp": time,
            });
            Some((self.queue_key(&topic_of(row)?.entry.name, row.queue.number), offsets))
        });
        let topics = BTreeSet::from_iter(rows.iter().map(|row| row.queue.topic));
        let rates = topics
            .into_iter()
            .map(|topic| self.readings((topic, Some(GroupId(group.entry.id))))[0].rate());
        reply(
            &json!({ "offsetTable": Map::from_iter(table), "consumeTps": rates.fold(0.0, |a, b| a + b) }),
        )
    }

    pub(super) async fn reset_offset(&self, caller: &Caller, request: &Command) -> Answer {
        let fields = &request.fields;
        let (name, topic) = (fields.text("group")?, fields.text("topic")?);
        require_for(
            caller,
            Need::AdminGroup(name),
            &format!("reset the group {name:?} on {topic:?}"),
        )?;
        // Java's tools send -1 for what is not set.
        let unsigned = |field| fields.number_or(field, -1i64).map(|it| u64::try_from(it).ok());
        let only = unsigned("queueId")?.map(|it| it.try_into().unwrap_or(u32::MAX));
        let offset = unsigned("offset")?.filter(|_| only.is_some()).map(QueueOffset);
        let time = if offset.is_some() {
            None
        } else {
            u64::try_from(fields.number::<i64>("timestamp")?).ok()
        };
        let local = self.topic(caller, topic).await?;
        only.map(|number| local.queue(number)).transpose()?;
        if self.known_group(caller, name).await?.entry.retry_topic_id == local.id.0 {
            return Err(unsupported(
                "resetting a group's retries, each of which goes once it is consumed,",
            ));
        }
        let group = self.subscriber(caller, name, (topic, local)).await?;
        let (id, since) = (GroupId(group.entry.id), group.since.max(local.since));
        let queues = self.bounds(caller, Local { since, ..local }, Some(id)).await?;
        let mut targets = Vec::from_iter(queues.iter().map(|it| offset.unwrap_or(it.end)));
        if let Some(time) = time.map(Timestamp) {
            let ask = Operation::OffsetsAt { topic: local.id, time };
            let Outcome::Offsets { offsets, .. } =
                self.desk.ask(caller.principal(), since, ask).await?
            else {
                unreachable!("a search by time is answered with offsets")
            };
            targets = offsets;
        }
        let only_back = only.is_none() && fields.flag("isForce") == Some(false);
        let mut positions = Vec::new();
        for (queue, (Bounds { start, end, floor, .. }, to)) in
            (0..).zip(queues.into_iter().zip(targets))
        {
            if only.is_some_and(|only| only != queue) {
                continue;
            }
            if offset.is_some() && !(start..=end).contains(&to) {
                let remark = format_args!(
                    "offset {to} is outside the queue, which runs from {start} to {end}"
                );
                return Err(Failure::new(response::SYSTEM_ERROR, remark));
            }
            positions.push(Position {
                queue,
                offset: if only_back { to.min(floor) } else { to },
                epoch: None,
            });
        }
        let table = Map::from_iter(
            positions.iter().map(|it| (self.queue_key(topic, it.queue), it.offset.0.into())),
        );
        let reset = Reset { group: id, topic: local.id, positions, drop_retries: false };
        self.desk.ask(caller.principal(), since, Operation::Reset(reset)).await?;
        reply(&json!({ "offsetTable": table }))
    }

    pub(super) async fn lag_of(
        &self,
        caller: &Caller,
        group: &Listed<Group>,
    ) -> Result<Lag, Failure> {
        let ask = Operation::Lag { group: Some(GroupId(group.entry.id)), topic: None };
        match self.desk.ask(caller.principal(), group.since, ask).await? {
            Outcome::Lag(lag) => Ok(lag),
            _ => unreachable!("a question for the lag is answered with it"),
        }
    }

    /// In the topics that it subscribes to, and in its retry topic.
    async fn rows_of(&self, caller: &Caller, group: &Listed<Group>) -> Result<Vec<Row>, Failure> {
        let (lag, entry) = (self.lag_of(caller, group).await?, &group.entry);
        // RocketMQ's broadcasting consumers keep their offsets to themselves.
        let broadcasts =
            entry.settings.as_ref().is_some_and(|it| it.sharing() == Sharing::Broadcasting);
        let is_known = |topic| {
            !broadcasts
                || lag.subscriptions.iter().any(|it| it.topic == topic && !it.members.is_empty())
        };
        let known = lag.queues.iter().filter(|it| is_known(it.queue.topic));
        let mut rows = Vec::from_iter(known.map(|it| Row {
            queue: it.queue,
            floor: it.floor,
            end: it.end,
            in_flight: it.in_flight,
        }));
        for lag in lag.subscriptions.iter().filter(|_| !broadcasts) {
            let Some(subscription) =
                entry.subscriptions.iter().find(|it| it.topic_id == lag.topic.0)
            else {
                continue;
            };
            let queue =
                QueueId { topic: TopicId(entry.retry_topic_id), number: subscription.retry_queue };
            let ask = Operation::Cursor { group: None, queue };
            // A retry leaves its queue once it is consumed, so the first that is left is the floor.
            if let Outcome::Cursor { span, .. } =
                self.desk.ask(caller.principal(), group.since, ask).await?
            {
                rows.push(Row {
                    queue,
                    floor: span.start,
                    end: span.end,
                    in_flight: lag.in_flight,
                });
            }
        }
        if !self.gateway.roster.members(&entry.name).is_empty() {
            for row in &mut rows {
                let pulled = self.gateway.entrance.core.meters.pulled(GroupId(entry.id), row.queue);
                let ahead = pulled.map_or(0, |it| it.min(row.end).0.saturating_sub(row.floor.0));
                row.in_flight = row.in_flight.max(ahead);
            }
        }
        Ok(rows)
    }

    async fn bounds(
        &self,
        caller: &Caller,
        local: Local,
        group: Option<GroupId>,
    ) -> Result<Vec<Bounds>, Failure> {
        let ask = Operation::Bounds { topic: local.id, group };
        match self.desk.ask(caller.principal(), local.since, ask).await? {
            Outcome::Bounds { queues, .. } => Ok(queues),
            _ => unreachable!("a question for bounds is answered with them"),
        }
    }

    /// When the message before each offset was stored, or 0 if there is none to be read.
    async fn times_before(&self, places: Vec<(QueueId, QueueOffset)>) -> Vec<u64> {
        let store = self.gateway.store.clone();
        let time = move |(queue, offset): (QueueId, QueueOffset)| {
            store.time_at(queue, QueueOffset(offset.0.checked_sub(1)?)).ok()?
        };
        self.gateway
            .env
            .blocking(move || places.into_iter().map(|it| time(it).map_or(0, |it| it.0)).collect())
            .await
    }
}
