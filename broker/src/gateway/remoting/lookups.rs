//! Finding messages by key, id or handle, and recalling one that is pending.

use apogeemq_node::{Caller, Need, Principal};
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::{Handle, MessageId, Timestamp, TopicId};
use apogeemq_store::{Found, Needle};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::connection::Connection;
use super::dispatch::Answer;
use crate::core::{Among, Operation, Outcome};
use crate::state::{is_half, queue_of};

const MAX_RESULTS: u32 = 64;
/// How many of a key's newest messages are searched for those of the wanted time.
const MAX_CANDIDATES: u32 = 1000;
/// Java's client takes frames of up to 16 MiB.
const MAX_RESULT_BYTES: usize = 8 << 20;

const HANDLE_CODING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::URL_SAFE,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Clients read the set out of it.
pub(super) fn recall_handle(topic: &str, set: &str, due: Timestamp, id: &MessageId) -> String {
    HANDLE_CODING.encode(format!("v1 {topic} {set} {} {id}", due.0))
}

impl Connection<'_> {
    /// The message with this handle, and the name of its topic.
    pub async fn locate(
        &self,
        caller: &Caller,
        handle: Handle,
    ) -> Result<(Found, String), Failure> {
        let found =
            messages(self.desk.ask(caller.principal(), 0, Operation::Locate(handle)).await?).pop();
        let named = found.and_then(|it| {
            Some((self.gateway.directory.topic_with(it.queue.topic)?.entry.name.clone(), it))
        });
        let missing = || {
            Failure::new(
                response::SYSTEM_ERROR,
                format_args!("this set has no message at offset {}", handle.0),
            )
        };
        named.map(|(topic, found)| (found, topic)).ok_or_else(missing)
    }

    pub async fn view(&self, caller: &Caller, request: &Command) -> Answer {
        let (found, topic) = self.locate(caller, Handle(request.fields.number("offset")?)).await?;
        caller.principal().check(Need::Consume(&topic)).map_err(Failure::denied)?;
        let mut records = self.records(request, &topic);
        records.check_room(found.run.first())?;
        records.push(&found, 0, found.run.first(), is_half(found.queue).then_some(0));
        Ok(Command::success().with_body(records.bytes))
    }

    pub async fn query(&self, caller: &Caller, request: &Command) -> Answer {
        let fields = &request.fields;
        let (topic, key) = (fields.text("topic")?, fields.text("key")?);
        let time =
            |name, usual| fields.number_or(name, usual).map(|ms: i64| Timestamp(ms.max(0) as u64));
        let times = time("beginTimestamp", 0)?..=time("endTimestamp", i64::MAX)?;
        let most = (fields.number_or("maxNum", i32::MAX)?.max(1) as u32).min(MAX_RESULTS);
        let by_id = key.parse().ok().map(Needle::Id);
        // RocketMQ keeps both in one index, and older clients do not always say which they mean.
        let needles = match fields.get("indexType") {
            Some("T") => {
                return Err(Failure::new(
                    response::NOT_SUPPORTED,
                    "messages are not indexed by tag",
                ));
            }
            Some("U") => [by_id, None],
            _ if fields.flag("_UNIQUE_KEY_QUERY") == Some(true) => [by_id, None],
            _ => [Some(Needle::Key(key.into())), by_id],
        };
        let mut found = Vec::new();
        if let Some(local) = self.find_topic(caller, topic).await? {
            for needle in needles.into_iter().flatten() {
                let place = (local.id, local.since);
                found.extend(self.find(caller.principal(), place, needle, Among::Visible).await?);
            }
        }
        // Only now: what is found counts against an allowance while this waits, and a copy would not.
        let mut records = self.records(request, topic);
        for found in found.iter().filter(|found| times.contains(&found.time)) {
            if records.count < most && records.bytes.len() < MAX_RESULT_BYTES {
                records.check_room(found.run.first())?;
                records.push(found, 0, found.run.first(), None);
            }
        }
        let (code, remark) = match records.count {
            0 => (response::QUERY_NOT_FOUND, "no message has this key in that time"),
            _ => (response::SUCCESS, ""),
        };
        // What is stored can be found at once.
        let (now, end) = (self.gateway.env.now(), self.gateway.entrance.core.position());
        let end = Handle::new(
            apogeemq_protocol::Sequence(end.committed),
            apogeemq_protocol::Epoch(end.epoch),
        );
        let response = Command::error(code, remark).with("indexLastUpdateTimestamp", now.0);
        Ok(response.with("indexLastUpdatePhyoffset", end.0).with_body(records.bytes))
    }

    pub async fn recall(&self, caller: &Caller, request: &Command) -> Answer {
        let (topic, illegal) = (request.fields.text("topic")?, |cause| {
            Failure::new(response::ILLEGAL_OPERATION, cause)
        });
        caller.principal().check(Need::Publish(topic)).map_err(Failure::denied)?;
        let text = HANDLE_CODING
            .decode(request.fields.text("recallHandle")?)
            .ok()
            .and_then(|it| String::from_utf8(it).ok());
        let (due, id) =
            match Vec::from_iter(text.iter().flat_map(|text| text.splitn(5, ' ')))[..] {
                ["v1", of, set, due, id] if of == topic && set == self.gateway.set => {
                    due.parse().ok().zip(id.parse::<MessageId>().ok())
                }
                _ => None,
            }
            .ok_or_else(|| illegal("that is no recall handle of this topic and set"))?;
        let local = self.topic(caller, topic).await?;
        // The producer is shown nothing of what is found, and so need not be able to read.
        let pending = self
            .find(
                Principal::server(),
                (local.id, local.since),
                Needle::Id(id.clone()),
                Among::Pending,
            )
            .await?;
        let too_late = || illegal("the message has been delivered or recalled already");
        let found =
            pending.iter().find(|found| found.due == Some(Timestamp(due))).ok_or_else(too_late)?;
        let offsets = vec![(queue_of(found.queue).number, found.offset.0..found.end().0)];
        let cancel =
            Operation::CancelPending { topic: local.id, offsets, epoch: Some(found.epoch) };
        match self.desk.ask(caller.principal(), local.since, cancel).await? {
            Outcome::Counted(1..) => Ok(Command::success().with("msgId", id)),
            _ => Err(too_late()),
        }
    }

    async fn find(
        &self,
        principal: Principal,
        (topic, version): (TopicId, u64),
        needle: Needle,
        among: Among,
    ) -> Result<Vec<Found>, Failure> {
        let find = Operation::Find { topic, needle, limit: MAX_CANDIDATES, among };
        Ok(messages(self.desk.ask(principal, version, find).await?))
    }
}

fn messages(outcome: Outcome) -> Vec<Found> {
    match outcome {
        Outcome::Messages { runs, .. } => runs,
        _ => unreachable!("a search is answered with messages"),
    }
}
