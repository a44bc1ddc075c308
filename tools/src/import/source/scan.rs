//! Reading a stretch of one of RocketMQ's queues.

use std::ops::Range;

use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_protocol::remoting::{Command, Record};
use bytes::Bytes;

use super::{Broker, refusal};
use crate::failure::Failure;

/// The group under which RocketMQ's own tools read. Every broker has it.
const READING_GROUP: &str = "TOOLS_CONSUMER";
/// A broker gives no more than its `maxTransferCountOnMessageInMemory`, which is usually 32.
const PULL_MESSAGES: u32 = 1024;
const PULL_BYTES: u32 = 4 << 20;

/// Yields the records in the order of their offsets, and passes over what has expired.
pub struct Scan<'a> {
    broker: &'a Broker,
    topic: &'a str,
    queue: u32,
    /// What has not been pulled yet.
    rest: Range<u64>,
    /// No record below this is wanted.
    floor: u64,
    page: Bytes,
    /// How much of the page has been yielded.
    taken: usize,
}

/// A record as it was pulled.
pub struct Pulled<'a> {
    pub record: Record<'a>,
    pub bytes: &'a [u8],
}

impl Pulled<'_> {
    /// Whether its body is as it was stored. One that is not is an error, unless the user forces it.
    pub fn is_usable(&self, broker: &Broker, is_forced: bool) -> Result<bool, Failure> {
        let (Record { topic, queue, offset, .. }, is_intact) =
            (self.record, self.record.is_intact(self.bytes));
        if is_intact || is_forced {
            return Ok(is_intact);
        }
        let place = format!("offset {offset} of queue {queue} of {topic:?}");
        Err(Failure::new(format!("the message at {place} on {broker} fails its checksum"))
            .hint("--force leaves it behind"))
    }
}

impl<'a> Scan<'a> {
    pub fn new(broker: &'a Broker, topic: &'a str, queue: u32, rest: Range<u64>) -> Self {
        Self { broker, topic, queue, floor: rest.start, rest, page: Bytes::new(), taken: 0 }
    }

    pub fn skip_to(&mut self, offset: u64) {
        self.floor = self.floor.max(offset);
        self.rest.start = self.rest.start.max(offset);
    }

    pub async fn next(&mut self) -> Result<Option<Pulled<'_>>, Failure> {
        let place = self.advance().await.map_err(|failure| {
            let Self { broker, topic, queue, floor, .. } = self;
            let place = format!("offset {floor} of queue {queue} of {topic:?}");
            failure.context(format!("cannot read {place} from {broker}"))
        })?;
        Ok(place.map(|place| {
            let bytes = &self.page[place];
            Pulled { record: Record::take(&mut &bytes[..]).expect("it has been decoded"), bytes }
        }))
    }

    /// Where in the page the next record is.
    async fn advance(&mut self) -> Result<Option<Range<usize>>, Failure> {
        loop {
            let mut unread = &self.page[self.taken..];
            if unread.is_empty() {
                if self.rest.is_empty() {
                    return Ok(None);
                }
                self.pull().await?;
                continue;
            }
            let record = Record::take(&mut unread);
            let offset = record.ok_or_else(|| Failure::new("the record is malformed"))?.offset;
            let start = std::mem::replace(&mut self.taken, self.page.len() - unread.len());
            if (self.floor..self.rest.end).contains(&offset) {
                self.floor = offset + 1;
                return Ok(Some(start..self.taken));
            }
        }
    }

    async fn pull(&mut self) -> Result<(), Failure> {
        let pull = Command::new(request::PULL)
            .with("consumerGroup", READING_GROUP)
            .with("topic", self.topic)
            .with("queueId", self.queue)
            .with("queueOffset", self.rest.start)
            .with("maxMsgNums", (self.rest.end - self.rest.start).min(PULL_MESSAGES.into()))
            .with("maxMsgBytes", PULL_BYTES)
            // It carries its filter, commits nothing, and is not held.
            .with("sysFlag", 4)
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", 0)
            .with("subscription", "*")
            .with("subVersion", 0)
            .with("expressionType", "TAG");
        let answer = self.broker.peer.ask(&pull).await.map_err(Failure::new)?;
        if answer.code != response::SUCCESS
            && !(response::PULL_NOT_FOUND..=response::PULL_OFFSET_MOVED).contains(&answer.code)
        {
            return Err(refusal(&answer));
        }
        let next = answer.fields.number("nextBeginOffset").map_err(Failure::new)?;
        if next <= self.rest.start {
            let end = self.rest.end;
            return Err(Failure::new(format!("it gives nothing, though the queue ran to {end}")));
        }
        (self.rest.start, self.page, self.taken) = (next, answer.body, 0);
        Ok(())
    }
}
