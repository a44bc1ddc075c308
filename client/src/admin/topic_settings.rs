//! How long a topic keeps its messages, and whom it gives them to.

use std::fmt;
use std::time::Duration;

use apogeemq_protocol::wire;

use crate::Error;
use crate::producer::rounded_up_ms;

/// A topic's settings. [`TopicOptions`] explains each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicSettings {
    /// How long a message may wait in its queue.
    pub ttl: Option<Duration>,
    /// How long messages are kept. `None` leaves that to each broker set.
    pub retention: Option<Duration>,
    /// How many bytes are kept on each broker set. `None` leaves that to the set.
    pub retention_size: Option<u64>,
    /// Whether retention spares what a group has yet to take, as it does on a point-to-point topic.
    pub keep_until_taken: bool,
    /// Whether only one group may subscribe.
    pub point_to_point: bool,
    /// Which bindings it takes.
    pub routing: Routing,
    /// Whether it goes with its last binding or subscription.
    pub auto_delete: bool,
}

/// Which kind of [`Binding`](crate::Binding) a topic takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// Every kind.
    #[default]
    Any,
    /// Only routing keys.
    Direct,
    /// Only patterns of routing keys.
    Topic,
    /// Only those that take every message.
    Fanout,
    /// Only tests of properties.
    Headers,
}

/// Settings to give a topic. For those that are left out, a new topic gets the defaults, and an
/// update changes nothing.
///
/// ```
/// # use std::time::Duration;
/// # use apogeemq_client::admin::TopicOptions;
/// let jobs = TopicOptions::new().queues(4).point_to_point(true).ttl(Duration::from_secs(3600));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct TopicOptions {
    pub(super) queues: u32,
    pub(super) sets: Vec<String>,
    stated: wire::UpdateTopic,
}

impl TopicOptions {
    /// Options that state nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many queues a new topic gets on each of its sets. Zero takes each set's default.
    pub fn queues(mut self, queues: u32) -> Self {
        self.queues = queues;
        self
    }

    /// The broker sets to put a new topic on. The default is all.
    pub fn sets(mut self, sets: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.sets = sets.into_iter().map(|set| set.as_ref().into()).collect();
        self
    }

    /// Has each message expire this long after it has joined its queue, unless its
    /// [own](crate::Message::ttl) time to live is shorter. Zero is none, which is the default.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.stated.ttl_ms = Some(rounded_up_ms(ttl));
        self
    }

    /// Keeps messages for this long, if their set keeps them longer. Zero goes back to the set's time.
    pub fn retention(mut self, time: Duration) -> Self {
        self.stated.retention_ms = Some(rounded_up_ms(time));
        self
    }

    /// Keeps about this many bytes on each set at most. Zero is no limit, which is the default.
    pub fn retention_size(mut self, bytes: u64) -> Self {
        self.stated.retention_bytes = Some(bytes);
        self
    }

    /// Has retention spare a message until every group is done with it, and while there is no group.
    pub fn keep_until_taken(mut self, is_on: bool) -> Self {
        self.stated.keep_until_taken = Some(is_on);
        self
    }

    /// Makes it a queue as in JMS: messages are kept until they are taken, and only one group may
    /// subscribe. That group starts at the first message, and has no filter and no bindings.
    pub fn point_to_point(mut self, is_on: bool) -> Self {
        self.stated.point_to_point = Some(is_on);
        self
    }

    /// Refuses every other kind of binding. The default is [`Routing::Any`].
    pub fn routing(mut self, routing: Routing) -> Self {
        self.stated.set_routing(routing.to_wire());
        self
    }

    /// Has it deleted once it has had a binding or a subscription and has none left, and what was
    /// routed has been taken.
    pub fn auto_delete(mut self, is_on: bool) -> Self {
        self.stated.auto_delete = Some(is_on);
        self
    }

    pub(super) fn to_update(&self, name: &str) -> Result<wire::UpdateTopic, Error> {
        if self.queues != 0 || !self.sets.is_empty() {
            return Err(Error::invalid("an update changes no queues or sets; `grow_topic` does"));
        }
        Ok(wire::UpdateTopic { name: name.into(), ..self.stated.clone() })
    }

    /// The settings of a new topic, unless none is stated.
    pub(super) fn to_settings(&self) -> Option<wire::TopicSettings> {
        let stated = &self.stated;
        (*stated != wire::UpdateTopic::default()).then(|| wire::TopicSettings {
            ttl_ms: stated.ttl_ms(),
            retention_ms: stated.retention_ms(),
            retention_bytes: stated.retention_bytes(),
            keep_until_taken: stated.keep_until_taken(),
            point_to_point: stated.point_to_point(),
            routing: stated.routing().into(),
            auto_delete: stated.auto_delete(),
        })
    }
}

impl TopicSettings {
    pub(super) fn from_wire(settings: wire::TopicSettings) -> Self {
        let limit = |amount| Some(amount).filter(|&amount| amount > 0);
        Self {
            ttl: limit(settings.ttl_ms).map(Duration::from_millis),
            retention: limit(settings.retention_ms).map(Duration::from_millis),
            retention_size: limit(settings.retention_bytes),
            keep_until_taken: settings.keep_until_taken || settings.point_to_point,
            point_to_point: settings.point_to_point,
            routing: match settings.routing() {
                wire::Routing::Any => Routing::Any,
                wire::Routing::Direct => Routing::Direct,
                wire::Routing::Topic => Routing::Topic,
                wire::Routing::Fanout => Routing::Fanout,
                wire::Routing::Headers => Routing::Headers,
            },
            auto_delete: settings.auto_delete,
        }
    }
}

impl Routing {
    fn to_wire(self) -> wire::Routing {
        match self {
            Self::Any => wire::Routing::Any,
            Self::Direct => wire::Routing::Direct,
            Self::Topic => wire::Routing::Topic,
            Self::Fanout => wire::Routing::Fanout,
            Self::Headers => wire::Routing::Headers,
        }
    }
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_wire().name())
    }
}
