//! Passing a consumer's reply to the producer that waits for it. Replies are not stored.

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::{push, response};
use apogeemq_protocol::remoting::properties::{self, REPLY_TO_CLIENT};
use apogeemq_protocol::remoting::{Command, Failure, offset_message_id};
use tokio::time::timeout;

use super::connection::Connection;
use super::dispatch::Answer;
use super::heartbeats::HEARTBEAT_WAIT;
use super::sends::{Header, stored_at};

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
        let _ = timeout(HEARTBEAT_WAIT, roster.wait_for(|| roster.client(id).is_some())).await;
        let failed = |cause| {
            Failure::new(
                response::SYSTEM_ERROR,
                format_args!("the client {id:?}, which asked, {cause}"),
            )
        };
        let asker = roster.client(id).ok_or_else(|| failed("is not connected to this set"))?;

        let mut text = String::from(posted.properties.trim_end_matches('\u{2}')) + "\u{2}";
        properties::put(&mut text, properties::MAX_BYTES, "PUSH_REPLY_TIME", &now.0.to_string());
        let queue = header.number("queueId", "e", 0i32)?.max(0) as u32;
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
        // No message has this handle.
        let mut message_id = String::new();
        offset_message_id(&mut message_id, self.store_host, 0);
        Ok(stored_at(response::SUCCESS, message_id, queue, 0))
    }
}
