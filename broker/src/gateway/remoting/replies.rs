//! Passing a consumer's reply to the producer that waits for it. Replies are not stored.
//!
//! Either of the two may be a native client. Those have their addresses in the entrance's
//! mailboxes, and RocketMQ's clients are found by their ids in the roster.

use std::net::{Ipv4Addr, SocketAddr};

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::Handle;
use apogeemq_protocol::batch::{Batch, Run, RunBuilder};
use apogeemq_protocol::remoting::code::{push, response};
use apogeemq_protocol::remoting::properties::{self, REPLY_TO_CLIENT};
use apogeemq_protocol::remoting::standard::{REPLY_SUFFIX, TEMPLATE_TOPIC};
use apogeemq_protocol::remoting::{
    Command, Failure, Posted, Record, Served, Timing, offset_message_id,
};
use apogeemq_protocol::replies::is_address;
use apogeemq_protocol::wire::{Refusal, RefusalCode};
use tokio::time::timeout;

use super::RemotingGateway;
use super::connection::Connection;
use super::dispatch::Answer;
use super::heartbeats::HEARTBEAT_WAIT;
use super::sends::{Header, stored_at};
use crate::gateway::mailboxes;

const PUSH_REPLY_TIME: &str = "PUSH_REPLY_TIME";

impl RemotingGateway {
    /// The topic to which a responder must have the right to publish.
    pub fn reply_topic(&self) -> String {
        format!("{}{REPLY_SUFFIX}", self.cluster)
    }

    /// Passes a native client's reply to the RocketMQ client with that id, and does not wait.
    pub fn push_reply(&self, id: &str, reply: &Run, born_host: SocketAddr) -> Result<(), Refusal> {
        let asker = self.roster.client(id).ok_or_else(mailboxes::gone)?;
        let (topic, now, (entry, body)) = (self.reply_topic(), self.env.now(), reply.first());
        let store_host = self.address.parse().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());

        // A record has the properties and the body in a form that this client reads.
        let (mut reader, mut bytes) = (Command::new(push::REPLY), Vec::new());
        if let Some(&release) = asker.release.get() {
            (reader.language, reader.version) = release;
        }
        let (queue, offset, handle) = (0, 0, Handle(0));
        Served { entry, body, topic: &topic, queue, offset, handle, stored_at: now, checks: None }
            .put(&self.recipient(&reader, store_host), &mut String::new(), &mut bytes);
        let record = Record::take(&mut &bytes[..]).ok_or_else(|| {
            Refusal::new(RefusalCode::Invalid, "a RocketMQ client cannot read this reply")
        })?;
        let mut text = format!("{}\u{2}", record.properties);
        properties::put(&mut text, properties::MAX_BYTES, "MSG_TYPE", "reply");
        properties::put(&mut text, properties::MAX_BYTES, PUSH_REPLY_TIME, &now.0.to_string());
        let reply = Command::new(push::REPLY)
            .with("producerGroup", "apogeemq")
            .with("topic", &topic)
            .with("defaultTopic", TEMPLATE_TOPIC)
            .with("defaultTopicQueueNums", 0)
            .with("queueId", queue)
            .with("sysFlag", record.sys_flag)
            .with("bornTimestamp", record.born_at)
            .with("flag", record.flag)
            .with("properties", text)
            .with("reconsumeTimes", 0)
            .with("unitMode", false)
            .with("bornHost", SocketAddr::new(born_host.ip().to_canonical(), born_host.port()))
            .with("storeHost", store_host)
            .with("storeTimestamp", now.0);
        let is_taken = asker.offer(reply.with_body(record.body.to_vec()));
        is_taken.then_some(()).ok_or_else(mailboxes::not_reading)
    }
}

impl Connection<'_> {
    pub async fn pass_reply(&self, caller: &Caller, request: &Command) -> Answer {
        let (header, roster, now) = (Header(request), &self.gateway.roster, self.gateway.env.now());
        let (topic, posted) = (header.topic()?, header.posted(self.client.address())?);
        caller.principal().check(Need::Publish(topic)).map_err(Failure::denied)?;
        posted.check(&self.gateway.entrance.message_limits(), now)?;
        let id = properties::get(posted.properties, REPLY_TO_CLIENT);
        let id = id.ok_or_else(|| {
            Failure::new(response::SYSTEM_ERROR, "the reply does not say who asked")
        })?;
        let queue = header.number("queueId", "e", 0i32)?.max(0) as u32;
        if is_address(id) {
            return self.post_reply(caller, id, &posted).map(|()| self.passed(queue));
        }
        let _ = timeout(HEARTBEAT_WAIT, roster.wait_for(|| roster.client(id).is_some())).await;
        let failed = |cause| {
            Failure::new(
                response::SYSTEM_ERROR,
                format_args!("the client {id:?}, which asked, {cause}"),
            )
        };
        let asker = roster.client(id).ok_or_else(|| failed("is not connected to this set"))?;

        let mut text = String::from(posted.properties.trim_end_matches('\u{2}')) + "\u{2}";
        properties::put(&mut text, properties::MAX_BYTES, PUSH_REPLY_TIME, &now.0.to_string());
        let reply = Command::new(push::REPLY)
            .with("producerGroup", header.get("producerGroup", "a").unwrap_or_default())
            .with("topic", topic)
            .with("defaultTopic", header.get("defaultTopic", "c").unwrap_or_default())
            .with("defaultTopicQueueNums", header.number("defaultTopicQueueNums", "d", 0i32)?)
            .with("queueId", queue)
            .with("sysFlag", posted.sys_flag)
            .with("bornTimestamp", posted.born_at.0)
            .with("flag", posted.flag)
            .with("properties", text)
            .with("reconsumeTimes", header.number("reconsumeTimes", "j", 0i32)?)
            .with("unitMode", false)
            .with("bornHost", posted.born_host)
            .with("storeHost", self.store_host)
            .with("storeTimestamp", now.0);
        match asker.call(reply.with_body(request.body.clone())).await {
            Some(taken) if taken.code == response::SUCCESS => {}
            Some(_) => return Err(failed("has refused the reply")),
            None => return Err(failed("did not take the reply in time")),
        }
        Ok(self.passed(queue))
    }

    /// Passes a reply to a native client.
    fn post_reply(
        &self,
        caller: &Caller,
        address: &str,
        reply: &Posted<'_>,
    ) -> Result<(), Failure> {
        let (gateway, mut run) = (self.gateway, RunBuilder::default());
        caller.principal().check(Need::Publish(&gateway.reply_topic())).map_err(Failure::denied)?;
        reply.push(&mut run, Timing::Now, || self.new_id());
        let posted =
            gateway.entrance.mailboxes.post(address, &Batch::from_runs(run.finish().as_slice()));
        // On this code, Java's client tries another set.
        posted.map_err(|refusal| Failure::new(response::SYSTEM_ERROR, refusal))
    }

    fn passed(&self, queue: u32) -> Command {
        // No message has this handle.
        let mut message_id = String::new();
        offset_message_id(&mut message_id, self.store_host, 0);
        stored_at(response::SUCCESS, message_id, queue, 0)
    }
}
