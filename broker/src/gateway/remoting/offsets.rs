//! Groups' positions and queues' bounds.

use std::ops::Range;
use std::time::Duration;

use apogeemq_node::{Caller, Principal};
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::{GroupId, QueueOffset, Timestamp};
use apogeemq_store::Found;

use super::bookmarks::Cursor;
use super::connection::Connection;
use super::desk::Asked;
use super::dispatch::Answer;
use crate::core::{Amount, Operation, Outcome, Pull};

impl Connection<'_> {
    pub async fn query_offset(&self, caller: &Caller, request: &Command) -> Answer {
        let group = request.fields.text("consumerGroup")?;
        let (committed, span) = self.cursor(caller, request, Some(group)).await?;
        if let Ok(number) = request.fields.number("queueId") {
            // The client takes a new cursor from the answer.
            self.bookmarks.forget(Cursor::of(group, request.fields.text("topic")?, number));
        }
        // Applications rely on this: a new group gets all of a young queue, whatever it asks for.
        let gets_all = async || {
            if span.start.0 > 0
                || span.is_empty()
                || request.fields.flag("setZeroIfNotFound") == Some(false)
            {
                return false;
            }
            let first = self.first_message(caller, request, span.start).await.ok().flatten();
            first.is_none_or(|it| {
                self.gateway.store.bytes_after(it.sequence) <= self.gateway.recent_log_bytes
            })
        };
        match committed {
            Some(offset) => Ok(Command::success().with("offset", offset)),
            None if gets_all().await => Ok(Command::success().with("offset", 0)),
            None => Err(Failure::new(
                response::QUERY_NOT_FOUND,
                "the group has no position in this queue",
            )),
        }
    }

    pub async fn commit_offset(&self, caller: &Caller, request: &Command) -> Answer {
        // Clients send -1 for a queue that they have not begun.
        if let Ok(offset) = request.fields.number::<i64>("commitOffset")?.try_into()
            && let Some(asked) = self.submit_commit(caller, request, offset).await?
        {
            asked.answer().await?;
        }
        Ok(Command::success())
    }

    /// There is nothing to ask for a standard topic that has had no message.
    pub async fn submit_commit(
        &self,
        caller: &Caller,
        request: &Command,
        offset: u64,
    ) -> Result<Option<Asked>, Failure> {
        let (_turn, topic) = (self.turn.lock().await, request.fields.text("topic")?);
        let Some((local, queue)) = self.find_queue(caller, request).await? else {
            return self.standard(topic).map(|_| None).ok_or_else(|| self.no_topic(topic));
        };
        let name = request.fields.text("consumerGroup")?;
        if self.bookmarks.is_void(Cursor::of(name, topic, queue.number), local.id) {
            return Err(Failure::invalid("the offset is of a topic that has been deleted"));
        }
        let group = self.subscriber(caller, name, (topic, local)).await?;
        let commit = Operation::Commit {
            group: GroupId(group.entry.id),
            queue,
            offset: QueueOffset(offset),
        };
        Ok(Some(self.desk.submit(caller.principal(), group.since.max(local.since), commit).await?))
    }

    pub async fn bound(&self, caller: &Caller, request: &Command) -> Answer {
        let (_, span) = self.cursor(caller, request, None).await?;
        Ok(Command::success().with(
            "offset",
            if request.code == request::MIN_OFFSET { span.start } else { span.end },
        ))
    }

    pub async fn offset_by_time(&self, caller: &Caller, request: &Command) -> Answer {
        let Some((local, queue)) = self.find_queue(caller, request).await? else {
            return Ok(Command::success().with("offset", 0));
        };
        // The upper boundary is the last message at or before the time.
        let is_upper =
            request.fields.get("boundaryType").is_some_and(|it| it.eq_ignore_ascii_case("UPPER"));
        let time = Timestamp(
            request.fields.number::<i64>("timestamp")?.max(0) as u64 + u64::from(is_upper),
        );
        let ask = Operation::OffsetsAt { topic: local.id, time };
        let Outcome::Offsets { offsets, .. } =
            self.desk.ask(caller.principal(), local.since, ask).await?
        else {
            unreachable!("a search by time is answered with offsets")
        };
        let offset = offsets.get(queue.number as usize).map_or(0, |offset| offset.0);
        Ok(Command::success().with("offset", offset.saturating_sub(is_upper.into())))
    }

    pub async fn earliest_time(&self, caller: &Caller, request: &Command) -> Answer {
        let (_, span) = self.cursor(caller, request, None).await?;
        let first = self.first_message(caller, request, span.start).await?;
        Ok(Command::success().with("timestamp", first.map_or(-1, |found| found.time.0 as i64)))
    }

    /// The client is shown none of it, so the right to see the queue's bounds is enough.
    async fn first_message(
        &self,
        caller: &Caller,
        request: &Command,
        offset: QueueOffset,
    ) -> Result<Option<Found>, Failure> {
        let Some((local, queue)) = self.find_queue(caller, request).await? else { return Ok(None) };
        let limit = Amount { messages: 1, bytes: 1 };
        let pull =
            Operation::Pull(Pull { group: None, queue, offset, limit, wait: Duration::ZERO });
        match self.desk.ask(Principal::server(), local.since, pull).await? {
            Outcome::Pulled(mut pulled) => Ok(pulled.runs.pop()),
            _ => unreachable!("a pull is answered with what it pulled"),
        }
    }

    /// What the group has committed in the request's queue, and what that queue holds.
    pub async fn cursor(
        &self,
        caller: &Caller,
        request: &Command,
        group: Option<&str>,
    ) -> Result<(Option<QueueOffset>, Range<QueueOffset>), Failure> {
        let turn = self.turn.lock().await;
        let Some((local, queue)) = self.find_queue(caller, request).await? else {
            return Ok((None, QueueOffset(0)..QueueOffset(0)));
        };
        let group = group.and_then(|name| self.gateway.directory.group(name));
        let (version, group) = group.map_or((local.since, None), |it| {
            (it.since.max(local.since), Some(GroupId(it.entry.id)))
        });
        let asked = self
            .desk
            .submit(caller.principal(), version, Operation::Cursor { group, queue })
            .await?;
        drop(turn);
        match asked.answer().await? {
            Outcome::Cursor { committed, span } => Ok((committed, span)),
            _ => unreachable!("a question for a cursor is answered with one"),
        }
    }
}
