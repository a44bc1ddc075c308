//! Which of a topic's messages are routed to a group.

use std::fmt;

use apogeemq_protocol::wire::{self, binding::Kind};

/// Routes some of a topic's messages to a group, from when it is made until it is removed. A
/// message's routing key is its [tag](crate::Message::tag), or empty if it has none.
///
/// ```
/// # use apogeemq_client::Binding;
/// let errors = Binding::topic("*.error.#");
/// let reports = Binding::all_headers([("format", "pdf"), ("kind", "report")]);
/// assert_eq!(errors.to_string(), "topic \"*.error.#\"");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Binding {
    /// The routing key is this.
    Direct(String),
    /// The routing key fits these words between dots, of which `*` stands for one word and `#` for
    /// none or more.
    Topic(String),
    /// Every message.
    Fanout,
    /// The message has all of these properties. `None` allows any value.
    AllHeaders(Vec<(String, Option<String>)>),
    /// The message has at least one of them.
    AnyHeader(Vec<(String, Option<String>)>),
}

impl Binding {
    /// A [`Self::Direct`].
    pub fn direct(key: impl Into<String>) -> Self {
        Self::Direct(key.into())
    }

    /// A [`Self::Topic`].
    pub fn topic(pattern: impl Into<String>) -> Self {
        Self::Topic(pattern.into())
    }

    /// An [`Self::AllHeaders`] of these names and values.
    pub fn all_headers<N: Into<String>, V: Into<String>>(
        headers: impl IntoIterator<Item = (N, V)>,
    ) -> Self {
        Self::AllHeaders(headers.into_iter().map(header).collect())
    }

    /// An [`Self::AnyHeader`] of these names and values.
    pub fn any_header<N: Into<String>, V: Into<String>>(
        headers: impl IntoIterator<Item = (N, V)>,
    ) -> Self {
        Self::AnyHeader(headers.into_iter().map(header).collect())
    }

    /// Gives `None` for one of a later version's kinds.
    pub(crate) fn from_wire(binding: wire::Binding) -> Option<Self> {
        Some(match binding.kind? {
            Kind::Direct(key) => Self::Direct(key),
            Kind::Topic(pattern) => Self::Topic(pattern),
            Kind::Fanout(_) => Self::Fanout,
            Kind::Headers(wire::Headers { any, headers }) => {
                let headers = headers.into_iter().map(|it| (it.name, it.value)).collect();
                if any { Self::AnyHeader(headers) } else { Self::AllHeaders(headers) }
            }
        })
    }

    /// With its headers in order, so that equal bindings are equal on the wire.
    pub(crate) fn to_wire(&self) -> wire::Binding {
        let test = |any, headers: &[(String, Option<String>)]| {
            let sorted = std::collections::BTreeSet::from_iter(headers.iter().cloned());
            let headers = sorted.into_iter().map(|(name, value)| wire::Header { name, value });
            Kind::Headers(wire::Headers { any, headers: headers.collect() })
        };
        let kind = match self {
            Self::Direct(key) => Kind::Direct(key.clone()),
            Self::Topic(pattern) => Kind::Topic(pattern.clone()),
            Self::Fanout => Kind::Fanout(wire::Fanout {}),
            Self::AllHeaders(headers) => test(false, headers),
            Self::AnyHeader(headers) => test(true, headers),
        };
        wire::Binding { kind: Some(kind) }
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, headers) = match self {
            Self::Direct(key) => return write!(f, "direct {key:?}"),
            Self::Topic(pattern) => return write!(f, "topic {pattern:?}"),
            Self::Fanout => return f.write_str("fanout"),
            Self::AllHeaders(headers) => ("all headers", headers),
            Self::AnyHeader(headers) => ("any header", headers),
        };
        f.write_str(kind)?;
        headers.iter().try_for_each(|(name, value)| match value {
            Some(value) => write!(f, " {name:?}={value:?}"),
            None => write!(f, " {name:?}"),
        })
    }
}

fn header((name, value): (impl Into<String>, impl Into<String>)) -> (String, Option<String>) {
    (name.into(), Some(value.into()))
}
