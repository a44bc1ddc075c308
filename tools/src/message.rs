//! `apogee message`, and the form in which every command shows a stored message.

use std::fmt;

use apogeemq_client::{MessageId, Origin, StoredMessage};
use apogeemq_protocol::batch::Terms;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::builder::NonEmptyStringValueParser;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::arguments::Global;
use crate::failure::{Failure, MissingSets};
use crate::output::{Escaped, Format, counted, moment, unless_closed, write_stdout};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Message {
    /// Show the message that has an id
    #[command(after_help = "Example:
  apogee message get orders 5F3A9C0E17B2D84619B58C31A7E00000")]
    Get {
        /// The topic that it was sent to
        #[arg(value_parser = values::topic)]
        topic: String,
        /// The id that `apogee send` printed
        id: MessageId,
    },
    /// Show the newest messages that have a key
    #[command(after_help = "Example:\n  apogee message query orders --key order-17")]
    Query {
        /// The topic that they were sent to
        #[arg(value_parser = values::topic)]
        topic: String,
        /// One of their keys
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        key: String,
        /// The most to show
        #[arg(long, value_name = "N", default_value_t = 32)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
    },
    /// Print a topic's messages as they come, without a group
    Tail(crate::tail::Tail),
}

impl Message {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let (found, wanted) = match self {
            Self::Tail(tail) => return tail.run(global).await,
            Self::Get { topic, id } => {
                let found = global.admin().await?.find_by_id(&topic, &id).await?;
                (found, format!("{topic} has the id {id}"))
            }
            Self::Query { topic, key, limit } => {
                let found = global.admin().await?.find_by_key(&topic, &key, limit).await?;
                (found, format!("{topic} has the key {key}"))
            }
        };
        print_each(&found.messages, global)?;
        MissingSets::new(&found.unreachable).check("the search is incomplete")?;
        match found.undecodable.first() {
            Some(message) => Err(Failure::new(message)),
            None if found.messages.is_empty() => {
                Err(Failure::new(format!("no message in {wanted}")))
            }
            None => Ok(()),
        }
    }
}

pub fn print_each(messages: &[StoredMessage], global: &Global) -> Result<(), Failure> {
    for (index, message) in messages.iter().enumerate() {
        if index > 0 && global.format() == Format::People {
            write_stdout(b"\n").or_else(unless_closed)?;
        }
        global.print(&Shown(message))?;
    }
    Ok(())
}

/// A stored message with all its attributes.
pub struct Shown<'a>(pub &'a StoredMessage);

#[derive(serde::Serialize)]
struct ShownOrigin<'a> {
    topic: &'a str,
    queue: u32,
    offset: u64,
    attempts: u32,
    reason: &'a str,
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Properties<'a>(&'a StoredMessage);

        impl Serialize for Properties<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.0.properties())
            }
        }

        let (message, mut map) = (self.0, serializer.serialize_map(None)?);
        map.serialize_entry("topic", message.topic())?;
        map.serialize_entry("message_id", &format_args!("{}", message.id()))?;
        map.serialize_entry("broker", message.broker())?;
        map.serialize_entry("queue", &message.queue())?;
        map.serialize_entry("offset", &message.offset())?;
        // A look-up is no attempt.
        if message.attempt() > 0 {
            map.serialize_entry("attempt", &message.attempt())?;
            map.serialize_entry("redelivered", &message.redelivered())?;
        }
        map.serialize_entry("stored_at", &moment(message.stored_at()))?;
        if let Some(due) = message.due_at() {
            map.serialize_entry("due_at", &moment(due))?;
        }
        if let Some(expiry) = message.expires_at() {
            map.serialize_entry("expires_at", &moment(expiry))?;
        }
        map.serialize_entry("priority", &message.priority())?;
        map.serialize_entry("persistent", &message.is_persistent())?;
        if let Some(Origin { topic, queue, offset, attempts, reason, .. }) = message.origin() {
            map.serialize_entry("origin", &ShownOrigin { topic, queue, offset, attempts, reason })?;
        }
        map.serialize_entry("tag", &message.tag())?;
        map.serialize_entry("keys", &message.keys().collect::<Vec<_>>())?;
        if let Some(key) = message.order_key() {
            map.serialize_entry("order_key", key)?;
        }
        map.serialize_entry("properties", &Properties(message))?;
        match str::from_utf8(message.body()) {
            Ok(text) => map.serialize_entry("body", text)?,
            Err(_) => {
                map.serialize_entry("body_base64", &BASE64_STANDARD.encode(message.body()))?
            }
        }
        map.end()
    }
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self.0;
        let mut field = |name: &str, value: &[u8]| writeln!(f, "{name:<10} {}", Escaped(value));
        let (set, queue, offset) = (message.broker(), message.queue(), message.offset());
        field("Id", message.id().to_string().as_bytes())?;
        let place = message.due_at().map_or(format!("offset {offset}"), |_| "pending".into());
        field("Place", format!("{set}, queue {queue}, {place}").as_bytes())?;
        field("Stored", moment(message.stored_at()).as_bytes())?;
        message.due_at().iter().try_for_each(|&due| field("Due", moment(due).as_bytes()))?;
        message.expires_at().iter().try_for_each(|&at| field("Expires", moment(at).as_bytes()))?;
        if message.priority() != Terms::DEFAULT_PRIORITY {
            field("Priority", message.priority().to_string().as_bytes())?;
        }
        if !message.is_persistent() {
            field("Persistent", b"no")?;
        }
        if let Some(Origin { topic, queue, offset, attempts, reason, .. }) = message.origin() {
            field("From", format!("{topic}, queue {queue}, offset {offset}").as_bytes())?;
            field("Failed", counted(attempts.into(), "time").as_bytes())?;
            field("Reason", if reason.is_empty() { b"-" } else { reason.as_bytes() })?;
        }
        message.tag().iter().try_for_each(|tag| field("Tag", tag.as_bytes()))?;
        message.keys().try_for_each(|key| field("Key", key.as_bytes()))?;
        message.order_key().iter().try_for_each(|key| field("Order key", key.as_bytes()))?;
        for (name, value) in message.properties() {
            field("Property", format!("{name}={value}").as_bytes())?;
        }
        field("Body", message.body())
    }
}
