//! A message that came back from a broker.

mod arrivals;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use apogeemq_protocol::batch::{self, Entry, Run};
use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::{MessageId, Timestamp, wire};
use bytes::Bytes;

pub(crate) use self::arrivals::Arrivals;
use crate::{Error, Undecodable, compression};

/// A message as a broker holds it.
///
/// It is a view on the bytes that it arrived with, and decodes a field when asked for it. Cloning is
/// cheap. Keeping it keeps its neighbours' bytes in memory too, so copy what you keep for long.
#[derive(Clone)]
pub struct StoredMessage {
    /// A run of one message.
    run: Run,
    /// The body, if the stored one is compressed.
    expanded: Option<Bytes>,
    place: Arc<Place>,
    offset: u64,
}

/// What the messages of one run have in common.
struct Place {
    topic: Arc<str>,
    broker: Arc<str>,
    span: wire::Span,
    /// Zero if there is none, or the broker has not said.
    topic_ttl_ms: u64,
}

impl Place {
    /// The last time at which the message with this entry may be delivered.
    fn expiry(&self, entry: &Entry<'_>) -> Option<Timestamp> {
        // A pending message's life begins when it is due.
        let joined = Timestamp(self.span.stored_at_ms.max(self.span.due_ms));
        entry.terms().expiry(joined, self.topic_ttl_ms)
    }
}

/// Where a retry or a dead letter comes from, and what has happened to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The topic that the group had it from.
    pub topic: &'a str,
    /// Its queue there, on the same broker set.
    pub queue: u32,
    /// Its offset in that queue.
    pub offset: u64,
    /// How many attempts have failed since it was sent or last replayed.
    pub attempts: u32,
    /// Why the last one did. It is empty if the consumer gave no reason.
    pub reason: &'a str,
}

impl StoredMessage {
    /// The topic that it was sent to.
    pub fn topic(&self) -> &str {
        &self.place.topic
    }

    /// The id that its producer gave it.
    pub fn id(&self) -> MessageId {
        self.entry().id()
    }

    /// The name of the broker set that holds it.
    pub fn broker(&self) -> &str {
        &self.place.broker
    }

    /// The number of its queue on that set. A retry has the one that it was sent to.
    pub fn queue(&self) -> u32 {
        self.retry().map_or(self.place.span.queue, |origin| origin.queue)
    }

    /// Its place in the queue, from 0.
    pub fn offset(&self) -> u64 {
        self.retry().map_or(self.offset, |origin| origin.offset)
    }

    /// Which delivery to the group this is, from 1. It is 0 for a reader or a look-up. In a
    /// [`Check`](crate::Check) it is the number of the check.
    pub fn attempt(&self) -> u32 {
        self.place.span.attempt.saturating_add(self.retry().map_or(0, |origin| origin.attempts))
    }

    /// Whether the group may have been given it before, even if that did not count as an attempt.
    /// If not, the group, or this member of a broadcasting one, has not had it since its last reset.
    pub fn redelivered(&self) -> bool {
        let span = &self.place.span;
        span.redelivered || span.attempt > 1 || span.queue == RETRY_QUEUE
    }

    /// Its priority, from 0 to 9. It is 4 unless its sender chose another.
    pub fn priority(&self) -> u8 {
        self.entry().terms().priority
    }

    /// When its time to live or its topic's ends, by the broker's clock.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.place.expiry(&self.entry()).map(Into::into)
    }

    /// Whether it was sent as a persistent message, which is the default.
    pub fn is_persistent(&self) -> bool {
        self.entry().terms().persistent
    }

    /// Why its last attempt failed, if it is a retry or a dead letter and a reason is known. Ordered
    /// and broadcasting groups retry in place, so only their dead letters have one.
    pub fn failure_reason(&self) -> Option<&str> {
        self.origin().map(|origin| origin.reason).filter(|reason| !reason.is_empty())
    }

    /// In a delivery to an ordered clustering group or an exclusive one: a number that rises each
    /// time the message's queue gets an owner. A store that refuses lower ones shuts out a former owner.
    pub fn fencing_token(&self) -> Option<u64> {
        Some(self.place.span.fencing_token).filter(|&token| token != 0)
    }

    /// The body, decompressed.
    pub fn body(&self) -> &[u8] {
        self.shared_body()
    }

    /// The body in a form that can be cloned without a copy.
    pub fn shared_body(&self) -> &Bytes {
        self.expanded.as_ref().unwrap_or(self.run.bodies())
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        self.entry().tag()
    }

    /// The look-up keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entry().keys()
    }

    /// The order key.
    pub fn order_key(&self) -> Option<&str> {
        self.entry().order_key()
    }

    /// The properties' names and values.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entry().properties()
    }

    /// The value of a property.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties().find_map(|(known, value)| (known == name).then_some(value))
    }

    /// When it was sent, by its producer's clock.
    pub fn born_at(&self) -> SystemTime {
        self.entry().born_at().into()
    }

    /// When it was stored, by the broker's clock.
    pub fn stored_at(&self) -> SystemTime {
        Timestamp(self.place.span.stored_at_ms).into()
    }

    /// When it is due, if it is a pending message that was listed or looked up.
    pub fn due_at(&self) -> Option<SystemTime> {
        let due_ms = self.place.span.due_ms;
        (due_ms != 0).then(|| Timestamp(due_ms).into())
    }

    /// Where it comes from, if it is a retry or a dead letter.
    pub fn origin(&self) -> Option<Origin<'_>> {
        let batch::Origin { topic, queue, offset, attempts, reason } = self.entry().origin()?;
        Some(Origin { topic, queue, offset, attempts, reason })
    }

    /// A new message with its body, tag, keys, order key, properties, priority and persistence. It
    /// expires when this one does, and has no delay.
    pub fn to_message(&self) -> crate::Message {
        let mut message = crate::Message::copy_of(&self.entry(), self.shared_body().clone());
        let expiry = self.expires_at().map(Timestamp::from);
        message.terms.lifetime = expiry.map(apogeemq_protocol::batch::Lifetime::Until);
        message
    }

    /// Its origin, if it was delivered from the group's retry topic.
    fn retry(&self) -> Option<Origin<'_>> {
        (self.place.span.queue == RETRY_QUEUE).then(|| self.origin())?
    }

    fn entry(&self) -> Entry<'_> {
        self.run.first().0
    }

    fn expand(mut self) -> Result<Self, Error> {
        let expanded = match self.entry().compressed() {
            Ok(None) => return Ok(self),
            Ok(Some(declared)) => compression::unpack(declared, self.run.bodies()),
            Err(error) => Err(std::io::Error::other(error)),
        };
        let expanded = expanded.map_err(|cause| {
            Error::Undecodable(Box::new(Undecodable {
                message_id: self.id(),
                broker: self.broker().into(),
                queue: self.queue(),
                offset: self.offset(),
                cause: cause.to_string(),
            }))
        })?;
        self.expanded = Some(expanded.into());
        Ok(self)
    }
}

impl fmt::Debug for StoredMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredMessage")
            .field("topic", &self.topic())
            .field("id", &self.id())
            .field("broker", &self.broker())
            .field("queue", &self.queue())
            .field("offset", &self.offset())
            .field("body_bytes", &self.body().len())
            .finish_non_exhaustive()
    }
}
