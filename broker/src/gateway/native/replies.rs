//! Opening a reply address, and passing a reply on. Neither reaches the core.

use std::time::Duration;

use apogeemq_node::Need;
use apogeemq_protocol::replies::{ReplyKey, is_address};
use apogeemq_protocol::wire::{self, Done, Refusal, RefusalCode, response};
use bytes::Bytes;

use super::Connection;
use super::fields::checked_batch;
use crate::gateway::verdicts;

/// How long requesters have to find a new master before it calls them gone.
const RECONNECTING: Duration = Duration::from_secs(3);

pub(super) enum Errand {
    Open(wire::OpenReplyAddress),
    Send(wire::SendReply, Bytes),
}

impl Connection<'_> {
    pub(super) async fn run_errand(&self, catalog_version: u64, errand: Errand) -> response::Kind {
        // The caller's rights come with the catalog.
        let caught_up = self.gateway.entrance.catch_up_for(catalog_version, false).await;
        let outcome = caught_up.map_err(verdicts::refusal).and_then(|()| match errand {
            Errand::Open(open) => self.open_address(&open.key),
            Errand::Send(reply, attachment) => self.pass_reply(&reply.address, attachment),
        });
        outcome.map_or_else(response::Kind::Refusal, |()| response::Kind::Done(Done {}))
    }

    fn open_address(&self, key: &[u8]) -> Result<(), Refusal> {
        self.require(Need::Any)?;
        let key = ReplyKey::from_bytes(key)
            .ok_or_else(|| Refusal::new(RefusalCode::Invalid, "a reply key has 32 bytes"))?;
        self.mailbox.open(&key);
        Ok(())
    }

    fn pass_reply(&self, address: &str, attachment: Bytes) -> Result<(), Refusal> {
        let (entrance, remoting) = (&self.gateway.entrance, &self.gateway.remoting);
        self.require(Need::Publish(&remoting.reply_topic()))?;
        let reply = checked_batch(attachment, &entrance.message_limits())?;
        if reply.message_count() != 1 {
            return Err(Refusal::new(RefusalCode::Invalid, "a reply is one message"));
        }
        let passed = match is_address(address) {
            true => entrance.mailboxes.post(address, &reply),
            false => remoting.push_reply(address, &reply.runs()[0], self.caller.peer()),
        };
        passed.map_err(|refusal| match (refusal.code(), remoting.led_for()) {
            (RefusalCode::RequesterGone, None) => {
                Refusal::new(RefusalCode::NotMaster, "this broker is not its set's master")
            }
            (RefusalCode::RequesterGone, Some(span)) if span < RECONNECTING => Refusal::new(
                RefusalCode::Unavailable,
                "the requester has not connected to this new master yet",
            ),
            _ => refusal,
        })
    }

    fn require(&self, need: Need<'_>) -> Result<(), Refusal> {
        self.caller.principal().check(need).map_err(|why| Refusal::new(RefusalCode::Denied, why))
    }
}
