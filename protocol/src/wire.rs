//! The protobuf headers. The files in `proto/` define and explain them.

use std::fmt;

pub use generated::*;

#[allow(
    missing_docs,
    reason = "the schema documents the fields whose names leave something to say"
)]
#[allow(clippy::large_enum_variant, reason = "a header lives only while its frame is handled")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/apogeemq.v1.rs"));
}

impl Refusal {
    /// A refusal with `reason` as its text.
    pub fn new(code: RefusalCode, reason: impl fmt::Display) -> Self {
        Self { code: code.into(), reason: reason.to_string() }
    }
}

impl fmt::Display for Refusal {
    /// Escapes control characters, because the reason comes from a peer and goes to terminals.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.chars().try_for_each(|c| {
            if c.is_control() { c.escape_default().fmt(f) } else { fmt::Write::write_char(f, c) }
        })
    }
}

impl std::error::Error for Refusal {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl Response {
    /// The response to request `id`.
    pub fn to(id: u64, kind: response::Kind) -> Self {
        Self { id, kind: Some(kind) }
    }

    /// A frame that answers no request.
    pub fn push(kind: response::Kind) -> Self {
        Self::to(0, kind)
    }
}

impl Group {
    /// Its subscription to the topic with this id.
    pub fn subscription(&self, topic_id: u64) -> Option<&Subscription> {
        self.subscriptions.iter().find(|it| it.topic_id == topic_id)
    }

    /// Why RocketMQ's clients may not read that topic as this group, if they may not. They pull by
    /// themselves, so the broker neither chooses their messages nor knows when they are gone.
    pub fn why_not_for_stock_clients(&self, topic_id: u64) -> Option<String> {
        let what = match &self.settings {
            _ if self.subscription(topic_id).is_some_and(|it| it.bound) => {
                "has bindings to the topic"
            }
            // It holds the retries of all the group's topics.
            _ if topic_id == self.retry_topic_id
                && self.subscriptions.iter().any(|it| it.bound) =>
            {
                "has bindings to a topic whose retries are in this one"
            }
            Some(settings) if settings.exclusive => "is exclusive",
            Some(settings) if settings.auto_delete => "deletes itself when unused",
            _ => return None,
        };
        Some(format!(
            "group {:?} {what}, which RocketMQ's clients cannot take part in; use another group, \
             or ApogeeMQ's SDK",
            self.name
        ))
    }
}

impl BrokerSet {
    /// The address of the live master, if there is one.
    pub fn master_address(&self) -> Option<&str> {
        let master = self.brokers.iter().find(|broker| Some(broker.id) == self.master)?;
        Some(&master.address)
    }
}
