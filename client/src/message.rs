//! A message on its way out.

use std::time::{Duration, SystemTime};

use apogeemq_protocol::batch::{Attributes, Lifetime, Terms};
use bytes::Bytes;

use crate::Error;
use crate::producer::Delay;

/// A message to send: a body, and optionally a tag, keys, properties, an order key and a delay.
///
/// ```
/// # use apogeemq_client::Message;
/// let message = Message::new("paid").tag("payment").key("order-17").property("region", "eu");
/// assert_eq!(message.get_property("region"), Some("eu"));
/// assert!(message.get_keys().eq(["order-17"]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Message {
    body: Bytes,
    tag: Option<String>,
    order_key: Option<String>,
    keys: Vec<String>,
    properties: Vec<(String, String)>,
    pub(crate) delay: Option<Delay>,
    pub(crate) terms: Terms,
}

impl Message {
    /// A message with only a body, which may be empty. With [`Bytes`], this allocates nothing.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// Sets the tag, which names the kind of message.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// Adds a key by which the message can be looked up. Keys never affect where it is stored.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Sets a property, replacing any of the same name.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (name.into(), value.into());
        match self.properties.iter_mut().find(|(known, _)| *known == name) {
            Some(property) => property.1 = value,
            None => self.properties.push((name, value)),
        }
        self
    }

    /// Sets the order key. Messages that share one go to one queue, in the order of their sends.
    pub fn order_key(mut self, key: impl Into<String>) -> Self {
        self.order_key = Some(key.into());
        self
    }

    /// Removes the order key, such as from [a copy](crate::StoredMessage::to_message).
    pub fn without_order_key(self) -> Self {
        Self { order_key: None, ..self }
    }

    /// Keeps the message from consumers for this long after the broker has stored it: up to 366
    /// days, rounded up to whole milliseconds. Zero is no delay. It replaces any other delay.
    ///
    /// Messages that share an order key keep their order only if their delays are equal.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay: Delay::after(delay), ..self }
    }

    /// Like [`Self::delay`], until a time by the broker's clock. One that has passed means now.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        Self { delay: Some(Delay::at(time)), ..self }
    }

    /// Like [`Self::delay`], by one of the broker's `delay_levels`. Unless it has others, levels 1
    /// to 18 are 1, 5, 10 and 30 s, 1 to 10, 20 and 30 min, and 1 and 2 h. Zero is no delay.
    pub fn delay_level(self, level: u32) -> Self {
        Self { delay: Delay::level(level), ..self }
    }

    /// Sets the priority, from 0 to 9. The default is 4. Of the messages that wait for a group on
    /// one broker set, higher ones go first, unless the group is ordered.
    pub fn priority(mut self, priority: u8) -> Self {
        self.terms.priority = priority;
        self
    }

    /// Has the message expire this long after it has joined its queue, which a delayed one does
    /// when it is due. A group that has not taken it by then gets it as a dead letter. The topic's
    /// time to live counts if that is shorter. Zero is none, which is the default.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.lifetime = (!ttl.is_zero()).then_some(Lifetime::For(ttl));
        self
    }

    /// With `false`, its send is answered once the master has written it, without waiting for a
    /// sync or a slave. So a power cut or a failover can lose it, whatever the set's modes.
    pub fn persistent(mut self, persistent: bool) -> Self {
        self.terms.persistent = persistent;
        self
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The tag.
    pub fn get_tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The look-up keys.
    pub fn get_keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(String::as_str)
    }

    /// The value of a property.
    pub fn get_property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The order key.
    pub fn get_order_key(&self) -> Option<&str> {
        self.order_key.as_deref()
    }

    /// What a stored message was sent as, but for its delay.
    pub(crate) fn copy_of(entry: &apogeemq_protocol::batch::Entry<'_>, body: Bytes) -> Self {
        let message = entry.tag().into_iter().fold(Self::new(body), Self::tag);
        let message = entry.order_key().into_iter().fold(message, Self::order_key);
        let message = entry.keys().fold(message, Self::key);
        let message =
            entry.properties().fold(message, |it, (name, value)| it.property(name, value));
        Self { terms: entry.terms(), ..message }
    }

    pub(crate) fn without_property(mut self, name: &str) -> Self {
        self.properties.retain(|(known, _)| known != name);
        self
    }

    pub(crate) fn attributes(&self) -> Attributes<'_> {
        Attributes {
            tag: self.get_tag(),
            order_key: self.get_order_key(),
            keys: &self.keys,
            properties: &self.properties,
            terms: self.terms,
            ..Attributes::default()
        }
    }

    /// Refuses what a broker would, since its refusal would take the whole batch with it.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.keys.iter().any(String::is_empty) {
            return Err(Error::invalid("a key is empty"));
        }
        if let priority @ 10.. = self.terms.priority {
            return Err(Error::invalid(format!(
                "the priority is {priority} but must be from 0 to 9"
            )));
        }
        if self.get_order_key() == Some("") {
            return Err(Error::invalid("the order key is empty"));
        }
        if self.properties.iter().any(|(name, _)| name.is_empty()) {
            return Err(Error::invalid("a property name is empty"));
        }
        Ok(())
    }
}
