//! Storing sends. Those that were read together share one record.

use std::sync::Arc;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::batch::{Batch, RunBuilder};
use apogeemq_protocol::limits::MessageLimits;
use apogeemq_protocol::names::{DEAD_PREFIX, NameKind, RETRY_PREFIX};
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_protocol::remoting::properties::{self, MSG_REGION, PGROUP, REGION, TRACE_ON};
use apogeemq_protocol::remoting::standard::{Standard, TEMPLATE_TOPIC};
use apogeemq_protocol::remoting::terms::WRITE;
use apogeemq_protocol::remoting::{
    Command, Failure, Posted, Timing, batch_entries, offset_message_id,
};
use apogeemq_protocol::wire::{self, Refusal, RefusalCode};
use apogeemq_protocol::{Handle, MessageId, Timestamp, TopicId};
use tokio::time::Instant;

use super::connection::Connection;
use super::dispatch::Answer;
use super::lookups::recall_handle;
use super::names::Local;
use crate::core::{Delay, Operation, Outcome, SendMark, Status, Target, Ticket};
use crate::gateway::verdicts;

const MAX_BATCH_MESSAGES: usize = 65_536;

/// A send's header, which has long names in some requests and short ones in others.
#[derive(Clone, Copy)]
pub(super) struct Header<'a>(pub &'a Command);

/// The runs of one record.
struct Gathered {
    all_bytes: usize,
    /// What a run gets if clients spread their sends evenly over the queues, as they tend to.
    even_share_bytes: usize,
    targets: Vec<Target>,
    runs: Vec<RunBuilder>,
}

/// Where one request's messages are among them.
struct Place {
    run: usize,
    first: u32,
    count: u32,
    /// Unless it is a batch.
    id: Option<MessageId>,
    timing: Timing,
}

impl<'a> Header<'a> {
    pub fn name(self, long: &'static str, short: &'static str) -> &'static str {
        if matches!(self.0.code, request::SEND | request::REPLY) { long } else { short }
    }

    pub fn get(self, long: &'static str, short: &'static str) -> Option<&'a str> {
        self.0.fields.get(self.name(long, short))
    }

    pub fn number<T: std::str::FromStr>(
        self,
        long: &'static str,
        short: &'static str,
        usual: T,
    ) -> Result<T, Failure> {
        Ok(self.0.fields.number_or(self.name(long, short), usual)?)
    }

    pub fn topic(self) -> Result<&'a str, Failure> {
        Ok(self.0.fields.text(self.name("topic", "b"))?)
    }

    pub fn is_batch(self) -> bool {
        self.0.fields.flag(self.name("batch", "m")) == Some(true)
    }

    /// The message of a request that is no batch.
    pub fn posted(self, born_host: std::net::SocketAddr) -> Result<Posted<'a>, Failure> {
        Ok(Posted {
            flag: self.number("flag", "h", 0)?,
            sys_flag: self.number("sysFlag", "f", 0)?,
            born_at: Timestamp(self.number("bornTimestamp", "g", 0i64)?.max(0) as u64),
            born_host,
            is_batched: false,
            properties: self.get("properties", "i").unwrap_or_default(),
            body: &self.0.body,
        })
    }
}

/// The topic of a send, unless it is for a group's retries or dead letters.
pub(super) fn ordinary_topic(request: &Command) -> Option<&str> {
    let is_send = matches!(request.code, request::SEND | request::SEND_SHORT | request::SEND_BATCH);
    let topic = is_send.then(|| Header(request).topic().ok())??;
    (!topic.starts_with(RETRY_PREFIX) && !topic.starts_with(DEAD_PREFIX)).then_some(topic)
}

/// The response to a send whose first message is at `offset`.
pub(super) fn stored_at(code: i32, message_ids: String, queue: u32, offset: u64) -> Command {
    let response = Command::new(code).with("msgId", message_ids).with("queueId", queue);
    response.with("queueOffset", offset).with(MSG_REGION, REGION).with(TRACE_ON, true)
}

impl Connection<'_> {
    pub async fn send(&self, caller: &Arc<Caller>, request: &Command) -> Answer {
        if ordinary_topic(request).is_none() {
            return self.send_to_group(caller, request).await;
        }
        self.store(caller, std::slice::from_ref(request)).await.remove(0)
    }

    /// Answers each of `requests`, which are to one ordinary topic.
    pub async fn store(&self, caller: &Arc<Caller>, requests: &[Command]) -> Vec<Answer> {
        let (since, turn) = (Instant::now(), self.turn.lock().await);
        let local = match self
            .destination(caller, Header(&requests[0]))
            .await
            .and_then(|it| it.open_to(WRITE))
        {
            Ok(local) => local,
            Err(failure) => {
                self.count(
                    (since, TopicId::default(), requests.len() as u32),
                    refusal_for(&failure),
                );
                return vec![Err(failure); requests.len()];
            }
        };
        let mut gathered = Gathered::new(requests, local.queues);
        let terms = (self.gateway.entrance.message_limits(), self.gateway.env.now());
        let places: Vec<_> = requests
            .iter()
            .map(|it| self.place(caller, &mut gathered, local, Header(it), &terms))
            .collect();
        for failure in places.iter().filter_map(|place| place.as_ref().err()) {
            self.count((since, local.id, 1), refusal_for(failure));
        }
        let Gathered { targets, runs, .. } = gathered;
        let runs: Vec<_> = runs.into_iter().filter_map(RunBuilder::finish).collect();
        if runs.is_empty() {
            return places.into_iter().filter_map(Result::err).map(Err).collect();
        }

        let (batch, mut messages) = (Batch::from_runs(&runs), 0);
        let mut firsts = Vec::with_capacity(runs.len());
        for run in &runs {
            firsts.push(messages);
            messages += run.count();
        }
        let append = Operation::Append {
            targets: targets.clone(),
            batch,
            numbering: None,
            mandatory: false,
        };
        let asked = self.desk.submit(caller.principal(), local.since, append).await;
        drop((turn, runs));
        let (status, offsets, epoch, sequence) = match async { asked?.answer().await }.await {
            Ok(Outcome::Stored { status, offsets, epoch, sequence, .. }) => {
                (status, offsets, epoch, sequence)
            }
            Ok(_) => unreachable!("an append is answered with where it is stored"),
            Err(refused) => {
                let failure = Failure::from(refused.clone());
                if failure.code != response::NOT_MASTER {
                    self.count(
                        (since, local.id, messages),
                        wire::response::Kind::Refusal(verdicts::refusal(refused)),
                    );
                }
                return places
                    .into_iter()
                    .map(|place| place.and_then(|_| Err(failure.clone())))
                    .collect();
            }
        };
        let sent =
            wire::Sent { status: verdicts::send_status(status).into(), ..wire::Sent::default() };
        self.count((since, local.id, messages), wire::response::Kind::Sent(sent));
        let code = match status {
            Status::Ok => response::SUCCESS,
            Status::FlushDiskTimeout => response::FLUSH_DISK_TIMEOUT,
            Status::FlushSlaveTimeout => response::FLUSH_SLAVE_TIMEOUT,
            Status::SlaveNotAvailable => response::SLAVE_NOT_AVAILABLE,
        };
        let answer = |(request, place): (&Command, Result<Place, Failure>)| {
            let Place { run, first, count, id, timing } = place?;
            let (queue, offset) = (targets[run].queue, offsets[run].plus(first));
            let handle = |at| Handle::new(sequence.plus(firsts[run] + first + at), epoch);
            let mut ids = String::with_capacity(33 * count as usize);
            for at in 0..count {
                ids.extend((at > 0).then_some(','));
                offset_message_id(&mut ids, self.store_host, handle(at).0);
            }
            let mut response = stored_at(code, ids, queue.number, offset.0);
            id.iter().for_each(|id| response.fields.push("transactionId", id));
            match (timing, id) {
                (Timing::Half, _) => self.transactions.remember(handle(0), (queue, offset, epoch)),
                (Timing::At(due), Some(id)) => {
                    let handle =
                        recall_handle(Header(request).topic()?, &self.gateway.set, due, &id);
                    response.fields.push("recallHandle", handle);
                }
                _ => {}
            }
            Ok(response)
        };
        requests.iter().zip(places).map(answer).collect()
    }

    pub fn delay(&self, timing: Timing) -> Option<Delay> {
        match timing {
            Timing::Now | Timing::Half => None,
            Timing::At(due) => Some(Delay::Until(due)),
            Timing::Level(level) => {
                let levels = self.gateway.entrance.core.outlook.borrow().view.delay_levels.len();
                Some(Delay::Level(level.min(levels as u32)))
            }
        }
    }

    pub fn new_id(&self) -> MessageId {
        let [high, low] = [(); 2].map(|()| u128::from(self.gateway.env.random_u64()));
        MessageId::from_bytes((high << 64 | low).to_be_bytes())
    }

    async fn destination(&self, caller: &Caller, header: Header<'_>) -> Result<Local, Failure> {
        let name = header.topic()?;
        if let Some(local) = self.local(name) {
            return Ok(local);
        }
        NameKind::Topic.check(name).map_err(Failure::invalid)?;
        caller.principal().check(Need::Publish(name)).map_err(Failure::denied)?;
        match self.standard(name) {
            Some(standard) if standard.takes_messages() => self.use_topic(caller, name, 0).await,
            Some(Standard::Template | Standard::Closed | Standard::Reply) => Err(Failure::denied(
                format_args!("topic {name:?} is RocketMQ's own, and takes no messages"),
            )),
            _ if header.get("defaultTopic", "c") == Some(TEMPLATE_TOPIC) => {
                let queues = header.number("defaultTopicQueueNums", "d", 0i32)?;
                self.use_topic(caller, name, queues.max(0) as u32).await
            }
            _ => self.topic(caller, name).await,
        }
    }

    /// Adds a request's messages, or none of them.
    fn place(
        &self,
        caller: &Arc<Caller>,
        gathered: &mut Gathered,
        local: Local,
        header: Header<'_>,
        (limits, now): &(MessageLimits, Timestamp),
    ) -> Result<Place, Failure> {
        let number = u32::try_from(header.number("queueId", "e", -1i32)?);
        let queue =
            local
                .queue(number.unwrap_or_else(|_| {
                    self.gateway.env.random_u64() as u32 % local.queues.max(1)
                }))?;
        let posted = header.posted(self.client.address())?;
        if !header.is_batch() {
            let timing = posted.check(limits, *now)?;
            let half = timing == Timing::Half;
            if let Some(group) = half.then(|| properties::get(posted.properties, PGROUP)).flatten()
            {
                self.transactions.answer_for(caller, [group]);
            }
            let (run, builder) =
                gathered.run(Target { queue, delay: self.delay(timing), half }, posted.body.len());
            let (first, id) = (builder.count(), posted.push(builder, timing, || self.new_id()));
            return Ok(Place { run, first, count: 1, id: Some(id), timing });
        }

        let illegal =
            |cause: &dyn std::fmt::Display| Failure::new(response::MESSAGE_ILLEGAL, cause);
        limits.check(posted.body.len(), 0).map_err(|error| illegal(&error))?;
        let mut messages = Vec::new();
        for entry in batch_entries(posted.body).take(MAX_BATCH_MESSAGES + 1) {
            let (flag, body, properties) =
                entry.ok_or_else(|| illegal(&"the batch is malformed"))?;
            let message = Posted { flag, body, properties, is_batched: true, ..posted };
            if message.check(limits, *now)? != Timing::Now {
                return Err(illegal(&"a message in a batch cannot be delayed"));
            }
            messages.push(message);
        }
        if !(1..=MAX_BATCH_MESSAGES).contains(&messages.len()) {
            return Err(illegal(&format_args!("a batch has 1 to {MAX_BATCH_MESSAGES} messages")));
        }
        let (run, builder) =
            gathered.run(Target { queue, delay: None, half: false }, posted.body.len());
        let first = builder.count();
        messages
            .iter()
            .for_each(|message| _ = message.push(builder, Timing::Now, || self.new_id()));
        Ok(Place { run, first, count: messages.len() as u32, id: None, timing: Timing::Now })
    }

    fn count(
        &self,
        (since, topic, messages): (Instant, TopicId, u32),
        answer: wire::response::Kind,
    ) {
        let send = Some(SendMark { since, topic, messages });
        let ticket = Ticket { session: self.desk.session, request: 0, weight: 0, send };
        self.gateway.entrance.tally.add(ticket, &answer);
    }
}

impl Gathered {
    fn new(requests: &[Command], queues: u32) -> Self {
        let bytes: usize = requests.iter().map(|request| request.body.len()).sum();
        Self {
            all_bytes: bytes,
            even_share_bytes: bytes / queues.max(1) as usize,
            targets: Vec::new(),
            runs: Vec::new(),
        }
    }

    /// The run for about `bytes` more that go to `target`, and its index.
    fn run(&mut self, target: Target, bytes: usize) -> (usize, &mut RunBuilder) {
        let at = self.targets.iter().position(|it| *it == target).unwrap_or_else(|| {
            self.targets.push(target);
            let share = if target.delay.is_none() { self.even_share_bytes } else { 0 };
            self.runs.push(RunBuilder::with_capacity((bytes + share).min(self.all_bytes)));
            self.runs.len() - 1
        });
        (at, &mut self.runs[at])
    }
}

/// How a send that the gateway itself refuses is counted.
fn refusal_for(failure: &Failure) -> wire::response::Kind {
    let code = match failure.code {
        response::TOPIC_NOT_EXIST => RefusalCode::UnknownTopic,
        response::NO_PERMISSION => RefusalCode::Denied,
        response::SERVICE_NOT_AVAILABLE => RefusalCode::Unavailable,
        _ => RefusalCode::Invalid,
    };
    wire::response::Kind::Refusal(Refusal::new(code, failure.remark.clone()))
}
